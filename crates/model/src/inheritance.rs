//! What a job inherits from its submitter, and what it does not if that is itself a task.

use crate::api::Environment;

/// With these two, a task that has no other token reaches its own cluster.
pub const TASK_SERVER: &str = "ALLOT_TASK_SERVER";
pub const TASK_TOKEN: &str = "ALLOT_TASK_TOKEN";
/// A task has its scratch folder for each of these that its node lacks.
pub const STOOD_IN_FOR: [&str; 2] = ["TMPDIR", "XDG_RUNTIME_DIR"];
/// The submitter's umask, in octal. It travels among their variables, as does the next.
pub const UMASK: &str = "ALLOT_UMASK";
/// The submitter's soft limits, as in `stack=8388608,core=unlimited`.
pub const LIMITS: &str = "ALLOT_LIMITS";
/// With a task's number, what `mpirun` takes for the name of a host.
pub const TASK_HOST_PREFIX: &str = "allot-task-";
/// Every task of a gang has this one.
const GANG_MARK: &str = "ALLOT_HOST_FILE";
const OF_ANY_TASK: [&str; 9] = [
    "ALLOT_TOKEN",
    TASK_SERVER,
    TASK_TOKEN,
    "ALLOT_GROUP",
    "ALLOT_HOSTS",
    "ALLOT_NODE_FILE",
    "ALLOT_MEMORY",
    "ALLOT_DEADLINE",
    GANG_MARK,
];
/// What allot gives a gang for `torchrun` and `mpirun` begins with one of these.
const OF_LAUNCHERS: [&str; 12] = [
    "TORCHELASTIC_",
    "PET_NNODES",
    "PET_NODE_RANK",
    "PET_MASTER_",
    "HYDRA_HOST_FILE",
    "HYDRA_LAUNCHER",
    "OMPI_MCA_orte_",
    "OMPI_MCA_plm",
    "OMPI_MCA_btl_vader_backing_directory",
    "OMPI_MCA_btl_sm_backing_directory",
    "PRTE_MCA_prte_",
    "PRTE_MCA_plm",
];
/// What allot gives a gang for `torch.distributed`, and what `torchrun` adds to it.
const OF_A_GANG: [&str; 12] = [
    "RANK",
    "NODE_RANK",
    "LOCAL_RANK",
    "GROUP_RANK",
    "ROLE_RANK",
    "ROLE_NAME",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "GROUP_WORLD_SIZE",
    "ROLE_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
];

/// Whether it is one of the variables by which a gang's `torchrun` and `mpirun` find its tasks.
pub fn is_for_launchers(name: &str) -> bool {
    OF_LAUNCHERS.iter().any(|start| name.starts_with(start))
}

/// Removes the variables that describe the submitting task. With a gang's, the new job would try
/// to join that gang. The same names stay if a user has set them outside any gang.
pub fn disinherit(environment: &mut Environment) {
    let is_from_gang = environment.contains_key(GANG_MARK);
    // A folder that stood in for one of the submitter's goes when the submitting task ends.
    let scratch = environment.get("ALLOT_SCRATCH").cloned();
    environment.retain(|name, value| {
        !STOOD_IN_FOR.contains(&&**name) || Some(&*value) != scratch.as_ref()
    });
    environment.retain(|name, _| {
        let is_the_gangs = OF_A_GANG.contains(&&**name) || is_for_launchers(name);
        !(OF_ANY_TASK.contains(&&**name) || is_from_gang && is_the_gangs)
    });
}
