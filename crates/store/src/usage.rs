//! How many CPU and GPU hours each user has held in each queue.
//!
//! What a user holds is a step function of time, and use is its integral. So only the steps are
//! kept: a start goes up and an end goes down. Those of one quarter of an hour add up to one row,
//! with their `lag`: each step times how far into the quarter it came. Up to any later moment T, a
//! row then adds `step × (T − quarter) − lag`. That is exact, counts tasks that still run, costs
//! the same for a month's task as for a second's, and needs no job, so it outlasts retention.
//!
//! Old rows are [merged](compaction) into rows for a day or a month, for which the same sum holds
//! at any T beyond their `spread`. Within it, only the share of `lag` that has passed is taken off,
//! which spreads the period's use evenly over it.
//!
//! What was [measured] is no step function, so a row has plain sums of that for its own period.

mod compaction;
mod measured;
mod repair;

use std::collections::BTreeMap;

use allot_model::api::{QueueUsage, USAGE_STEP, UsageFilter};
use allot_model::{Name, Time, WHOLE};
use ring::digest::{SHA256, digest};
use sqlx::Row;

pub use self::measured::{MeasuredUse, Stretch};
use crate::sql::{Sql, Value, insert};
use crate::{Error, Store};

/// In thousandths of a CPU or GPU, times milliseconds.
const HOUR: f64 = WHOLE as f64 * 3_600_000.0;
/// An entry in one of PostgreSQL's indexes has at most 2,704 bytes, and a path may have 4,063.
pub(crate) const MAX_INDEXED_PATH: usize = 1024;

/// What one attempt holds. Amounts are in thousandths.
#[derive(Debug, Clone)]
pub struct Holding {
    pub queue: Name,
    pub user: Name,
    pub cpu: u64,
    pub gpu: u64,
}

/// Rows by their start, queue and user.
#[derive(Debug, Default)]
pub struct UsageSteps(BTreeMap<(u64, Name, Name), Step>);

/// Doubles cannot overflow, and are exact up to 2^53.
#[derive(Debug, Default, Clone, Copy)]
struct Step {
    cpu: f64,
    gpu: f64,
    cpu_lag: f64,
    gpu_lag: f64,
    /// The length of the day or month that the row stands for, or zero for a quarter of an hour.
    spread: u64,
    measured: MeasuredUse,
}

impl UsageSteps {
    pub fn begin(&mut self, time: Time, holding: Holding) {
        self.step(time, holding, 1.0);
    }

    pub fn end(&mut self, time: Time, holding: Holding) {
        self.step(time, holding, -1.0);
    }

    /// Shares the stretch out among the quarters of an hour that it touches.
    pub fn measure(&mut self, Holding { queue, user, .. }: Holding, stretch: Stretch) {
        let (length, from) = (USAGE_STEP.milliseconds(), stretch.from.milliseconds());
        let starts = from - from % length..stretch.until.milliseconds().max(from + 1);
        for start in starts.step_by(length as usize) {
            let quarter = Time::from_milliseconds(start);
            let row = self.0.entry((start, queue.clone(), user.clone())).or_default();
            row.measured += stretch.within(quarter..quarter + USAGE_STEP);
        }
    }

