//! The one door into the engine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allot_model::{
    Config, ConfigDryRun, DEFAULT, DryRun, JobId, Name, NodeStatus, QueueStatus, ReasonCode,
    Scheduling, Span, TaskCounts, Time, Why,
};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use slotmap::SlotMap;

use crate::base::counter::Counter;
use crate::base::pool::Pool;
use crate::check::Checker;
use crate::hold::{Claim, ClaimKey};
use crate::order::{Lane, Likeness};
use crate::state::account::Account;
use crate::state::attempt::Attempt;
use crate::state::job::{Job, Owner};
use crate::state::log::Log;
use crate::state::node::Node;
use crate::state::partition::Partition;
use crate::state::queue::Queue;
use crate::state::shape::Shape;
use crate::state::{AccountKey, AttemptKey, JobKey, LaneKey, NodeKey, PartitionKey, QueueKey};
use crate::{Batch, Check, Input, Rejection, Route, StopCause, Submission};

/// A bound on the work of one round. A step is about one placement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Steps(pub u64);

impl Steps {
    /// Some milliseconds of work, after which a live driver's requests get their turn.
    pub const LIVE: Self = Self(200);
}

/// A driver calls [`handle`](Self::handle) for each thing that happens, then
/// [`schedule`](Self::schedule), and again at [`next_deadline`](Self::next_deadline). A `now` that
/// is earlier than the last counts as the last.
#[derive(Debug, Clone)]
pub struct Engine {
    pub(crate) now: Time,
    pub(crate) config: Arc<Config>,
    pub(crate) scheduling: Scheduling,
    pub(crate) checker: Checker,
    pub(crate) log: Log,

    pub(crate) partitions: SlotMap<PartitionKey, Partition>,
    pub(crate) partition_keys: BTreeMap<Name, PartitionKey>,
    pub(crate) default_partition: PartitionKey,
    pub(crate) lenders: Vec<PartitionKey>,
    pub(crate) nodes: SlotMap<NodeKey, Node>,
    pub(crate) node_keys: BTreeMap<Name, NodeKey>,

    pub(crate) queues: SlotMap<QueueKey, Queue>,
    /// All but the root.
    pub(crate) queue_keys: BTreeMap<Name, QueueKey>,
    /// Each configured leaf by its own name, unless another has that name too.
    pub(crate) leaves_by_name: BTreeMap<String, Option<QueueKey>>,
    pub(crate) root: QueueKey,
    pub(crate) accounts: SlotMap<AccountKey, Account>,

    pub(crate) jobs: SlotMap<JobKey, Job>,
    pub(crate) job_keys: IndexMap<JobId, JobKey, FxBuildHasher>,
    pub(crate) shapes: Pool<Shape>,
    pub(crate) owners: Pool<Owner>,
    pub(crate) arrivals: u64,
    /// Pairs of a job and one that runs after it.
    pub(crate) dependents: BTreeSet<(JobId, JobId)>,
    pub(crate) attempts: SlotMap<AttemptKey, Attempt>,
    pub(crate) lanes: SlotMap<LaneKey, Lane>,
    pub(crate) lane_keys: IndexMap<Likeness, LaneKey, FxBuildHasher>,
    pub(crate) claims: BTreeMap<ClaimKey, Claim>,
    pub(crate) holds_made: u64,

    // What the next round has to catch up on.
    pub(crate) pending: BTreeSet<PartitionKey>,
    pub(crate) touched_nodes: Vec<NodeKey>,
    pub(crate) touched_accounts: Vec<AccountKey>,
    pub(crate) idle_queues: Vec<QueueKey>,

    // Deadlines.
    pub(crate) locality_waits: BTreeSet<(Time, JobKey)>,
    /// Each with its task.
    pub(crate) back_offs: BTreeSet<(Time, JobKey, u32)>,
    pub(crate) stopping: BTreeSet<(Time, AttemptKey)>,
    pub(crate) claim_expiries: BTreeSet<(Time, ClaimKey)>,

    /// How often a search has looked at a node: the measure of its work.
    pub(crate) nodes_visited: Counter,
}

