//! Figures and states as a person reads them. `--json` has the exact values.

use std::collections::BTreeMap;
use std::fmt::Display;

pub(crate) use allot_client::now;
use allot_model::api::{Attempt, Eviction, JobSummary, OtherUse};
use allot_model::{
    DEFAULT, EvictionReason, MEMORY, Name, QueueStatus, Resources, Span, Time, format_amount,
};
use serde::Serialize;

/// The name that a state or reason has in JSON, so that users learn only one.
pub(crate) fn name(variant: impl Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or("-").to_owned()
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub(crate) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "-".to_owned() } else { items.join(", ") }
}

/// `a, b and 3 more`
pub(crate) fn few(items: impl ExactSizeIterator<Item = impl Display>, most: usize) -> String {
    let more = items.len().saturating_sub(most);
    let first = list(items.take(most));
    if more == 0 { first } else { format!("{first} and {more} more") }
}

pub(crate) fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// A span to at most two units.
pub(crate) fn span(span: Span) -> String {
    let step = match span.milliseconds() {
        short @ ..10_000 => return format!("{}.{}s", short / 1000, short % 1000 / 100),
        10_000..3_600_000 => 1000,
        3_600_000..86_400_000 => 60_000,
        86_400_000.. => 3_600_000,
    };
    Span::from_milliseconds(span.milliseconds() / step * step).to_string()
}

/// A wait that lies ahead. It is rounded up, so that a bound stays true, and more coarsely the
/// longer it is.
pub(crate) fn wait(span: Span) -> String {
    let seconds = span.milliseconds().div_ceil(1000).max(1);
    let step = match seconds {
        ..60 => 1,
        60..600 => 10,
        600..10_800 => 60,
        10_800..86_400 => 600,
        86_400.. => 3600,
    };
    Span::from_seconds(seconds.next_multiple_of(step)).to_string()
}

pub(crate) fn ago(time: Time) -> String {
    format!("{} ago", span(now() - time))
}

/// How long something ran, or has run so far.
pub(crate) fn run_time(started: Time, ended: Option<Time>) -> String {
    span(ended.unwrap_or_else(now) - started)
}

/// As [`format_amount`], but memory that is no round figure gets one decimal.
pub(crate) fn amount(resource: &str, amount: u64) -> String {
    let exact = format_amount(resource, amount);
    let units = [("Ti", 1u64 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];
    match units.into_iter().find(|(_, size)| amount >= *size) {
        Some((unit, size)) if resource == MEMORY && exact.len() > "1000Mi".len() => {
            format!("{:.1}{unit}", amount as f64 / size as f64)
        }
        _ => exact,
    }
}

/// `cpu=2,memory=4Gi`, without what is zero.
pub(crate) fn in_use(resources: &Resources) -> String {
    amounts(resources.iter().filter(|(_, used)| *used > 0))
}

pub(crate) fn amounts<'a>(resources: impl Iterator<Item = (&'a str, u64)>) -> String {
    let pairs: Vec<_> =
        resources.map(|(name, value)| format!("{name}={}", amount(name, value))).collect();
    or_dash((!pairs.is_empty()).then(|| pairs.join(",")))
}

