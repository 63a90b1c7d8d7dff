//! Whether tasks would be held to their limits, and would have what they need within them.

use std::path::Path;

use allot_model::{MEMORY, format_amount};
use rustix::process::geteuid;

use super::Finding;
use crate::machine::{Host, allow_locked_memory};
use crate::{Cgroups, TaskOptions, scratch, systemd};

pub(super) fn examine(host: &Host, options: &TaskOptions) -> Vec<Finding> {
    let mut findings = vec![cgroups(host, &options.cgroups)];
    findings.extend(pinning(host));
    findings.push(scratch(&host.scratch));
    findings
}

fn cgroups(host: &Host, wanted: &Cgroups) -> Finding {
    let Some(shortfall) = &host.shortfall else {
        return Finding::ok("limits", "CPU, memory and processes are limited by cgroups");
    };
    let message = format!("not enforced: {}; {:#}", shortfall.limits.join(", "), shortfall.cause);
    let mend = match (wanted, systemd::is_running(), geteuid().is_root()) {
        (Cgroups::Off, ..) => return Finding::warning("limits", message, "leave that flag out"),
        (_, true, true) => {
            "run the agent as the package's service, by `allot join`, or in a unit \
            with Delegate=yes"
        }
        (_, true, false) => {
            "run the agent as root. A user needs cgroups version 2, the package \
            dbus-user-session, a login or `loginctl enable-linger`, and before systemd 252 \
            `Delegate=cpu cpuset memory pids` in `systemctl edit user@.service`"
        }
        (_, false, _) => {
            "run the agent as root, with /sys/fs/cgroup writable. In a container, \
            give it a cgroup namespace in which it is the only process"
        }
    };
    Finding::problem("limits", message, mend)
}

fn pinning(host: &Host) -> Option<Finding> {
    let cpus = host.pinning.as_ref()?.all();
    Some(match &host.no_cpuset {
        None => Finding::ok("pinning", format!("tasks are pinned among CPUs {cpus}")),
        Some(cause) => Finding::warning(
            "pinning",
            format!("a task can leave its CPUs: {cause:#}"),
            "run the agent as root, or have the cpuset controller delegated to it",
        ),
    })
}

fn scratch(folder: &Path) -> Finding {
    let (shown, mend) = (folder.display(), "name a folder on a local disk with --scratch");
    if let Err(error) = tempfile::tempfile_in(folder) {
        Finding::problem("scratch", format!("cannot write to {shown}: {error}"), mend)
    } else if scratch::is_in_memory(folder) {
        let message = format!("{shown} is in memory, so a task's files count against its limit");
        Finding::warning("scratch", message, mend)
    } else {
        Finding::ok("scratch", format!("{shown} is on a disk"))
    }
}

pub(super) fn locked_memory() -> Finding {
    let Some(bytes) = allow_locked_memory() else {
        return Finding::ok("memlock", "tasks may lock any amount of memory");
    };
    let message = format!("tasks may lock {}, too little for RDMA", format_amount(MEMORY, bytes));
    let mend = "set LimitMEMLOCK=infinity in the agent's unit, as the package does, or \
        `* - memlock unlimited` in /etc/security/limits.conf";
    let finding =
        if Path::new("/dev/infiniband").exists() { Finding::problem } else { Finding::warning };
    finding("memlock", message, mend)
}
