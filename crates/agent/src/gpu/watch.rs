//! Asks the driver again and again, since GPUs fail and come late.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::listing::{Listing, PATIENCE};
use crate::monitor::{Monitor, Reporter};

const INTERVAL: Duration = Duration::from_secs(10);
const INTERVAL_WITH_NO_LIBRARY: Duration = Duration::from_secs(60);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// With no persistence daemon, each question first wakes every GPU, which takes seconds.
const PAUSE_PER_TIME_ASKING: u32 = 10;

/// `subcommand` must lead to [`list_gpus`](super::list_gpus).
pub(crate) fn monitor(subcommand: &'static str) -> Monitor<Listing> {
    Monitor::start(Listing::awaited(), |reporter| repeat(subcommand, reporter))
}

async fn repeat(subcommand: &str, reporter: Reporter<Listing>) {
    loop {
        let (began, mut asking) = (Instant::now(), std::pin::pin!(Listing::ask(subcommand)));
        let answer = match timeout(PATIENCE, &mut asking).await {
            Ok(answer) => answer,
            // A process that hangs in the driver cannot be killed, so no second one is started.
            Err(_) => {
                reporter.publish(Listing::hanging());
                asking.await
            }
        };
        match answer {
            Ok(listing) => reporter.publish(listing),
            Err(error) if reporter.has_published(&Listing::awaited()) => {
                reporter.publish(Listing::Failed(error.to_string()))
            }
            Err(_) => {}
        }
        let has_library = !reporter.has_published(&Listing::NoLibrary);
        let interval = if has_library { INTERVAL } else { INTERVAL_WITH_NO_LIBRARY };
        let rest = rest_after(began.elapsed());
        sleep(rest).await;
        reporter.pause(interval.saturating_sub(rest)).await;
    }
}

/// How long to leave the driver alone after a new process took this long over its answer.
pub(super) fn rest_after(asking: Duration) -> Duration {
    (asking * PAUSE_PER_TIME_ASKING).clamp(SHORTEST_INTERVAL, PATIENCE)
}
