# shellcheck shell=bash
# Hydra's sweeps, by its submitit launcher.

# Usage: sweep NAME NUMBERS
sweep() {
    "$TOOLS/hydra/bin/python" "$RIG/tools/sweep.py" --multirun "+number=$2" "hydra.sweep.dir=$1" \
        hydra/launcher=submitit_slurm "hydra.launcher.name=$1" hydra.launcher.mem_gb=1 \
        hydra.launcher.cpus_per_task=3
}

# submitit keeps each element's logs in a folder that is named after it.
job_of() {
    basename -a "$1"/.submitit/[0-9]* | cut -d _ -f 1 | uniq
}

sweep good 1,2,3,4
cut -d ' ' -f 1 square-* | expect 1 4 9 16
cut -d ' ' -f 2 square-* | sort -u | expect n1 n2
ended_as "$(job_of good)" COMPLETED COMPLETED COMPLETED COMPLETED

echo "A run that fails fails the sweep"
{ sweep bad 5,fail &>said || echo $?; } | expect 1
grep -q 'on purpose' said
grep -q '^25 ' square-5

echo "So does one that is cancelled"
{ sweep stopped 6,linger &>said || echo $?; } >status &
eventually test -s lingering
scancel "$(<lingering)"
wait $!
expect 1 <status
grep -q CANCELLED said
ended_as "$(job_of stopped)" CANCELLED COMPLETED
