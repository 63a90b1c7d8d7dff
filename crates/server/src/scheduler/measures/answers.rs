//! What clients ask of the scheduler about measures.

use std::collections::BTreeMap;
use std::ops::Range;

use allot_api::QueueReading;
use allot_model::api::{Attempt, Measured};
use allot_model::{AttemptId, JobId, Name, Span, Time};
use allot_store::{MeasuredUse, Peaks, Series};

use crate::measures::Unsaved;
use crate::scheduler::Scheduler;

/// So many attempts are looked at in one step on the scheduler's thread.
const ATTEMPTS_PER_SCAN: usize = 4096;

impl Scheduler {
    pub(crate) fn measured(&self, job: JobId) -> Option<Measured> {
        self.present.of_job(job)
    }

    pub(crate) fn with_measures(&self, job: JobId, attempt: Attempt) -> Attempt {
        self.present.fill_in(job, attempt)
    }

    pub(crate) fn queue_measures(&self) -> Vec<QueueReading> {
        self.present.of_accounts()
    }

    /// Of its attempts that have ended and of those that run. `None` once the job has settled.
    pub(crate) fn peaks(&self, job: JobId) -> Option<Peaks> {
        let mut peaks = self.jobs.get(&job)?.record.peaks.as_deref().copied().unwrap_or_default();
        let measured_milliseconds = self.diary.running_milliseconds(job);
        peaks.include(Peaks { measured_milliseconds, ..Peaks::default() });
        Some(peaks)
    }

    /// The series of a job or a task that still grows, up to now.
    pub(crate) fn growing_series(&self, job: JobId, task: Option<u32>) -> Option<Series> {
        let (series, shown) = match task {
            None => (self.diary.series_of_job(job)?, self.present.of_job(job)),
            Some(task) => {
                let (id, _) = self.running_from(job, task).next().filter(|it| it.0.task == task)?;
                (self.diary.series_of_attempt(*id)?, self.present.of_attempt(*id))
            }
        };
        let mut series = series.clone();
        // Counting this millisecond too gives a look that has just come its point.
        series.extend(self.now + Span::from_milliseconds(1), shown);
        Some(series)
    }

    /// What the stored hours of a period lack, for some of the attempts after `after`.
    pub(crate) fn unsaved_use(&self, period: Range<Time>, after: Option<AttemptId>) -> Unsaved {
        let mut by_user = BTreeMap::<(Name, Name), MeasuredUse>::new();
        let seen = Vec::from_iter(self.diary.unsaved_after(after).take(ATTEMPTS_PER_SCAN));
        for (id, stretch) in &seen {
            if let Some((holding, stretch)) = self.holding(*id).zip(*stretch) {
                *by_user.entry((holding.queue, holding.user)).or_default() +=
                    stretch.within(period.clone());
            }
        }
        Unsaved { by_user, last: seen.get(ATTEMPTS_PER_SCAN - 1).map(|(id, _)| *id) }
    }
}