    fn step(&mut self, time: Time, Holding { queue, user, cpu, gpu }: Holding, sign: f64) {
        let lag = time.milliseconds() % USAGE_STEP.milliseconds();
        let [cpu, gpu] = [cpu, gpu].map(|amount| sign * amount as f64);
        let row = self.0.entry((time.milliseconds() - lag, queue, user)).or_default();
        row.add(Step { cpu, gpu, ..Step::default() }, lag);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn statements(&self) -> Result<Vec<Sql>, Error> {
        let row = |((start, queue, user), step): (&(u64, Name, Name), &Step)| {
            let long_queue = Some(&**queue).filter(|path| path.len() > MAX_INDEXED_PATH);
            let [cpu_busy, cpu_held, gpu_busy, gpu_held] = step.measured.columns().map(Value::Real);
            Ok([
                (*start).into(),
                long_queue.map(stand_in).as_deref().unwrap_or(queue).into(),
                (&**user).into(),
                Value::Real(step.cpu),
                Value::Real(step.gpu),
                Value::Real(step.cpu_lag),
                Value::Real(step.gpu_lag),
                long_queue.into(),
                step.spread.into(),
                cpu_busy,
                cpu_held,
                gpu_busy,
                gpu_held,
            ])
        };
        let add = "ON CONFLICT (quarter, queue, owner) DO UPDATE SET \
            cpu = usage_steps.cpu + excluded.cpu, cpu_lag = usage_steps.cpu_lag + excluded.cpu_lag, \
            gpu = usage_steps.gpu + excluded.gpu, gpu_lag = usage_steps.gpu_lag + excluded.gpu_lag, \
            cpu_busy = usage_steps.cpu_busy + excluded.cpu_busy, \
            cpu_measured = usage_steps.cpu_measured + excluded.cpu_measured, \
            gpu_busy = usage_steps.gpu_busy + excluded.gpu_busy, \
            gpu_measured = usage_steps.gpu_measured + excluded.gpu_measured, \
            spread = CASE WHEN excluded.spread > usage_steps.spread \
                THEN excluded.spread ELSE usage_steps.spread END";
        insert("INSERT INTO usage_steps", &self.0, row, add)
    }
}

impl Step {
    /// `later` starts `delay` milliseconds after this row does.
    fn add(&mut self, later: Self, delay: u64) {
        self.cpu += later.cpu;
        self.gpu += later.gpu;
        self.cpu_lag += later.cpu_lag + later.cpu * delay as f64;
        self.gpu_lag += later.gpu_lag + later.gpu * delay as f64;
        self.spread = self.spread.max(later.spread);
        self.measured += later.measured;
    }
}

/// The key for a path that is too long to index. No real path begins with a dot.
pub(crate) fn stand_in(path: &str) -> String {
    let hash = digest(&SHA256, path.as_bytes());
    let digits = hash.as_ref().iter().map(|byte| format!("{byte:02x}"));
    format!(".{}", String::from_iter(digits))
}

impl Store {
    /// By queue and then user. No stored step may be later than `now`.
    pub async fn usage(&self, filter: &UsageFilter, now: Time) -> Result<Vec<QueueUsage>, Error> {
        let (since, until) = filter.period(now);
        if since == until {
            return Ok(Vec::new());
        }
        let sums = "SELECT queue, owner, \
            SUM(cpu * span - cpu_lag * (by_until - by_since)), \
            SUM(gpu * span - gpu_lag * (by_until - by_since)), \
            SUM(cpu_busy * (by_until - by_since)), SUM(cpu_measured * (by_until - by_since)), \
            SUM(gpu_busy * (by_until - by_since)), SUM(gpu_measured * (by_until - by_since)) FROM \
            (SELECT COALESCE(long_queue, queue) AS queue, owner, cpu, gpu, cpu_lag, gpu_lag, \
            cpu_busy, cpu_measured, gpu_busy, gpu_measured,";
        let query = share_passed(Sql::new(sums), since).push("AS by_since,");
        // A step from before the period counts for all of it.
        let query = share_passed(query, until)
            .bind("AS by_until,", until)
            .bind("- CASE WHEN quarter <", since)
            .bind("THEN", since)
            .bind("ELSE quarter END AS span FROM usage_steps WHERE quarter <", until)
            .push(") AS steps WHERE TRUE")
            .bind_some("AND owner =", filter.user.as_deref())
            .and_under(filter.queue.as_deref())
            .push("GROUP BY queue, owner");
        let mut usage = Vec::new();
        for row in query.rows(&self.readers).await? {
            let name = |column| row.try_get::<&str, _>(column).map(Name::from);
            let hours = |column| row.try_get(column).map(in_hours);
            let (cpu_hours, gpu_hours) = (hours(2)?, hours(3)?);
            if cpu_hours + gpu_hours > 0.0 {
                let mut own = QueueUsage {
                    queue: name(0)?,
                    user: name(1)?,
                    cpu_hours,
                    gpu_hours,
                    measured_cpu_hours: None,
                    measured_gpu_hours: None,
                };
                MeasuredUse::read(&row, 4)?.add_to(&mut own);
                usage.push(own);
            }
        }
        // The two databases would sort differently.
        usage.sort_by(|left, right| (&left.queue, &left.user).cmp(&(&right.queue, &right.user)));
        Ok(usage)
    }
}

/// Adds how much of a row's period has passed by `time`, from 0 to 1.
fn share_passed(query: Sql, time: Time) -> Sql {
    query
        .bind("CASE WHEN quarter >=", time)
        .bind("THEN 0 WHEN quarter + spread <=", time)
        .bind("THEN 1 ELSE CAST(", time)
        .push("- quarter AS DOUBLE PRECISION) / spread END")
}

/// Rounds away the error of a sum of doubles, which may also take it below zero.
fn in_hours(sum: f64) -> f64 {
    if sum > 0.0 { (sum / HOUR * 1e7).round() / 1e7 } else { 0.0 }
}
