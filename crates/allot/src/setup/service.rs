//! The package's systemd services, as `init`, `join` and `doctor` drive them.

mod settings;

use std::process::{Command, ExitCode};

use miette::{Context, IntoDiagnostic, Report, Result, bail, miette};
use nix::unistd::Uid;

pub(crate) use self::settings::{Settings, words};
use crate::terminal::print;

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

    /// If the package's unit is set to start at each boot. A unit of the operator's own may differ.
    pub(crate) fn enabled(role: &'static str) -> Option<Self> {
        let service = Self { role };
        let has = |name, value| service.property(name).is_ok_and(|found| found.contains(value));
        (has("UnitFileState", "enabled") && has("ExecStart", "$ALLOT_")).then_some(service)
    }

    /// Runs another command of allot with the service's flags, variables and limits, and a cgroup
    /// to manage. systemd reads the settings, so they mean just what they mean to the service.
    pub(crate) fn run_in_its_place(&self, command: &str, flags: &str) -> Result<ExitCode> {
        let mut run = Command::new("systemd-run");
        run.args(["--quiet", "--pipe", "--collect", "--property=Delegate=yes"]);
        run.arg(format!("--property=EnvironmentFile=/etc/allot/{}.env", self.role));
        for name in ["Environment", "LimitMEMLOCK"] {
            run.arg(format!("--property={name}={}", self.property(name)?));
        }
        run.arg(std::env::current_exe().into_diagnostic()?).arg(command).args(flags.split(' '));
        let status = run.arg(format!("$ALLOT_{}_FLAGS", self.role.to_uppercase())).status();
        let status = status.into_diagnostic().context("cannot run systemd-run")?;
        Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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
