# shellcheck shell=bash
# The shape of Ray's recipe: a head and workers that stay in the background, each a step on a node
# of its own, and a driver in the script. Ray itself calls cloud metadata addresses, so a web server
# stands in for its head.

cat >recipe.sh <<'END'
#!/bin/bash
#SBATCH --job-name=recipe
#SBATCH --output=recipe-%j.log

### One task has all of a node.
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --tasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=1GB
#SBATCH --time=00:30:00
set -e
mkdir "$SLURM_JOB_ID"
cd "$SLURM_JOB_ID"
hostname >>scripts
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address=$(srun --nodes=1 --ntasks=1 -w "${nodes[0]}" hostname --ip-address)
echo "$address" >address

srun --nodes=1 --ntasks=1 -w "${nodes[0]}" \
    flock head.lock python -m http.server --bind "$address" 6379 &
for ((number = 1; number < SLURM_JOB_NUM_NODES; number++)); do
    srun --nodes=1 --ntasks=1 -w "${nodes[number]}" \
        flock worker.lock bash ../worker.sh "$address" "$SLURM_CPUS_PER_TASK" &
done
until [[ -s joined ]]; do sleep 0.1; done
eval "$1"
END
cat >worker.sh <<'END'
until exec 3<>"/dev/tcp/$1/6379"; do sleep 0.1; done 2>/dev/null
printf 'GET /address HTTP/1.0\r\n\r\n' >&3
echo "$(hostname) with $2 CPUs joined $(tail -n 1 <&3)" >joined
exec sleep 300
END

# Usage: ends_as JOB STATE. A lock is free once the step that held it is gone.
ends_as() {
    ended_as "$1" "$2"
    expect n1 <"$1/scripts"
    expect 'n2 with 4 CPUs joined 10.77.0.1' <"$1/joined"
    flock --timeout 30 "$1/head.lock" true
    flock --timeout 30 "$1/worker.lock" true
}

ends_as "$(submit recipe.sh true)" COMPLETED
ends_as "$(submit recipe.sh 'exit 3')" FAILED
job=$(submit recipe.sh 'sleep 300')
eventually test -s "$job/joined"
scancel "$job"
ends_as "$job" CANCELLED
