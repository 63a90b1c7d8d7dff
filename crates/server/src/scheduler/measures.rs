//! Takes in what nodes measure of their tasks, and stores it now and then.
//!
//! A report changes only memory, and the engine never hears of it. Hours of use are stored in one
//! commit with the attempt's [`Tally`](allot_store::Tally), which says how far they go. Nodes report
//! totals, so the next server counts on from the tally, and nothing is counted twice or missed.

mod answers;
mod diary;
mod look;
mod present;
mod sum;

use std::collections::BTreeMap;
use std::time::Duration;

use allot_model::protocol::{AttemptMeasure, Ended, Measures, Usage};
use allot_model::{AttemptId, JobId, Name, Time};
use allot_store::Peaks;

pub(super) use self::diary::Diary;
use self::diary::{Excerpt, Key};
use self::look::{Look, Subject};
pub(super) use self::present::Present;
use self::present::{Account, Reading};
use self::sum::Summand;
use super::{Moment, Scheduler, ending};

/// A report is stale after so many of its intervals, and the time that the next may be under way.
const INTERVALS_SHOWN: u32 = 3;
const TRANSIT_TIME: Duration = Duration::from_secs(2);
const LONGEST_INTERVAL: Duration = Duration::from_secs(600);
/// A look is due to be stored after so many intervals, or after `LONGEST_UNSAVED` if that is
/// sooner.
const LOOKS_PER_SAVE: u32 = 24;
const LONGEST_UNSAVED: Duration = Duration::from_secs(120);

impl Scheduler {
    pub(super) fn take_measures(&mut self, node: &Name, measures: Measures) {
        let interval = Duration::from(measures.interval).min(LONGEST_INTERVAL);
        let expires = self.moment + interval * INTERVALS_SHOWN + TRANSIT_TIME;
        let due = self.moment + LONGEST_UNSAVED.min(interval * LOOKS_PER_SAVE);
        self.present.note_report(node, &measures.gpus, expires);
        let reported = BTreeMap::from_iter(measures.attempts.iter().map(|it| (it.attempt, it)));
        // A node speaks only for its own attempts.
        for id in self.attempts_on(node) {
            self.give_way();
            match reported.get(&id) {
                Some(measure) => self.take_measure(measure, due),
                None => self.show(id, None),
            }
        }
    }

    /// Each new measure of a running attempt arrives here.
    fn take_measure(&mut self, measure: &AttemptMeasure, due: Moment) {
        let id = measure.attempt;
        let Some(subject) = self.subject(id) else { return };
        let (Some(record), Some(job)) = (self.attempts.get(&id), self.jobs.get_mut(&id.job)) else {
            return;
        };
        let before = self.diary.tally(id).or(record.tally.as_deref().copied());
        let mut look = Look::new(subject, before, self.now, measure.ran_for, measure.usage);
        let size = self.present.memory_of_gpus(&record.details.node, &record.details.gpus);
        let measured = look.complete(measure, subject.demand, size);

        // The job is not marked as changed, since its watchers would then hear of every look.
        job.record.peaks.get_or_insert_default().include(look.tally.peaks.without_time());
        let summary = &job.record.summary;
        let is_alone = summary.tasks == 1 && job.record.starts == u64::from(id.attempt);
        let reading = Reading {
            node: record.details.node.clone(),
            account: Account {
                queue: summary.queue.clone(),
                partition: summary.partition.clone(),
                user: summary.user.clone(),
            },
            summand: Summand { measured, gpus: subject.demand.gpu },
            usage: look.usage,
        };
        self.diary.note(id, &look, is_alone, due);
        self.show(id, Some(reading));
        self.stop_if_idle(id);
    }

    /// What the node has reported is no longer current.
    pub(super) fn withdraw_measures(&mut self, node: &Name) {
        self.present.forget_report(node);
        for id in self.attempts_on(node) {
            self.show(id, None);
        }
    }

