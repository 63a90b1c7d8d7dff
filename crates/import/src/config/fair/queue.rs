//! The Fair Scheduler's tree of queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_model::{Order, People, PreemptFor, QueueConfig, Quota, Span};

use super::resources::take_max;
use super::{EFFECTS, minimum};
use crate::config::entry::{Entry, Fault};
use crate::config::hadoop::{MEMORY_ONLY, NEVER_SECONDS, NOT_FOR_THE_ROOT, grant_acls};
use crate::config::names::Names;
use crate::config::notes::{Kind, Notes};
use crate::config::values::{COUNT, FLAG, NUMBER, fit_guarantee, lesser};
use crate::config::weights;

#[derive(Clone, Copy, PartialEq)]
enum Policy {
    Fifo,
    Fair,
    Drf,
}

const POLICY: Kind<Policy> = Kind {
    expected: "fair, drf or fifo",
    parse: |text| match text.rsplit('.').next()?.to_lowercase().as_str() {
        "fifo" | "fifopolicy" => Some(Policy::Fifo),
        "fair" | "fairsharepolicy" => Some(Policy::Fair),
        "drf" | "dominantresourcefairnesspolicy" => Some(Policy::Drf),
        _ => None,
    },
};

const SECONDS: Kind<u64> =
    Kind { expected: "a number of seconds", parse: |text| text.parse().ok() };

/// What a queue has unless it says otherwise.
struct Defaults {
    policy: Policy,
    max: Option<Quota>,
    max_running_jobs: Option<u32>,
}

/// What a queue passes down.
#[derive(Clone, Default)]
struct Above {
    submitters: Option<People>,
    min_timeout: Option<u64>,
    fair_timeout: Option<u64>,
    threshold: Option<f64>,
    policy: Option<Policy>,
}

fn is_queue(key: &str) -> bool {
    key == "queue" || key == "pool"
}

pub(super) fn take_root(
    file: &mut Entry,
    names: &mut Names,
    notes: &mut Notes,
) -> Result<QueueConfig, Fault> {
    let policy = file.take_any(&["defaultQueueSchedulingPolicy", "defaultQueueSchedulingMode"]);
    let running = file.take("queueMaxAppsDefault");
    let usual_max = file.get("queueMaxResourcesDefault").cloned();
    let defaults = Defaults {
        policy: notes.read(&policy, POLICY).unwrap_or(Policy::Fair),
        max: take_max(file, "queueMaxResourcesDefault", notes),
        max_running_jobs: notes.read(&running, COUNT),
    };
    if let Some(policy) = policy.filter(|_| defaults.policy == Policy::Fifo) {
        notes.add(
            &policy,
            "YARN does not start with fifo for the default; here it orders each leaf's jobs",
        );
    }
    let fair = file.take_any(&["defaultFairSharePreemptionTimeout", "fairSharePreemptionTimeout"]);
    let above = Above {
        submitters: None,
        policy: None,
        min_timeout: notes.take(file, "defaultMinSharePreemptionTimeout", SECONDS),
        fair_timeout: notes.read(&fair, SECONDS),
        threshold: notes.take(file, "defaultFairSharePreemptionThreshold", NUMBER),
    };

    let mut entry = Entry { queue: Some("".into()), ..file.about("queue") };
    for mut queue in file.take_all(is_queue) {
        if queue.get("name").is_some_and(|name| name.text.trim().eq_ignore_ascii_case("root")) {
            queue.take("name");
            entry.children.append(&mut queue.children);
        } else {
            entry.children.push(queue);
        }
    }
    if let Some(running) = running
        && defaults.max_running_jobs.is_some()
        && entry.get("maxRunningApps").is_none()
    {
        notes.add(&running, NOT_FOR_THE_ROOT);
    }
    for own in entry.take_all(|key| key == "minResources") {
        notes.add(&own, "the root has the whole cluster, so this is left out");
    }
    entry.take("weight");
    let place = entry.get("maxResources").cloned().or(usual_max);
    let mut root = read(entry, &above, &defaults, names, notes)?;
    if let (Some(max), Some(place)) = (root.max.take().or(defaults.max), place) {
        let place = Entry { queue: Some("".into()), ..place };
        notes.add(
            &place,
            "was the root's max, and so bounded all queues together; here it bounds each queue \
                under the root, and not their sum",
        );
        for queue in root.queues.iter_mut().chain(root.template.as_mut().map(Arc::make_mut)) {
            queue.max = Some(tighter(queue.max.take(), &max));
            fit_guarantee(queue, &place.about("minResources"), notes);
        }
    }
    Ok(root)
}

