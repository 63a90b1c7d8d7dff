//! What follows an attempt that went wrong: who is blamed, and when and where its task runs again.

use std::time::Duration;

use allot_engine::{Fate, Input, Outcome};
use allot_model::api::AttemptState;
use allot_model::{AttemptId, JobId, Name, Span};
use allot_store::{AttemptRecord, StoredFate};
use backon::{BackoffBuilder, ExponentialBuilder};

use super::launch_faults::{Fault, Verdict};
use super::nodes::Node;
use super::{Alarm, Scheduler};

const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// `with_max_times` ends the series where the longest pause takes over, so `nth` stays cheap.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(LONGEST_PAUSE)
    .with_max_times(10);
/// A task that is lost, or could not start, has done nothing wrong. Its pause doubles only so often.
const MOST_BLAMELESS_PAUSES: u32 = 5;

/// How long a task waits after its `count`th setback.
fn pause(count: u32) -> Span {
    let pause = PAUSES.build().nth(count.saturating_sub(1) as usize).unwrap_or(LONGEST_PAUSE);
    Span::from_milliseconds(pause.as_millis() as u64)
}

impl Scheduler {
    /// What the engine is to make of a failed launch, and how many setbacks the task has had.
    pub(super) fn judge_launch(
        &mut self,
        id: AttemptId,
        fault: Fault,
        is_stopping: bool,
    ) -> (Outcome, u32) {
        // A node that has found a fault in itself is out of use, and needs no more evidence.
        let is_excused =
            fault.looks_like_nodes && self.nodes.get(&fault.node).is_some_and(Node::is_unfit);
        let Some(job) = self.jobs.get_mut(&id.job).filter(|_| !is_excused) else {
            return (Outcome::NeverRan, 1);
        };
        let (task, looks_like_nodes) = (job.task_for_tries(id.task), fault.looks_like_nodes);
        let is_proven = job.launched_on.is_some() || job.record.summary.counts.succeeded > 0;
        // A node where the job has run is worth waiting for, though it takes no work now.
        let is_closed = |node: &Node| node.record.down || node.record.draining;
        let awaited =
            job.launched_on.as_ref().filter(|name| self.nodes.get(*name).is_some_and(is_closed));
        let has_others = |nodes: Vec<Name>| {
            awaited.is_some_and(|node| !nodes.contains(node))
                || self.engine.fits_without(id.job, nodes)
        };
        let (faults, now) = (job.launch_faults.get_or_insert_default(), self.moment);
        let judged = if is_stopping {
            faults.note(fault.node, now, has_others);
            (Outcome::NeverRan, 0)
        } else {
            match faults.judge(task, fault, is_proven, now, has_others) {
                Verdict::TryAgain(tries) => {
                    (Outcome::NeverRan, tries + u32::from(looks_like_nodes))
                }
                Verdict::Fail => (Outcome::Failed, 0),
            }
        };
        self.update_avoidance(id.job);
        judged
    }

    /// The attempt's command has run on the node.
    pub(super) fn note_launch(&mut self, id: AttemptId, name: &Name, has_ended_by_itself: bool) {
        let now = self.moment;
        let (Some(job), Some(node)) = (self.jobs.get_mut(&id.job), self.nodes.get_mut(name)) else {
            return;
        };
        node.health.launched(now);
        // In a gang a start proves nothing, since one task may start every time and another never.
        if job.is_gang && !has_ended_by_itself {
            return;
        }
        job.launched_on = Some(name.clone());
        let task = job.task_for_tries(id.task);
        let Some(faults) = &mut job.launch_faults else { return };
        for fault in faults.clear(task, name) {
            let blamed = self.nodes.get_mut(&fault.node);
            if let Some(until) = blamed.and_then(|node| node.health.blame(id.job, &fault, now)) {
                tracing::warn!(node = &*fault.node, cause = fault.message, "a node is set aside");
                self.alarms.insert((until, Alarm::Node(fault.node.clone())));
                self.offer_slots(&fault.node);
            }
        }
    }

    /// Tells the engine which nodes the job keeps off now. Its alarm calls this when one is due.
    pub(super) fn update_avoidance(&mut self, job: JobId) {
        let live = self.jobs.get_mut(&job).filter(|job| !job.record.summary.state.is_final());
        let Some(faults) = live.and_then(|job| job.launch_faults.as_mut()) else { return };
        faults.expire(self.moment);
        let nodes = faults.avoided();
        if let Some(expiry) = faults.next_expiry() {
            self.alarms.insert((expiry, Alarm::Job(job)));
        }
        self.inform(Input::Avoid { job, nodes });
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
        // The pause counts from the attempt's start, since a task that ran for long is in no tight
        // loop.
        let until = details.started + pause(count);
        self.inform(Input::BackOff { job, task: details.task, until, failed_on });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_doubles_from_half_a_second_to_five_minutes() {
        let pauses = [0, 1, 2, 3, 10, 11, u32::MAX].map(|count| pause(count).milliseconds());
        assert_eq!(pauses, [500, 500, 1000, 2000, 256_000, 300_000, 300_000]);
    }
}
