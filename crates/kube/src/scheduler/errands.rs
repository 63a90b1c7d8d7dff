//! Keeps the objects that allot writes for others to read as they should be.
//!
//! Each write follows from what the watch shows. So an object rests after one, until the watch can
//! have caught up, and a write that is repeated all the same does no harm.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::time::Duration;

use allot_model::{Span, Time};
use backon::{BackoffBuilder, ExponentialBuilder};

use super::{Scheduler, Timer};
use crate::write::{Errand, Refusal, Subject};

const LONGEST_REST: Duration = Duration::from_secs(64);
/// The rests between writes while an object needs the same one, until the longest is reached.
const RESTS: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(1)).with_max_times(6);
/// How long a new leader waits before it undoes anything, so that it first learns which of the last
/// leader's writes are still wanted.
const SETTLING: Span = Span::from_seconds(5);

#[derive(Default)]
pub(super) struct Errands {
    to_review: BTreeSet<Subject>,
    /// The last write to each object that has not been seen to be right since.
    latest: BTreeMap<Subject, Attempt>,
    settled: Option<Time>,
    ready: Vec<Errand>,
}

struct Attempt {
    errand: Errand,
    /// How often the same write was made before.
    repeats: usize,
    /// `NEVER` while it is under way.
    rests_until: Time,
}

impl Errands {
    /// Call this when an object has changed, or what it should be.
    pub(super) fn review(&mut self, subject: Subject) {
        self.to_review.insert(subject);
    }
}

impl Scheduler {
    /// Call this after each step.
    pub(crate) fn take_errands(&mut self) -> Vec<Errand> {
        take(&mut self.errands.ready)
    }

    pub(super) fn plan_errands(&mut self) {
        self.errands.settled.get_or_insert(self.now + SETTLING);
        for subject in take(&mut self.errands.to_review) {
            if self.errands.latest.get(&subject).is_some_and(|last| self.now < last.rests_until) {
                continue;
            }
            let request = match &subject {
                Subject::Node(name) => self.toward_node_annotations(name),
                Subject::VolcanoGroup(key) => self.toward_phase(key),
                Subject::Placeholder(name) => self.toward_placeholder(name),
            };
            let last = self.errands.latest.remove(&subject);
            let Some(request) = request else { continue };
            let errand = Errand { subject: subject.clone(), request };
            let repeated = last.filter(|last| last.errand == errand);
            let repeats = repeated.map_or(0, |last| last.repeats + 1);
            self.errands.ready.push(errand.clone());
            let attempt = Attempt { errand, repeats, rests_until: Time::NEVER };
            self.errands.latest.insert(subject, attempt);
        }
    }

    /// Whether what seems no longer wanted may be undone. If not, it is reviewed again when it may.
    pub(super) fn may_undo(&mut self, subject: Subject) -> bool {
        self.has_come(self.errands.settled.unwrap_or(self.now), Timer::Errand(subject))
    }

    pub(super) fn hear_of_errand(&mut self, subject: Subject, outcome: Result<(), Refusal>) {
        if let Err(Refusal { message, .. }) = outcome {
            tracing::warn!("cannot {}: {message:?}", subject.purpose());
        }
        if let Some(attempt) = self.errands.latest.get_mut(&subject) {
            let rest = RESTS.build().nth(attempt.repeats).unwrap_or(LONGEST_REST);
            attempt.rests_until = self.now + Span::from_seconds(rest.as_secs());
            self.timers.insert((attempt.rests_until, Timer::Errand(subject)));
        }
    }
}
