//! The package's systemd services, as `init` and `join` drive them.

mod settings;

use std::process::Command;

use miette::{Context, IntoDiagnostic, Report, Result, bail, miette};
use nix::unistd::Uid;

pub(crate) use self::settings::{Settings, words};
use crate::print;

const LAST_LINES: usize = 10;

pub(crate) struct Service {
    /// The command of allot that the unit runs.
    role: &'static str,
}

impl Service {
    /// Fails unless the package is installed and we may change its services.
    pub(crate) fn open(role: &'static str) -> Result<Self> {
        let service = Self { role };
        if !service.property("LoadState").is_ok_and(|state| state == "loaded") {
            bail!(
                help = format!("install allot's package, or run `allot {role}` yourself"),
                "systemd has no {} on this machine",
                service.unit()
            );
        }
        if !Uid::effective().is_root() {
            bail!(help = "run this with sudo", "only root can set up {}", service.unit());
        }
        Ok(service)
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        Settings::read("/etc/allot".as_ref(), format!("{}.env", self.role))
    }

    /// Starts it with its present settings, now and at each boot.
    pub(crate) fn restart(&self) -> Result<()> {
        output("systemctl", &["enable", &self.unit()])?;
        match output("systemctl", &["restart", &self.unit()]) {
            Ok(_) => Ok(()),
            Err(error) => Err(self.failure(&format!("did not start: {error}"))),
        }
    }

    pub(crate) fn is_running(&self) -> Result<bool> {
        Ok(self.property("SubState")? == "running")
    }

    /// The end of what it has written since it last started.
    pub(crate) fn log(&self) -> Result<String> {
        let start = format!("_SYSTEMD_INVOCATION_ID={}", self.property("InvocationID")?);
        output("journalctl", &["--quiet", "--output=cat", "--lines=1000", &start])
    }

    /// Shows the service's last words, and gives the error that follows them.
    pub(crate) fn failure(&self, what: &str) -> Report {
        // The journal may still be taking them in. Where there is none, the error stands alone.
        let log = output("journalctl", &["--sync"]).and_then(|_| self.log()).unwrap_or_default();
        let skipped = log.lines().count().saturating_sub(LAST_LINES);
        log.lines().skip(skipped).for_each(print::note);
        let (unit, role) = (self.unit(), self.role);
        let help = format!("mend /etc/allot/{role}.env; `journalctl -u {unit}` shows each try");
        miette!(help = help, "{unit} {what}")
    }

    fn unit(&self) -> String {
        format!("allot-{}.service", self.role)
    }

    fn property(&self, name: &str) -> Result<String> {
        output("systemctl", &["show", "--value", "--property", name, &self.unit()])
    }
}

fn output(program: &str, arguments: &[&str]) -> Result<String> {
    let ran = Command::new(program).args(arguments).output();
    let ran = ran.into_diagnostic().with_context(|| format!("cannot run {program}"))?;
    if !ran.status.success() {
        let cause = String::from_utf8_lossy(&ran.stderr);
        bail!("`{program} {}` failed: {}", arguments.join(" "), cause.trim().replace('\n', " "));
    }
    Ok(String::from_utf8_lossy(&ran.stdout).trim().to_owned())
}
