# shellcheck shell=bash
# Snakemake's slurm executor. It is slow to notice an end, so three workflows run at once.

# Usage: workflow FOLDER TARGET [OPTION...], which leaves there what it said and its status.
workflow() {
    local status=0
    mkdir "$1"
    cd "$1" || return
    snakemake "${@:2}" --snakefile "$RIG/tools/Snakefile" --executor slurm --jobs 4 --cores 8 \
        --default-resources mem_mb=1000 runtime=5 --seconds-between-status-checks 2 \
        --slurm-init-seconds-before-status-checks 2 &>said || status=$?
    echo "$status" >status
}

ended_with() {
    expect "$2" <"$1/status" || { cat "$1/said"; false; }
}

workflow good total &
# It asks whether the user has an account that is named.
workflow bad failed --set-resources fail:slurm_account=owner &
# It does not know sacct's `CANCELLED by UID`, and would wait for ever, also on Slurm.
workflow stopped lingered --slurm-status-command squeue &
eventually test -s stopped/lingering || { cat stopped/said; false; }
scancel "$(<stopped/lingering)"
wait

ended_with good 0
expect 13 <good/total
cut -d ' ' -f 2- good/part-* | expect 'n1 3' 'n2 3'

ended_with bad 1
grep -q "SLURM-job '$(<bad/failing)' failed, SLURM status is: 'FAILED'" bad/said
sacct -X --noheader --parsable2 --jobs "$(<bad/failing)" --format Account | expect owner

ended_with stopped 1
grep -q "SLURM-job '$(<stopped/lingering)' failed, SLURM status is: 'CANCELLED'" stopped/said
