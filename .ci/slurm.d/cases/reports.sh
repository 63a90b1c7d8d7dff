# shellcheck shell=bash disable=SC2016
# What squeue, sacct, sinfo, sacctmgr and sshare print.

# Leaves a job running on both nodes, a held one, and a held array.
_fill_queue() {
    wide=$(submit -N2 -J wide -t 90 --mem=100 --wrap 'sleep 60')
    held=$(submit -H -J a-very-long-name -A owner -c2 -t 1-0 --mem=2G --comment noted --wrap true)
    array=$(submit -H -J array -a 1-3,7 -t 5 --mem=100 --wrap true)
    running "$wide"
}

squeue_default() {
    _fill_queue
    squeue -S i | table | seconds
    squeue -l -S i | table | seconds
    squeue -h -r -j "$array" | table
}

squeue_formats() {
    _fill_queue
    squeue -S i -o '%i|%j|%t|%T|%P|%u|%a|%D|%C|%c|%m|%l|%N|%R|%r|%k|%K|%Z' | ids
    squeue -S i -o '%.12i %8j|%.8j|%.3T|%5D|' | table
    squeue -j "$wide" -o '%M|%V|%S|%e|%B' | seconds
    squeue -h -j "$held" -o '%M|%L|%S|%e'
}

squeue_long_formats() {
    _fill_queue
    squeue -j "$wide,$held" -S i -O JobID,Name,State,NumNodes | table
    squeue -j "$wide,$held" -S i -O 'Name:6,UserName:.10,Partition:8,NumCPUs:5,TimeLimit:12,NodeList:8'
    squeue -h -j "$wide,$held" -S i -O 'Name:|,StateCompact:|,Account:|,Reason:'
}

squeue_filters() {
    local options
    _fill_queue
    for options in '-t R' '-t pending' '-t PD,R' '-n wide,array' '-A owner' '-p main' "-u $USER" --me \
        '-u root' '-w n2' '-S -j' '-S t,-j'; do
        # shellcheck disable=SC2086
        echo "$options: $(squeue -h -o %j -S j $options | xargs)"
    done
    squeue -h -j "${array}_2" -o %i | ids
    SQUEUE_FORMAT='%j!' squeue -h -j "$held"
    status squeue -h -j 999999
    status squeue -t nonsense
}

squeue_finished_jobs() {
    local good bad
    good=$(submit -J good --wrap true)
    bad=$(submit -J bad --wrap false)
    finish
    squeue -h -t all -j "$good,$bad" -S i -o '%j %t %T'
    status squeue -h -j "$good"
}

squeue_steps() {
    local job
    job=$(submit -N2 --wrap 'srun -J inner sh -c "touch began; sleep 60"')
    eventually test -e began
    squeue -s -j "$job" | head -n 1
    squeue -h -s -j "$job" -o '%i %j %P %u %N' | ids | sort
}

# Leaves a job that has ended after a good step and a bad one.
_run_steps() {
    job=$(submit -N2 -J a-very-long-name -t 10 --mem=100 --comment noted \
        --wrap 'srun true; srun -N1 -n1 -w n2 -J second sh -c "exit 2"; exit 3')
    eventually says $'FAILED\nFAILED\nCOMPLETED\nFAILED' sacct -n -P -j "$job" -o State
    # Slurm may store a job's steps some seconds before the job itself.
    eventually says main sacct -X -n -P -j "$job" -o Partition
}

sacct_columns() {
    _run_steps
    sacct -j "$job" | table
    sacct -j "$job" -b | table
    sacct -j "$job" -X -n | table
    sacct -j "$job" -p | ids
    sacct -j "$job" -b -P --delimiter , | ids
    sacct -j "$job" -X -o 'jobid%-9,jobname%20,state%4,nodelist%-10,account%-8,partition%6' | table
    sacct -j "$job.1" -n -P -o JobID,JobName | ids
}

sacct_fields() {
    _run_steps
    sacct -j "$job" -P -o JobID,JobName,NodeList,NNodes,NCPUS,NTasks,ExitCode,User,Cluster | ids
    sacct -j "$job" -X -P -o JobIDRaw,ReqMem,ReqCPUS,Timelimit,Submit,Start,End,Elapsed,WorkDir | ids | seconds
    sacct -j "$job" -X -o JobID,User,NodeList,NNodes,Start,Elapsed,Timelimit,ReqMem | table | seconds
    status sacct -j 999999 -n
    status sacct -o nonsense
}

sacct_states_and_filters() {
    local name=filtered jobs
    jobs=$({
        submit -J $name --wrap true
        submit -J $name --wrap 'kill -KILL $$'
        submit -J $name --wrap 'sleep 60' | tee cancelled
        submit -J $name -A owner --wrap 'sleep 60'
        submit -J $name -H --wrap true
    } | paste -s -d ,)
    running "$(<cancelled)"
    scancel "$(<cancelled)"
    ended_as "$jobs" CANCELLED COMPLETED FAILED PENDING RUNNING
    eventually says main sh -c "sacct -X -n -P -j $jobs -o Partition | uniq"
    sacct -X -j "$jobs" -o JobID,State,ExitCode | table
    sacct -X -n -P -j "$jobs" -o State,Start,End
    sacct -X -n -P --name $name -S now-1hour -E now -s F,CD -o State
    sacct -X -n -P --name $name -A owner -o State
    sacct -X -n -P --name $name --clusters all -u "$USER" -S "$(date -d '-1 hour' +%FT%H:00)" -E now \
        -o JobName,Account
}

sacct_arrays() {
    local array held
    array=$(submit -a 0-2 --wrap 'exit $((SLURM_ARRAY_TASK_ID % 2))')
    held=$(submit -H -a 4-9%2 --wrap true)
    ended_as "$array" COMPLETED COMPLETED FAILED
    ended_as "$held" PENDING
    sacct -n -P -j "$array" -o JobID,State,ExitCode | ids | sort
    sacct -X -n -P -j "${array}_1" -j "$held" -o JobID,State | ids | sort
    sacct -X -n -P -j "$held" -o NodeList
}

sinfo_idle() {
    eventually says idle sinfo -h -o %t
    sinfo
    sinfo -N
    sinfo -s
    sinfo -l
    sinfo -o '%P|%R|%a|%l|%D|%N|%c|%m|%G|%f|%C|%F|%A'
    sinfo -O Partition,NodeList:10,CPUs:.6,StateLong
}

sinfo_busy() {
    running "$(submit -w n1 -c4 --wrap 'sleep 60')"
    sinfo -h -t idle -o %N
    running "$(submit -w n2 -c1 --wrap 'sleep 60')"
    sinfo -S N
    sinfo -s
    sinfo -N -o '%n %t %T %C'
    sinfo -h -n n2 -o '%.8N|%8T|'
    status sinfo -h -p absent
}

accounts_as_snakemake_asks() {
    sacctmgr -n -s list user "$USER" format=account%256 | tr -d ' ' | sort
    sshare -U --format Account%256 --noheader | tr -d ' ' | sort
    sacctmgr -n -s list user "$USER" format=account%256 | awk '{ print length }'
    sacct -nu "$USER" -o Account%256 '|' tail -1 >/dev/null
    echo "exit $?"
}
