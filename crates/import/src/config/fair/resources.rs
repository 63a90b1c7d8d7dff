//! The Fair Scheduler's spellings of resources.

use std::collections::BTreeMap;

use allot_model::{CPU, MEMORY, Percent, Portion, Quota, parse_amount};

use crate::config::entry::Entry;
use crate::config::hadoop::resource;
use crate::config::notes::{Kind, Notes};
use crate::config::values::{number, percent};

pub(super) const RESOURCES: Kind<Quota> = Kind {
    expected: "resources such as `1024 mb, 2 vcores`, `memory-mb=1024, vcores=2` or `50%`",
    parse: |text| {
        if let Some(all) = text.strip_suffix('%').and_then(percentage) {
            return Some(Quota::All(all));
        }
        let portions =
            if text.contains('=') { by_name(text) } else { by_unit(&text.to_lowercase()) };
        Some(portions?).filter(|portions| !portions.is_empty()).map(Quota::Each)
    },
};

const NO_START: &str = "names no vcores, so YARN does not start; here they are unlimited";

type Portions = BTreeMap<String, Portion>;

pub(super) fn take_max(parent: &mut Entry, key: &str, notes: &mut Notes) -> Option<Quota> {
    let written = parent.take(key)?;
    let max = notes.read(&written, RESOURCES)?;
    if matches!(max.portion(MEMORY), Some(Portion::Amount(_))) && max.portion(CPU).is_none() {
        let effect =
            "names no vcores, so YARN allowed none and ran nothing; here they are unlimited";
        notes.add(&written, if written.text.contains('=') { effect } else { NO_START });
    }
    Some(max)
}

fn percentage(text: &str) -> Option<Percent> {
    number(text).filter(|number| *number <= 100.0).map(|number| percent(number / 100.0))
}

/// Fractions are cut off, and memory counts in MiB.
fn amount(resource: &str, text: &str) -> Option<Portion> {
    let unit = if resource == MEMORY { "Mi" } else { "" };
    parse_amount(resource, &format!("{}{unit}", number(text)?.trunc())).ok().map(Portion::Amount)
}

/// `memory-mb=1024, vcores=2`, or the same with percentages.
fn by_name(text: &str) -> Option<Portions> {
    let pair = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let name = resource(name)?;
        let portion = match value.trim().strip_suffix('%') {
            Some(number) => Portion::Percent(percentage(number)?),
            None => amount(name, value)?,
        };
        Some((name.to_owned(), portion))
    };
    text.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect()
}

/// `1024 mb, 2 vcores` or `40% memory, 60% cpu`. YARN needs no comma between them.
fn by_unit(mut text: &str) -> Option<Portions> {
    let mut portions = Portions::new();
    let is_gap = |c: char| c.is_whitespace() || c == ',' || c == ';';
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let end = rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len());
        let (name, portion) = match rest[..end].replace(is_gap, "").as_str() {
            "mb" => (MEMORY, amount(MEMORY, number)?),
            "vcores" => (CPU, amount(CPU, number)?),
            "%memory" => (MEMORY, Portion::Percent(percentage(number)?)),
            "%cpu" => (CPU, Portion::Percent(percentage(number)?)),
            _ => return None,
        };
        portions.insert(name.to_owned(), portion);
        text = &rest[end..];
    }
    Some(portions)
}
