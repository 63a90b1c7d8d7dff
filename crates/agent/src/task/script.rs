//! A job's script, as a file in the scratch folder and a command that runs it.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use allot_model::protocol::Start;
use anyhow::{Context, Result};

use super::{Launch, gang};

const FILE_NAME: &str = "script";

/// Puts into the scratch folder what the task is to find there.
pub(super) fn furnish(launch: &Launch, scratch: &Path) -> Result<()> {
    let script = launch.start.script.clone().map(|text| (FILE_NAME, text));
    for (name, text) in gang::files(&launch.start).into_iter().chain(script) {
        let write = || {
            // The folder is the user's already, so nothing that is there may be followed.
            let mut file = File::create_new(scratch.join(name))?;
            file.set_permissions(Permissions::from_mode(0o755))?;
            file.write_all(text.as_bytes())
        };
        write().with_context(|| format!("cannot write the file `{name}` in the scratch folder"))?;
    }
    Ok(())
}

pub(super) fn command(start: &Start, scratch: &str) -> Vec<String> {
    [start.wrapper.clone(), unwrapped(start, scratch)].concat()
}

/// It reads the `#!` line as the kernel would, since scratch space may forbid executing.
fn unwrapped(start: &Start, scratch: &str) -> Vec<String> {
    let Some(script) = &start.script else { return start.command.clone() };
    let line = script.lines().next().and_then(|first| first.strip_prefix("#!")).map(str::trim);
    let line = line.filter(|line| !line.is_empty()).unwrap_or("/bin/sh");
    let interpreter = line.splitn(2, [' ', '\t']).map(|word| word.trim().to_owned());
    interpreter.chain([format!("{scratch}/{FILE_NAME}")]).chain(start.command.clone()).collect()
}
