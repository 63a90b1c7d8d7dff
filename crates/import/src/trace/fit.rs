//! Matches a log's jobs to the nodes that they are replayed on.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use allot_model::{
    CPU, DEFAULT, FileError, GPU, JobSpec, MEMORY, NodeSpec, Resources, Time, WHOLE,
};

use super::{Arrival, Log};
use crate::Source;

/// The part of a suggested cluster that the log would use.
const SUGGESTED_LOAD: f64 = 0.7;

const TOO_LARGE: &str = "the nodes could not hold it even when idle";

/// One of each kind of node, with the number of its like.
struct Kinds<'a>(Vec<(&'a NodeSpec, u64)>);

impl Log {
    /// Takes out the jobs that the nodes could hold, without what the nodes know nothing of.
    pub(super) fn fit(&mut self, source: &Source) -> Result<Vec<Arrival>, FileError> {
        let (jobs, nodes) = (std::mem::take(&mut self.jobs), std::mem::take(&mut self.nodes));
        let kinds = Kinds::new(&nodes, &jobs);
        let (mut fitted, mut kept) = (HashMap::new(), Vec::with_capacity(jobs.len()));
        let mut too_large = Vec::new();
        for (line, job) in jobs {
            let (spec, fits) = fitted.entry(Arc::as_ptr(&job.spec)).or_insert_with(|| {
                let spec = self.adapt(&job.spec, &kinds);
                let fits = if kinds.could_hold(&spec) {
                    spec.validate().map(|()| true)
                } else {
                    Ok(false)
                };
                (spec, fits)
            });
            let job = Arrival { spec: Arc::clone(spec), ..job };
            match fits {
                Ok(true) => kept.push(job),
                Ok(false) => {
                    self.skip(line, TOO_LARGE);
                    too_large.push((line, job));
                }
                Err(cause) => return Err(source.error_at(line, cause)),
            }
        }
        if let ([], [(line, first), ..]) = (&kept[..], &too_large[..]) {
            return Err(source.error(format_args!(
                "every row was skipped: {TOO_LARGE}; the job on line {line} needs {}, and \
                 --nodes '{}' would carry this load",
                needs(&first.spec),
                suggestion(&too_large)
            )));
        }
        self.nodes = nodes;
        Ok(kept)
    }

    fn adapt(&mut self, spec: &JobSpec, kinds: &Kinds<'_>) -> Arc<JobSpec> {
        let (mut spec, nodes) = (spec.clone(), || kinds.0.iter().map(|(node, _)| node));
        spec.partition = spec.partition.and_then(|name| self.partition(&name, kinds));
        let groups = spec.groups.iter_mut().map(|group| &mut group.resources);
        for resources in groups.chain([&mut spec.resources]) {
            let counts = |(resource, _): &(&str, u64)| {
                let counts = [CPU, GPU].contains(resource)
                    || nodes().any(|node| node.resources.get(resource).is_some());
                if !counts {
                    self.note(format!("No node has `{resource}`, so jobs do not ask for it."));
                }
                counts
            };
            *resources = resources.iter().filter(counts).collect();
        }
        Arc::new(spec)
    }

    /// Where a job runs that was logged in this partition. Absent: in its queue's default one.
    fn partition(&mut self, logged: &str, kinds: &Kinds<'_>) -> Option<String> {
        // A name that sacct has cut short ends in `+`.
        let is_meant = |name: &str| match logged.strip_suffix('+') {
            Some(start) => name.starts_with(start) && name.len() > logged.len(),
            None => name == logged,
        };
        let kept = kinds.0.iter().map(|(node, _)| &*node.partition).filter(|name| is_meant(name));
        let mut meant = BTreeSet::from_iter(kept);
        if self.partitions.merged.iter().any(|name| is_meant(name)) {
            meant.insert(DEFAULT);
            self.note("Partitions that may share nodes are replayed as one, `default`.");
        }
        match Vec::from_iter(meant)[..] {
            [only] => return Some(only.to_owned()),
            [] => {
                self.note("A job whose partition has no nodes runs in its queue's default partition.");
            }
            _ => self.note(format!(
                "Several partitions begin like `{logged}`, so its jobs run in their queue's default \
                 partition."
            )),
        }
        None
    }
}

