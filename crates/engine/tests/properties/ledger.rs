//! What the cluster holds, kept from nothing but the inputs and the decisions.

use std::collections::{BTreeMap, BTreeSet};

use allot_engine::{
    Claim, Class, Decision, Ending, Fate, Input, Running, SetAside, StopCause, TaskStart,
};
use allot_model::EvictionReason::{FairShare, Guarantee};
use allot_model::{
    AttemptId, Config, Dependency, JobId, JobSpec, JobState, Name, NodeSpec, TaskCounts, TaskSet,
    Time, Window,
};

use crate::amounts::Amounts;
use crate::past::{BEGINNING, Past};
use crate::story::Setup;

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) now: Time,
    pub(crate) setup: Setup,
    pub(crate) config: Config,
    pub(crate) nodes: BTreeMap<Name, Node>,
    pub(crate) jobs: BTreeMap<JobId, Job>,
    pub(crate) runs: BTreeMap<AttemptId, Run>,
    pub(crate) lost: Vec<Run>,
    /// With no node, for room under a queue's max.
    pub(crate) reservations: BTreeSet<(JobId, Option<Name>)>,
    pub(crate) claims: BTreeMap<(JobId, Name), Claim>,
    pub(crate) evictions: usize,
    pub(crate) windows: BTreeMap<Name, Window>,
    pub(crate) past: Past,
    /// Jobs that another branch has evicted, and those that have claimed room.
    pub(crate) ousted: BTreeSet<JobId>,
    pub(crate) claimants: BTreeSet<JobId>,
    /// Jobs that have just let go of a claim without a start. If a claim follows, theirs yielded.
    letting_go: Vec<JobId>,
    last_started: Option<JobId>,
}

pub(crate) struct Node {
    pub(crate) spec: NodeSpec,
    pub(crate) ready_slots: u32,
    pub(crate) up: bool,
    pub(crate) draining: bool,
}

pub(crate) struct Job {
    pub(crate) id: JobId,
    pub(crate) spec: JobSpec,
    pub(crate) classes: Vec<Class>,
    pub(crate) user: String,
    pub(crate) after: Vec<Dependency>,
    pub(crate) set_aside: SetAside,
    pub(crate) queue: Name,
    pub(crate) partition: Name,
    pub(crate) submitted: Time,
    /// Its last start or end, or that of a job it runs after. It has waited since then at least.
    pub(crate) touched: Time,
    pub(crate) scaled_to: Option<u32>,
    pub(crate) tasks: BTreeMap<u32, Task>,
    pub(crate) end: Option<JobState>,
}

/// A task that has had an attempt. It has no fate while that attempt runs.
#[derive(Default)]
pub(crate) struct Task {
    pub(crate) attempt: u32,
    pub(crate) failures: u32,
    pub(crate) fate: Option<Fate>,
}

#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) id: AttemptId,
    pub(crate) asked: Amounts,
    pub(crate) is_whole_node: bool,
    pub(crate) state: Running,
    /// When its grace period is over, once it has been told to stop.
    pub(crate) deadline: Option<Time>,
}

impl Node {
    /// In the state `up`: it takes new tasks, and counts towards percentages.
    pub(crate) fn is_open(&self) -> bool {
        self.up && !self.draining
    }
}

impl Job {
    /// Whether the engine still has it.
    pub(crate) fn is_present(&self) -> bool {
        self.end.is_none() || self.counts().running > 0
    }

    pub(crate) fn asked(&self, task: u32) -> Amounts {
        self.asked_by_group(self.spec.group_of(task).0)
    }

    pub(crate) fn asked_by_group(&self, group: usize) -> Amounts {
        Amounts::asked(self.spec.demands().nth(group).unwrap().1)
    }

