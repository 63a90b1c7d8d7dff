//! What YARN's two schedulers have in common.

use allot_model::{
    CPU, DEFAULT, MEMORY, Obstacle, People, PlacementRule, Portion, QueueConfig, Quota, WHOLE,
};

use super::access::{everyone, grant};
use super::draft::rule;
use super::entry::Entry;
use super::names::Names;
use super::notes::{Kind, Notes};
use super::values::resource_name;
use crate::MEBIBYTE;

/// Few machines have this much memory for each core.
const TOKEN_MEMORY_PER_CORE: u64 = 8192 * MEBIBYTE;
/// A time this long is how people write "never".
pub(super) const NEVER_SECONDS: u64 = 10 * 365 * 24 * 3600;

pub(super) const NOT_FOR_THE_ROOT: &str = "holds for each queue but the root; in YARN a root with \
    no count of its own had it too";
pub(super) const NO_MASTERS: &str = "allot has no application masters, so there is nothing to cap";
pub(super) const NO_BOOKING: &str = "only an admin books nodes ahead, with `allot window create`";
pub(super) const NO_TASK_CAP: &str = "only the nodes and the queue's max limit a task's size";
pub(super) const MEMORY_ONLY: &str =
    "YARN shared by memory alone; allot shares by the resource that each queue uses most of";

pub(super) const FIRST_GROUP: &str = "YARN tried only the first of a user's groups that has a \
    queue; allot goes on to the next group if that queue does not serve";

/// Hadoop knows no `yes` or `on`.
pub(super) const FLAG: Kind<bool> =
    Kind { expected: "true or false", parse: |text| text.to_lowercase().parse().ok() };

pub(super) fn resource(name: &str) -> Option<&str> {
    match name.trim() {
        "memory" | "memory-mb" => Some(MEMORY),
        "vcores" => Some(CPU),
        other => resource_name(other),
    }
}

/// The bytes of memory for each core, if a quota gives an amount of both.
pub(super) fn memory_per_core(quota: &Quota) -> Option<u64> {
    let (Portion::Amount(memory), Portion::Amount(cpu)) =
        (quota.portion(MEMORY)?, quota.portion(CPU)?)
    else {
        return None;
    };
    Some(memory.checked_div(cpu)?.saturating_mul(WHOLE))
}

pub(super) fn leave_out(resource: &str, quota: &mut Quota) {
    if let Quota::Each(portions) = quota {
        portions.remove(resource);
    }
}

/// YARN wants vcores beside memory, so people who mean only memory write a few. There they bound
/// nothing, but here a guarantee is used up with any one of its resources.
pub(super) fn drop_token_vcores(guarantee: &mut Quota, place: &Entry, notes: &mut Notes) {
    if memory_per_core(guarantee).is_some_and(|bytes| bytes >= TOKEN_MEMORY_PER_CORE) {
        leave_out(CPU, guarantee);
        let effect = "its vcores are too few for its memory to be more than a token, so only the \
            memory is guaranteed; YARN counted them for work that needs mostly CPUs";
        notes.add(place, effect);
    }
}

/// As [`grant`]. With no ACL the root is open to all, and any other queue adds nobody.
pub(super) fn grant_acls(
    queue: &mut QueueConfig,
    above: Option<&People>,
    acls: [Option<Entry>; 2],
    notes: &mut Notes,
) {
    let [submit, administer] = &acls;
    let is_open = above.is_none() && submit.is_none();
    let at_risk = submit.clone().filter(|_| above.is_none() && administer.is_none());
    let at_the_top = if is_open { everyone() } else { People::default() };
    grant(queue, above.unwrap_or(&at_the_top), acls, notes);
    if let Some(acl) = at_risk.filter(|_| queue.submitters != Some(everyone())) {
        let effect = "with no administer ACL on the root, YARN let anyone administer and so \
            submit; here the submit ACLs hold";
        notes.add(&acl, effect);
    }
}

/// YARN checks the ACLs after a rule has decided, so a job that they deny tries no other rule.
pub(super) fn denial(root: &QueueConfig) -> Option<Obstacle> {
    (root.submitters != Some(everyone())).then_some(Obstacle::Closed)
}

/// YARN cannot tell a job that names `default` from one that names no queue.
pub(super) fn unless_default(rule: PlacementRule) -> PlacementRule {
    PlacementRule { unless_requested: vec![DEFAULT.to_owned()], ..rule }
}

/// Leads the jobs that give a queue's path as the file spells it to ours.
pub(super) fn alias(path: &str, names: &Names) -> Option<PlacementRule> {
    let requested = vec![format!("root.{}", names.written(path))];
    Some(PlacementRule { requested, ..rule(path, false)? })
}
