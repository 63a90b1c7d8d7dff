//! One line of `squeue` or `sacct`: a job, an element of an array, or elements that fare alike.

mod terms;

use allot_model::api::{Attempt, AttemptState, JobDetails, JobSummary, Step};
use allot_model::{JobId, JobState, Span, TaskSet, Time};

pub(crate) use self::terms::own_priority;
use super::state::{self, State};
use super::{Listed, words};
use crate::syntax::hosts;

#[derive(Clone)]
pub(crate) struct Element<'a> {
    listed: &'a Listed,
    part: Part,
    /// All that it has had, by task and attempt.
    attempts: &'a [Attempt],
    is_waiting: bool,
    /// Present if it stands for an attempt that a later one has replaced.
    earlier: Option<u32>,
}

#[derive(Clone, PartialEq, Eq)]
enum Part {
    Whole,
    Task(u32),
    /// None of them has ever run.
    Tasks(TaskSet),
}

impl<'a> Element<'a> {
    /// Those that have run come first.
    pub(super) fn all_of(listed: &'a Listed) -> Vec<Self> {
        let JobDetails { job, attempts, waiting, .. } = &listed.details;
        let element =
            |part, attempts, is_waiting| Self { listed, part, attempts, is_waiting, earlier: None };
        if !listed.is_array() {
            let runs = attempts.iter().any(|attempt| attempt.ended.is_none());
            return vec![element(Part::Whole, attempts, !job.state.is_final() && !runs)];
        }
        let (wanted, mut all) =
            (listed.only.clone().unwrap_or_else(|| listed.indexes()), Vec::new());
        let waiting = waiting.clone().filter(|_| !job.state.is_final()).unwrap_or_default();
        for own in attempts.chunk_by(|one, next| one.task == next.task) {
            if wanted.contains(own[0].task) {
                all.push(element(Part::Task(own[0].task), own, waiting.contains(own[0].task)));
            }
        }
        let unbegun = wanted.without(&attempts.iter().map(|it| it.task..it.task + 1).collect());
        let held = waiting.intersection(&job.held_tasks.clone().unwrap_or_default());
        let cancelled = job.cancelled_tasks.clone().unwrap_or_default();
        let dropped = if job.state.is_final() { wanted } else { cancelled };
        for (tasks, is_waiting) in [(dropped, false), (waiting.without(&held), true), (held, true)]
        {
            let tasks = tasks.intersection(&unbegun);
            match tasks.first() {
                Some(only) if tasks.len() == 1 && (listed.only.is_some() || !is_waiting) => {
                    all.push(element(Part::Task(only), &[], is_waiting))
                }
                Some(_) => all.push(element(Part::Tasks(tasks), &[], is_waiting)),
                None => {}
            }
        }
        all
    }

    /// One for each element of an array that it stands for.
    pub(crate) fn unfolded(self) -> Vec<Self> {
        let Part::Tasks(tasks) = &self.part else { return vec![self] };
        let one = |task| Self { part: Part::Task(task), ..self };
        tasks.ranges().flatten().map(one).collect()
    }

    /// One for each attempt before its present one, and then itself.
    pub(crate) fn with_earlier(self) -> Vec<Self> {
        let earlier = |number| Self { earlier: Some(number), is_waiting: false, ..self.clone() };
        let mut all = Vec::from_iter((1..=self.restarts()).map(earlier));
        all.push(self);
        all
    }

