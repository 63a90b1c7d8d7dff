//! What one look at an attempt adds to the last. All of a node's figures are bounded here.

use allot_model::api::{Gauge, Measured};
use allot_model::protocol::{AttemptMeasure, Ended, Interruption, Usage};
use allot_model::{Span, Time, WHOLE};
use allot_store::{MeasuredUse, Peaks, Stretch, Tally};

use crate::scheduler::accounting::Demand;

/// More than any machine has. A node may have more than it offers, so its offer is no bound.
const MOST_CPUS: u64 = 1 << 14;
const MOST_BYTES: u64 = 1 << 50;
/// How far a node's count of an attempt's time may differ from the server's, whose date can change.
const CLOCK_SLACK: Span = Span::from_seconds(86_400);
/// Totals are read from coarse clocks, so a rate over less than this is mostly noise.
const SHORTEST_RATE: Span = Span::from_milliseconds(50);
/// By so much a total may run ahead of the time that its attempt has run for.
const TOTAL_SLACK: Span = Span::from_seconds(1);

/// What the server knows of the attempt itself.
#[derive(Clone, Copy)]
pub(super) struct Subject {
    pub(super) started: Time,
    pub(super) demand: Demand,
}

/// An attempt, from the look before up to this one.
pub(super) struct Look {
    pub(super) tally: Tally,
    pub(super) stretch: Stretch,
    /// The totals, within bounds.
    pub(super) usage: Usage,
    /// In thousandths, since the look before.
    cpu_rate: u64,
    gpu_rate: Option<u64>,
}

impl Look {
    /// `before` is absent for the first.
    pub(super) fn new(
        subject: Subject,
        before: Option<Tally>,
        time: Time,
        ran_for: Span,
        usage: Usage,
    ) -> Self {
        let Subject { started, demand } = subject;
        let start = Tally { time: started, gpu_time: Some(Span::ZERO), ..Tally::default() };
        let before = before.unwrap_or(start);
        let time = time.max(before.time);
        let ran_for = ran_for.min((time + CLOCK_SLACK) - started).max(before.ran_for);
        let mut usage = bounded(usage, ran_for, demand);
        usage.cpu_time = usage.cpu_time.max(before.cpu_time);

        let (cpu_gain, gpu_gain) = gains(&before, &usage);
        let [cpu_rate, gpu_rate] = if ran_for - before.ran_for < SHORTEST_RATE {
            [Some(usage.cpu_time), usage.gpu_time].map(|all| Some(rate(all?, ran_for)))
        } else {
            [Some(cpu_gain), gpu_gain].map(|gain| Some(rate(gain?, ran_for - before.ran_for)))
        };
        let cpu_rate = cpu_rate.unwrap_or(0).min(MOST_CPUS * WHOLE);
        let gpu_rate = gpu_rate.map(|rate| rate.min(demand.devices() * WHOLE));

        let mut peaks = before.peaks;
        peaks.include(Peaks {
            cpu: cpu_rate,
            memory: usage.peak_working_memory.unwrap_or(0),
            memory_with_cache: usage.peak_memory,
            working_gpus: usage.working_gpus,
            gpu_memory: usage.peak_gpu_memory,
            measured_milliseconds: (ran_for - before.ran_for).milliseconds(),
            ..Peaks::default()
        });
        // If the date has leapt forward, the time that it skipped must not count as held and unused.
        let from = before.time.max(time - (ran_for - before.ran_for) - CLOCK_SLACK);
        let times = |amount: u64, span: Span| amount as f64 * span.milliseconds() as f64;
        let used = MeasuredUse {
            cpu_busy: times(WHOLE, cpu_gain),
            cpu_held: times(demand.cpu, time - from),
            gpu_busy: gpu_gain.map_or(0.0, |gain| times(WHOLE, gain)),
            gpu_held: gpu_gain.map_or(0.0, |_| {
                times(demand.gpu, time - from) * part_seen(&before, &usage, ran_for)
            }),
        };
        let Usage { cpu_time, gpu_time, gpus_seen_for, .. } = usage;
        Self {
            tally: Tally { time, ran_for, cpu_time, gpu_time, gpus_seen_for, peaks },
            stretch: Stretch { from, until: time, used },
            usage,
            cpu_rate,
            gpu_rate,
        }
    }

