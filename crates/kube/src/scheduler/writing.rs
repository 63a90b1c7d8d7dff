//! Each pod's next write, and what follows from its outcome.

use std::time::Duration;

use allot_model::Span;
use backon::{BackoffBuilder, ExponentialBuilder};

use super::pods::State;
use super::{Scheduler, Timer};
use crate::names::PodId;
use crate::write::{Action, Event, Refusal, Target, Write};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// After each failed write in a row, until the longest is reached.
const PAUSES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(500)).with_max_times(5);

/// The write that ends a pod, and the Event that says why.
pub(super) struct Removal {
    pub(super) action: Action,
    pub(super) event: Event,
    pub(super) is_done: bool,
    /// A disruption budget has refused its eviction, and it is deleted instead.
    pub(super) overrules_budget: bool,
}

impl Scheduler {
    pub(super) fn plan_removal(
        &mut self,
        id: PodId,
        action: Action,
        reason: &'static str,
        message: String,
    ) {
        if !self.pods[&id].is_going() {
            let event = Event { is_warning: true, reason, message };
            let removal =
                Box::new(Removal { action, event, is_done: false, overrules_budget: false });
            self.change_pod(id, |tracked| tracked.removal = Some(removal));
        }
    }

    pub(super) fn write(&mut self, pod: PodId, action: Action, event: Option<Event>) {
        let target = Target::of(&self.pods[&pod].pod.metadata);
        self.writes.push(Write { pod, target, action, event });
    }

    pub(super) fn write_next(&mut self, id: PodId) {
        let tracked = &self.pods[&id];
        if tracked.is_writing
            || tracked.pod.metadata.is_deleted()
            || self.now < tracked.backs_off_until
        {
            return;
        }
        let action = match (tracked.removal.as_deref(), &tracked.state) {
            (Some(Removal { is_done: true, .. }), _) => None,
            // Its binding has failed, so it only has to give up its seat, if it still has one.
            (Some(Removal { action, .. }), state)
                if !tracked.may_be_bound() && !matches!(action, Action::Fail { .. }) =>
            {
                if let State::Seated { job, task, .. } = *state {
                    self.clear_seat(job, task);
                }
                return self.change_pod(id, |tracked| tracked.removal = None);
            }
            (Some(removal), _) => {
                let (planned, next) = (removal.action.clone(), removal.next_action());
                let is_due = match planned {
                    Action::Evict { claimant, .. } => self.is_time_to_evict(id, &claimant),
                    _ => true,
                };
                is_due.then_some(next)
            }
            (None, &State::Seated { job, task, .. }) if tracked.pod.node.is_none() => {
                self.toward_binding(id, job, task)
            }
            (None, &State::Seated { job, .. }) => self.toward_true_mark(id, job),
            (None, State::Waiting(_) | State::Blocked(_)) => {
                let differs = tracked.nomination != tracked.pod.nominated;
                differs.then(|| Action::Nominate(tracked.nomination.clone()))
            }
            _ => None,
        };
        if let Some(action) = action {
            self.pods.entry(id).and_modify(|tracked| tracked.is_writing = true);
            let event = self.event_for(id, &action);
            self.write(id, action, event);
        }
    }

    fn event_for(&self, id: PodId, action: &Action) -> Option<Event> {
        let tracked = &self.pods[&id];
        match action {
            Action::Bind { node, .. } => self.settings.scheduled_events.then(|| Event {
                is_warning: false,
                reason: "Scheduled",
                message: format!("Successfully assigned {} to {node}", tracked.pod.metadata.key()),
            }),
            _ => tracked.removal.as_ref().map(|removal| removal.event.clone()),
        }
    }

    pub(super) fn hear_of_write(&mut self, write: Write, outcome: Result<(), Refusal>) {
        let Write { pod: id, action, .. } = write;
        if let Action::Report { condition, .. } = action {
            self.hear_of_report(id, outcome.is_ok().then_some(condition));
        } else if let Action::ChangeClaim { claim, .. } = action {
            self.hear_of_claim_change(&claim.key(), outcome);
        } else if self.pods.contains_key(&id) {
            self.change_pod(id, |tracked| tracked.is_writing = false);
            match outcome {
                Ok(()) => self.hear_of_success(id, action),
                Err(refusal) => self.hear_of_refusal(id, &action, refusal),
            }
        }
    }

    fn hear_of_success(&mut self, id: PodId, action: Action) {
        self.change_pod(id, |its| (its.failures, its.last_error) = (0, None));
        match action {
            Action::Bind { ref node, .. } if self.pods[&id].pod.node.is_none() => {
                let mut pod = self.pods[&id].pod.clone();
                (pod.node, pod.scheduled) = (Some(node.clone()), Some(self.now));
                pod.metadata.annotations.extend(action.annotations());
                self.put_pod(pod);
            }
            Action::MarkTrial(on_trial) => self.hear_of_mark(id, Some(on_trial)),
            Action::Nominate(node) => {
                self.change_pod(id, |tracked| tracked.pod.nominated = node);
                if let State::Waiting(job) = self.pods[&id].state {
                    self.agenda.jobs.insert(job);
                }
            }
            Action::SelectNode { claim, .. } | Action::KeepVolume { claim, .. } => {
                self.rules.lock().storage.note_written(&claim.key());
            }
            Action::Evict { .. }
            | Action::Delete
            | Action::Disrupt { .. }
            | Action::Fail { .. } => {
                let removal = self.pods.get_mut(&id).and_then(|tracked| tracked.removal.as_mut());
                if let Some(removal) = removal {
                    removal.is_done = true;
                }
            }
            _ => {}
        }
    }

    fn hear_of_refusal(&mut self, id: PodId, action: &Action, refusal: Refusal) {
        let Refusal { is_final, ref message } = refusal;
        tracing::warn!(
            "cannot {} {}: {message:?}",
            action.verb(),
            self.pods[&id].pod.metadata.key()
        );
        match action {
            Action::Evict { .. } | Action::Disrupt { grace: Some(_), .. } if is_final => {
                self.overrule_or_spare(id, &refusal);
            }
            Action::Bind { .. } | Action::SelectNode { .. } | Action::KeepVolume { .. } => {
                self.note_failure(id, Some(format!("cannot {} it: {message}", action.verb())));
                let is_in_doubt = !is_final && matches!(action, Action::Bind { .. });
                self.change_pod(id, |tracked| tracked.is_in_doubt = is_in_doubt);
                if let State::Seated { job, task, .. } = self.pods[&id].state
                    && is_final
                    && self.pods[&id].pod.node.is_none()
                    && !self.jobs[&job].seats[task].is_due
                {
                    self.release(id);
                }
            }
            Action::MarkTrial(_) => self.hear_of_mark(id, None),
            _ => self.note_failure(id, None),
        }
    }

    pub(super) fn note_failure(&mut self, id: PodId, last_error: Option<String>) {
        let pause = PAUSES.build().nth(self.pods[&id].failures as usize).unwrap_or(LONGEST_PAUSE);
        self.back_off(id, Span::from_milliseconds(pause.as_millis() as u64));
        self.change_pod(id, |its| (its.failures, its.last_error) = (its.failures + 1, last_error));
        self.report_soon(id);
    }

    pub(super) fn back_off(&mut self, id: PodId, span: Span) {
        let until = self.now + span;
        self.change_pod(id, |tracked| tracked.backs_off_until = until);
        self.timers.insert((until, Timer::Pod(id)));
    }
}
