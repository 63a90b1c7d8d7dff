//! What some running attempts use together, kept up as each of them changes.

use std::collections::BTreeMap;

use allot_model::Span;
use allot_model::api::{Gauge, Measured};

/// One attempt's part in a sum.
#[derive(Clone, Copy)]
pub(super) struct Summand {
    pub(super) measured: Measured,
    /// In thousandths, whether or not they can be measured.
    pub(super) gpus: u64,
}

/// It is exactly the summands that have been added and not taken away. No total can overflow.
#[derive(Default)]
pub(super) struct Sum {
    cpu: Gauges,
    memory: Gauges,
    gpu: Gauges,
    gpu_memory: Total,
    gpu_memory_held: Total,
    /// The GPUs that are held, and those of them whose tasks use none.
    gpus: Total,
    idle_gpus: Total,
    /// How many of those tasks have been idle for each length of time.
    idle_times: BTreeMap<Span, u32>,
}

#[derive(Default)]
struct Gauges {
    busy: Total,
    held: Total,
}

#[derive(Default)]
struct Total {
    summands: i32,
    amount: i128,
}

impl Sum {
    pub(super) fn add(&mut self, summand: &Summand) {
        self.change(summand, 1);
    }

    pub(super) fn take_away(&mut self, summand: &Summand) {
        self.change(summand, -1);
    }

    /// `None` if it has no summand.
    pub(super) fn measured(&self) -> Option<Measured> {
        let all_are_idle = self.idle_gpus.summands == self.gpus.summands;
        Some(Measured {
            tasks: self.cpu.busy.summands.unsigned_abs(),
            cpu: self.cpu.get()?,
            memory: self.memory.get()?,
            gpu: self.gpu.get(),
            gpu_memory: self.gpu_memory.get(),
            // A size that lacks some of the GPUs would make them look fuller than they are.
            gpu_memory_held: self
                .gpu_memory_held
                .get()
                .filter(|_| self.gpu_memory_held.summands == self.gpu_memory.summands),
            gpus_idle_for: self.idle_times.keys().next().copied().filter(|_| all_are_idle),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cpu.busy.summands == 0
    }

    /// In thousandths.
    pub(super) fn idle_gpus(&self) -> u64 {
        self.idle_gpus.get().unwrap_or(0)
    }

    pub(super) fn longest_idle(&self) -> Span {
        self.idle_times.keys().next_back().copied().unwrap_or_default()
    }

    fn change(&mut self, Summand { measured, gpus }: &Summand, sign: i32) {
        self.cpu.change(Some(measured.cpu), sign);
        self.memory.change(Some(measured.memory), sign);
        self.gpu.change(measured.gpu, sign);
        self.gpu_memory.change(measured.gpu_memory, sign);
        self.gpu_memory_held.change(measured.gpu_memory_held, sign);
        // A MIG instance is no `gpu`, and shows only by its memory. It may well be working.
        let has_any = *gpus > 0 || measured.gpu_memory.is_some();
        self.gpus.change(has_any.then_some(*gpus), sign);
        if let Some(idle_for) = measured.gpus_idle_for {
            self.idle_gpus.change(Some(*gpus), sign);
            let tasks = self.idle_times.entry(idle_for).or_default();
            *tasks = tasks.saturating_add_signed(sign);
            if *tasks == 0 {
                self.idle_times.remove(&idle_for);
            }
        }
    }
}

impl Gauges {
    fn change(&mut self, gauge: Option<Gauge>, sign: i32) {
        self.busy.change(gauge.map(|gauge| gauge.busy), sign);
        self.held.change(gauge.map(|gauge| gauge.held), sign);
    }

    fn get(&self) -> Option<Gauge> {
        Some(Gauge { busy: self.busy.get()?, held: self.held.get()? })
    }
}

impl Total {
    fn change(&mut self, amount: Option<u64>, sign: i32) {
        if let Some(amount) = amount {
            self.summands += sign;
            self.amount += i128::from(sign) * i128::from(amount);
        }
    }

    fn get(&self) -> Option<u64> {
        (self.summands > 0).then(|| self.amount.try_into().unwrap_or(u64::MAX))
    }
}
