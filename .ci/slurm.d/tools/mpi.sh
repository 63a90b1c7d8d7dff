# shellcheck shell=bash
# Open MPI's and MPICH's mpirun, which find the job and call srun, and MPICH's programs under srun.

job_of_four() {
    submit --nodes 2 --ntasks-per-node 2 --output said --wrap "$1"
}

finds_pi() {
    echo "$1"
    ended_as "$(job_of_four "$1")" COMPLETED || { cat said; false; }
    grep '^rank\|^pi' said |
        expect 'rank '{0,1}' of 4 on n1' 'rank '{2,3}' of 4 on n2' 'pi is about 3.141593'
}

cat >fail <<'END'
[ "$(hostname)" = n1 ] || exit 3
END
cat >linger <<'END'
exec flock --shared ranks.lock sh -c 'echo >>lingering; exec sleep 300'
END

for kind in openmpi mpich; do
    "mpicc.$kind" -O2 -o "pi-$kind" "$RIG/pi.c"
    finds_pi "mpirun.$kind ./pi-$kind"

    echo "A rank that fails fails the job"
    ended_as "$(job_of_four "mpirun.$kind sh fail")" FAILED

    echo "No rank outlives a cancelled job"
    : >lingering
    job=$(job_of_four "mpirun.$kind sh linger")
    eventually says '4 lingering' wc -l lingering
    scancel "$job"
    ended_as "$job" CANCELLED
    flock --timeout 30 ranks.lock true
done

finds_pi 'srun --mpi=pmi2 ./pi-mpich'
[[ $CLUSTER == slurm ]] || finds_pi 'srun ./pi-mpich'
