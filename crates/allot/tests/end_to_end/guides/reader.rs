//! Follows a page of `docs/guides` from top to bottom, as its reader would.
//!
//! A `console` block holds commands, each after a prompt such as `$` or `head$` and above all that
//! it prints. Any other block is a file, whose name ends the text before it, as in "as `fit.sh`:".
//!
//! In what is printed, `…` stands for any part of a line, or alone for any number of lines. A time
//! in tenths of a second, such as `1.4s`, stands for any time. Spaces may differ in number. A command
//! has to succeed, unless the page shows an error.

use std::path::PathBuf;
use std::process::Command;

use regex_lite::{Regex, escape};

use crate::harness::{Outcome, Process, eventually};

/// These change nothing, so a reader who is ahead of the cluster would just type them again.
const ONLY_LOOKS: &str = concat!(
    r"^(sudo (-iu \w+ )?)?",
    r"(allot (jobs?|logs|nodes|queues|top|usage|whoami|why)|kubectl get|sacct|sinfo|squeue|cat [^>])"
);

pub(crate) struct Guide {
    steps: Vec<Step>,
}

struct Step {
    /// What stands before the `$`.
    prompt: String,
    typed: String,
    shown: String,
}

impl Guide {
    pub(crate) fn read(page: &str) -> Self {
        let command = Regex::new(r"(?m)^(\w*)\$ ((?:.*\\\n)*.*)\n").unwrap();
        let file_name = Regex::new(r"`([\w.-]+)`:\s*$").unwrap();
        let (mut steps, mut files) = (Vec::new(), Vec::new());
        for pair in Vec::from_iter(page.split("```")).chunks_exact(2) {
            let (before, (language, block)) = (pair[0], pair[1].split_once('\n').unwrap());
            if language != "console" {
                let name = file_name.captures(before);
                let name = name.unwrap_or_else(|| panic!("neither commands nor a file:\n{block}"));
                files.push(format!("cat > {} <<'END'\n{block}END", &name[1]));
                continue;
            }
            let mut outputs = command.split(block);
            assert_eq!(outputs.next(), Some(""), "this does not begin with a prompt:\n{block}");
            for (found, shown) in command.captures_iter(block).zip(outputs) {
                let step = |typed, shown| Step { prompt: found[1].to_owned(), typed, shown };
                // A file is saved where the next command is typed.
                steps.extend(files.drain(..).map(|saving| step(saving, String::new())));
                steps.push(step(found[2].to_owned(), shown.to_owned()));
            }
        }
        assert!(files.is_empty() && !steps.is_empty(), "no command follows {files:?}");
        Self { steps }
    }

    /// Leaves out the one command that begins so.
    #[track_caller]
    pub(crate) fn cannot_run(mut self, beginning: &str, reason: &str) -> Self {
        let count = self.steps.len();
        self.steps.retain(|step| !step.typed.starts_with(beginning));
        assert_eq!(self.steps.len(), count - 1, "one command should begin with `{beginning}`");
        println!("not run, since {reason}: {beginning}");
        self
    }

    /// `enter` gets each prompt and command, and gives as stdout all that the reader would see.
    pub(crate) fn follow(self, mut enter: impl FnMut(&str, &str) -> Outcome) {
        let only_looks = Regex::new(ONLY_LOOKS).unwrap();
        for step in self.steps {
            println!("{}$ {}", step.prompt, step.typed);
            let mut attempt = || enter(&step.prompt, &step.typed);
            let outcome = match only_looks.is_match(&step.typed) {
                true => eventually(attempt, |outcome| step.is_met_by(outcome)),
                false => attempt(),
            };
            print!("{}", outcome.stdout);
            assert!(step.is_met_by(&outcome), "{outcome:?}, but the page shows:\n{}", step.shown);
        }
    }
}

impl Step {
    fn is_met_by(&self, outcome: &Outcome) -> bool {
        let shows_error = self.shown.contains("  × ") || self.shown.contains(": error: ");
        (outcome.status != Some(0)) == shows_error && is_like(&self.shown, &outcome.stdout)
    }
}

fn is_like(shown: &str, printed: &str) -> bool {
    let time = Regex::new(r"\b\d+\\\.\ds\b").unwrap();
    let line_pattern = |line: String| match line.as_str() {
        "…\n" => r"(.*\n)*".to_owned(),
        _ => time.replace_all(&escape(&line), r"\S+").replace('…', ".*"),
    };
    let pattern = String::from_iter(evenly_spaced(shown).map(line_pattern));
    let printed = String::from_iter(evenly_spaced(printed));
    Regex::new(&format!("^{pattern}$")).unwrap().is_match(&printed)
}

fn evenly_spaced(text: &str) -> impl Iterator<Item = String> {
    text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ") + "\n")
}

/// Runs each line in a bash of its own, which has what the lines before it have exported.
pub(crate) struct Shell {
    /// Gives the first line its folder and variables.
    template: Command,
    exports: PathBuf,
}

impl Shell {
    pub(crate) fn new(template: Command, name: &str) -> Self {
        let exports = template.get_current_dir().unwrap().join(format!(".exports-{name}"));
        std::fs::write(&exports, "").unwrap();
        Self { template, exports }
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let folder = self.template.get_current_dir().unwrap();
        let allot = std::path::Path::new(env!("CARGO_BIN_EXE_allot")).parent().unwrap();
        let path = format!("{}:{}", allot.display(), std::env::var("PATH").unwrap());
        let script = format!("exec 2>&1; source \"$0\"; trap 'export -p >\"$0\"' EXIT\n{line}");
        let mut command = Command::new("bash");
        command.args(["-o", "pipefail", "-c", &script]).arg(&self.exports).current_dir(folder);
        command.env_clear();
        command.envs(self.template.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("HOME", folder).env("PATH", path);
        command
    }

    pub(crate) fn enter(&self, line: &str) -> Outcome {
        Process::start(&mut self.command(line)).finish()
    }
}

#[test]
fn only_what_a_page_elides_may_differ() {
    let shown = "ID  AGE\n 1  1.4s\n…\non n… (x)\n";
    assert!(is_like(shown, "ID AGE\n1 2m3s\non n2 (x)\n"));
    assert!(is_like(shown, "ID AGE\n1 0.1s\na\nb\non n1 (x)\n"));
    assert!(!is_like(shown, "ID AGE\n2 1.4s\non n1 (x)\n"));
    assert!(!is_like(shown, "ID AGE\n1 1.4s\non n1\n(x)\n"));
    assert!(!is_like(shown, "ID AGE\n1 1.4s\non n1 (x)\nmore\n"));
    assert!(!is_like("", "a warning\n"));
}
