//! Slurm's ways to write times, counts and lists. Where a value is an `Option`, none is no limit.

use allot_model::{Memory, Span};

use crate::MEBIBYTE;
use crate::config::entry::Entry;
use crate::config::notes::Kind;
use crate::trace::slurm_values::{duration, size};

pub(super) const TIME: Kind<Option<Span>> =
    Kind { expected: "a time such as 90, 1:30:00 or 2-12", parse: time };

/// Slurm keeps a limit in whole minutes.
pub(super) const TIME_LIMIT: Kind<Option<Span>> = Kind {
    expected: "a time above zero, such as 90, 1:30:00 or 2-12",
    parse: |text| match time(text)? {
        Some(Span::ZERO) => None,
        Some(span) => Some(Some(Span::from_seconds(span.milliseconds().div_ceil(60_000) * 60))),
        None => Some(None),
    },
};

pub(super) const SECONDS: Kind<Span> = Kind {
    expected: "a number of seconds up to 65535",
    parse: |text| text.parse::<u16>().ok().map(|seconds| Span::from_seconds(seconds.into())),
};

pub(super) const JOBS: Kind<Option<u32>> = Kind {
    expected: "a number of jobs, or -1",
    parse: |text| if is_unlimited(text) { Some(None) } else { text.parse().ok().map(Some) },
};

pub(super) const MEBIBYTES: Kind<Option<Memory>> = Kind {
    expected: "a number of MiB",
    parse: |text| {
        let bytes = if is_unlimited(text) { 0 } else { size(text, MEBIBYTE).ok()? };
        Some(Some(Memory { bytes }).filter(|_| bytes >= MEBIBYTE))
    },
};

pub(super) const YES: Kind<bool> = Kind {
    expected: "YES or NO",
    parse: |text| match text.to_lowercase().as_str() {
        "yes" | "true" | "up" | "1" => Some(true),
        "no" | "false" | "down" | "0" => Some(false),
        _ => None,
    },
};

pub(super) fn is_unlimited(text: &str) -> bool {
    ["-1", "infinite", "unlimited", "none"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// A lone number is minutes, and one after days is hours.
fn time(text: &str) -> Option<Option<Span>> {
    if is_unlimited(text) {
        return Some(None);
    }
    let omitted = match (text.contains('-'), text.matches(':').count()) {
        (true, 0) => ":00:00",
        (true, 1) | (false, 0) => ":00",
        _ => "",
    };
    let span = duration(&format!("{text}{omitted}")).ok().filter(|_| !text.contains('.'))?;
    // By way of text, so that it is held to the same bound as any other duration.
    span.to_string().parse().ok().map(Some)
}

/// The items of a list, in lower case, as Slurm keeps the names of accounts and QOS.
pub(super) fn words(list: &Entry) -> impl Iterator<Item = String> {
    list.text.split(',').map(|word| word.trim().to_lowercase()).filter(|word| !word.is_empty())
}

/// The larger of two limits.
pub(super) fn looser<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.zip(other).map(|(one, other)| one.max(other))
}

/// The smaller of two limits.
pub(super) fn tighter<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}
