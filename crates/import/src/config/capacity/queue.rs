//! Reads one queue's properties. What its capacities come to is worked out later.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{DEFAULT, Order, Party, QueueConfig};

use super::admission::{COUNT_KEY, take_count};
use super::calculator::Calculator;
use super::creation::{Creation, DEPTH_KEY, take_template};
use super::properties::Written;
use super::settings::take_settings;
use super::vector::{CAPACITY, Term, Vector};
use super::{EFFECTS, take_by_user};
use crate::config::entry::{Entry, Fault};
use crate::config::hadoop::{FLAG, NOT_FOR_THE_ROOT};
use crate::config::notes::{Kind, Notes};
use crate::config::values::{COUNT, INTEGER, NUMBER, number, partition_name};
use crate::config::weights::PRIORITY_AS_WEIGHT;

const LABELS: &str = "accessible-node-labels";
const FACTOR_KEY: &str = "user-limit-factor";
const FLOOR_KEY: &str = "minimum-user-limit-percent";

const FACTOR: Kind<f64> = Kind {
    expected: "a number above zero, or -1",
    parse: |text| match text.parse() {
        Ok(-1.0) => Some(f64::INFINITY),
        _ => number(text).filter(|factor| *factor > 0.0),
    },
};

pub(super) struct Queue {
    /// All that is the same in every partition.
    pub(super) config: QueueConfig,
    pub(super) place: Entry,
    /// By partition.
    pub(super) capacities: BTreeMap<String, (Vector<Term>, Entry)>,
    pub(super) maxima: BTreeMap<String, (Vector<Term>, Entry)>,
    pub(super) calculator: Calculator,
    pub(super) has_unreadable_capacity: bool,
    pub(super) max_applications: Option<u64>,
    /// None for all.
    labels: Option<BTreeSet<String>>,
    pub(super) user_factor: f64,
    /// In percent.
    pub(super) user_floor: f64,
    pub(super) user_weights: BTreeMap<Party, f64>,
    pub(super) priority: i64,
    orders_by_priority: bool,
    pub(super) children: Vec<Queue>,
    pub(super) creation: Option<Creation>,
    pub(super) template: Option<Box<Queue>>,
}

/// What may be set for all queues at once.
pub(super) struct Defaults {
    pub(super) user_factor: f64,
    pub(super) user_floor: f64,
    pub(super) max_running_jobs: Option<u32>,
    pub(super) calculator: Calculator,
    pub(super) created_levels: u32,
    /// Whether siblings must all give their capacity in the same way.
    pub(super) is_legacy_mode: bool,
}

impl Defaults {
    pub(super) fn take(global: &mut Entry, notes: &mut Notes) -> Self {
        let running = global.take("max-parallel-apps");
        if let Some(running) = &running {
            notes.add(running, NOT_FOR_THE_ROOT);
        }
        Self {
            user_factor: notes.take(global, FACTOR_KEY, FACTOR).unwrap_or(1.0),
            user_floor: take_user_floor(global, true, notes).unwrap_or(100.0),
            max_running_jobs: notes.read(&running, COUNT),
            calculator: Calculator::take(global, notes),
            created_levels: notes.take(global, DEPTH_KEY, COUNT).unwrap_or(2),
            is_legacy_mode: notes.take(global, "legacy-queue-mode.enabled", FLAG).unwrap_or(true),
        }
    }
}

impl Queue {
    pub(super) fn count(&self) -> usize {
        1 + self.children.iter().map(Self::count).sum::<usize>()
    }

    /// Its children, and then its template.
    pub(super) fn members(&self) -> impl Iterator<Item = &Self> {
        self.children.iter().chain(self.template.as_deref())
    }

    pub(super) fn is_leaf(&self) -> bool {
        self.children.is_empty() && self.creation.is_none()
    }

    pub(super) fn may_use(&self, partition: &str) -> bool {
        partition == DEFAULT || self.labels.as_ref().is_none_or(|own| own.contains(partition))
    }
}

