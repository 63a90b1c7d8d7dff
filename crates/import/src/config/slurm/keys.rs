//! Slurm's keys: how each is spelled here, and what differs for those that are left out.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use crate::config::entry::{Entry, Shape};
use crate::config::notes::{Effects, NO_BEARING, Notes};

const NO_JOB_CAP: &str =
    "allot does not cap one job's size; `user_max` caps a user's jobs together";
const NO_COUNT: &str = "allot does not cap waiting jobs";
const NO_FACTORS: &str = "allot adds up no factors: queues go by their shares, and a queue's jobs \
    by their own priority and `order`";
const NO_RUN_MINUTES: &str = "allot does not cap the time that running jobs have left";
const BY_CPU: &str = "only `default_memory_per_cpu` fills in what a job does not ask for";
const ONE_GRACE: &str = "there is one grace period for all, which is KillWait";
const NO_BILLING: &str =
    "use is the largest share of any resource, and a budget counts plain hours";
const NO_HOOKS: &str = "no program of Slurm's hooks is run";
const BY_PRIORITY: &str = "a job evicts only by its own priority, within its queue";

/// Those that are read, besides the keys of the tables below.
const READ: &str = "AccountingStorageEnforce AdminLevel AllowAccounts Coordinator Default \
    DefaultAccount DefaultQOS DefaultTime DefMemPerCPU DenyAccounts DownNodes Fairshare \
    FrontendName GrpJobs GrpTRES GrpTRESMins Include KillWait LLN MaxJobs MaxJobsPA MaxJobsPU \
    MaxTime MaxTRESPerAccount MaxTRESPerUser MaxWall NodeName Nodes NodeSet Partition \
    PartitionName PreemptExemptTime PreemptMode PreemptType PriorityDecayHalfLife PriorityType \
    PriorityUsageResetPeriod PriorityWeightFairshare QOS QOS+ QOS- SchedulerType SelectType \
    SelectTypeParameters SlurmdTimeout";

const ALIASES: [(&str, &str); 13] = [
    ("Share", "Fairshare"),
    ("Shares", "Fairshare"),
    ("QOSLevel", "QOS"),
    ("MaxWallDuration", "MaxWall"),
    ("MaxWallDurationPerJob", "MaxWall"),
    ("MaxJobsPerUser", "MaxJobsPU"),
    ("MaxJobsPerAccount", "MaxJobsPA"),
    ("MaxTRESPU", "MaxTRESPerUser"),
    ("MaxTRESPA", "MaxTRESPerAccount"),
    ("MaxSubmit", "MaxSubmitJobs"),
    ("GrpSubmit", "GrpSubmitJobs"),
    ("Shared", "OverSubscribe"),
    ("Coordinators", "Coordinator"),
];

