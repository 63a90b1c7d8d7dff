//! The one door into the engine.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use allot_model::{
    AttemptId, Config, ConfigDryRun, DryRun, JobId, Name, NodeStatus, PastUse, QueueStatus,
    ReasonCode, TaskCounts, TaskSet, Time, UserStatus, Why, Window,
};

use crate::agenda::Agenda;
use crate::change::Changes;
use crate::check::Checker;
use crate::log::Log;
use crate::order::Waiting;
use crate::state::State;
use crate::{
    Batch, Check, Input, Rejection, Route, SetAside, StopCause, Submission, Terms, Thresholds,
};
use crate::{evict, jobs, place};

/// A debug build checks its invariants after each step while it has no more records than this.
const CHECKED_SIZE: usize = 300;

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
    pub(crate) state: State,
    pub(crate) waiting: Waiting,
    /// What the parts have reported, until it is turned into wake-ups. Empty between calls.
    pub(crate) changes: Changes,
    pub(crate) agenda: Agenda,
    pub(crate) log: Log,
}

/// An engine with the default configuration and no nodes.
impl Default for Engine {
    fn default() -> Self {
        let (state, waiting, changes, agenda, log) = Default::default();
        let mut engine = Self { state, waiting, changes, agenda, log };
        engine.configure(&Arc::default());
        engine.wake();
        engine
    }
}

impl Engine {
    /// An engine that also asks `check` about each job that has classes.
    pub fn with_check(check: Arc<dyn Check>) -> Self {
        let mut engine = Self::default();
        engine.state.checker = Checker::new(check);
        engine
    }

    /// For tests, before any input.
    pub fn with_thresholds(mut self, thresholds: Thresholds) -> Self {
        self.state.thresholds = thresholds;
        self
    }

    /// For tests. It rebuilds every index and total from its source, and panics if one differs.
    pub fn check_invariants(&self) {
        assert!(self.changes.is_empty(), "a change woke nobody");
        self.state.work.uncounted(|| {
            self.state.check_invariants();
            self.waiting.check_invariants(&self.state);
            let stale = self.agenda.stale();
            for (key, partition) in self.state.nodes.partitions() {
                if !stale.contains(&key) {
                    self.state.queues.check_guarantees(key, partition);
                }
            }
        });
    }

    /// How many nodes, lanes and victims it has looked at so far. Unlike time, this is the same on
    /// every run and machine.
    pub fn work(&self) -> u64 {
        self.state.work.get()
    }

    /// A rejected input changes nothing. What follows from one comes out in the next batch.
    pub fn handle(&mut self, now: Time, input: Input<'_>) -> Result<(), Rejection> {
        self.advance_to(now);
        let outcome = self.apply(input);
        self.wake();
        self.check_if_small();
        outcome
    }

    /// Gives every test of every driver the check after each step, where it is cheap enough.
    fn check_if_small(&self) {
        if cfg!(debug_assertions) && self.state.size() <= CHECKED_SIZE {
            self.check_invariants();
        }
    }

    pub(crate) fn advance_to(&mut self, now: Time) {
        self.state.now = self.state.now.max(now);
        if self.state.past.recent.pass_time(self.state.now) {
            self.waiting.unrank_all(&self.state);
        }
    }

