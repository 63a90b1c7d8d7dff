//! `allot config import`

use std::path::PathBuf;

use allot_import::Source;
use allot_import::config::{Format, import_all};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use miette::{IntoDiagnostic, Result};

use crate::terminal::print;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// capacity-scheduler.xml, fair-scheduler.xml, queues.yaml or a pool tree; or any of
    /// slurm.conf, the files that it includes and what `sacctmgr dump` wrote. `-` is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The file's format [default: told from its contents]
    #[arg(long, value_name = "FORMAT", value_parser = formats())]
    from: Option<Format>,
}

fn formats() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::ALL.map(Format::name)).try_map(|name| name.parse::<Format>())
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let sources = arguments.files.iter().map(|file| Source::open(file));
    let imported = import_all(&sources.collect::<Result<Vec<_>, _>>()?, arguments.from)?;
    let printed = print::line(imported.to_yaml().into_diagnostic()?);
    imported.notes.iter().for_each(print::aside);
    printed
}
