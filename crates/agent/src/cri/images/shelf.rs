//! The node's record of the images that it pulled. The agent and all keepers share it.
//!
//! ```text
//! pulled/ID    the tags that pulls gave this image, one a line. It was last used when this file
//!              was last changed. A task that uses it holds a shared lock on the file
//! names/HASH   how pulls of one name went. The task that pulls it holds the lock
//! ```

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};

use super::{Image, Turn};
use crate::cri::messages;
use crate::cri::reference::Reference;
use crate::folder::private;
use crate::waiting::Pauses;

pub(crate) struct Shelf(PathBuf);

/// Keeps an image from being removed.
pub(crate) struct Claim(File);

/// Keeps tasks from claiming an image while it is removed.
pub(super) struct Seizure {
    path: PathBuf,
    _lock: File,
}

impl Shelf {
    /// `logs` is the node's folder for containers' output.
    pub(crate) fn beside(logs: &Path) -> Self {
        Self(logs.with_file_name("images"))
    }

    pub(crate) fn turn(&self, name: &Reference) -> io::Result<Turn> {
        // A name may be longer than a file's can be.
        let hash = URL_SAFE_NO_PAD.encode(digest(&SHA256, name.to_string().as_bytes()));
        let folder = self.0.join("names");
        fs::create_dir_all(&folder)?;
        Ok(Turn::new(private().read(true).open(folder.join(hash))?))
    }

    pub(crate) fn has(&self, image: &Image) -> bool {
        self.record(image.id()).exists()
    }

    /// Notes an image that was just pulled, unless somebody else had put it there `before`.
    pub(crate) fn add(&self, image: &Image, before: &[messages::Image]) -> io::Result<()> {
        let old = before.iter().find(|old| old.id == image.id());
        if old.is_some() && !self.has(image) {
            return Ok(());
        }
        let tags = image.status.repo_tags.iter();
        let new = tags.filter(|tag| old.is_none_or(|old| !old.repo_tags.contains(tag)));
        let lines: String = new.flat_map(|tag| [tag, "\n"]).collect();
        fs::create_dir_all(self.0.join("pulled"))?;
        private().append(true).open(self.record(image.id()))?.write_all(lines.as_bytes())
    }

    /// Absent if this node did not pull the image. It may have been removed while this waited.
    pub(crate) async fn claim(&self, image: &Image) -> io::Result<Option<Claim>> {
        let file = match File::open(self.record(image.id())) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let mut pauses = Pauses::polling();
        while !is_taken(file.try_lock_shared())? {
            pauses.wait().await;
        }
        Ok(Some(Claim(file)))
    }

    /// The id of each image, after the time since its last use. The longest time comes first.
    pub(super) fn by_idleness(&self) -> Vec<(Duration, String)> {
        let describe = |entry: fs::DirEntry| {
            let idle = entry.metadata().ok()?.modified().ok()?.elapsed().ok()?;
            Some((idle, entry.file_name().into_string().ok()?))
        };
        let entries = fs::read_dir(self.0.join("pulled")).into_iter().flatten().flatten();
        let mut images: Vec<_> = entries.filter_map(describe).collect();
        images.sort_by(|one, other| other.cmp(one));
        images
    }

    /// Absent if a task has claimed the image, or has used it within `idle`.
    pub(super) fn seize(&self, id: &str, idle: Duration) -> io::Result<Option<Seizure>> {
        let path = self.record(id);
        let file = File::options().write(true).open(&path)?;
        let is_free = is_taken(file.try_lock())?
            && file.metadata()?.modified()?.elapsed().is_ok_and(|since| since >= idle);
        Ok(is_free.then_some(Seizure { path, _lock: file }))
    }

    fn record(&self, id: &str) -> PathBuf {
        self.0.join("pulled").join(id)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // At worst the image is removed early, and pulled again.
        let _ = self.0.set_modified(SystemTime::now());
    }
}

impl Seizure {
    /// Removing an image removes all its tags, so one that somebody else has tagged must stay.
    pub(super) fn has_pulled(&self, tags: &[String]) -> io::Result<bool> {
        let pulled = fs::read_to_string(&self.path)?;
        Ok(tags.iter().all(|tag| pulled.lines().any(|line| line == tag)))
    }

    pub(super) fn forget(self) -> io::Result<()> {
        fs::remove_file(&self.path)
    }
}

/// Whether a try for a lock got it.
pub(super) fn is_taken(lock: Result<(), TryLockError>) -> io::Result<bool> {
    match lock {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
