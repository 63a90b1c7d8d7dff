//! The node tries for itself what every task needs.
//!
//! A launch that fails may be the job's fault whatever the error says. A check that fails with no
//! job in it is the node's, and then the node takes no work until the check passes again.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::spawn_blocking;

use crate::machine::Machine;
use crate::monitor::{Monitor, Reporter};
use crate::slot::Preparer;
use crate::{cgroup, gpu};

const INTERVAL: Duration = Duration::from_secs(10);
const INTERVAL_IN_TROUBLE: Duration = Duration::from_secs(1);
/// More than one record of a log.
const LOG_ROOM_BYTES: usize = 128 << 10;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Findings {
    /// Why the node can take no work.
    pub(crate) unfit: Option<String>,
    pub(crate) warnings: Vec<String>,
}

/// After [`Monitor::doubt`] the checks run at once, and cover cgroups and the runtime too.
pub(crate) fn monitor(machine: Arc<Machine>, preparer: Arc<Preparer>) -> Monitor<Findings> {
    Monitor::start(Findings::default(), |reporter| repeat(machine, preparer, reporter))
}

async fn repeat(machine: Arc<Machine>, preparer: Arc<Preparer>, reporter: Reporter<Findings>) {
    let mut is_in_doubt = false;
    loop {
        let machine = machine.clone();
        let examined = spawn_blocking(move || (check(&machine, is_in_doubt), warnings(&machine)));
        let Ok((mut checked, warnings)) = examined.await else { return };
        if is_in_doubt && checked.is_ok() {
            checked = preparer.check_runtime().await;
        }
        let unfit = checked.err().map(|error| format!("takes no work: {error:#}"));
        let findings = Findings { unfit, warnings };
        let is_in_trouble = findings != Findings::default();
        is_in_doubt = findings.unfit.is_some();
        reporter.publish(findings);
        let pause = if is_in_trouble { INTERVAL_IN_TROUBLE } else { INTERVAL };
        is_in_doubt |= reporter.pause(pause).await;
    }
}

fn check(Machine { settings, is_fenced, .. }: &Machine, is_thorough: bool) -> Result<()> {
    let write = |folder: &Path, bytes| tempfile::tempfile_in(folder)?.write_all(&vec![0; bytes]);
    let (logs, scratch) = (&settings.logs, &settings.scratch);
    write(logs, LOG_ROOM_BYTES)
        .with_context(|| format!("cannot keep logs in {}", logs.display()))?;
    write(scratch, 1).with_context(|| format!("cannot write to {}", scratch.display()))?;
    if is_thorough {
        let device = is_fenced.then(|| gpu::file_of(0));
        cgroup::rehearse(&settings.cgroups, device).context("cannot make a cgroup")?;
    }
    Ok(())
}

fn warnings(machine: &Machine) -> Vec<String> {
    let abandoned = machine.abandoned.iter().filter(|sibling| sibling.is_abandoned());
    let warning = |name| {
        format!(
            "its machine has tasks of node {name} and no agent for them; start one with --name {name}"
        )
    };
    abandoned.map(|sibling| warning(&sibling.name)).collect()
}