    pub(crate) fn waiting(&self) -> Vec<u32> {
        let waits = |task: &u32| match self.tasks.get(task).map(|task| task.fate) {
            None | Some(Some(Fate::Waiting)) => true,
            // It was scaled away, and the job has grown again.
            Some(Some(Fate::Dropped)) => !self.spec.gang,
            Some(_) => false,
        };
        let count = self.scaled_to.unwrap_or(self.spec.task_count());
        let has_failed =
            self.spec.gang && self.tasks.values().any(|task| task.fate == Some(Fate::Failed));
        (0..count)
            .filter(|task| {
                self.end.is_none()
                    && !has_failed
                    && waits(task)
                    && !self.set_aside.cancelled.contains(*task)
            })
            .collect()
    }

    /// Those that wait for nothing but room.
    pub(crate) fn ready(&self) -> Vec<u32> {
        let is_capped = self.spec.max_running.is_some_and(|most| self.counts().running >= most);
        let is_free = self.after.is_empty() && !self.set_aside.is_held && !is_capped;
        self.waiting()
            .into_iter()
            .filter(|task| is_free && !self.set_aside.held.contains(*task))
            .collect()
    }

    fn unfinished(&self) -> TaskSet {
        let running =
            self.tasks.iter().filter(|(_, task)| task.fate.is_none()).map(|(task, _)| *task);
        let all: TaskSet = running.chain(self.waiting()).map(|task| task..task + 1).collect();
        all.without(&self.set_aside.cancelled)
    }

    pub(crate) fn counts(&self) -> TaskCounts {
        let count = |fate| self.tasks.values().filter(|task| task.fate == fate).count() as u32;
        TaskCounts {
            waiting: self.waiting().len() as u32,
            running: count(None),
            succeeded: count(Some(Fate::Succeeded)),
            failed: count(Some(Fate::Failed)),
        }
    }
}

impl Ledger {
    pub(crate) fn new(setup: Setup) -> Self {
        Self { setup, now: BEGINNING, ..Self::default() }
    }

    pub(crate) fn job_of(&self, run: &Run) -> &Job {
        &self.jobs[&run.id.job]
    }

    /// The runs that `decision` starts.
    pub(crate) fn runs_of(&self, decision: &Decision) -> Vec<Run> {
        let Decision::Start { tasks, on_trial, shield, won_for, .. } = decision else {
            return Vec::new();
        };
        let run = |TaskStart { attempt: id, node, gpus }| {
            let (shield, won_for) = (shield.clone(), won_for.clone());
            let state = Running {
                node,
                gpus,
                started: self.now,
                on_trial: *on_trial,
                shield,
                won_for,
                stopping: None,
                time_limit: None,
            };
            Run {
                id,
                is_whole_node: self.jobs[&id.job].spec.whole_node,
                asked: self.jobs[&id.job].asked(id.task),
                state,
                deadline: None,
            }
        };
        tasks.iter().cloned().map(run).collect()
    }

    pub(crate) fn all_runs(&self) -> Vec<&Run> {
        self.runs.values().collect()
    }

    pub(crate) fn ordinary_runs(&self) -> Vec<&Run> {
        self.runs.values().filter(|run| !run.state.on_trial).collect()
    }

    /// The runs that have not been told to stop.
    pub(crate) fn staying(&self) -> Vec<&Run> {
        self.runs.values().filter(|run| run.deadline.is_none()).collect()
    }

