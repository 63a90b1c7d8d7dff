//! The charts of use and backlog over time.

use std::collections::BTreeMap;

use allot_model::{CPU, GPU, MEMORY, WHOLE};
use allot_sim::{Grid, QueueTimeline, Series};
use maud::{Markup, html};

use super::chart::{Chart, Line};
use super::label;
use crate::planning::sim::rows::Row;
use crate::planning::sim::{Run, columns};

/// Zero throughout if the run has no such series.
fn means(run: &Run, grid: Grid, series: Option<&Series>) -> Vec<f64> {
    series.unwrap_or(&Series::default()).means(grid, run.summary.end - run.summary.start)
}

/// The most milliseconds that the queue's tasks waited in all, in any run.
pub(super) fn waited(runs: &[Run], grid: Grid, name: &str) -> u64 {
    let sum = |run: &Run| {
        let waiting = run.timeline.queues.get(name).map(|queue| &queue.waiting);
        means(run, grid, waiting).into_iter().sum::<f64>() * grid.step().milliseconds() as f64
    };
    runs.iter().map(|run| sum(run) as u64).max().unwrap_or(0)
}

pub(super) fn cluster(runs: &[Run], grid: Grid) -> Markup {
    let usage = |resource: &str| {
        let line = |run: &Run| {
            let used = means(run, grid, run.timeline.all.used.get(resource));
            let capacity = means(run, grid, run.timeline.capacity.get(resource));
            let percent = |(used, all): (f64, f64)| (100.0 * used / all.max(1e-9)).min(100.0);
            Line { values: used.into_iter().zip(capacity).map(percent).collect(), mark: None }
        };
        let title = format!("{} in use", columns::resource(resource));
        Chart { title, in_percent: true, grid, lines: runs.iter().map(line).collect() }.render()
    };
    html! {
        div {
            @for resource in columns::resources(runs) { (usage(resource)) }
            (backlog(runs, grid, |run| Some(&run.timeline.all)))
        }
    }
}

pub(super) fn queue(runs: &[Run], grid: Grid, row: &Row<'_>) -> Markup {
    let (name, resource) = (row.name, dominant_resource(row));
    let (unit, noun) = match resource {
        CPU | GPU => (WHOLE, format!("{}s", columns::resource(resource))),
        MEMORY => (1 << 30, "GiB of memory".to_owned()),
        _ => (1, resource.to_owned()),
    };
    let line = |run: &Run| {
        let queue = run.timeline.queues.get(name);
        let used = means(run, grid, queue.and_then(|queue| queue.used.get(resource)));
        let guaranteed = queue.and_then(|queue| queue.guaranteed.get(resource));
        Line {
            values: used.into_iter().map(|used| used / unit as f64).collect(),
            mark: guaranteed.map(|amount| amount as f64 / unit as f64),
        }
    };
    let lines = runs.iter().map(line).collect();
    html! {
        h3 { (label(row)) }
        div.charts.small {
            (Chart { title: format!("{noun} in use"), in_percent: false, grid, lines }.render())
            (backlog(runs, grid, |run| run.timeline.queues.get(name)))
        }
    }
}

fn dominant_resource<'a>(row: &Row<'a>) -> &'a str {
    let mut shares = BTreeMap::<&str, f64>::new();
    for (resource, share) in row.figures.iter().flatten().flat_map(|figures| &figures.utilisation) {
        *shares.entry(resource).or_default() += share;
    }
    let largest = shares.into_iter().rev().max_by(|left, right| left.1.total_cmp(&right.1));
    largest.map_or(CPU, |(resource, _)| resource)
}

fn backlog(runs: &[Run], grid: Grid, pick: impl Fn(&Run) -> Option<&QueueTimeline>) -> Markup {
    let line = |run| Line { values: means(run, grid, pick(run).map(|it| &it.waiting)), mark: None };
    let lines = runs.iter().map(line).collect();
    Chart { title: "Tasks waiting".to_owned(), in_percent: false, grid, lines }.render()
}
