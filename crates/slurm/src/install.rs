//! Puts links with the names of Slurm's commands into a folder.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::Command;

/// Makes the links lead to `program`, and gives a warning if PATH does not find them. If a file of
/// such a name is not allot's, it changes nothing.
pub fn install(folder: &Path, program: &Path) -> io::Result<Option<String>> {
    let paths = Command::ALL.map(|command| folder.join(command.name()));
    let is_foreign = |path: &&PathBuf| path.symlink_metadata().is_ok() && !is_ours(path, program);
    if let Some(path) = paths.iter().find(is_foreign) {
        let message = format!(
            "{} exists and is no link to allot, so it may be Slurm's own; nothing was changed. \
             Choose another folder, and put that first on PATH",
            path.display()
        );
        return Err(io::Error::new(ErrorKind::AlreadyExists, message));
    }
    for stale in paths.iter().filter(|path| path.read_link().is_ok_and(|old| old != program)) {
        fs::remove_file(stale)?;
    }
    link_missing(folder, program)?;
    Ok(match first_in(&std::env::var("PATH").unwrap_or_default(), "sbatch") {
        Some(first) if is_ours(&first, program) => None,
        Some(first) => {
            Some(format!("PATH has {} first; put this folder before it", first.display()))
        }
        None => Some(format!("{} is not on PATH", folder.display())),
    })
}

pub(crate) fn link_missing(folder: &Path, program: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for command in Command::ALL {
        match symlink(program, folder.join(command.name())) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// The link may lead to where allot was before it moved.
pub(crate) fn is_ours(path: &Path, program: &Path) -> bool {
    let target = fs::canonicalize(path).or_else(|_| fs::read_link(path));
    path.is_symlink() && target.is_ok_and(|target| target == program || target.ends_with("allot"))
}

pub(crate) fn first_in(search_path: &str, name: &str) -> Option<PathBuf> {
    std::env::split_paths(search_path).map(|folder| folder.join(name)).find(|path| path.is_file())
}
