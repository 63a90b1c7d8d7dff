//! A steady rate of requests, with a burst of one second's worth.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep};

const BURST: Duration = Duration::from_secs(1);

pub(super) struct Pace {
    interval: Duration,
    /// When the requests so far will have been paid for.
    paid: Mutex<Instant>,
    line: tokio::sync::Mutex<()>,
}

impl Pace {
    pub(super) fn new(per_second: u32) -> Self {
        let (paid, line) = (Mutex::new(Instant::now()), tokio::sync::Mutex::new(()));
        Self { interval: Duration::from_secs(1) / per_second, paid, line }
    }

    /// Whether a request may go now. One that may not costs nothing.
    pub(super) fn admits(&self) -> bool {
        let (mut paid, now) =
            (self.paid.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        let is_due = *paid < now + BURST;
        if is_due {
            *paid = now.max(*paid) + self.interval;
        }
        is_due
    }

    /// Waits until a request may go. Those that wait go in turn, and one that gives up costs nothing.
    pub(super) async fn turn(&self) {
        let _first_in_line = self.line.lock().await;
        while !self.admits() {
            sleep(self.interval).await;
        }
    }
}
