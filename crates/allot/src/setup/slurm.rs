//! `allot slurm`

use std::path::PathBuf;

use miette::{Context, IntoDiagnostic, Result};

use crate::terminal::print;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Put sbatch, srun, squeue and the others into a folder, as links to this program
    Install {
        /// A folder on every user's PATH, such as /usr/local/bin
        folder: PathBuf,
    },
}

pub(crate) fn run(Command::Install { folder }: &Command) -> Result<()> {
    let program = std::env::current_exe().into_diagnostic().context("cannot find this program")?;
    let installed = allot_slurm::install(folder, &program).into_diagnostic();
    let warning = installed.with_context(|| format!("cannot install into {folder:?}"))?;
    print::note(format_args!(
        "sbatch, srun, squeue and the others in {} are now allot",
        folder.display()
    ));
    if let Some(warning) = warning {
        print::note(format_args!("warning: {warning}"));
    }
    Ok(())
}
