//! What a job does not inherit from a submitter that is itself a task.

use crate::api::Environment;

/// With these two, a task that has no other token reaches its own cluster.
pub const TASK_SERVER: &str = "ALLOT_TASK_SERVER";
pub const TASK_TOKEN: &str = "ALLOT_TASK_TOKEN";
/// Every task of a gang has this one.
const GANG_MARK: &str = "ALLOT_HOST_FILE";
const OF_ANY_TASK: [&str; 6] =
    ["ALLOT_TOKEN", TASK_SERVER, TASK_TOKEN, "ALLOT_GROUP", "ALLOT_HOSTS", GANG_MARK];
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

/// With a gang's variables, the new job would try to join that gang. Those that a user has set
/// outside any gang stay.
pub fn disinherit(environment: &mut Environment) {
    let is_from_gang = environment.contains_key(GANG_MARK);
    environment.retain(|name, _| {
        let is_the_gangs = OF_A_GANG.contains(&&**name) || name.starts_with("TORCHELASTIC_");
        !(OF_ANY_TASK.contains(&&**name) || is_from_gang && is_the_gangs)
    });
}