/// An engine with the default configuration and no nodes.
impl Default for Engine {
    fn default() -> Self {
        let mut queues = SlotMap::with_key();
        let mut engine = Self {
            now: Time::ZERO,
            config: Arc::default(),
            scheduling: Scheduling::default(),
            checker: Checker::default(),
            log: Log::default(),
            partitions: SlotMap::with_key(),
            partition_keys: BTreeMap::new(),
            default_partition: PartitionKey::default(),
            lenders: Vec::new(),
            nodes: SlotMap::with_key(),
            node_keys: BTreeMap::new(),
            root: queues.insert(Queue::default()),
            queues,
            queue_keys: BTreeMap::new(),
            leaves_by_name: BTreeMap::new(),
            accounts: SlotMap::with_key(),
            jobs: SlotMap::with_key(),
            job_keys: IndexMap::default(),
            shapes: Pool::default(),
            owners: Pool::default(),
            arrivals: 0,
            dependents: BTreeSet::new(),
            attempts: SlotMap::with_key(),
            lanes: SlotMap::with_key(),
            lane_keys: IndexMap::default(),
            claims: BTreeMap::new(),
            holds_made: 0,
            pending: BTreeSet::new(),
            touched_nodes: Vec::new(),
            touched_accounts: Vec::new(),
            idle_queues: Vec::new(),
            locality_waits: BTreeSet::new(),
            back_offs: BTreeSet::new(),
            stopping: BTreeSet::new(),
            claim_expiries: BTreeSet::new(),
            nodes_visited: Counter::default(),
        };
        engine.default_partition = engine.partition_named(DEFAULT);
        engine.configure(&Config::default());
        engine
    }
}

impl Engine {
    /// An engine that also asks `check` about each job that has classes.
    pub fn with_check(check: Arc<dyn Check>) -> Self {
        Self { checker: Checker { check: Some(check), ..Checker::default() }, ..Self::default() }
    }

    /// A rejected input changes nothing. What follows from one comes out in the next batch.
    pub fn handle(&mut self, now: Time, input: Input<'_>) -> Result<(), Rejection> {
        self.now = self.now.max(now);
        match input {
            Input::Configure(config) => {
                config.validate()?;
                self.configure(config);
            }
            Input::NodeUp { spec, ready_slots } => self.node_up(spec, ready_slots)?,
            Input::SlotsReady { node, ready_slots } => {
                self.set_ready_slots(self.node_named(node)?, ready_slots);
            }
            Input::NodeCapabilities { node, capabilities } => {
                let node = self.node_named(node)?;
                if self.nodes[node].capabilities != capabilities {
                    self.change_node(node, |node| node.capabilities = capabilities);
                }
            }
            Input::NodeDown { node } => self.node_down(self.node_named(node)?),
            Input::NodeDrain { node, draining } => {
                let node = self.node_named(node)?;
                if self.nodes[node].draining != draining {
                    self.change_node(node, |node| node.draining = draining);
                }
            }
            Input::NodeRemove { node } => self.remove_node(self.node_named(node)?),
            Input::Submit(submission) => self.submit(submission)?,
            Input::Cancel(job) => self.cancel(self.live_job(job)?),
            Input::Scale { job, tasks } => self.scale(self.live_job(job)?, tasks)?,
            Input::Ended { attempt, outcome } => {
                if let Some(attempt) = self.attempt_key(attempt) {
                    self.end(attempt, outcome);
                }
            }
            Input::BackOff { job, task, until, failed_on } => {
                let node = failed_on.and_then(|node| self.node_keys.get(node)).copied();
                self.back_off(self.live_job(job)?, task, until, node);
            }
            Input::Avoid { job, nodes } => self.avoid(self.live_job(job)?, nodes),
            Input::Spare(attempt) => {
                if let Some(attempt) = self.attempt_key(attempt) {
                    self.spare(attempt);
                }
            }
            Input::Leaving(attempt) => {
                let is_running = |key: &AttemptKey| self.attempts[*key].stop_cause().is_none();
                if let Some(attempt) = self.attempt_key(attempt).filter(is_running) {
                    self.stop(attempt, StopCause::ScaledDown);
                }
            }
            Input::Renumber { node } => self.renumber(self.node_named(node)?),
            Input::Recheck { node } => {
                if let Some(node) = node {
                    self.change_node(self.node_named(node)?, |_| {});
                }
                self.recheck_everything();
            }
            Input::Adopt { attempt, running } => self.adopt(attempt, running)?,
            Input::Restore(submission, progress) => self.restore(submission, progress)?,
        }
        Ok(())
    }

