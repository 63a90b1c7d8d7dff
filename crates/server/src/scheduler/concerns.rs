//! Faults of the server's own. Each is logged, counted, and shown until the term ends.

use allot_model::api::{Concern, ConcernCode};
use allot_store::{Damage, Subject};

use super::{Observation, Scheduler};

const MOST_KEPT: usize = 100;
/// The user of the server's own lines in the audit list. They have the token 0, which no real token
/// is.
const THE_SERVER: &str = "allot";

impl Scheduler {
    pub(crate) fn concerns(&self) -> Vec<Concern> {
        self.concerns.clone()
    }

    /// The server goes on, since one job's fault must not stop all others. A restart mends it.
    pub(super) fn disagree(&mut self, about: String) {
        tracing::error!(about, "the server and its engine disagree, which is a bug");
        self.round.observations.push(Observation::Disagreement);
        let message =
            format!("the server disagrees with its engine, and should be restarted: {about}");
        self.raise(Concern::new(ConcernCode::JobCannotStart, message));
    }

    pub(super) fn set_aside(&mut self, damage: Damage) {
        let Damage { subject, cause } = &damage;
        // The first release's clients read no other codes.
        let (code, node, job) = match subject {
            Subject::Node(name) => (ConcernCode::NodeProblem, Some(name.clone()), None),
            Subject::Job(job) | Subject::Launch(job) => {
                (ConcernCode::JobCannotStart, None, Some(*job))
            }
            Subject::Attempt(attempt) => (ConcernCode::JobCannotStart, None, Some(attempt.job)),
            Subject::Counters
            | Subject::Config
            | Subject::Token(_)
            | Subject::Window(..)
            | Subject::Past(_) => (ConcernCode::JobCannotStart, None, None),
        };
        let consequence = match subject {
            Subject::Counters => "they are counted anew",
            Subject::Config => "no job is accepted until another is applied",
            Subject::Token(_) => "it no longer works",
            Subject::Window(..) => "it keeps no nodes",
            Subject::Past(_) => "that is counted from zero",
            Subject::Node(_) => "the node drains until it is resumed",
            Subject::Job(_) | Subject::Launch(_) | Subject::Attempt(_) => "the job has failed",
        };
        let message = format!("set aside the record of {subject}, so {consequence}: {cause}");
        tracing::error!(what = message, "a stored record is of no use");
        self.round.observations.push(Observation::RecordSetAside);
        self.note_action(THE_SERVER.into(), 0, message.clone());
        self.raise(Concern { node, job, ..Concern::new(code, message) });
        self.round.changes.set_aside.push(damage);
    }

    fn raise(&mut self, concern: Concern) {
        if self.concerns.len() < MOST_KEPT && !self.concerns.contains(&concern) {
            self.concerns.push(concern);
        }
    }
}
