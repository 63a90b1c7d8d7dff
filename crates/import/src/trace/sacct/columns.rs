//! Which field of a line belongs to which column.
//!
//! `sacct` quotes nothing, so a bar or a line break in a job's name looks like any other.

use allot_model::FileError;
use csv::StringRecord;

use super::{COMMAND, values};
use crate::Source;
use crate::trace::table::{Record, Table, bare};

pub(super) const TIMES: &str = "Submit Eligible Start End";
pub(super) const SPANS: &str = "Elapsed Timelimit";
pub(super) const COUNTS: &str =
    "ElapsedRaw TimelimitRaw NCPUS AllocCPUS ReqCPUS NNodes AllocNodes ReqNodes UID";
const IDS: &str = "JobID JobIDRaw";
pub(super) const LISTS: &str = "AllocTRES ReqTRES";
const WORDS: &str =
    "User Group Account Partition QOS Cluster State NodeList ReqMem AllocGRES ReqGRES";
/// The columns that users fill, which may hold anything.
const FREE_TEXT: &str = "JobName Constraints SubmitLine Comment AdminComment SystemComment Extra \
    WorkDir Container StdIn StdOut StdErr";
/// What Open XDMoD asks for, with no header. Its older versions lack `QOS`.
const XDMOD: &str = "JobID JobIDRaw Cluster Partition QOS Account Group GID User UID Submit \
    Eligible Start End Elapsed ExitCode State NNodes NCPUS ReqCPUS ReqMem ReqTRES AllocTRES \
    Timelimit NodeList JobName";
/// A log needs one column of each of these sets.
const NEEDED: [&str; 4] =
    [IDS, "Submit", "Elapsed ElapsedRaw End", "AllocTRES NCPUS AllocCPUS ReqCPUS ReqTRES"];
const MAX_STRAY_SEPARATORS: usize = 1000;
const MAX_LINES_OF_ROW: usize = 1000;

fn names(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.split_whitespace()
}

pub(super) fn is_among(list: &'static str, column: &str) -> bool {
    names(list).any(|name| name == column)
}

pub(super) fn known() -> impl Iterator<Item = &'static str> {
    [TIMES, SPANS, COUNTS, IDS, LISTS, WORDS, FREE_TEXT].into_iter().flat_map(names)
}

/// Also true of a file with no usable header, so that [`table`] can say how to make it anew.
pub(super) fn recognises(source: &Source) -> bool {
    let first = source.lines().next().map(|(_, line)| String::from_utf8_lossy(line).to_lowercase());
    let is_like_one = first.is_some_and(|line| {
        line.starts_with(char::is_alphanumeric)
            && (line.split_whitespace().any(|word| word == "jobid") || line.split('|').count() > 3)
            && !line.contains(": ")
    });
    is_like_one || find(source).is_some()
}

pub(super) fn table(source: &Source) -> Result<Table, FileError> {
    let unknown = || {
        source.error(format_args!(
            "looks like Slurm's accounting, but has no header of names with `|` between them or \
             dashes beneath them; add that, or make the file with: {COMMAND}"
        ))
    };
    let table = find(source).ok_or_else(unknown)?;
    check(&table).map_err(|cause| source.error_at(table.header_line(), cause))?;
    Ok(table)
}

/// Refuses a header that lacks what a replay needs.
pub(super) fn check(table: &Table) -> Result<(), String> {
    let lacking = NEEDED.into_iter().filter(|set| !names(set).any(|name| table.has(name)));
    match Vec::from_iter(lacking.filter_map(|set| names(set).next())).join(" and ") {
        lacking if lacking.is_empty() => Ok(()),
        lacking => Err(format!("the header lacks {lacking}; make the file with: {COMMAND}")),
    }
}

pub(super) fn is_accounting(table: &Table) -> bool {
    names(IDS).chain(["Submit"]).any(|name| table.has(name))
}

