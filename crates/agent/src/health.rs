//! Runs the operator's health command at intervals.

use allot_model::{Name, Span};
use anyhow::{Result, anyhow};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{HealthOptions, shell};

#[derive(Clone, PartialEq)]
pub(crate) enum Verdict {
    /// The command has yet to end for the first time.
    Awaited,
    Sound,
    Unsound(String),
}

pub(crate) struct Health {
    verdict: watch::Receiver<Verdict>,
    _checks: JoinSet<()>,
}

impl Health {
    pub(crate) fn start(options: Option<HealthOptions>, node: Name) -> Self {
        let first = if options.is_some() { Verdict::Awaited } else { Verdict::Sound };
        let ((report, verdict), mut checks) = (watch::channel(first), JoinSet::new());
        if let Some(options) = options {
            checks.spawn(repeat(options, node, report));
        }
        Self { verdict, _checks: checks }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.verdict.borrow().clone()
    }

    /// It is safe to cancel.
    pub(crate) async fn changed(&mut self) {
        if self.verdict.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

async fn repeat(options: HealthOptions, node: Name, report: watch::Sender<Verdict>) {
    loop {
        let verdict = match check(&options, &node).await {
            Ok(()) => Verdict::Sound,
            Err(error) => Verdict::Unsound(format!("takes no work: {error:#}")),
        };
        report.send_if_modified(|last| std::mem::replace(last, verdict.clone()) != verdict);
        sleep(options.interval).await;
    }
}

pub(crate) async fn check(options: &HealthOptions, node: &str) -> Result<()> {
    let (flag, variables) = ("--health-command", [("ALLOT_NODE", node)]);
    let limit = Span::from_milliseconds(options.timeout.as_millis() as u64);
    let ran = timeout(options.timeout, shell::run(flag, &options.command, &variables)).await;
    ran.map_err(|_| anyhow!("{flag} did not end within {limit}"))?
}
