//! The results of one run or several, in the terminal.

use std::fmt::Display;

use allot_model::Reason;
use allot_sim::{Figures, NeverStarted};
use miette::Result;

use super::rows::Row;
use super::{Run, columns};
use crate::terminal::print::{self, Table};
use crate::terminal::words::{self, count};

const MAX_REJECTIONS_SHOWN: usize = 10;
const LOSES_JOBS: &str = "Fewer jobs started or succeeded than under another configuration, which flatters its other figures.";

pub(super) fn print(runs: &[Run]) -> Result<()> {
    runs.iter().try_for_each(|run| print::text(about(runs, run, outcome(run))))?;
    print::line(format_args!("\n{}", table(runs)))?;
    remarks(runs).into_iter().try_for_each(print::text)
}

pub(super) fn outcome(Run { summary, .. }: &Run) -> String {
    let Figures { jobs, succeeded, failed, cancelled, unfinished, .. } = summary.overall;
    format!(
        "{} in {}: {succeeded} succeeded, {failed} failed, {cancelled} cancelled, \
         {unfinished} unfinished",
        count(jobs as u64, "job"),
        columns::duration((summary.end - summary.start).milliseconds() as f64 / 1e3),
    )
}

/// What the figures leave out, a sentence each.
pub(super) fn remarks(runs: &[Run]) -> Vec<String> {
    let mut remarks = Vec::new();
    let overall = Row::overall(runs);
    for (index, run) in runs.iter().enumerate() {
        if run.is_idle() {
            remarks.push(about(runs, run, "No job ran."));
        } else if overall.loses_jobs(index) {
            remarks.push(about(runs, run, LOSES_JOBS));
        }
        for NeverStarted { jobs, first_job, reason } in &run.summary.never_started {
            let Reason { code, message, remedy } = reason;
            let (jobs, code) = (count(*jobs as u64, "job"), words::name(code));
            let mut remark =
                format!("Never started {jobs} (first {first_job}): {message} [{code}]");
            if !remedy.is_empty() {
                remark = format!("{remark} → {remedy}");
            }
            remarks.push(about(runs, run, remark));
        }
        for rejected in run.summary.rejected.iter().take(MAX_REJECTIONS_SHOWN) {
            let (jobs, first) = (count(rejected.jobs as u64, "job"), &rejected.first_job);
            let remark = format!("Rejected {jobs} (first {first}): {}", rejected.reason);
            remarks.push(about(runs, run, remark));
        }
        if run.summary.rejected.len() > MAX_REJECTIONS_SHOWN {
            let remark = "More were rejected for other reasons; --json lists them all.";
            remarks.push(about(runs, run, remark));
        }
    }
    if let Some(Run { summary, .. }) = runs.first() {
        remarks.extend(summary.skipped.iter().map(|skipped| {
            let (rows, first) = (count(skipped.rows, "row"), skipped.first_line);
            format!("Skipped {rows} (first on line {first}): {}", skipped.reason)
        }));
        remarks.extend(summary.notes.iter().cloned());
    }
    remarks
}

fn about(runs: &[Run], run: &Run, text: impl Display) -> String {
    if runs.len() > 1 { format!("{}: {text}", run.config) } else { text.to_string() }
}

/// A queue's runs stand one beneath the other, so that each figure is next to its rivals.
fn table(runs: &[Run]) -> Table {
    let (columns, is_comparison) = (columns::columns(runs), runs.len() > 1);
    let figures = columns.iter().map(|column| format!(">{}", column.heading.to_uppercase()));
    let figures: Vec<_> = figures.collect();
    let names = ["QUEUE"].into_iter().chain(is_comparison.then_some("CONFIG"));
    let mut table = Table::new(&Vec::from_iter(names.chain(figures.iter().map(String::as_str))));

    let mut rows = Row::of_queues(runs);
    if rows.len() != 1 || runs.iter().any(|run| !run.summary.rejected.is_empty()) {
        rows.push(Row { name: "(all)", ..Row::overall(runs) });
    }
    for row in rows {
        for (run, figures) in runs.iter().zip(row.figures) {
            let mut cells = vec![row.name.to_owned()];
            if is_comparison {
                cells.push(run.config.clone());
            }
            cells.extend(columns.iter().map(|column| column.text(figures)));
            table.row(&cells.iter().map(|cell| cell as _).collect::<Vec<_>>());
        }
    }
    table
}
