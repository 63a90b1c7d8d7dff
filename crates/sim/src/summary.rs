//! The figures of a run: waits, slowdown and utilisation, overall and for each queue.

use std::collections::BTreeMap;
use std::ops::Add;
use std::ops::Bound::{Included, Unbounded};

use allot_import::trace::{Arrival, Skipped};
use allot_model::{CPU, GPU, JobState, Name, Span, Time, WHOLE};
use serde::Serialize;

use crate::machines::{Machines, natural_end};
use crate::obstacles::NeverStarted;
use crate::record::{Record, Stage, ancestors, held};
use crate::workload::Workload;

/// Shorter runs count as this long, so that they do not dominate the mean slowdown.
const SLOWDOWN_BOUND: Span = Span::from_seconds(10);

#[derive(Debug, Serialize)]
pub struct Summary {
    /// When the first job arrived.
    pub start: Time,
    pub end: Time,
    #[serde(flatten)]
    pub overall: Figures,
    /// The leaves that accepted or rejected jobs, in the order of their names.
    pub queues: Vec<QueueFigures>,
    /// The queues above those, each with all the jobs under it.
    pub parents: Vec<QueueFigures>,
    pub rejected: Vec<Rejected>,
    /// Those that still wait at the end. If no job ran, also those that were cancelled.
    pub never_started: Vec<NeverStarted>,
    pub skipped: Vec<Skipped>,
    /// Where the replay of a log departs from it, and what the workload lacks.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct QueueFigures {
    pub name: Name,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Default, Serialize)]
pub struct Figures {
    /// Those that were accepted: the sum of the next four.
    pub jobs: usize,
    pub succeeded: usize,
    pub failed: usize,
    pub cancelled: usize,
    pub unfinished: usize,
    /// Those of `jobs` of which no task started.
    pub never_started_jobs: usize,
    /// These are not among `jobs`.
    pub rejected_jobs: usize,
    /// How many times a task was evicted.
    pub evictions: u64,
    /// For each resource, amounts times the seconds of attempts that were evicted or lost.
    pub work_lost: BTreeMap<String, f64>,
    /// Seconds for which tasks waited below a guarantee. Absent if no guarantee applies.
    pub below_guarantee: Option<f64>,
    /// Of the jobs that started.
    pub wait: Option<Waits>,
    /// Of the jobs that succeeded or failed.
    pub mean_bounded_slowdown: Option<f64>,
    /// For each resource, the part from 0 to 1 that was used of what the nodes that were up had.
    pub utilisation: BTreeMap<String, f64>,
}

/// Seconds until a job's first start, from its arrival or the end of its last dependency.
#[derive(Debug, Serialize)]
pub struct Waits {
    pub mean: f64,
    pub median: f64,
    pub p95: f64,
    pub max: f64,
}

/// The jobs that were rejected for one reason.
#[derive(Debug, Serialize)]
pub struct Rejected {
    pub reason: String,
    pub jobs: usize,
    pub first_job: Name,
}

/// For each resource, amounts times milliseconds.
type Work<'a> = BTreeMap<&'a str, f64>;
pub(crate) type Job<'a> = (&'a Arrival, &'a Record);
type ByQueue<'a> = BTreeMap<&'a str, Vec<Job<'a>>>;

impl Summary {
    pub(crate) fn new(
        workload: &Workload,
        records: &[Record],
        machines: &Machines<'_>,
        below_guarantee: &BTreeMap<Name, Span>,
        never_started: Vec<NeverStarted>,
        end: Time,
    ) -> Self {
        let start = workload.jobs().first().map_or(end, |job| job.at.min(end));
        let mut capacity = Work::new();
        for (node, from, to) in machines.uptimes() {
            let uptime = (to.min(end) - from.max(start)).milliseconds();
            add(&mut capacity, node.resources.iter(), uptime as f64);
        }
        let all = Vec::from_iter(workload.jobs().iter().zip(records));
        let (leaves, parents) = by_queue(&all);
        let below = |name: &str| below_guarantee.get(name).copied().map(seconds);
        let below_under = |parent: &str| {
            let prefix = format!("{parent}.");
            let later = below_guarantee.range::<str, _>((Included(&*prefix), Unbounded));
            let under = later.take_while(|(name, _)| name.starts_with(&prefix));
            under.map(|(_, span)| seconds(*span)).chain(below(parent)).reduce(Add::add)
        };
        let figures = |queues: ByQueue<'_>, below: &dyn Fn(&str) -> Option<f64>| {
            Vec::from_iter(queues.into_iter().map(|(name, jobs)| QueueFigures {
                name: name.into(),
                figures: Figures::new(&jobs, &capacity, below(name)),
            }))
        };
        let below_in_all = below_guarantee.values().copied().map(seconds).reduce(Add::add);
        Self {
            start,
            end,
            overall: Figures::new(&all, &capacity, below_in_all),
            queues: figures(leaves, &below),
            parents: figures(parents, &below_under),
            rejected: rejections(&all),
            never_started,
            skipped: workload.skipped.clone(),
            notes: lack(workload, records).into_iter().chain(workload.notes.clone()).collect(),
        }
    }
}

