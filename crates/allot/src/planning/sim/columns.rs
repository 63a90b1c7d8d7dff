//! The table of figures, which the terminal and the report share.

use std::collections::BTreeSet;

use allot_model::{CPU, GPU, Span};
use allot_sim::{Figures, Waits};

use super::Run;
use crate::terminal::words;

/// In milliseconds. From a hundred days on, a duration is written in whole days.
const LONG: u64 = 100 * 86_400_000;

type Pick<'a> = Box<dyn Fn(&Figures) -> Option<f64> + 'a>;

pub(super) struct Column<'a> {
    pub(super) heading: String,
    pub(super) pick: Pick<'a>,
    write: fn(f64) -> String,
    kind: Kind,
}

#[derive(PartialEq)]
enum Kind {
    /// Neither more nor less is better.
    Neutral,
    Cost,
    LostJobs,
}

impl<'a> Column<'a> {
    fn cost(
        heading: impl Into<String>,
        write: fn(f64) -> String,
        pick: impl Fn(&Figures) -> Option<f64> + 'a,
    ) -> Self {
        Self { heading: heading.into(), pick: Box::new(pick), write, kind: Kind::Cost }
    }

    fn wait(heading: &str, pick: fn(&Waits) -> f64) -> Self {
        Self::cost(heading, duration, move |figures| figures.wait.as_ref().map(pick))
    }

    fn neutral(self) -> Self {
        Self { kind: Kind::Neutral, ..self }
    }

    fn lost_jobs(heading: &str, pick: fn(&Figures) -> usize) -> Self {
        let column = Self::cost(heading, whole, move |figures| Some(pick(figures) as f64));
        Self { kind: Kind::LostJobs, ..column }
    }

    pub(super) fn lower_is_better(&self) -> bool {
        self.kind == Kind::Cost
    }

    pub(super) fn counts_lost_jobs(&self) -> bool {
        self.kind == Kind::LostJobs
    }

    pub(super) fn text(&self, figures: Option<&Figures>) -> String {
        words::or_dash(figures.and_then(&self.pick).map(self.write))
    }
}

/// Without those that would be zero or empty throughout.
pub(super) fn columns(runs: &[Run]) -> Vec<Column<'_>> {
    let values = |column: &Column<'_>| {
        Vec::from_iter(runs.iter().filter_map(|run| (column.pick)(&run.summary.overall)))
    };
    let is_above_zero = |column: &Column<'_>| values(column).iter().any(|value| *value > 0.0);
    let lost_jobs = [
        Column::lost_jobs("Rejected", |figures| figures.rejected_jobs),
        Column::lost_jobs("Failed", |figures| figures.failed),
        Column::lost_jobs("Cancelled", |figures| figures.cancelled),
        Column::lost_jobs("Unfinished", |figures| figures.unfinished),
        Column::lost_jobs("Never started", |figures| figures.never_started_jobs),
    ];
    let below = Column::cost("Below guarantee", duration, |figures| figures.below_guarantee);
    let lost = [CPU, GPU].map(|name| {
        let heading = format!("{} lost", resource(name));
        Column::cost(heading, duration, move |figures| figures.work_lost.get(name).copied())
    });
    let used = resources(runs).into_iter().map(|name| {
        let percent = |part| format!("{:.1}%", part * 100.0);
        let heading = format!("{} used", resource(name));
        Column::cost(heading, percent, move |figures| figures.utilisation.get(name).copied())
            .neutral()
    });

    let mut columns =
        vec![Column::cost("Jobs", whole, |figures| Some(figures.jobs as f64)).neutral()];
    columns.extend(lost_jobs.into_iter().filter(is_above_zero));
    columns.extend([
        Column::wait("Mean wait", |waits| waits.mean),
        Column::wait("Median", |waits| waits.median),
        Column::wait("P95", |waits| waits.p95),
        Column::wait("Max", |waits| waits.max),
        Column::cost(
            "Slowdown",
            |mean| format!("{mean:.2}"),
            |figures| figures.mean_bounded_slowdown,
        ),
    ]);
    if !values(&below).is_empty() {
        columns.push(below);
    }
    columns.push(Column::cost("Evictions", whole, |figures| Some(figures.evictions as f64)));
    columns.extend(lost.into_iter().filter(is_above_zero).chain(used));
    columns
}

/// Those that the nodes have.
pub(super) fn resources(runs: &[Run]) -> BTreeSet<&str> {
    runs.iter().flat_map(|run| run.summary.overall.utilisation.keys()).map(String::as_str).collect()
}

/// A resource's name at the start of a heading.
pub(super) fn resource(name: &str) -> String {
    match name {
        CPU | GPU => name.to_uppercase(),
        allot_model::MEMORY => "Memory".to_owned(),
        _ => name.to_owned(),
    }
}

fn whole(count: f64) -> String {
    count.to_string()
}

pub(super) fn duration(seconds: f64) -> String {
    match (seconds * 1e3).round() as u64 {
        0 => Span::ZERO.to_string(),
        LONG.. => format!("{:.0}d", seconds / 86_400.0),
        milliseconds => words::span(Span::from_milliseconds(milliseconds)),
    }
}
