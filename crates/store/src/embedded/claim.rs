//! Keeps a second server off a store's file, by whatever name it comes.
//!
//! A lock on the file itself holds for every link to it. `PATH.lock` is locked as well, since older
//! versions know no other, and since it stays when the file is deleted. It also holds a note that
//! a store has been there, which tells an emptied store from a new one.

use std::fs::{File, TryLockError};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::private;
use crate::Error;

const NOTE: &[u8] = b"allot has made a store beside this file.\n";
/// SQLite locks only bytes from 1 GiB on. `flock` would not do, as on NFS it locks them all.
const SERVER_BYTE: libc::off_t = 0;
/// Each connection to the database has a read lock here.
const SQLITE_SHARED_BYTE: libc::off_t = (1 << 30) + 2;

pub(super) struct Claim {
    /// Beside the name that was given, and beside the file if that name is a symbolic link.
    locks: Vec<LockFile>,
    database: File,
    real_path: PathBuf,
    was_missing: bool,
}

struct LockFile {
    file: File,
    real_path: PathBuf,
    had_note: bool,
}

impl Claim {
    /// Creates the store's file if there is none.
    pub(super) fn take(path: &Path) -> Result<Self, Error> {
        let lock = LockFile::open(path)?;
        lock.take()?;
        let was_missing = !path.try_exists().map_err(Error::at(path))?;
        // SQLite gives its other files the mode of this one.
        let database = private().create(true).open(path).map_err(Error::at(path))?;
        let real_path = path.canonicalize().map_err(Error::at(path))?;

        let real_lock = LockFile::open(&real_path)?;
        let locks = if real_lock.real_path == lock.real_path {
            vec![lock]
        } else {
            real_lock.take()?;
            vec![lock, real_lock]
        };
        lock_database(&database, path)?;
        if was_missing {
            // If this start gets no further, the next must not take the new file for an emptied one.
            for LockFile { file, real_path, .. } in &locks {
                file.set_len(0).map_err(Error::at(real_path))?;
            }
        }
        Ok(Self { locks, database, real_path, was_missing })
    }

    /// With no symbolic link in it. SQLite keeps its other files beside this.
    pub(super) fn real_path(&self) -> &Path {
        &self.real_path
    }

    pub(super) fn has_had_store(&self) -> bool {
        self.locks.iter().any(|lock| lock.had_note)
    }

    /// Whether the file was there, in a place that has had a store.
    pub(super) fn expects_store(&self) -> bool {
        self.has_had_store() && !self.was_missing
    }

    pub(super) fn note_store(&self) -> Result<(), Error> {
        for LockFile { file, real_path, .. } in &self.locks {
            file.write_all_at(NOTE, 0).map_err(Error::at(real_path))?;
        }
        Ok(())
    }

    /// Closing the files is not enough while a child that has just been forked shares them.
    pub(super) fn release(self) {
        let _ = fcntl(&self.database, FcntlArg::F_OFD_SETLK(&byte(SERVER_BYTE, libc::F_UNLCK)));
        for lock in self.locks {
            let _ = lock.file.unlock();
        }
    }
}

impl LockFile {
    fn open(store: &Path) -> Result<Self, Error> {
        let path = store.with_added_extension("lock");
        let open = || {
            let file = private().create(true).open(&path)?;
            let had_note = file.metadata()?.len() > 0;
            Ok(Self { file, real_path: path.canonicalize()?, had_note })
        };
        open().map_err(Error::at(&path))
    }

    fn take(&self) -> Result<(), Error> {
        self.file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse,
            TryLockError::Error(cause) => Error::at(&self.real_path)(cause),
        })
    }
}

fn lock_database(database: &File, path: &Path) -> Result<(), Error> {
    let refused = |errno| match errno {
        Errno::EAGAIN | Errno::EACCES => Error::InUse,
        errno => Error::at(path)(errno.into()),
    };
    fcntl(database, FcntlArg::F_OFD_SETLK(&byte(SERVER_BYTE, libc::F_WRLCK))).map_err(refused)?;

    // An older server that came by another hard link shows only by SQLite's lock. It has a log of
    // its own beside that name, and two logs would ruin the database.
    if database.metadata().map_err(Error::at(path))?.nlink() > 1 {
        let mut holder = byte(SQLITE_SHARED_BYTE, libc::F_WRLCK);
        fcntl(database, FcntlArg::F_OFD_GETLK(&mut holder)).map_err(refused)?;
        if libc::c_int::from(holder.l_type) != libc::F_UNLCK {
            return Err(Error::InUse);
        }
    }
    Ok(())
}

fn byte(offset: libc::off_t, kind: libc::c_int) -> libc::flock {
    libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: offset,
        l_len: 1,
        l_pid: 0,
    }
}
