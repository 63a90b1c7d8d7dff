//! A queue's ACLs, state, lifetimes and other settings that hold in every partition.

use allot_model::{QueueConfig, Span};

use crate::config::entry::Entry;
use crate::config::hadoop::{FLAG, NEVER_SECONDS, grant_acls};
use crate::config::notes::{Kind, Notes};
use crate::config::values::{COUNT, INTEGER};

const IS_STOPPED: Kind<bool> = Kind {
    expected: "RUNNING or STOPPED",
    parse: |text| match text.to_uppercase().as_str() {
        "RUNNING" => Some(false),
        "STOPPED" | "DRAINING" => Some(true),
        _ => None,
    },
};

pub(super) fn take_settings(
    entry: &mut Entry,
    config: &mut QueueConfig,
    above: Option<&QueueConfig>,
    notes: &mut Notes,
) {
    let acls = [entry.take("acl_submit_applications"), entry.take("acl_administer_queue")];
    grant_acls(config, above.and_then(|above| above.submitters.as_ref()), acls, notes);
    config.max_running_jobs = notes.take(entry, "max-parallel-apps", COUNT);
    config.stopped = notes.take(entry, "state", IS_STOPPED).unwrap_or(false);
    config.max_priority = take_max_priority(entry, notes);

    let is_exempt_above = above.is_some_and(|above| above.preemption_exempt);
    let written = entry.take("disable_preemption");
    config.preemption_exempt = notes.read(&written, FLAG).unwrap_or(is_exempt_above);
    if let Some(written) = written.filter(|_| is_exempt_above && !config.preemption_exempt) {
        notes.add(&written, "all that is beneath an exempt queue is exempt");
    }

    let mut lifetime = |key: &str, inherited: Option<Span>| {
        let written = entry.take(key);
        match (notes.read(&written, INTEGER), written) {
            (Some(seconds @ 1..), _) if seconds.unsigned_abs() < NEVER_SECONDS => {
                return Some(Span::from_seconds(seconds.unsigned_abs()));
            }
            (Some(0..), Some(written)) if inherited.is_some() => {
                notes.add(&written, "cannot lift its parent's limit, which stands");
            }
            _ => {}
        }
        inherited
    };
    let most = lifetime("maximum-application-lifetime", above.and_then(|own| own.max_time_limit));
    let usual =
        lifetime("default-application-lifetime", above.and_then(|own| own.default_time_limit));
    config.max_time_limit = most;
    config.default_time_limit = usual.map(|usual| usual.min(most.unwrap_or(usual)));
    if most.or(usual).is_some() {
        let effect = "a time limit counts each task's run and not the wait, and a job that asks \
            for more than the maximum is rejected, not cut short";
        notes.general("application lifetimes", effect);
    }
}

/// The highest in a list such as `[user=ann max_priority=5] [group=dev max_priority=3]`.
fn take_max_priority(entry: &mut Entry, notes: &mut Notes) -> Option<i32> {
    let list =
        entry.take("acl_application_max_priority").filter(|list| !list.text.trim().is_empty())?;
    let words = list.text.split(|c: char| c.is_whitespace() || "[]".contains(c));
    let highest = words.filter_map(|word| word.strip_prefix("max_priority=")?.parse().ok()).max();
    match highest {
        Some(_) => {
            notes.add(&list, "the highest `max_priority` is everyone's, and no default is set")
        }
        None if list.text.trim() == "*" => {}
        None => notes.unreadable(&list, "a list such as [user=ann max_priority=5]"),
    }
    highest
}