    pub(crate) fn waiting_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().filter(|job| !job.waiting().is_empty())
    }

    /// Each job that holds room, with the node if it is on one.
    pub(crate) fn holds(&self) -> impl Iterator<Item = (&Job, Option<&Name>)> {
        let reservations = self.reservations.iter().map(|(job, node)| (job, node.as_ref()));
        let claims = self.claims.keys().map(|(job, node)| (job, Some(node)));
        reservations.chain(claims).map(|(job, node)| (&self.jobs[job], node))
    }

    /// Takes note of an input that the engine has accepted.
    pub(crate) fn hear(&mut self, input: &Input<'_>) {
        match *input {
            Input::Configure(config) => self.configure(config),
            Input::NodeUp { spec, ready_slots } => {
                let draining = self.nodes.get(&spec.name).is_some_and(|node| node.draining);
                let node = Node { spec: spec.clone(), ready_slots, up: true, draining };
                self.nodes.insert(spec.name.clone(), node);
            }
            Input::SlotsReady { node, ready_slots } => self.node(node).ready_slots = ready_slots,
            Input::NodeDown { node } => self.node(node).up = false,
            Input::NodeDrain { node, draining } => self.node(node).draining = draining,
            Input::NodeRemove { node } => drop(self.nodes.remove(node)),
            Input::AddWindow(window) => {
                drop(self.windows.insert(window.name.clone(), window.clone()))
            }
            Input::RemoveWindow(name) => drop(self.windows.remove(name)),
            Input::Submit(submission) => {
                let job = Job {
                    id: submission.id,
                    spec: submission.spec.clone(),
                    classes: submission.classes.to_vec(),
                    user: submission.user.to_owned(),
                    after: submission.after.to_vec(),
                    queue: Name::default(),
                    partition: Name::default(),
                    submitted: self.now,
                    touched: self.now,
                    scaled_to: None,
                    set_aside: SetAside::default(),
                    tasks: BTreeMap::new(),
                    end: None,
                };
                self.jobs.insert(job.id, job);
            }
            Input::Adopt { attempt, ref running } => {
                let job = self.jobs.get_mut(&attempt.job).unwrap();
                (job.tasks.get_mut(&attempt.task).unwrap().fate, job.touched) = (None, self.now);
                let run = Run {
                    id: attempt,
                    asked: job.asked(attempt.task),
                    is_whole_node: job.spec.whole_node,
                    state: running.clone(),
                    deadline: None,
                };
                self.runs.insert(attempt, run);
            }
            Input::CancelTasks { job, tasks } => {
                let job = self.jobs.get_mut(&job).unwrap();
                job.set_aside.cancelled =
                    job.unfinished().intersection(tasks).union(&job.set_aside.cancelled);
            }
            Input::Update(id, update) => {
                let job = self.jobs.get_mut(&id).unwrap();
                job.spec.priority = update.priority.unwrap_or(job.spec.priority);
                job.spec.max_running = update.max_running.or(job.spec.max_running);
                job.spec.time_limit = update.time_limit.or(job.spec.time_limit);
                if let Some(moved) = update.moved {
                    job.spec.queue.clone_from(&moved.spec.queue);
                }
            }
            Input::Scale { job, tasks } => {
                let job = self.jobs.get_mut(&job).unwrap();
                (job.scaled_to, job.touched) = (Some(tasks), self.now);
            }
            _ => {}
        }
    }

    /// A shield outlasts a new configuration only within the guarantee that it stands for.
    fn configure(&mut self, config: &Config) {
        self.config = config.clone();
        let mut runs = self.runs.clone();
        for run in runs.values_mut() {
            let partition = &self.job_of(run).partition;
            let mut others = self.staying();
            others.retain(|other| other.id != run.id && !other.state.on_trial);
            run.state.shield.take_if(|queue| {
                let used = self.used(queue, partition, &others);
                !self.guaranteed(queue, partition).cover(used, run.asked)
            });
        }
        self.runs = runs;
    }

    fn node(&mut self, name: &str) -> &mut Node {
        self.nodes.get_mut(name).unwrap()
    }

    /// A claim that yields to another branch counts as an eviction by it.
    fn note_yielding(&mut self, decision: &Decision) {
        match decision {
            Decision::Released { job, node: Some(node) } => {
                if self.claims.contains_key(&(*job, node.clone()))
                    && self.last_started != Some(*job)
                {
                    self.letting_go.push(*job);
                }
                return;
            }
            Decision::Claimed { job, .. } => {
                let is_other =
                    |loser: &&JobId| !self.are_peers(&self.jobs[*loser], &self.jobs[job]);
                self.ousted
                    .extend(Vec::from_iter(self.letting_go.iter().filter(is_other).copied()));
            }
            _ => {}
        }
        self.letting_go.clear();
        self.last_started = decision.started().first().map(|task| task.attempt.job);
    }

    pub(crate) fn apply(&mut self, decision: Decision) {
        self.note_yielding(&decision);
        let (now, job) = (self.now, self.jobs.get_mut(&decision.job()).unwrap());
        match decision {
            Decision::Accepted { queue, partition, terms, .. } => {
                (job.queue, job.partition, job.spec) =
                    (queue, partition, terms.applied_to(&job.spec));
            }
            Decision::Held { tasks: None, .. } => job.set_aside.is_held = true,
            Decision::Held { tasks: Some(tasks), .. } => {
                job.set_aside.held = job.set_aside.held.union(&tasks)
            }
            Decision::Unheld { tasks, .. } => {
                let held = if job.set_aside.is_held {
                    job.unfinished()
                } else {
                    job.set_aside.held.clone()
                };
                job.set_aside.held = tasks.map(|tasks| held.without(&tasks)).unwrap_or_default();
                (job.set_aside.is_held, job.touched) = (false, now);
            }
            Decision::Updated { job: id, queue, .. } => {
                if std::mem::replace(&mut job.queue, queue) != job.queue {
                    for run in self.runs.values_mut().filter(|run| run.id.job == id) {
                        (run.state.shield, run.state.won_for) = (None, None);
                    }
                }
            }
            Decision::Start { ref tasks, .. } => {
                for TaskStart { attempt: id, .. } in tasks {
                    let task = job.tasks.entry(id.task).or_default();
                    (task.attempt, task.fate, job.touched) = (id.attempt, None, now);
                }
                self.runs.extend(self.runs_of(&decision).into_iter().map(|run| (run.id, run)));
            }
            Decision::Promoted(attempt) => {
                self.runs.get_mut(&attempt).unwrap().state.on_trial = false
            }
            Decision::Follow { .. } => unreachable!("these stories grant no ranges"),
            Decision::Stop { attempt, cause, grace, .. } => {
                let run = self.runs.get_mut(&attempt).unwrap();
                run.state.stopping = Some((now, cause));
                run.deadline.get_or_insert(now + grace);
                self.evictions += usize::from(matches!(cause, StopCause::Evicted { .. }));
                if let StopCause::Evicted { reason: Guarantee | FairShare, .. } = cause {
                    self.ousted.insert(attempt.job);
                }
            }
            Decision::End { attempt, ending, fate, failures, .. } => {
                let task = job.tasks.get_mut(&attempt.task).unwrap();
                (task.fate, task.failures, job.touched) = (Some(fate), failures, now);
                if matches!(fate, Fate::Succeeded | Fate::Failed) {
                    job.set_aside.cancelled =
                        job.set_aside.cancelled.without(&(attempt.task..attempt.task + 1).into());
                }
                let run = self.runs.remove(&attempt).unwrap();
                if ending == Ending::Lost && run.deadline.is_none() {
                    self.lost.push(run);
                }
            }
            Decision::Final { job: id, state, .. } => {
                job.end = Some(state);
                for job in
                    self.jobs.values_mut().filter(|job| job.after.iter().any(|it| it.job == id))
                {
                    job.after.retain(|other| other.job != id || state != JobState::Succeeded);
                    job.touched = now;
                }
            }
            Decision::Reserved { job, node } => {
                self.claims.retain(|held, _| (held.0, Some(&held.1)) != (job, node.as_ref()));
                self.reservations.insert((job, node));
            }
            Decision::Claimed { job, claim, .. } => {
                self.reservations.remove(&(job, Some(claim.node.clone())));
                self.claimants.insert(job);
                self.claims.insert((job, claim.node.clone()), claim);
            }
            Decision::Released { job, node } => {
                self.claims.retain(|held, _| (held.0, Some(&held.1)) != (job, node.as_ref()));
                self.reservations.remove(&(job, node));
            }
        }
    }
}
