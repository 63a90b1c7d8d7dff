//! Whom a task runs as.

use std::ffi::CString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nix::unistd::{self, Uid, geteuid};
use rustix::thread::{self, Gid};
use serde::{Deserialize, Serialize};

use super::Fault;
use crate::TaskOptions;

/// The operator's rule.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Users {
    allow_root: bool,
    run_as: Option<String>,
}

#[derive(Debug, Clone)]
pub(super) struct User {
    pub(super) name: String,
    pub(super) home: PathBuf,
    pub(super) uid: u32,
    pub(super) gid: u32,
    pub(super) groups: Vec<Gid>,
}

impl Users {
    pub(crate) fn new(options: &TaskOptions) -> Result<Self> {
        let users = Self { allow_root: options.allow_root, run_as: options.run_as.clone() };
        if let Some(name) = &users.run_as {
            let user = User::look_up(name)?;
            let user = user.with_context(|| format!("--run-as: there is no user `{name}`"))?;
            let is_possible = geteuid().is_root() || user.is_the_agent();
            ensure!(is_possible, "--run-as: an agent that is not root can name only its own user");
            ensure!(user.uid != 0 || users.allow_root, "--run-as: root needs --allow-root too");
        }
        Ok(users)
    }

    pub(super) fn find(&self, submitter: &str, node: &str) -> Result<User, Fault> {
        let name = self.run_as.as_deref().unwrap_or(submitter);
        let refuse = |why| Err(Fault::Job(format!("cannot run as `{name}` on {node}: {why}")));
        match User::look_up(name)? {
            Some(user) if user.uid == 0 && geteuid().is_root() && !self.allow_root => {
                refuse("the node's agent was started without --allow-root")
            }
            Some(user) if geteuid().is_root() || user.is_the_agent() => Ok(user),
            None if geteuid().is_root() => refuse("the node has no such user"),
            _ => refuse("the node's agent is another user, and was started without --run-as"),
        }
    }
}

impl User {
    /// The agent's own uid is a user even where no database lists it, as in many containers.
    fn look_up(name: &str) -> Result<Option<Self>> {
        let own_uid = name.parse().ok().map(Uid::from_raw).filter(|uid| *uid == geteuid());
        let entry = own_uid.map_or_else(|| unistd::User::from_name(name), unistd::User::from_uid);
        let Some(entry) = entry.with_context(|| format!("cannot look up the user `{name}`"))?
        else {
            let (name, home, gid) = (name.into(), "/".into(), unistd::getegid().as_raw());
            return Ok(own_uid.map(|uid| Self {
                name,
                home,
                uid: uid.as_raw(),
                gid,
                groups: vec![],
            }));
        };
        let groups = if entry.uid == geteuid() {
            Vec::new()
        } else {
            unistd::getgrouplist(&CString::new(name)?, entry.gid)?
        };
        Ok(Some(Self {
            name: entry.name,
            home: entry.dir,
            uid: entry.uid.as_raw(),
            gid: entry.gid.as_raw(),
            groups: groups.into_iter().map(|group| Gid::from_raw(group.as_raw())).collect(),
        }))
    }

    pub(super) fn is_the_agent(&self) -> bool {
        self.uid == geteuid().as_raw()
    }

    /// Gives up all other rights for good. For a new process, before it executes its program.
    pub(super) fn become_for_good(&self) -> io::Result<()> {
        if !self.is_the_agent() {
            thread::set_thread_groups(&self.groups)?;
            thread::set_thread_gid(Gid::from_raw(self.gid))?;
            thread::set_thread_uid(thread::Uid::from_raw(self.uid))?;
        }
        Ok(())
    }

    /// So that the command can open its end again, as `/dev/stdin` or `/dev/stdout`.
    pub(super) fn own_pipe(&self, end: &OwnedFd) -> io::Result<()> {
        if self.is_the_agent() { Ok(()) } else { fchown(end, Some(self.uid), Some(self.gid)) }
    }

    /// Does `work` with this user's rights, on a thread that ends with it.
    pub(super) async fn act<T: Send + 'static>(
        self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (report, result) = tokio::sync::oneshot::channel();
        std::thread::Builder::new()
            .spawn(move || report.send(self.act_in_this_thread().and_then(|()| work())))?;
        result.await.map_err(io::Error::other)?
    }

    /// Gives the calling thread this user's rights, and gives the user none over the thread.
    pub(super) fn act_in_this_thread(&self) -> io::Result<()> {
        if !self.is_the_agent() {
            thread::set_thread_groups(&self.groups)?;
            thread::set_thread_res_gid(None, Gid::from_raw(self.gid), None)?;
            thread::set_thread_res_uid(None, thread::Uid::from_raw(self.uid), None)?;
        }
        Ok(())
    }
}