    /// Judges a submission as `handle` would, and changes nothing. Gives its time limit.
    pub fn check(&self, submission: Submission<'_>) -> Result<Option<Span>, Rejection> {
        Ok(self.admit(submission)?.shape.time_limit)
    }

    /// For work that runs already, and has to be charged to a queue. It changes nothing.
    pub fn route(&self, submission: Submission<'_>) -> Result<Route, Rejection> {
        self.find_route(submission)
    }

    /// With `Steps(0)` it only hands over what `handle` has decided.
    pub fn schedule(&mut self, now: Time, budget: Steps) -> Batch {
        self.now = self.now.max(now);
        self.run_round(budget);
        self.remove_idle_queues();
        Batch { decisions: self.log.take(), unfinished: !self.pending.is_empty() }
    }

    /// When to `schedule` next if no input comes and the last batch was finished.
    pub fn next_deadline(&self) -> Option<Time> {
        self.first_deadline()
    }

    /// `None` for a job that is final or unknown.
    pub fn why(&mut self, now: Time, job: JobId) -> Option<Why> {
        self.now = self.now.max(now);
        self.prepare_to_explain();
        Some(self.explain(self.live_job(job).ok()?))
    }

    /// The first code of `why` for each job. Jobs that wait alike cost as much as one.
    pub fn short_reasons(&mut self, now: Time, jobs: &[JobId]) -> Vec<Option<ReasonCode>> {
        self.now = self.now.max(now);
        self.prepare_to_explain();
        let mut by_lane = BTreeMap::new();
        let code_of = |id: &JobId| {
            let job = self.live_job(*id).ok()?;
            let code = || self.explain_briefly(job);
            match self.jobs[job].lane {
                Some(lane) => *by_lane.entry(lane).or_insert_with(code),
                None => code(),
            }
        };
        jobs.iter().map(code_of).collect()
    }

    /// Whether a limit of its queue or user holds the job back, so that no node would help it.
    pub fn is_limited(&mut self, job: JobId) -> bool {
        self.prepare_to_explain();
        self.live_job(job).is_ok_and(|job| {
            self.jobs[job].requests().any(|request| !self.limits_on_start(job, &request).is_empty())
        })
    }

    /// A warning if today's nodes and limits could never run the job.
    pub fn warning(&mut self, job: JobId) -> Option<String> {
        self.prepare_to_explain();
        self.explain_never(self.live_job(job).ok()?)
    }

    pub fn dry_run(&mut self, now: Time, submission: Submission<'_>) -> Result<DryRun, Rejection> {
        self.now = self.now.max(now);
        self.prepare_to_explain();
        self.try_out(submission)
    }

    /// Plays a new configuration forward. It uses the engine up, so call it on a clone.
    pub fn dry_run_config(mut self, now: Time, config: &Config) -> Result<ConfigDryRun, Rejection> {
        config.validate()?;
        (self.now, self.checker.check) = (self.now.max(now), None);
        Ok(self.compare_with(config))
    }

    pub fn task_counts(&self, job: JobId) -> Option<TaskCounts> {
        self.job_keys.get(&job).map(|job| self.jobs[*job].counts())
    }

    /// Whether today's other nodes could run the job if they were empty. It changes nothing.
    pub fn fits_without(&mut self, job: JobId, nodes: Vec<Name>) -> bool {
        self.live_job(job).is_ok_and(|job| self.has_nodes_besides(job, nodes))
    }

    /// Whether another queue has evicted it by guarantee or fair share. Restoring that keeps a
    /// restart from beginning a circle of evictions anew.
    pub fn is_ousted(&self, job: JobId) -> bool {
        self.job_keys.get(&job).is_some_and(|job| self.jobs[*job].ousted)
    }

    /// Parents before children.
    pub fn queues(&self) -> Vec<QueueStatus> {
        self.queue_statuses()
    }

    /// In the order of their names.
    pub fn nodes(&self) -> Vec<NodeStatus> {
        self.node_statuses()
    }
}
