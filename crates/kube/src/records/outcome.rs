//! How a pod has ended, by its last status and by what the scheduler did to it.

use allot_model::api::AttemptState;

use crate::object::{Finish, Pod};

/// A shell's status for a command past its time limit.
const TIMED_OUT: i32 = 124;

#[derive(Debug, Clone)]
pub(crate) struct Outcome {
    pub(super) state: AttemptState,
    pub(super) exit_code: Option<i32>,
    /// Absent for a success.
    pub(super) cause: Option<String>,
    /// It is lost because the scheduler has deleted it.
    pub(super) stopped: bool,
}

/// Why the scheduler itself has deleted a pod.
pub(crate) struct Removed<'a> {
    pub(crate) is_past_time_limit: bool,
    pub(crate) message: &'a str,
}

impl Outcome {
    /// `last` has finished, or is gone.
    pub(crate) fn of(last: &Pod, removed: Option<Removed<'_>>) -> Self {
        let (finish, disruption) = match last.ending.as_deref() {
            Some(ending) => (ending.finish.as_ref(), ending.disruption.as_deref()),
            None => (None, None),
        };
        // A pod that is deleted finishes too, with whatever status its program gives on SIGTERM.
        let by_itself = finish.filter(|_| !last.metadata.is_deleted());
        let (state, cause) = match (by_itself, removed, disruption) {
            (Some(Finish { has_succeeded: true, .. }), ..) => (AttemptState::Succeeded, None),
            (None, Some(Removed { is_past_time_limit: true, message }), _) => {
                (AttemptState::TimedOut, Some(message.to_owned()))
            }
            (None, Some(Removed { message, .. }), _) => {
                (AttemptState::Lost, Some(message.to_owned()))
            }
            (.., Some(message)) => (AttemptState::Evicted, Some(format!("evicted: {message}"))),
            (Some(failure), ..) if failure.reason == "DeadlineExceeded" => (
                AttemptState::TimedOut,
                Some("it has run for its activeDeadlineSeconds".to_owned()),
            ),
            (Some(failure), ..) => (AttemptState::Failed, Some(describe(failure))),
            (None, None, None) => (AttemptState::Cancelled, Some("it was deleted".to_owned())),
        };
        let exit_code = finish.and_then(|finish| finish.exit_code);
        Self { state, exit_code, cause, stopped: state == AttemptState::Lost }
    }

    /// Of a pod that a new list lacks.
    pub(crate) fn unseen() -> Self {
        let cause = "it went while the watch of pods was cut off, so its end was not seen";
        Self {
            state: AttemptState::Lost,
            exit_code: None,
            cause: Some(cause.to_owned()),
            stopped: false,
        }
    }

    /// For a job that fails by this.
    pub(super) fn exit_status(&self) -> i32 {
        match self.state {
            AttemptState::TimedOut => TIMED_OUT,
            _ => self.exit_code.filter(|code| *code != 0).unwrap_or(1),
        }
    }
}

fn describe(Finish { exit_code, reason, message, .. }: &Finish) -> String {
    // The kubelet gives `Error` to every container that has no better reason.
    let told = [reason, message].into_iter().filter(|text| !["", "Error"].contains(&text.as_str()));
    let told = Vec::from_iter(told.cloned()).join(": ");
    match (exit_code, told.is_empty()) {
        (Some(code), true) => format!("exited with status {code}"),
        (Some(code), false) => format!("exited with status {code} ({told})"),
        (None, true) => "its status gives no cause".to_owned(),
        (None, false) => told,
    }
}
