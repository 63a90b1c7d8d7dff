//! A steady rate of requests, with a burst of one second's worth.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

const BURST: Duration = Duration::from_secs(1);

pub(super) struct Pace {
    interval: Duration,
    /// When the requests so far will have been paid for.
    paid: Mutex<Instant>,
}

impl Pace {
    pub(super) fn new(per_second: u32) -> Self {
        Self { interval: Duration::from_secs(1) / per_second, paid: Mutex::new(Instant::now()) }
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

    /// Waits until a request may go. Those that wait go in turn.
    pub(super) async fn turn(&self) {
        let paid = {
            let mut paid = self.paid.lock().unwrap_or_else(PoisonError::into_inner);
            *paid = Instant::now().max(*paid) + self.interval;
            *paid
        };
        if let Some(turn) = paid.checked_sub(BURST) {
            sleep_until(turn).await;
        }
    }
}