/// A command as one would type it into a shell.
pub(crate) fn command(words: &[String]) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./=:,@%+".contains(c);
    let quote = |word: &String| {
        if !word.is_empty() && word.chars().all(is_plain) {
            word.clone()
        } else {
            format!("'{}'", word.replace('\'', r"'\''"))
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

/// With two decimals, and never as zero if it is more.
pub(crate) fn hours(hours: f64) -> String {
    if hours > 0.0 && hours < 0.005 { "<0.01".to_owned() } else { format!("{hours:.2}") }
}

/// A part of the whole, from 0 to 1.
pub(crate) fn percent(part: f64) -> String {
    if part > 0.0 && part < 0.0005 { "<0.1%".to_owned() } else { format!("{:.1}%", part * 100.0) }
}

/// `12.5%`, or with other partitions than the default one `12.5%, 40.0% in gpu`.
pub(crate) fn recent_use(by_partition: &BTreeMap<Name, f64>) -> String {
    list(by_partition.iter().map(|(partition, part)| match &**partition {
        DEFAULT => percent(*part),
        _ => format!("{} in {partition}", percent(*part)),
    }))
}

/// `job 7 (train)`
pub(crate) fn job(job: &JobSummary) -> String {
    format!("job {} ({})", job.id, job.name)
}

/// `job 7 (train) failed: task 0 exited with 3`
pub(crate) fn verdict(summary: &JobSummary) -> String {
    let (job, state) = (job(summary), name(summary.state));
    match &summary.message {
        Some(message) if message.contains(&state) => format!("{job}: {message}"),
        Some(message) => format!("{job} {state}: {message}"),
        None => format!("{job} {state}"),
    }
}

/// `2 running, 5 waiting`, without what is zero.
pub(crate) fn tally(counts: &[(u64, &str)]) -> String {
    let some = counts.iter().filter(|(count, _)| *count > 0);
    some.map(|(count, state)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}

/// How an attempt ended, as far as its state does not say.
pub(crate) fn ending(attempt: &Attempt) -> Option<String> {
    let eviction = attempt.eviction.as_ref().map(eviction);
    let code = attempt.exit_code.filter(|code| *code != 0).map(|code| format!("status {code}"));
    let signal = attempt.signal.map(|signal| format!("signal {signal}"));
    eviction.or_else(|| attempt.message.clone()).or(code).or(signal)
}

/// As in `other schedulers take cpu=2 in 3 pods`.
pub(crate) fn other_use(OtherUse { pods, used }: &OtherUse) -> String {
    let pods = count(*pods, "pod");
    match used.iter().any(|(_, amount)| amount > 0) {
        true => format!("other schedulers take {} in {pods}", in_use(used)),
        false => format!("other schedulers have {pods}"),
    }
}

/// `None` if every limit is enforced.
pub(crate) fn unenforced(limits: &[String]) -> Option<String> {
    let (last, others) = limits.split_last()?;
    Some(match others {
        [] => format!("the limit on {last} is not enforced"),
        _ => format!("limits on {} and {last} are not enforced", list(others)),
    })
}

pub(crate) fn eviction(Eviction { job, name, queue, user, reason, .. }: &Eviction) -> String {
    match (job, user, queue) {
        (Some(job), Some(user), Some(queue)) => {
            format!("by job {job} ({name}) of {user} in {queue}, {}", right(*reason))
        }
        _ => format!("by window {name}, {}", right(*reason)),
    }
}

/// The right by which one job takes another's room.
pub(crate) fn right(reason: EvictionReason) -> &'static str {
    match reason {
        EvictionReason::Guarantee => "for its queue's guarantee",
        EvictionReason::FairShare => "for its queue's fair share",
        EvictionReason::Priority => "for its higher priority",
        EvictionReason::Backfill => "to take back room that was lent on trial",
        EvictionReason::Window => "to clear its node",
        EvictionReason::Reclaim => "to reclaim room that its partition had lent",
    }
}

/// Why the queue takes no new jobs, if it takes none.
pub(crate) fn closure(queue: &QueueStatus) -> Option<&'static str> {
    match (queue.draining, queue.stopped) {
        (true, _) => Some("draining"),
        (false, true) => Some("stopped"),
        (false, false) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_spans_to_two_units() {
        for (exact, shown) in
            [("250ms", "0.2s"), ("61.5s", "1m1s"), ("1h2m3s", "1h2m"), ("50h10m", "2d2h")]
        {
            assert_eq!(span(exact.parse().unwrap()), shown);
        }
    }

    #[test]
    fn rounds_a_wait_up() {
        for (exact, shown) in [
            ("0s", "1s"),
            ("4.5s", "5s"),
            ("61s", "1m10s"),
            ("20m1s", "21m"),
            ("5h1m", "5h10m"),
            ("2d1m", "2d1h"),
        ] {
            assert_eq!(wait(exact.parse().unwrap()), shown);
        }
    }

    #[test]
    fn rounds_only_memory_that_is_no_round_figure() {
        assert_eq!(amount(MEMORY, 16_384_123_456), "15.3Gi");
        assert_eq!(amount(MEMORY, 4_000_000_000), "4G");
        assert_eq!(amount("licence", 16_384_123), "16384123");
    }

    #[test]
    fn quotes_a_command_for_the_shell() {
        let words = ["sh", "-c", "echo it's", ""].map(String::from);
        assert_eq!(command(&words), r"sh -c 'echo it'\''s' ''");
    }
}