/// For the settings of the cluster and of partitions.
pub(super) const SETTINGS: &Effects = &[
    ("AllocNodes", "a job may be submitted from any machine"),
    ("AllowGroups", "a partition is open to queues, not to groups; see `allowed_partitions`"),
    ("AllowQos", "allot has no QOS; a partition is open to queues"),
    ("DenyQos", "allot has no QOS; a partition is open to queues"),
    ("Alternate", "a job stays in the partition that it asks for"),
    ("DefCpuPerGPU", BY_CPU),
    ("DefMemPerGPU", BY_CPU),
    ("DefMemPerNode", BY_CPU),
    ("DisableRootJobs", "an agent runs root's jobs only with `--allow-root`"),
    ("EnforcePartLimits", "a job that asks for more than its queue allows is always rejected"),
    ("Epilog", NO_HOOKS),
    ("EpilogSlurmctld", NO_HOOKS),
    ("Prolog", NO_HOOKS),
    ("PrologSlurmctld", NO_HOOKS),
    ("TaskEpilog", NO_HOOKS),
    ("TaskProlog", NO_HOOKS),
    ("JobSubmitPlugins", "no plugin is run; `placement_rules` can choose a queue or refuse a job"),
    ("ExclusiveUser", "users share nodes, unless a job asks for `whole_node`"),
    ("FairShareDampeningFactor", NO_FACTORS),
    ("GraceTime", ONE_GRACE),
    ("Hidden", "every partition is shown"),
    ("JobRequeue", "a lost or evicted task runs again, unless its job says `restart: false`"),
    ("Licenses", "only nodes have resources; give one node's agent the count"),
    ("MaxArraySize", NO_JOB_CAP),
    ("MaxCPUsPerNode", NO_JOB_CAP),
    ("MaxJobCount", NO_COUNT),
    ("MaxMemPerCPU", NO_JOB_CAP),
    ("MaxMemPerNode", NO_JOB_CAP),
    ("MaxNodes", NO_JOB_CAP),
    ("MaxTasksPerNode", "an agent's `--slots` caps the tasks on its node"),
    ("MinNodes", "a job may be as small as it likes"),
    ("OverSubscribe", "jobs share nodes unless they ask for `whole_node`, and never share a CPU"),
    ("OverTimeLimit", "a task is stopped at its time limit"),
    ("PreemptMode", "a partition has no mode of its own; see `preemption_exempt` of a queue"),
    ("PreemptParameters", BY_PRIORITY),
    ("PriorityCalcPeriod", "recent use is always up to date"),
    ("PriorityFavorSmall", "`order: short` on a queue puts its small jobs first"),
    ("PriorityFlags", NO_FACTORS),
    ("PriorityJobFactor", NO_FACTORS),
    ("PriorityMaxAge", NO_FACTORS),
    ("PriorityTier", "no partition goes before another; give its owners' queue a `guaranteed`"),
    ("Priority", NO_FACTORS),
    ("PriorityWeightAge", NO_FACTORS),
    ("PriorityWeightAssoc", NO_FACTORS),
    ("PriorityWeightJobSize", NO_FACTORS),
    ("PriorityWeightPartition", NO_FACTORS),
    ("PriorityWeightQOS", NO_FACTORS),
    ("PriorityWeightTRES", NO_FACTORS),
    ("ReqResv", "`allot window create` keeps nodes for some queues"),
    ("RootOnly", "a partition is open to queues; see `allowed_partitions`"),
    ("SchedulerParameters", "tunes Slurm's own loops; allot has `scheduling`"),
    ("SchedulerTimeSlice", "jobs are never suspended to take turns"),
    ("State", "a partition is always open; `allot node drain` closes its nodes"),
    ("TRESBillingWeights", NO_BILLING),
    ("TopologyPlugin", "a gang keeps within one value of a label, by its `same`"),
];

/// For associations and QOS.
pub(super) const LIMITS: &Effects = &[
    ("Classification", NO_BEARING),
    ("Comment", NO_BEARING),
    ("Description", NO_BEARING),
    ("Organization", NO_BEARING),
    ("DefaultWCKey", "a job's `tags` can hold such a key, and none is filled in"),
    ("WCKeys", "a job's `tags` can hold such a key, and any is accepted"),
    ("Flags", "allot has no such flags"),
    ("GraceTime", ONE_GRACE),
    ("GrpJobsAccrue", NO_FACTORS),
    ("GrpNodes", "allot caps resources, and does not count nodes"),
    ("GrpSubmitJobs", NO_COUNT),
    ("GrpTRESRunMins", NO_RUN_MINUTES),
    ("GrpWall", "a budget counts hours of CPUs and GPUs, not of jobs"),
    ("LimitFactor", "a queue's limits are the same for all its jobs"),
    ("MaxJobsAccrue", NO_FACTORS),
    ("MaxJobsAccruePA", NO_FACTORS),
    ("MaxJobsAccruePU", NO_FACTORS),
    ("MaxNodesPerJob", NO_JOB_CAP),
    ("MaxSubmitJobs", NO_COUNT),
    ("MaxSubmitJobsPA", NO_COUNT),
    ("MaxSubmitJobsPU", NO_COUNT),
    ("MaxTRES", NO_JOB_CAP),
    ("MaxTRESMins", NO_JOB_CAP),
    ("MaxTRESMinsPerJob", NO_JOB_CAP),
    ("MaxTRESPerJob", NO_JOB_CAP),
    ("MaxTRESPerNode", NO_JOB_CAP),
    ("MaxTRESRunMins", NO_RUN_MINUTES),
    ("MaxTRESRunMinsPerAccount", NO_RUN_MINUTES),
    ("MaxTRESRunMinsPerUser", NO_RUN_MINUTES),
    ("MinPrioThreshold", NO_FACTORS),
    ("MinTRESPerJob", "a job may be as small as it likes"),
    ("Preempt", BY_PRIORITY),
    ("PreemptExemptTime", "a queue's `min_run_time` holds for all its jobs"),
    ("PreemptMode", "a victim runs again from its start, unless its job says `restart: false`"),
    ("Priority", "only a job has a priority; /etc/allot/slurm.yaml can give one to a QOS"),
    ("UsageFactor", NO_BILLING),
    ("UsageThreshold", "a queue may start work whatever its recent use"),
];

