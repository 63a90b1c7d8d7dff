//! Finds the leaves in which YARN accepted no job.
//!
//! A leaf holds at most so many applications, by default its part of the cluster's. Where that
//! comes to none, as with a capacity of 0, every job is refused.

use allot_model::{DEFAULT, MEMORY};

use super::creation::Creation;
use super::division::Division;
use super::queue::Queue;
use super::vector::{Size, Vector};
use crate::config::entry::Entry;
use crate::config::notes::Notes;
use crate::config::values::INTEGER;

pub(super) const COUNT_KEY: &str = "maximum-applications";

/// How many applications there may be, waiting or running.
pub(super) struct Admission {
    in_all: u64,
    /// For a leaf with no count of its own, in place of its part of `in_all`.
    in_each: Option<u64>,
}

/// A count of applications. To YARN a negative one is none.
pub(super) fn take_count(entry: &mut Entry, key: &str, notes: &mut Notes) -> Option<u64> {
    let written = entry.take(key)?;
    let count = notes.read(&written, INTEGER)?.try_into().ok()?;
    if count > 0 {
        notes
            .add(&written, "allot does not cap waiting jobs, and so rejects none for their number");
    }
    Some(count)
}

impl Admission {
    pub(super) fn take(global: &mut Entry, notes: &mut Notes) -> Self {
        let in_all = take_count(global, COUNT_KEY, notes).unwrap_or(10_000);
        let in_each = take_count(global, "global-queue-max-application", notes);
        Self { in_all, in_each: in_each.filter(|count| *count > 0) }
    }

    /// Stops those beneath `queue`, which has these sizes in the partitions that it may use.
    pub(super) fn stop_leaves(
        &self,
        queue: &mut Queue,
        sizes: &[(&str, Vector<Size>)],
        notes: &mut Notes,
    ) {
        let mut below = vec![Vec::new(); queue.members().count()];
        for (partition, size) in sizes {
            let members = queue.members().zip(&mut below).filter(|(own, _)| own.may_use(partition));
            for ((_, sizes), size) in members.zip(Division::of(queue, partition, size).sizes) {
                sizes.push((*partition, size));
            }
        }
        // YARN does not count the applications in a managed parent's leaves.
        let template =
            queue.template.as_deref_mut().filter(|_| queue.creation != Some(Creation::Managed));
        for (member, sizes) in queue.children.iter_mut().chain(template).zip(below) {
            if member.has_unreadable_capacity {
                continue;
            } else if !member.is_leaf() {
                self.stop_leaves(member, &sizes, notes);
            } else if !member.config.stopped && !self.admits(member, &sizes) {
                member.config.stopped = true;
                let effect = "YARN refused every job here, as its capacity or \
                    `maximum-applications` left room for none, so the queue is `stopped`";
                notes.add(&member.place, effect);
            }
        }
    }

    fn admits(&self, leaf: &Queue, sizes: &[(&str, Vector<Size>)]) -> bool {
        let part = sizes.iter().map(|(_, size)| largest_part(size)).fold(0.0, f64::max);
        let base = self.in_each.map_or(self.in_all, |count| count.min(self.in_all)) as f64;
        let is_absolute = leaf.capacities.get(DEFAULT).is_some_and(|(own, _)| own.has_amounts());
        let count = match leaf.max_applications {
            Some(count) => count as f64,
            None if self.in_each.is_some() && !is_absolute => base,
            None => whole(base * part),
        };
        let for_one_user = whole(count * leaf.user_floor / 100.0 * leaf.user_factor);
        self.in_all > 0 && count > 0.0 && (leaf.user_factor.is_infinite() || for_one_user > 0.0)
    }
}

/// The most of its partition that a size may be. YARN goes by memory.
fn largest_part(size: &Vector<Size>) -> f64 {
    match size.get(MEMORY) {
        Some(Size::Part(part)) => part,
        Some(Size::Amount(0.0)) | None => 0.0,
        Some(Size::Amount(_) | Size::Unknown) => 1.0,
    }
}

/// Rounds down, but not for the error of floating point.
fn whole(count: f64) -> f64 {
    (count + 1e-6).floor()
}
