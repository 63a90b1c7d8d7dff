//! Makes a version 2 cgroup fit to be the parent of tasks' cgroups.
//!
//! Such a cgroup holds processes or hands controllers down, never both. So the processes that are
//! in it move to a child, beside the tasks.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::write;

const LEAF: &str = "agent";

/// The cgroup that an agent in `own` has stepped down from, if it has.
pub(super) fn above_leaf(mut own: PathBuf) -> PathBuf {
    if own.ends_with(LEAF) {
        own.pop();
    }
    own
}

/// Makes a controller work in the children of `parent`. One that the operator has named may be
/// new, or may be a service's that is kept for the purpose.
pub(super) fn hand_down(controller: &str, parent: &Path, is_named: bool) -> Result<()> {
    let shown = parent.display();
    if is_named {
        request(controller, parent);
    }
    ensure!(offers(parent, controller), "{shown} has no {controller} controller");
    // Only the true root, which has no type, may hold processes too.
    if parent.join("cgroup.type").exists() {
        let members = fs::read_to_string(parent.join("cgroup.procs"))?;
        let is_alone = members.lines().all(|member| member == std::process::id().to_string());
        ensure!(is_alone || is_named && is_delegated(parent), "{shown} holds other processes");
        for member in members.lines() {
            fs::create_dir_all(parent.join(LEAF))?;
            write(&parent.join(LEAF).join("cgroup.procs"), member)?;
        }
    }
    enable(controller, parent)
        .with_context(|| format!("cannot enable the {controller} controller in {shown}"))
}

/// systemd enables a controller only while a unit of its own needs it. A failure shows afterwards,
/// as a controller that is missing.
fn request(controller: &str, cgroup: &Path) {
    if let Some(above) = cgroup.parent().filter(|above| above.join("cgroup.procs").exists())
        && !offers(cgroup, controller)
    {
        request(controller, above);
        let _ = enable(controller, above);
    }
}

fn offers(cgroup: &Path, controller: &str) -> bool {
    let offered = fs::read_to_string(cgroup.join("cgroup.controllers")).unwrap_or_default();
    offered.split_whitespace().any(|each| each == controller)
}

fn enable(controller: &str, cgroup: &Path) -> std::io::Result<()> {
    write(&cgroup.join("cgroup.subtree_control"), &format!("+{controller}"))
}

/// systemd marks the cgroup of a unit that has `Delegate=`.
fn is_delegated(cgroup: &Path) -> bool {
    let has = |mark| rustix::fs::getxattr(cgroup, mark, &mut [0; 8][..]).is_ok();
    has("trusted.delegate") || has("user.delegate")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A plain folder with the files that the kernel shows in a cgroup.
    fn cgroup(members: &str) -> tempfile::TempDir {
        let parent = tempfile::tempdir().unwrap();
        fs::create_dir(parent.path().join(LEAF)).unwrap();
        for (file, text) in [
            ("cgroup.type", "domain\n"),
            ("cgroup.controllers", "cpuset memory pids\n"),
            ("cgroup.subtree_control", ""),
            ("cgroup.procs", members),
            ("agent/cgroup.procs", ""),
        ] {
            fs::write(parent.path().join(file), text).unwrap();
        }
        parent
    }

    #[test]
    fn an_agent_alone_in_its_cgroup_steps_down_into_a_leaf() {
        let parent = cgroup(&format!("{}\n", std::process::id()));
        hand_down("memory", parent.path(), false).unwrap();
        let read = |file| fs::read_to_string(parent.path().join(file)).unwrap();
        assert_eq!(read("agent/cgroup.procs"), std::process::id().to_string());
        assert_eq!(read("cgroup.subtree_control"), "+memory");
    }

    #[test]
    fn names_what_keeps_a_controller_from_being_used() {
        let parent = cgroup("7\n8\n");
        for is_named in [false, true] {
            let cause = |name| hand_down(name, parent.path(), is_named).unwrap_err().to_string();
            assert!(cause("cpu").contains("has no cpu controller"));
            assert!(cause("pids").contains("holds other processes"));
        }
    }
}
