//! How many writes are under way at once: as many as the API server takes.
//!
//! A 429 halves the number, which grows again once its `Retry-After` has passed. If even a single
//! write is turned away, all wait that long.

use std::sync::Arc;
use std::time::Duration;

use allot_api::Metrics;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until};

use crate::lease::Freshness;

pub(super) struct Pace {
    /// Writes take their turns in the order in which they have asked.
    line: Mutex<()>,
    traffic: watch::Sender<Traffic>,
    most: usize,
    lease: Freshness,
    metrics: Arc<Metrics>,
}

struct Traffic {
    under_way: usize,
    /// From 1 to [`Pace::most`].
    allowed: usize,
    grows_from: Instant,
    paused_until: Instant,
}

/// One write that is under way.
pub(super) struct Turn<'a> {
    pace: &'a Pace,
    /// How many were under way when it began, itself included.
    crowd: usize,
}

impl Pace {
    pub(super) fn new(most: usize, lease: Freshness, metrics: Arc<Metrics>) -> Self {
        metrics.kube().set_write_concurrency(most);
        let now = Instant::now();
        let traffic = Traffic { under_way: 0, allowed: most, grows_from: now, paused_until: now };
        Self { line: Mutex::new(()), traffic: watch::Sender::new(traffic), most, lease, metrics }
    }

    pub(super) async fn turn(&self) -> Turn<'_> {
        let _first_in_line = self.line.lock().await;
        _ = self.traffic.subscribe().wait_for(|it| it.under_way < it.allowed).await;
        let paused_until = self.traffic.borrow().paused_until;
        if Instant::now() < paused_until {
            sleep_until(paused_until).await;
        }
        // A renewal that is late may be stuck behind our own writes.
        self.lease.wait().await;
        let mut crowd = 0;
        self.traffic.send_modify(|traffic| {
            traffic.under_way += 1;
            crowd = traffic.under_way;
        });
        Turn { pace: self, crowd }
    }
}

impl Drop for Pace {
    fn drop(&mut self) {
        self.metrics.kube().set_write_concurrency(0);
    }
}

impl Turn<'_> {
    /// The API server has dealt with the write, whatever it made of it.
    pub(super) fn served(self) {
        let Pace { traffic, most, metrics, .. } = self.pace;
        traffic.send_if_modified(|traffic| {
            let grows = traffic.allowed < *most && traffic.grows_from <= Instant::now();
            if grows {
                traffic.allowed += 1;
                metrics.kube().set_write_concurrency(traffic.allowed);
            }
            grows
        });
    }

    /// A 429 that names no time is about this write alone, and slows no other.
    pub(super) fn throttled(self, retry_after: Option<Duration>) {
        let Pace { traffic, most, metrics, .. } = self.pace;
        metrics.kube().throttled();
        let Some(until) = retry_after.map(|wait| Instant::now() + wait) else { return };
        traffic.send_modify(|traffic| {
            if traffic.allowed == *most {
                tracing::warn!("the API server says \"Too many requests\", so writes slow down");
            }
            traffic.allowed = (self.crowd / 2).clamp(1, traffic.allowed);
            traffic.grows_from = traffic.grows_from.max(until);
            if self.crowd == 1 {
                traffic.paused_until = traffic.paused_until.max(until);
            }
            metrics.kube().set_write_concurrency(traffic.allowed);
        });
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.pace.traffic.send_modify(|traffic| traffic.under_way -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    /// With the way to tell it of a renewal.
    fn pace_of_eight() -> (Pace, watch::Sender<Instant>) {
        let (renewals, lease) = watch::channel(Instant::now() + HOUR);
        (Pace::new(8, lease.into(), Arc::default()), renewals)
    }

    /// As many as may begin now.
    fn turns(pace: &Pace) -> Vec<Turn<'_>> {
        let next = || tokio::task::unconstrained(pace.turn()).now_or_never();
        std::iter::from_fn(next).collect()
    }

    #[tokio::test]
    async fn each_429_halves_the_writes_and_they_stay_few_for_as_long_as_it_says() {
        let (pace, _renewals) = pace_of_eight();
        for expected in [8, 4, 2, 1] {
            let mut turns = turns(&pace);
            assert_eq!(turns.len(), expected);
            turns.pop().unwrap().throttled(Some(HOUR));
            turns.into_iter().for_each(Turn::served);
        }
        assert!(turns(&pace).is_empty());
    }

    #[tokio::test]
    async fn full_speed_returns_and_a_429_with_no_time_slows_nothing() {
        let (pace, _renewals) = pace_of_eight();
        turns(&pace).into_iter().for_each(|turn| turn.throttled(Some(Duration::ZERO)));
        for expected in [1, 2, 4, 8, 8] {
            assert_eq!(turns(&pace).into_iter().map(Turn::served).count(), expected);
        }
        turns(&pace).into_iter().for_each(|turn| turn.throttled(None));
        assert_eq!(turns(&pace).len(), 8);
    }

    #[tokio::test]
    async fn nothing_is_written_while_the_lease_is_overdue() {
        let (pace, renewals) = pace_of_eight();
        renewals.send_replace(Instant::now());
        let mut waiting = Box::pin(pace.turn());
        assert!((&mut waiting).now_or_never().is_none());
        renewals.send_replace(Instant::now() + HOUR);
        assert!(waiting.now_or_never().is_some());
    }
}
