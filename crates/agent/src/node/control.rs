//! Orders about an attempt that is to run on, and questions about users.

use allot_model::{AttemptId, Audience, Name, Signal, Span};

use super::Node;
use crate::keeper::message::Command;
use crate::task;

impl Node {
    /// One that has yet to get its slot has no process to signal.
    pub(crate) fn signal(&self, attempt: AttemptId, signal: Signal, audience: Option<Audience>) {
        if let Some(slot) = self.slot_of(attempt) {
            self.command(slot, Command::Signal { attempt, signal, audience });
        }
    }

    pub(crate) fn limit(&mut self, attempt: AttemptId, time_limit: Span) {
        if let Some(slot) = self.slot_of(attempt) {
            self.command(slot, Command::Limit { attempt, time_limit });
        } else if let Some((start, _)) =
            self.waiting.iter_mut().find(|(it, _)| it.attempt == attempt)
        {
            start.time_limit = Some(time_limit);
        }
    }

    pub(crate) fn fault_of_user(&self, user: Name) -> impl Future<Output = Option<String>> + use<> {
        task::fault_of_user(self.settings.clone(), user)
    }

    pub(super) fn slot_of(&self, attempt: AttemptId) -> Option<u32> {
        self.attempts.get(&attempt)?.slot
    }
}
