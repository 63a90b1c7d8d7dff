//! Takes in how running attempts fare, and what they use.

use allot_model::AttemptId;
use allot_model::protocol::{Printed, Report};

use super::Node;
use crate::keeper::message::Command;
use crate::measure::{Findings, Tally};
use crate::task::Condition;

impl Node {
    /// Returns whether the server must hear of the slots again.
    pub(super) fn note_condition(
        &mut self,
        attempt: AttemptId,
        condition: Condition,
        tally: Tally,
    ) -> bool {
        let Some(held) = self.attempts.get_mut(&attempt) else { return false };
        self.meter.follow(attempt, condition.site.map(|site| *site), tally);
        if condition.has_begun && !std::mem::replace(&mut held.has_begun, true) {
            self.news.push(Report::Began(attempt));
        }
        if condition.log_fault.is_some() {
            held.life.send_replace(Some(Printed { bytes: 0, fault: condition.log_fault }));
            self.fitness.doubt();
        }
        std::mem::replace(&mut held.lingers, condition.lingers) != condition.lingers
    }

    pub(super) fn note_findings(&mut self, Findings { measures, for_keepers }: Findings) {
        for (attempt, tally) in for_keepers {
            if let Some(slot) = self.slot_of(attempt) {
                self.command(slot, Command::Remember { attempt, tally });
            }
        }
        if let Some(measures) = measures {
            // Older measures would pile up while there is no server.
            self.news.retain(|report| !matches!(report, Report::Measures(_)));
            self.news.push(Report::Measures(measures));
        }
    }
}