impl<'a> Kinds<'a> {
    fn new(nodes: &'a [NodeSpec], jobs: &[(usize, Arrival)]) -> Self {
        let terms = jobs.iter().flat_map(|(_, job)| job.spec.selector.terms());
        let selected: BTreeSet<_> = terms.map(|(label, _)| label).collect();
        let mut kinds = BTreeMap::new();
        for node in nodes {
            let labels: Vec<_> = selected.iter().map(|label| node.labels.get(*label)).collect();
            kinds.entry((&node.partition, &node.resources, labels)).or_insert((node, 0)).1 += 1;
        }
        Self(kinds.into_values().collect())
    }

    /// Never wrongly says no. It does not try to pack a gang's groups together.
    fn could_hold(&self, job: &JobSpec) -> bool {
        let usable = self.0.iter().filter(|(node, _)| {
            job.partition.as_ref().is_none_or(|name| **name == *node.partition)
                && job.selector.matches(&node.labels)
        });
        let seats = |asked: &Resources| {
            let on = |node: &NodeSpec| {
                let times =
                    |(name, amount)| node.resources.get(name).unwrap_or(0).checked_div(amount);
                asked.iter().filter_map(times).min().unwrap_or(u64::MAX)
            };
            usable.clone().fold(0, |sum: u64, (node, count)| {
                sum.saturating_add(on(node).saturating_mul(*count))
            })
        };
        let has_in_all = |resource: &str| {
            let times = |count: u64, of: &Resources| {
                u128::from(count) * u128::from(of.get(resource).unwrap_or(0))
            };
            let asked = job.demands().map(|(tasks, asked)| times(tasks.into(), asked));
            asked.sum::<u128>()
                <= usable.clone().map(|(node, count)| times(*count, &node.resources)).sum()
        };
        job.demands().all(|(tasks, asked)| {
            seats(asked) >= if job.gang { tasks.into() } else { 1 }
                && (!job.gang || asked.iter().all(|(resource, _)| has_in_all(resource)))
        })
    }
}

/// What a job asks of nodes, in words.
fn needs(job: &JobSpec) -> String {
    let groups = Vec::from_iter(job.demands().map(|(tasks, each)| format!("{tasks} x {each}")));
    let mut text = groups.join(" and ");
    if !job.selector.is_empty() {
        text += &format!(" on nodes with {}", job.selector);
    }
    if let Some(partition) = &job.partition {
        text += &format!(" of the partition `{partition}`");
    }
    text
}

/// A description of nodes as large as the largest task, and enough of them for the log's work.
pub(super) fn suggestion(jobs: &[(usize, Arrival)]) -> String {
    let (mut size, mut work, mut widest) = (Resources::default(), BTreeMap::new(), 1);
    let (mut first, mut last) = (Time::NEVER, Time::ZERO);
    for (_, job) in jobs {
        let runtime = job.runtime(0);
        (first, last) = (first.min(job.at), last.max(job.at + runtime.unwrap_or_default()));
        widest = widest.max(if job.spec.gang { job.spec.task_count() } else { 1 });
        for (tasks, asked) in job.spec.demands() {
            for (resource, amount) in asked.iter().filter(|(_, amount)| *amount > 0) {
                let unit = match resource {
                    CPU | GPU => WHOLE,
                    MEMORY => 1 << 30,
                    _ => 1,
                };
                let least = size.get(resource).unwrap_or(0);
                size.set(resource, amount.div_ceil(unit).saturating_mul(unit).max(least));
                let (passing, staying) = work.entry(resource).or_insert((0.0, 0.0));
                match (runtime, amount as f64 * f64::from(tasks)) {
                    (Some(runtime), amount) => *passing += amount * runtime.milliseconds() as f64,
                    (None, amount) => *staying += amount,
                }
            }
        }
    }
    let length = (last - first).milliseconds().max(1) as f64;
    let busy_nodes = work.into_iter().map(|(resource, (passing, staying))| {
        (passing / length + staying) / size.get(resource).unwrap_or(1) as f64
    });
    let count = (busy_nodes.fold(0.0, f64::max) / SUGGESTED_LOAD).ceil().max(widest.into());
    format!("{count} x {size}")
}
