//! A file of the user's that receives a task's output.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use allot_model::{AttemptId, fill_number};
use rustix::fs::Mode;
use rustix::process::umask;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::user::User;
use super::{Fault, Launch};
use crate::log::Gap;

/// How far the file may lag before the task has to wait for it.
const MAX_BACKLOG_BYTES: usize = 4 << 20;
/// How long the end of an attempt waits for a file system that hangs.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// Written by a thread of its own, which has the user's rights and may block.
pub(super) struct UserFile {
    path: PathBuf,
    pieces: mpsc::Sender<Vec<u8>>,
    sent_bytes: usize,
    has_gap: bool,
    written_bytes: watch::Receiver<usize>,
    result: oneshot::Receiver<io::Result<()>>,
}

impl UserFile {
    pub(super) async fn open(
        pattern: &str,
        launch: &Launch,
        user: User,
        mask: Option<Mode>,
    ) -> Result<Self, Fault> {
        let path = resolve(pattern, launch)?;
        let (pieces, received) = mpsc::channel::<Vec<u8>>();
        let (progress, mut written_bytes) = watch::channel(0_usize);
        let (report, result) = oneshot::channel();
        let own_path = path.clone();
        let copy = move || -> io::Result<()> {
            user.act_in_this_thread()?;
            // A umask is the whole process's, but the keeper makes no file while it waits for this.
            let earlier_mask = mask.map(|mask| umask(mask - Mode::RWXU));
            let opened = open_regular(&own_path);
            if let Some(mask) = earlier_mask {
                umask(mask);
            }
            let mut file = opened?;
            progress.send_replace(0);
            for piece in received {
                file.write_all(&piece)?;
                progress.send_modify(|written| *written += piece.len());
            }
            // A network file system may tell only now that it is full.
            Ok(nix::unistd::close(file)?)
        };
        std::thread::Builder::new().spawn(move || report.send(copy()))?;
        if written_bytes.changed().await.is_err() {
            let cause = result.await?.err().map(|error| error.to_string()).unwrap_or_default();
            return Err(Fault::Job(format!("cannot write output to {}: {cause}", path.display())));
        }
        Ok(Self { path, pieces, sent_bytes: 0, has_gap: false, written_bytes, result })
    }

    pub(super) fn has_room(&self) -> bool {
        let has_failed = self.written_bytes.has_changed().is_err();
        has_failed || self.sent_bytes - *self.written_bytes.borrow() < MAX_BACKLOG_BYTES
    }

    pub(super) async fn wait_for_room(&mut self) {
        while !self.has_room() {
            let _ = self.written_bytes.changed().await;
        }
    }

    pub(super) fn skip(&mut self) {
        self.has_gap = true;
    }

    pub(super) fn write(&mut self, data: &[u8]) {
        self.sent_bytes += data.len();
        // A thread that has failed says why in `close`.
        let _ = self.pieces.send(data.to_vec());
    }

    /// Fails if it does not have all that it was given.
    pub(super) async fn close(self) -> Result<(), String> {
        let Self { path, pieces, result, has_gap, .. } = self;
        drop(pieces);
        let result = timeout(CLOSE_TIMEOUT, result).await.ok().and_then(Result::ok);
        let cause = match result.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
            Ok(()) if has_gap => Gap::TOO_FAST.to_string(),
            Ok(()) => return Ok(()),
            Err(error) => error.to_string(),
        };
        Err(format!("{} lacks some output: {cause}", path.display()))
    }
}

/// Appends, so that tasks can share a file and a retry keeps what came before.
fn open_regular(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        fs::create_dir_all(folder)?;
    }
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().append(true).create(true).custom_flags(flags).open(path)?;
    // The kernel lets a thread at its own process's files in `/proc`, whatever its rights.
    let is_proc = rustix::fs::fstatfs(&file)?.f_type == rustix::fs::PROC_SUPER_MAGIC;
    if is_proc || !file.metadata()?.is_file() && path != "/dev/null" {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}

fn resolve(pattern: &str, Launch { start, settings, .. }: &Launch) -> Result<PathBuf, Fault> {
    let AttemptId { job, task, attempt } = start.attempt;
    let mut path = pattern.replace("{node}", &settings.node).replace("{user}", &start.user);
    for (name, number) in [
        ("job", job.0),
        ("task", task.into()),
        ("task_id", job.of_task(task).0),
        ("attempt", attempt.into()),
    ] {
        path = fill_number(&path, name, number);
    }
    // A container's working folder is not one of the node's.
    let base = start.workdir.as_deref().filter(|_| start.image.is_none());
    let path = Path::new(base.unwrap_or_default()).join(path);
    if path.is_relative() {
        return Err(Fault::Job(format!("the output path {pattern} must be absolute")));
    }
    Ok(path)
}