    /// Withdraws what is stale and saves what is due. Gives how long it is until the next time.
    pub(super) fn review_measures(&mut self) -> Option<Duration> {
        while let Some((_, node)) = self.present.next_expiry().filter(|it| it.0 <= self.moment) {
            self.give_way();
            self.withdraw_measures(&node);
        }
        for key in self.diary.begin_save(self.moment) {
            match key {
                Key::Attempt(id) => self.save_measures(id),
                Key::Job(job) => {
                    self.diary.extend_job(job, self.now, self.present.of_job(job));
                    if let Some(series) = self.diary.take_series(job) {
                        self.round.changes.series.save(job, None, series);
                    }
                }
            }
        }
        let expiry = self.present.next_expiry().map(|(moment, _)| moment);
        expiry.into_iter().chain(self.diary.next_save()).min().map(|next| next - self.moment)
    }

    pub(super) fn save_measures(&mut self, id: AttemptId) {
        self.diary.extend_attempt(id, self.now, self.present.of_attempt(id));
        let Some(excerpt) = self.diary.take_excerpt(id) else { return };
        self.save_excerpt(id, excerpt);
        if let Some(record) = self.attempts.get(&id) {
            self.round.changes.attempts.insert(id, record.clone());
        }
    }

    pub(super) fn measure_end(&mut self, ended: &Ended, time: Time) {
        if ending::has_run(ended) && ended.ran_for.is_none() {
            // Its agent is of the first release.
            return self
                .add_peaks(ended.attempt.job, Peaks { is_incomplete: true, ..Peaks::default() });
        }
        // A node that has lost track of an attempt has no figures for it.
        let Some(ran_for) = ended.ran_for.filter(|_| ended.usage != Usage::default()) else {
            return;
        };
        let id = ended.attempt;
        self.stop_measuring(id);
        let Some((subject, record)) = self.subject(id).zip(self.attempts.get_mut(&id)) else {
            return;
        };
        let before = record.tally.take().map(|tally| *tally);
        let Look { tally, stretch, .. } = Look::at_end(subject, before, time, ran_for, ended);
        self.add_peaks(id.job, tally.peaks);
        if let Some(holding) = self.holding(id) {
            self.round.changes.usage.measure(holding, stretch);
        }
    }

    /// For an attempt that leaves the ledger. If no end has come, its record keeps the tally, from
    /// which the count goes on after an adoption.
    pub(super) fn close_measures(&mut self, id: AttemptId) {
        self.stop_measuring(id);
        if let Some(tally) = self.attempts.get_mut(&id).and_then(|record| record.tally.as_mut()) {
            let peaks = tally.peaks;
            tally.peaks = peaks.without_time();
            self.add_peaks(id.job, peaks);
        }
    }

    /// For a job that has settled.
    pub(super) fn close_series(&mut self, job: JobId) {
        if let Some(series) = self.diary.close_job(job) {
            self.round.changes.series.save(job, None, series);
        }
    }

    /// The caller must put the attempt's record into the round.
    fn stop_measuring(&mut self, id: AttemptId) {
        self.show(id, None);
        if let Some(excerpt) = self.diary.close_attempt(id) {
            self.save_excerpt(id, excerpt);
        }
    }

    fn save_excerpt(&mut self, id: AttemptId, Excerpt { tally, stretch, series }: Excerpt) {
        if let Some((holding, stretch)) = self.holding(id).zip(stretch) {
            self.round.changes.usage.measure(holding, stretch);
        }
        if let Some(series) = series {
            self.round.changes.series.save(id.job, Some(id.task), series);
        }
        if let Some(record) = self.attempts.get_mut(&id) {
            record.tally = Some(Box::new(tally));
        }
    }

    /// A series follows what is shown, so it is carried on to now before that changes.
    fn show(&mut self, id: AttemptId, reading: Option<Reading>) {
        let own = self.present.of_attempt(id);
        if own.is_some() || reading.is_some() {
            self.diary.extend_attempt(id, self.now, own);
            self.diary.extend_job(id.job, self.now, self.present.of_job(id.job));
            self.present.set(id, reading);
        }
    }

    fn add_peaks(&mut self, job: JobId, peaks: Peaks) {
        if let Some(job) = self.touch(job) {
            job.record.peaks.get_or_insert_default().include(peaks);
        }
    }

    fn subject(&self, id: AttemptId) -> Option<Subject> {
        let demand = self.jobs.get(&id.job)?.demands.of_task(id.task)?;
        Some(Subject { started: self.attempts.get(&id)?.details.started, demand })
    }

    fn attempts_on(&self, node: &Name) -> Vec<AttemptId> {
        self.nodes.get(node).into_iter().flat_map(|node| &node.attempts).copied().collect()
    }
}
