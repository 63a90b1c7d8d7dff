//! Reads a job's script, and the directives at its head.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use allot_model::{JobSpec, printable, read_script};
use clap::Parser;
use miette::{Result, miette};

use crate::starting::job_flags::JobFlags;
use crate::terminal::print;

const MARK: &str = "#ALLOT";
/// Directives stand at the head, so a program that is submitted need not be read further.
const HEAD_BYTES: u64 = 64 << 10;

/// One `#ALLOT` line.
#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, args_override_self = true)]
struct Directive {
    #[command(flatten)]
    flags: JobFlags,
}

/// `#ALLOT` lines are laid over `#SBATCH` lines, and later ones over earlier.
pub(crate) fn read(path: &Path, arguments: Vec<String>) -> Result<JobSpec> {
    let (name, text) = read_script(path)?;
    let fault = |cause: &dyn Display| miette!("{}", printable(format_args!("{name}: {cause}")));
    let warn = |message: &dyn Display| print::note(format_args!("warning: {name}: {message}"));
    let file_name = path.file_name().filter(|_| path != "-").map(|name| name.to_string_lossy());
    let job =
        JobSpec { name: Some(file_name.unwrap_or("script".into()).into()), ..JobSpec::default() };
    let (mut job, warnings) = allot_slurm::read_directives(&text, job).map_err(|it| fault(&it))?;
    warnings.iter().for_each(|warning| warn(warning));

    let mut is_header = true;
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        is_header &= line.is_empty() || line.starts_with('#');
        let (mark, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        if mark == MARK && is_header {
            let flags =
                flags_of(rest).map_err(|cause| fault(&format_args!("line {number}: {cause}")))?;
            job = flags.over(job);
            flags.habits().for_each(|habit| warn(&format_args!("line {number}: {habit}")));
        } else if mark == MARK {
            warn(&format_args!(
                "line {number}: is ignored, since it comes after the first command"
            ));
        } else if line.to_uppercase().starts_with(MARK) && line.contains("--") {
            warn(&format_args!("line {number}: is ignored, since it does not begin `{MARK} `"));
        }
    }
    Ok(JobSpec { script: Some(text), command: arguments, ..job })
}

/// A program that is run as it is gets nothing of what its directives ask for.
pub(crate) fn warn_of_directives(command: &[String]) {
    let is_shell = |word: &&String| ["sh", "bash", "zsh"].contains(&&***word);
    let Some(path) = command.iter().take(2).find(|word| !is_shell(word)) else { return };
    let mut head = Vec::new();
    // Opening a pipe or a device could hang, and reading it would take its data.
    if Path::new(path).is_file() {
        let _ =
            std::fs::File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    }
    let head = String::from_utf8_lossy(&head);
    let has = |mark: &&str| head.lines().any(|line| line.starts_with(*mark));
    if let Some(mark) = [allot_slurm::MARK, MARK].into_iter().find(has) {
        print::note(format_args!(
            "warning: the {mark} lines of {path} are ignored; to have them read, write `--script {path}`"
        ));
    }
}

fn flags_of(line: &str) -> Result<JobFlags, String> {
    let words = shlex::split(line).ok_or("a quote is not closed")?;
    Directive::try_parse_from(words).map(|directive| directive.flags).map_err(|error| {
        let text = error.render().to_string();
        let lines = text.lines().map(str::trim);
        let telling =
            lines.filter_map(|it| it.strip_prefix("error: ").or(it.strip_prefix("tip: ")));
        Vec::from_iter(telling).join("; ") + "; `allot submit --help` lists the flags"
    })
}
