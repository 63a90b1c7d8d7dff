//! Rows under a header, as a tool printed them or a spreadsheet saved them.

use std::collections::HashMap;

use csv::{ReaderBuilder, StringRecord};

use crate::Source;

const SEPARATORS: [u8; 4] = *b"|,;\t";
/// A title, a command or a comment may stand above the header.
pub(super) const MAX_ROWS_ABOVE: usize = 50;

/// The columns of a file, and the line after which its rows begin.
pub(super) struct Table {
    pub(super) separator: u8,
    /// Each in our spelling, or empty if it is of no use to us.
    pub(super) columns: Vec<&'static str>,
    header: Option<Record>,
    places: HashMap<&'static str, usize>,
}

#[derive(Clone)]
pub(super) struct Record {
    pub(super) line: usize,
    pub(super) cells: StringRecord,
}

/// A record that has a cell for each column.
pub(super) struct Row<'a> {
    table: &'a Table,
    cells: StringRecord,
}

impl Table {
    /// Looks for a header with at least `least` of the `known` columns, in any letter case and with
    /// anything between their words.
    pub(super) fn find(source: &Source, known: &[&'static str], least: usize) -> Option<Self> {
        let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let known: HashMap<_, _> = known.iter().map(|name| (letters(name), *name)).collect();
        Self::search(source, |separator, header| {
            let named = header.cells.iter().collect::<Vec<_>>();
            let width = named.iter().rposition(|name| !name.trim().is_empty())? + 1;
            let column = |name: &&str| known.get(&letters(name)).copied().unwrap_or_default();
            let table = Self::new(separator, named[..width].iter().map(column).collect());
            let is_comment = named[0].starts_with("# ")
                || named[0].starts_with('#') && table.columns[0].is_empty();
            (table.places.len() >= least && !is_comment)
                .then_some(Self { header: Some(header), ..table })
        })
    }

    /// The first table that `judge` makes of one of the first records, with any separator.
    pub(super) fn search(
        source: &Source,
        judge: impl Fn(u8, Record) -> Option<Self>,
    ) -> Option<Self> {
        let head = plain_line_ends(&source.head());
        SEPARATORS.into_iter().find_map(|separator| {
            records(&head, separator).take(MAX_ROWS_ABOVE).find_map(|row| judge(separator, row))
        })
    }

    pub(super) fn new(separator: u8, columns: Vec<&'static str>) -> Self {
        let places = columns.iter().copied().zip(0..columns.len()).rev();
        let places = places.filter(|(name, _)| !name.is_empty()).collect();
        Self { separator, columns, header: None, places }
    }

    pub(super) fn has(&self, column: &str) -> bool {
        self.places.contains_key(column)
    }

    pub(super) fn header_line(&self) -> usize {
        self.header.as_ref().map_or(1, |header| header.line)
    }

    /// The records below the header in [`text`], less the repeats of it that joining files leaves,
    /// and less a last row of totals.
    pub(super) fn records<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Record> + 'a {
        let is_data = |record: &Record| {
            let is_below =
                |header: &Record| record.line > header.line && record.cells != header.cells;
            self.header.as_ref().is_none_or(is_below)
        };
        let is_total = |record: &Record| {
            let first = record.cells.iter().map(bare).find(|cell| !cell.is_empty());
            let first = first.unwrap_or_default().trim_end_matches(':').to_lowercase();
            ["total", "totals", "grand total", "sum"].contains(&&*first)
        };
        let mut records = records(text, self.separator).filter(is_data).peekable();
        std::iter::from_fn(move || {
            records.next().filter(|record| records.peek().is_some() || !is_total(record))
        })
    }

    /// An empty last cell may be left off, and empty ones may follow it.
    pub(super) fn row(&self, cells: StringRecord) -> Result<Row<'_>, String> {
        let (found, wanted) = (cells.len(), self.columns.len());
        if found + 1 < wanted || cells.iter().skip(wanted).any(|cell| !cell.trim().is_empty()) {
            return Err(format!("this row has {found} fields, and the table has {wanted} columns"));
        }
        Ok(Row { table: self, cells })
    }
}

impl Row<'_> {
    pub(super) fn has(&self, column: &str) -> bool {
        self.table.has(column)
    }

    /// Absent if the cell is empty, or the table lacks the column.
    pub(super) fn text(&self, column: &str) -> Option<&str> {
        let cell = bare(self.cells.get(*self.table.places.get(column)?)?);
        (!cell.is_empty()).then_some(cell)
    }

    pub(super) fn parse<T>(
        &self,
        column: &str,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, String> {
        let parse = |text| parse(text).map_err(|cause| format!("{column} {text:?} {cause}"));
        self.text(column).map(parse).transpose()
    }

    pub(super) fn require<T>(
        &self,
        column: &str,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<T, String> {
        self.parse(column, parse)?.ok_or_else(|| format!("{column} is empty"))
    }
}

/// A cell without the spaces and quotes around it.
pub(super) fn bare(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map_or(cell, str::trim)
}

pub(super) fn text(source: &Source) -> String {
    plain_line_ends(&String::from_utf8_lossy(&source.bytes))
}

fn plain_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Whether a line is a comment, a code fence, or a shell's prompt that was copied with the table.
pub(super) fn is_remark(line: &str) -> bool {
    let line = line.trim();
    line.starts_with(['#', '`'])
        || line.ends_with(['$', '#', '%', '>'])
        || line.split_whitespace().any(|word| word == "sacct")
}

/// All but those that are empty or a remark.
fn records(text: &str, separator: u8) -> impl Iterator<Item = Record> {
    let mut builder = ReaderBuilder::new();
    // Those who separate with bars never quote, so a job's name may well begin with a lone quote.
    builder.delimiter(separator).quoting(separator != b'|').has_headers(false).flexible(true);
    // Rows of any length, read from text in memory, cannot fail.
    let records = builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok);
    records.filter_map(|cells| {
        let mut filled = cells.iter().map(bare).filter(|cell| !cell.is_empty());
        let is_remark = is_remark(filled.next()?) && filled.next().is_none();
        let place = cells.position().filter(|_| !is_remark)?;
        let blank_lines = text.as_bytes().get(place.byte() as usize..)?;
        let blank_lines = blank_lines.iter().take_while(|byte| **byte == b'\n').count();
        Some(Record { line: place.line() as usize + blank_lines, cells: cells.clone() })
    })
}