/// How the keys begin that set up Slurm's daemons, plugins and files, in lower case.
const OF_DAEMONS: &str = "accountingstor acctgather allowspec auth backup batchstart bcast \
    burstbuffer cachegroups checkpoint clifilter clustername communication completewait control \
    corespec cpufreq cred crypto debugflags dependency eiotimeout epilogmsg extsensors \
    fastschedule federation firstjobid getenv gpufreq grestypes groupupdate hashplugin \
    healthcheck inactivelimit interactivestep jobacct jobcomp jobcontainer jobcredential jobfile \
    keepalive killonbad launch logtime mail maxdbd maxjobid maxnodecount maxstepcount mcs \
    messagetimeout minjobage mpi nodefeatures plugindir plugstack power prep privatedata \
    proctrack prologepilog prologflags propagate reboot reconfig requeueexit resume resv \
    returntoservice route schedulerport scron slurmctld slurmd slurmsched slurmuser srun \
    statesave suspend switch taskplugin tcptimeout tls tmpfs topologyparam trackwckey treewidth \
    unkillable usepam vsize waittime x11";

/// Our spelling of each key, by its own in lower case.
static SPELLINGS: LazyLock<HashMap<String, &str>> = LazyLock::new(|| {
    let known = SETTINGS.iter().chain(LIMITS).map(|(key, _)| *key).chain(READ.split_whitespace());
    let spellings = known.map(|key| (key, key)).chain(ALIASES);
    spellings.map(|(written, ours)| (written.to_lowercase(), ours)).collect()
});

/// A known key gets one spelling, whatever its case was.
pub(super) fn entry(line: usize, key: &str, value: &str) -> Entry {
    let key = SPELLINGS.get(&key.to_lowercase()).copied().unwrap_or(key).to_owned();
    Entry { key, line, shape: Shape::Text, text: value.to_owned(), ..Entry::default() }
}

pub(super) fn is_slurms(key: &str) -> bool {
    let key = key.trim().to_lowercase();
    key.chars().all(char::is_alphanumeric) && (SPELLINGS.contains_key(&key) || is_of_daemons(&key))
}

fn is_of_daemons(key: &str) -> bool {
    let key = key.to_lowercase();
    OF_DAEMONS.split_whitespace().any(|start| key.starts_with(start))
}

/// Notes what is left of the cluster's settings. A file has dozens for the daemons, so they share
/// one note.
pub(super) fn note_settings(mut settings: Entry, notes: &mut Notes) {
    let of_daemons =
        settings.take_all(|key| !SPELLINGS.contains_key(&key.to_lowercase()) && is_of_daemons(key));
    if let Some(first) = of_daemons.first() {
        let keys = BTreeSet::from_iter(of_daemons.iter().map(|own| own.key.as_str()));
        let keys = Vec::from_iter(keys).join(", ");
        let effect = format!("these set up Slurm's own programs, and are left out: {keys}");
        notes.add(&first.about("daemons"), effect);
    }
    notes.rest(&mut settings, SETTINGS);
}
