//! What has been measured over time, and when each part of that is to be stored.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use allot_model::api::Measured;
use allot_model::{AttemptId, JobId, Time};
use allot_store::{Series, Stretch, Tally};

use super::look::Look;
use crate::scheduler::Moment;

/// This and `PAUSE_WHEN_BEHIND` bound what a large cluster's measures add to a commit, and to a
/// second.
const ENTRIES_PER_SAVE: usize = 256;
const PAUSE_WHEN_BEHIND: Duration = Duration::from_millis(200);
/// The pause after a save that has caught up. Whatever falls due meanwhile shares a commit.
const PAUSE: Duration = Duration::from_secs(1);

/// An entry with a `due` is in `agenda` under that moment, and no other is.
#[derive(Default)]
pub(in crate::scheduler) struct Diary {
    /// From an attempt's first look in this term, to its end.
    attempts: BTreeMap<AttemptId, Box<AttemptEntry>>,
    /// From the first look at any of a job's attempts, until it has settled.
    jobs: BTreeMap<JobId, Box<JobEntry>>,
    agenda: BTreeSet<(Moment, Key)>,
    paused_until: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Attempt(AttemptId),
    Job(JobId),
}

#[derive(Default)]
struct AttemptEntry {
    tally: Tally,
    /// What the stored hours of use lack, up to `tally`.
    unsaved: Option<Stretch>,
    series: Option<Box<Series>>,
    due: Option<Moment>,
}

struct JobEntry {
    series: Series,
    /// The sum of its entries' `measured_milliseconds`.
    running_milliseconds: u64,
    due: Option<Moment>,
}

/// What is to be stored of an attempt. The tally and the stretch must share a commit.
pub(super) struct Excerpt {
    pub(super) tally: Tally,
    pub(super) stretch: Option<Stretch>,
    pub(super) series: Option<Series>,
}

impl Diary {
    pub(super) fn tally(&self, id: AttemptId) -> Option<Tally> {
        self.attempts.get(&id).map(|entry| entry.tally)
    }

    /// For how long the job's running attempts have been measured, added up.
    pub(super) fn running_milliseconds(&self, job: JobId) -> u64 {
        self.jobs.get(&job).map_or(0, |entry| entry.running_milliseconds)
    }

    pub(super) fn series_of_job(&self, job: JobId) -> Option<&Series> {
        self.jobs.get(&job).map(|entry| &entry.series)
    }

    pub(super) fn series_of_attempt(&self, id: AttemptId) -> Option<&Series> {
        self.attempts.get(&id)?.series.as_deref()
    }

    pub(super) fn unsaved_after(
        &self,
        after: Option<AttemptId>,
    ) -> impl Iterator<Item = (AttemptId, Option<Stretch>)> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.attempts.range((start, Bound::Unbounded)).map(|(id, entry)| (*id, entry.unsaved))
    }

    /// Carries the attempt's series on to `now`, with the figures that were `shown` until then.
    pub(super) fn extend_attempt(&mut self, id: AttemptId, now: Time, shown: Option<Measured>) {
        if let Some(series) = self.attempts.get_mut(&id).and_then(|entry| entry.series.as_mut()) {
            series.extend(now, shown);
        }
    }

    pub(super) fn extend_job(&mut self, job: JobId, now: Time, shown: Option<Measured>) {
        if let Some(entry) = self.jobs.get_mut(&job) {
            entry.series.extend(now, shown);
        }
    }

    /// The look is to be stored by `due`. A job's only task needs no series of its own.
    pub(super) fn note(&mut self, id: AttemptId, look: &Look, is_alone: bool, due: Moment) {
        let new_series = || Series::new(look.tally.time);
        let new_job = || JobEntry { series: new_series(), running_milliseconds: 0, due: None };
        let job = self.jobs.entry(id.job).or_insert_with(|| Box::new(new_job()));
        let attempt = self.attempts.entry(id).or_default();

        let [earlier, now] = [attempt.tally, look.tally].map(|it| it.peaks.measured_milliseconds);
        job.running_milliseconds = (job.running_milliseconds + now).saturating_sub(earlier);
        attempt.tally = look.tally;
        attempt.unsaved =
            Some(attempt.unsaved.map_or(look.stretch, |so_far| so_far.followed_by(look.stretch)));
        if !is_alone {
            attempt.series.get_or_insert_with(|| Box::new(new_series()));
        }
        for (key, own) in [(Key::Attempt(id), &mut attempt.due), (Key::Job(id.job), &mut job.due)] {
            if own.is_none() {
                *own = Some(due);
                self.agenda.insert((due, key));
            }
        }
    }

    pub(super) fn next_save(&self) -> Option<Moment> {
        self.agenda.first().map(|(due, _)| self.paused_until.max(*due))
    }

    /// Some of the entries whose time has come. The caller takes each one's excerpt or series.
    pub(super) fn begin_save(&mut self, now: Moment) -> Vec<Key> {
        if self.next_save().is_none_or(|next| now < next) {
            return Vec::new();
        }
        let due = self.agenda.iter().take_while(|(due, _)| *due <= now);
        let keys = Vec::from_iter(due.take(ENTRIES_PER_SAVE).map(|(_, key)| *key));
        let is_behind = keys.len() == ENTRIES_PER_SAVE;
        self.paused_until = now + if is_behind { PAUSE_WHEN_BEHIND } else { PAUSE };
        keys
    }

    /// From now on it counts as stored.
    pub(super) fn take_excerpt(&mut self, id: AttemptId) -> Option<Excerpt> {
        let entry = self.attempts.get_mut(&id)?;
        if let Some(due) = entry.due.take() {
            self.agenda.remove(&(due, Key::Attempt(id)));
        }
        let (stretch, series) = (entry.unsaved.take(), entry.series.as_deref().cloned());
        Some(Excerpt { tally: entry.tally, stretch, series })
    }

    /// From now on it counts as stored.
    pub(super) fn take_series(&mut self, job: JobId) -> Option<Series> {
        let entry = self.jobs.get_mut(&job)?;
        if let Some(due) = entry.due.take() {
            self.agenda.remove(&(due, Key::Job(job)));
        }
        Some(entry.series.clone())
    }

    /// Gives its last excerpt.
    pub(super) fn close_attempt(&mut self, id: AttemptId) -> Option<Excerpt> {
        let excerpt = self.take_excerpt(id)?;
        self.attempts.remove(&id);
        if let Some(job) = self.jobs.get_mut(&id.job) {
            let own = excerpt.tally.peaks.measured_milliseconds;
            job.running_milliseconds = job.running_milliseconds.saturating_sub(own);
        }
        Some(excerpt)
    }

    /// Gives its whole series.
    pub(super) fn close_job(&mut self, job: JobId) -> Option<Series> {
        let series = self.take_series(job)?;
        self.jobs.remove(&job);
        Some(series)
    }
}
