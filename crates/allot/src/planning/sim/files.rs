//! The files that a run writes, none of which may be one that it reads.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path};

use miette::{Context, IntoDiagnostic, Result};

use crate::terminal::print::BadUsage;

/// Tells files apart, however their paths are spelt and whatever links lead to them.
#[derive(PartialEq)]
struct Identity {
    device: u64,
    inode: u64,
    /// For a file that is yet to be made. The numbers are then those of its folder.
    name: Option<OsString>,
}

impl Identity {
    fn new(metadata: &Metadata, name: Option<OsString>) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino(), name }
    }

    /// Absent for a terminal, a pipe or a device, where a write destroys nothing.
    fn of_file(metadata: &Metadata) -> Option<Self> {
        metadata.is_file().then(|| Self::new(metadata, None))
    }

    fn of_input(path: &Path) -> Option<Self> {
        let metadata = if path == "-" {
            File::from(io::stdin().as_fd().try_clone_to_owned().ok()?).metadata()
        } else {
            path.metadata()
        };
        Self::of_file(&metadata.ok()?)
    }

    fn of_output(path: &Path) -> Option<Self> {
        if path == "-" {
            return None;
        }
        if let Ok(metadata) = path.metadata() {
            return Self::of_file(&metadata);
        }
        let folder = path::absolute(path).ok()?.parent()?.metadata().ok()?;
        Some(Self::new(&folder, Some(path.file_name()?.to_owned())))
    }
}

/// Refuses an output that is an input, or another output. Each comes with its flag.
pub(super) fn check_apart(inputs: &[&Path], outputs: &[(&str, &Path)]) -> Result<(), BadUsage> {
    let input = |path: &&Path| {
        let name = if *path == "-" { "on stdin".to_owned() } else { path.display().to_string() };
        Some((Identity::of_input(path)?, format!("the input {name}")))
    };
    let mut taken = Vec::from_iter(inputs.iter().filter_map(input));
    for (flag, path) in outputs {
        let Some(identity) = Identity::of_output(path) else { continue };
        if let Some((_, what)) = taken.iter().find(|(other, _)| *other == identity) {
            let path = path.display();
            return Err(BadUsage(format!(
                "{flag} {path} would overwrite {what}; name another file"
            )));
        }
        taken.push((identity, format!("what {flag} writes")));
    }
    Ok(())
}

/// `-` is stdout.
pub(super) fn create(path: &Path) -> Result<Box<dyn Write>> {
    if path == "-" {
        return Ok(Box::new(io::stdout().lock()));
    }
    let context = || format!("cannot create {}", path.display());
    Ok(Box::new(File::create(path).into_diagnostic().with_context(context)?))
}
