//! The ACLs of Hadoop and YuniKorn, in which a grant on any ancestor suffices.

use allot_model::{Party, People, QueueConfig, Who};

use super::entry::Entry;
use super::notes::Notes;

pub(super) fn everyone() -> People {
    People("*".parse().into_iter().collect())
}

/// A user or group by name. None if allot would read the name as something else.
pub(super) fn who(name: &str, is_group: bool) -> Option<Who> {
    let is_plain = !name.starts_with('/') && !name.starts_with("group:");
    let prefix = if is_group && name != "*" { "group:" } else { "" };
    format!("{prefix}{name}").parse().ok().filter(|_| is_plain)
}

/// The key of a user's `limits`. A name that allot would read as something else is noted.
pub(super) fn user(name: &str, place: &Entry, notes: &mut Notes) -> Option<Party> {
    let party = name.parse().ok().filter(|party| matches!(party, Party::User(_)));
    if party.is_none() {
        notes.add(place, format!("{name:?} is not a user's name, so it is left out"));
    }
    party
}

/// Reads `u1,u2 g1,g2`. A `*` is everyone only where it is all of either list.
fn people(acl: &Entry, notes: &mut Notes) -> People {
    let (users, groups) = acl.text.split_once(' ').unwrap_or((&acl.text, ""));
    if !acl.children.is_empty() {
        notes.unreadable(acl, "a list of users, a space and a list of groups");
    }
    if users.trim() == "*" || groups.trim() == "*" {
        return everyone();
    }
    let mut people = Vec::new();
    for (list, is_group) in [(users, false), (groups, true)] {
        for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            match who(name, is_group).filter(|_| !name.contains(char::is_whitespace)) {
                _ if name == "*" => {
                    notes.add(acl, "a `*` among names let nobody in, so it is left out")
                }
                Some(who) => people.push(who),
                None => notes.add(acl, format!("{name:?} is not a name, so it is left out")),
            }
        }
    }
    People(people)
}

/// Sets a queue's `submitters` and `admins` from its two ACLs and those of the queue `above`.
pub(super) fn grant(
    queue: &mut QueueConfig,
    above: &People,
    [submit, administer]: [Option<Entry>; 2],
    notes: &mut Notes,
) {
    let mut own = submit.as_ref().map(|acl| people(acl, notes)).unwrap_or_default();
    if let Some(acl) = &submit
        && *above == everyone()
        && own != everyone()
    {
        notes.add(acl, "kept nobody out, as a queue above is open to all, so it is left out");
    }
    if let Some(acl) = &administer {
        queue.admins = people(acl, notes);
        if queue.admins == everyone() {
            own = std::mem::take(&mut queue.admins);
            let effect = "anyone may submit, but may cancel only their own jobs; \
                `admins: [\"*\"]` would let them cancel all";
            notes.add(acl, effect);
        }
    }
    queue.submitters = Some(if own == everyone() || *above == everyone() {
        everyone()
    } else {
        let added = own.0.into_iter().filter(|who| !above.0.contains(who));
        People(above.0.iter().cloned().chain(added).collect())
    });
}
