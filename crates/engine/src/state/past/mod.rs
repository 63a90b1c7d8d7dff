//! What queues and users have had so far. It is kept by their names, since a queue that is made on
//! demand goes with its last job, and what it has had must not go with it.

mod recent;
mod run_times;
mod spending;
mod unsaved;

use allot_model::{PastFigures, PastUse, Time};

pub(crate) use self::recent::Recent;
use self::run_times::RunTimes;
pub(crate) use self::spending::Spending;

#[derive(Debug, Clone, Default)]
pub(crate) struct Past {
    pub(crate) recent: Recent,
    pub(crate) spending: Spending,
    pub(crate) run_times: RunTimes,
}

impl Past {
    pub(crate) fn all(&self, now: Time) -> Vec<PastUse> {
        self.recent.all(now).chain(self.spending.all(now)).collect()
    }

    pub(crate) fn take_unsaved(&mut self, now: Time) -> Vec<PastUse> {
        [self.recent.take_unsaved(now), self.spending.take_unsaved(now)].concat()
    }

    pub(crate) fn has_unsaved(&self) -> bool {
        self.recent.has_unsaved() || self.spending.has_unsaved()
    }

    pub(crate) fn recall(&mut self, PastUse { queue, user, time, figures }: &PastUse, now: Time) {
        let time = now.min(*time);
        match figures {
            PastFigures::Recent { partition, mean, share } => {
                let whose = (queue.clone(), user.clone(), partition.clone());
                self.recent.recall(whose, (*mean, *share, time), now);
            }
            PastFigures::Spent { cpu, gpu } => {
                self.spending.recall((queue, user.as_ref()), [*cpu, *gpu], time);
            }
        }
    }
}
