//! Asks the driver again and again, since GPUs fail and come late.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::listing::{Listing, PATIENCE};
use crate::keeper::or_never;

const INTERVAL: Duration = Duration::from_secs(10);
const INTERVAL_WITH_NO_LIBRARY: Duration = Duration::from_secs(60);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// With no persistence daemon, each question first wakes every GPU, which takes seconds.
const PAUSE_PER_TIME_ASKING: u32 = 10;

pub(crate) struct Watch {
    latest: watch::Receiver<Option<Listing>>,
    doubt: Arc<Notify>,
    _asking: JoinSet<()>,
}

impl Watch {
    /// `subcommand` must lead to [`list_gpus`](super::list_gpus).
    pub(crate) fn start(subcommand: &'static str) -> Self {
        let (report, latest) = watch::channel(None);
        let (doubt, mut asking) = (Arc::new(Notify::new()), JoinSet::new());
        asking.spawn(repeat(subcommand, doubt.clone(), report));
        Self { latest, doubt, _asking: asking }
    }

    /// A task with a GPU has failed, so the next should not get that GPU unchecked for long.
    pub(crate) fn doubt(&self) {
        self.doubt.notify_one();
    }

    /// The first listing, and then each that differs. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> Listing {
        let latest = self.latest.changed().await.ok().and_then(|()| self.latest.borrow().clone());
        or_never(latest.map(std::future::ready)).await
    }
}

async fn repeat(subcommand: &str, doubt: Arc<Notify>, report: watch::Sender<Option<Listing>>) {
    let publish = |listing: Listing| {
        report.send_if_modified(|latest| latest.replace(listing.clone()) != Some(listing));
    };
    loop {
        let (began, mut asking) = (Instant::now(), std::pin::pin!(Listing::ask(subcommand)));
        let answer = match timeout(PATIENCE, &mut asking).await {
            Ok(answer) => answer,
            // A process that hangs in the driver cannot be killed, so no second one is started.
            Err(_) => {
                publish(Listing::hanging());
                asking.await
            }
        };
        match answer {
            Ok(listing) => publish(listing),
            Err(error) if report.borrow().is_none() => publish(Listing::Failed(error.to_string())),
            Err(_) => {}
        }
        let has_library = *report.borrow() != Some(Listing::NoLibrary);
        let interval = if has_library { INTERVAL } else { INTERVAL_WITH_NO_LIBRARY };
        let rest = (began.elapsed() * PAUSE_PER_TIME_ASKING).clamp(SHORTEST_INTERVAL, PATIENCE);
        sleep(rest).await;
        let _ = timeout(interval.saturating_sub(rest), doubt.notified()).await;
    }
}