    fn apply(&mut self, input: Input<'_>) -> Result<(), Rejection> {
        let State { nodes, jobs, ledger, .. } = &self.state;
        match input {
            Input::Configure(config) => {
                config.validate()?;
                self.configure(&Arc::new(config.clone()));
            }
            Input::NodeUp { spec, ready_slots } => self.node_up(spec, ready_slots)?,
            Input::SlotsReady { node, ready_slots } => {
                self.set_ready_slots(nodes.named(node)?, ready_slots);
            }
            Input::NodeCapabilities { node, capabilities } => {
                let node = nodes.named(node)?;
                if nodes[node].capabilities != capabilities {
                    self.change_node(node, |node| node.capabilities = capabilities);
                }
            }
            Input::NodeDown { node } => self.node_down(nodes.named(node)?),
            Input::NodeDrain { node, draining } => {
                let node = nodes.named(node)?;
                if nodes[node].draining != draining {
                    self.change_node(node, |node| node.draining = draining);
                }
            }
            Input::NodeRemove { node } => self.remove_node(nodes.named(node)?),
            Input::Submit(submission) => self.submit(submission)?,
            Input::Cancel(job) => self.cancel(jobs.live(job)?),
            Input::CancelTasks { job, tasks } => self.cancel_tasks(jobs.live(job)?, tasks)?,
            Input::Requeue { job, tasks } => self.requeue(jobs.live(job)?, tasks)?,
            Input::Hold { job, tasks } => self.hold(jobs.live(job)?, tasks)?,
            Input::Release { job, tasks } => self.release(jobs.live(job)?, tasks)?,
            Input::Update(job, update) => self.update(jobs.live(job)?, update)?,
            Input::Limit { job, tasks, time_limit } => {
                self.limit_tasks(jobs.live(job)?, tasks, time_limit)?
            }
            Input::Postpone { job, until } => self.postpone(jobs.live(job)?, until),
            Input::Concluded { job, has_succeeded } => self.tell_dependents(job, has_succeeded),
            Input::Scale { job, tasks } => self.scale(jobs.live(job)?, tasks)?,
            Input::Ended { attempt, outcome } => {
                if let Some(attempt) = self.state.attempt_key(attempt) {
                    self.end(attempt, outcome);
                }
            }
            Input::Returned(attempt) => {
                if let Some(attempt) = self.state.attempt_key(attempt) {
                    self.return_followers(attempt);
                }
            }
            Input::BackOff { job, task, until, failed_on } => {
                let node = failed_on.and_then(|node| nodes.named(node).ok());
                self.back_off(jobs.live(job)?, task, until, node);
            }
            Input::Avoid { job, nodes } => self.avoid(jobs.live(job)?, nodes),
            Input::Insist(job) => self.insist(jobs.live(job)?),
            Input::Spare(attempt) => {
                if let Some(attempt) = self.state.attempt_key(attempt) {
                    self.spare(attempt);
                }
            }
            Input::Leaving(attempt) => {
                let attempt = self.state.attempt_key(attempt);
                if let Some(attempt) = attempt.filter(|key| ledger[*key].stop_cause().is_none()) {
                    self.stop(attempt, StopCause::ScaledDown);
                }
            }
            Input::Renumber { node } => self.renumber(nodes.named(node)?),
            Input::Recheck { node } => {
                if let Some(node) = node {
                    self.change_node(nodes.named(node)?, |_| {});
                }
                self.recheck();
            }
            Input::AddWindow(window) => self.add_window(window)?,
            Input::RemoveWindow(name) => {
                self.state.windows.remove(name, &self.state.nodes, &mut self.changes);
            }
            Input::Recall(past) => self.state.past.recall(past, self.state.now),
            Input::Adopt { attempt, running } => self.adopt(attempt, running)?,
            Input::Restore(submission, progress) => self.restore(submission, progress)?,
        }
        Ok(())
    }

    /// Lets up to `most` waiting tasks follow an attempt in its room, and returns their numbers.
    /// They are consecutive, above the attempt's own, and have never begun. A gang gets none, nor
    /// does an attempt on a held node.
    pub fn grant_range(&mut self, attempt: AttemptId, most: u32) -> Range<u32> {
        let followers = self.state.attempt_key(attempt).map(|key| self.grant_followers(key, most));
        self.wake();
        self.check_if_small();
        followers.unwrap_or_default()
    }

    /// Judges a submission as `handle` would, and changes nothing.
    pub fn check(&self, submission: Submission<'_>) -> Result<Terms, Rejection> {
        Ok(jobs::admit_new(&self.state, submission)?.terms)
    }

    /// The queue and partition that a job would go to, even if it would be rejected there. It
    /// changes nothing.
    pub fn route(&self, submission: Submission<'_>) -> Result<Route, Rejection> {
        jobs::find_route(&self.state, submission)
    }

    /// With `Steps(0)` it only hands over what `handle` has decided.
    pub fn schedule(&mut self, now: Time, budget: Steps) -> Batch {
        self.advance_to(now);
        self.run_round(budget);
        self.remove_idle_queues();
        self.check_if_small();
        Batch { decisions: self.log.take(), unfinished: self.agenda.next().is_some() }
    }

    /// When to `schedule` next if no input comes and the last batch was finished.
    pub fn next_deadline(&self) -> Option<Time> {
        self.first_deadline()
    }

    /// `None` for a job that is final or unknown.
    pub fn why(&mut self, now: Time, job: JobId) -> Option<Why> {
        self.advance_to(now);
        self.prepare_to_explain();
        Some(self.explain(self.state.jobs.live(job).ok()?))
    }

    /// When the job's next task may be expected to start, by the run times that have been learnt.
    /// It costs a look at all that runs, so it is not part of `why`.
    pub fn estimated_start(&mut self, now: Time, job: JobId) -> Option<Time> {
        self.advance_to(now);
        self.prepare_to_explain();
        self.estimate(self.state.jobs.live(job).ok()?)
    }

    /// The first code of `why` for each job. Jobs that wait alike cost as much as one.
    pub fn short_reasons(&mut self, now: Time, jobs: &[JobId]) -> Vec<Option<ReasonCode>> {
        self.advance_to(now);
        self.prepare_to_explain();
        let mut by_lane = BTreeMap::new();
        let code_of = |id: &JobId| {
            let job = self.state.jobs.live(*id).ok()?;
            let code = || self.explain_briefly(job);
            match self.waiting.lane_of(job) {
                Some(lane) => *by_lane.entry(lane).or_insert_with(code),
                None => code(),
            }
        };
        jobs.iter().map(code_of).collect()
    }

