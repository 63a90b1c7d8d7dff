//! The log of a server or an agent, on stderr.

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use allot_model::{printable, printable_json};
use miette::Result;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};

use crate::terminal::print::{self, BadUsage};

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// A service logs more by default, and only it heeds `ALLOT_LOG_FORMAT`.
pub(crate) fn start(is_service: bool) -> Result<()> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let level = match variable("ALLOT_LOG").map(|level| level.parse()) {
        Some(Ok(level)) => level,
        Some(Err(_)) => return refuse("ALLOT_LOG is error, warn, info, debug or trace"),
        None if is_service => LevelFilter::INFO,
        None => LevelFilter::ERROR,
    };
    let log = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_ansi(io::stderr().is_terminal() && print::wants_colour())
        .with_target(false)
        .with_writer(io::stderr)
        .log_internal_errors(false);
    match variable("ALLOT_LOG_FORMAT").filter(|_| is_service).as_deref() {
        None | Some("text") => log.fmt_fields(PrintableFields).init(),
        Some("json") => {
            IS_JSON.store(true, Ordering::Relaxed);
            log.json().flatten_event(true).with_writer(|| PrintableJson).init();
        }
        Some(_) => return refuse("ALLOT_LOG_FORMAT is text or json"),
    }
    Ok(())
}

/// Keeps an event on its one line, whatever a user or another machine has put in its fields.
struct PrintableFields;

impl<'a> FormatFields<'a> for PrintableFields {
    fn format_fields<R: RecordFields>(&self, mut line: Writer<'a>, fields: R) -> fmt::Result {
        let mut text = String::new();
        DefaultFields::new().format_fields(Writer::new(&mut text), fields)?;
        line.write_str(&printable(text))
    }
}

/// Stderr, for a log that hands over each event whole.
struct PrintableJson;

impl Write for PrintableJson {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(printable_json(&String::from_utf8_lossy(event)).as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

/// Whether the log is JSON, in which case nothing else may write to stderr.
pub(crate) fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

fn refuse(message: &str) -> Result<()> {
    Err(BadUsage(message.to_owned()).into())
}
