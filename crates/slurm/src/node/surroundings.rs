//! What a script or a step finds on its node: a folder for the job, GPUs, and Slurm's commands.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::allocation::GPUS_VARIABLE;
use crate::install;

/// Within the scratch folder. It is hidden, so that it outlasts `rm -r $TMPDIR/*`.
const FOLDER_NAME: &str = ".slurm";
const COMMANDS_NAME: &str = "bin";
pub(super) const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

/// Makes it if it is missing.
pub(super) fn folder() -> io::Result<PathBuf> {
    let scratch = std::env::var_os("ALLOT_SCRATCH").ok_or(io::Error::other("this is no task"))?;
    let folder = Path::new(&scratch).join(FOLDER_NAME);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    Ok(folder)
}

/// As CUDA names them.
pub(super) fn gpus() -> Vec<String> {
    let list = std::env::var(GPUS_VARIABLE).or_else(|_| std::env::var(VISIBLE_DEVICES));
    list.unwrap_or_default().split(',').filter(|it| !it.is_empty()).map(String::from).collect()
}

/// `search_path`, and in front of it our commands if its `srun` is missing or the real Slurm's.
pub(super) fn with_commands(search_path: &str) -> io::Result<String> {
    let inherited = Path::new(FOLDER_NAME).join(COMMANDS_NAME);
    // Leave out the folder of another room, which is gone soon or is not on this machine.
    let own = search_path.split(':').filter(|entry| !Path::new(entry).ends_with(&inherited));
    let search_path = Vec::from_iter(own).join(":");
    // After an upgrade the kernel adds " (deleted)" to the path, at which the new program now
    // stands.
    let program = std::env::current_exe()?;
    let program = Path::new(program.to_str().unwrap_or_default().trim_end_matches(" (deleted)"));
    if install::first_in(&search_path, "srun").is_some_and(|it| install::is_ours(&it, program)) {
        return Ok(search_path);
    }
    let commands = folder()?.join(COMMANDS_NAME);
    install::link_missing(&commands, program)?;
    Ok(format!("{}:{search_path}", commands.display()))
}
