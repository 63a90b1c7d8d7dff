//! Tells each pod that is not bound why, in its `PodScheduled` condition and in an Event.

use std::collections::HashMap;
use std::time::Duration;

use allot_engine::Prospect;
use allot_model::{JobId, ReasonCode, Span, Time};
use backon::{BackoffBuilder, ExponentialBuilder};

use super::pods::State;
use super::protection::Protection;
use super::{Scheduler, Timer};
use crate::names::PodId;
use crate::object::Condition;
use crate::rules::Readiness;
use crate::write::{Action, Event};

pub(super) const UNSCHEDULABLE: &str = "Unschedulable";
const LONGEST_GAP: Duration = Duration::from_secs(64);
/// A pod's reason is looked at within a second, and then ever less often, until the gap is the longest.
const GAPS: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(1)).with_max_times(6);
/// For this long, a reason whose figures alone have changed is not written again, nor is an Event.
const QUIET: Span = Span::from_seconds(300);
/// Each explanation walks all nodes, so a step makes only a few.
const EXPLANATIONS_PER_STEP: usize = 32;
/// The API server refuses an Event's note beyond this.
pub(super) const MAX_MESSAGE: usize = 1024;

/// Why a pod is kept from the engine.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Obstacle {
    pub(super) reason: ObstacleReason,
    pub(super) message: String,
}

/// A variant's name is written as the `reason` of the pod's condition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ObstacleReason {
    SchedulingGated,
    WaitingForGang,
    WaitingForVolumes,
    WaitingForDevices,
    Rejected,
    Unsupported,
    SchedulerError,
}

#[derive(Debug, Default)]
pub(super) struct Reporting {
    due: Option<Time>,
    /// How often the reason has been looked at since there was news of the pod.
    looks: usize,
    is_writing: bool,
    /// When the engine's reason was last written, and its code.
    written: Option<(Time, ReasonCode)>,
    last_event: Option<Time>,
}

/// With the engine's code, if the reason is the engine's.
type Explained = (Condition, Option<ReasonCode>);

/// Why a job waits, in the engine's words. Jobs that wait alike share one.
struct Cause {
    code: ReasonCode,
    message: String,
    funnel: Option<String>,
    protection: Option<Protection>,
}

impl Obstacle {
    pub(super) fn new(reason: ObstacleReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// `what` is worded to follow "it requires".
    pub(super) fn unsupported(what: &str) -> Self {
        let message = format!("it requires {what}, which allot does not implement");
        Self::new(ObstacleReason::Unsupported, message)
    }

    fn explained(self) -> Explained {
        (Condition { reason: format!("{:?}", self.reason).into(), message: self.message }, None)
    }
}

impl Scheduler {
    pub(super) fn report_soon(&mut self, id: PodId) {
        self.plan_report(id, 0);
    }

    /// At a whole second, so that pods that wait alike share one explanation.
    fn plan_report(&mut self, id: PodId, looks: usize) {
        let Some(tracked) = self.pods.get_mut(&id) else { return };
        let seconds = GAPS.build().nth(looks).unwrap_or(LONGEST_GAP).as_secs();
        let at = Time::from_milliseconds((self.now.milliseconds() / 1000 + seconds) * 1000);
        let reporting = &mut tracked.reporting;
        if reporting.due.is_none_or(|due| at < due) {
            if let Some(later) = reporting.due.replace(at) {
                self.timers.remove(&(later, Timer::Report(id)));
            }
            reporting.looks = looks;
            self.timers.insert((at, Timer::Report(id)));
        }
    }

    pub(super) fn report(&mut self) {
        let (mut by_likeness, mut by_job) = (HashMap::new(), HashMap::new());
        while by_likeness.len() < EXPLANATIONS_PER_STEP
            && let Some(id) = self.agenda.reports.pop_first()
        {
            let Some(tracked) = self.pods.get_mut(&id) else { continue };
            tracked.reporting.due = None;
            if tracked.pod.node.is_some()
                || tracked.pod.metadata.is_deleted()
                || tracked.pod.is_gated
            {
                continue;
            }
            let (looks, last_error) = (tracked.reporting.looks, tracked.last_error.clone());
            let explained = match tracked.state.clone() {
                State::Blocked(obstacle) => Some(obstacle.explained()),
                State::Waiting(job) => {
                    let its = &self.jobs[&job];
                    let likeness = (its.likeness, (!its.claims.is_empty()).then_some(job));
                    let cause = by_likeness.entry(likeness).or_insert_with(|| self.cause(job));
                    let explain = || Some(self.explain(job, cause.as_ref()?));
                    by_job.entry(job).or_insert_with(explain).clone()
                }
                State::Seated { job, task, .. } => {
                    let error = last_error
                        .map(|message| Obstacle::new(ObstacleReason::SchedulerError, message));
                    error
                        .or_else(|| self.awaited_devices(id))
                        .or_else(|| self.awaited_volume(id, job, task))
                        .map(Obstacle::explained)
                }
                State::New => Some(self.without_a_place(id).explained()),
                State::Foreign => None,
            };
            if let Some(explained) = explained {
                self.write_report(id, explained);
            }
            self.plan_report(id, looks + 1);
        }
    }

