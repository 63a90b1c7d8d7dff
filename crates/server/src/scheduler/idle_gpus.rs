//! Points out tasks that hold GPUs without using them, and ends them where their queue says so.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use allot_model::api::{AttemptState, Concern, ConcernCode};
use allot_model::{AttemptId, GPU, JobId, Span, WHOLE, format_amount};
use allot_store::IdleStop;

use super::Scheduler;

/// Loading data or compiling a model can take about this long.
const PATIENCE: Span = Span::from_seconds(15 * 60);
const JOBS_NAMED: usize = 3;

/// Those of one job's GPUs that have been idle for long.
#[derive(Clone, Copy)]
struct Idle {
    /// In thousandths.
    gpus: u64,
    /// For how long all of them have been.
    time: Span,
}

impl Scheduler {
    pub(crate) fn max_gpu_idle_time(&self, job: JobId) -> Option<Span> {
        self.engine.max_gpu_idle_time(job)
    }

    /// For an attempt that has just been measured.
    pub(super) fn stop_if_idle(&mut self, id: AttemptId) {
        let Some(idle_for) = self.idle_time_that_counts(id) else { return };
        let Some(limit) = self.max_gpu_idle_time(id.job).filter(|limit| idle_for >= *limit) else {
            return;
        };
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        if attempt.details.state != AttemptState::Running {
            return;
        }
        let grace = self.config.scheduling.grace_period;
        attempt.idle_stop = Some(IdleStop { limit, deadline: self.now + grace });
        let node = attempt.details.node.clone();
        self.tell_to_stop(id, &node, grace);
    }

    /// Ending one task of a gang ends them all, so all have to be seen, and none may use a GPU.
    fn idle_time_that_counts(&self, id: AttemptId) -> Option<Span> {
        let own = self.present.of_attempt(id)?.gpus_idle_for?;
        let job = self.jobs.get(&id.job)?;
        if !job.is_gang {
            return Some(own);
        }
        let whole = self.present.of_job(id.job)?;
        whole.gpus_idle_for.filter(|_| whole.tasks == job.record.summary.counts.running)
    }

    /// The jobs with most idle GPUs, and then one concern for all the others.
    pub(super) fn idle_gpus(&self) -> Vec<Concern> {
        let mut by_job = BTreeMap::<JobId, Idle>::new();
        for (id, time, gpus) in self.present.idle() {
            // Where its queue will end it, this comes early enough for somebody to look first.
            let half = |limit: Span| Span::from_milliseconds(limit.milliseconds() / 2);
            if time >= self.max_gpu_idle_time(id.job).map_or(PATIENCE, half).min(PATIENCE) {
                let sum = by_job.entry(id.job).or_insert(Idle { gpus: 0, time });
                *sum = Idle { gpus: sum.gpus + gpus, time: sum.time.min(time) };
            }
        }
        let mut jobs = Vec::from_iter(by_job);
        jobs.sort_by_key(|(_, idle)| Reverse((idle.gpus, idle.time)));
        let others =
            if jobs.len() > JOBS_NAMED + 1 { jobs.split_off(JOBS_NAMED) } else { Vec::new() };

        let mut concerns =
            Vec::from_iter(jobs.into_iter().filter_map(|(job, idle)| self.name_idle(job, idle)));
        if !others.is_empty() {
            let gpus = count(others.iter().map(|(_, idle)| idle.gpus).sum());
            concerns.push(Concern::new(
                ConcernCode::IdleGpu,
                format!("{} more jobs leave {gpus} idle", others.len()),
            ));
        }
        concerns
    }

    fn name_idle(&self, id: JobId, Idle { gpus, time }: Idle) -> Option<Concern> {
        let job = &self.jobs.get(&id)?.record.summary;
        let step = if time < Span::from_seconds(600) { 1000 } else { 60_000 };
        let time = Span::from_milliseconds(time.milliseconds() / step * step);
        let limit = self.max_gpu_idle_time(id);
        let end =
            limit.map(|limit| format!("; its queue ends a task at {limit}")).unwrap_or_default();
        let (name, user, gpus) = (&job.name, &job.user, count(gpus));
        let message = format!("job {id} ({name}) of {user} has left {gpus} idle for {time}{end}");
        Some(Concern {
            queue: Some(job.queue.clone()),
            job: Some(id),
            ..Concern::new(ConcernCode::IdleGpu, message)
        })
    }
}

/// As in `0.5 GPU` and `4 GPUs`.
fn count(thousandths: u64) -> String {
    format!("{} GPU{}", format_amount(GPU, thousandths), if thousandths > WHOLE { "s" } else { "" })
}
