//! A check that runs again and again beside the node, and the latest of its results.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// The node's end. Dropping it stops the checks.
pub(crate) struct Monitor<T> {
    latest: watch::Receiver<T>,
    doubt: Arc<Notify>,
    _checks: JoinSet<()>,
}

/// The checks' end.
pub(crate) struct Reporter<T> {
    latest: watch::Sender<T>,
    doubt: Arc<Notify>,
}

impl<T: Clone> Monitor<T> {
    pub(crate) fn start<Checks>(first: T, checks: impl FnOnce(Reporter<T>) -> Checks) -> Self
    where
        Checks: Future<Output = ()> + Send + 'static,
    {
        let ((report, latest), doubt) = (watch::channel(first), Arc::new(Notify::new()));
        let checks = checks(Reporter { latest: report, doubt: doubt.clone() });
        Self { latest, doubt, _checks: JoinSet::from_iter([checks]) }
    }

    pub(crate) fn latest(&self) -> T {
        self.latest.borrow().clone()
    }

    /// Something has gone wrong, so the next check should come early.
    pub(crate) fn doubt(&self) {
        self.doubt.notify_one();
    }

    /// It is safe to cancel, and never completes once the checks have ended.
    pub(crate) async fn changed(&mut self) {
        if self.latest.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

impl<T: PartialEq> Reporter<T> {
    /// Wakes the node only if the result is new.
    pub(crate) fn publish(&self, result: T) {
        self.latest.send_if_modified(|latest| std::mem::replace(latest, result) != *latest);
    }

    pub(crate) fn has_published(&self, result: &T) -> bool {
        *self.latest.borrow() == *result
    }

    /// Says whether a doubt cut the pause short.
    pub(crate) async fn pause(&self, longest: Duration) -> bool {
        timeout(longest, self.doubt.notified()).await.is_ok()
    }
}
