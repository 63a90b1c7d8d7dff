//! Queues that YARN makes on demand.

use super::properties::Written;
use super::queue::Defaults;
use crate::config::entry::Entry;
use crate::config::hadoop::FLAG;
use crate::config::notes::Notes;
use crate::config::values::COUNT;

pub(super) const DEPTH_KEY: &str = "auto-queue-creation-v2.maximum-queue-depth";
const FLEXIBLE_KEY: &str = "auto-queue-creation-v2.enabled";

/// How queues come to be beneath a parent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Creation {
    /// `auto-create-child-queue`: a mapping makes a leaf, and no job may name it.
    Managed,
    /// `auto-queue-creation-v2`: a mapping or a job makes a queue, so many levels down at most.
    Flexible { levels: usize },
}

impl Creation {
    pub(super) fn take(
        entry: &mut Entry,
        children: &[Written],
        defaults: &Defaults,
        notes: &mut Notes,
    ) -> Option<Self> {
        let is_managed = notes.take(entry, "auto-create-child-queue.enabled", FLAG) == Some(true);
        let levels =
            notes.take(entry, DEPTH_KEY, COUNT).unwrap_or(defaults.created_levels) as usize;
        let flexible = entry.take(FLEXIBLE_KEY).filter(|own| notes.read(own, FLAG) == Some(true));
        let Some(flexible) = flexible else { return is_managed.then_some(Self::Managed) };
        let has_weight = |child: &Written| {
            child.entry.get("capacity").is_some_and(|own| own.text.trim().ends_with('w'))
        };
        if is_managed {
            notes.add(&flexible, "had no effect beside `auto-create-child-queue`");
            Some(Self::Managed)
        } else if defaults.is_legacy_mode
            && !children.is_empty()
            && !children.iter().any(has_weight)
        {
            notes.add(
                &flexible,
                "had no effect, as YARN makes queues only beside those with weights",
            );
            None
        } else {
            Some(Self::Flexible { levels })
        }
    }

    /// How far down a mapping may make a queue. YARN lets it add one parent at most.
    pub(super) fn levels_for_mappings(self) -> usize {
        match self {
            Self::Managed => 1,
            Self::Flexible { levels } => levels.min(2),
        }
    }

    /// How far down a job may make the queue that it names.
    pub(super) fn levels_for_jobs(self) -> usize {
        match self {
            Self::Managed => 0,
            Self::Flexible { levels } => levels,
        }
    }
}

/// The properties of the leaves that are made on demand here, if any are, and their defaults.
pub(super) fn take_template(
    entry: &mut Entry,
    creation: Option<Creation>,
    usual: &Defaults,
    notes: &mut Notes,
) -> Option<(Entry, Defaults)> {
    let is_flexible = matches!(creation, Some(Creation::Flexible { .. }));
    let mut template = entry.about("template");
    if is_flexible {
        template.children.push(Entry { text: "1w".to_owned(), ..entry.about("capacity") });
    }
    for (prefix, applies) in [
        ("leaf-queue-template.", creation == Some(Creation::Managed)),
        ("auto-queue-creation-v2.template.", is_flexible),
        ("auto-queue-creation-v2.leaf-template.", is_flexible),
    ] {
        for own in entry.take_all(|key| key.starts_with(prefix)) {
            if applies {
                let key = own.key[prefix.len()..].to_owned();
                template.children.retain(|general| general.key != key);
                template.children.push(Entry { key, ..own });
            } else {
                notes.add(&own, "had no effect, as no queue is created here by that template");
            }
        }
    }
    let user_factor = if is_flexible { f64::INFINITY } else { usual.user_factor };
    creation.map(|_| (template, Defaults { user_factor, ..*usual }))
}
