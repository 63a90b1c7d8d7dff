# shellcheck shell=bash disable=SC2154
# A real Slurm with accounting, as like the allot cluster as it can be. `cluster` reads this file.

configure() {
    # Clients then need no variable to find the cluster, and never ask DNS for one.
    mkdir etc
    mount --bind etc /etc/slurm
    cat >etc/slurm.conf <<END
ClusterName=allot
SlurmctldHost=login
NodeName=n[1-${#nodes[@]}] CPUs=4 Sockets=1 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=8192
PartitionName=main Nodes=ALL Default=YES
SlurmdParameters=config_overrides
SlurmUser=root
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmdLogFile=$scratch/logs/steps-%n
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=256
KillWait=3
ReturnToService=2
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
# Without an epilog, a freed CPU is filled again only once a second.
Epilog=/bin/true
# A requeued job waits this long, which is 2 minutes by default.
AuthInfo=cred_expire=10
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=login
AccountingStorageEnforce=associations,qos
PreemptType=preempt/qos
PreemptMode=REQUEUE
SlurmctldParameters=preempt_send_user_signal
END
    install -m 600 /dev/stdin etc/slurmdbd.conf <<END
DbdHost=login
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
END
}

start_accounting() {
    # It is in memory, since making the tables is most of the time that a start takes. Two that
    # shared /tmp would delete each other's files.
    local database=(
        --no-defaults --user=root --datadir=/run/database --tmpdir=/run/mysqld --innodb-log-file-size=8M
    )
    mkdir /run/mysqld
    mariadb-install-db "${database[@]}" &>logs/mariadb-install
    mariadbd "${database[@]}" --socket=/run/mysqld/mysqld.sock --bind-address=127.0.0.1 \
        --skip-grant-tables &>logs/mariadb &
    eventually mariadb-admin --no-defaults --socket=/run/mysqld/mysqld.sock ping
    slurmdbd -D &>logs/slurmdbd &
    eventually sacctmgr list cluster
    # A job of `owner` evicts those of `default`.
    {
        sacctmgr --immediate add cluster allot
        sacctmgr --immediate modify qos normal set GraceTime=10
        sacctmgr --immediate add qos owner Preempt=normal
        sacctmgr --immediate add account default
        sacctmgr --immediate add user "$USER_OF_JOBS" Account=default
        sacctmgr --immediate add account owner QOS=owner DefaultQOS=owner
        sacctmgr --immediate add user "$USER_OF_JOBS" Account=owner
    } >logs/sacctmgr
}

start_cluster() {
    local node
    unset "${!SLURM_@}"
    configure
    mkdir /run/munge
    mungekey --create --keyfile munge.key
    munged --foreground --key-file "$scratch/munge.key" --seed-file /run/munge/seed &>logs/munge &
    eventually munge --no-input
    start_accounting
    slurmctld -D &>logs/slurmctld &
    eventually scontrol ping
    for node in "${nodes[@]}"; do
        on_node "$node" slurmd -D &>"logs/$node" &
    done
    eventually all_are_idle
}

all_are_idle() {
    [[ $(sinfo --noheader --format '%t %D') == "idle ${#nodes[@]}" ]]
}

# This shell is the first process of a namespace, so all the others end with it.
stop_cluster() { :; }
