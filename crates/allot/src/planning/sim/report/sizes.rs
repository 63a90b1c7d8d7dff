//! The charts of waits by the size of jobs, which show whether large jobs starve.

use std::collections::BTreeMap;

use allot_model::{CPU, GPU, Span};
use allot_sim::Waits;
use maud::{Markup, html};

use super::chart::percent;
use super::colour;
use crate::planning::sim::Run;
use crate::planning::sim::columns::{self, duration};
use crate::terminal::words;

/// In seconds.
const TICKS: [u64; 9] = [0, 10, 60, 600, 3600, 21_600, 86_400, 604_800, 5_184_000];
/// In pixels: between the runs of one size, and added between sizes.
const PITCH: usize = 11;
const GAP: usize = 12;

/// For each size, the number of jobs and their waits in each run that started any.
type Classes<'a> = BTreeMap<u128, Vec<(usize, &'a (usize, Waits))>>;

pub(super) fn section(runs: &[Run]) -> Markup {
    let charts = [CPU, GPU].map(|resource| (resource, classes(runs, resource)));
    let charts = Vec::from_iter(charts.iter().filter(|(_, classes)| !classes.is_empty()));
    html! {
        @if !charts.is_empty() {
            section {
                h2 { "Waits by job size" }
                p.hint {
                    "A dot is the median, its bar reaches to the 95th percentile, and its thin line "
                    "to the longest wait. The scale is logarithmic."
                }
                div.charts.sizes {
                    @for (resource, classes) in charts { (chart(runs, resource, classes)) }
                }
            }
        }
    }
}

fn classes<'a>(runs: &'a [Run], resource: &str) -> Classes<'a> {
    let mut classes = Classes::new();
    for (index, run) in runs.iter().enumerate() {
        for (size, class) in run.timeline.sizes.get(resource).into_iter().flatten() {
            classes.entry(*size).or_default().push((index, class));
        }
    }
    classes
}

fn chart(runs: &[Run], resource: &str, classes: &Classes<'_>) -> Markup {
    let longest = classes.values().flatten().map(|(_, (_, waits))| waits.max).fold(60.0, f64::max);
    let next_tick = TICKS.into_iter().map(|tick| tick as f64).find(|tick| *tick >= longest);
    let longest = next_tick.unwrap_or(longest);
    let x = |seconds: f64| percent(seconds.ln_1p() / longest.ln_1p());
    let band = runs.len() * PITCH + GAP;
    let (height, noun) = (classes.len() * band, columns::resource(resource));
    html! {
        figure {
            figcaption { (noun) "s of the whole job" }
            svg height=(height) role="img" aria-label={ "Waits by a job's " (noun) "s" } {
                @for tick in TICKS.into_iter().filter(|tick| *tick as f64 <= longest) {
                    @let x = x(tick as f64);
                    line x1=(x) x2=(x) y2="100%" {}
                    text.x x=(x) y="100%" dy="16" { (Span::from_seconds(tick)) }
                }
                @for (row, (size, class)) in classes.iter().enumerate() {
                    @let middle = row * band + band / 2;
                    @let jobs = class.iter().map(|(_, (jobs, _))| *jobs).max().unwrap_or(0);
                    @if row > 0 { line.row x2="100%" y1=(row * band) y2=(row * band) {} }
                    text.y.size x="-12" y=(middle) {
                        @if *size > 2 { (size / 2 + 1) "–" } @else if *size == 1 { "≤ " } (size)
                    }
                    text.count x="100%" dx="12" y=(middle) { (words::count(jobs as u64, "job")) }
                    @for (index, (_, waits)) in class {
                        @let y = row * band + (GAP + PITCH) / 2 + index * PITCH;
                        g class=(colour(*index)) {
                            title {
                                "median " (duration(waits.median)) ", P95 " (duration(waits.p95))
                                ", max " (duration(waits.max))
                            }
                            line.whisker x1=(x(waits.median)) x2=(x(waits.max)) y1=(y) y2=(y) {}
                            line.bar x1=(x(waits.median)) x2=(x(waits.p95)) y1=(y) y2=(y) {}
                            circle cx=(x(waits.median)) cy=(y) r="4" {}
                        }
                    }
                }
            }
        }
    }
}