/// Adds every label that it meets to `labels`.
pub(super) fn read(
    written: Written,
    parent: Option<&Queue>,
    defaults: &Defaults,
    labels: &mut BTreeSet<String>,
    notes: &mut Notes,
) -> Result<Queue, Fault> {
    let Written { name, mut entry, children } = written;
    if let Some(factor) = entry.get(FACTOR_KEY).filter(|_| !children.is_empty()) {
        let place = Entry { line: factor.line, ..entry.about(FACTOR_KEY) };
        notes.add(&place, "had no effect on a parent; each leaf has its own");
    }
    let has_capacity = entry.get("capacity").is_some();
    let capacities = take_by_label(&mut entry, "capacity", labels, notes);
    let mut queue = Queue {
        config: QueueConfig { name, ..QueueConfig::default() },
        place: entry.about("capacity"),
        has_unreadable_capacity: has_capacity && !capacities.contains_key(DEFAULT),
        capacities,
        calculator: defaults.calculator,
        max_applications: take_count(&mut entry, COUNT_KEY, notes),
        maxima: take_by_label(&mut entry, "maximum-capacity", labels, notes),
        labels: parent.and_then(|parent| parent.labels.clone()),
        user_factor: notes.take(&mut entry, FACTOR_KEY, FACTOR).unwrap_or(defaults.user_factor),
        user_floor: take_user_floor(&mut entry, children.is_empty(), notes)
            .unwrap_or(defaults.user_floor),
        user_weights: parent.map(|parent| parent.user_weights.clone()).unwrap_or_default(),
        priority: 0,
        orders_by_priority: false,
        children: Vec::new(),
        creation: Creation::take(&mut entry, &children, defaults, notes),
        template: None,
    };
    for (written, place) in queue.capacities.values_mut().chain(queue.maxima.values_mut()) {
        defaults.calculator.trim(written, place, notes);
    }
    note_amounts(&queue, defaults.is_legacy_mode, notes);
    take_labels(&mut entry, &mut queue, parent, labels, notes);
    take_settings(&mut entry, &mut queue.config, parent.map(|parent| &parent.config), notes);
    if parent.is_some() {
        queue.config.max_running_jobs = queue.config.max_running_jobs.or(defaults.max_running_jobs);
    }
    let is_leaf = parent.is_some() && children.is_empty() && queue.creation.is_none();
    queue.config.share_among_users = (is_leaf && queue.user_floor < 100.0).then_some(true);
    take_order(&mut entry, &mut queue, parent, is_leaf, notes);
    for (user, own) in take_by_user(&mut entry, ["user-settings.", ".weight"], notes) {
        if let Some(weight) = notes.read(&own, NUMBER) {
            queue.user_weights.insert(user, weight);
        }
    }
    if let Some((template, defaults)) = take_template(&mut entry, queue.creation, defaults, notes) {
        let written = Written { name: String::new(), entry: template, children: Vec::new() };
        queue.template = Some(Box::new(read(written, Some(&queue), &defaults, labels, notes)?));
    }
    notes.rest(&mut entry, EFFECTS);
    for child in children {
        let child = read(child, Some(&queue), defaults, labels, notes)?;
        queue.children.push(child);
    }
    Ok(queue)
}

fn take_by_label(
    entry: &mut Entry,
    key: &str,
    labels: &mut BTreeSet<String>,
    notes: &mut Notes,
) -> BTreeMap<String, (Vector<Term>, Entry)> {
    let partition_of = |own: &str| {
        if own == key {
            return Some(DEFAULT.to_owned());
        }
        let label = own.strip_prefix(LABELS)?.strip_suffix(key)?;
        let label = label.strip_prefix('.')?.strip_suffix('.')?;
        (!matches!(label, "" | "*")).then(|| partition_name(label))
    };
    let written = entry.take_all(|own| partition_of(own).is_some());
    let vectors = written.into_iter().filter_map(|own| {
        let partition = partition_of(&own.key)?;
        if partition != DEFAULT {
            labels.insert(partition.clone());
        }
        Some((partition, (notes.read(&own, CAPACITY)?, own)))
    });
    vectors.collect()
}

