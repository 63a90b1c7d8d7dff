//! What is wrong with a file, in a user's words and at its line.

use std::fmt::Display;

use miette::{Diagnostic, LabeledSpan, SourceCode, SourceOffset, SourceSpan};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, Location, MessageFormatter, UserMessageFormatter};

use super::{MAX_ALIASED_VALUES, MAX_DEPTH, MAX_VALUES, YamlFile};
use crate::escape::printable_excerpt;
use crate::{CPU, GPU, MEMORY, nearest, printable};

const MAX_MESSAGE_CHARACTERS: usize = 600;
/// Longer lines, as in minified JSON, would flood the terminal.
const MAX_QUOTED_LINE_BYTES: usize = 400;
const SCHEDULING_KEYS: [&str; 10] = [
    "backfill",
    "fairness",
    "grace_period",
    "locality_wait",
    "max_reservations",
    "node_timeout",
    "preemption_delay",
    "reservation_delay",
    "reservation_timeout",
    "usage_half_life",
];

/// Displays as `file:line:column: cause`. As a diagnostic it also quotes the line.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct FileError {
    message: String,
    quote: Option<(String, SourceSpan)>,
}

impl FileError {
    /// An error about a whole file.
    pub fn new(name: &str, cause: impl Display) -> Self {
        let mut message = printable(format_args!("{name}: {cause}"));
        if let Some((end, _)) = message.char_indices().nth(name.len() + MAX_MESSAGE_CHARACTERS) {
            message.replace_range(end.., "…");
        }
        Self { message, quote: None }
    }

    pub(super) fn at(file: &YamlFile, place: Option<Location>, cause: impl Display) -> Self {
        let Some(place) = place else { return Self::new(&file.name, cause) };
        let name = format!("{}:{}:{}", file.name, place.line(), place.column());
        Self { quote: quote(&file.text, place), ..Self::new(&name, cause) }
    }

    pub(super) fn from_yaml(file: &YamlFile, error: &Error) -> Self {
        Self::at(file, error.location(), cause(error.original_error()))
    }

    /// The words for a key that is none of `known`.
    pub fn unknown_key(key: &str, known: &[&str]) -> String {
        match key {
            CPU | MEMORY | GPU if known.contains(&"resources") => {
                format!("unknown key `{key}`; write `resources: {{{key}: …}}`")
            }
            "queues" if known.contains(&"command") || known.contains(&"jobs") => {
                "`queues` is a key of a configuration, and this is not the place for one".to_owned()
            }
            // Only a queue and the top of a configuration have `queues` beside `partitions`.
            _ if SCHEDULING_KEYS.contains(&key)
                && known.contains(&"queues")
                && known.contains(&"partitions") =>
            {
                format!("`{key}` is set for the whole cluster, and belongs under `scheduling`")
            }
            _ => unknown("key", key, known),
        }
    }
}

fn quote(text: &str, place: Location) -> Option<(String, SourceSpan)> {
    let line = place.line() as usize;
    let mut around = text.lines().skip(line.saturating_sub(2)).take(3);
    if around.any(|line| line.len() > MAX_QUOTED_LINE_BYTES) {
        return None;
    }
    let start = SourceOffset::from_location(text, line, place.column() as usize).offset();
    let marked = text[start..].chars().take(place.span().len().max(1) as usize);
    let length = marked.take_while(|character| *character != '\n').map(char::len_utf8).sum();
    let (before, rest) = text.split_at(start);
    let (marked, after) = rest.split_at(length);
    let [before, marked, after] = [before, marked, after].map(printable_excerpt);
    let span = SourceSpan::new(before.len().into(), marked.len());
    Some(([before, marked, after].concat(), span))
}

fn cause(error: &Error) -> String {
    match error {
        Error::SerdeUnknownField { field, expected, .. } => FileError::unknown_key(field, expected),
        Error::SerdeUnknownVariant { variant, expected, .. } => unknown("value", variant, expected),
        Error::SerdeMissingField { field, .. } => format!("the key `{field}` is missing"),
        Error::DuplicateMappingKey { key: Some(key), .. } => format!("`{key}` is given twice"),
        Error::InvalidBooleanStrict { .. } => "expected `true` or `false`".to_owned(),
        Error::InvalidScalar { ty: "u32", .. } => whole_number(u32::MIN, u32::MAX),
        Error::InvalidScalar { ty: "i32", .. } => whole_number(i32::MIN, i32::MAX),
        Error::Unexpected { expected: "sequence start", .. } => {
            "expected a list, such as [a, b]".to_owned()
        }
        Error::Unexpected { expected: "mapping start", .. } => {
            "expected keys with values, such as {key: value}".to_owned()
        }
        Error::Unexpected { expected: "string scalar", .. } => "expected a single value".to_owned(),
        Error::AliasReplayLimitExceeded { .. }
        | Error::Budget { breach: BudgetBreach::RecordedAnchorEvents { .. }, .. } => {
            format!("aliases stand for more than {MAX_ALIASED_VALUES} values")
        }
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
            format!("values nest more than {MAX_DEPTH} deep")
        }
        Error::Budget { breach: BudgetBreach::Nodes { .. }, .. } => {
            format!("the file holds more than {MAX_VALUES} keys and values")
        }
        _ => UserMessageFormatter.format_message(error).into_owned(),
    }
}

fn whole_number(least: impl Display, most: impl Display) -> String {
    format!("expected a whole number from {least} to {most}")
}

fn unknown(kind: &str, word: &str, known: &[&str]) -> String {
    match nearest(word, known.iter().copied()) {
        Some(meant) => format!("unknown {kind} `{word}`; did you mean `{meant}`?"),
        None => format!("unknown {kind} `{word}`; expected one of {}", known.join(", ")),
    }
}

impl Diagnostic for FileError {
    fn source_code(&self) -> Option<&dyn SourceCode> {
        self.quote.as_ref().map(|(text, _)| text as &dyn SourceCode)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let (_, span) = self.quote.as_ref()?;
        Some(Box::new(std::iter::once(LabeledSpan::underline(*span))))
    }
}
