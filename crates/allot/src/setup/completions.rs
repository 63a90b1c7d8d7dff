//! `allot completions`

use std::io::{self, Write};

use clap_complete::Shell;
use miette::Result;

use crate::terminal::{help, print};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    shell: Shell,
}

pub(crate) fn run(Arguments { shell }: &Arguments) -> Result<()> {
    // The generator would offer hidden commands too, and panics at a closed pipe.
    let all = help::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("allot").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut command, "allot", &mut script);
    io::stdout().write_all(&script).map_err(print::write_error)
}
