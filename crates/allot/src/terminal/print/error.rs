//! Errors quote paths, arguments and answers, so they are made [`printable`] before they are drawn.

use std::fmt::{self, Display};

use allot_model::printable;
use clap::error::ContextValue;
use miette::{Diagnostic, LabeledSpan, Report, SourceCode};

/// A report whose message, help and causes are safe to show. A quoted file is safe already.
#[derive(Debug, thiserror::Error)]
#[error("{}", printable(report))]
struct Escaped<'a> {
    report: &'a Report,
    #[source]
    cause: Option<Box<Cause>>,
}

#[derive(Debug, thiserror::Error)]
#[error("{}", printable(message))]
struct Cause {
    message: String,
    #[source]
    cause: Option<Box<Cause>>,
}

pub(super) fn draw(report: &Report) -> String {
    let mut cause = None;
    for error in report.chain().skip(1).rev() {
        cause = Some(Box::new(Cause { message: error.to_string(), cause }));
    }
    let escaped = Escaped { report, cause };
    fmt::from_fn(|formatter| report.handler().debug(&escaped, formatter)).to_string()
}

impl Diagnostic for Escaped<'_> {
    fn help(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(printable(self.report.help()?)))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        self.report.source_code()
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        self.report.labels()
    }
}

/// Prints the help or the error that parsing the arguments ended in, and exits.
///
/// The parser quotes arguments as they are, so `command` is given them again with their escapes.
pub(crate) fn refuse_arguments(command: clap::Command, error: clap::Error) -> ! {
    let shown = std::env::args_os().map(|word| printable(word.display()));
    // With escapes they may parse, if the fault was a control character itself.
    let mut error = command.try_get_matches_from(shown).err().unwrap_or(error);
    let context = Vec::from_iter(error.context().map(|(kind, value)| (kind, value.clone())));
    for (kind, value) in context {
        if let ContextValue::String(text) = value {
            error.insert(kind, ContextValue::String(printable(text)));
        }
    }
    error.exit()
}