fn note_amounts(queue: &Queue, is_legacy_mode: bool, notes: &mut Notes) {
    for (partition, (capacity, place)) in &queue.capacities {
        if capacity.has_amounts() {
            let effect = "where such amounts total more than the cluster has, YARN scaled them \
                down, and each user's cap with them; allot keeps them as written";
            notes.add(place, effect);
        }
        if let Some((max, place)) = queue.maxima.get(partition).filter(|_| is_legacy_mode)
            && max.has_amounts() != capacity.has_amounts()
            && *max != Vector::all(Term::Percent(100.0))
        {
            let effect = "YARN ignored it, as only one of it and the capacity is in amounts; \
                here it holds";
            notes.add(place, effect);
        }
    }
}

fn take_labels(
    entry: &mut Entry,
    queue: &mut Queue,
    parent: Option<&Queue>,
    all: &mut BTreeSet<String>,
    notes: &mut Notes,
) {
    if let Some(list) = entry.take(LABELS) {
        let names = || list.text.split(',').map(str::trim).filter(|name| !name.is_empty());
        let mut own: BTreeSet<_> =
            names().filter(|name| *name != "*").map(partition_name).collect();
        all.extend(own.iter().cloned());
        if let Some(parent) = parent.filter(|_| names().all(|name| name != "*")) {
            if own.extract_if(.., |label| !parent.may_use(label)).count() > 0 {
                notes.add(&list, "a label that its parent may not use is left out");
            }
            queue.labels = Some(own);
        }
    }
    let heir = parent.filter(|parent| parent.labels == queue.labels);
    let mut partition = heir.and_then(|parent| parent.config.default_partition.clone());
    if let Some(own) = entry.take("default-node-label-expression") {
        let named = Some(own.text.trim()).filter(|label| !label.is_empty()).map(partition_name);
        partition = named.clone().filter(|label| queue.may_use(label));
        all.extend(partition.clone());
        if partition != named {
            notes.add(&own, "is not a label that the queue may use, so it is left out");
        }
    }
    queue.config.default_partition = Some(partition.unwrap_or(DEFAULT.to_owned()));
    let unusable = queue.capacities.iter().filter(|(label, _)| !queue.may_use(label));
    for (_, (_, place)) in unusable {
        notes.add(place, "had no effect, as the queue may not use that label");
    }
}

/// `counts` is false on a parent, since YARN's leaves do not inherit it.
fn take_user_floor(entry: &mut Entry, counts: bool, notes: &mut Notes) -> Option<f64> {
    let written = entry.take(FLOOR_KEY)?;
    let floor = notes.read(&written, NUMBER)?;
    if floor < 100.0 && !counts {
        notes.add(&written, "had no effect on a parent; each leaf has its own");
    } else if floor < 100.0 {
        let effect = "YARN shared the queue among its users, but left the first ones this \
            much each; here all who wait share it equally, and priorities order only one \
            user's jobs";
        notes.add(&written, effect);
    }
    Some(floor)
}

fn take_order(
    entry: &mut Entry,
    queue: &mut Queue,
    parent: Option<&Queue>,
    is_leaf: bool,
    notes: &mut Notes,
) {
    queue.orders_by_priority = parent.is_some_and(|parent| parent.orders_by_priority);
    if let Some(policy) = entry.take("ordering-policy") {
        match (policy.text.trim(), is_leaf) {
            ("fifo" | "fifo-with-partitions" | "fifo-for-pending-apps", true) => {}
            ("fair", true) => queue.config.order = Order::Fair,
            ("utilization", false) => queue.orders_by_priority = false,
            ("priority-utilization", false) => queue.orders_by_priority = true,
            ("fifo" | "fifo-with-partitions" | "fifo-for-pending-apps" | "fair", false) => {
                notes.add(
                    &policy,
                    "orders jobs, and YARN does not start with that on a parent; it is left out",
                );
            }
            ("utilization" | "priority-utilization", true) => {
                notes.add(
                    &policy,
                    "orders queues, and YARN does not start with that on a leaf; it is left out",
                );
            }
            _ => notes.unreadable(&policy, "a known policy"),
        }
    }
    let written = entry.take("priority");
    if let (Some(priority), Some(written)) = (notes.read(&written, INTEGER), written) {
        if parent.is_some_and(|parent| parent.orders_by_priority) {
            queue.priority = priority;
            notes.add(&written, PRIORITY_AS_WEIGHT);
        } else if priority != 0 {
            notes.add(&written, "counted only under `priority-utilization`, so it is left out");
        }
    }
}
