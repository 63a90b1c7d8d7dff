//! All that a simulation needs, whatever file it came from.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use allot_import::Source;
use allot_import::trace::{self, Arrival, Partitions, Skipped, Trace};
use allot_model::{
    Config, DEFAULT, Dependency, FileError, JobId, JobReference, JobSpec, Name, NodeSpec,
    PlacementRule, Span, Time, Window, no_such,
};

mod cluster;
mod scenario;

pub use cluster::Cluster;
pub use scenario::scenario_schema;

/// A cluster, the jobs that come to it, and what happens to both.
#[derive(Debug)]
pub struct Workload {
    pub(crate) config: Config,
    pub(crate) nodes: Vec<Node>,
    /// In the order of their arrival, which is that of their ids.
    jobs: Vec<Arrival>,
    ids: HashMap<Name, JobId>,
    /// In the order in which they apply.
    pub(crate) changes: Vec<(Time, Change)>,
    /// Each is known from the start, unless it says when it was `created`.
    pub(crate) windows: Vec<Window>,
    origin: Origin,
    /// The partitions of the nodes that were given apart from the workload.
    partitions: Partitions,
    pub(crate) skipped: Vec<Skipped>,
    pub(crate) notes: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) spec: NodeSpec,
    /// One more slot is ready after each such span.
    pub(crate) slot_init: Span,
}

impl From<NodeSpec> for Node {
    fn from(spec: NodeSpec) -> Self {
        Self { spec, slot_init: Span::ZERO }
    }
}

#[derive(Debug)]
enum Origin {
    Scenario,
    Log {
        /// As in [`Trace`].
        tenants: Option<&'static str>,
        /// Each job's, as it was logged.
        specs: Vec<Arc<JobSpec>>,
    },
}

/// How many times as fast as written the jobs arrive.
#[derive(Debug, Clone, Copy)]
pub struct Load(f64);

/// Nodes and windows are given by their index.
#[derive(Debug)]
pub(crate) enum Change {
    NodeDown(usize),
    NodeUp(usize),
    Cancel(JobId),
    Hold(JobId),
    Release(JobId),
    Configure(Box<Config>),
    CreateWindow(usize),
}

impl Workload {
    /// Reads a scenario or a log. `config` takes the place of the one that it starts with.
    pub fn read(source: &Source, config: Option<Config>) -> Result<Self, FileError> {
        Self::read_for(Cluster::default(), source, config)
    }

    /// As [`read`](Self::read). If `cluster` has nodes, they take the place of the file's.
    pub fn read_for(
        cluster: Cluster,
        source: &Source,
        config: Option<Config>,
    ) -> Result<Self, FileError> {
        let log =
            if scenario::recognises(source) { None } else { trace::read(source, cluster.list())? };
        let Cluster { nodes, partitions, .. } = cluster;
        let mut workload = match log {
            Some(trace) => Self::of_log(trace, nodes),
            None => scenario::read(source, config.clone(), nodes)?,
        };
        let is_default_used = workload.jobs.iter().any(|job| job.spec.partition.is_none());
        workload.notes.extend(partitions.notes(is_default_used));
        for (_, change) in &mut workload.changes {
            if let Change::Configure(config) = change {
                partitions.apply(config);
            }
        }
        workload.partitions = partitions;
        let own = std::mem::take(&mut workload.config);
        workload.configure(config.unwrap_or(own));
        Ok(workload)
    }

    fn of_log(Trace { nodes, jobs, tenants, skipped, notes }: Trace, given: Vec<Node>) -> Self {
        let nodes =
            if given.is_empty() { nodes.into_iter().map(Node::from).collect() } else { given };
        let plain = Self::new(Config::default(), nodes, jobs);
        let specs = plain.jobs.iter().map(|job| Arc::clone(&job.spec)).collect();
        Self { origin: Origin::Log { tenants, specs }, skipped, notes, ..plain }
    }

    pub(crate) fn new(config: Config, nodes: Vec<Node>, mut jobs: Vec<Arrival>) -> Self {
        jobs.sort_by_key(|job| job.at);
        let ids = jobs.iter().map(|job| job.name.clone()).zip((1..).map(JobId)).collect();
        let origin = Origin::Scenario;
        let (changes, windows, partitions, skipped, notes) = Default::default();
        Self { config, nodes, jobs, ids, changes, windows, origin, partitions, skipped, notes }
    }

