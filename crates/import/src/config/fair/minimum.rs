//! A queue's `minResources`, as its guarantee.

use allot_model::{MEMORY, Portion, QueueConfig, Quota};

use super::resources::RESOURCES;
use crate::config::entry::Entry;
use crate::config::hadoop::{drop_token_vcores, memory_per_core};
use crate::config::notes::Notes;
use crate::config::values::{fit_guarantee, is_zero};

/// Under a parent with the policy `fair`, only memory counts.
pub(super) fn set(queue: &mut QueueConfig, written: &Entry, only_memory: bool, notes: &mut Notes) {
    let Some(mut minimum) = notes.read(written, RESOURCES) else { return };
    if written.text.contains('%') {
        notes.add(written, "YARN ignored a minimum in percent; here it is guaranteed");
    }
    if let Some(max) = &mut queue.max {
        raise(max, &minimum, written, notes);
    }
    if let Quota::Each(portions) = &mut minimum {
        // A guarantee of zero would put every task that needs the resource beyond it.
        portions.retain(|_, portion| !is_zero(*portion));
        if only_memory && portions.extract_if(.., |name, _| name != MEMORY).count() > 0 {
            let effect = "only its memory counted under the policy `fair`, so the rest is left out";
            notes.add(written, effect);
        }
        if portions.is_empty() {
            return;
        }
    }
    drop_token_vcores(&mut minimum, written, notes);
    if memory_per_core(&minimum).is_some() {
        let effect = "held in YARN until the queue had all of the resource that it uses most of; \
            here, until it has all of either";
        notes.add(written, effect);
    }
    queue.guaranteed = Some(minimum);
    fit_guarantee(queue, written, notes);
}

/// In YARN a minimum wins over a lower maximum.
fn raise(max: &mut Quota, minimum: &Quota, place: &Entry, notes: &mut Notes) {
    let Quota::Each(portions) = max else { return };
    for (resource, portion) in portions {
        if let (Portion::Amount(most), Some(Portion::Amount(least))) =
            (portion, minimum.portion(resource))
            && *most < least
        {
            *most = least;
            notes.add(place, "is above the queue's maximum, which is raised to it as in YARN");
        }
    }
}
