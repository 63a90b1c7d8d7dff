//! Who holds most without using it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use allot_model::api::{Gauge, QueueMeasured};
use allot_model::{DEFAULT, Name};

use crate::terminal::print::Table;
use crate::terminal::{meters, words};

/// How many updates a chart shows.
const CHART_WIDTH: usize = 10;

/// A queue, a partition and a user.
type Holder = [Name; 3];

/// The latest readings of each holder that is measured now, oldest first. No list is empty.
#[derive(Default)]
pub(super) struct Holders(BTreeMap<Holder, VecDeque<QueueMeasured>>);

impl Holders {
    pub(super) fn update(&mut self, readings: &[QueueMeasured]) {
        let mut earlier = std::mem::take(&mut self.0);
        for reading in readings {
            let holder = [&reading.queue, &reading.partition, &reading.user].map(Name::clone);
            let mut past = earlier.remove(&holder).unwrap_or_default();
            if past.len() == CHART_WIDTH {
                past.pop_front();
            }
            past.push_back(reading.clone());
            self.0.insert(holder, past);
        }
    }

    /// Most unused GPUs first, and then most unused CPUs. `None` if nothing is measured.
    pub(super) fn table(&self) -> Option<Table> {
        let mut rows =
            Vec::from_iter(self.0.values().filter_map(|past| Some((past.back()?, past))));
        let unused = |Gauge { busy, held }| held.saturating_sub(busy);
        rows.sort_by_key(|(QueueMeasured { measured, .. }, _)| {
            Reverse((measured.gpu.map_or(0, unused), unused(measured.cpu)))
        });
        let mut table = Table::new(&["USER", "QUEUE", "CPU USED", "MEMORY USED", "GPU USED"]);
        for (QueueMeasured { queue, partition, user, .. }, past) in &rows {
            let queue = match &**partition {
                DEFAULT => queue.to_string(),
                _ => format!("{queue} in {partition}"),
            };
            let [cpu, memory, gpu] = std::array::from_fn(|at| words::or_dash(cell(past, at)));
            table.row(&[user, &queue, &cpu, &memory, &gpu]);
        }
        (!rows.is_empty()).then_some(table)
    }
}

/// The chart and the figure of one resource. `at` is its place among the [`meters::gauges`].
fn cell(past: &VecDeque<QueueMeasured>, at: usize) -> Option<String> {
    let gauge_of = |reading: &QueueMeasured| meters::gauges(&reading.measured)[at];
    let (resource, now) = gauge_of(past.back()?);
    let now = now?;
    if now.held == 0 {
        // With nothing to be a part of, any steady figure would be drawn as full.
        return Some(meters::part(resource, now));
    }
    let busy = Vec::from_iter(past.iter().map(|it| gauge_of(it).1.map(|gauge| gauge.busy as f32)));
    let chart = meters::chart(&busy, now.held as f32, CHART_WIDTH);
    Some(format!("{chart} {}", meters::part(resource, now)))
}

#[cfg(test)]
mod tests {
    use allot_model::api::Measured;

    use super::*;

    fn reading(user: &str, cpus: u64, busy_gpus: Option<u64>) -> QueueMeasured {
        let cpu = Gauge { busy: 1000, held: cpus * 1000 };
        let gpu = busy_gpus.map(|busy| Gauge { busy: busy * 1000, held: 2000 });
        let measured = Measured { tasks: 1, cpu, gpu, ..Measured::default() };
        QueueMeasured { queue: "q".into(), partition: DEFAULT.into(), user: user.into(), measured }
    }

    #[test]
    fn unused_gpus_come_before_unused_cpus_and_charts_grow_to_their_width() {
        let mut holders = Holders::default();
        for busy in [2; 20].into_iter().chain([0, 0]) {
            holders.update(&[
                reading("ada", 1, None),
                reading("bob", 64, None),
                reading("cy", 1, Some(busy)),
            ]);
        }
        let table = holders.table().unwrap().to_string();
        let rows = Vec::from_iter(table.lines().skip(1));
        assert_eq!(Vec::from_iter(rows.iter().map(|row| &row[..3])), ["cy ", "bob", "ada"]);
        assert!(rows[0].ends_with(" ████████▁▁ 0 of 2"), "{table}");

        // No memory is held, so it has no chart.
        assert!(rows[0].contains(" 1 of 1   0  "), "{table}");

        holders.update(&[]);
        assert!(holders.table().is_none());
    }
}
