//! The folder in which a node keeps its state.
//!
//! ```text
//! identity        random; the agent holds a lock on it
//! credential      the node's own token, if the server gave it one
//! gpus            which GPU has which number, for as long as tasks may hold them
//! origin          in which boot an agent last ran here, and whether under the host's name
//! slots/N.socket  there while slot N has a keeper, or a ledger that is not empty
//! slots/N.ledger  what slot N runs, and the ends that the server has yet to store
//! slots/X.channel there for a moment, while a keeper is asked to take a channel
//! logs/           attempts' output
//! containers/     containers' output, as the runtime writes it
//! images/         which images this node pulled, and when it last used them
//! ```

pub(crate) mod siblings;

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::gpu::Seats;

/// Another node's agent takes the lock for a moment, to see whether it is free.
const LOCK_GLANCE: Duration = Duration::from_millis(50);

pub(crate) struct Folder {
    path: PathBuf,
    slots: File,
    pub(crate) identity: String,
    pub(crate) place: Place,
    _lock: File,
}

/// Which file this is, as opposed to a copy of it, for as long as the machine stays up.
#[derive(Serialize, Deserialize)]
pub(crate) struct Place {
    boot: String,
    inode: u64,
}

impl Place {
    pub(crate) fn of(file: &File) -> io::Result<Self> {
        Ok(Self { boot: boot()?, inode: file.metadata()?.ino() })
    }

    /// Whether both are on this machine, and yet not the same.
    pub(crate) fn is_copy_of(&self, other: &Self) -> bool {
        self.boot == other.boot && self.inode != other.inode
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.boot, self.inode)
    }
}

fn boot() -> io::Result<String> {
    procfs::sys::kernel::random::boot_id().map_err(io::Error::other)
}

impl Folder {
    /// Makes what is missing, and keeps other agents out.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::lock(path).with_context(|| format!("cannot keep state in {}", path.display()))
    }

    fn lock(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        for name in ["slots", "logs", "containers"] {
            DirBuilder::new().recursive(true).mode(0o700).create(path.join(name))?;
        }
        let mut lock = private().read(true).open(path.join("identity"))?;
        let second_try = |_| {
            std::thread::sleep(LOCK_GLANCE);
            lock.try_lock()
        };
        match lock.try_lock().or_else(second_try) {
            Err(TryLockError::WouldBlock) => {
                bail!("another agent runs this node; stop it, or give this one its own --name")
            }
            locked => locked?,
        }
        let mut identity = String::new();
        if lock.read_to_string(&mut identity)? == 0 {
            identity = format!("{:032x}", fastrand::u128(..));
            lock.write_all(identity.as_bytes())?;
        }
        let (slots, place) = (File::open(path.join("slots"))?, Place::of(&lock)?);
        Ok(Self { path, slots, identity, place, _lock: lock })
    }

    pub(crate) fn slots(&self) -> PathBuf {
        self.path.join("slots")
    }

    pub(crate) fn logs(&self) -> PathBuf {
        self.path.join("logs")
    }

    pub(crate) fn containers(&self) -> PathBuf {
        self.path.join("containers")
    }

    pub(crate) fn socket(&self, slot: u32) -> PathBuf {
        socket_in(&self.slots, slot)
    }

    /// A path for a socket that keepers find in their working folder.
    pub(crate) fn beside_slots(&self, name: &str) -> PathBuf {
        short_path(&self.slots, name)
    }

    /// The slots in which an earlier agent may have left something.
    pub(crate) fn slots_in_use(&self) -> io::Result<Vec<u32>> {
        slots_in_use(&self.slots())
    }

    pub(crate) fn credential(&self) -> Option<String> {
        credential_in(&self.path)
    }

    pub(crate) fn keep_credential(&self, credential: &str) -> io::Result<()> {
        self.replace("credential", credential.as_bytes())
    }

    pub(crate) fn seats(&self) -> Option<Seats> {
        serde_json::from_slice(&fs::read(self.path.join("gpus")).ok()?).ok()
    }

    pub(crate) fn keep_seats(&self, seats: &Seats) -> io::Result<()> {
        self.replace("gpus", &serde_json::to_vec(seats)?)
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let draft = self.path.join(format!("{name}.new"));
        let mut file = private().truncate(true).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(draft, self.path.join(name))
    }
}

pub(crate) fn credential_in(folder: &Path) -> Option<String> {
    fs::read_to_string(folder.join("credential")).ok()
}

fn slots_in_use(slots: &Path) -> io::Result<Vec<u32>> {
    let slot =
        |entry: fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".socket")?.parse().ok();
    Ok(fs::read_dir(slots)?.flatten().filter_map(slot).collect())
}

fn socket_in(slots: &File, slot: u32) -> PathBuf {
    short_path(slots, &socket_name(slot))
}

/// Goes by way of a descriptor, since a socket's path has at most 107 bytes.
fn short_path(folder: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into()
}

pub(crate) fn socket_name(slot: u32) -> String {
    format!("{slot}.socket")
}

pub(crate) fn ledger_name(slot: u32) -> String {
    format!("{slot}.ledger")
}

/// Opens for writing, and creates a file that only its owner can read.
pub(crate) fn private() -> fs::OpenOptions {
    let mut options = File::options();
    options.write(true).create(true).mode(0o600);
    options
}

/// Takes the failure to remove what is not there as success.
pub(crate) fn gone(removal: io::Result<()>) -> io::Result<()> {
    match removal {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
