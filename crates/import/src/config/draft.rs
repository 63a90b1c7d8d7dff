//! What a reader makes of a file, and the tidying that turns it into a short, valid configuration.

use std::sync::Arc;

use allot_model::{
    Config, DEFAULT, PartitionConfig, Placement, PlacementRule, PreemptFor, QueueConfig,
    Scheduling, Who,
};

use super::access::everyone;
use super::entry::{Entry, Fault};
use super::notes::Notes;

#[derive(Default)]
pub(super) struct Draft {
    pub(super) scheduling: Scheduling,
    pub(super) partitions: Vec<PartitionConfig>,
    /// With all queues under it. A queue may repeat what it would inherit.
    pub(super) root: QueueConfig,
    /// Each with the entry that it comes from.
    pub(super) rules: Vec<(PlacementRule, Entry)>,
}

pub(super) fn partition(name: &str) -> PartitionConfig {
    PartitionConfig { name: name.to_owned(), exclusive: true, placement: Placement::default() }
}

/// None if `path` is no pattern.
pub(super) fn rule(path: &str, create: bool) -> Option<PlacementRule> {
    Some(PlacementRule { queue: Some(path.parse().ok()?), create, ..PlacementRule::default() })
}

/// Refuses the jobs that ask for one of these queues, or with none listed all jobs.
pub(super) fn rejection(requested: &[&str]) -> PlacementRule {
    let requested = requested.iter().map(|queue| (*queue).to_owned()).collect();
    PlacementRule { reject: true, requested, ..PlacementRule::default() }
}

/// The queue at a dotted path.
pub(super) fn find<'a>(root: &'a QueueConfig, path: &str) -> Option<&'a QueueConfig> {
    let mut names = path.split('.').filter(|_| !path.is_empty());
    names.try_fold(root, |above, name| above.queues.iter().find(|queue| queue.name == name))
}

impl Draft {
    pub(super) fn add_rule(&mut self, rule: Option<PlacementRule>, place: &Entry) {
        if let Some(rule) = rule {
            self.rules.push((rule, place.about(&place.key)));
        }
    }

    pub(super) fn finish(self, notes: &mut Notes) -> Result<Config, Fault> {
        let Self { scheduling, mut partitions, mut root, rules } = self;
        partitions.retain(|own| *own != partition(DEFAULT));
        // With no queue at all allot makes `default`, which would not follow the template.
        if let Some(template) = root.template.as_deref().filter(|_| root.queues.is_empty())
            && *template != QueueConfig::default()
        {
            root.queues.push(QueueConfig { name: DEFAULT.to_owned(), ..template.clone() });
        }
        // A parent's settings also serve the queues that are made beneath it.
        let may_hoist = !rules.iter().any(|(rule, _)| rule.create);
        let mut inherit = Inheritance { root: &mut root, may_hoist };
        inherit.shorten(|queue| &mut queue.submitters, Some(everyone()));
        inherit.shorten(|queue| &mut queue.preempt_for, Some(vec![PreemptFor::Guarantee]));
        inherit.shorten(|queue| &mut queue.preemption_delay, Some(scheduling.preemption_delay));
        inherit.shorten(|queue| &mut queue.share_among_users, Some(false));
        inherit.may_hoist = false;
        inherit.shorten(|queue| &mut queue.default_memory_per_cpu, None);
        inherit.shorten(|queue| &mut queue.allowed_partitions, None);
        inherit.shorten(|queue| &mut queue.default_partition, Some(DEFAULT.to_owned()));
        inherit.shorten(|queue| &mut queue.max_time_limit, None);
        inherit.shorten(|queue| &mut queue.default_time_limit, None);
        drop_repeats(&mut root, &Repeats::default());

        let queues = std::mem::take(&mut root.queues);
        root.name.clear();
        let mut config = Config { scheduling, partitions, root, queues, ..Config::default() };
        config.placement_rules = usable(rules, &config, notes);
        let refuse = |invalid| Fault::general(format!("allot cannot take the result: {invalid}"));
        config.validate().map_err(refuse).map(|()| config)
    }
}