fn tighter(own: Option<Quota>, above: &Quota) -> Quota {
    let Some(own) = own else { return above.clone() };
    if let (Quota::All(own), Quota::All(above)) = (&own, above) {
        return Quota::All(*own.min(above));
    }
    let portions = own.resources().chain(above.resources()).filter_map(|resource| {
        let (own, above) = (own.portion(resource), above.portion(resource));
        let both = own.zip(above).and_then(|(own, above)| lesser(own, above));
        Some((resource.to_owned(), both.or(own).or(above)?))
    });
    Quota::Each(portions.collect())
}

fn read(
    mut entry: Entry,
    above: &Above,
    defaults: &Defaults,
    names: &mut Names,
    notes: &mut Notes,
) -> Result<QueueConfig, Fault> {
    let mut children = named(entry.take_all(is_queue))?;
    let is_root = entry.path().is_empty();
    let is_marked = entry.take_text("type").is_some_and(|kind| kind.eq_ignore_ascii_case("parent"));
    let is_parent = is_root || is_marked || !children.is_empty();

    let mut queue = QueueConfig {
        max: take_max(&mut entry, "maxResources", notes),
        max_running_jobs: notes.take(&mut entry, "maxRunningApps", COUNT),
        preemption_exempt: notes.take(&mut entry, "allowPreemptionFrom", FLAG) == Some(false),
        ..QueueConfig::default()
    };
    if !is_root {
        queue.max = queue.max.or_else(|| defaults.max.clone());
        queue.max_running_jobs = queue.max_running_jobs.or(defaults.max_running_jobs);
    }
    if let Some(written) = entry.take("minResources") {
        minimum::set(&mut queue, &written, above.policy == Some(Policy::Fair), notes);
    }
    if let Some(written) = entry.take("weight") {
        queue.weight = weights::read(&written, notes);
    }
    let acls = [entry.take("aclSubmitApps"), entry.take("aclAdministerApps")];
    grant_acls(&mut queue, above.submitters.as_ref(), acls, notes);
    let written = entry.take_any(&["schedulingPolicy", "schedulingMode"]);
    let policy = notes.read(&written, POLICY).unwrap_or(defaults.policy);
    let below = Above {
        policy: Some(policy),
        submitters: queue.submitters.clone(),
        min_timeout: notes
            .take(&mut entry, "minSharePreemptionTimeout", SECONDS)
            .or(above.min_timeout),
        fair_timeout: notes
            .take(&mut entry, "fairSharePreemptionTimeout", SECONDS)
            .or(above.fair_timeout),
        threshold: notes
            .take(&mut entry, "fairSharePreemptionThreshold", NUMBER)
            .or(above.threshold),
    };
    set_preemption(&mut queue, &below, &entry, notes);

    match (policy, written) {
        (Policy::Fair, _) => notes.general("the policy `fair`", MEMORY_ONLY),
        (Policy::Fifo, Some(written)) if is_parent => {
            let effect = "fifo orders a leaf's jobs, and YARN makes no parent with it; here its \
                children share by weight";
            notes.add(&written, effect);
        }
        (Policy::Drf, written) if above.policy == Some(Policy::Fair) => {
            let effect = "YARN does not make a queue with `drf` under a parent with `fair`, and \
                refused its jobs; here it exists";
            notes.add(&written.unwrap_or_else(|| entry.about("schedulingPolicy")), effect);
        }
        _ => {}
    }
    let order_of = |policy| if policy == Policy::Fifo { Order::Fifo } else { Order::Fair };
    if is_parent {
        let max = take_max(&mut entry, "maxChildResources", notes);
        queue.template = Some(Arc::new(QueueConfig {
            order: order_of(defaults.policy),
            max: max.or_else(|| defaults.max.clone()),
            max_running_jobs: defaults.max_running_jobs,
            ..QueueConfig::default()
        }));
    } else {
        queue.order = order_of(policy);
    }
    notes.rest(&mut entry, EFFECTS);

    names.give(&entry, &mut children, notes)?;
    for (name, child) in children {
        queue.queues.push(QueueConfig { name, ..read(child, &below, defaults, names, notes)? });
    }
    if !is_root && queue.guaranteed.is_none() {
        confine_minimums(&mut queue, &entry, notes);
    }
    Ok(queue)
}

