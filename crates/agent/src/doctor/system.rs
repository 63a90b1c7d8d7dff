//! What systemd would do to tasks and to the clock.

use std::process::Command;

use super::Finding;
use crate::systemd;

const UNIT: &str = "allot-agent.service";

/// A service of systemd's that is not installed does no harm, and gives no finding.
pub(super) fn examine() -> Vec<Finding> {
    if !systemd::is_running() {
        return Vec::new();
    }
    let mut show = Command::new("systemctl");
    let unit = systemd::ask(show.args(["show", UNIT])).ok().and_then(|shown| unit(&shown));
    [unit, logout(), time_service()].into_iter().flatten().collect()
}

/// `shown` has a `Name=value` on each line.
fn unit(shown: &str) -> Option<Finding> {
    let value = |name: &str| {
        shown
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
            .unwrap_or_default()
    };
    let fills_its_own_cgroup = value("Delegate") == "yes"
        && value("DelegateSubgroup").is_empty()
        && !value("ExecStart").contains("--cgroup");
    let mend = "use the package's units; its install.md has the steps";
    if value("LoadState") != "loaded" {
        None
    } else if value("KillMode") != "process" {
        Some(Finding::problem("service", format!("restarting {UNIT} would end its tasks"), mend))
    } else if fills_its_own_cgroup {
        let message = format!("on cgroups version 2, {UNIT} cannot restart while a task runs");
        Some(Finding::problem("service", message, mend))
    } else {
        Some(Finding::ok("service", format!("{UNIT} can restart under running tasks")))
    }
}

fn logout() -> Option<Finding> {
    let mut question = systemd::bus(false);
    question.args(["get-property", "org.freedesktop.login1", "/org/freedesktop/login1"]);
    let answer =
        systemd::ask(question.args(["org.freedesktop.login1.Manager", "RemoveIPC"])).ok()?;
    Some(match answer.as_str() {
        "b false" => Finding::ok("logout", "a user's logout leaves their tasks' shared memory"),
        _ => Finding::warning(
            "logout",
            "a user's logout deletes their running tasks' shared memory",
            "set RemoveIPC=no in /etc/systemd/logind.conf, and restart systemd-logind",
        ),
    })
}

fn time_service() -> Option<Finding> {
    let mut question = Command::new("timedatectl");
    let answer = systemd::ask(question.args(["show", "--value", "--property=NTPSynchronized"]));
    (answer.ok()? == "no").then(|| {
        Finding::warning("clock", "no time service keeps it right", super::reach::SET_THE_CLOCK)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::Verdict::{Ok, Problem};

    #[test]
    fn knows_the_units_that_cannot_restart_under_tasks() {
        for (shown, expected) in [
            ("KillMode=process Delegate=no", Ok),
            ("KillMode=process Delegate=yes DelegateSubgroup=agent", Ok),
            ("KillMode=process Delegate=yes ExecStart=--cgroup=/allot", Ok),
            ("KillMode=process DelegateControllers=cpu Delegate=yes DelegateSubgroup=", Problem),
            ("KillMode=control-group Delegate=no", Problem),
        ] {
            let shown = format!("LoadState=loaded {shown}").replace(' ', "\n");
            assert_eq!(unit(&shown).unwrap().verdict, expected, "{shown}");
        }
        assert!(unit("LoadState=not-found\nKillMode=control-group").is_none());
    }
}
