//! A queue's limits for users and groups.

use std::collections::BTreeMap;

use allot_model::{Party, PartyLimits, QueueConfig, Quota};

use super::resources;
use crate::config::entry::{Entry, Fault};
use crate::config::notes::{NO_BEARING, Notes};
use crate::config::values::COUNT;

pub(super) fn take(
    entry: &mut Entry,
    queue: &mut QueueConfig,
    notes: &mut Notes,
) -> Result<(), Fault> {
    let mut place = entry.about("limits");
    for limit in entry.take_list("limits")? {
        let mut limit = limit.into_map()?;
        place.line = limit.line;
        let own = PartyLimits {
            budget: None,
            max: resources::take(&mut limit, "maxresources", notes)?,
            max_running_jobs: notes.take(&mut limit, "maxapplications", COUNT).filter(|n| *n > 0),
        };
        let names = [limit.take_list("users")?, limit.take_list("groups")?].concat();
        if names.is_empty() || own == PartyLimits::default() {
            notes.add(&place, "names nobody or limits nothing, so it is left out");
        }
        for name in names.iter().filter(|_| own != PartyLimits::default()) {
            let prefix = if name.key == "groups" { "group:" } else { "" };
            match format!("{prefix}{}", name.text.trim()).parse::<Party>() {
                Ok(party) => {
                    if queue.limits.insert(party, own.clone()).is_some() {
                        notes.add(name, "is named twice, and the last limit counts");
                    }
                }
                Err(_) if name.text.trim() == "*" => {
                    queue.user_max.clone_from(&own.max);
                    queue.user_max_running_jobs = own.max_running_jobs;
                }
                Err(_) => notes.unreadable(name, "a name"),
            }
        }
        notes.rest(&mut limit, &[("limit", NO_BEARING)]);
    }
    if queue.limits.keys().filter(|party| matches!(party, Party::Group(_))).count() > 1 {
        let effect = "a job counts toward every listed group that its user is in, where \
                YuniKorn chose one";
        notes.add(&place, effect);
    }
    for (_, own) in queue.limits.iter_mut().filter(|(party, _)| matches!(party, Party::User(_))) {
        // A named user is free of all that `*` sets.
        if queue.user_max.is_some() {
            own.max.get_or_insert(Quota::Each(BTreeMap::new()));
        }
        if queue.user_max_running_jobs.is_some() && own.max_running_jobs.is_none() {
            notes.add(&place, "a named user with no `maxapplications` now has that of `*`");
        }
    }
    Ok(())
}
