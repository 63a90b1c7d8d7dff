//! Removes a folder that a task has filled, however deep it is.
//!
//! The standard library's way takes a descriptor and a stack frame for each level. This one holds
//! one folder open, follows no link, and stays on one file system.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, chmodat, fchmod, fstat, openat, unlinkat};
use rustix::io::Errno;
use rustix::process::geteuid;

const AS_FOLDER: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A folder on the way down, whose files are gone.
struct Level {
    /// Its device and inode.
    identity: (u64, u64),
    /// The last is the one that the way goes on through.
    folders: Vec<CString>,
}

pub(super) fn remove_tree(root: &Path) -> io::Result<()> {
    if std::fs::remove_dir(root).is_ok() {
        return Ok(());
    }
    let mut here = enter(CWD, &CString::new(root.as_os_str().as_bytes())?)?;
    let (mut level, mut above) = (Level::clear(&here)?, Vec::new());
    loop {
        if let Some(name) = level.folders.last() {
            here = enter(&here, name)?;
            if identity(&here)?.0 != level.identity.0 {
                return Err(io::Error::other("another file system is mounted in it"));
            }
            above.push(std::mem::replace(&mut level, Level::clear(&here)?));
        } else if let Some(parent) = above.pop() {
            (here, level) = (openat(&here, c"..", AS_FOLDER, Mode::empty())?, parent);
            // Another process of the user's could have moved the folder to where we may not delete.
            if identity(&here)? != level.identity {
                return Err(io::Error::other("a folder in it was moved meanwhile"));
            }
            unlinkat(&here, level.folders.pop().unwrap_or_default(), AtFlags::REMOVEDIR)?;
        } else {
            return std::fs::remove_dir(root);
        }
    }
}

impl Level {
    fn clear(folder: &OwnedFd) -> io::Result<Self> {
        let mut folders = Vec::new();
        for entry in Dir::read_from(folder)? {
            let name = entry?.file_name().to_owned();
            if ![c".", c".."].contains(&&*name) {
                match unlinkat(folder, &name, AtFlags::empty()) {
                    Ok(()) | Err(Errno::NOENT) => {}
                    Err(Errno::ISDIR) => folders.push(name),
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(Self { identity: identity(folder)?, folders })
    }
}

fn enter(parent: impl std::os::fd::AsFd, name: &CStr) -> io::Result<OwnedFd> {
    let open = || openat(&parent, name, AS_FOLDER, Mode::empty());
    // Root is not held back by modes, and must not change any on paths that a user controls.
    if geteuid().is_root() {
        return Ok(open()?);
    }
    let folder = match open() {
        Err(Errno::ACCESS) => {
            chmodat(&parent, name, Mode::RWXU, AtFlags::empty())?;
            open()?
        }
        opened => opened?,
    };
    fchmod(&folder, Mode::RWXU)?;
    Ok(folder)
}

fn identity(folder: &OwnedFd) -> io::Result<(u64, u64)> {
    let status = fstat(folder)?;
    Ok((status.st_dev, status.st_ino))
}

#[cfg(test)]
mod tests {
    use rustix::fs::{mkdirat, symlinkat};

    use super::*;

    #[test]
    fn removes_a_tree_that_no_path_could_name_and_follows_no_link() {
        let home = tempfile::tempdir().unwrap();
        let (root, outside) = (home.path().join("root"), home.path().join("outside"));
        std::fs::create_dir_all(outside.join("kept")).unwrap();
        let mut here = openat(CWD, home.path(), AS_FOLDER, Mode::empty()).unwrap();
        for _ in 0..25_000 {
            mkdirat(&here, "root", Mode::RWXU).unwrap();
            here = openat(&here, "root", AS_FOLDER, Mode::empty()).unwrap();
        }
        symlinkat(&outside, &here, "link").unwrap();
        mkdirat(&here, "closed", Mode::empty()).unwrap();
        fchmod(here, Mode::RUSR).unwrap();

        remove_tree(&root).unwrap();
        assert!(!root.exists() && outside.join("kept").exists());
    }
}
