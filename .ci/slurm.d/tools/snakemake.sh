# shellcheck shell=bash
# Snakemake's slurm executor.

workflow() {
    snakemake "$@" --executor slurm --jobs 4 --cores 8 --default-resources mem_mb=1000 runtime=5 \
        --seconds-between-status-checks 2 --slurm-init-seconds-before-status-checks 2
}

cp "$RIG/tools/Snakefile" .
workflow total &>said || { cat said; false; }
expect 13 <total
cut -d ' ' -f 2- part-* | expect 'n1 3' 'n2 3'

echo "It is told of a job that fails, under an account that it checks"
{ workflow failed --set-resources fail:slurm_account=owner &>said || echo $?; } | expect 1
grep "SLURM-job '$(<failing)' failed, SLURM status is: 'FAILED'" said
sacct -X --noheader --parsable2 --jobs "$(<failing)" --format Account | expect owner

# It does not know sacct's `CANCELLED by UID`, and would wait for ever, also on Slurm.
echo "It is told of a job that is cancelled"
{ workflow lingered --slurm-status-command squeue &>said || echo $?; } >status &
eventually test -s lingering || { cat said; false; }
scancel "$(<lingering)"
wait $!
expect 1 <status
grep "SLURM-job '$(<lingering)' failed, SLURM status is: 'CANCELLED'" said
