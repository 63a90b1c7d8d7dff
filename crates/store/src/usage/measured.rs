//! The part of what was held that nodes measured, and how much of that was kept busy.

use std::ops::{AddAssign, Range};

use allot_model::Time;
use allot_model::api::{MeasuredHours, QueueUsage};
use sqlx::Row;
use sqlx::any::AnyRow;

use super::in_hours;

/// In thousandths of a CPU or GPU, times milliseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct MeasuredUse {
    pub cpu_busy: f64,
    pub cpu_held: f64,
    pub gpu_busy: f64,
    pub gpu_held: f64,
}

/// What an attempt used between two times. It counts as spread evenly over them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stretch {
    pub from: Time,
    pub until: Time,
    pub used: MeasuredUse,
}

impl MeasuredUse {
    /// In the order of the table's columns.
    pub(super) fn columns(self) -> [f64; 4] {
        [self.cpu_busy, self.cpu_held, self.gpu_busy, self.gpu_held]
    }

    pub(super) fn read(row: &AnyRow, first: usize) -> Result<Self, sqlx::Error> {
        Ok(Self {
            cpu_busy: row.try_get(first)?,
            cpu_held: row.try_get(first + 1)?,
            gpu_busy: row.try_get(first + 2)?,
            gpu_held: row.try_get(first + 3)?,
        })
    }

    pub fn add_to(self, usage: &mut QueueUsage) {
        let add = |sum: &mut Option<MeasuredHours>, busy: f64, held: f64, all_held: f64| {
            if held > 0.0 && all_held > 0.0 {
                let sum = sum.get_or_insert_default();
                sum.busy += in_hours(busy);
                // An end that is reported late may be dated a moment before the last look.
                sum.held = all_held.min(sum.held + in_hours(held));
            }
        };
        add(&mut usage.measured_cpu_hours, self.cpu_busy, self.cpu_held, usage.cpu_hours);
        add(&mut usage.measured_gpu_hours, self.gpu_busy, self.gpu_held, usage.gpu_hours);
    }
}

impl AddAssign for MeasuredUse {
    fn add_assign(&mut self, other: Self) {
        self.cpu_busy += other.cpu_busy;
        self.cpu_held += other.cpu_held;
        self.gpu_busy += other.gpu_busy;
        self.gpu_held += other.gpu_held;
    }
}

impl Stretch {
    pub fn followed_by(mut self, next: Self) -> Self {
        self.until = next.until;
        self.used += next.used;
        self
    }

    pub fn within(&self, period: Range<Time>) -> MeasuredUse {
        let share = if self.from < self.until {
            let overlap = self.until.min(period.end) - self.from.max(period.start);
            overlap.milliseconds() as f64 / (self.until - self.from).milliseconds() as f64
        } else {
            f64::from(period.contains(&self.from))
        };
        let [cpu_busy, cpu_held, gpu_busy, gpu_held] = self.used.columns().map(|all| all * share);
        MeasuredUse { cpu_busy, cpu_held, gpu_busy, gpu_held }
    }
}
