//! Writing to the terminal. Results go to stdout; progress and errors go to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::LazyLock;

use allot_model::{printable, printable_json};
use comfy_table::{Attribute, Cell, CellAlignment, Color, presets};
use indicatif::MultiProgress;
use miette::{Diagnostic, IntoDiagnostic, MietteHandlerOpts, Report, Result};
use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::terminal::log;

mod error;

pub(crate) use error::refuse_arguments;

/// The progress bars on stderr. All else that is written while they show must suspend them.
pub(crate) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

const BAD_USAGE_STATUS: u8 = 2;
const COLUMN_GAP: u16 = 2;

/// A fault in the command line that shows only after it has been parsed.
#[derive(Debug, thiserror::Error, Diagnostic)]
#[error("{0}")]
pub(crate) struct BadUsage(pub(crate) String);

/// Whoever read our output has gone, as `head` does. The command ends quietly.
#[derive(Debug, thiserror::Error, Diagnostic)]
#[error("stdout is closed")]
struct ClosedPipe;

#[derive(Debug, thiserror::Error, Diagnostic)]
#[error("cannot write the output")]
pub(crate) struct CannotWrite(#[source] io::Error);

#[derive(clap::Args)]
pub(crate) struct Format {
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

impl Format {
    /// Prints `value` as JSON if that was asked for, and otherwise calls `for_people`.
    pub(crate) fn print(
        &self,
        value: &impl Serialize,
        for_people: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if self.json { json(value) } else { for_people() }
    }
}

/// The error for a failed write to stdout.
pub(crate) fn write_error(error: io::Error) -> Report {
    match error.kind() {
        io::ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => CannotWrite(error).into(),
    }
}

pub(crate) fn is_closed_pipe(error: &Report) -> bool {
    error.is::<ClosedPipe>()
}

/// Writes a line to stdout, made [`printable`].
pub(crate) fn text(text: impl Display) -> Result<()> {
    line(printable(text))
}

/// Writes to stdout what is safe already, such as a [`Table`].
pub(crate) fn line(text: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{text}").map_err(write_error)
}

/// Passes a task's own output on. A reader that has stalled keeps no signal from being heeded.
pub(crate) async fn bytes(mut sink: impl AsyncWrite + Unpin, data: &[u8]) -> Result<()> {
    sink.write_all(data).await.map_err(write_error)?;
    sink.flush().await.map_err(write_error)
}

/// Writes a line to stderr, made [`printable`].
pub(crate) fn note(text: impl Display) {
    aside(printable(text));
}

/// Writes to stderr what is safe already.
pub(crate) fn aside(text: impl Display) {
    if log::is_json() {
        return tracing::info!("{text}");
    }
    let is_raw = crossterm::terminal::is_raw_mode_enabled().unwrap_or(false);
    let line = if is_raw { format!("\r\n{text}\r\n") } else { format!("{text}\n") };
    // With stderr gone there is nobody left to tell.
    let _ = BARS.suspend(|| io::stderr().write_all(line.as_bytes()));
}

pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    line(printable_json(&serde_json::to_string_pretty(value).into_diagnostic()?))
}

/// Writes `value` to `sink` as one line of JSON.
pub(crate) fn json_line(sink: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    writeln!(sink, "{}", printable_json(&serde_json::to_string(value)?))
}

/// For tables and the log. The libraries that draw errors, help and progress read `NO_COLOR`
/// themselves.
pub(crate) fn wants_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Keeps each error's message on one line, so that scripts and searches find it.
pub(crate) fn style_errors() {
    let handler = || MietteHandlerOpts::new().wrap_lines(false).build();
    miette::set_hook(Box::new(move |_| Box::new(handler()))).expect("this is the only hook");
}

/// Reports the error that ended a command, and gives the status to exit with.
pub(crate) fn failure(error: &Report) -> ExitCode {
    if is_closed_pipe(error) {
        return ExitCode::SUCCESS;
    }
    if log::is_json() {
        tracing::error!("{}", Vec::from_iter(error.chain().map(ToString::to_string)).join(": "));
    } else {
        aside(error::draw(error).trim_end());
    }
    if error.is::<BadUsage>() { BAD_USAGE_STATUS.into() } else { ExitCode::FAILURE }
}

/// Columns without borders, as `ps` prints them. Every cell is made [`printable`].
pub(crate) struct Table(comfy_table::Table);

impl Table {
    /// A heading that starts with `>` marks a column of figures, which is aligned to the right.
    pub(crate) fn new(headings: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        if !wants_colour() {
            table.force_no_tty();
        }
        let cell = |text: &&str| Cell::new(printable(text.trim_start_matches('>')));
        let bold = headings.iter().map(|text| cell(text).add_attribute(Attribute::Bold));
        table.load_style(presets::NOTHING).set_header(bold);
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((0, COLUMN_GAP));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self(table)
    }

    /// Makes its colours depend on whether stderr is a terminal.
    pub(crate) fn for_stderr(mut self) -> Self {
        self.0.use_stderr();
        self
    }

    /// How wide it would be if its last column held nothing but its heading.
    pub(crate) fn width_with_last_heading(&self) -> u16 {
        let last = self.0.header().and_then(|header| header.cell_iter().last());
        let widths = self.0.column_max_content_widths().into_iter().rev().skip(1);
        let heading = last.map_or(0, |cell| cell.content().len() as u16);
        widths.fold(heading, |sum, width| sum.saturating_add(width).saturating_add(COLUMN_GAP))
    }

    pub(crate) fn row(&mut self, cells: &[&dyn Display]) {
        self.0.add_row(cells.iter().map(|cell| {
            let text = printable(cell);
            match state_colour(&text) {
                Some(colour) => Cell::new(&text).fg(colour),
                None => Cell::new(&text),
            }
        }));
    }
}

impl Display for Table {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0.trim_fmt())
    }
}

fn state_colour(text: &str) -> Option<Color> {
    match text {
        "succeeded" | "up" => Some(Color::DarkGreen),
        "running" => Some(Color::DarkCyan),
        "pending" | "draining" => Some(Color::DarkYellow),
        "failed" | "down" => Some(Color::DarkRed),
        _ => None,
    }
}
