//! What a driver tells the engine.

use std::ops::Range;

use allot_model::{
    AttemptId, Capabilities, Config, Dependency, Invalid, JobId, JobSpec, Name, NodeSpec, PastUse,
    Quota, Span, TaskSet, Time, Window,
};

use crate::{Claim, Class, Devices, Requester, StopCause, Update};

#[derive(Debug, Clone)]
pub enum Input<'a> {
    /// Replaces the whole configuration. A queue that it lacks drains.
    Configure(&'a Config),
    /// A node joins, returns or changes, also under running work. A draining node stays draining.
    /// A partition that is not configured is exclusive and packs.
    NodeUp {
        spec: &'a NodeSpec,
        ready_slots: u32,
    },
    /// How many slots are ready, busy ones included. `u32::MAX` is no limit.
    SlotsReady {
        node: &'a str,
        ready_slots: u32,
    },
    /// What a node can do. A new one has no capabilities.
    NodeCapabilities {
        node: &'a str,
        capabilities: Capabilities,
    },
    /// All its attempts end as lost, and so does one for each of their followers.
    NodeDown {
        node: &'a str,
    },
    NodeDrain {
        node: &'a str,
        draining: bool,
    },
    /// As `NodeDown`, and the node is forgotten.
    NodeRemove {
        node: &'a str,
    },
    Submit(Submission<'a>),
    /// The job is final at once. Its room stays charged until each attempt has `Ended`.
    Cancel(JobId),
    /// Those of the tasks that wait or run never finish. A job that has no failure then ends as
    /// cancelled.
    CancelTasks {
        job: JobId,
        tasks: &'a TaskSet,
    },
    /// Stops the attempts that run and are not stopping yet. Their tasks use up no retry. With no
    /// `tasks` it is for the whole job, as `Hold` and `Release` are.
    Requeue {
        job: JobId,
        tasks: Option<&'a TaskSet>,
    },
    /// The tasks do not start, or start again, until they are released.
    Hold {
        job: JobId,
        tasks: Option<&'a TaskSet>,
    },
    Release {
        job: JobId,
        tasks: Option<&'a TaskSet>,
    },
    /// A new time limit also holds for the attempts that run.
    Update(JobId, Update<'a>),
    /// Gives the running attempts of these tasks a time limit of their own.
    Limit {
        job: JobId,
        tasks: &'a TaskSet,
        time_limit: Span,
    },
    /// Replaces the job's `not_before`. A time that has passed lets it start.
    Postpone {
        job: JobId,
        until: Time,
    },
    /// A job that the engine does not hold has ended. Those that wait for it go on, or are cancelled.
    Concluded {
        job: JobId,
        has_succeeded: bool,
    },
    /// Sets the task count of a job with one group that is not a gang. The highest tasks go first.
    Scale {
        job: JobId,
        tasks: u32,
    },
    /// All of an attempt's processes are gone. An attempt that the engine does not hold is ignored.
    /// If it has followers, the first of them has begun.
    Ended {
        attempt: AttemptId,
        outcome: Outcome,
    },
    /// None of the attempt's followers has begun, or will. See [`Engine::grant_range`](crate::Engine::grant_range).
    Returned(AttemptId),
    /// A task that waits to run again does not start before `until`, and then prefers any node to
    /// the one that it `failed_on`. In a gang, this holds for all tasks. It is ignored for a task
    /// that does not wait to run again.
    BackOff {
        job: JobId,
        task: u32,
        until: Time,
        failed_on: Option<&'a str>,
    },
    /// The job keeps off these nodes, in place of any named before.
    Avoid {
        job: JobId,
        nodes: Vec<Name>,
    },
    /// A critical job tries once, ahead of all others in the next round, to start or to claim room
    /// on one of its `only_nodes`. It may evict any work that is not critical.
    Insist(JobId),
    /// An attempt that was told to stop for an eviction will run on after all.
    Spare(AttemptId),
    /// Someone else has told this attempt to stop for good, so claims may count on its room.
    Leaving(AttemptId),
    /// For a driver that does not choose devices: a node's attempts get the GPUs that it has now,
    /// whichever they had before, or none.
    Renumber {
        node: &'a str,
    },
    /// The [`Check`](crate::Check) may answer otherwise than before, for a cause that the engine
    /// has not seen. Name a node if what it `admits` has changed there.
    Recheck {
        node: Option<&'a str>,
    },
    /// Rejected if a window of that name has yet to end. Its nodes and queues need not exist.
    AddWindow(&'a Window),
    /// A name that no window has is ignored.
    RemoveWindow(&'a str),
    /// Brings back what [`Engine::take_past`](crate::Engine::take_past) or
    /// [`Engine::past`](crate::Engine::past) gave. Give it after the configuration, and before any job.
    Recall(&'a PastUse),
    /// A lost attempt turns out to be running. Rejected if its task has moved on or is in a gang.
    Adopt {
        attempt: AttemptId,
        running: Running,
    },
    /// Brings back a stored job that is not final, or that still has running attempts. Give the
    /// configuration and nodes first, and jobs in the order of their ids. It is never refused for
    /// today's configuration, and decides nothing that was already decided.
    Restore(Submission<'a>, Progress),
}

#[derive(Debug, Clone, Copy)]
pub struct Submission<'a> {
    /// Chosen by the driver. It is free again once its job is final and all its attempts have ended.
    pub id: JobId,
    pub user: &'a str,
    pub spec: &'a JobSpec,
    /// The dependencies of `spec` that are still open; those jobs need not have been submitted yet.
    /// The engine forgets final jobs, so one that can no longer be met is the driver's to handle.
    pub after: &'a [Dependency],
    /// The `not_before` of `spec`, by the engine's clock.
    pub not_before: Time,
    /// The only tasks to run, out of all that `spec` has.
    pub only: Option<&'a TaskSet>,
    /// When false, a task that names no memory asks for none, whatever its queue says.
    pub takes_default_memory: bool,
    /// The user's groups, the primary one first.
    pub groups: &'a [Name],
    /// An admin may submit to every queue.
    pub is_admin: bool,
    /// A task submits it, and has none of its user's rights over a queue's `max_priority`.
    pub is_by_task: bool,
    /// Jobs of one application count as one toward limits on running jobs.
    pub application: Option<&'a str>,
    /// The quotas of the job's queue, if that is made on demand.
    pub quotas: Option<&'a OwnQuotas>,
    /// One for each of the job's groups, or none if no [`Check`](crate::Check) applies to it.
    pub classes: &'a [Class],
    /// When false, it never claims room.
    pub may_evict: bool,
    /// Its node cannot do without it, so no limit or window binds it, and nobody takes its room.
    /// See [`Input::Insist`].
    pub is_critical: bool,
    /// From this time, if it has no other way to its guarantee or to room that was lent, it may
    /// evict what the check [`may_force`](crate::Check::may_force).
    pub forces_from: Time,
    /// It completes work that runs already and is idle without it. So it takes free room before all
    /// other jobs, their reservations give way to it, and no limit on running jobs holds it back.
    pub goes_first: bool,
    /// It goes only to nodes that have these.
    pub needs: Capabilities,
}

impl<'a> Submission<'a> {
    pub fn new(id: JobId, user: &'a str, spec: &'a JobSpec) -> Self {
        Self {
            id,
            user,
            spec,
            after: &[],
            not_before: Time::ZERO,
            only: None,
            takes_default_memory: true,
            groups: &[],
            is_admin: false,
            is_by_task: false,
            application: None,
            quotas: None,
            classes: &[],
            may_evict: true,
            is_critical: false,
            forces_from: Time::NEVER,
            goes_first: false,
            needs: Capabilities::NONE,
        }
    }

    pub(crate) fn requester(self) -> Requester<'a> {
        let Self { user, groups, is_admin, is_by_task: is_task, .. } = self;
        Requester { user, groups, is_admin, is_task }
    }
}

/// What a queue that is made on demand has in place of its template's values.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OwnQuotas {
    pub guaranteed: Option<Quota>,
    pub max: Option<Quota>,
    pub max_running_jobs: Option<u32>,
}

/// Where a job belongs, whether or not it would be accepted there today.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    pub queue: Name,
    pub partition: Name,
    pub is_on_demand: bool,
    pub allows_non_preemptible: bool,
    /// The job's own, or else its queue's.
    pub time_limit: Option<Span>,
}

/// How an attempt ended, as its node saw it. Nodes enforce time limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Failed,
    TimedOut,
    /// It was ended because of a [`Decision::Stop`](crate::Decision::Stop).
    Stopped,
    /// It ended through no fault of its own. This uses up no retry, unless `restart` is false.
    Lost,
    /// Its command is known not to have run, so any job may try again.
    NeverRan,
}

/// What a driver has stored of the decisions about one job.
#[derive(Debug, Clone, Default)]
pub struct Progress {
    /// When it was submitted, or last let go from a hold or its `not_before`.
    pub waits_since: Time,
    /// From `Decision::Accepted`.
    pub queue: Name,
    pub partition: Name,
    /// The task count, if `Scale` has changed it.
    pub scaled_to: Option<u32>,
    pub cancelled: bool,
    /// From [`Engine::set_aside`](crate::Engine::set_aside).
    pub set_aside: SetAside,
    /// From [`Engine::is_ousted`](crate::Engine::is_ousted).
    pub ousted: bool,
    /// The longest that a task has run on a trial that it then lost.
    pub lost_trial: Span,
    /// From `Decision::Accepted`. Without it, the job's place is judged anew.
    pub handicap: Option<Span>,
    /// For work that this engine has held before: budgets have been charged for it up to this time.
    pub charged_until: Time,
    /// The latest attempt of each task that has had one, unless it is among the `finished`.
    pub tasks: Vec<TaskProgress>,
    pub finished: Finished,
    /// Each `Claimed` that no `Released` or `Reserved` on the same node has followed.
    pub claims: Vec<Claim>,
}

/// What users have held or cancelled of a job that is not final.
#[derive(Debug, Clone, Default)]
pub struct SetAside {
    pub is_held: bool,
    pub held: TaskSet,
    pub cancelled: TaskSet,
}

/// Tasks that will not run again. They cost the same to restore, however many they are.
#[derive(Debug, Clone, Default)]
pub struct Finished {
    pub tasks: Vec<Range<u32>>,
    pub succeeded: u32,
    pub failed: u32,
}

#[derive(Debug, Clone)]
pub struct TaskProgress {
    pub task: u32,
    pub attempt: u32,
    /// Retries used up, from the task's last `Decision::End`.
    pub failures: u32,
    pub state: TaskState,
    /// What is left of its range, if it is running.
    pub followers: Range<u32>,
}

#[derive(Debug, Clone)]
pub enum TaskState {
    Running(Running),
    Ended(crate::Fate),
}

#[derive(Debug, Clone)]
pub struct Running {
    pub node: Name,
    pub gpus: Devices,
    pub started: Time,
    /// Its own, in place of its job's.
    pub time_limit: Option<Span>,
    /// These three are from `Decision::Start`. A `Decision::Promoted` ends the trial.
    pub on_trial: bool,
    pub shield: Option<Name>,
    pub won_for: Option<Name>,
    /// When and why it was told to stop.
    pub stopping: Option<(Time, StopCause)>,
}

/// Why an input was refused. A refused input changes nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("there is no job {0} that is waiting or running")]
    UnknownJob(JobId),
    #[error("there is no node `{0}`")]
    UnknownNode(String),
    /// The queue does not take this user's jobs.
    #[error(transparent)]
    Forbidden(Invalid),
    #[error(transparent)]
    Invalid(#[from] Invalid),
}
