# shellcheck shell=bash disable=SC2016
# What scontrol shows and changes, and what scancel ends.

scontrol_show_job() {
    local job
    printf '#!/bin/sh\nsleep 60\n' >job.sh
    job=$(submit -N2 -n4 -c2 -t 90 --mem=1G -o out -e err --comment noted job.sh)
    running "$job"
    scontrol show job "$job" | head -n 1 | sed "s/=$job /=J /"
    scontrol show job "$job" | keys UserId Account JobState Reason Dependency Requeue Restarts \
        BatchFlag ExitCode TimeLimit SubmitTime StartTime EndTime Partition NodeList BatchHost NumNodes \
        NumCPUs NumTasks CPUs/Task MinMemoryNode Command WorkDir Comment StdOut StdErr StdIn
    scontrol -o show job "$job" | wc -l
    status scontrol show job 999999
}

scontrol_show_other_jobs() {
    local job
    job=$(submit --no-requeue --wrap 'exit 3')
    finish "$job"
    scontrol show job "$job" | keys JobName JobState Reason ExitCode Requeue StdOut | sed "s/slurm-$job/slurm-J/"
    job=$(submit -H -a 1-4%2 --wrap true)
    scontrol show job "$job" | keys JobState Reason ArrayTaskId ArrayTaskThrottle StartTime
}

scontrol_show_cluster() {
    running "$(submit -w n2 --mem=1G --wrap 'sleep 60')"
    scontrol show node n2 | keys NodeName CPUAlloc CPUTot RealMemory AllocMem State Partitions Gres
    scontrol -o show nodes | cut -d ' ' -f 1
    scontrol show partition | keys PartitionName Default MaxTime MaxNodes Nodes State TotalCPUs TotalNodes
    scontrol show config | grep -E '^(ClusterName|MinJobAge|MaxArraySize) ' | sed -E 's/[0-9]+/N/'
    scontrol show node n9 >/dev/null || echo refused
}

scontrol_host_lists() {
    local list
    for list in 'n[1-2]' 'a[08-11],b' 'r[1-2]n[1,3]' 'gpu-[9-10]' n1,n1; do
        scontrol show hostnames "$list" | xargs
    done
    scontrol show hostname 'n[1-2]'
    SLURM_NODELIST='x[1-2]' SLURM_JOB_NODELIST='x[1-2]' scontrol show hostnames
    for list in n1,n2,n3,n5 n3,n1,n2,n2 a09,a10,b,a11 n9,n10,n011 one; do
        scontrol show hostlist "$list"
        scontrol show hostlistsorted "$list"
    done
}

scontrol_hold_and_release() {
    local job
    job=$(submit --begin=now+1hour -o out --wrap 'echo ran')
    eventually says BeginTime squeue -h -j "$job" -o %r
    status scontrol hold "$job" | cut -d : -f 1
    squeue -h -j "$job" -o '%t %r'
    scontrol update "JobId=$job" StartTime=now
    squeue -h -j "$job" -o '%t %r'
    status scontrol release "$job" | cut -d : -f 1
    finish "$job"
    cat out
    status scontrol hold 999999
}

scontrol_update() {
    local job
    job=$(submit -H -t 60 --wrap true)
    scontrol update "JobId=$job" TimeLimit=30 JobName=renamed Comment=noted
    squeue -h -j "$job" -o '%j %l %k'
    scontrol update job "$job" account=owner
    squeue -h -j "$job" -o %a
    scontrol update "JobId=$job" Nonsense=1 || echo refused
    scontrol update NodeName=n1 State=DRAIN Reason=mine || echo 'refused to a user'
}

scontrol_requeue() {
    local job
    job=$(submit -o out --wrap 'echo "run ${SLURM_RESTART_COUNT-0}" | tee -a runs; sleep 60')
    eventually test -s runs
    scontrol requeue "$job"
    PATIENCE=40 eventually grep 'run 1' runs
    grep ^run out
    scontrol show job "$job" | keys JobState Restarts
    scontrol requeuehold "$job"
    eventually says PD squeue -h -j "$job" -o %t
}

scancel_filters() {
    running "$(submit -J runs --wrap 'sleep 60')"
    sbatch -Q -H -J a --wrap true
    sbatch -Q -H -J b --wrap true
    sbatch -Q -H -J c -A owner --wrap true
    local options
    for options in '-n a' '-A owner' "-t PENDING -u $USER" '-p main --me'; do
        # shellcheck disable=SC2086
        scancel $options
        echo "$options: $(squeue -h -t PD,R -S j -o %j | xargs)"
    done
    status scancel 999999
    status scancel nonsense
    status scancel
}

scancel_elements() {
    local array
    array=$(submit -H -a 1-8 --wrap true)
    scancel "${array}_2"
    squeue -h -o %i | ids
    scancel "${array}_[4-6]" "${array}_8"
    squeue -h -r -o %i | ids
    scancel "$array"
    finish
}

scancel_step() {
    local job
    job=$(submit -o out -e err --wrap 'srun sh -c "touch began; exec sleep 60"; echo "went on after $?"')
    eventually test -e began
    scancel "$job.0"
    ended_as "$job" COMPLETED
    cat out
    sacct -n -P -j "$job.0" -o State | cut -d ' ' -f 1
}

scancel_lets_a_script_clean_up() {
    local job
    job=$(submit -o out -e err --wrap 'trap "echo cleaned; exit" TERM; touch began; sleep 60 & wait')
    eventually test -e began
    scancel "$job"
    finish "$job"
    cat out
    scontrol show job "$job" | keys JobState
}
