//! What the looks at one attempt add up to. Its keeper remembers that for the next agent.

use std::time::Duration;

use allot_model::Span;
use allot_model::protocol::{Ended, Usage};
use serde::{Deserialize, Serialize};

/// Beyond this and a tenth of its time, an attempt's GPUs were not measured well enough for a total.
const TOLERATED_GAPS: Duration = Duration::from_secs(15);

/// No figure ever falls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tally {
    cpu_time: Duration,
    peak_memory: Option<u64>,
    gpu_time: Duration,
    /// The time that `gpu_time` covers.
    gpus_seen_for: Duration,
    peak_gpu_memory: Option<u64>,
    /// A bit for each of its GPUs that may have computed, also where a look could not tell.
    working_gpus: u64,
}

impl Tally {
    pub(super) fn note(&mut self, cpu_time: Duration, memory: u64, gpu_memory: Option<u64>) {
        self.cpu_time = self.cpu_time.max(cpu_time);
        self.peak_memory = self.peak_memory.max(Some(memory));
        self.peak_gpu_memory = self.peak_gpu_memory.max(gpu_memory);
    }

    /// For all of `span`, this many GPUs computed for it on average.
    pub(super) fn add_gpu_time(&mut self, gpus: f64, span: Duration) {
        self.gpu_time += span.mul_f64(gpus);
        self.gpus_seen_for += span;
    }

    pub(super) fn note_working_gpus(&mut self, bits: u64) {
        self.working_gpus |= bits;
    }

    /// The tally of a restarted agent, which gets `self` from the keeper and reads `cpu_time` again.
    pub(super) fn with_cpu_time(self, cpu_time: Duration) -> Self {
        Self { cpu_time: self.cpu_time.max(cpu_time), ..self }
    }

    pub(super) fn usage(&self, has_gpu_time: bool) -> Usage {
        Usage {
            cpu_time: Span::from_duration(self.cpu_time),
            peak_memory: self.peak_memory.unwrap_or(0),
            gpu_time: has_gpu_time.then(|| Span::from_duration(self.gpu_time)),
            peak_gpu_memory: self.peak_gpu_memory,
            peak_working_memory: self.peak_memory,
            gpus_seen_for: has_gpu_time.then(|| Span::from_duration(self.gpus_seen_for)),
            largest_process: None,
            working_gpus: (!self.gpus_seen_for.is_zero()).then_some(self.working_gpus.count_ones()),
        }
    }

    /// Adds to what the kernel told of an attempt at its end. Doing so twice is harmless.
    pub(crate) fn complete(&self, Ended { usage, ran_for, .. }: &mut Ended) {
        let Some(ran_for) = ran_for.map(Duration::from) else { return };
        let gaps = ran_for.saturating_sub(self.gpus_seen_for);
        let seen =
            self.usage(!self.gpus_seen_for.is_zero() && gaps <= TOLERATED_GAPS + ran_for / 10);
        *usage = Usage {
            cpu_time: usage.cpu_time.max(seen.cpu_time),
            peak_memory: usage.peak_memory.max(seen.peak_memory),
            gpu_time: usage.gpu_time.max(seen.gpu_time),
            peak_gpu_memory: usage.peak_gpu_memory.max(seen.peak_gpu_memory),
            peak_working_memory: usage.peak_working_memory.max(seen.peak_working_memory),
            working_gpus: usage.working_gpus.max(seen.working_gpus),
            gpus_seen_for: usage.gpus_seen_for.max(seen.gpus_seen_for),
            largest_process: usage.largest_process,
        };
    }
}

#[cfg(test)]
mod tests {
    use allot_model::protocol::Exit;
    use allot_model::{AttemptId, JobId, Time};

    use super::*;

    #[test]
    fn an_end_has_no_gpu_time_if_its_gpus_went_unseen_for_long() {
        let mut tally = Tally::default();
        tally.add_gpu_time(1.5, Duration::from_secs(900));
        let gpu_time = |seconds| {
            let attempt = AttemptId { job: JobId(1), task: 0, attempt: 1 };
            let mut ended = Ended::new(attempt, Time::ZERO, Exit::Code(0));
            ended.ran_for = Some(Span::from_seconds(seconds));
            tally.complete(&mut ended);
            ended.usage.gpu_time
        };
        assert_eq!((gpu_time(1000), gpu_time(1100)), (Some(Span::from_seconds(1350)), None));
    }
}
