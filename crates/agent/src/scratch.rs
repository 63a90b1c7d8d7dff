//! Chooses the folder in which tasks' scratch folders are made.

use std::path::{Path, PathBuf};

use rustix::fs::{Access, access, statfs};

const ON_DISK: &str = "/var/tmp";

/// `TMPDIR`, or else `/tmp`, unless that is in memory and `/var/tmp` is not.
pub(crate) fn default_folder() -> PathBuf {
    let (usual, on_disk) = (std::env::temp_dir(), Path::new(ON_DISK));
    let is_better = access(on_disk, Access::WRITE_OK).is_ok() && !is_in_memory(on_disk);
    if usual == Path::new("/tmp") && is_in_memory(&usual) && is_better {
        return on_disk.to_owned();
    }
    usual
}

/// What a task writes there counts against its memory limit.
pub(crate) fn is_in_memory(folder: &Path) -> bool {
    statfs(folder).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC)
}