    /// Whether a limit of its queue or user holds the job back, so that no node would help it.
    pub fn is_limited(&mut self, job: JobId) -> bool {
        self.prepare_to_explain();
        self.state.jobs.live(job).is_ok_and(|job| {
            self.state.jobs[job]
                .requests()
                .any(|request| !place::limits_on_start(&self.state, job, &request).is_empty())
        })
    }

    /// Whom the job would evict, for its guarantee or for room that was lent, if neither the check
    /// nor `preemptible: false` protected anyone. Empty if it can claim room as it is.
    pub fn victims_but_for_guards(&mut self, job: JobId) -> Vec<AttemptId> {
        self.prepare_to_explain();
        let job = self.state.jobs.live(job).ok().filter(|job| self.state.has_request(*job));
        job.map(|job| evict::victims_but_for_guards(&self.state, job)).unwrap_or_default()
    }

    /// A warning if today's nodes and limits could never run the job.
    pub fn warning(&mut self, job: JobId) -> Option<String> {
        self.prepare_to_explain();
        self.explain_never(self.state.jobs.live(job).ok()?)
    }

    pub fn dry_run(&mut self, now: Time, submission: Submission<'_>) -> Result<DryRun, Rejection> {
        self.advance_to(now);
        self.prepare_to_explain();
        let dry_run = self.try_out(submission);
        self.check_if_small();
        dry_run
    }

    /// Plays a new configuration forward. It uses the engine up, so call it on a clone.
    pub fn dry_run_config(mut self, now: Time, config: &Config) -> Result<ConfigDryRun, Rejection> {
        config.validate()?;
        self.advance_to(now);
        self.state.checker = Checker::default();
        Ok(self.compare_with(config))
    }

    pub fn task_counts(&self, job: JobId) -> Option<TaskCounts> {
        self.state.jobs.key_of(job).map(|job| self.state.counts(job))
    }

    /// Whether today's other nodes could run the job if they were empty. It changes nothing.
    pub fn fits_without(&self, job: JobId, nodes: Vec<Name>) -> bool {
        self.state.jobs.live(job).is_ok_and(|job| place::has_nodes_besides(&self.state, job, nodes))
    }

    /// Whether another queue has evicted it by guarantee or fair share. Restoring that keeps a
    /// restart from beginning a circle of evictions anew.
    pub fn is_ousted(&self, job: JobId) -> bool {
        self.state.jobs.key_of(job).is_some_and(|job| self.state.jobs[job].ousted)
    }

    /// The job's tasks that wait, back off or are held.
    pub fn waiting_tasks(&self, job: JobId) -> TaskSet {
        let groups = self.state.jobs.key_of(job).map(|job| &self.state.jobs[job].groups[..]);
        let each = groups.unwrap_or_default().iter().map(|tasks| tasks.unfinished());
        each.fold(TaskSet::default(), |all, own| own.union(&all))
    }

    pub fn set_aside(&self, job: JobId) -> Option<SetAside> {
        let job = &self.state.jobs[self.state.jobs.key_of(job)?];
        Some(SetAside {
            is_held: job.is_held,
            held: job.held_tasks(),
            cancelled: job.cancelled_tasks(),
        })
    }

    /// Parents before children.
    pub fn queues(&self, now: Time) -> Vec<QueueStatus> {
        self.queue_statuses(now.max(self.state.now))
    }

    /// By queue and name: those who have recent use or a budget of their own.
    pub fn users(&self, now: Time) -> Vec<UserStatus> {
        self.user_statuses(now.max(self.state.now))
    }

    /// Those that have not ended, in the order of their names.
    pub fn windows(&self, now: Time) -> impl Iterator<Item = &Window> {
        self.state.windows.iter().filter(move |window| now < window.until)
    }

    /// All recent use and spending, for a driver that stores it whole.
    pub fn past(&self, now: Time) -> Vec<PastUse> {
        self.state.past.all(now.max(self.state.now))
    }

    /// The part of the past to store with a batch. An entry that changes often is given only once a
    /// second, so ask again while [`has_unsaved_past`](Self::has_unsaved_past).
    pub fn take_past(&mut self, now: Time) -> Vec<PastUse> {
        self.state.past.take_unsaved(now.max(self.state.now))
    }

    pub fn has_unsaved_past(&self) -> bool {
        self.state.past.has_unsaved()
    }

    /// In the order of their names.
    pub fn nodes(&self) -> Vec<NodeStatus> {
        self.node_statuses()
    }
}
