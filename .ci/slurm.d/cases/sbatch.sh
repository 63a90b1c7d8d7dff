# shellcheck shell=bash disable=SC2016
# How sbatch reads its options, names its files and orders its jobs.

sbatch_precedence() {
    printf '%s\n' '#!/bin/sh' '#SBATCH -J first -t 5' '#SBATCH -J script' true >job.sh
    {
        submit -H job.sh
        SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=7 submit -H job.sh
        SBATCH_JOB_NAME=variable SBATCH_ACCOUNT=owner submit -H -J flag job.sh
    } | xargs -n 1 squeue -h -o '%j %l %a' -j
}

sbatch_directives() {
    cat >job.sh <<'END'
#!/bin/sh
# A comment, and then a blank line.

#SBATCH --job-name="two words" # not a part of it
#SBATCH	-c 2 --comment='$HOME'
##SBATCH -N 2
#SBATCH --mem 100
true
#SBATCH -n 2
END
    squeue -h -j "$(submit -H job.sh)" -o '%j|%C|%D|%k|%m'
}

sbatch_abbreviations() {
    local options
    for options in '--job=a --cpus-per-t 2' '-Jb -c2 -N2' '--job-n c --tasks-per-node=3 --nodes 2' \
        '--part=main --acco=owner --no-reque'; do
        # shellcheck disable=SC2086
        squeue -h -j "$(submit -H $options --wrap true)" -o '%j %C %D %P %a'
    done
}

sbatch_units() {
    local value
    for value in 90 10:00 1:30:00 1-0 0-01:30 2-03:04:00 0:30; do
        squeue -h -j "$(submit -H -t "$value" --wrap true)" -o %l
    done
    for value in 100 2G 1024M 2gb 1536 2048K; do
        squeue -h -j "$(submit -H --mem "$value" --wrap true)" -o %m
    done
}

sbatch_errors() {
    local options
    for options in --nonsense --cpus=2 '-t soon' --mem=1.5G '--mem=1G --mem-per-cpu=1G' '-p absent' \
        '-A absent' '-a 3-1' '-c many' '-d whenever:1' --open-mode=sideways; do
        # shellcheck disable=SC2086
        sbatch -H $options --wrap true >/dev/null && echo "took $options" || echo "refused $options"
    done
    echo true >bare.sh
    : >empty.sh
    status sbatch bare.sh
    status sbatch empty.sh
    status sbatch absent.sh
}

sbatch_answers() {
    sbatch -H --wrap true | sed -E 's/[0-9]+/J/'
    sbatch -H --parsable --wrap true | ids
    status sbatch -H --quiet --wrap true
    scancel -u "$USER"
    finish
    status sbatch --test-only -N2 --wrap true
    status sbatch --test-only -p absent --wrap true
    squeue -h
}

sbatch_script() {
    printf '%s\n' '#!/usr/bin/env python3' 'import sys' 'print(sys.argv[1:], repr(sys.stdin.read()))' >job.py
    finish "$(submit -o arguments job.py 'a b' -n2 '%j')"
    echo fed >food
    finish "$(submit -o input -i food --wrap cat)"
    finish "$(submit -o piped /dev/stdin <<<$'#!/bin/sh\necho piped')"
    mkdir below
    finish "$(submit -D below -o moved --wrap 'pwd; echo "$SLURM_SUBMIT_DIR"')"
    cat arguments input piped below/moved
}

sbatch_wait() {
    sbatch -Q -W --wrap 'exit 7' &
    local plain=$!
    sbatch -Q -W -a 1-3 --wrap 'exit $((SLURM_ARRAY_TASK_ID == 2 ? 5 : 1))' &
    local array=$!
    sbatch -Q -W --wrap 'kill -KILL $$' &
    local killed=$!
    status sbatch -Q -W --wrap true
    for process in $plain $array $killed; do
        wait "$process"
        echo $?
    done
}

sbatch_file_names() {
    local job pattern
    for pattern in 'j%j' 'J%J' 'A%A-%a' '%x-%u' '%N-%n-%t' '%s' '100%%' '%3t-%2n' 'j%8j'; do
        job=$(submit -w n1 -J named -o "$pattern.log" --wrap true)
        finish "$job"
        printf '%s\n' ./*.log | sed -E "s/j$(printf %08d "$job")/j<8 digits>/; s/([jJA])$job/\1<id>/"
        rm ./*.log
    done
    job=$(submit -a 9-10 -o '%A_%3a.out' -e '%x.%a.err' --wrap true)
    finish "$job"
    printf '%s\n' * | ids
}

sbatch_dependencies() {
    local first second
    first=$(submit -H --wrap 'echo first >>order; exit 1')
    second=$(submit -d "afternotok:$first" --wrap 'echo second >>order')
    submit -d "afterany:$first,afterok:$second" --wrap 'echo third >>order' >/dev/null
    eventually says $'JobHeldUser\nDependency\nDependency' squeue -h -S i -o %r
    squeue -h -j "$second" -o %E | sed "s/:$first/:J/"
    scontrol release "$first"
    finish
    cat order
}

sbatch_dependencies_on_arrays() {
    local array
    array=$(submit -H -a 1-2 --wrap 'touch "done$SLURM_ARRAY_TASK_ID"')
    submit -d "afterok:$array" -o all --wrap 'ls done*' >/dev/null
    submit -d "aftercorr:$array" -a 1-2 -o 'each%a' --wrap 'ls "done$SLURM_ARRAY_TASK_ID"' >/dev/null
    submit -d "afterok:${array}_2" -o one --wrap 'ls done2' >/dev/null
    scontrol release "$array"
    finish
    cat all each1 each2 one
}

sbatch_singleton() {
    local turn
    for turn in 1 2 3; do
        sbatch -Q -J alone -d singleton --wrap "echo $turn begins >>order; sleep 0.3; echo $turn ends >>order"
    done
    finish
    cat order
}

sbatch_array_cap() {
    local array
    array=$(submit -a 1-5%2 --wrap 'sleep 60')
    running "${array}_1"
    running "${array}_2"
    eventually says JobArrayTaskLimit squeue -h -t PD -o %r
    squeue -h -o '%i %t %K' | ids | sort
}
