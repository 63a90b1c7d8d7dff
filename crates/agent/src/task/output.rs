//! Where a task's output goes: its log, its terminal's client, and any file that the job names.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use allot_model::api::OutputStream;
use allot_model::protocol::{Printed, Start};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::screen::Screen;
use super::user::User;
use super::{ConditionReport, Fault, Launch};
use crate::log::Gap;
use crate::log::writer::Writer;

/// How far the user's file may lag before the task has to wait for it.
const MAX_BACKLOG_BYTES: usize = 4 << 20;
/// How long the end of an attempt waits for a file system that hangs.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Output {
    log: Writer,
    copy: Option<UserFile>,
    screen: Option<watch::Sender<Screen>>,
    condition: ConditionReport,
}

/// Written by a thread of its own, which has the user's rights and may block.
struct UserFile {
    path: PathBuf,
    pieces: mpsc::Sender<Vec<u8>>,
    sent_bytes: usize,
    has_gap: bool,
    written_bytes: watch::Receiver<usize>,
    result: oneshot::Receiver<io::Result<()>>,
}

impl Output {
    pub(super) fn new(Launch { start, settings, .. }: &Launch, condition: ConditionReport) -> Self {
        let log = Writer::new(&settings.logs, start.attempt, start.stamp, settings.max_log_bytes);
        Self { log, copy: None, screen: None, condition }
    }

    pub(super) async fn open_file(&mut self, start: &Start, user: &User) -> Result<(), Fault> {
        if let Some(pattern) = &start.output {
            self.copy = Some(UserFile::open(resolve(pattern, start)?, user.clone()).await?);
        }
        Ok(())
    }

    pub(super) fn show_on(&mut self, screen: Option<watch::Sender<Screen>>) {
        self.screen = screen;
    }

    pub(super) async fn wait_for_room(&mut self) {
        if let Some(screen) = &self.screen {
            let _ = screen.subscribe().wait_for(Screen::has_room).await;
        }
        while !self.has_room()
            && let Some(copy) = &mut self.copy
        {
            let _ = copy.written_bytes.changed().await;
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.copy.as_ref().is_none_or(|UserFile { sent_bytes, written_bytes, .. }| {
            let has_failed = written_bytes.has_changed().is_err();
            has_failed || sent_bytes - *written_bytes.borrow() < MAX_BACKLOG_BYTES
        })
    }

    /// Marks the place of output that was dropped before it came here.
    pub(super) fn skip(&mut self) {
        self.log.skip(Gap::TOO_FAST);
        if let Some(copy) = &mut self.copy {
            copy.has_gap = true;
        }
    }

    pub(super) fn write(&mut self, stream: OutputStream, data: &[u8]) {
        if data.is_empty() {
            return;
        } else if let Some(screen) = self.screen.as_ref().filter(|_| stream == OutputStream::Stdout)
        {
            screen.send_modify(|screen| screen.print(data));
        }
        let gap_before = self.log.last_gap();
        self.log.write(stream, data);
        if let Some(gap) = self.log.last_gap().filter(|gap| Some(*gap) != gap_before) {
            self.condition.send_modify(|condition| condition.log_fault = Some(gap.to_string()));
        }
        if let Some(copy) = &mut self.copy {
            copy.sent_bytes += data.len();
            // A thread that has failed says why in `close_file`.
            let _ = copy.pieces.send(data.to_vec());
        }
    }

    /// Adds a line of allot's own to the log.
    pub(super) fn remark(&mut self, text: &str) {
        self.log.write(OutputStream::Stderr, format!("allot: {text}\n").as_bytes());
    }

    /// Fails if the user's file does not have all the output.
    pub(super) async fn close_file(&mut self) -> Result<(), String> {
        let Some(UserFile { path, pieces, result, has_gap, .. }) = self.copy.take() else {
            return Ok(());
        };
        drop(pieces);
        let result = timeout(CLOSE_TIMEOUT, result).await.ok().and_then(Result::ok);
        let cause = match result.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into())) {
            Ok(()) if has_gap => Gap::TOO_FAST.to_string(),
            Ok(()) => return Ok(()),
            Err(error) => error.to_string(),
        };
        let message = format!("{} lacks some output: {cause}", path.display());
        self.remark(&message);
        Err(message)
    }

    pub(super) fn close(self) -> Printed {
        self.log.close()
    }
}

impl UserFile {
    async fn open(path: PathBuf, user: User) -> Result<Self, Fault> {
        let (pieces, received) = mpsc::channel::<Vec<u8>>();
        let (progress, mut written_bytes) = watch::channel(0_usize);
        let (report, result) = oneshot::channel();
        let own_path = path.clone();
        let copy = move || -> io::Result<()> {
            user.act_in_this_thread()?;
            let mut file = open_regular(&own_path)?;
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
}

/// Appends, so that tasks can share a file and a retry keeps what came before.
fn open_regular(path: &Path) -> io::Result<File> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().append(true).create(true).custom_flags(flags).open(path)?;
    // The kernel lets a thread at its own process's files in `/proc`, whatever its rights.
    let is_proc = rustix::fs::fstatfs(&file)?.f_type == rustix::fs::PROC_SUPER_MAGIC;
    if is_proc || !file.metadata()?.is_file() && path != "/dev/null" {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}

fn resolve(pattern: &str, start: &Start) -> Result<PathBuf, Fault> {
    let path = pattern
        .replace("{job}", &start.attempt.job.to_string())
        .replace("{task}", &start.attempt.task.to_string())
        .replace("{attempt}", &start.attempt.attempt.to_string());
    // A container's working folder is not one of the node's.
    let base = start.workdir.as_deref().filter(|_| start.image.is_none());
    let path = Path::new(base.unwrap_or_default()).join(path);
    if path.is_relative() {
        return Err(Fault::Job(format!("the output path {pattern} must be absolute")));
    }
    Ok(path)
}
