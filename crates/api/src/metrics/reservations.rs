//! Follows reservations through the events. A job has one, on however many nodes.

use std::collections::{HashMap, HashSet};

use allot_model::{Event, EventKind, JobId, Name, Time};
use prometheus::{Counter, Gauge, Histogram, HistogramOpts, Registry};

use super::{LONG, register, seconds};

pub(super) struct Reservations {
    open: HashMap<JobId, Reservation>,
    made: Counter,
    used: Counter,
    dropped: Counter,
    lifetimes: Histogram,
    count: Gauge,
    oldest: Gauge,
}

struct Reservation {
    made: Time,
    /// `None` is room under a max.
    places: HashSet<Option<Name>>,
}

impl Reservations {
    pub(super) fn new(registry: &Registry) -> Self {
        let counter = |name, help| register(registry, Counter::new(name, help));
        let gauge = |name, help| register(registry, Gauge::new(name, help));
        let lifetimes =
            HistogramOpts::new("allot_reservation_age_seconds", "A reservation's age at its end.");
        Self {
            open: HashMap::new(),
            made: counter("allot_reservations_made_total", "Reservations made."),
            used: counter("allot_reservations_used_total", "Reservations that ended in a start."),
            dropped: counter("allot_reservations_dropped_total", "Reservations that did not."),
            lifetimes: register(registry, Histogram::with_opts(lifetimes.buckets(LONG.into()))),
            count: gauge("allot_reservations", "Jobs that hold a reservation."),
            oldest: gauge("allot_oldest_reservation_age_seconds", "The age of the oldest of them."),
        }
    }

    /// Only the whole batch tells whether a release was a start, a move or a loss.
    pub(super) fn observe(&mut self, events: &[Event]) {
        let (mut released, mut started) = (HashMap::new(), HashSet::new());
        for Event { time, kind, id, .. } in events {
            match (kind, self.open.get_mut(id)) {
                (EventKind::Reserved { node }, Some(open)) => {
                    open.places.insert(node.clone());
                }
                (EventKind::Reserved { node }, None) => {
                    self.begin(*id, *time, [node.clone()].into())
                }
                (EventKind::Released { node }, Some(open)) if open.places.contains(node) => {
                    open.places.remove(node);
                    released.insert(*id, *time);
                }
                (EventKind::Started { .. }, Some(_)) => {
                    started.insert(*id);
                }
                _ => {}
            }
        }
        for (job, now) in released {
            let is_used = started.contains(&job);
            if (is_used || self.open.get(&job).is_some_and(|open| open.places.is_empty()))
                && let Some(Reservation { made, places }) = self.open.remove(&job)
            {
                let outcome = if is_used { &self.used } else { &self.dropped };
                outcome.inc();
                self.lifetimes.observe(seconds(now - made));
                // What it still holds is for its next task.
                if !places.is_empty() {
                    self.begin(job, now, places);
                }
            }
        }
    }

    pub(super) fn forget(&mut self) {
        self.dropped.inc_by(self.open.drain().count() as f64);
    }

    pub(super) fn set_gauges(&self, now: Time) {
        self.count.set(self.open.len() as f64);
        let oldest = self.open.values().map(|open| open.made).min();
        self.oldest.set(oldest.map_or(0.0, |made| seconds(now - made)));
    }

    fn begin(&mut self, job: JobId, made: Time, places: HashSet<Option<Name>>) {
        self.made.inc();
        self.open.insert(job, Reservation { made, places });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Made, used and dropped, after batches in which `+n` reserves, `-n` releases and `!` starts.
    fn counts(batches: &[&str]) -> [f64; 3] {
        let mut reservations = Reservations::new(&Registry::new());
        let event = |word: &str| {
            let node = Name::from(&word[1..]);
            let kind = match &word[..1] {
                "+" => EventKind::Reserved { node: Some(node) },
                "-" => EventKind::Released { node: Some(node) },
                _ => EventKind::Started {
                    on_trial: false,
                    task: 0,
                    attempt: 1,
                    node,
                    gpus: Vec::new(),
                },
            };
            Event { time: Time::ZERO, kind, job: "job".into(), id: JobId(1) }
        };
        for batch in batches {
            reservations.observe(&Vec::from_iter(batch.split(' ').map(event)));
        }
        [reservations.made, reservations.used, reservations.dropped].map(|counter| counter.get())
    }

    #[test]
    fn a_reservation_counts_once_however_it_moves() {
        assert_eq!(counts(&["+a +b", "-a +c", "! -b -c"]), [1.0, 1.0, 0.0]);
        assert_eq!(counts(&["+a", "-a !"]), [1.0, 1.0, 0.0]);
        assert_eq!(counts(&["+a", "-a", "!"]), [1.0, 0.0, 1.0]);
        assert_eq!(counts(&["+a", "! -a +a"]), [2.0, 1.0, 0.0]);
        assert_eq!(counts(&["-claimed !"]), [0.0, 0.0, 0.0]);
    }
}