fn find(source: &Source) -> Option<Table> {
    Table::find(source, &Vec::from_iter(known()), 3).filter(is_accounting).or_else(|| {
        Table::search(source, |separator, Record { cells, .. }| {
            let is_time =
                |place| cells.get(place).is_some_and(|cell| fits("Submit", cell) == Some(true));
            let has_qos = is_time(13);
            let columns: Vec<_> = names(XDMOD).filter(|name| has_qos || *name != "QOS").collect();
            let mut typed = columns
                .iter()
                .zip(&cells)
                .filter(|(name, _)| is_among(TIMES, name) || is_among("JobID Elapsed NCPUS", name));
            let matches = cells.len() >= columns.len()
                && typed.all(|(name, cell)| fits(name, cell) == Some(true));
            matches.then(|| Table::new(separator, columns))
        })
    })
}

/// Whether the cell looks like a value of its column. Absent if those values have no one form.
pub(super) fn fits(column: &str, cell: &str) -> Option<bool> {
    let (is_among, cell) = (|list| is_among(list, column), bare(cell));
    if cell.is_empty() {
        None
    } else if is_among(TIMES) {
        Some(values::time(cell).is_ok())
    } else if is_among(SPANS) {
        Some(values::limit(cell).is_ok())
    } else if is_among(COUNTS) {
        Some(values::count(cell).is_ok() || values::limit_in_minutes(cell).is_ok())
    } else if is_among(IDS) {
        Some(cell.starts_with(|c: char| c.is_ascii_digit()))
    } else if is_among(LISTS) {
        Some(cell.contains('='))
    } else {
        None
    }
}

fn is_free_text(column: &str) -> bool {
    is_among(FREE_TEXT, column)
}

/// Joins the lines of a row that has line breaks in its free text.
pub(super) fn whole_records<'a>(table: &'a Table, text: &'a str) -> impl Iterator<Item = Record> {
    let (mut records, width) = (table.records(text).peekable(), table.columns.len());
    let may_break = table.separator == b'|' && table.columns.iter().any(|name| is_free_text(name));
    let ends_in_text = table.columns.last().is_some_and(|name| is_free_text(name));
    let is_whole = move |cells: &StringRecord| {
        let all_fit = |cells: StringRecord| {
            table.columns.iter().zip(&cells).all(|(name, cell)| fits(name, cell) != Some(false))
        };
        cells.len() >= width && align(table, cells.clone()).is_ok_and(all_fit)
    };
    std::iter::from_fn(move || {
        let mut record = records.next()?;
        for _ in 1..MAX_LINES_OF_ROW {
            let continues = |Record { cells, .. }: &Record| {
                let is_text =
                    ends_in_text && cells.len() == 1 && !cells[0].starts_with(char::is_numeric);
                may_break && cells.len() < width && (is_text || !is_whole(&record.cells))
            };
            let Some(next) = records.next_if(continues) else { break };
            record.cells.extend(next.cells.iter().skip(1));
        }
        Some(record)
    })
}

/// Drops the fields that stray bars have split off free text.
///
/// Between two columns of free text all fields have moved by the same number of places. That is the
/// number with which most of them look like values of their columns.
pub(super) fn align(table: &Table, cells: StringRecord) -> Result<StringRecord, String> {
    let stray = cells.len().saturating_sub(table.columns.len());
    if stray == 0 || table.separator != b'|' {
        return Ok(cells);
    } else if stray > MAX_STRAY_SEPARATORS {
        return Err(format!("this row has more than {MAX_STRAY_SEPARATORS} fields too many"));
    } else if !table.columns.iter().any(|name| is_free_text(name)) {
        return Ok(cells);
    }
    // `--parsable` ends each line with a bar, so the last stretch need not have moved by them all.
    let least_at_end = stray - usize::from(cells.iter().next_back() == Some(""));
    let (mut aligned, mut moved) = (StringRecord::new(), 0);
    for stretch in table.columns.split_inclusive(|name| is_free_text(name)) {
        let first = aligned.len();
        let score = |moved: &usize| {
            let placed = stretch.iter().zip(first + moved..);
            placed.filter(|(name, place)| fits(name, &cells[*place]) == Some(true)).count()
        };
        let is_last = stretch.last().is_some_and(|name| !is_free_text(name));
        if first > 0 {
            let least = if is_last { moved.max(least_at_end) } else { moved };
            moved = (least..=stray).rev().max_by_key(score).unwrap_or(moved);
        }
        aligned.extend(cells.iter().skip(first + moved).take(stretch.len()));
    }
    Ok(aligned)
}
