# shellcheck shell=bash disable=SC2016
# The calls that Nextflow makes, without Nextflow. It reads a task's status from a file that the
# task's wrapper writes, so the wrapper must get to run its traps.

# Usage: task NAME COMMAND [DIRECTIVE], which prints the job's id.
task() {
    mkdir "$1"
    echo "$2" >"$1/.command.sh"
    cat >"$1/.command.run" <<END
#!/bin/bash
#SBATCH -J nf-$1_(1)
#SBATCH -o $PWD/$1/.command.log
#SBATCH --no-requeue
#SBATCH --signal B:USR2@30
#SBATCH -c 3
#SBATCH -t 00:10:00
#SBATCH --mem 1024M
#SBATCH -p main
${3:+#SBATCH $3}
END
    cat >>"$1/.command.run" <<'END'
set -eu
trap 'echo "$?" >".exitcode${SLURM_ARRAY_TASK_ID:-}"' EXIT
trap 'kill "$child" || true' TERM INT USR2
bash -ue .command.sh >>.command.out &
child=$!
touch .command.begin
wait "$child"
END
    (cd "$1" && sbatch .command.run) | sed -n 's/^Submitted batch job \([0-9]*\)$/\1/p'
}

is() {
    grep -qx "$1 $2" <<<"$(squeue --noheader -o '%i %t' -t all -p main -u "$USER")"
}

meet='touch "../on-$(hostname)"; until [ -e ../on-n1 ] && [ -e ../on-n2 ]; do sleep 0.1; done'
array=$(task array "$meet"'; echo $((SLURM_ARRAY_TASK_ID + 10))' '--array 0-1')
eventually is "${array}_0" CD
eventually is "${array}_1" CD
expect 10 11 <array/.command.out
cat array/.exitcode{0,1} | expect 0 0

echo "A task fails"
job=$(task bad 'exit 3')
eventually is "$job" F
expect 3 <bad/.exitcode

echo "Tasks are cancelled, one running and one waiting"
job=$(task cancelled 'exec sleep 300' '-w n1')
eventually test -e cancelled/.command.begin
waiting=$(task waiting true '-w n1')
is "$job" R
is "$waiting" PD
scancel "$waiting" "$job"
eventually is "$job" CA
eventually is "$waiting" CA
expect 143 <cancelled/.exitcode

echo "The wrapper is warned before the time is up"
job=$(task late 'exec sleep 300' '-t 00:01:00')
eventually is "$job" F
expect 140 <late/.exitcode
