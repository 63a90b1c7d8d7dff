//! A YTsaurus pool tree, or the directory of all trees, as JSON.

use std::collections::BTreeSet;

use allot_model::{DEFAULT, PlacementRule, PreemptFor, QueueConfig, Span};

mod integral;
mod node;
mod pool;
mod resources;

use super::draft::{Draft, partition, rejection, rule};
use super::entry::{Entry, Fault, Shape, join};
use super::merge::reconcile;
use super::notes::{Effects, Kind, NO_BEARING, Notes};
use super::values::{COUNT, FLAG, number, partition_name};
use integral::{Savings, pools_in_several};
use node::Node;
use pool::Pools;

const TIMEOUT_KEYS: &[&str] = &["fair_share_starvation_timeout", "fair_share_preemption_timeout"];
const FILTER_KEYS: [&str; 2] = ["nodes_filter", "node_tag_filter"];
const AGGRESSIVE: &str =
    "allot never evicts a pool below its share; large jobs reserve room instead";
const NO_COUNT: &str = "allot does not cap waiting jobs, and so rejects none for their number";

const MILLISECONDS: Kind<Span> = Kind {
    expected: "a number of milliseconds",
    parse: |text| match number(text) {
        Some(milliseconds) => format!("{}ms", milliseconds.round()).parse().ok(),
        None => text.parse().ok(),
    },
};

/// For the attributes of pools and the settings of trees.
const EFFECTS: &Effects = &[
    ("max_operation_count*", NO_COUNT),
    ("fair_share_starvation_tolerance", "there is no tolerance, as if it were 1"),
    ("enable_aggressive_*", AGGRESSIVE),
    ("allow_aggressive_*", AGGRESSIVE),
    ("aggressive_*", AGGRESSIVE),
    ("fair_share_aggressive_*", AGGRESSIVE),
    ("preemption_satisfaction_threshold", "any work beyond a pool's share can be evicted"),
    ("non_preemptible_resource_usage_threshold", "small jobs can be evicted like any other"),
    ("preemptive_scheduling_backoff", "allot plans an eviction as soon as a job has the right"),
    ("allocation_graceful_preemption_timeout", "there is one grace period for all"),
    ("fifo_sort_parameters", "a fifo queue takes the highest priority, and then the earliest job"),
    ("enable_lightweight_operations", "every job counts toward `max_running_jobs`"),
    ("max_ephemeral_pools_per_user", "a user may have any number of queues made on demand"),
    ("main_resource", "a guarantee covers just the resources that it names"),
    ("acl", "is left out, and anyone may submit; write its subjects as `submitters`"),
    ("inherit_acl", NO_BEARING),
    ("effective_acl", NO_BEARING),
    ("abc", NO_BEARING),
    ("account", NO_BEARING),
    ("id", NO_BEARING),
    ("key", NO_BEARING),
    ("name", NO_BEARING),
    ("parent_*", NO_BEARING),
    ("path", NO_BEARING),
    ("type", NO_BEARING),
    ("owner", NO_BEARING),
    ("builtin", NO_BEARING),
    ("*revision", NO_BEARING),
    ("creation_time", NO_BEARING),
    ("modification_time", NO_BEARING),
    ("access_time", NO_BEARING),
];

/// JSON that is nothing but maps within maps, apart from attributes.
pub(super) fn recognises(document: &Entry) -> bool {
    let is_pool = |child: &Entry| {
        child.shape == Shape::Map && (child.children.is_empty() || recognises(child))
    };
    document.get("$value").or(document.get("$attributes")).is_some()
        || !document.children.is_empty() && document.children.iter().all(is_pool)
}

/// What `yt get` prints by default: a quoted key, and then `=`.
pub(super) fn is_yson(text: &str) -> bool {
    let key = text.trim_start_matches(|c: char| c.is_whitespace() || c == '<' || c == '{');
    let after = key.strip_prefix('"').and_then(|key| key.split_once('"'));
    after.is_some_and(|(_, rest)| rest.trim_start().starts_with('='))
}