    pub(crate) fn listed(&self) -> &'a Listed {
        self.listed
    }

    pub(crate) fn job(&self) -> &'a JobSummary {
        &self.listed.details.job
    }

    /// Which tasks of allot's job it is, unless it is the whole.
    pub(crate) fn tasks(&self) -> Option<TaskSet> {
        match &self.part {
            Part::Whole => None,
            Part::Task(task) => Some(TaskSet::from(*task..task + 1)),
            Part::Tasks(tasks) => Some(tasks.clone()),
        }
    }

    /// As in `7`, `7_3` and `7_[4-9%2]`.
    pub(crate) fn id(&self) -> String {
        match (self.index(), &self.part) {
            (None, _) => self.job().id.to_string(),
            (Some(list), Part::Tasks(_)) => format!("{}_[{list}]", self.array_id()),
            (Some(index), _) => format!("{}_{index}", self.array_id()),
        }
    }

    pub(crate) fn own_id(&self) -> JobId {
        match self.part {
            Part::Task(task) if self.spec().task_ids => self.job().id.of_task(task),
            _ => self.job().id,
        }
    }

    pub(crate) fn array_id(&self) -> JobId {
        self.listed.membership().map_or(self.job().id, |(array, _)| array)
    }

    /// Its index, or its indexes with the array's cap.
    pub(crate) fn index(&self) -> Option<String> {
        let cap = self.spec().max_running.map(|cap| format!("%{cap}"));
        match &self.part {
            Part::Whole => self.listed.membership().map(|(_, index)| index.to_string()),
            Part::Task(task) => Some(task.to_string()),
            Part::Tasks(tasks) => Some(words::indexes(tasks) + &cap.unwrap_or_default()),
        }
    }

    /// For sorting.
    pub(crate) fn first_index(&self) -> u32 {
        let of_member = self.listed.membership().map(|(_, index)| index);
        of_member.or_else(|| self.tasks()?.first()).unwrap_or(0)
    }

    /// The attempt of each of its rooms, unless it waits.
    pub(crate) fn current(&self) -> impl Iterator<Item = &'a Attempt> + use<'a> {
        let (attempts, most) = (if self.is_waiting { &[] } else { self.attempts }, self.earlier);
        let by_task = attempts.chunk_by(|one, next| one.task == next.task);
        by_task.filter_map(move |own| {
            own.iter().rfind(|it| most.is_none_or(|most| it.attempt <= most))
        })
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &'a Attempt> + use<'a> {
        self.current().filter(|attempt| attempt.ended.is_none())
    }

    pub(crate) fn restarts(&self) -> u32 {
        let last = self.earlier.or(self.attempts.iter().map(|it| it.attempt).max()).unwrap_or(0);
        if self.is_waiting { last } else { last.saturating_sub(1) }
    }

    pub(crate) fn state(&self) -> State {
        if self.is_waiting {
            State::Pending
        } else if self.running().any(|attempt| attempt.state == AttemptState::Stopping) {
            State::Completing
        } else if self.running().next().is_some() {
            State::Running
        } else {
            self.outcome()
        }
    }

    /// As `state`, but one that is being stopped is still running, or is cancelled already.
    pub(crate) fn recorded_state(&self) -> State {
        match self.state() {
            State::Completing if self.is_cancelled() => State::Cancelled,
            State::Completing => State::Running,
            state => state,
        }
    }

    fn outcome(&self) -> State {
        let worst = self.current().map(State::of).max();
        match (worst, self.job().state) {
            (Some(state), _) if self.earlier.is_some() => state,
            (_, JobState::Succeeded) if self.part == Part::Whole => State::Completed,
            (_, JobState::Cancelled) if self.part == Part::Whole => State::Cancelled,
            (None, JobState::Failed) if self.part == Part::Whole => State::Failed,
            // It was to run again.
            (Some(State::Requeued | State::NodeFail | State::Preempted), _)
                if self.is_cancelled() =>
            {
                State::Cancelled
            }
            (worst, _) => worst.unwrap_or(State::Cancelled),
        }
    }

    fn is_cancelled(&self) -> bool {
        let JobSummary { state, cancelled_tasks, .. } = self.job();
        let is_among = |tasks: &TaskSet| tasks.contains(self.first_index());
        *state == JobState::Cancelled || cancelled_tasks.as_ref().is_some_and(is_among)
    }

    pub(crate) fn canceller(&self) -> Option<&'a str> {
        Some(self.job().message.as_ref()?.rsplit_once("cancelled by ")?.1)
    }

    pub(crate) fn is_held(&self) -> bool {
        let is_among = |tasks: &TaskSet| tasks.contains(self.first_index());
        self.job().held || self.job().held_tasks.as_ref().is_some_and(is_among)
    }

    pub(crate) fn reason(&self) -> &'static str {
        let message = self.job().message.as_deref().unwrap_or_default();
        match self.state() {
            State::Pending if self.is_held() => "JobHeldUser",
            State::Pending => self.job().reason.map_or("None", state::reason),
            State::Cancelled if message.starts_with("cancelled because") => {
                "DependencyNeverSatisfied"
            }
            State::Failed
                if self.exit() == (1, 0) && self.current().all(|it| it.exit_code.is_none()) =>
            {
                "JobLaunchFailure"
            }
            State::Failed => "NonZeroExitCode",
            State::Timeout => "TimeLimit",
            State::OutOfMemory => "OutOfMemory",
            State::NodeFail => "NodeDown",
            _ => "None",
        }
    }

    /// The status and the signal of its script.
    pub(crate) fn exit(&self) -> (i32, i32) {
        let failed = self.current().find(|attempt| attempt.state == AttemptState::Failed);
        match failed.or(self.current().next()) {
            Some(Attempt {
                exit_code: None, signal: None, state: AttemptState::Failed, ..
            }) => (1, 0),
            Some(attempt) => (attempt.exit_code.unwrap_or(0), attempt.signal.unwrap_or(0)),
            None => (0, 0),
        }
    }

    pub(crate) fn nodes(&self) -> Vec<&'a str> {
        let mut seen = std::collections::BTreeSet::new();
        self.current().map(|attempt| &*attempt.node).filter(|node| seen.insert(*node)).collect()
    }

    pub(crate) fn node_list(&self) -> String {
        hosts::compress(self.nodes())
    }

    pub(crate) fn started(&self) -> Option<Time> {
        self.current().map(|attempt| attempt.started).min()
    }

    pub(crate) fn ended(&self) -> Option<Time> {
        let last = self.current().filter_map(|attempt| attempt.ended).max();
        let is_over = self.recorded_state().is_over();
        is_over.then(|| last.or(self.job().ended).unwrap_or(self.job().submitted))
    }

    pub(crate) fn elapsed(&self) -> Span {
        let end = self.ended().unwrap_or_else(words::now);
        self.started().map_or(Span::ZERO, |started| end - started)
    }

    /// When it has ended, or must end.
    pub(crate) fn end(&self) -> Option<Time> {
        self.ended().or_else(|| Some(self.started()? + self.time_limit()?))
    }

    /// The steps of its present attempt. There are none until `Jobs::add_steps` has fetched them.
    pub(crate) fn steps(&self) -> &'a [Step] {
        let Some(first) = self.current().next() else { return &[] };
        let (all, own) = (&self.listed.steps, (first.task, first.attempt));
        let place = |step: &Step| (step.id.task, step.id.attempt);
        &all[all.partition_point(|it| place(it) < own)..all.partition_point(|it| place(it) <= own)]
    }

    /// The nodes of a step, or with no `step` the node of the script.
    pub(crate) fn nodes_of(&self, step: Option<&Step>) -> Vec<&'a str> {
        let Some(step) = step else { return Vec::from_iter(self.nodes().first().copied()) };
        self.current().filter(|it| step.rooms.contains(it.task)).map(|it| &*it.node).collect()
    }
}
