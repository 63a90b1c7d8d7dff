//! A pool's guarantees and limits.

use std::collections::BTreeMap;

use allot_model::{CPU, GPU, MEMORY, Portion, QueueConfig, Quota, parse_amount};

use super::integral::Savings;
use super::node::Node;
use crate::config::entry::{Entry, Fault};
use crate::config::notes::Notes;
use crate::config::values::{NUMBER, fit_guarantee, is_zero, percent, quota};

pub(super) type Amounts = BTreeMap<String, u64>;

pub(super) fn take_amounts(mut entry: Entry, notes: &mut Notes) -> Amounts {
    let mut amounts = Amounts::new();
    for own in entry.take_all(|key| [CPU, GPU, MEMORY].contains(&key)) {
        let Some(number) = notes.read(&own, NUMBER) else { continue };
        let text = if own.key == MEMORY { format!("{number:.0}B") } else { format!("{number:.3}") };
        match parse_amount(&own.key, &text) {
            Ok(amount) => drop(amounts.insert(own.key, amount)),
            Err(_) => notes.unreadable(&own, "an amount that a cluster can have"),
        }
    }
    let slots = "allot does not share out or limit a queue's number of tasks";
    notes.rest(&mut entry, &[("user_slots", slots), ("network", "allot does not count it")]);
    amounts
}

fn portions(amounts: Amounts) -> BTreeMap<String, Portion> {
    amounts.into_iter().map(|(resource, amount)| (resource, Portion::Amount(amount))).collect()
}

/// A pool's `max`, where a ratio is of the nearest max `above`.
pub(super) fn take_max(
    attributes: &mut Entry,
    above: Option<&Quota>,
    notes: &mut Notes,
) -> Result<Option<Quota>, Fault> {
    let mut limits = portions(take_amounts(attributes.take_map("resource_limits")?, notes));
    let written = attributes.take("max_share_ratio");
    let (Some(ratio @ ..1.0), Some(written)) = (notes.read(&written, NUMBER), written) else {
        return Ok(quota(limits));
    };
    let scaled = |portion: Option<Portion>| match portion {
        Some(Portion::Amount(amount)) => Portion::Amount((amount as f64 * ratio).round() as u64),
        Some(Portion::Percent(part)) => {
            Portion::Percent(percent(part.of(1_000_000) as f64 * ratio / 1e6))
        }
        None => Portion::Percent(percent(ratio)),
    };
    let of_parent = |resource| scaled(above.and_then(|max| max.portion(resource)));
    if limits.is_empty()
        && !matches!(above, Some(Quota::Each(_)))
        && let Portion::Percent(all) = of_parent(CPU)
    {
        return Ok(Some(Quota::All(all)));
    }
    for resource in [CPU, GPU, MEMORY] {
        match (
            limits.entry(resource.to_owned()).or_insert(of_parent(resource)),
            of_parent(resource),
        ) {
            (Portion::Amount(own), Portion::Amount(most)) => *own = most.min(*own),
            (Portion::Amount(_), _) => {
                notes.add(&written, "does not apply to what `resource_limits` names");
            }
            _ => {}
        }
    }
    Ok(quota(limits))
}

/// Sets the queue's `guaranteed`, within its `max`, and its `budget`.
pub(super) fn take_guarantee(
    pool: &mut Node,
    queue: &mut QueueConfig,
    savings: Savings<'_>,
    notes: &mut Notes,
) -> Result<(), Fault> {
    let attributes = &mut pool.attributes;
    let written = attributes.take_any(&["strong_guarantee_resources", "min_share_resources"]);
    let written = written.unwrap_or_else(|| attributes.about("integral_guarantees")).into_map()?;
    let place = written.about(&written.key);
    let mut amounts = take_amounts(written, notes);
    queue.budget = savings.take_guarantee(pool, &mut amounts, notes)?;

    let mut guaranteed = portions(amounts);
    guaranteed.retain(|_, portion| !is_zero(*portion));
    queue.guaranteed = quota(guaranteed);
    fit_guarantee(queue, &place, notes);
    Ok(())
}
