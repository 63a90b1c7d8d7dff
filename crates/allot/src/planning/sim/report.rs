//! `--report`: one page that loads nothing and runs no script.

use allot_model::printable;
use allot_sim::Grid;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::columns::{self, Across, Column};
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

type Queue<'a> = (&'a str, Across<'a>);

pub(super) fn page(arguments: &Arguments, runs: &[Run]) -> String {
    let start = runs.iter().map(|run| run.summary.start).min().unwrap_or_default();
    let grid = Grid::covering(start, runs.iter().map(|run| run.summary.end).max().unwrap_or(start));
    let (columns, remarks) = (columns::columns(runs), summary::remarks(runs));
    let mut queues = Vec::from_iter(columns::by_queue(runs));
    queues.sort_by_cached_key(|(name, across)| {
        let jobs = across.iter().flatten().map(|figures| figures.jobs).max();
        std::cmp::Reverse((usage::waited(runs, grid, name), jobs))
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
                    (table(runs, &columns, &[("", columns::overall(runs))]))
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

fn by_queue(runs: &[Run], grid: Grid, columns: &[Column<'_>], queues: &[Queue<'_>]) -> Markup {
    let charts = |queues: &[Queue<'_>]| {
        html! { @for (name, across) in queues { (usage::queue(runs, grid, name, across)) } }
    };
    let rows = |queues: &[Queue<'_>]| table(runs, columns, queues);
    html! {
        section {
            h2 { "Queues" }
            p.hint { "Those whose tasks waited longest in all come first." }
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
    queues: &[Queue<'_>],
    (open, most): (usize, usize),
    advice: &str,
    show: impl Fn(&[Queue<'_>]) -> Markup,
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

fn table(runs: &[Run], columns: &[Column<'_>], queues: &[Queue<'_>]) -> Markup {
    let (has_names, is_comparison) =
        (queues.iter().any(|(name, _)| !name.is_empty()), runs.len() > 1);
    html! {
        div.scroll { table {
            thead { tr {
                @if has_names { th.name { "Queue" } }
                @if is_comparison { th.name { "Configuration" } }
                @for column in columns { th { (printable(&column.heading)) } }
            } }
            @for (name, across) in queues {
                tbody { @for (index, (run, figures)) in runs.iter().zip(across).enumerate() {
                    tr {
                        @if has_names && index == 0 {
                            th.name rowspan=(runs.len()) { (printable(name)) }
                        }
                        @if is_comparison { td.name { (key(index, run)) } }
                        @for column in columns {
                            @let text = column.text(*figures);
                            @let is_best = best(column, across).as_ref() == Some(&text);
                            td { @if is_best { b { (text) } } @else { (text) } }
                        }
                    }
                } }
            }
        } }
    }
}

/// The best of the runs' figures as it is written, unless they all read the same.
fn best(column: &Column<'_>, across: &Across<'_>) -> Option<String> {
    let known =
        across.iter().flatten().filter_map(|figures| Some(((column.pick)(figures)?, *figures)));
    let (_, lowest) = known.clone().min_by(|left, right| left.0.total_cmp(&right.0))?;
    let text = column.text(Some(lowest));
    let differs = known.into_iter().any(|(_, figures)| column.text(Some(figures)) != text);
    (column.lower_is_better && differs).then_some(text)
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
            @if runs.len() > 1 { dt { "Bold" } dd { "The lowest among the configurations." } }
        }
    }
}
