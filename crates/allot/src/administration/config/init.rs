//! `allot config init`

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::Path;

use miette::{Result, bail};

use crate::terminal::print;

/// `packaging/build` gets the package's file from this command.
const STARTING: &str = include_str!("starting.yaml");

pub(super) fn run(file: Option<&Path>) -> Result<()> {
    let Some(path) = file.filter(|path| *path != Path::new("-")) else {
        return print::line(STARTING.trim_end());
    };
    let name = path.display();
    let mut file = match File::create_new(path) {
        Ok(file) => file,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(
            help = "name another file, or none to print the text",
            "{name} exists, and is left as it is"
        ),
        Err(error) => bail!("cannot create {name}: {error}"),
    };
    if let Err(error) = file.write_all(STARTING.as_bytes()) {
        // A partly written file could pass for the whole, and would be in the way of another try.
        let _ = std::fs::remove_file(path);
        bail!("cannot write {name}: {error}");
    }
    print::note(format_args!("wrote {name}; `allot config apply {name}` puts it in force"));
    Ok(())
}
