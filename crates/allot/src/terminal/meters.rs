//! What is used beside what is held, as a person reads it.

use allot_model::api::{Gauge, Measured};
use allot_model::{CPU, GPU, MEMORY, Span, WHOLE};

use crate::terminal::words;

const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// A shorter pause is just the time between two pieces of work.
const NOTABLE_IDLENESS: Span = Span::from_seconds(60);

/// Of CPUs, memory and GPUs, in that order.
pub(crate) fn gauges(measured: &Measured) -> [(&'static str, Option<Gauge>); 3] {
    [(CPU, Some(measured.cpu)), (MEMORY, Some(measured.memory)), (GPU, measured.gpu)]
}

/// Turns CPUs, GPUs or bytes into an amount: thousandths of a CPU or GPU, or bytes.
pub(crate) fn from_units(resource: &str, units: f32) -> u64 {
    let scale = if resource == MEMORY { 1.0 } else { WHOLE as f32 };
    (units * scale).round() as u64
}

/// As [`words::amount`], but a measure is not exact enough for thousandths.
pub(crate) fn figure(resource: &str, amount: u64) -> String {
    let rounded = if resource == MEMORY { amount } else { amount.saturating_add(5) / 10 * 10 };
    words::amount(resource, rounded)
}

/// `0.93 of 4`, or only the first figure where nothing is held.
pub(crate) fn part(resource: &str, Gauge { busy, held }: Gauge) -> String {
    let busy = figure(resource, busy);
    if held == 0 { busy } else { format!("{busy} of {}", figure(resource, held)) }
}

/// `▂ 23%`, or the amount where nothing is held.
pub(crate) fn level(resource: &str, gauge: Gauge) -> String {
    match gauge {
        Gauge { held: 0, .. } => part(resource, gauge),
        Gauge { busy, held } => {
            let part = busy as f32 / held as f32;
            format!("{} {:>3.0}%", glyph(part), part * 100.0)
        }
    }
}

/// A chart of at most `width` characters, as tall as `top` or the highest figure. It is blank where
/// there is no figure.
pub(crate) fn chart(figures: &[Option<f32>], top: f32, width: usize) -> String {
    let top = figures.iter().flatten().fold(top.max(f32::MIN_POSITIVE), |top, it| top.max(*it));
    let column = |figures| mean(figures).map_or(' ', |mean| glyph(mean / top));
    figures.chunks(figures.len().div_ceil(width).max(1)).map(column).collect()
}

pub(crate) fn mean(figures: &[Option<f32>]) -> Option<f32> {
    let count = figures.iter().flatten().count();
    (count > 0).then(|| figures.iter().flatten().sum::<f32>() / count as f32)
}

/// `GPUs idle for 20m`, once that is worth saying.
pub(crate) fn idleness(measured: Option<Measured>) -> Option<String> {
    let span = measured?.gpus_idle_for.filter(|span| *span >= NOTABLE_IDLENESS)?;
    Some(format!("GPUs idle for {}", words::span(span)))
}

fn glyph(part: f32) -> char {
    LEVELS[(part.clamp(0.0, 1.0) * (LEVELS.len() - 1) as f32).round() as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chart_is_as_tall_as_what_is_held_and_blank_where_nothing_was_measured() {
        let figures = [Some(0.0), Some(0.0), None, None, Some(1.0), Some(3.0), Some(4.0), None];
        assert_eq!(chart(&figures, 4.0, 8), "▁▁  ▃▆█ ");
        assert_eq!(chart(&figures, 4.0, 4), "▁ ▅█");
        assert_eq!(chart(&figures, 0.0, 4), "▁ ▅█");
        assert_eq!(chart(&figures, 100.0, 4), "▁ ▁▁");
        assert_eq!(chart(&[Some(0.0)], 0.0, 4), "▁");
    }

    #[test]
    fn a_level_is_a_part_only_of_what_is_held() {
        assert_eq!(level(CPU, Gauge { busy: 926, held: 4000 }), "▃  23%");
        assert_eq!(level(CPU, Gauge { busy: 3000, held: 1000 }), "█ 300%");
        assert_eq!(level(MEMORY, Gauge { busy: 5 << 20, held: 0 }), "5Mi");
        assert_eq!(part(CPU, Gauge { busy: 926, held: 4000 }), "0.93 of 4");
    }
}
