//! The options of the three commands that make jobs.

use crate::syntax::Grammar;
use crate::syntax::Standing::{Harmless, Honoured, Refused};

const OF_ANY_JOB: &str = "A,account= b,begin= D,chdir= M,clusters|cluster= comment= C,constraint= \
    cpus-per-gpu= c,cpus-per-task= d,dependency= m,distribution= x,exclude= exclusive? G,gpus= \
    gpus-per-node= gpus-per-task= gres= H,hold J,job-name= mail-type= mem= mem-per-cpu= \
    mem-per-gpu= mincpus= nice? F,nodefile= w,nodelist= N,nodes= n,ntasks= ntasks-per-gpu= \
    ntasks-per-node|tasks-per-node= O,overcommit p,partition= prefer= priority= q,qos= Q,quiet \
    signal= t,time= v,verbose wckey=";
const HARMLESS_TO_ANY_JOB: &str = "acctg-freq= contiguous cores-per-socket= cpu-freq= \
    B,extra-node-info= gpu-freq= gres-flags= hint= mail-user= mem-bind|mem_bind= k,no-kill? \
    ntasks-per-core= ntasks-per-socket= s,oversubscribe profile= sockets-per-node= spread-job \
    switches= threads-per-core= time-min= tmp= use-min-nodes";
const REFUSED_TO_ANY_JOB: &str = "bb= bbf= cluster-constraint= container= S,core-spec= deadline= \
    delay-boot= gid= gpus-per-socket= L,licenses= mcs-label= network= power= reboot reservation= \
    thread-spec= uid= x11?";

pub(crate) const SBATCH: Grammar = Grammar {
    command: "sbatch",
    lists: &[
        (Honoured, OF_ANY_JOB),
        (
            Honoured,
            "a,array= e,error= export= get-user-env? h,help ignore-pbs i,input= \
             kill-on-invalid-dep= no-requeue open-mode= o,output= parsable requeue test-only \
             W,wait wrap=",
        ),
        (Harmless, HARMLESS_TO_ANY_JOB),
        (Harmless, "gpu-bind= propagate? wait-all-nodes="),
        (Refused, REFUSED_TO_ANY_JOB),
        (Refused, "batch= export-file="),
    ],
    variables: "SBATCH_ACCOUNT=account SBATCH_ARRAY_INX=array SBATCH_CLUSTERS=clusters \
        SLURM_CLUSTERS=clusters SBATCH_CONSTRAINT=constraint SBATCH_CONTAINER=container \
        SBATCH_CPUS_PER_GPU=cpus-per-gpu SBATCH_DISTRIBUTION=distribution SBATCH_ERROR=error \
        SBATCH_EXCLUSIVE=exclusive SBATCH_EXPORT=export SBATCH_GET_USER_ENV=get-user-env \
        SBATCH_GPUS=gpus SBATCH_GPU_BIND=gpu-bind SBATCH_GPUS_PER_NODE=gpus-per-node \
        SBATCH_GPUS_PER_TASK=gpus-per-task SBATCH_GRES=gres SBATCH_HINT=hint \
        SBATCH_IGNORE_PBS=ignore-pbs SBATCH_INPUT=input SBATCH_JOB_NAME=job-name \
        SBATCH_MEM_PER_CPU=mem-per-cpu SBATCH_MEM_PER_GPU=mem-per-gpu SBATCH_MEM_PER_NODE=mem \
        SBATCH_NO_REQUEUE=no-requeue SBATCH_OPEN_MODE=open-mode SBATCH_OUTPUT=output \
        SBATCH_OVERCOMMIT=overcommit SBATCH_PARTITION=partition SBATCH_QOS=qos \
        SBATCH_REQUEUE=requeue SBATCH_RESERVATION=reservation SBATCH_SIGNAL=signal \
        SBATCH_THREADS_PER_CORE=threads-per-core SBATCH_TIMELIMIT=time SBATCH_WAIT=wait \
        SBATCH_WCKEY=wckey",
};

