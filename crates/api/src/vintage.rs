//! Keeps answers readable for the command line of release 0.1.0, which fails on a word that it
//! does not know. Otherwise one user's held job would break another's `allot jobs`.

use std::convert::Infallible;

use allot_model::api::{
    Attempt, Concern, ConcernCode, Explanation, Job, JobSummary, NumberedEvent, Role, Token,
};
use allot_model::{
    ConfigDryRun, DryRun, EventKind, EvictionReason, JobSpec, PlannedEviction, ReasonCode, Why,
};
use axum::extract::FromRequestParts;
use axum::http::header::{ACCEPT, USER_AGENT};
use axum::http::request::Parts;

/// Which release the client that asks is of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Vintage {
    FirstRelease,
    Later,
}

/// An answer that may hold words which release 0.1.0 does not know.
pub(crate) trait Worded {
    fn use_first_words(&mut self);
}

impl Vintage {
    pub(crate) fn suit<T: Worded>(self, mut answer: T) -> T {
        if self == Self::FirstRelease {
            answer.use_first_words();
        }
        answer
    }

    pub(crate) fn can_read(self, NumberedEvent { event, .. }: &NumberedEvent) -> bool {
        use EventKind::*;
        let is_later = matches!(
            event.kind,
            Held { .. }
                | Unheld { .. }
                | Requeued { .. }
                | Signalled { .. }
                | Updated { .. }
                | TasksCancelled { .. }
                | Retried { .. }
        );
        self == Self::Later || !is_later
    }
}

impl<S: Sync> FromRequestParts<S> for Vintage {
    type Rejection = Infallible;

    /// That release accepts anything and does not name itself. Browsers, curl and later releases do.
    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let accepts_all = parts.headers.get(ACCEPT).is_some_and(|kinds| kinds == "*/*");
        let is_first = accepts_all && !parts.headers.contains_key(USER_AGENT);
        Ok(if is_first { Self::FirstRelease } else { Self::Later })
    }
}

impl Worded for ReasonCode {
    fn use_first_words(&mut self) {
        *self = match *self {
            Self::Held | Self::NotBefore => Self::Dependency,
            Self::MaxRunning => Self::MaxRunningJobs,
            Self::Budget | Self::BeyondGuarantee => Self::QueueMax,
            Self::Window => Self::ReservedForOther,
            known => known,
        };
    }
}

impl Worded for EvictionReason {
    fn use_first_words(&mut self) {
        if matches!(self, Self::Backfill | Self::Window) {
            *self = Self::Reclaim;
        }
    }
}

impl Worded for Concern {
    fn use_first_words(&mut self) {
        use ConcernCode::{IdleGpu, IdleReservation, UserBacklog};
        if matches!(self.code, IdleReservation | UserBacklog | IdleGpu) {
            self.code = ConcernCode::LongWait;
        }
    }
}

impl Worded for NumberedEvent {
    fn use_first_words(&mut self) {
        if let EventKind::Evicting { reason, .. } = &mut self.event.kind {
            reason.use_first_words();
        }
    }
}

/// That release has every eviction made by a job and for one of its reasons, so the others are
/// told in the message.
impl Worded for Attempt {
    fn use_first_words(&mut self) {
        let later = self.eviction.take_if(|eviction| {
            matches!(eviction.reason, EvictionReason::Backfill | EvictionReason::Window)
        });
        if let Some(eviction) = later {
            self.message = Some(eviction.remark());
        }
    }
}

impl Worded for PlannedEviction {
    fn use_first_words(&mut self) {
        self.reason.use_first_words();
    }
}

impl Worded for DryRun {
    fn use_first_words(&mut self) {
        self.why.use_first_words();
        self.evictions.use_first_words();
    }
}

impl Worded for ConfigDryRun {
    fn use_first_words(&mut self) {
        self.evictions.use_first_words();
    }
}

impl Worded for Why {
    fn use_first_words(&mut self) {
        self.reasons.iter_mut().for_each(|reason| reason.code.use_first_words());
    }
}

impl Worded for JobSummary {
    fn use_first_words(&mut self) {
        if let Some(reason) = &mut self.reason {
            reason.use_first_words();
        }
    }
}

impl Worded for Explanation {
    fn use_first_words(&mut self) {
        self.why.use_first_words();
        self.evicted.use_first_words();
    }
}

impl Worded for Token {
    fn use_first_words(&mut self) {
        if self.role == Role::Login {
            self.role = Role::Agent;
        }
    }
}

impl<T: Worded> Worded for Vec<T> {
    fn use_first_words(&mut self) {
        self.iter_mut().for_each(Worded::use_first_words);
    }
}

impl Worded for Job {
    fn use_first_words(&mut self) {
        self.summary.use_first_words();
        self.attempts.use_first_words();
        let spec = std::mem::take(&mut self.spec);
        self.spec = JobSpec {
            name: spec.name,
            command: spec.command,
            queue: spec.queue,
            partition: spec.partition,
            tags: spec.tags,
            priority: spec.priority,
            tasks: spec.tasks,
            gang: spec.gang,
            resources: spec.resources,
            groups: spec.groups,
            time_limit: spec.time_limit,
            retries: spec.retries,
            preemptible: spec.preemptible,
            on_disconnect: spec.on_disconnect,
            after: spec.after,
            selector: spec.selector,
            prefer: spec.prefer,
            tolerate: spec.tolerate,
            max_per_node: spec.max_per_node,
            same: spec.same,
            env: spec.env,
            workdir: spec.workdir,
            image: spec.image,
            output: spec.output,
            ..JobSpec::default()
        };
    }
}
