//! YARN's `capacity-scheduler.xml`.

use std::collections::BTreeSet;

use allot_model::{DEFAULT, Party, PartyLimits, QueueConfig};

mod admission;
mod calculator;
mod creation;
mod division;
mod mappings;
mod properties;
mod queue;
mod settings;
mod shares;
mod targets;
mod vector;

use super::access::user;
use super::draft::{Draft, partition};
use super::entry::{Entry, Fault};
use super::hadoop::{FLAG, NO_BOOKING, NO_MASTERS, NO_TASK_CAP};
use super::merge::merge;
use super::notes::{Effects, NO_BEARING, Notes};
use super::values::COUNT;
use admission::Admission;
use properties::Properties;
use targets::Targets;
use vector::{Size, Vector};

const MAX_SHARES: usize = 500_000;
const MONITOR: &str = "yarn.resourcemanager.scheduler.monitor.enable";
const LOCALITY: &str = "allot waits a time for a preferred node, `scheduling.locality_wait`";
const HEARTBEATS: &str = "allot considers every node for each task, and needs no heartbeats";
const PRIORITIES: &str = "a job gives its own priority, which is 0 by default";

/// For the keys of queues, and those of the whole scheduler.
const EFFECTS: &Effects = &[
    ("*maximum-am-resource-percent", NO_MASTERS),
    ("maximum-allocation*", NO_TASK_CAP),
    ("default-application-priority", PRIORITIES),
    ("workflow-priority-mappings*", PRIORITIES),
    ("acl_administer_jobs", "had no effect, as YARN calls it `acl_administer_queue`"),
    (
        "intra-queue-preemption.*",
        "jobs of one queue evict each other only by `preempt_for: [priority]`",
    ),
    ("ordering-policy.*", "`order: fair` takes the job with the least dominant share"),
    (
        "reservations-continue-look-all-nodes",
        "a job that holds a node always starts where it fits first",
    ),
    ("reserv*", NO_BOOKING),
    ("*_reservations", NO_BOOKING),
    ("show-reservations-as-queues", NO_BOOKING),
    ("average-capacity", NO_BOOKING),
    ("instantaneous-max-capacity", NO_BOOKING),
    ("auto-queue-creation-v2.max-queues", "only the cluster's 100,000 queues limit their number"),
    ("auto-queue-creation-v2.parent-template.*", "a parent that is made on demand has no settings"),
    ("auto-queue-creation-v2.*", "a queue that is made on demand goes with its last job"),
    (
        "auto-create-child-queue.*",
        "a queue is made on demand even if guarantees then exceed its parent's",
    ),
    ("*locality-delay", LOCALITY),
    ("rack-locality-*", LOCALITY),
    ("per-node-heartbeat.*", HEARTBEATS),
    ("schedule-asynchronously.*", HEARTBEATS),
    ("multi-node-*", "a partition's `placement` chooses among nodes, and packs by default"),
    ("mapping-rule-json-file", "no other file is read; put its rules in `mapping-rule-json`"),
    ("application.fail-fast", NO_BEARING),
    ("yarn.webservice.*", NO_BEARING),
    ("yarn.resourcemanager.monitor.*", "see `scheduling.preemption_delay` and `grace_period`"),
    ("root.*", "belongs to no queue that a `queues` property lists, so it had no effect"),
];

pub(super) fn read(file: Entry, notes: &mut Notes) -> Result<Draft, Fault> {
    let Properties { mut global, root, names } = Properties::of(file, notes)?;
    let preempts = notes.take(&mut global, MONITOR, FLAG).unwrap_or_else(|| {
        let effect = "yarn-site.xml turns it on, and by default it is off; allot evicts to restore \
            guarantees, unless you write `preempt_for: []`";
        notes.general("preemption", effect);
        true
    });

    let mut labels = BTreeSet::new();
    let defaults = queue::Defaults::take(&mut global, notes);
    let mut root = queue::read(root, None, &defaults, &mut labels, notes)?;
    if labels.len().saturating_mul(root.count()) > MAX_SHARES {
        return Err(Fault::general(format!("its queues times its labels exceed {MAX_SHARES}")));
    } else if !labels.is_empty() {
        let effect = "each is a partition that serves only the jobs that ask for it; \
            for a label that was not exclusive, add `exclusive: false`";
        notes.general("node labels", effect);
    }
    let targets = Targets::of(&root, names);
    let names = [DEFAULT].into_iter().chain(labels.iter().map(String::as_str));
    let whole: Vec<_> = names.clone().map(|name| (name, Vector::all(Size::Part(1.0)))).collect();
    Admission::take(&mut global, notes).stop_leaves(&mut root, &whole, notes);
    let trees = names.map(|name| (name, shares::tree(&root, name, preempts, notes)));
    // Versions differ in shape only where a child may not use a label.
    let (root, _) = merge(trees.collect());
    let partitions = labels.iter().map(|name| partition(name)).collect();
    let mut draft = Draft { root, partitions, ..Draft::default() };
    if !preempts {
        draft.root.preempt_for = Some(Vec::new());
    }
    take_user_limits(&mut global, &mut draft.root, notes);
    mappings::take(&mut global, &mut draft, &targets, notes)?;
    notes.rest(&mut global, EFFECTS);
    Ok(draft)
}

fn take_user_limits(global: &mut Entry, root: &mut QueueConfig, notes: &mut Notes) {
    root.user_max_running_jobs = notes.take(global, "user.max-parallel-apps", COUNT);
    for (user, entry) in take_by_user(global, ["user.", ".max-parallel-apps"], notes) {
        if let Some(most) = notes.read(&entry, COUNT) {
            root.limits.insert(
                user,
                PartyLimits { max_running_jobs: Some(most), ..PartyLimits::default() },
            );
        }
    }
}

/// The properties that have a user's name between `before` and `after`.
fn take_by_user(
    parent: &mut Entry,
    [before, after]: [&str; 2],
    notes: &mut Notes,
) -> Vec<(Party, Entry)> {
    let name = |key: &str| Some(key.strip_prefix(before)?.strip_suffix(after)?.to_owned());
    let entries = parent.take_all(|key| name(key).is_some()).into_iter();
    entries.filter_map(|entry| Some((user(&name(&entry.key)?, &entry, notes)?, entry))).collect()
}
