# shellcheck shell=bash disable=SC2016
# The variables that a batch script and its steps are given.

variables_of_a_bare_job() {
    batch -w n1 <<'END'
show JOB_ID JOBID JOB_NAME JOB_PARTITION JOB_ACCOUNT JOB_USER JOB_UID CLUSTER_NAME
show JOB_NODELIST NODELIST JOB_NUM_NODES NNODES JOB_CPUS_PER_NODE CPUS_ON_NODE TASKS_PER_NODE
show NTASKS NPROCS CPUS_PER_TASK NTASKS_PER_NODE PROCID LOCALID NODEID STEP_ID
show SUBMIT_DIR SUBMIT_HOST ARRAY_JOB_ID ARRAY_TASK_ID RESTART_COUNT
echo "$SLURMD_NODENAME ${RANK-unset} ${WORLD_SIZE-unset} ${MASTER_ADDR-unset} ${MASTER_PORT-unset}"
END
}

variables_on_two_nodes() {
    batch -N2 --ntasks-per-node=2 -c2 --mem=1G <<'END'
hostname
show JOB_NODELIST JOB_NUM_NODES JOB_CPUS_PER_NODE CPUS_ON_NODE TASKS_PER_NODE
show NTASKS NPROCS CPUS_PER_TASK NTASKS_PER_NODE MEM_PER_NODE MEM_PER_CPU
END
    batch -N2 <<<'show NTASKS TASKS_PER_NODE JOB_CPUS_PER_NODE'
    batch -n8 <<<'show NTASKS JOB_NUM_NODES TASKS_PER_NODE JOB_CPUS_PER_NODE'
    batch -N2 --exclusive <<<'show NTASKS TASKS_PER_NODE JOB_CPUS_PER_NODE CPUS_ON_NODE'
}

variables_of_uneven_tasks() {
    batch -N2 -n3 <<<'show NTASKS TASKS_PER_NODE JOB_CPUS_PER_NODE; srun -l hostname | sort'
    batch -n7 <<<'show NTASKS TASKS_PER_NODE JOB_CPUS_PER_NODE; srun -l hostname | sort'
}

variables_of_memory() {
    local memory
    for memory in --mem=300 --mem=2G --mem-per-cpu=512M --mem-per-cpu=1GB; do
        batch -c2 "$memory" <<<'show MEM_PER_NODE MEM_PER_CPU CPUS_PER_TASK CPUS_ON_NODE'
    done
}

variables_of_steps() {
    batch -N2 --ntasks-per-node=2 -J named <<'END'
export -f show
srun bash -c 'show PROCID LOCALID NODEID GTIDS NTASKS NPROCS NNODES STEP_ID STEPID JOB_ID' | sort
srun -N1 -n1 -w n2 bash -c 'show STEP_ID STEP_NODELIST STEP_NUM_NODES STEP_NUM_TASKS NODEID PROCID
    show STEP_TASKS_PER_NODE TASKS_PER_NODE NTASKS NNODES JOB_NUM_NODES JOB_NODELIST JOB_NAME
    echo "$SLURMD_NODENAME ${RANK-unset} ${MASTER_ADDR-unset}"'
srun -n3 bash -c 'show STEP_NODELIST STEP_TASKS_PER_NODE' | uniq
srun -n2 -N2 -c2 bash -c 'show CPUS_PER_TASK CPUS_ON_NODE' | uniq
END
}

variables_of_arrays() {
    local list
    for list in 0-2 1,5,7 2-10:4%1; do
        batch -a "$list" -o 'element-%a' <<'END' 2>/dev/null
show ARRAY_TASK_ID ARRAY_TASK_COUNT ARRAY_TASK_MIN ARRAY_TASK_MAX
srun printenv SLURM_ARRAY_TASK_ID
END
        cat element-*
        rm element-*
    done
}

variables_exported() {
    local choice
    export A=a B=b
    for choice in ALL NONE A A,C=c ALL,B=new; do
        batch --export="$choice" <<<'echo "${A-unset} ${B-unset} ${C-unset}"; show JOB_ID'
    done
    batch <<'END'
export D=d
srun printenv A D
srun --export=ALL,E=e printenv A E
srun --export=D /bin/sh -c 'echo "${A-unset} $D $SLURM_PROCID"'
END
}

variables_removed_before_srun() {
    batch -c2 <<'END'
for name in "${!SLURM_@}"; do [[ $name == SLURM_JOB_ID ]] || unset "$name"; done
srun -n1 --cpu-bind=q --cpus-per-task=2 --nodes=1 printenv SLURM_STEP_ID SLURM_CPUS_PER_TASK
END
}
