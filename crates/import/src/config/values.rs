//! Values that every format has: counts, names, amounts and quotas.

use std::collections::BTreeMap;

use allot_model::{
    DEFAULT, GPU, Percent, Portion, QueueConfig, QueuePattern, Quota, Resources, check_queue_path,
};

use super::entry::{Entry, Fault};
use super::notes::{Kind, Notes};

const MILLION: u64 = 1_000_000;

pub(super) const FLAG: Kind<bool> = Kind {
    expected: "true or false",
    parse: |text| match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "%true" => Some(true),
        "false" | "no" | "off" | "%false" => Some(false),
        _ => None,
    },
};

pub(super) const COUNT: Kind<u32> = Kind {
    expected: "a whole number of zero or more",
    parse: |text| text.parse::<u64>().ok().map(|count| count.try_into().unwrap_or(u32::MAX)),
};

pub(super) const INTEGER: Kind<i64> =
    Kind { expected: "a whole number", parse: |text| text.parse().ok() };

pub(super) const NUMBER: Kind<f64> = Kind { expected: "a number of zero or more", parse: number };

pub(super) fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

/// Our name for a resource, unless no resource can have it.
pub(super) fn resource_name(name: &str) -> Option<&str> {
    let name = if matches!(name, "nvidia.com/gpu" | "yarn.io/gpu") { GPU } else { name };
    let probe: Resources = format!("{name}=0").parse().ok()?;
    probe.get(name).map(|_| name)
}

/// Our name for the queue of this entry, which is placed under `parent`.
pub(super) fn name_queue(
    entry: &mut Entry,
    parent: &Entry,
    written: &str,
    notes: &mut Notes,
) -> Result<String, Fault> {
    let name = usable_name(written, parent);
    entry.place_under(parent, &name)?;
    check_queue_path(entry.path()).map_err(|invalid| entry.fault(invalid.message))?;
    if name != written {
        let effect = "the queue is renamed, as allot cannot take that name; its jobs must follow";
        notes.add(&entry.about("name"), effect);
    }
    Ok(name)
}

/// The nearest name that a queue under `parent` can have.
pub(super) fn usable_name(written: &str, parent: &Entry) -> String {
    let name = QueuePattern::name_for(written);
    if name == "root" && parent.path().is_empty() { name + "_" } else { name }
}

/// Our name for a partition other than the default one.
pub(super) fn partition_name(written: &str) -> String {
    let is_bad = |c: char| !c.is_alphanumeric() && !"-.".contains(c);
    let name = written.trim().replace(is_bad, "_");
    if name == DEFAULT { format!("{name}_") } else { name }
}

/// A dotted path without its `root`, with each part named as its queue would be.
pub(super) fn path_of(written: &str) -> String {
    let parts = written.split('.').map(str::trim).enumerate();
    let parts = parts.filter(|part| *part != (0, "root"));
    parts.map(|(_, part)| QueuePattern::name_for(part)).collect::<Vec<_>>().join(".")
}

/// Rounds up, so that a third of twelve is not less than four.
pub(super) fn percent(fraction: f64) -> Percent {
    Percent::from_millionths((fraction * MILLION as f64 - 1e-4).ceil() as u32)
}

pub(super) fn quota(portions: BTreeMap<String, Portion>) -> Option<Quota> {
    (!portions.is_empty()).then_some(Quota::Each(portions))
}

pub(super) fn is_zero(portion: Portion) -> bool {
    portion == Portion::Amount(0) || portion == Portion::Percent(percent(0.0))
}

/// The lesser of the two, unless one is an amount and the other a percentage.
pub(super) fn lesser(one: Portion, other: Portion) -> Option<Portion> {
    match (one, other) {
        (Portion::Amount(one), Portion::Amount(other)) => Some(Portion::Amount(one.min(other))),
        (Portion::Percent(one), Portion::Percent(other)) => Some(Portion::Percent(one.min(other))),
        _ => None,
    }
}

/// Others accept a guarantee above the max, and the max wins.
pub(super) fn fit_guarantee(queue: &mut QueueConfig, place: &Entry, notes: &mut Notes) {
    let (Some(guaranteed), Some(max)) = (&mut queue.guaranteed, &queue.max) else { return };
    let before = guaranteed.clone();
    match (&mut *guaranteed, max) {
        (Quota::Each(portions), _) => {
            for (resource, own) in portions {
                *own = max.portion(resource).and_then(|most| lesser(*own, most)).unwrap_or(*own);
            }
        }
        (Quota::All(own), Quota::All(most)) => *own = (*own).min(*most),
        (Quota::All(own), Quota::Each(portions)) => {
            for portion in portions.values() {
                if let Portion::Percent(most) = portion {
                    *own = (*own).min(*most);
                }
            }
        }
    }
    if *guaranteed != before {
        notes.add(place, "is above the queue's maximum, and is lowered to it");
    }
}
