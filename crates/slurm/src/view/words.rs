//! Slurm's ways to show times, amounts and users.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, PoisonError};

pub(crate) use allot_client::now;
use allot_model::{Span, TaskSet, Time};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use nix::unistd::{Group, User};

use crate::plan::Array;

const USUAL_TIME_FORMAT: &str = "%Y-%m-%dT%H:%M:%S";
pub(crate) const NULL: &str = "(null)";
pub(crate) const UNLIMITED: &str = "UNLIMITED";

static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
static TIME_FORMAT: LazyLock<Option<String>> =
    LazyLock::new(|| std::env::var("SLURM_TIME_FORMAT").ok().filter(|it| it.contains('%')));

/// A user as this machine knows them. The texts are empty if it does not.
#[derive(Clone, Default)]
pub(crate) struct Account {
    pub(crate) uid: String,
    pub(crate) gid: String,
    pub(crate) group: String,
}

pub(crate) fn moment(time: Option<Time>, otherwise: &str) -> String {
    let format = TIME_FORMAT.as_deref().unwrap_or(USUAL_TIME_FORMAT);
    time.and_then(|time| local(time, format)).unwrap_or_else(|| otherwise.to_owned())
}

/// The line above a long listing.
pub(crate) fn date_line() -> String {
    local(now(), "%a %b %d %H:%M:%S %Y\n").unwrap_or_default()
}

fn local(time: Time, format: &str) -> Option<String> {
    let timestamp = Timestamp::from_millisecond(time.milliseconds() as i64).ok()?;
    jiff::fmt::strtime::format(format, &timestamp.to_zoned(ZONE.clone())).ok()
}

fn parts(span: Span) -> [u64; 4] {
    let seconds = span.milliseconds() / 1000;
    [seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60]
}

/// As `squeue` writes it: `5:00`, `1:30:00` or `2-00:00:00`.
pub(crate) fn short_span(span: Span) -> String {
    match parts(span) {
        [0, 0, minutes, seconds] => format!("{minutes}:{seconds:02}"),
        [0, hours, minutes, seconds] => format!("{hours}:{minutes:02}:{seconds:02}"),
        _ => span_in_full(span),
    }
}

/// As `scontrol` and `sacct` write it: `01:30:00`.
pub(crate) fn span_in_full(span: Span) -> String {
    let [days, hours, minutes, seconds] = parts(span);
    let days = if days > 0 { format!("{days}-") } else { String::new() };
    format!("{days}{hours:02}:{minutes:02}:{seconds:02}")
}

/// Below an hour it has milliseconds.
pub(crate) fn cpu_time(span: Span) -> String {
    match (parts(span), span.milliseconds() % 1000) {
        ([0, 0, minutes, seconds], rest @ 1..) => format!("{minutes:02}:{seconds:02}.{rest:03}"),
        _ => span_in_full(span),
    }
}

/// As in `1.50G`. A larger unit is used only for whole and half amounts of it.
pub(crate) fn memory(bytes: u64) -> String {
    let (mut amount, mut units) = ((bytes >> 20) as f64, &["M", "G", "T", "P"][..]);
    while amount >= 1024.0 && amount % 512.0 == 0.0 && units.len() > 1 {
        (amount, units) = (amount / 1024.0, &units[1..]);
    }
    if amount == 0.0 { "0".to_owned() } else { figure(amount) + units[0] }
}

pub(crate) fn figure(amount: f64) -> String {
    format!("{amount:.*}", if amount.fract() == 0.0 { 0 } else { 2 })
}

/// As in `cpu=6,mem=200M,node=2,gres/gpu=1`, without what is zero.
pub(crate) fn resources(cpus: u64, bytes: u64, nodes: Option<u64>, gpus: u64) -> String {
    let each = [
        (cpus > 0).then(|| format!("cpu={cpus}")),
        (bytes > 0).then(|| format!("mem={}", memory(bytes))),
        nodes.map(|nodes| format!("node={nodes}")),
        (gpus > 0).then(|| format!("gres/gpu={gpus}")),
    ];
    Vec::from_iter(each.into_iter().flatten()).join(",")
}

/// As in `1-3,7`. A stride, as in `1-99:2`, is written only if it holds throughout, and for more
/// than a few indexes.
pub(crate) fn indexes(tasks: &TaskSet) -> String {
    let Array { count, first, last, step, .. } = Array::of(tasks);
    let stepped = format!("{first}-{last}:{step}");
    if step > 1 && count > 5 && last - first > 10 && stepped.parse().as_ref() == Ok(tasks) {
        return stepped;
    }
    let stretch = |range: std::ops::Range<u32>| match range.len() {
        1 => range.start.to_string(),
        _ => format!("{}-{}", range.start, range.end - 1),
    };
    Vec::from_iter(tasks.ranges().map(stretch)).join(",")
}

pub(crate) fn account(user: &str) -> Account {
    static KNOWN: Mutex<BTreeMap<String, Account>> = Mutex::new(BTreeMap::new());
    let look_up = || {
        let User { uid, gid, .. } = User::from_name(user).ok()??;
        let group = Group::from_gid(gid).ok().flatten().map_or(gid.to_string(), |group| group.name);
        Some(Account { uid: uid.to_string(), gid: gid.to_string(), group })
    };
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known.entry(user.to_owned()).or_insert_with(|| look_up().unwrap_or_default()).clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_and_indexes_are_written_as_slurm_writes_them() {
        let written =
            [64_000, 32_000, 128_000, 1 << 20, 0].map(|mebibytes| memory(mebibytes << 20));
        assert_eq!(written, ["62.50G", "32000M", "125G", "1T", "0"]);
        let written =
            ["1-11:2", "1-13:2", "1-3,7", "0,4,5,12,16,20"].map(|it| indexes(&it.parse().unwrap()));
        assert_eq!(written, ["1,3,5,7,9,11", "1-13:2", "1-3,7", "0,4-5,12,16,20"]);
    }
}
