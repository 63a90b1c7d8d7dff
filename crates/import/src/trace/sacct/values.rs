//! The forms of Slurm's times, durations, sizes and job ids.

use allot_model::{GPU, MAX_AMOUNT, Name, Resources, Span, Time, WHOLE};
use jiff::Timestamp;

use crate::trace::whole_number;

type Parsed<T> = Result<T, &'static str>;

/// Slurm's own limit on the indexes of an array.
const MAX_ARRAY_INDEX: u64 = 4_000_000;
/// A smaller number is no Unix time of Slurm's age, but perhaps a spreadsheet's count of days.
const EARLIEST_SECONDS: u64 = 100_000_000;

/// As spreadsheets write them.
const DATES: [&str; 5] = ["%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d/%m/%Y", "%m/%d/%Y"];
const CLOCKS: [&str; 4] = ["%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

fn is_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// A date and a time of day, or Unix seconds. Absent if Slurm knew none.
pub(super) fn time(text: &str) -> Parsed<Option<Time>> {
    if is_any(text, &["Unknown", "None"]) {
        return Ok(None);
    }
    let seconds = match whole_number(text) {
        Ok(seconds) => Some(seconds),
        Err(_) => calendar_time(text)?.and_then(|time| time.as_second().try_into().ok()),
    };
    let seconds = seconds.filter(|seconds| *seconds >= EARLIEST_SECONDS).ok_or(
        "is not a time such as 2024-01-31T09:30:00, which is how sacct prints it unless \
         SLURM_TIME_FORMAT is set or a spreadsheet has changed it",
    )?;
    Ok(Some(Time::ZERO + Span::from_seconds(seconds)))
}

/// Only differences matter, so a time with no zone can count as UTC.
fn calendar_time(text: &str) -> Parsed<Option<Timestamp>> {
    if let Ok(time) = format!("{text}Z").parse().or_else(|_| text.parse()) {
        return Ok(Some(time));
    }
    let text = format!("{text} +0000");
    let mut readings = DATES.iter().filter_map(|date| {
        let read = |clock| Timestamp::strptime(format!("{date} {clock} %z"), &text).ok();
        CLOCKS.iter().find_map(read).filter(|time| time.as_second() > 0)
    });
    let first = readings.next();
    if readings.any(|other| Some(other) != first) {
        return Err("may have its day or its month first; write it like 2024-01-31T09:30:00");
    }
    Ok(first)
}

/// `[DAYS-]HH:MM:SS`, or `MM:SS` with any fraction.
pub(crate) fn duration(text: &str) -> Parsed<Span> {
    let number = |part: &str| part.parse::<u32>().ok().map(u64::from);
    let seconds = || {
        let (days, clock) =
            text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
        let clock = clock.split_once('.').map_or(clock, |(whole, _)| whole);
        let parts: Vec<_> = clock.split(':').map(number).collect::<Option<_>>()?;
        let (hours, minutes, seconds) = match (days, &parts[..]) {
            (_, &[hours, minutes, seconds]) => (hours, minutes, seconds),
            (None, &[minutes, seconds]) => (0, minutes, seconds),
            _ => return None,
        };
        Some(((days.map_or(Some(0), number)? * 24 + hours) * 60 + minutes) * 60 + seconds)
    };
    seconds().map(Span::from_seconds).ok_or("is not a duration such as 01:30:00 or 2-12:00:00")
}

fn is_no_limit(text: &str) -> bool {
    is_any(text, &["UNLIMITED", "Partition_Limit", "INVALID", "INFINITE"])
}

pub(super) fn limit(text: &str) -> Parsed<Option<Span>> {
    (!is_no_limit(text)).then(|| duration(text)).transpose()
}

pub(super) fn limit_in_minutes(text: &str) -> Parsed<Option<Span>> {
    (!is_no_limit(text)).then(|| Ok(Span::from_seconds(whole_number(text)? * 60))).transpose()
}

/// A number with an optional `K`, `M`, `G`, `T` or `P`, each 1024 times the one before. With none it
/// counts in `unit`.
pub(crate) fn size(text: &str, unit: u64) -> Parsed<u64> {
    let upper = text.to_uppercase();
    let suffixed = "KMGTP".chars().zip(1..).find_map(|(suffix, power)| {
        Some(upper.strip_suffix(suffix)?.parse::<f64>().ok()? * 1024f64.powi(power))
    });
    let size = suffixed.map_or_else(|| whole_number(text).map(|n| n as f64 * unit as f64), Ok)?;
    if (0.0..=MAX_AMOUNT as f64).contains(&size) {
        Ok(size.round() as u64)
    } else {
        Err("is out of range")
    }
}

/// A count of nodes, CPUs or devices. Of a range such as `2-4`, the least.
pub(in crate::trace) fn count(text: &str) -> Parsed<u64> {
    let count = size(text.split_once('-').map_or(text, |(least, _)| least), 1)?;
    if count <= u32::MAX.into() { Ok(count) } else { Err("is out of range") }
}

/// `times` what a list such as `gpu:tesla:2(S:0-1),mic` gives.
pub(in crate::trace) fn generic_resources(list: &str, times: u64) -> Resources {
    let mut resources = Resources::default();
    // What stands in brackets may hold commas.
    let plain: String = list.split(['(', ')']).step_by(2).collect();
    for item in plain.split(',').filter(|item| !item.contains("no_consume")) {
        let mut parts = item.trim().split(':').skip_while(|part| *part == "gres");
        let Some(name) = parts.next().filter(|name| name.starts_with(char::is_alphabetic)) else {
            continue;
        };
        let each = parts.last().and_then(|last| count(last).ok()).unwrap_or(1);
        add_devices(&mut resources, name, each.saturating_mul(times));
    }
    resources
}

pub(super) fn add_devices(resources: &mut Resources, name: &str, count: u64) {
    let amount = if name == GPU { count.saturating_mul(WHOLE) } else { count };
    if count > 0 {
        let sum = resources.get(name).unwrap_or(0).saturating_add(amount);
        resources.set(name, sum.min(MAX_AMOUNT));
    }
}

/// As in `17.batch` or `17_3.0`.
pub(super) fn is_step(id: &str) -> bool {
    id.contains('.') && !id.contains("..")
}

/// The id itself, or for `17_[1-5:2,9%4]` one name for each index of that array.
pub(super) fn job_names(id: &str) -> Parsed<Vec<Name>> {
    const MALFORMED: &str = "is not a job id such as 17, 17_3 or 17_[1-5,9]";
    if !id.starts_with(|c: char| c.is_ascii_digit()) || id.contains(char::is_whitespace) {
        return Err(MALFORMED);
    }
    let Some((array, indexes)) = id.split_once("_[") else { return Ok(vec![id.into()]) };
    let indexes = indexes.strip_suffix(']').ok_or(MALFORMED)?;
    let index =
        |text: &str| text.parse::<u64>().ok().filter(|n| *n <= MAX_ARRAY_INDEX).ok_or(MALFORMED);
    let mut names = Vec::new();
    for range in indexes.split_once('%').map_or(indexes, |(ranges, _)| ranges).split(',') {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let indexes = (index(first)?..=index(last)?).step_by(index(step)?.max(1) as usize);
        names.extend(indexes.map(|index| Name::from(format!("{array}_{index}"))));
        if names.len() as u64 > MAX_ARRAY_INDEX {
            return Err("has more indexes than Slurm allows");
        }
    }
    Ok(names)
}
