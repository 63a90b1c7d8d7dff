//! A queue's use against its guarantee and its max, as a part of its partition.

use allot_model::{CPU, QueueStatus, Resources};

pub(crate) const LEGEND: &str =
    "█ guaranteed and used   ▒ borrowed   ░ guaranteed and idle   · up to its max";

const WIDTH: u32 = 20;

/// It shows the resource of which the queue uses most, or else is guaranteed most.
pub(super) fn draw(queue: &QueueStatus, capacity: &Resources) -> Option<String> {
    let offered = capacity.iter().filter(|(_, whole)| *whole > 0);
    let parts = offered.map(|(resource, whole)| {
        let part = |of: &Resources| of.get(resource).map(|amount| amount as f64 / whole as f64);
        let (used, guaranteed) = (part(&queue.used), part(&queue.guaranteed));
        (used.unwrap_or(0.0), guaranteed.unwrap_or(0.0), resource, part(&queue.max).unwrap_or(1.0))
    });
    let (used, guaranteed, resource, max) = parts.max_by(|left, right| {
        let larger = left.0.total_cmp(&right.0).then(left.1.total_cmp(&right.1));
        larger.then((left.2 == CPU).cmp(&(right.2 == CPU)))
    })?;
    let cell = |index: u32| {
        // However little there is, it fills the first cell.
        let middle = if index == 0 { 0.0 } else { (f64::from(index) + 0.5) / f64::from(WIDTH) };
        match (middle < used, middle < guaranteed) {
            (true, true) => '█',
            (true, false) => '▒',
            (false, true) => '░',
            (false, false) if middle < max => '·',
            (false, false) => ' ',
        }
    };
    Some(format!("{} {:>3.0}% {resource}", String::from_iter((0..WIDTH).map(cell)), used * 100.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_what_is_guaranteed_from_what_is_borrowed() {
        for (used, guaranteed, max, expected) in [
            ("cpu=50", "cpu=25", "cpu=75", "█████▒▒▒▒▒·····       50% cpu"),
            ("cpu=1", "cpu=25", "", "█░░░░···············   1% cpu"),
            ("cpu=1,gpu=3", "cpu=25", "", "▒▒▒▒▒▒▒▒▒▒▒▒▒▒▒·····  75% gpu"),
            ("", "gpu=2", "", "░░░░░░░░░░··········   0% gpu"),
            ("", "", "", "····················   0% cpu"),
        ] {
            let queue = QueueStatus {
                recent_use: 0.0,
                budget: None,
                name: "a".into(),
                partition: "default".into(),
                draining: false,
                stopped: false,
                on_lent_room: Default::default(),
                weight: Default::default(),
                guaranteed: guaranteed.parse().unwrap(),
                max: max.parse().unwrap(),
                used: used.parse().unwrap(),
                running_tasks: 0,
                waiting_tasks: 0,
            };
            assert_eq!(draw(&queue, &"cpu=100,gpu=4".parse().unwrap()).unwrap(), expected);
        }
    }
}