fn usable(
    written: Vec<(PlacementRule, Entry)>,
    config: &Config,
    notes: &mut Notes,
) -> Vec<PlacementRule> {
    let mut rules: Vec<PlacementRule> = Vec::new();
    for (rule, place) in written {
        let adds_nothing = |earlier: &PlacementRule| {
            *earlier == PlacementRule { create: rule.create || earlier.create, ..rule.clone() }
        };
        if config.check_rule(&rule).is_err() {
            notes.add(&place, "a rule that leads to no leaf queue is left out");
        } else if rules.last() == Some(&rejection(&[])) {
            notes.add(&place, "a rule that no job could reach is left out");
        } else if let Some(last) = rules.last_mut()
            && differ_only_in_people(last, &rule)
            && let (Some(people), Some(more)) = (&mut last.only, &rule.only)
        {
            people.0.extend(more.0.iter().cloned());
        } else if !rules.last().is_some_and(adds_nothing) {
            rules.push(rule);
        }
    }
    // A job that no rule places is rejected anyway.
    while rules.len() > 1 && rules.pop_if(|rule| rule.reject).is_some() {}
    let plain = [rule("$requested", false), Some(rejection(&["*"])), rule(DEFAULT, false)];
    let mut plain: Vec<_> = plain.into_iter().flatten().collect();
    if !config.queues.iter().any(|queue| queue.name == DEFAULT && !queue.is_parent()) {
        plain.truncate(1);
    }
    if rules == plain { Vec::new() } else { rules }
}

fn differ_only_in_people(one: &PlacementRule, other: &PlacementRule) -> bool {
    *one == PlacementRule { only: one.only.clone(), ..other.clone() }
}

type Field<T> = fn(&mut QueueConfig) -> &mut Option<T>;

struct Inheritance<'a> {
    root: &'a mut QueueConfig,
    may_hoist: bool,
}

impl Inheritance<'_> {
    /// Leaves an inherited key only where it changes.
    fn shorten<T: Clone + PartialEq>(&mut self, field: Field<T>, at_the_top: Option<T>) {
        if self.may_hoist {
            hoist(self.root, field);
        }
        drop_inherited(self.root, field, at_the_top);
    }
}

/// Gives a parent the value that all its children have.
fn hoist<T: Clone + PartialEq>(queue: &mut QueueConfig, field: Field<T>) {
    queue.queues.iter_mut().for_each(|child| hoist(child, field));
    let mut values = queue.queues.iter_mut().map(|child| field(child).clone());
    if let Some(first) = values.next().filter(Option::is_some)
        && values.all(|value| value == first)
    {
        *field(queue) = first;
    }
}

fn drop_inherited<T: Clone + PartialEq>(
    queue: &mut QueueConfig,
    field: Field<T>,
    above: Option<T>,
) {
    field(queue).take_if(|own| Some(&*own) == above.as_ref());
    let value = field(queue).clone().or(above);
    queue.queues.iter_mut().for_each(|child| drop_inherited(child, field, value.clone()));
}

/// What applies to a whole subtree.
#[derive(Default)]
struct Repeats {
    stopped: bool,
    exempt: bool,
    admins: Vec<Who>,
    template: Arc<QueueConfig>,
}

fn drop_repeats(queue: &mut QueueConfig, above: &Repeats) {
    queue.admins.0.retain(|who| !above.admins.contains(who));
    let below = Repeats {
        stopped: above.stopped || queue.stopped,
        exempt: above.exempt || queue.preemption_exempt,
        admins: [&above.admins[..], &queue.admins.0].concat(),
        template: queue.template.clone().unwrap_or_else(|| above.template.clone()),
    };
    queue.stopped &= !above.stopped;
    queue.preemption_exempt &= !above.exempt;
    if !queue.queues.is_empty() || queue.name.is_empty() {
        queue.template.take_if(|own| *own == above.template);
    }
    queue.queues.iter_mut().for_each(|child| drop_repeats(child, &below));
}
