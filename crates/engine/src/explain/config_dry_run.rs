//! What a new configuration would change, found by playing the old and the new one forward.

use std::collections::{BTreeMap, VecDeque};

use allot_model::{
    AttemptId, Config, ConfigDryRun, JobId, PlannedEviction, PlannedStart, QueueChange,
    QueueStatus, StrandedJob, Time,
};

use crate::state::State;
use crate::{Decision, Engine, Outcome, Steps, StopCause};

/// What happens if no job comes or ends.
#[derive(Default)]
struct Course {
    starts: BTreeMap<JobId, u32>,
    evictions: BTreeMap<AttemptId, PlannedEviction>,
}

impl Engine {
    pub(crate) fn compare_with(mut self, config: &Config) -> ConfigDryRun {
        self.log.take();
        let mut changed = self.clone();
        changed.configure(&config.clone().into());
        self.prepare_to_explain();
        changed.prepare_to_explain();
        let now = self.state.now;
        let queues = queue_changes(self.queue_statuses(now), changed.queue_statuses(now));
        let stranded = self.stranded_by(&changed);
        // The last claim is made when the longest delay has passed, and served a grace period later.
        let end = [&self, &changed].map(
            |Self { state: State { now, queues, scheduling, .. }, .. }| {
                *now + queues.config().longest_preemption_delay()
                    + scheduling.locality_wait
                    + scheduling.grace_period
            },
        );
        let end = end[0].max(end[1]);
        let (old, mut new) = (self.play_until(end), changed.play_until(end));
        new.evictions.retain(|attempt, _| !old.evictions.contains_key(attempt));
        let starts = new.starts.into_iter().filter_map(|(job, tasks)| {
            let tasks = tasks.saturating_sub(old.starts.get(&job).copied().unwrap_or(0));
            (tasks > 0).then_some(PlannedStart { job, tasks })
        });
        let (starts, evictions) = (starts.collect(), new.evictions.into_values().collect());
        ConfigDryRun { queues, starts, evictions, stranded }
    }

    fn stranded_by(&self, changed: &Self) -> Vec<StrandedJob> {
        let mut by_lane = BTreeMap::new();
        let stranded = self.state.jobs.iter().filter_map(|(key, job)| {
            let judge = || changed.explain_never(key).filter(|_| self.explain_never(key).is_none());
            let message =
                by_lane.entry(self.waiting.lane_of(key)?).or_insert_with(judge).clone()?;
            Some(StrandedJob { job: job.id, message })
        });
        let mut stranded: Vec<_> = stranded.collect();
        stranded.sort_by_key(|stranded| stranded.job);
        stranded
    }

    /// Each victim takes its whole grace period.
    fn play_until(mut self, end: Time) -> Course {
        let (mut course, mut stopping) = (Course::default(), VecDeque::new());
        let told = self
            .state
            .ledger
            .stopping()
            .map(|(_, key)| (self.state.now, self.state.attempt_id(key)));
        stopping.extend(told);
        loop {
            while let Some((_, attempt)) =
                stopping.pop_front_if(|(gone, _)| *gone <= self.state.now)
            {
                if let Some(key) = self.state.attempt_key(attempt) {
                    self.end(key, Outcome::Stopped);
                }
            }
            self.wake();
            self.run_round(Steps(u64::MAX));
            for decision in self.log.take() {
                match decision {
                    Decision::Start { job, tasks, .. } => {
                        *course.starts.entry(job).or_default() += tasks.len() as u32;
                    }
                    Decision::Stop {
                        attempt,
                        node,
                        cause: StopCause::Evicted { reason, .. },
                        grace,
                        ..
                    } => {
                        let AttemptId { job, task, .. } = attempt;
                        course
                            .evictions
                            .insert(attempt, PlannedEviction { job, task, node, reason });
                        stopping.push_back((self.state.now + grace, attempt));
                    }
                    _ => {}
                }
            }
            let next =
                stopping.front().map(|(gone, _)| *gone).into_iter().chain(self.first_deadline());
            match next.min().filter(|next| *next <= end) {
                Some(next) => self.advance_to(next),
                None => return course,
            }
        }
    }
}

fn queue_changes(before: Vec<QueueStatus>, after: Vec<QueueStatus>) -> Vec<QueueChange> {
    let mut changes: BTreeMap<_, QueueChange> = BTreeMap::new();
    let key = |queue: &QueueStatus| (queue.name.clone(), queue.partition.clone());
    for queue in before {
        changes.insert(key(&queue), QueueChange { before: Some(queue), after: None });
    }
    for queue in after {
        let change =
            changes.entry(key(&queue)).or_insert(QueueChange { before: None, after: None });
        change.after = Some(queue);
    }
    changes.into_values().filter(|change| change.before != change.after).collect()
}
