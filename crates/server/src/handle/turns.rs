//! Shares the scheduler's thread between changes and reads.
//!
//! Changes run one at a time and in order, so each is atomic to the others. A long change gives way
//! to reads between its steps, and reads take turns with each other, one step at a time.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use allot_api::Metrics;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::scheduler::{Interlude, Scheduler};

/// After this long, no further step begins before the other side has had its turn.
pub(super) const TURN: Duration = Duration::from_millis(5);

/// Does one step each time it is called. It may come amid a change, so it must change nothing.
pub(super) type Read = Box<dyn FnMut(&mut Scheduler) -> ControlFlow<()> + Send>;

pub(super) struct Turns {
    inbox: RefCell<mpsc::Receiver<Read>>,
    /// Taken from the inbox and not finished. No longer than the inbox can be.
    in_line: RefCell<VecDeque<Read>>,
    length: Duration,
    began: Cell<Instant>,
    metrics: Arc<Metrics>,
}

impl Turns {
    pub(super) fn new(
        inbox: mpsc::Receiver<Read>,
        length: Duration,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (inbox, began) = (RefCell::new(inbox), Cell::new(Instant::now()));
        Self { inbox, in_line: RefCell::default(), length, began, metrics }
    }

    /// Serves reads amid a change whose turn is over.
    pub(super) fn interlude(self: Rc<Self>) -> Interlude {
        Rc::new(move |scheduler| {
            if self.is_over() {
                self.serve_reads(scheduler);
            }
        })
    }

    /// Waits until a read is in line. It is safe to cancel.
    pub(super) async fn read_waits(&self) {
        if !self.in_line.borrow().is_empty() {
            tokio::task::yield_now().await;
        } else if let Some(read) =
            poll_fn(|context| self.inbox.borrow_mut().poll_recv(context)).await
        {
            self.in_line.borrow_mut().push_back(read);
        }
    }

    /// Begins a turn, and gives the length of the last.
    pub(super) fn begin(&self) -> Duration {
        let now = Instant::now();
        now - self.began.replace(now)
    }

    /// Gives the reads one turn.
    pub(super) fn serve_reads(&self, scheduler: &mut Scheduler) {
        self.metrics.held_by_changes(self.begin());
        let mut has_served = false;
        while !(has_served && self.is_over())
            && let Some(mut read) = self.next_read()
        {
            has_served = true;
            if read(scheduler).is_continue() {
                self.in_line.borrow_mut().push_back(read);
            }
        }
        if has_served {
            self.metrics.held_by_reads(self.begin());
        }
    }

    fn is_over(&self) -> bool {
        self.began.get().elapsed() >= self.length
    }

    fn next_read(&self) -> Option<Read> {
        let (mut inbox, mut in_line) = (self.inbox.borrow_mut(), self.in_line.borrow_mut());
        while in_line.len() < inbox.max_capacity()
            && let Ok(read) = inbox.try_recv()
        {
            in_line.push_back(read);
        }
        in_line.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn a_short_read_does_not_wait_for_the_end_of_a_long_one() {
        let ((reads, inbox), (tell, order)) = (mpsc::channel::<Read>(8), channel());
        let interlude = Rc::new(Turns::new(inbox, Duration::ZERO, Arc::default())).interlude();
        let mut scheduler = Scheduler::new(Default::default(), interlude.clone());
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
            interlude(&mut scheduler);
        }
        assert_eq!(Vec::from_iter(order.try_iter()), ["long", "short", "long"]);
    }
}
