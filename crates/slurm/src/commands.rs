//! Each of Slurm's commands has the module of its name.

mod changes;
mod sacct;
mod sacctmgr;
mod salloc;
mod sbatch;
mod scancel;
mod scontrol;
mod sinfo;
mod squeue;
mod srun;
mod sshare;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use allot_client::Client;
use futures_util::future::LocalBoxFuture;

use crate::exit::conclude;
use crate::fault::{Fault, Result};
use crate::request::{Caller, grammars};
use crate::say;
use crate::site::Site;
use crate::syntax::{Grammar, Options, values};

/// Programs read the second word, to learn which options they may use.
const VERSION: &str = "slurm-allot 22.05.8";
/// What the commands that make jobs exit with for a bad option. The others exit with 1.
const BAD_OPTION_STATUS: u8 = 255;

type Run = fn(Caller, Options, Vec<String>) -> LocalBoxFuture<'static, Result<u8>>;

#[derive(Clone, Copy)]
pub struct Command {
    grammar: Grammar,
    /// What follows its options, for `--help`.
    operands: &'static str,
    /// Its options end where those of a program begin.
    makes_jobs: bool,
    run: Run,
}

macro_rules! command {
    ($module:ident, $grammar:expr, $operands:expr, $makes_jobs:expr) => {
        Command {
            grammar: $grammar,
            operands: $operands,
            makes_jobs: $makes_jobs,
            run: |caller, options, words| Box::pin($module::run(caller, options, words)),
        }
    };
}

impl Command {
    pub(crate) const ALL: [Self; 10] = [
        command!(sbatch, grammars::SBATCH, "[SCRIPT [ARGUMENTS…]]", true),
        command!(srun, grammars::SRUN, "PROGRAM [ARGUMENTS…]", true),
        command!(salloc, grammars::SALLOC, "[PROGRAM [ARGUMENTS…]]", true),
        command!(squeue, squeue::GRAMMAR, "", false),
        command!(sacct, sacct::GRAMMAR, "", false),
        command!(scancel, scancel::GRAMMAR, "[JOB[_INDEX][.STEP]…]", false),
        command!(scontrol, scontrol::GRAMMAR, scontrol::OPERANDS, false),
        command!(sinfo, sinfo::GRAMMAR, "", false),
        command!(sacctmgr, sacctmgr::GRAMMAR, sacctmgr::OPERANDS, false),
        command!(sshare, sshare::GRAMMAR, "", false),
    ];

    /// The one that a program of that path stands for.
    pub fn called(path: &OsStr) -> Option<Self> {
        let name = Path::new(path).file_name()?;
        Self::ALL.into_iter().find(|command| command.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        self.grammar.command
    }

    /// `shell_settings` are the variables that take this process's umask and limits to a job.
    pub fn run(self, arguments: &[OsString], shell_settings: [(&str, String); 2]) -> ExitCode {
        say::introduce(self.name());
        let status = if self.makes_jobs { BAD_OPTION_STATUS } else { 1 };
        conclude(status, self.carry_out(arguments, shell_settings))
    }

    async fn carry_out(
        self,
        arguments: &[OsString],
        shell_settings: [(&str, String); 2],
    ) -> Result<u8> {
        let text = |word: &OsString| {
            word.to_str()
                .map(String::from)
                .ok_or_else(|| Fault::new(format_args!("{word:?} is not UTF-8")))
        };
        let words = arguments.iter().map(text).collect::<Result<_>>()?;
        let read = if self.makes_jobs { Options::before_program } else { Options::among_operands };
        let (options, operands) = read(self.grammar, words)?;
        if options.has("help") {
            return say::out(&self.help()).map(|()| 0);
        } else if options.has("version") {
            return say::line(VERSION).map(|()| 0);
        }
        let mut caller = Caller {
            client: Client::default(),
            site: Site::load()?,
            environment: Default::default(),
        };
        if self.makes_jobs {
            caller.environment = allot_client::environment(shell_settings);
        } else {
            crate::request::judge(&options)?;
        }
        (self.run)(caller, options, operands).await
    }

    fn help(self) -> String {
        let (name, version) = (self.name(), env!("CARGO_PKG_VERSION"));
        let usage = format!("Usage: {name} [OPTIONS] {}", self.operands);
        let summary = self.grammar.summary();
        format!(
            "{}\n\nThis is allot {version}, which answers as Slurm's {name}.\n{summary}",
            usage.trim_end()
        )
    }
}

/// Shows once, or with `--iterate` again and again.
async fn iterate(options: &Options, show: impl AsyncFn() -> Result<String>) -> Result<u8> {
    let interval = options.read("iterate", values::count)?;
    loop {
        let is_dated = !options.has("noheader") && (interval.is_some() || options.has("long"));
        let date = if is_dated { crate::view::words::date_line() } else { String::new() };
        say::out(&(date + &show().await?))?;
        let Some(seconds) = interval else { return Ok(0) };
        say::out("\n")?;
        tokio::time::sleep(Duration::from_secs(seconds.into())).await;
    }
}

fn refuse_operands(operands: &[String]) -> Result<()> {
    match operands.first() {
        Some(word) => Err(Fault::new(format_args!("Unrecognized option: {word}"))),
        None => Ok(()),
    }
}
