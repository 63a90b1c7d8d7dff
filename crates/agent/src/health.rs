//! Runs the operator's health command at intervals.

use allot_model::{Name, Span};
use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout};

use crate::monitor::{Monitor, Reporter};
use crate::{HealthOptions, shell};

#[derive(Clone, PartialEq)]
pub(crate) enum Verdict {
    /// The command has yet to end for the first time.
    Awaited,
    Sound,
    Unsound(String),
}

pub(crate) fn monitor(options: Option<HealthOptions>, node: Name) -> Monitor<Verdict> {
    match options {
        Some(options) => Monitor::start(Verdict::Awaited, |to| repeat(options, node, to)),
        None => Monitor::start(Verdict::Sound, |_| async {}),
    }
}

async fn repeat(options: HealthOptions, node: Name, reporter: Reporter<Verdict>) {
    loop {
        reporter.publish(match check(&options, &node).await {
            Ok(()) => Verdict::Sound,
            Err(error) => Verdict::Unsound(format!("takes no work: {error:#}")),
        });
        sleep(options.interval).await;
    }
}

pub(crate) async fn check(options: &HealthOptions, node: &str) -> Result<()> {
    let (flag, variables) = ("--health-command", [("ALLOT_NODE", node)]);
    let limit = Span::from_duration(options.timeout);
    let ran = timeout(options.timeout, shell::run(flag, &options.command, &variables)).await;
    ran.map_err(|_| anyhow!("{flag} did not end within {limit}"))?
}
