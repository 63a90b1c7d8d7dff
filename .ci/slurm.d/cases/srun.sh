# shellcheck shell=bash disable=SC2016
# Where srun puts tasks, and what becomes of their input, output and statuses.

srun_layouts() {
    batch -N2 --ntasks-per-node=4 <<'END'
unset SLURM_NTASKS_PER_NODE
for options in '' -n2 -n3 -n4 -n5 '-n4 -m block' '-n4 -m cyclic' '-n5 -m cyclic' '-n6 -m plane=2' \
    '-N1 -n3' '-N2 -n2' '-n4 --ntasks-per-node=2' '-n4 -c2'; do
    echo "$options: $(srun -l $options hostname | sort | xargs)"
done
END
}

srun_chosen_nodes() {
    batch -N2 --ntasks-per-node=2 <<'END'
for options in '-N1 -n1 -w n2' '-N1 -n2 -w n2' '-N2 -n2 -w n[1-2]' '-N1 -n1 -r1' '-N1 -n1 -r0' \
    '-N1 -n1 -x n1' -n1 '-N1 -n2'; do
    echo "$options: $(srun -l $options hostname | sort | xargs)"
done
srun -N1 -n1 -w n2 hostname --ip-address
END
    batch -N2 <<<'srun -l hostname | sort'
}

srun_refusals() {
    batch -w n1 -n2 <<'END'
for options in -n3 -N2 '-w n2' '-n1 -c3' --nonsense; do
    srun $options true && echo "took $options" || echo "refused $options"
done
END
}

srun_labels() {
    batch -n2 <<'END'
srun -l sh -c 'echo one; echo two' | sort
srun -l sh -c 'echo wrong >&2' 2>&1 | sort
srun -l -n1 printf 'no end'; echo '|'
srun -n1 printf 'no end'; echo '|'
srun -l -O -n11 echo padded | sort
END
}

srun_stdin() {
    batch -N2 -n3 <<'END'
for input in '' '-i all' '-i none' '-i 0' '-i 2'; do
    echo "$input: $(echo fed | timeout 10 srun -l $input sh -c 'timeout 0.5 cat; true' | sort | xargs)"
done
echo filed >food
srun -l -i food cat | sort
seq 100000 | srun -N1 -n1 -w n2 cat | cksum
END
}

srun_file_names() {
    batch -N2 --ntasks-per-node=2 -J named <<'END'
for pattern in task%t node%n %N step%s-%3t %x-%u j%J j%j_%t; do
    srun -o "$pattern.log" --open-mode=append sh -c 'echo $SLURM_PROCID'
    for file in *.log; do echo "${file/#j$SLURM_JOB_ID/jID}: $(sort "$file" | xargs)"; done
    rm *.log
done
srun -N1 -n1 -o out -e err sh -c 'echo out; echo err >&2; echo %j'
srun -N1 -n1 -o out --open-mode=append echo again
srun -N1 -n1 -o both sh -c 'echo both >&2'
cat out err both
END
}

srun_statuses() {
    batch -N2 -n2 <<'END'
status srun true
status srun sh -c 'exit $((3 + SLURM_PROCID))'
status srun sh -c 'exit $((4 - SLURM_PROCID))'
status srun sh -c 'kill -TERM $$'
status srun ./absent
touch plain
status srun ./plain
END
}

srun_kill_on_bad_exit() {
    batch -N2 -n2 <<'END'
status srun sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 1; echo survived'
srun -K sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 15; echo survived' || echo failed
status srun -K0 sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 1; echo survived'
END
}

srun_terminal() {
    cat >talk.py <<'END'
import os, pty, sys
process, terminal = pty.fork()
if not process:
    os.execvp("srun", ["srun", "--pty", "sh", "-c", sys.argv[1]])
said = b""
while b"ready" not in said:
    said += os.read(terminal, 1024)
os.write(terminal, b"typed\n")
print(os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]))
END
    python3 talk.py 'test -t 0 && test -t 1 && echo terminal >seen; echo ready; read -r line
        echo "$line" >>seen; exit 6'
    cat seen
}

srun_steps_wait_for_cpus() {
    batch -n2 --mem-per-cpu=100 <<'END'
cat >step <<'STEP'
touch "began$1"
until [ -e go ]; do sleep 0.1; done
STEP
for option in --exact --exclusive --overlap ''; do
    for step in 1 2 3; do srun -n1 $option sh step $step & done
    until ls began* &>/dev/null; do sleep 0.1; done
    sleep 1.5
    echo "$option: $(ls began* | wc -l) at once"
    touch go
    wait
    echo "$(ls began* | wc -l) in all"
    rm go began*
done
END
}

srun_steps_spread() {
    batch -N2 --ntasks-per-node=1 <<'END'
for step in 1 2; do
    srun -N1 -n1 --exclusive sh -c 'touch "on-$(hostname)"; sleep 1' &
done
wait
ls on-*
END
}

srun_multi_prog() {
    printf '%s\n' '# ranks, and then a command' '0 echo leader' '1-2 echo worker %t %o' '* echo rest %t' >programs
    batch -n4 <<<'srun -l --multi-prog programs | sort'
}

srun_folder_and_variables() {
    mkdir below
    batch -n2 <<'END'
(cd below && srun -n1 pwd)
srun -n1 -D below pwd
SLURM_NTASKS=1 SLURM_LABELIO=1 srun echo once
SRUN_CPUS_PER_TASK=2 srun -n1 printenv SLURM_CPUS_PER_TASK
END
}

srun_outside_a_job() {
    export -f show
    srun -N2 -l hostname | sort
    srun -w n2 -n2 -c2 bash -c 'show PROCID NTASKS CPUS_PER_TASK JOB_NODELIST JOB_NAME STEP_ID' | sort
    echo fed | srun cat
    srun -J named sh -c 'squeue -h -j "$SLURM_JOB_ID" -o "%j %T"'
    status srun sh -c 'exit 9'
    status srun -p absent true
    finish
    submit -N2 --exclusive --wrap 'sleep 60' >job
    running "$(<job)"
    status srun --immediate=1 true
}

salloc_commands() {
    export -f show
    salloc -N2 --ntasks-per-node=2 bash -c 'hostname; show JOB_NODELIST NTASKS JOB_NUM_NODES PROCID
        srun -l hostname | sort'
    status salloc sh -c 'exit 3'
    echo 'srun echo from a shell' | salloc -n1 sh
    finish
}

salloc_without_a_shell() {
    salloc --no-shell -w n2 -J kept
    local job
    job=$(squeue -h -n kept -o %i)
    srun --jobid "$job" hostname
    squeue -h -j "$job" -o %T
}
