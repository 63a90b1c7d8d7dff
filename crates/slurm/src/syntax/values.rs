//! Slurm's ways to write amounts, durations and lists.

use std::time::Duration;

use allot_model::{Invalid, Signal, Span};

pub(crate) fn number(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| format!("{text:?} is not a whole number"))
}

pub(crate) fn count(text: &str) -> Result<u32, String> {
    match number(text)? {
        0 => Err("must be at least 1".to_owned()),
        count => Ok(count),
    }
}

/// `None` is no limit. A bare number is minutes, and seconds round up to a minute.
pub(crate) fn time_limit(text: &str) -> Result<Option<Span>, String> {
    if ["-1", "infinite", "unlimited"].contains(&&*text.to_lowercase()) {
        return Ok(None);
    }
    let refuse = || format!("{text:?} is not a time such as 90, 1:30:00 or 2-12");
    let part = |digits: &str| number(digits).map(u64::from).map_err(|_| refuse());
    let (days, clock) =
        text.split_once('-').map_or((None, text), |(days, rest)| (Some(days), rest));
    let days = days.map(part).transpose()?;
    let [hours, minutes, seconds] =
        match (days, &clock.split(':').map(part).collect::<Result<Vec<_>, _>>()?[..]) {
            (None, &[minutes]) => [0, minutes, 0],
            (None, &[minutes, seconds]) => [0, minutes, seconds],
            (Some(_), &[hours]) => [hours, 0, 0],
            (Some(_), &[hours, minutes]) => [hours, minutes, 0],
            (_, &[hours, minutes, seconds]) => [hours, minutes, seconds],
            _ => return Err(refuse()),
        };
    let minutes = (days.unwrap_or(0) * 24 + hours) * 60 + minutes + seconds.div_ceil(60);
    // By way of text, so that it is held to the same bound as any other duration.
    let limit = format!("{minutes}m").parse().map_err(|_| format!("{text:?} is too long"))?;
    Ok(Some(limit).filter(|_| minutes > 0))
}

/// In bytes. A bare number is MiB, and every unit is a power of two.
pub(crate) fn memory(text: &str) -> Result<u64, String> {
    let refuse = || format!("{text:?} is not an amount such as 4000 or 32G");
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match &*unit.to_uppercase() {
        "K" | "KB" => 10,
        "" | "M" | "MB" => 20,
        "G" | "GB" => 30,
        "T" | "TB" => 40,
        _ => return Err(refuse()),
    };
    let bytes = digits.parse::<u64>().ok().and_then(|amount| amount.checked_mul(1 << shift));
    bytes.and_then(|bytes| bytes.checked_next_multiple_of(1 << 20)).ok_or_else(refuse)
}

/// Reads `2`, `a100:2` or `a100`.
pub(crate) fn typed_count(text: &str) -> Result<(Option<String>, u32), String> {
    match text.rsplit_once(':') {
        Some((kind, amount)) => Ok((Some(kind.to_owned()), number(amount)?)),
        None if text.is_empty() => Ok((None, 1)),
        None => Ok(number(text).map_or((Some(text.to_owned()), 1), |amount| (None, amount))),
    }
}

pub(crate) fn signal(text: &str) -> Result<Signal, String> {
    text.parse().map_err(|invalid: Invalid| invalid.message)
}

/// Reads `2` or `2-4`. The least comes first.
pub(crate) fn count_range(text: &str) -> Result<(u32, u32), String> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let range = (count(least)?, if most.is_empty() { u32::MAX } else { count(most)? });
    if range.0 > range.1 { Err(format!("{text} ends before it begins")) } else { Ok(range) }
}

/// Splits at the commas that stand in no brackets.
pub(crate) fn entries(list: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    let parts = list.split(move |character| {
        is_in_brackets = character == '[' || is_in_brackets && character != ']';
        character == ',' && !is_in_brackets
    });
    parts.map(str::trim).filter(|entry| !entry.is_empty())
}

/// Reads the value of `--open-mode`.
pub(crate) fn appends(mode: &str) -> Result<bool, String> {
    match mode.chars().next() {
        Some('a' | 'A') => Ok(true),
        Some('t' | 'T') => Ok(false),
        _ => Err("is `append` or `truncate`".into()),
    }
}

/// Reads the value of `--immediate`.
pub(crate) fn seconds_or_one(text: &str) -> Result<Duration, String> {
    Ok(Duration::from_secs(if text.is_empty() { 1 } else { number(text)?.max(1).into() }))
}
