//! Merges old rows of usage: quarters of an hour into days, and days into months, both in UTC.

use std::ops::Range;

use allot_model::{Name, Time};
use jiff::Timestamp;
use jiff::tz::Offset;
use sqlx::Row;
use sqlx::any::AnyRow;

use super::{MeasuredUse, Step, UsageSteps};
use crate::sql::Sql;
use crate::{Error, Lease};

/// The columns that [`read`] takes.
pub(super) const RETURNING: &str = "RETURNING quarter, COALESCE(long_queue, queue), owner, \
    cpu, gpu, cpu_lag, gpu_lag, cpu_busy, cpu_measured, gpu_busy, gpu_measured";

const DAY: u64 = 24 * 3_600_000;
/// This month and the last always keep their quarters.
const QUARTERS_KEPT: u64 = 62 * DAY;
const DAYS_KEPT: u64 = 731 * DAY;
/// Small, since a commit of new decisions may be waiting its turn.
const ROWS_PER_STEP: u32 = 2000;

impl Lease {
    /// Merges some of the rows that are too fine for their age. Call it again while it gives `true`.
    pub async fn compact_usage(&self, now: Time) -> Result<bool, Error> {
        let ago = |span| now.milliseconds().saturating_sub(span);
        let first_quarter = day_of(ago(QUARTERS_KEPT)).start;
        let first_day = month_of(ago(DAYS_KEPT)).start;

        let mut writing = self.begin().await?;
        // Rows are chosen by their spread, so one that an adoption adds long after is found too.
        let mut rows = writing.transaction().fetch(take_out(0, first_quarter)).await?;
        if rows.is_empty() {
            rows = writing.transaction().fetch(take_out(DAY, first_day)).await?;
        }
        let mut merged = UsageSteps::default();
        for row in &rows {
            let (start, queue, user, step) = read(row)?;
            let period = if start < first_day { month_of(start) } else { day_of(start) };
            let step = Step { spread: period.end - period.start, ..step };
            let coarse = merged.0.entry((period.start, queue, user)).or_default();
            coarse.add(step, start - period.start);
        }
        writing.finish(merged.statements()?, None).await?;
        Ok(!rows.is_empty())
    }
}

/// Deletes and returns the oldest rows with this spread that start before `before`.
fn take_out(spread: u64, before: u64) -> Sql {
    Sql::new("DELETE FROM usage_steps WHERE (quarter, queue, owner) IN")
        .bind("(SELECT quarter, queue, owner FROM usage_steps WHERE spread =", spread)
        .bind("AND quarter <", before)
        .bind("ORDER BY quarter LIMIT", ROWS_PER_STEP)
        .push(")")
        .push(RETURNING)
}

pub(super) fn read(row: &AnyRow) -> Result<(u64, Name, Name, Step), sqlx::Error> {
    let name = |column| row.try_get::<&str, _>(column).map(Name::from);
    let step = Step {
        cpu: row.try_get(3)?,
        gpu: row.try_get(4)?,
        cpu_lag: row.try_get(5)?,
        gpu_lag: row.try_get(6)?,
        measured: MeasuredUse::read(row, 7)?,
        ..Step::default()
    };
    Ok((row.try_get::<i64, _>(0)?.unsigned_abs(), name(1)?, name(2)?, step))
}

fn day_of(time: u64) -> Range<u64> {
    let start = time - time % DAY;
    start..start + DAY
}

fn month_of(time: u64) -> Range<u64> {
    let moment = i64::try_from(time).ok().and_then(|time| Timestamp::from_millisecond(time).ok());
    let date = Offset::UTC.to_datetime(moment.unwrap_or(Timestamp::MAX)).date();
    let days = |count: i8| u64::from(count.unsigned_abs()) * DAY;
    let start = day_of(time).start - days(date.day() - 1);
    start..start + days(date.days_in_month())
}
