//! Notices when SQLite's files are deleted, replaced, cut short or overwritten under it.
//!
//! SQLite works from open descriptors and its caches, and would go on reporting commits that no
//! restart finds. Other programs may still use the store through SQLite, as `allot backup` does.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::log_index::{LOG_SALT_OFFSET, LogIndex};
use crate::Error;

const MAGIC: &[u8] = b"SQLite format 3\0";
const HEADER_BYTES: usize = 100;

const DAMAGED: &str = "emptied, truncated or overwritten";

pub(super) struct Files {
    database: Watched,
    log: Watched,
    index: Watched,
    /// At the last check that passed.
    last: Mutex<Option<Sight>>,
    /// Damage is remembered, since later writes could hide the gap. A lost name can be put back,
    /// but lost data cannot.
    damaged: OnceLock<PathBuf>,
}

struct Watched {
    /// The name by which a restart would open it.
    path: PathBuf,
    file: File,
    device_and_inode: (u64, u64),
}

#[derive(Clone, Copy)]
struct Sight {
    index: LogIndex,
    database_length: u64,
    database_header: [u8; HEADER_BYTES],
}

impl Files {
    /// SQLite must have them open.
    pub(super) fn open(path: &Path, real_path: &Path) -> Result<Self, Error> {
        let beside = |suffix| {
            let mut name = real_path.as_os_str().to_owned();
            name.push(suffix);
            Watched::open(name.into())
        };
        let files = Self {
            database: Watched::open(path.to_owned())?,
            log: beside("-wal")?,
            index: beside("-shm")?,
            last: Mutex::default(),
            damaged: OnceLock::new(),
        };
        files.check()?;
        Ok(files)
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        if !self.are_damaged() {
            match self.check_contents() {
                Err(Error::LostFile { path, .. }) => drop(self.damaged.set(path)),
                checked => checked?,
            }
        }
        if let Some(path) = self.damaged.get() {
            return Err(Error::LostFile { path: path.clone(), how: DAMAGED });
        }
        [&self.database, &self.log, &self.index].into_iter().try_for_each(Watched::check_name)
    }

    /// Whether a check has found fault with what they hold, not just with their names.
    pub(super) fn are_damaged(&self) -> bool {
        self.damaged.get().is_some()
    }

    fn check_contents(&self) -> Result<(), Error> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(index) = LogIndex::parse(self.index.read(0)?) else { return Ok(()) };
        let sight = self.check_log(&index, *last).and_then(|()| self.check_database(index, *last));
        // If another program wrote through SQLite meanwhile, what was seen proves nothing.
        if LogIndex::parse(self.index.read(0)?) == Some(index) {
            *last = Some(sight?);
        }
        Ok(())
    }

    fn check_log(&self, index: &LogIndex, last: Option<Sight>) -> Result<(), Error> {
        let Some(length) = index.log_length() else { return Ok(()) };
        if self.log.length()? < length {
            return Err(self.log.lost(DAMAGED));
        }
        // Writing on after a cut restores the length, but leaves zeros where the log ended before.
        let earlier = last.map(|last| last.index).filter(|last| last.salt() == index.salt());
        let salts = earlier.iter().chain([index]).filter_map(LogIndex::last_salt_offset);
        for offset in salts.chain([LOG_SALT_OFFSET]) {
            if self.log.read(offset)? != index.salt() {
                return Err(self.log.lost(DAMAGED));
            }
        }
        Ok(())
    }

    fn check_database(&self, index: LogIndex, last: Option<Sight>) -> Result<Sight, Error> {
        let (database_length, database_header) = (self.database.length()?, self.database.read(0)?);
        let has_changed_by_itself = last.is_some_and(|last| {
            index.has_copied_nothing_since(&last.index)
                && (database_length, database_header)
                    != (last.database_length, last.database_header)
        });
        if has_changed_by_itself || !database_header.starts_with(MAGIC) {
            return Err(self.database.lost(DAMAGED));
        }
        Ok(Sight { index, database_length, database_header })
    }
}

impl Watched {
    fn open(path: PathBuf) -> Result<Self, Error> {
        let file = File::open(&path).map_err(Error::at(&path))?;
        let metadata = file.metadata().map_err(Error::at(&path))?;
        Ok(Self { path, file, device_and_inode: (metadata.dev(), metadata.ino()) })
    }

    fn check_name(&self) -> Result<(), Error> {
        match self.path.metadata() {
            Ok(found) if (found.dev(), found.ino()) == self.device_and_inode => Ok(()),
            Ok(_) => Err(self.lost("replaced")),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(self.lost("deleted or moved")),
            Err(error) => Err(Error::at(&self.path)(error)),
        }
    }

    fn length(&self) -> Result<u64, Error> {
        Ok(self.file.metadata().map_err(Error::at(&self.path))?.len())
    }

    fn read<const BYTES: usize>(&self, offset: u64) -> Result<[u8; BYTES], Error> {
        let mut bytes = [0; BYTES];
        match self.file.read_exact_at(&mut bytes, offset) {
            Ok(()) => Ok(bytes),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(self.lost(DAMAGED)),
            Err(error) => Err(Error::at(&self.path)(error)),
        }
    }

    fn lost(&self, how: &'static str) -> Error {
        Error::LostFile { path: self.path.clone(), how }
    }
}
