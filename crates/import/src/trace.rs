//! Recorded workloads and lists of nodes, in allot's words.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use allot_model::{
    CPU, FileError, GPU, GroupSpec, JobSpec, MEMORY, Name, NodeSpec, Resources, Span, Time, WHOLE,
};
use serde::Serialize;

use crate::Source;

mod alibaba;
mod fit;
mod partitions;
mod sacct;
mod sls;
mod slurm_json;
mod slurm_nodes;
mod swf;
mod table;

pub use partitions::Partitions;
pub(crate) use sacct::values as slurm_values;
pub use slurm_json::refuse_slurm_json;
pub(crate) use slurm_nodes::lay_out as lay_out_slurm;

/// The user of a job that names none.
pub const NOBODY: &str = "nobody";
pub const MAX_NODES: usize = 200_000;
const MAX_JOBS: usize = 5_000_000;
const IS_NODES: &str = "is a list of nodes; name a workload, and give this as --nodes";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub nodes: Vec<NodeSpec>,
    /// In the order of their arrival.
    pub jobs: Vec<Arrival>,
    /// The placement rule's `queue` that gives each of its tenants one, if it has tenants.
    pub tenants: Option<&'static str>,
    pub skipped: Vec<Skipped>,
    /// Where the replay departs from the file.
    pub notes: Vec<String>,
}

/// The nodes of a cluster.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct NodeList {
    pub nodes: Vec<NodeSpec>,
    pub partitions: Partitions,
}

/// A job, when it comes and how long it needs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Arrival {
    pub name: Name,
    pub at: Time,
    pub user: Name,
    /// The user's, the primary one first.
    pub groups: Arc<[Name]>,
    pub is_admin: bool,
    /// Of each task in turn, and then from the first again. With none, its tasks never end.
    pub runtimes: Arc<[Span]>,
    /// How long its tasks take to go when they are evicted, if less than the grace period.
    pub stops_after: Option<Span>,
    /// Shared among like jobs.
    pub spec: Arc<JobSpec>,
}

/// The rows that were left out for one reason.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Skipped {
    pub reason: &'static str,
    pub rows: u64,
    pub first_line: usize,
}

impl Arrival {
    pub fn runtime(&self, task: u32) -> Option<Span> {
        Some(self.runtimes[(task as usize).checked_rem(self.runtimes.len())?])
    }
}

/// Reads a log, unless the file is in none of their formats. The `given` nodes, if there are
/// any, take the place of the log's own.
pub fn read(source: &Source, given: NodeList) -> Result<Option<Trace>, FileError> {
    let read = if sls::lists_nodes(source) || alibaba::lists_nodes(source) {
        return Err(source.error(IS_NODES));
    } else if sls::recognises(source) {
        sls::read
    } else if alibaba::recognises(source) {
        alibaba::read
    } else if sacct::recognises(source) {
        sacct::read
    } else if swf::recognises(source) {
        swf::read
    } else if slurm_nodes::recognises(source) {
        return Err(source.error(IS_NODES));
    } else {
        return Ok(None);
    };
    let mut log = Log { nodes: given.nodes, partitions: given.partitions, ..Log::default() };
    read(source, &mut log)?;
    log.finish(source).map(Some)
}

/// Reads another system's list of nodes, unless the file is in none of their formats.
pub fn read_nodes(source: &Source) -> Result<Option<NodeList>, FileError> {
    let (listed, partitions) = if sls::lists_nodes(source) {
        (sls::read_nodes(source)?, Partitions::default())
    } else if alibaba::lists_nodes(source) {
        (alibaba::read_nodes(source)?, Partitions::default())
    } else if slurm_nodes::recognises(source) {
        slurm_nodes::read(source)?
    } else {
        return Ok(None);
    };
    let checked = |(line, node): (usize, NodeSpec)| {
        node.validate().map(|()| node).map_err(|cause| source.error_at(line, cause))
    };
    let nodes = listed.into_iter().map(checked).collect::<Result<_, _>>()?;
    Ok(Some(NodeList { nodes, partitions }))
}

/// A trace while it is read.
#[derive(Default)]
struct Log {
    nodes: Vec<NodeSpec>,
    partitions: Partitions,
    /// Each with its line.
    jobs: Vec<(usize, Arrival)>,
    /// How many jobs have asked for each name.
    names: HashMap<Name, u32>,
    tenants: Option<&'static str>,
    skipped: Vec<Skipped>,
    notes: BTreeSet<String>,
}

impl Log {
    /// Gives the job's name, which has `#2` or the like added if it was taken.
    fn add(&mut self, line: usize, mut job: Arrival) -> Result<Name, String> {
        self.check_room(1)?;
        loop {
            let count = self.names.entry(job.name.clone()).or_default();
            *count += 1;
            if *count == 1 {
                break;
            }
            job.name = format!("{}#{count}", job.name).into();
        }
        let name = job.name.clone();
        self.jobs.push((line, job));
        Ok(name)
    }

