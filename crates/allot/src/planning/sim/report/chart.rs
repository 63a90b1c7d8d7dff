//! A level over time, as SVG. The lines stretch with the page, and the text keeps its size.

use allot_model::{Span, printable};
use allot_sim::Grid;
use maud::{Markup, html};

use super::colour;

/// How many heights a line can have. More would add bytes that no eye could see.
const LEVELS: f64 = 200.0;
const MAX_TICKS: u64 = 6;
const DAY: u64 = 86_400;
/// Seconds between the ticks of a short run.
const TICK_STEPS: [u64; 14] =
    [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200];

pub(super) struct Chart {
    pub(super) title: String,
    pub(super) in_percent: bool,
    pub(super) grid: Grid,
    /// One for each run.
    pub(super) lines: Vec<Line>,
}

pub(super) struct Line {
    /// One for each of the grid's steps, until the run ends.
    pub(super) values: Vec<f64>,
    /// A level to draw across the chart.
    pub(super) mark: Option<f64>,
}

impl Chart {
    pub(super) fn render(&self) -> Markup {
        let values = self.lines.iter().flat_map(|line| line.values.iter().chain(&line.mark));
        let highest = values.copied().fold(0.0, f64::max);
        let top = if self.in_percent { 100.0 } else { round_up(highest) };
        let (unit, is_area) = (if self.in_percent { "%" } else { "" }, self.lines.len() == 1);
        let length = self.grid.length().milliseconds();
        let steps = length as f64 / self.grid.step().milliseconds() as f64;
        let view = format!("0 -2 {steps:.2} {}", LEVELS + 4.0);
        let title = printable(&self.title);
        let label = format!("{title}, at most {}{unit}", figure(highest));
        html! {
            figure {
                figcaption { (title) }
                svg.time role="img" aria-label=(label) {
                    @for part in [0.0, 0.5, 1.0] {
                        @let y = percent(1.0 - part);
                        line x2="100%" y1=(y) y2=(y) {}
                        @if highest > 0.0 || part == 0.0 {
                            text.y x="-6" y=(y) { (figure(top * part)) (unit) }
                        }
                    }
                    @for tick in ticks(length) {
                        text.x x=(percent(tick as f64 / length as f64)) y="100%" dy="16" {
                            (Span::from_milliseconds(tick))
                        }
                    }
                    svg viewBox=(view) preserveAspectRatio="none" {
                        @for (index, line) in self.lines.iter().enumerate() {
                            path class={ (colour(index)) @if is_area { " area" } }
                                d=(path(&line.values, top, is_area)) {}
                        }
                    }
                    @for (index, line) in self.lines.iter().enumerate() {
                        @if let Some(y) = line.mark.map(|mark| percent(1.0 - mark / top)) {
                            line class={ "mark " (colour(index)) } x2="100%" y1=(y) y2=(y) {}
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn percent(part: f64) -> String {
    format!("{}%", (part * 1000.0).round() / 10.0)
}

/// Steps, with neighbours of one height as one. An area begins and ends on the floor.
fn path(values: &[f64], top: f64, is_area: bool) -> String {
    let heights = Vec::from_iter(values.iter().map(|value| (LEVELS * (1.0 - value / top)).round()));
    let step = |level: &[f64]| format!("V{}h{}", level[0], level.len());
    let steps: String = heights.chunk_by(|left, right| left == right).map(step).collect();
    match heights.first() {
        Some(first) if !is_area => format!("M0 {first}{steps}"),
        _ => format!("M0 {LEVELS}{steps}V{LEVELS}"),
    }
}

/// The next round figure whose half is round too, for the chart's middle line.
fn round_up(value: f64) -> f64 {
    let value = if value > 0.0 { value.max(0.02) } else { 1.0 };
    let magnitude = 10f64.powf(value.log10().floor());
    let round = [1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0].map(|digit| digit * magnitude);
    round.into_iter().find(|round| *round * 1.000_001 >= value).unwrap_or(10.0 * magnitude)
}

fn figure(value: f64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (size, unit) = units.into_iter().find(|(size, _)| value >= *size).unwrap_or((1.0, ""));
    format!("{}{unit}", (value / size * 1000.0).round() / 1000.0)
}

/// Round times within `length`, in milliseconds.
fn ticks(length: u64) -> impl Iterator<Item = u64> {
    let days = (0..12).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power) * DAY));
    let mut steps = TICK_STEPS.into_iter().chain(days).map(|seconds| seconds.saturating_mul(1000));
    let step = steps.find(|step| length / step <= MAX_TICKS).unwrap_or(length);
    (0..=length / step).map(move |index| index * step)
}
