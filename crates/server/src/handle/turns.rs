//! Shares the scheduler's thread between changes and reads.
//!
//! Changes run one at a time and in order, so each is atomic to the others. A long change gives way
//! to reads between its steps, and reads take turns with each other, one step at a time.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Scheduler;

/// After this long, no further step begins before the other side has had its turn.
pub(super) const TURN: Duration = Duration::from_millis(5);

/// Does one step each time it is called. It may come amid a change, so it must change nothing.
pub(super) type Read = Box<dyn FnMut(&mut Scheduler) -> ControlFlow<()> + Send>;

pub(super) struct Turns {
    inbox: mpsc::Receiver<Read>,
    /// Taken from the inbox and not finished. No longer than the inbox can be.
    in_line: VecDeque<Read>,
    length: Duration,
    began: Instant,
}

impl Turns {
    pub(super) fn new(inbox: mpsc::Receiver<Read>, length: Duration) -> Self {
        Self { inbox, in_line: VecDeque::new(), length, began: Instant::now() }
    }

    /// Waits until a read is in line. It is safe to cancel.
    pub(super) async fn read_waits(&mut self) {
        if !self.in_line.is_empty() {
            tokio::task::yield_now().await;
        } else if let Some(read) = self.inbox.recv().await {
            self.in_line.push_back(read);
        }
    }

    /// Begins a turn, and gives the length of the last.
    pub(super) fn begin(&mut self) -> Duration {
        let last = std::mem::replace(&mut self.began, Instant::now());
        self.began - last
    }

    fn is_over(&self) -> bool {
        self.began.elapsed() >= self.length
    }

    fn next_read(&mut self) -> Option<Read> {
        while self.in_line.len() < self.inbox.max_capacity()
            && let Ok(read) = self.inbox.try_recv()
        {
            self.in_line.push_back(read);
        }
        self.in_line.pop_front()
    }
}

impl Scheduler {
    /// Every loop of a change whose length a user decides calls this between its steps.
    pub(super) fn give_way(&mut self) {
        if self.turns.is_over() {
            self.serve_reads();
        }
    }

    /// Gives the reads one turn.
    pub(super) fn serve_reads(&mut self) {
        self.metrics.held_by_changes(self.turns.begin());
        let mut has_served = false;
        while !(has_served && self.turns.is_over())
            && let Some(mut read) = self.turns.next_read()
        {
            has_served = true;
            if read(self).is_continue() {
                self.turns.in_line.push_back(read);
            }
        }
        if has_served {
            self.metrics.held_by_reads(self.turns.begin());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc::channel};

    use allot_api::Person;
    use allot_model::{JobId, JobState};
    use allot_store::Counters;
    use serde_json::{Value, json};

    use super::*;
    use crate::clock::Clock;
    use crate::submission::{PreparedSubmit, States};

    /// Its turns end after each step.
    fn scheduler() -> (Scheduler, mpsc::Sender<Read>) {
        let (counters, (reads, inbox)) = (Counters::default(), mpsc::channel(8));
        let (clock, turns) =
            (Arc::new(Clock::resume(&counters)), Turns::new(inbox, Duration::ZERO));
        (Scheduler::new(counters, clock, Arc::default(), turns), reads)
    }

    fn ada() -> Person {
        Person { token: 1, user: "ada".into(), groups: Vec::new(), is_admin: false }
    }

    fn submit(scheduler: &mut Scheduler, jobs: Value) {
        let request = serde_json::from_value(json!({"jobs": jobs})).unwrap();
        scheduler
            .submit(&PreparedSubmit::new(ada(), request).unwrap(), &States::new())
            .unwrap()
            .unwrap();
    }

    /// The values that a read sees at its steps during `change`, without repeats.
    fn seen_during(
        (scheduler, reads): &mut (Scheduler, mpsc::Sender<Read>),
        look: fn(&Scheduler) -> usize,
        change: impl FnOnce(&mut Scheduler),
    ) -> Vec<usize> {
        let (tell, seen) = channel();
        let read = move |scheduler: &mut Scheduler| match tell.send(look(scheduler)) {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        };
        reads.try_send(Box::new(read)).unwrap();
        change(scheduler);
        let mut values: Vec<_> = seen.try_iter().collect();
        values.dedup();
        // The read ends at its next step, once nobody listens.
        drop(seen);
        scheduler.serve_reads();
        values
    }

    #[test]
    fn reads_come_between_the_jobs_of_a_submission_which_one_round_stores() {
        let mut cluster = scheduler();
        let change = |scheduler: &mut Scheduler| submit(scheduler, json!([{}, {}, {}]));
        assert_eq!(
            seen_during(&mut cluster, |scheduler| scheduler.jobs.len(), change),
            [0, 1, 2, 3]
        );
        let saved = |scheduler: &Scheduler| scheduler.round.changes.jobs.len();
        let take =
            |scheduler: &mut Scheduler| assert_eq!(scheduler.take_round().changes.jobs.len(), 3);
        assert_eq!(seen_during(&mut cluster, saved, take), [0, 1, 2]);
    }

    #[test]
    fn reads_come_between_the_jobs_that_a_cancellation_ends() {
        let mut cluster = scheduler();
        submit(&mut cluster.0, json!([{"name": "a"}, {"after": ["a"]}, {"after": ["a"]}]));
        let cancelled = |scheduler: &Scheduler| {
            let states = scheduler.jobs.values().map(|job| job.record.summary.state);
            states.filter(|state| *state == JobState::Cancelled).count()
        };
        let cancel = |scheduler: &mut Scheduler| scheduler.cancel(&ada(), JobId(1)).unwrap();
        assert_eq!(seen_during(&mut cluster, cancelled, cancel), [0, 1, 2]);
    }

    #[test]
    fn a_short_read_does_not_wait_for_the_end_of_a_long_one() {
        let ((mut scheduler, reads), (tell, order)) = (scheduler(), channel());
        for (name, mut steps) in [("long", 4), ("short", 1)] {
            let tell = tell.clone();
            let read = move |_: &mut Scheduler| {
                tell.send(name).unwrap();
                steps -= 1;
                if steps == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            reads.try_send(Box::new(read)).unwrap();
        }
        for _ in 0..3 {
            scheduler.serve_reads();
        }
        assert_eq!(Vec::from_iter(order.try_iter()), ["long", "short", "long"]);
    }
}
