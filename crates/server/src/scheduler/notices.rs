//! Writes down what jobs have asked to be told, in the same commit as the thing itself.

use allot_model::{JobId, Milestone, Span, Time};
use allot_store::Notice;

use super::Scheduler;

/// A large array may lose thousands of tasks in one moment, and that is one piece of news.
const EVICTION_PAUSE: Span = Span::from_seconds(60);

impl Scheduler {
    /// Notices are stored only after this call, since without a notifier they would pile up.
    pub(crate) fn expect_notifier(&mut self) {
        self.has_notifier = true;
    }

    pub(crate) fn forget_notice(&mut self, number: u64) {
        self.round.changes.delivered.push(number);
    }

    pub(super) fn notify(&mut self, id: JobId, event: Milestone) {
        self.notify_with(id, event, None);
    }

    /// `message` takes the place of the job's own.
    pub(super) fn notify_with(&mut self, id: JobId, event: Milestone, message: Option<String>) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let Some(wishes) = job.wishes.as_mut().filter(|it| it.milestones.contains(&event)) else {
            return;
        };
        let is_repeat = event == Milestone::Evicted && self.now < wishes.quiet_until;
        if !self.has_notifier || is_repeat {
            return;
        } else if event == Milestone::Evicted {
            wishes.quiet_until = self.now + EVICTION_PAUSE;
        }
        let (summary, changes) = (&job.record.summary, &mut self.round.changes);
        changes.counters.last_notice += 1;
        changes.notices.push(Notice {
            sequence: changes.counters.last_notice,
            time: self.now,
            event,
            id,
            job: summary.name.clone(),
            user: summary.user.clone(),
            queue: summary.queue.clone(),
            exit_status: summary.exit_status,
            message: message.or_else(|| summary.message.clone()),
        });
    }
}

/// What one job wants to hear of.
pub(super) struct Wishes {
    milestones: Vec<Milestone>,
    quiet_until: Time,
}

impl Wishes {
    pub(super) fn of(milestones: &[Milestone]) -> Option<Box<Self>> {
        let wishes = || Self { milestones: milestones.to_vec(), quiet_until: Time::ZERO };
        (!milestones.is_empty()).then(|| Box::new(wishes()))
    }
}
