//! Ctrl-C, SIGTERM and SIGHUP, counted: the first asks to stop, and the second insists.

use std::process::ExitCode;

use miette::{IntoDiagnostic, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// The numbers of the signals that have come so far.
pub(crate) struct Signals(watch::Receiver<Vec<i32>>);

impl Signals {
    /// From now on these signals no longer end the process.
    pub(crate) fn listen() -> Result<Self> {
        Self::listen_also(None)
    }

    /// Also SIGQUIT, which would leave a terminal that is lent to a task as the task had it.
    pub(crate) fn listen_as_terminal() -> Result<Self> {
        Self::listen_also(Some(SignalKind::quit()))
    }

    fn listen_also(other: Option<SignalKind>) -> Result<Self> {
        let (sender, receiver) = watch::channel(Vec::new());
        let hangup = Some(SignalKind::hangup()).filter(|hangup| !is_ignored(*hangup));
        for kind in [SignalKind::interrupt(), SignalKind::terminate()]
            .into_iter()
            .chain(hangup)
            .chain(other)
        {
            let (mut arrivals, sender) = (signal(kind).into_diagnostic()?, sender.clone());
            tokio::spawn(async move {
                while arrivals.recv().await.is_some() {
                    // A terminal that closes hangs up twice, by the shell and by the kernel.
                    if Some(kind) != hangup || sender.borrow().is_empty() {
                        sender.send_modify(|signals| signals.push(kind.as_raw_value()));
                    }
                }
            });
        }
        Ok(Self(receiver))
    }

    pub(crate) async fn first(&self) {
        self.count(1).await;
    }

    pub(crate) async fn second(&self) {
        self.count(2).await;
    }

    /// The status of a process that the first signal has ended, if one has come.
    pub(crate) fn status(&self) -> Option<ExitCode> {
        self.0.borrow().first().map(|signal| ExitCode::from(128 + *signal as u8))
    }

    async fn count(&self, count: usize) {
        // The senders go only with the runtime.
        let _ = self.0.clone().wait_for(|signals| signals.len() >= count).await;
    }
}

/// As `nohup` leaves SIGHUP. Listening for the signal would undo that.
fn is_ignored(kind: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (kind.as_raw_value() - 1)) != 0)
}
