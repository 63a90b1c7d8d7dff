//! `--report`: one page that loads nothing and runs no script.

use allot_model::printable;
use allot_sim::Grid;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::columns::{self, Column};
use super::rows::Row;
use super::{Arguments, Run, summary};
use crate::terminal::words;

mod chart;
mod sizes;
mod usage;

const STYLE: &str = include_str!("report/style.css");
/// How many colours the style sheet has.
const COLOURS: usize = 6;
/// How many queues are in plain view, and how many there are with those that are folded away.
const ROWS: (usize, usize) = (12, 500);
const CHARTS: (usize, usize) = (8, 40);

pub(super) fn page(arguments: &Arguments, runs: &[Run]) -> String {
    let start = runs.iter().map(|run| run.summary.start).min().unwrap_or_default();
    let grid = Grid::covering(start, runs.iter().map(|run| run.summary.end).max().unwrap_or(start));
    let (columns, remarks) = (columns::columns(runs), summary::remarks(runs));
    let mut queues = Row::of_queues(runs);
    queues.sort_by_cached_key(|queue| {
        let loses_jobs = (0..runs.len()).any(|run| queue.loses_jobs(run));
        let jobs = queue.figures.iter().flatten().map(|figures| figures.jobs).max();
        std::cmp::Reverse((loses_jobs, usage::waited(runs, grid, queue.name), jobs))
    });
    let name = printable(arguments.file.file_name().unwrap_or_default().display());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { (name) " · allot sim" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    h1 { (name) }
                    p { (setting(arguments)) }
                }
                @if runs.len() > 1 {
                    nav { @for (index, run) in runs.iter().enumerate() { (key(index, run)) } }
                }
                section {
                    h2 { "Whole cluster" }
                    @for (index, run) in runs.iter().enumerate() {
                        p {
                            @if runs.len() > 1 { (key(index, run)) " " }
                            (summary::outcome(run)) "."
                        }
                    }
                    (table(runs, &columns, &[Row::overall(runs)]))
                    @if !remarks.is_empty() {
                        ul { @for remark in &remarks { li { (printable(remark)) } } }
                    }
                    (usage::cluster(runs, grid))
                    p.hint {
                        "Time counts from the first arrival. Each step is the mean over "
                        (words::span(grid.step())) "."
                    }
                }
                (sizes::section(runs))
                @if queues.len() > 1 { (by_queue(runs, grid, &columns, &queues)) }
                footer { (glossary(runs)) }
            }
        }
    };
    page.into_string()
}

fn setting(arguments: &Arguments) -> String {
    let mut parts = vec!["Replayed by allot sim".to_owned()];
    if !arguments.nodes.is_empty() {
        parts.push(format!("on {}", arguments.nodes.join(" and ")));
    }
    if let [config] = arguments.config.as_slice() {
        parts.push(format!("under {}", config.display()));
    }
    parts.extend(arguments.load.map(|load| format!("at {load} times its load")));
    printable(parts.join(" "))
}

fn by_queue(runs: &[Run], grid: Grid, columns: &[Column<'_>], queues: &[Row<'_>]) -> Markup {
    let charts = |queues: &[Row<'_>]| {
        html! { @for queue in queues { (usage::queue(runs, grid, queue)) } }
    };
    let rows = |queues: &[Row<'_>]| table(runs, columns, queues);
    html! {
        section {
            h2 { "Queues" }
            p.hint {
                @if runs.len() > 1 {
                    "First come those of which a configuration loses jobs, and then those whose "
                    "tasks waited longest in all."
                } @else { "Those whose tasks waited longest in all come first." }
            }
            (folded(queues, ROWS, "--json has the figures of all.", rows))
        }
        section {
            h2 { "Use and backlog of each queue" }
            p.hint {
                "Use is of the resource of which the queue took the largest share. "
                "A dashed line is its guarantee."
            }
            (folded(queues, CHARTS, "They waited less than these.", charts))
        }
    }
}

/// Shows the first queues, folds the next away, and counts the rest.
fn folded(
    queues: &[Row<'_>],
    (open, most): (usize, usize),
    advice: &str,
    show: impl Fn(&[Row<'_>]) -> Markup,
) -> Markup {
    let (kept, left_out) = queues.split_at(most.min(queues.len()));
    let (open, more) = kept.split_at(open.min(kept.len()));
    html! {
        (show(open))
        @if !more.is_empty() {
            details {
                summary { (words::count(more.len() as u64, "more queue")) }
                (show(more))
                @if !left_out.is_empty() {
                    @let left_out = words::count(left_out.len() as u64, "queue");
                    p.hint { "Left out: " (left_out) ". " (advice) }
                }
            }
        }
    }
}

fn table(runs: &[Run], columns: &[Column<'_>], rows: &[Row<'_>]) -> Markup {
    let (has_names, is_comparison) = (rows.iter().any(|row| !row.name.is_empty()), runs.len() > 1);
    let overall = Row::overall(runs);
    html! {
        div.scroll { table {
            thead { tr {
                @if has_names { th.name { "Queue" } }
                @if is_comparison { th.name { "Configuration" } }
                @for column in columns { th { (printable(&column.heading)) } }
            } }
            @for row in rows {
                @let best = Vec::from_iter(columns.iter().map(|column| row.best(column, &overall)));
                tbody { @for (index, run) in runs.iter().enumerate() {
                    tr {
                        @if has_names && index == 0 { th.name rowspan=(runs.len()) { (label(row)) } }
                        @if is_comparison { td.name { (key(index, run)) } }
                        @for (column, best) in columns.iter().zip(&best) {
                            @let text = column.text(row.figures[index]);
                            td {
                                @if best[index] { b { (text) } }
                                @else if row.is_worse_loss(column, index) { mark { (text) } }
                                @else { (text) }
                            }
                        }
                    }
                } }
            }
        } }
    }
}

fn label(queue: &Row<'_>) -> Markup {
    let name = printable(queue.name);
    html! {
        // A long path is broken after a dot.
        @for part in name.split_inclusive('.') { (part) @if part.ends_with('.') { wbr; } }
        @if queue.is_parent { " " small { "and all under it" } }
    }
}

/// The class that gives a run its colour.
fn colour(index: usize) -> String {
    format!("c{}", index % COLOURS)
}

fn key(index: usize, run: &Run) -> Markup {
    html! { span class={ "key " (colour(index)) } { (printable(&run.config)) } }
}

fn glossary(runs: &[Run]) -> Markup {
    html! {
        dl {
            dt { "Failed" }
            dd { "Killed at the time limit, or cut short and not allowed to restart." }
            dt { "Never started" }
            dd { "Those of the cancelled and unfinished jobs of which no task ran." }
            dt { "Wait" }
            dd { "From a job's arrival, or the end of its last dependency, to its first start." }
            dt { "Slowdown" }
            dd { "A job's wait and run over its run, counted as at least 10 s; the mean." }
            dt { "Below guarantee" }
            dd {
                "How long a queue had tasks waiting while it used less than its guarantee. "
                "For the whole cluster, the sum over its queues."
            }
            dt { "Lost" }
            dd { "CPU or GPU time of attempts that were evicted, or whose node went down." }
            dt { "Used" }
            dd { "The share of what the nodes had, over the whole run." }
            @if runs.len() > 1 {
                dt { mark { "Marked" } }
                dd { "More jobs than under another configuration." }
                dt { b { "Bold" } }
                dd {
                    "The lowest among the configurations that start and finish the most jobs, "
                    "both of this queue and in all."
                }
            }
        }
    }
}
