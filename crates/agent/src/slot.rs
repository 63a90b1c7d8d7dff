//! One slot, as the node sees it.

mod client;
mod prepare;

use std::sync::Arc;

use allot_model::protocol::Ended;
use allot_model::{AttemptId, Span};
use tokio::sync::mpsc::UnboundedSender;

pub(crate) use self::client::Client;
pub(crate) use self::prepare::Preparer;
use crate::cri::Sandbox;
use crate::grant::Grant;
use crate::keeper::message::Command;
use crate::measure::Tally;
use crate::task::Condition;

pub(crate) struct Slot {
    pub(crate) state: State,
    /// An adopted attempt can be in a slot that has not been prepared.
    pub(crate) attempt: Option<AttemptId>,
    /// Why no keeper can be started.
    pub(crate) keeper_failure: Option<String>,
    pub(crate) keeper: UnboundedSender<Command>,
}

pub(crate) enum State {
    /// An earlier agent used it, and its keeper has yet to say what is there.
    Unknown,
    Unprepared,
    Preparing {
        last_failure: Option<String>,
    },
    Ready(Option<Arc<Sandbox>>),
}

/// What a slot's preparation or keeper tells the node.
pub(crate) enum Event {
    /// With the time that its last try took.
    Prepared(Option<Arc<Sandbox>>, Span),
    /// It will be tried again.
    NotPrepared(String),
    /// A keeper answers. The ends that it held came just before this.
    Reached {
        running: Option<AttemptId>,
        grant: Grant,
        has_followers: bool,
    },
    /// No keeper can be started. It will be tried again.
    Unreachable(String),
    /// With what its keeper remembers of the looks at it.
    Condition(AttemptId, Condition, Tally),
    Returned(AttemptId),
    Ended(Ended),
}

#[derive(Clone)]
pub(crate) struct Events(pub(crate) UnboundedSender<(u32, Event)>);

impl Slot {
    pub(crate) fn is_free(&self) -> bool {
        matches!(self.state, State::Ready(_))
            && self.keeper_failure.is_none()
            && self.attempt.is_none()
    }

    /// The server takes its running tasks off this count, so a busy slot is always in it.
    pub(crate) fn counts_as_ready(&self) -> bool {
        self.attempt.is_some() || self.is_free()
    }

    pub(crate) fn may_be_busy(&self) -> bool {
        self.attempt.is_some() || matches!(self.state, State::Unknown)
    }

    pub(crate) fn failure(&self) -> Option<&String> {
        match &self.state {
            State::Preparing { last_failure: Some(failure) } => Some(failure),
            _ => self.keeper_failure.as_ref(),
        }
    }

    pub(crate) fn command(&self, command: Command) {
        // The keeper's client lives as long as the node.
        let _ = self.keeper.send(command);
    }
}

impl Events {
    pub(crate) fn emit(&self, slot: u32, event: Event) {
        // The node is gone only when the agent is shutting down.
        let _ = self.0.send((slot, event));
    }
}