    /// Replaces the configuration that it starts with.
    pub fn configure(&mut self, mut config: Config) {
        self.partitions.apply(&mut config);
        if let Origin::Log { tenants, specs } = &self.origin {
            let has_rules = !config.placement_rules.is_empty();
            // With one queue for all, jobs that ask for none spare the engine the rules.
            let is_one_queue = !has_rules && tenants.is_none() && config.queues.is_empty();
            if !has_rules && !is_one_queue {
                config.placement_rules = rules_for_log(&config, *tenants);
            }
            let mut plain = HashMap::new();
            for (job, spec) in self.jobs.iter_mut().zip(specs) {
                let strip = || Arc::new(JobSpec { queue: None, ..JobSpec::clone(spec) });
                job.spec = match spec.queue {
                    Some(_) if is_one_queue => {
                        plain.entry(Arc::as_ptr(spec)).or_insert_with(strip).clone()
                    }
                    _ => Arc::clone(spec),
                };
            }
        }
        self.config = config;
    }

    /// Draws all arrivals, events and windows toward the first arrival.
    pub fn compress(&mut self, Load(load): Load) {
        let Some(first) = self.jobs.first().map(|job| job.at) else { return };
        let drawn = |at: Time| {
            let since = (at - first).milliseconds() as f64 / load;
            at.min(first) + Span::from_milliseconds(since.round() as u64)
        };
        for (at, change) in &mut self.changes {
            let arrival = match change {
                Change::Cancel(job) => Some(self.jobs[index(*job)].at).filter(|it| it < at),
                _ => None,
            };
            // In the instant of its job's arrival a cancellation would do nothing.
            let earliest = arrival.map(|arrival| drawn(arrival) + Span::from_milliseconds(1));
            *at = drawn(*at).max(earliest.unwrap_or_default());
        }
        self.changes.sort_by_key(|(at, _)| *at);
        for window in &mut self.windows {
            // It keeps its length, as jobs keep their run times.
            let from = drawn(window.from);
            (window.from, window.until) = (from, from + (window.until - window.from));
            window.created = window.created.map(drawn);
        }
        self.jobs.iter_mut().for_each(|job| job.at = drawn(job.at));
    }

    /// In the order of their arrival.
    pub fn jobs(&self) -> &[Arrival] {
        &self.jobs
    }

    /// The id of the job of this name, or advice that names the nearest.
    pub fn find(&self, name: &str) -> Result<JobId, String> {
        let names = self.jobs.iter().map(|job| &*job.name);
        self.ids.get(name).copied().ok_or_else(|| no_such("job", name, names))
    }

    pub(crate) fn job(&self, id: JobId) -> &Arrival {
        &self.jobs[index(id)]
    }

    pub(crate) fn dependencies(&self, job: &Arrival) -> impl Iterator<Item = Dependency> {
        let find = |(awaited, name): (_, &JobReference)| {
            Some(Dependency { job: *self.ids.get(name.0.as_str())?, awaited })
        };
        job.spec.dependencies().filter_map(find)
    }
}

/// A log's queues are another system's, so a configuration need not have them.
fn rules_for_log(config: &Config, tenants: Option<&str>) -> Vec<PlacementRule> {
    let create = config.queues.is_empty();
    let named =
        if create { Vec::from_iter(tenants) } else { vec!["$requested", "$requested_leaf"] };
    let has_default =
        create || config.queues.iter().any(|queue| queue.name == DEFAULT && !queue.is_parent());
    let rule =
        |path: &str| PlacementRule { queue: path.parse().ok(), create, ..Default::default() };
    named.into_iter().chain(has_default.then_some(DEFAULT)).map(rule).collect()
}

impl fmt::Display for Load {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for Load {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().parse() {
            Ok(load @ 0.001..=1e6) => Ok(Self(load)),
            _ => Err("expected a factor from 0.001 to 1000000, such as 1.3 for 30% more load"),
        }
    }
}

/// A job's place in the order of arrival.
pub(crate) fn index(id: JobId) -> usize {
    id.0 as usize - 1
}
