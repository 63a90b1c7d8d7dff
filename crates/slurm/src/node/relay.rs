//! Signals that come through `srun`, which must not reach a task twice.
//!
//! When a node signals all of a job's processes, `srun` gets the signal too, and passes it on. The
//! daemon is among those processes, and so knows that its tasks have had it.

use std::io;
use std::time::{Duration, Instant};

use allot_model::{Signal, Span};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::messages::Report;
use super::tasks;
use crate::link::Link;

/// A node's own signal counts as the one that `srun` passes on if it comes up to `LAG` after that,
/// or up to `LEAD` before.
const LAG: Duration = Duration::from_millis(250);
const LEAD: Duration = Duration::from_secs(2);

pub(super) enum Wanted {
    Signal(Signal),
    Termination(Span),
}

/// When the daemon itself has last had each signal.
#[derive(Default)]
pub(super) struct Relay(watch::Sender<Vec<(Signal, Instant)>>);

impl Relay {
    /// Returns only if it cannot listen.
    pub(super) async fn run(
        &self,
        mut orders: mpsc::UnboundedReceiver<Wanted>,
        link: &Link,
    ) -> io::Result<()> {
        let kinds = [
            (Signal::TERM, SignalKind::terminate()),
            (Signal::USR1, SignalKind::user_defined1()),
            (Signal::USR2, SignalKind::user_defined2()),
        ];
        let listen = |(signal, kind)| Ok((signal, unix::signal(kind)?));
        let own = kinds.into_iter().map(listen).collect::<io::Result<Vec<_>>>()?;
        let noting = own.into_iter().map(async |(signal, mut arrivals)| {
            while arrivals.recv().await.is_some() {
                self.0.send_modify(|all| {
                    all.retain(|(known, _)| *known != signal);
                    all.push((signal, Instant::now()));
                });
            }
        });
        let orders = stream::poll_fn(|context| orders.poll_recv(context));
        tokio::join!(join_all(noting), orders.for_each_concurrent(None, |it| self.obey(it, link)));
        Ok(())
    }

    async fn obey(&self, wanted: Wanted, link: &Link) {
        match wanted {
            Wanted::Signal(signal) if self.comes_anyway(signal).await => {}
            Wanted::Signal(signal) => tasks::signal_all(signal),
            Wanted::Termination(_) if self.comes_anyway(Signal::TERM).await => {
                link.push(&Report::Stopping)
            }
            Wanted::Termination(grace) => {
                tasks::signal_all(Signal::TERM);
                sleep(grace.into()).await;
                tasks::signal_all(Signal::KILL);
            }
        }
    }

    async fn comes_anyway(&self, signal: Signal) -> bool {
        let mut changes = self.0.subscribe();
        timeout(LAG, changes.wait_for(|all| is_recent(all, signal))).await.is_ok()
    }

    pub(super) fn has_just_had(&self, signal: Signal) -> bool {
        is_recent(&self.0.borrow(), signal)
    }

    /// Returns at once if it has ever had SIGTERM.
    pub(super) async fn until_terminated(&self) {
        // Waiting fails only if the sender is gone, and `self` holds the sender.
        let _ =
            self.0.subscribe().wait_for(|all| all.iter().any(|(it, _)| *it == Signal::TERM)).await;
    }
}

fn is_recent(all: &[(Signal, Instant)], signal: Signal) -> bool {
    all.iter().any(|(known, time)| *known == signal && time.elapsed() < LEAD)
}