/// The jobs of each leaf, and those under each parent.
fn by_queue<'a>(jobs: &[Job<'a>]) -> (ByQueue<'a>, ByQueue<'a>) {
    let (mut leaves, mut parents) = (ByQueue::new(), ByQueue::new());
    for job @ (_, record) in jobs {
        let accepted_by = record.place.as_ref().map(|place| &place.queue);
        if let Some(queue) = accepted_by.or(record.missed_queue.as_ref()) {
            leaves.entry(queue).or_default().push(*job);
        }
    }
    for (leaf, jobs) in &leaves {
        for parent in ancestors(leaf) {
            // It may have been a leaf under an earlier configuration.
            let own = || leaves.get(parent).cloned().unwrap_or_default();
            parents.entry(parent).or_insert_with(own).extend(jobs);
        }
    }
    (leaves, parents)
}

fn rejections(jobs: &[Job<'_>]) -> Vec<Rejected> {
    let mut by_reason = BTreeMap::new();
    for (job, record) in jobs {
        if let Stage::Rejected(reason) = &record.stage {
            let first =
                || Rejected { reason: reason.clone(), jobs: 0, first_job: job.name.clone() };
            by_reason.entry(reason).or_insert_with(first).jobs += 1;
        }
    }
    by_reason.into_values().collect()
}

/// What kept the run from having anything to schedule, if the jobs' own reasons would not show it.
fn lack(workload: &Workload, arrived: &[Record]) -> Option<String> {
    let Some(first) = workload.jobs().first() else {
        return Some("The scenario lists no job under `jobs`.".to_owned());
    };
    if arrived.is_empty() {
        Some(format!("The first job arrives at {}, after the run ends.", first.at - Time::ZERO))
    } else if workload.nodes.is_empty() {
        Some("The scenario has no nodes; give some with --nodes.".to_owned())
    } else {
        None
    }
}

impl Figures {
    /// The jobs that were rejected, failed, were cancelled or are unfinished.
    pub fn unsuccessful(&self) -> usize {
        self.rejected_jobs + self.jobs - self.succeeded
    }

    /// The jobs that have no wait, since they were rejected or never started.
    pub fn unstarted(&self) -> usize {
        self.rejected_jobs + self.never_started_jobs
    }

    fn new(jobs: &[Job<'_>], capacity: &Work<'_>, below_guarantee: Option<f64>) -> Self {
        let mut figures = Self { below_guarantee, ..Self::default() };
        let (mut used, mut lost) = (Work::new(), Work::new());
        for (job, record) in jobs {
            if let Stage::Rejected(_) = record.stage {
                figures.rejected_jobs += 1;
                continue;
            }
            figures.jobs += 1;
            figures.never_started_jobs += usize::from(record.first_start.is_none());
            match record.stage {
                Stage::Ended(JobState::Succeeded, _) => figures.succeeded += 1,
                Stage::Ended(JobState::Failed, _) => figures.failed += 1,
                Stage::Ended(..) => figures.cancelled += 1,
                _ => figures.unfinished += 1,
            }
            figures.evictions += record.evictions;
            for (resources, time) in record.demands(&job.spec).zip(record.work()) {
                add(&mut used, held(resources), time.busy as f64);
                if time.lost > 0 {
                    add(&mut lost, held(resources), time.lost as f64);
                }
            }
        }
        let wait = |(_, record): &Job<'_>| record.wait().map(seconds);
        figures.wait = Waits::new(jobs.iter().filter_map(wait).collect());
        figures.mean_bounded_slowdown = mean(&Vec::from_iter(jobs.iter().filter_map(slowdown)));
        for (resource, total) in capacity.iter().filter(|(_, total)| **total > 0.0) {
            let part = used.get(resource).map_or(0.0, |used| used / total);
            figures.utilisation.insert((*resource).to_owned(), part);
            let unit = if [CPU, GPU].contains(resource) { WHOLE } else { 1 };
            let lost = lost.get(resource).map_or(0.0, |lost| lost / 1e3 / unit as f64);
            figures.work_lost.insert((*resource).to_owned(), lost);
        }
        figures
    }
}

impl Waits {
    pub(crate) fn new(mut waits: Vec<f64>) -> Option<Self> {
        waits.sort_by(f64::total_cmp);
        let mean = mean(&waits)?;
        let percentile = |percent: usize| waits[(waits.len() * percent).div_ceil(100) - 1];
        Some(Self { mean, median: percentile(50), p95: percentile(95), max: percentile(100) })
    }
}

/// The job's time in the cluster, over what it would have needed with the cluster to itself.
fn slowdown((job, record): &Job<'_>) -> Option<f64> {
    let Stage::Ended(JobState::Succeeded | JobState::Failed, end) = record.stage else {
        return None;
    };
    let (alone, _) = natural_end(job.runtimes.iter().copied().max(), record.terms.time_limit)?;
    Some((seconds(end - record.ready) / seconds(alone.max(SLOWDOWN_BOUND))).max(1.0))
}

fn add<'a>(work: &mut Work<'a>, amounts: impl Iterator<Item = (&'a str, u64)>, milliseconds: f64) {
    for (resource, amount) in amounts {
        *work.entry(resource).or_default() += amount as f64 * milliseconds;
    }
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

pub(crate) fn seconds(span: Span) -> f64 {
    span.milliseconds() as f64 / 1e3
}