/// In YARN a child's minimum counts only within its parent's share, while here a parent has the sum
/// of its children's guarantees. Without that sum, though, a child could not evict beyond it.
fn confine_minimums(parent: &mut QueueConfig, entry: &Entry, notes: &mut Notes) {
    fn any_below(queue: &QueueConfig, test: fn(&QueueConfig) -> bool) -> bool {
        queue.queues.iter().any(|child| test(child) || any_below(child, test))
    }
    let evicts_for_it = |queue: &QueueConfig| {
        queue.guaranteed.as_ref().is_some_and(names_any)
            && queue.preempt_for == Some(vec![PreemptFor::Guarantee])
    };
    if any_below(parent, evicts_for_it) {
        let effect = "has none of its own, and is given its children's sum so that they can evict \
            for theirs; in YARN they got no more than its weighted share";
        notes.add(&entry.about("minResources"), effect);
    } else if parent.queues.iter().any(|child| child.guaranteed.as_ref().is_some_and(names_any)) {
        parent.guaranteed = Some(Quota::Each(BTreeMap::new()));
    }
}

fn names_any(quota: &Quota) -> bool {
    *quota != Quota::Each(BTreeMap::new())
}

/// A queue that is declared twice has the elements of both.
fn named(entries: Vec<Entry>) -> Result<Vec<(String, Entry)>, Fault> {
    let (mut places, mut queues) = (BTreeMap::new(), Vec::<(String, Entry)>::new());
    for mut entry in entries {
        let name = entry.take_text("name").ok_or_else(|| entry.fault("this queue has no name"))?;
        let place = *places.entry(name.clone()).or_insert(queues.len());
        match queues.get_mut(place) {
            Some((_, first)) => first.children.append(&mut entry.children),
            None => queues.push((name, entry)),
        }
    }
    Ok(queues)
}

fn set_preemption(queue: &mut QueueConfig, own: &Above, entry: &Entry, notes: &mut Notes) {
    let finite = |timeout: Option<u64>| timeout.filter(|seconds| *seconds < NEVER_SECONDS);
    let threshold = own.threshold.unwrap_or(0.5);
    let (min, fair) =
        (finite(own.min_timeout), finite(own.fair_timeout).filter(|_| threshold > 0.0));
    let reasons = [min.map(|_| PreemptFor::Guarantee), fair.map(|_| PreemptFor::FairShare)];
    queue.preempt_for = Some(reasons.into_iter().flatten().collect());
    let first = min.filter(|_| queue.guaranteed.is_some()).into_iter().chain(fair).min();
    queue.preemption_delay = first.or(min).map(Span::from_seconds);
    if min.or(fair).is_some() {
        let effect = "counted only if yarn-site.xml turned preemption on, and the cluster was \
            busy enough; here they always do";
        notes.general("preemption timeouts", effect);
    }
    if fair.is_some() && threshold < 1.0 {
        let effect = "a queue may evict as soon as it is below its fair share, not only below a \
            part of it";
        notes.general("fairSharePreemptionThreshold", effect);
    }
    if queue.guaranteed.is_some() && min.zip(fair).is_some_and(|(min, fair)| min != fair) {
        let effect = "a queue has one delay for both reasons, and takes the shorter";
        notes.add(&entry.about("preemption timeouts"), effect);
    }
}
