//! Ways to wait.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// They grow, and never run out.
pub(crate) struct Pauses(ExponentialBackoff);

impl Pauses {
    /// For asking again whether something has happened.
    pub(crate) fn polling() -> Self {
        Self(growing(Duration::from_millis(2), Duration::from_millis(250)).build())
    }

    /// For reaching the server.
    pub(crate) fn dialling() -> Self {
        Self::scattered(Duration::from_millis(20), Duration::from_secs(2))
    }

    /// For a slot that failed.
    pub(crate) fn repairing() -> Self {
        Self::scattered(Duration::from_millis(250), Duration::from_secs(60))
    }

    /// Each is from half its length to all of it, so that nodes which failed together do not return
    /// together.
    pub(crate) fn scattered(first: Duration, longest: Duration) -> Self {
        Self(growing(first / 2, longest / 2).with_jitter().build())
    }

    pub(crate) fn next(&mut self) -> Duration {
        self.0.next().unwrap_or_default()
    }

    pub(crate) async fn wait(&mut self) {
        tokio::time::sleep(self.next()).await;
    }
}

fn growing(first: Duration, longest: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times()
}

pub(crate) async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}
