//! Asks systemd for a cgroup that is the agent's own, and moves this process there.
//!
//! Each agent gets a new scope. The tasks of an earlier one stay in theirs, which systemd removes
//! when the last of them has ended.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;

use super::place::own_cgroup;
use super::{Controller, Version};
use crate::systemd;

const PATIENCE: Duration = Duration::from_secs(20);
const GLANCE: Duration = Duration::from_millis(5);

/// A scope helps only a process in the cgroup of a unit that is not meant for it, as in a login.
/// One that is deeper, as in a task or a container, would escape its limits by moving.
pub(super) fn would_help() -> bool {
    let Ok(place) = Controller::Memory.place() else { return false };
    let unit_kind = place.below_mount.extension().unwrap_or_default();
    place.version == Version::V2
        && systemd::is_running()
        && (unit_kind == "scope" || unit_kind == "service" && !is_the_service())
        && !is_limited(&place.folder())
}

/// Whether this process is the service itself, and not a command typed in a shell that it gives.
/// It is if it is the main process, or writes to the service's journal from behind a script.
/// Stopping the service must stop such a process, so it may not leave.
fn is_the_service() -> bool {
    let has = |name, value: String| std::env::var(name) == Ok(value);
    let log = rustix::fs::fstat(std::io::stderr());
    has("SYSTEMD_EXEC_PID", std::process::id().to_string())
        || log.is_ok_and(|log| has("JOURNAL_STREAM", format!("{}:{}", log.st_dev, log.st_ino)))
}

fn is_limited(unit: &Path) -> bool {
    let is_set = |file| fs::read_to_string(unit.join(file)).is_ok_and(|it| !it.starts_with("max"));
    is_set("memory.max") || is_set("cpu.max")
}

pub(super) fn enter() -> Result<()> {
    let is_root = geteuid().is_root();
    let tether = if is_root { None } else { Some(tether()?) };
    let unit = format!("allot-{:08x}.scope", fastrand::u32(..));
    let (id, no_limit) = (std::process::id().to_string(), u64::MAX.to_string());
    let mut call = systemd::bus(!is_root);
    call.args(["call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"])
        .args(["org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))"])
        .args([&unit, "fail", "5"])
        .args(["Description", "s", "allot's agent and its tasks"])
        .args(["PIDs", "au", "1", &id])
        .args(["Delegate", "b", "true"])
        .args(["TasksMax", "t", &no_limit])
        .args(["CollectMode", "s", "inactive-or-failed"])
        .arg("0");
    systemd::ask(&mut call).context("systemd gives this user no cgroup")?;

    let began = Instant::now();
    let folder = loop {
        let folder = own_cgroup(None)?.folder();
        if folder.ends_with(&unit) {
            break folder;
        }
        ensure!(began.elapsed() < PATIENCE, "systemd has not moved the agent to {unit}");
        std::thread::sleep(GLANCE);
    };
    tether.map_or(Ok(()), |tether| tie(tether, &folder))
}

/// A user's scopes end with their last session, and a session lasts while it has a process. So one
/// stays behind for as long as the scope exists, and `nohup allot up` outlives a logout.
fn tether() -> Result<Child> {
    let script = r#"read -r scope; while [ -d "$scope" ]; do sleep 5; done"#;
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script, "allot-tether"]).current_dir("/").env_remove(crate::options::TOKEN);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    shell.spawn().context("cannot start a shell")
}

fn tie(mut tether: Child, scope: &Path) -> Result<()> {
    let mut input = tether.stdin.take().context("the shell has no input")?;
    Ok(writeln!(input, "{}", scope.display())?)
}