pub(crate) const SALLOC: Grammar = Grammar {
    command: "salloc",
    lists: &[
        (Honoured, OF_ANY_JOB),
        (Honoured, "h,help I,immediate? K,kill-command? no-bell no-shell"),
        (Harmless, HARMLESS_TO_ANY_JOB),
        (Harmless, "bell get-user-env? gpu-bind= wait-all-nodes="),
        (Refused, REFUSED_TO_ANY_JOB),
    ],
    variables: "SALLOC_ACCOUNT=account SALLOC_CLUSTERS=clusters SLURM_CLUSTERS=clusters \
        SALLOC_CONSTRAINT=constraint SALLOC_CPUS_PER_GPU=cpus-per-gpu SALLOC_EXCLUSIVE=exclusive \
        SALLOC_GPUS=gpus SALLOC_GPUS_PER_NODE=gpus-per-node SALLOC_GPUS_PER_TASK=gpus-per-task \
        SALLOC_GRES=gres SALLOC_IMMEDIATE=immediate SALLOC_MEM_PER_CPU=mem-per-cpu \
        SALLOC_MEM_PER_GPU=mem-per-gpu SALLOC_MEM_PER_NODE=mem SALLOC_OVERCOMMIT=overcommit \
        SALLOC_PARTITION=partition SALLOC_QOS=qos SALLOC_RESERVATION=reservation \
        SALLOC_SIGNAL=signal SALLOC_TIMELIMIT=time SALLOC_WCKEY=wckey",
};

pub(crate) const SRUN: Grammar = Grammar {
    command: "srun",
    lists: &[
        (Honoured, OF_ANY_JOB),
        (
            Honoured,
            "cpu-bind|cpu_bind= X,disable-status e,error= exact export= gpu-bind= h,help \
             I,immediate? i,input= jobid= K,kill-on-bad-exit? l,label mpi= multi-prog open-mode= \
             o,output= overlap E,preserve-env pty quit-on-interrupt r,relative= u,unbuffered \
             W,wait= whole",
        ),
        (Harmless, HARMLESS_TO_ANY_JOB),
        (
            Harmless,
            "accel-bind= compress? external-launcher msg-timeout= propagate? resv-ports? \
             slurmd-debug= T,threads=",
        ),
        (Refused, REFUSED_TO_ANY_JOB),
        (
            Refused,
            "bcast? bcast-exclude= epilog= het-group= Z,no-allocate prolog= send-libs? \
             task-epilog= task-prolog= test-only",
        ),
    ],
    variables: "SLURM_ACCOUNT=account SLURM_CONSTRAINT=constraint SLURM_CPU_BIND=cpu-bind \
        SLURM_CPUS_PER_GPU=cpus-per-gpu SRUN_CPUS_PER_TASK=cpus-per-task \
        SLURM_DEPENDENCY=dependency SLURM_DISABLE_STATUS=disable-status \
        SLURM_DISTRIBUTION=distribution SLURM_EXACT=exact SLURM_EXCLUSIVE=exclusive \
        SLURM_EXPORT_ENV=export SRUN_EXPORT_ENV=export SLURM_GPU_BIND=gpu-bind SLURM_GPUS=gpus \
        SLURM_GPUS_PER_NODE=gpus-per-node SLURM_GPUS_PER_TASK=gpus-per-task SLURM_GRES=gres \
        SLURM_IMMEDIATE=immediate SLURM_JOBID=jobid SLURM_JOB_ID=jobid SLURM_JOB_NAME=job-name \
        SLURM_KILL_BAD_EXIT=kill-on-bad-exit SLURM_LABELIO=label SLURM_MEM_PER_CPU=mem-per-cpu \
        SLURM_MEM_PER_GPU=mem-per-gpu SLURM_MEM_PER_NODE=mem SLURM_MPI_TYPE=mpi \
        SLURM_NNODES=nodes SLURM_JOB_NUM_NODES=nodes SLURM_NPROCS=ntasks SLURM_NTASKS=ntasks \
        SLURM_NTASKS_PER_GPU=ntasks-per-gpu SLURM_NTASKS_PER_NODE=ntasks-per-node \
        SLURM_OPEN_MODE=open-mode SLURM_OVERCOMMIT=overcommit SLURM_OVERLAP=overlap \
        SLURM_PARTITION=partition SLURM_QOS=qos SLURM_RESERVATION=reservation SLURM_SIGNAL=signal \
        SLURM_STDERRMODE=error SRUN_ERROR=error SLURM_STDINMODE=input SRUN_INPUT=input \
        SLURM_STDOUTMODE=output SRUN_OUTPUT=output SLURM_TIMELIMIT=time \
        SLURM_UNBUFFEREDIO=unbuffered SLURM_WAIT=wait SLURM_WCKEY=wckey",
};
