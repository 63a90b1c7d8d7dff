//! `allot manual`, with which the package gets a manual page for each command.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Command;
use clap_mangen::Man;
use miette::{Context, IntoDiagnostic, Result};

use crate::terminal::help;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    folder: PathBuf,
}

pub(crate) fn run(Arguments { folder }: &Arguments) -> Result<()> {
    let mut command = help::command().disable_help_subcommand(true);
    command.build();
    write_pages(&command, folder)
        .into_diagnostic()
        .with_context(|| format!("cannot write to {folder:?}"))
}

fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    // The generator would run the examples together into one paragraph.
    let manual = Man::new(command.clone().after_help(None::<&str>))
        .source(concat!("allot ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    manual.render(&mut page)?;
    writeln!(page, ".SH EXAMPLES\n.nf")?;
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for line in examples.lines().filter(|line| *line != "Examples:") {
        let line = line.replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq");
        // In a page's narrow column, the purpose goes above its command.
        match line.trim().split_once("  ") {
            Some((example, purpose)) => writeln!(page, "# {}\n\\fB{example}\\fR", purpose.trim())?,
            None => writeln!(page, "\\&{line}")?,
        }
    }
    writeln!(page, ".fi")?;
    std::fs::write(folder.join(manual.get_filename()), page)?;
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| write_pages(command, folder))
}
