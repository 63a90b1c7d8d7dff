//! Queues that YARN makes on demand.

use super::queue::Defaults;
use crate::config::entry::Entry;
use crate::config::notes::Notes;
use crate::config::values::FLAG;

/// The properties of the leaves that are made on demand here, if any are, and their defaults.
pub(super) fn take_template(
    entry: &mut Entry,
    usual: &Defaults,
    notes: &mut Notes,
) -> Option<(Entry, Defaults)> {
    let first = notes.take(entry, "auto-create-child-queue.enabled", FLAG) == Some(true);
    let second = notes.take(entry, "auto-queue-creation-v2.enabled", FLAG) == Some(true);
    let mut template = entry.about("template");
    if second {
        template.children.push(Entry { text: "1w".to_owned(), ..entry.about("capacity") });
    }
    for (prefix, applies) in [
        ("leaf-queue-template.", first && !second),
        ("auto-queue-creation-v2.template.", second),
        ("auto-queue-creation-v2.leaf-template.", second),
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
    let user_factor = if second { f64::INFINITY } else { usual.user_factor };
    (first || second).then_some((template, Defaults { user_factor, ..*usual }))
}
