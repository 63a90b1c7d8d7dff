//! The periods of budgets, as lengths of time.

use allot_model::{Period, Span};

const HOUR: f64 = 3_600_000.0;

/// On average.
pub(super) fn hours_in(period: Period) -> f64 {
    match period {
        Period::Day => 24.0,
        Period::Week => 168.0,
        Period::Month => 730.5,
        Period::Quarter => 2191.5,
        Period::Year => 8766.0,
    }
}

pub(super) fn hours_of(span: Span) -> f64 {
    span.milliseconds() as f64 / HOUR
}

/// The one that is longer or shorter by the least factor.
pub(super) fn nearest(hours: f64) -> Period {
    let distance = |period: &Period| (hours_in(*period) / hours).ln().abs();
    let periods = Period::ALL.into_iter();
    periods.min_by(|one, other| distance(one).total_cmp(&distance(other))).unwrap_or(Period::Day)
}
