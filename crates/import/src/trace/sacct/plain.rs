//! The table that `sacct` prints for people: names, a rule of dashes under each, and padded cells.
//!
//! Widths count bytes. A text that is too long for its column is cut and ends in `+`. A number or
//! an elapsed time is not cut, and pushes the rest of its row to the right.

use std::iter::Peekable;
use std::ops::Range;

use allot_model::FileError;
use csv::StringRecord;

use super::columns::{self, fits};
use super::{Reader, cut};
use crate::Source;
use crate::trace::table::{MAX_ROWS_ABOVE, Table, is_remark};

/// A header that is cut shorter than this could be any column's.
const SHORTEST_NAME: usize = 4;

/// One table of a file, which may hold several with different columns.
struct Layout {
    table: Table,
    /// Where each column stands in a line.
    spans: Vec<Range<usize>>,
}

pub(super) fn recognises(source: &Source) -> bool {
    let mut lines = lines(source).take(MAX_ROWS_ABOVE).peekable();
    while let Some((_, line)) = lines.next() {
        if Layout::begin(line, &mut lines).is_some() {
            return true;
        }
    }
    false
}

pub(super) fn read(source: &Source, reader: &mut Reader<'_>) -> Result<(), FileError> {
    let (mut lines, mut layout) = (lines(source).peekable(), None);
    while let Some((number, line)) = lines.next() {
        let located = |cause| source.error_at(number, cause);
        if let Some(next) = Layout::begin(line, &mut lines) {
            columns::check(&next.table).map_err(located)?;
            layout = Some(next);
        } else if let Some(layout) = &layout {
            layout.read(line, number, reader).map_err(located)?;
        }
    }
    Ok(())
}

/// Those that are not blank, numbered from 1. Unlike [`Source::lines`], they keep their indentation.
fn lines(source: &Source) -> impl Iterator<Item = (usize, &[u8])> {
    let lines = source.untrimmed_lines().map(<[u8]>::trim_ascii_end);
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

impl Layout {
    /// If `header` is one, takes the rule beneath it from `rest`.
    fn begin<'a>(
        header: &[u8],
        rest: &mut Peekable<impl Iterator<Item = (usize, &'a [u8])>>,
    ) -> Option<Self> {
        let spans = spans(rest.peek()?.1)?;
        // Pasting often loses the first line's indentation, so words tell more than places.
        let names = words(header, spans.len()).unwrap_or_else(|| cells(header, &spans));
        let columns = names.iter().zip(&spans).map(|(name, span)| column(name, span.len()));
        let table = Table::new(b' ', columns.collect());
        if !columns::is_accounting(&table) {
            return None;
        }
        rest.next();
        Some(Self { table, spans })
    }

    fn read(&self, line: &[u8], number: usize, reader: &mut Reader<'_>) -> Result<(), String> {
        let mut cells = cells(line, &self.spans);
        if !self.all_fit(&cells) {
            // Mail and chat squeeze runs of spaces, which does no harm to a row with no blank cell.
            match words(line, self.spans.len()).filter(|words| self.all_fit(words)) {
                Some(words) => cells = words,
                None if is_remark(&String::from_utf8_lossy(line)) => return Ok(()),
                None => {}
            }
        }
        let mut mended = StringRecord::new();
        for ((column, span), cell) in self.table.columns.iter().zip(&self.spans).zip(&cells) {
            match cell.strip_suffix('+').filter(|_| cell.len() >= span.len()) {
                Some(start) => mended.push_field(&cut::mend(column, start, reader.log)?),
                None => mended.push_field(cell),
            }
        }
        reader.read(&self.table.row(mended)?, number)
    }

    /// Whether the cells look like a job's, so that they were split in the right places.
    fn all_fit(&self, cells: &[String]) -> bool {
        self.table.columns.iter().zip(cells).all(|(column, cell)| match fits(column, cell) {
            Some(fits) => fits || cell.ends_with('+'),
            None => *column != "Submit",
        })
    }
}

fn cells(line: &[u8], spans: &[Range<usize>]) -> Vec<String> {
    let (mut cells, mut pushed) = (Vec::new(), 0);
    for span in spans {
        let [start, end] = [span.start, span.end].map(|place| line.len().min(place + pushed));
        let overflow = line[end..].iter().take_while(|byte| **byte != b' ').count();
        cells.push(String::from_utf8_lossy(line[start..end + overflow].trim_ascii()).into());
        pushed += overflow;
    }
    cells
}

/// Absent unless the line has just that many.
fn words(line: &[u8], count: usize) -> Option<Vec<String>> {
    let words = Vec::from_iter(String::from_utf8_lossy(line).split_whitespace().map(str::to_owned));
    (words.len() == count).then_some(words)
}

/// The runs of dashes in a line that has several and nothing else.
fn spans(rule: &[u8]) -> Option<Vec<Range<usize>>> {
    let (mut spans, mut start) = (Vec::new(), 0);
    for run in rule.chunk_by(|left, right| left == right) {
        match run {
            [b'-', ..] => spans.push(start..start + run.len()),
            [b' ', ..] => {}
            _ => return None,
        }
        start += run.len();
    }
    (spans.len() > 1).then_some(spans)
}

/// Our spelling of a name, which is cut with no mark if its column is narrow. Empty if it is of no
/// use to us.
fn column(name: &str, width: usize) -> &'static str {
    let may_be_cut = name.len() >= width.max(SHORTEST_NAME);
    let matches = |known: &&str| {
        let start = if may_be_cut { known.get(..name.len()) } else { Some(*known) };
        start.is_some_and(|start| start.eq_ignore_ascii_case(name))
    };
    columns::known().filter(matches).min_by_key(|known| known.len()).unwrap_or_default()
}