    fn check_room(&self, jobs: u64) -> Result<(), String> {
        if jobs > (MAX_JOBS - self.jobs.len()) as u64 {
            return Err(format!("a log has at most {MAX_JOBS} jobs"));
        }
        Ok(())
    }

    fn skip(&mut self, line: usize, reason: &'static str) {
        match self.skipped.iter_mut().find(|skipped| skipped.reason == reason) {
            Some(skipped) => {
                skipped.rows += 1;
                skipped.first_line = skipped.first_line.min(line);
            }
            None => self.skipped.push(Skipped { reason, rows: 1, first_line: line }),
        }
    }

    fn note(&mut self, note: impl Into<String>) {
        self.notes.insert(note.into());
    }

    /// For a log of calendar times: makes its first arrival time zero.
    fn start_at_zero(&mut self) {
        let first = self.jobs.iter().map(|(_, job)| job.at).min().unwrap_or_default();
        self.jobs.iter_mut().for_each(|(_, job)| job.at = Time::ZERO + (job.at - first));
    }

    fn finish(mut self, source: &Source) -> Result<Trace, FileError> {
        if self.nodes.is_empty() && !self.jobs.is_empty() {
            return Err(source.error(format_args!(
                "does not describe its cluster; give --nodes a list of nodes, or a description \
                 such as --nodes '{}', which would carry this load",
                fit::suggestion(&self.jobs)
            )));
        }
        let mut jobs = self.fit(source)?;
        jobs.sort_by_key(|job| job.at);
        let Self { nodes, tenants, mut skipped, notes, .. } = self;
        skipped.sort_by_key(|skipped| skipped.first_line);
        let reasons: Vec<_> = skipped.iter().map(|skipped| skipped.reason).collect();
        match (jobs.is_empty(), reasons.is_empty()) {
            (true, true) => Err(source.error("holds no job")),
            (true, false) => {
                Err(source.error(format_args!("every row was skipped: {}", reasons.join(", "))))
            }
            _ => Ok(Trace { nodes, jobs, tenants, skipped, notes: notes.into_iter().collect() }),
        }
    }
}

fn node(name: &str, resources: Resources) -> NodeSpec {
    NodeSpec { resources, ..NodeSpec::bare(name.into()) }
}

/// A job whose `tasks` start together and share `total` as evenly as whole CPUs and GPUs allow.
fn gang(tasks: u64, total: &Resources) -> JobSpec {
    if tasks <= 1 {
        return JobSpec { resources: total.clone(), ..JobSpec::default() };
    }
    // What each task gets, and how many of the first ones get a unit more.
    let share = |(resource, amount)| match resource {
        MEMORY => (resource, 1, amount / tasks, 0),
        CPU | GPU => (resource, WHOLE, amount / WHOLE / tasks, amount / WHOLE % tasks),
        _ => (resource, 1, amount / tasks, amount % tasks),
    };
    let shares: Vec<_> = total.iter().map(share).collect();
    let bounds: BTreeSet<_> = shares.iter().map(|(.., more)| *more).chain([0, tasks]).collect();
    let group = |(first, end): (&u64, &u64)| GroupSpec {
        name: format!("from-{first}"),
        tasks: u32::try_from(end - first).unwrap_or(u32::MAX),
        resources: Resources::from_iter(shares.iter().map(|(resource, unit, each, more)| {
            (*resource, (each + u64::from(first < more)) * unit)
        })),
        command: Vec::new(),
    };
    let groups = bounds.iter().zip(bounds.iter().skip(1)).map(group).collect();
    JobSpec { gang: true, ..of_groups(groups) }
}

fn of_groups(groups: Vec<GroupSpec>) -> JobSpec {
    match <[GroupSpec; 1]>::try_from(groups) {
        Ok([GroupSpec { tasks, resources, .. }]) => {
            JobSpec { tasks, resources, ..JobSpec::default() }
        }
        Err(groups) => JobSpec { groups, ..JobSpec::default() },
    }
}

/// A count as any tool may have written it: `12`, `12.0` or `1.2e1`.
fn whole_number(text: &str) -> Result<u64, &'static str> {
    // Keeps every product of a number and a unit inside 64 bits.
    const MAX: f64 = 1e12;
    let is_grouped = text.split_once('.').is_some_and(|(before, after)| {
        before.len() <= 3 && after.len() == 3 && after.bytes().all(|byte| byte.is_ascii_digit())
    });
    match text.parse::<f64>() {
        Ok(value) if value > MAX => Err("is out of range"),
        Ok(value) if value >= 0.0 && value.fract() == 0.0 && !is_grouped => Ok(value as u64),
        _ => Err("is not a whole number in plain digits, such as 12000"),
    }
}