    /// For a pending pod that is neither in the engine nor kept from it. Unless it is being removed
    /// that is a fault of allot's, so it is decided on again.
    fn without_a_place(&mut self, id: PodId) -> Obstacle {
        let message = match &self.pods[&id].removal {
            Some(removal) => format!("it is being removed: {}", removal.event.message),
            None => {
                tracing::error!("has lost track of pod {}", self.pods[&id].pod.metadata.key());
                self.release(id);
                "allot had lost track of it, and tries again".to_owned()
            }
        };
        Obstacle::new(ObstacleReason::SchedulerError, message)
    }

    fn awaited_volume(&self, id: PodId, job: JobId, task: usize) -> Option<Obstacle> {
        let node = &self.jobs[&job].seats[task].node;
        let Readiness::Wait(claim) = self.readiness(id, node) else { return None };
        let message = format!("it has room on {node}, and waits for the volume of claim {claim}");
        Some(Obstacle::new(ObstacleReason::WaitingForVolumes, message))
    }

    fn cause(&mut self, job: JobId) -> Option<Cause> {
        let why = self.engine.why(self.now, job)?;
        let code = why.reasons.first()?.code;
        let message = Vec::from_iter(why.reasons.into_iter().map(|one| one.message)).join("; ");
        let funnel = why.funnel.filter(|funnel| !message.contains(funnel));
        Some(Cause { code, message, funnel, protection: self.protection(job) })
    }

    /// Autoscalers add nodes for the reason `Unschedulable`, so it is given only where more nodes
    /// would help.
    fn explain(&mut self, job: JobId, cause: &Cause) -> Explained {
        let Cause { code, message, funnel, protection } = cause;
        let (reason, mut message) = match code {
            ReasonCode::WaitingForEviction => ("WaitingForEviction", message.clone()),
            ReasonCode::LocalityWait => ("WaitingForPreferredNode", message.clone()),
            _ => match (self.ask_for_nodes(job), funnel) {
                (Prospect::Limited, _) => ("QueueLimit", message.clone()),
                (Prospect::Outnumbered(limit), _) => ("QueueLimit", format!("{limit}; {message}")),
                _ if *code == ReasonCode::Window => ("WaitingForWindow", message.clone()),
                (Prospect::NodesToRaiseMax, _) => {
                    (UNSCHEDULABLE, format!("{message}; more nodes would raise that max"))
                }
                (Prospect::Nodes, Some(funnel)) => (UNSCHEDULABLE, format!("{message} ({funnel})")),
                (Prospect::Nodes, None) => (UNSCHEDULABLE, message.clone()),
            },
        };
        if let Some(protection) = protection {
            let protected = protection.reason(self.jobs[&job].forces_from).message;
            message = format!("{protected}; {message}");
        }
        if reason == UNSCHEDULABLE {
            self.want_placeholders(job);
        } else {
            self.asking.withdraw(job, &self.jobs[&job]);
            self.drop_placeholders(job);
        }
        // A protection that comes or goes is a new cause, and is written at once.
        let code = if protection.is_some() { ReasonCode::Constraint } else { *code };
        (Condition { reason: reason.into(), message }, Some(code))
    }

    fn write_report(&mut self, id: PodId, (mut condition, code): Explained) {
        condition.message.truncate(condition.message.floor_char_boundary(MAX_MESSAGE));
        let Some(tracked) = self.pods.get_mut(&id) else { return };
        let (shown, reporting) = (tracked.pod.condition.as_ref(), &mut tracked.reporting);
        let has_new_reason = shown.is_none_or(|shown| shown.reason != condition.reason);
        let is_recent = |at: Time| self.now < at + QUIET;
        let has_only_new_figures = !has_new_reason
            && reporting
                .written
                .is_some_and(|(at, written)| is_recent(at) && code == Some(written));
        if reporting.is_writing || shown == Some(&condition) || has_only_new_figures {
            return;
        }
        let is_event_due = has_new_reason || !reporting.last_event.is_some_and(is_recent);
        let event = is_event_due.then(|| Event {
            is_warning: true,
            reason: "FailedScheduling",
            message: condition.message.clone(),
        });
        if is_event_due {
            reporting.last_event = Some(self.now);
        }
        (reporting.is_writing, reporting.written) = (true, code.map(|code| (self.now, code)));
        let is_first = shown.is_none();
        self.write(id, Action::Report { condition, is_first }, event);
    }

    pub(super) fn hear_of_report(&mut self, id: PodId, written: Option<Condition>) {
        let Some(tracked) = self.pods.get_mut(&id) else { return };
        tracked.reporting.is_writing = false;
        match written {
            Some(condition) => tracked.pod.condition = Some(condition),
            None => tracked.reporting.written = None,
        }
    }
}
