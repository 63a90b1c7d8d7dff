//! What follows an attempt that went wrong: who is blamed, and when and where its task runs again.

use allot_engine::{Fate, Input, Outcome};
use allot_model::api::AttemptState;
use allot_model::{AttemptId, JobId, Name, Span};
use allot_store::{AttemptRecord, StoredFate};
use tokio::time::Instant;

use super::launch_faults::{Fault, Verdict};
use super::{Alarm, Scheduler};

const FIRST_PAUSE_MILLISECONDS: u64 = 500;
const LONGEST_PAUSE: Span = Span::from_seconds(300);
/// A task that is lost, or could not start, has done nothing wrong. Its pause doubles only so often.
const MOST_BLAMELESS_PAUSES: u32 = 5;
/// A node reports no start, so an attempt that has lasted this long is taken to have started.
const LAUNCH_TIME: Span = Span::from_seconds(1);
/// A job's oldest attempts are among those of its lowest tasks.
const ATTEMPTS_LOOKED_AT: usize = 256;

/// How long a task waits after its `count`th setback.
fn pause(count: u32) -> Span {
    let factor = 1u64 << count.saturating_sub(1).min(32);
    Span::from_milliseconds(FIRST_PAUSE_MILLISECONDS * factor).min(LONGEST_PAUSE)
}

impl Scheduler {
    /// What the engine is to make of a failed launch, and how many setbacks the task has had.
    pub(super) fn judge_launch(
        &mut self,
        id: AttemptId,
        fault: Fault,
        is_stopping: bool,
    ) -> (Outcome, u32) {
        let (is_proven, now) = (self.is_proven(id), Instant::now());
        // A node that has found a fault in itself is out of use, and needs no more evidence.
        let is_unfit = self.nodes.get(&fault.node).is_some_and(|node| node.is_unfit());
        let Some(job) =
            self.jobs.get_mut(&id.job).filter(|_| !(is_unfit && fault.looks_like_nodes))
        else {
            return (Outcome::Lost, 1);
        };
        let (task, looks_like_nodes) = (job.task_for_tries(id.task), fault.looks_like_nodes);
        let faults = job.launch_faults.get_or_insert_default();
        let keep_off =
            |nodes| self.engine.handle(self.now, Input::Avoid { job: id.job, nodes }).is_ok();
        let judged = if is_stopping {
            faults.note(fault.node, now, keep_off);
            (Outcome::Stopped, 0)
        } else {
            match faults.judge(task, fault, is_proven, now, keep_off) {
                Verdict::TryAgain(tries) => (Outcome::Lost, tries + u32::from(looks_like_nodes)),
                Verdict::Fail => (Outcome::Failed, 0),
            }
        };
        self.update_avoidance(id.job);
        judged
    }

    /// The attempt's command has run on `node`.
    pub(super) fn note_launch(&mut self, id: AttemptId, node: &Name, is_stopping: bool) {
        let (Some(job), now) = (self.jobs.get_mut(&id.job), Instant::now()) else { return };
        // A gang has not started if it was stopped for another task that could not.
        if job.is_gang && is_stopping {
            return;
        }
        job.has_launched = true;
        let task = job.task_for_tries(id.task);
        let Some(faults) = &mut job.launch_faults else { return };
        for fault in faults.clear(task, node) {
            let blamed = self.nodes.get_mut(&fault.node);
            if let Some(until) = blamed.and_then(|node| node.health.blame(id.job, &fault, now)) {
                tracing::warn!(node = &*fault.node, cause = fault.message, "a node is set aside");
                self.alarms.insert((until, Alarm::Node(fault.node.clone())));
                self.offer_slots(&fault.node);
            }
        }
    }

    /// Acts on a job's alarm: it is time to try a node again.
    pub(super) fn review_avoidance(&mut self, id: JobId) {
        let Some(faults) = self.jobs.get(&id).and_then(|job| job.launch_faults.as_ref()) else {
            return;
        };
        let has_lasted = |task: u32| {
            let (attempt, record) = self.attempts_from(id, task).next()?;
            let is_evidence = attempt.task == task && self.has_lasted(record);
            is_evidence.then(|| (*attempt, record.details.node.clone()))
        };
        for (attempt, node) in Vec::from_iter(faults.tasks().into_iter().filter_map(has_lasted)) {
            self.note_launch(attempt, &node, false);
        }
        if let Some(faults) = self.jobs.get_mut(&id).and_then(|job| job.launch_faults.as_mut()) {
            faults.expire(Instant::now());
        }
        self.update_avoidance(id);
    }

    /// Has the task pause, if it is to run again. `setbacks` counts those that were no failures.
    pub(super) fn back_off(&mut self, job: JobId, attempt: &AttemptRecord, setbacks: u32) {
        let details = &attempt.details;
        let (count, failed_on) = match details.state {
            _ if attempt.fate != Some(StoredFate(Fate::Waiting)) => return,
            AttemptState::Failed | AttemptState::TimedOut => {
                (attempt.failures, Some(&*details.node))
            }
            AttemptState::Lost if setbacks > 0 => (setbacks.min(MOST_BLAMELESS_PAUSES), None),
            _ => return,
        };
        // From its start, since a task that ran for long is in no tight loop.
        let until = details.started + pause(count);
        self.inform(Input::BackOff { job, task: details.task, until, failed_on });
    }

    fn update_avoidance(&mut self, job: JobId) {
        let live = self.jobs.get(&job).filter(|job| !job.record.summary.state.is_final());
        let Some(faults) = live.and_then(|job| job.launch_faults.as_ref()) else { return };
        let nodes = faults.avoided();
        if let Some(expiry) = faults.next_expiry() {
            self.alarms.insert((expiry, Alarm::Job(job)));
        }
        // The other nodes may have gone meanwhile, and then any will do.
        if self.input(Input::Avoid { job, nodes }).is_err() {
            self.inform(Input::Avoid { job, nodes: Vec::new() });
        }
    }

    /// Whether another task of the job is known to have started.
    fn is_proven(&self, id: AttemptId) -> bool {
        let mut others = self.attempts_from(id.job, 0).take(ATTEMPTS_LOOKED_AT);
        self.jobs.get(&id.job).is_some_and(|job| job.has_launched)
            || others.any(|(other, record)| *other != id && self.has_lasted(record))
    }

    fn has_lasted(&self, attempt: &AttemptRecord) -> bool {
        self.now - attempt.details.started >= LAUNCH_TIME
    }

    fn attempts_from(
        &self,
        job: JobId,
        task: u32,
    ) -> impl Iterator<Item = (&AttemptId, &AttemptRecord)> {
        let last = AttemptId { job, task: u32::MAX, attempt: u32::MAX };
        self.attempts.range(AttemptId { job, task, attempt: 0 }..=last)
    }
}
