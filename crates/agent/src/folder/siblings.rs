//! Other nodes' folders in the same home. One may be this machine's under an earlier name.
//!
//! A home may also be shared among machines, or among several agents of one machine.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Folder, boot, slots_in_use, socket_in};

const ORIGIN: &str = "origin";

/// The first release wrote none.
#[derive(Serialize, Deserialize)]
struct Origin {
    boot: String,
    has_host_name: bool,
}

pub(crate) struct Sibling {
    pub(crate) name: String,
    path: PathBuf,
    origin: Option<Origin>,
}

impl Folder {
    pub(crate) fn note_origin(&self, has_host_name: bool) -> io::Result<()> {
        let origin = Origin { boot: boot()?, has_host_name };
        fs::write(self.path.join(ORIGIN), serde_json::to_vec(&origin)?)
    }
}

/// Those in which this machine has tasks or their ends, and no agent.
pub(crate) fn abandoned(directory: &Path) -> Vec<Sibling> {
    let folders = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut siblings: Vec<_> = folders.map(Sibling::at).filter(Sibling::is_abandoned).collect();
    siblings.sort_by(|one, other| one.name.cmp(&other.name));
    siblings
}

impl Sibling {
    fn at(folder: fs::DirEntry) -> Self {
        let (name, path) = (folder.file_name().to_string_lossy().into_owned(), folder.path());
        let origin = fs::read(path.join(ORIGIN)).ok();
        Self { name, path, origin: origin.and_then(|text| serde_json::from_slice(&text).ok()) }
    }

    /// Whether it is this host's node under an earlier name. Without an origin, that is likely
    /// only if the host's present name has no folder.
    pub(crate) fn was_this_host(&self, host_name: &str) -> bool {
        match &self.origin {
            Some(origin) => origin.has_host_name,
            None => !self.path.with_file_name(host_name).exists(),
        }
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        let has_no_agent = || {
            File::open(self.path.join("identity")).is_ok_and(|identity| identity.try_lock().is_ok())
        };
        let slots = || slots_in_use(&self.path.join("slots")).unwrap_or_default();
        match &self.origin {
            Some(origin) => {
                boot().is_ok_and(|boot| boot == origin.boot)
                    && !slots().is_empty()
                    && has_no_agent()
            }
            None => has_no_agent() && slots().into_iter().any(|slot| self.has_keeper(slot)),
        }
    }

    /// Only a keeper on this machine can be reached.
    fn has_keeper(&self, slot: u32) -> bool {
        let slots = File::open(self.path.join("slots"));
        slots.and_then(|slots| UnixStream::connect(socket_in(&slots, slot))).is_ok()
    }
}