pub(super) fn read(document: Entry, notes: &mut Notes) -> Result<Draft, Fault> {
    let mut top = Node::of(document, notes)?;
    let is_tree = |node: &Node| {
        ["config"].iter().chain(&FILTER_KEYS).any(|key| node.attributes.get(key).is_some())
    };
    let default = top.attributes.take_text("default_tree");
    let mut trees = vec![top];
    if default.is_some() || !is_tree(&trees[0]) && trees[0].children.iter().any(is_tree) {
        notes.rest(&mut trees[0].attributes, EFFECTS);
        trees = std::mem::take(&mut trees[0].children);
        let default = default.as_deref().unwrap_or(DEFAULT);
        trees.sort_by_key(|tree| (tree.name != default, tree.name != DEFAULT));
    }
    let names = trees.iter().skip(1).map(|tree| partition_name(&tree.name));
    let names: Vec<_> = [DEFAULT.to_owned()].into_iter().chain(names).collect();
    let (mut draft, mut roots) = (Draft::default(), Vec::new());
    draft.add_rule(rule("$requested_leaf", false), &Entry::default());
    let (mut last_rules, repeated) = (Vec::new(), pools_in_several(&trees));
    for (name, tree) in names.iter().zip(trees) {
        draft.partitions.push(partition(name));
        let root = read_tree(name, tree, &repeated, &mut draft, &mut last_rules, notes)?;
        roots.push((name.as_str(), root));
    }
    let effect =
        "a pool may evict as soon as it is below its fair share, and only from other pools";
    notes.general("starvation", effect);
    draft.rules.append(&mut last_rules);
    draft.root = reconcile(roots, "pool trees", notes);
    Ok(draft)
}

fn read_tree(
    partition: &str,
    mut tree: Node,
    in_several_trees: &BTreeSet<String>,
    draft: &mut Draft,
    last_rules: &mut Vec<(PlacementRule, Entry)>,
    notes: &mut Notes,
) -> Result<QueueConfig, Fault> {
    let settings = &mut tree.attributes;
    settings.queue = Some("".into());
    let mut config = settings.take_map("config")?;
    settings.children.append(&mut config.children);
    if let Some(filter) = settings.take_any(&FILTER_KEYS).filter(|own| !own.text.is_empty()) {
        notes.add(&filter, format!("put the nodes that it matches in the partition `{partition}`"));
    }
    let grace = settings.take_any(&["allocation_preemption_timeout", "job_interrupt_timeout"]);
    let period = notes.read(&grace, MILLISECONDS).unwrap_or(Span::from_seconds(10));
    if partition == DEFAULT {
        draft.scheduling.grace_period = period;
    } else if let Some(grace) = grace.filter(|_| period != draft.scheduling.grace_period) {
        notes.add(&grace, "there is one grace period for all, that of the default tree");
    }
    let delay = notes.read(&settings.take_any(TIMEOUT_KEYS), MILLISECONDS);
    let per_pool = notes.take(settings, "max_running_operation_count_per_pool", COUNT);
    if per_pool.is_none() {
        let effect = "is not in the file, so a pool with no count of its own has no limit, where \
            YTsaurus has a default";
        notes.general("max_running_operation_count_per_pool", effect);
    }
    let mut root = QueueConfig {
        max_running_jobs: notes.take(settings, "max_running_operation_count", COUNT),
        preempt_for: Some(vec![PreemptFor::Guarantee, PreemptFor::FairShare]),
        preemption_delay: Some(delay.unwrap_or(Span::from_seconds(30))),
        ..QueueConfig::default()
    };
    // No job of ours can ask for the root.
    notes.take(settings, "forbid_immediate_operations_in_root", FLAG);
    let nursery = settings.take("default_parent_pool").unwrap_or_else(|| settings.about("pool"));
    let savings = Savings::take(settings, in_several_trees, notes)?;
    notes.rest(settings, EFFECTS);

    let mut pools = Pools::new(per_pool, savings, nursery.text.trim(), draft, notes);
    pools.fill(&mut root, tree, None)?;
    let Pools { nursery_path, closed, .. } = pools;
    if nursery_path.is_none() && !matches!(nursery.text.trim(), "" | "<Root>") {
        notes.add(&nursery, "names no pool of this tree, so the root takes its place");
    }
    if !closed.is_empty() {
        let closed: Vec<_> = closed.iter().map(String::as_str).collect();
        draft.add_rule(Some(rejection(&closed)), &nursery);
    }
    // A pool that does not exist is made for the operation, and with none named, one for its user.
    if partition == DEFAULT {
        let under = |part| rule(&join(nursery_path.as_deref().unwrap_or_default(), part), true);
        let by_path = rule("$requested", false).filter(|_| nursery_path.is_some());
        let rules = [by_path, under("$requested"), Some(rejection(&["*"])), under("$user")];
        last_rules.extend(rules.into_iter().flatten().map(|rule| (rule, nursery.clone())));
    }
    Ok(root)
}