    /// An end is an attempt's last look, and for a short one its only one.
    pub(super) fn at_end(
        subject: Subject,
        before: Option<Tally>,
        time: Time,
        ran_for: Span,
        ended: &Ended,
    ) -> Self {
        let mut usage = ended.usage;
        // Only looks see GPUs, so an end mostly repeats the last one's count.
        usage.gpu_time.take_if(|count| before.is_some_and(|it| it.gpu_time == Some(*count)));
        let mut look = Self::new(subject, before, time, ran_for, usage);
        let seen = look.usage.peak_working_memory.unwrap_or(look.usage.peak_memory);
        look.tally.peaks.include(Peaks {
            // GPUs that were never seen may all have worked.
            working_gpus: look.usage.working_gpus.or(u32::try_from(subject.demand.devices()).ok()),
            memory: seen.max(look.usage.largest_process.unwrap_or(0)),
            ran_out_of_memory: matches!(ended.interruption, Some(Interruption::OutOfMemory { .. })),
            ..Peaks::default()
        });
        look
    }

    /// Takes in what only a running attempt has, and gives its present figures. `size` is that of
    /// the memory of its whole GPUs.
    pub(super) fn complete(
        &mut self,
        measure: &AttemptMeasure,
        demand: Demand,
        size: Option<u64>,
    ) -> Measured {
        let memory = measure.memory.min(MOST_BYTES);
        let gpu_memory = measure.gpu_memory.map(|bytes| bytes.min(MOST_BYTES));
        self.tally.peaks.include(Peaks { memory, gpu_memory, ..Peaks::default() });
        let gpus_idle_for = measure.gpus_idle_for.filter(|_| demand.gpu > 0);
        Measured {
            tasks: 1,
            cpu: Gauge { busy: self.cpu_rate, held: demand.cpu },
            memory: Gauge { busy: memory, held: demand.memory },
            gpu: self.gpu_rate.map(|busy| Gauge { busy, held: demand.gpu }),
            gpu_memory,
            gpu_memory_held: gpu_memory
                .and(size)
                .map(|size| size.min(MOST_BYTES) * demand.gpu.min(WHOLE) / WHOLE),
            gpus_idle_for: gpus_idle_for.map(|idle| idle.min(self.tally.ran_for)),
        }
    }
}

fn bounded(usage: Usage, ran_for: Span, demand: Demand) -> Usage {
    let longest = ran_for.milliseconds().saturating_add(TOTAL_SLACK.milliseconds());
    let most = |processors: u64| Span::from_milliseconds(longest.saturating_mul(processors));
    let gpu_time = usage.gpu_time.filter(|_| demand.gpu > 0);
    Usage {
        cpu_time: usage.cpu_time.min(most(MOST_CPUS)),
        peak_memory: usage.peak_memory.min(MOST_BYTES),
        gpu_time: gpu_time.map(|time| time.min(most(demand.devices()))),
        peak_gpu_memory: usage.peak_gpu_memory.map(|bytes| bytes.min(MOST_BYTES)),
        peak_working_memory: usage.peak_working_memory.map(|bytes| bytes.min(MOST_BYTES)),
        largest_process: usage.largest_process.map(|bytes| bytes.min(MOST_BYTES)),
        ..usage
    }
}

/// The CPU and GPU time since `before`. Where a GPU's count is missing at either end, or has begun
/// anew, the time between is unmeasured, and must not pass for idle.
fn gains(before: &Tally, usage: &Usage) -> (Span, Option<Span>) {
    let gpu_times = before.gpu_time.zip(usage.gpu_time).filter(|(earlier, now)| earlier <= now);
    (usage.cpu_time - before.cpu_time, gpu_times.map(|(earlier, now)| now - earlier))
}

/// In what part of the time since `before` its GPUs were seen. An agent that was away saw nothing.
fn part_seen(before: &Tally, usage: &Usage, ran_for: Span) -> f64 {
    let Some(seen) = usage.gpus_seen_for else { return 1.0 };
    let (seen, passed) =
        (seen - before.gpus_seen_for.unwrap_or_default(), ran_for - before.ran_for);
    if seen >= passed { 1.0 } else { seen.milliseconds() as f64 / passed.milliseconds() as f64 }
}

/// In thousandths.
fn rate(busy: Span, within: Span) -> u64 {
    busy.milliseconds().saturating_mul(WHOLE) / within.milliseconds().max(1)
}
