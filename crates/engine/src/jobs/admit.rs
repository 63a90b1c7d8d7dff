//! Accepts or rejects a submission.

use std::borrow::Cow;
use std::collections::BTreeSet;

use allot_model::{DEFAULT, Invalid, JobSpec, MAX_TASKS, Name, Portion, Span, Time, nearest};
use thin_vec::ThinVec;

use super::route::{Destination, choose_queue, refusal};
use super::terms::{Terms, check_priority, resources_in, time_limit_in};
use crate::order::handicap;
use crate::state::State;
use crate::state::job::{Job, Owner, Phase};
use crate::state::queues::allows;
use crate::state::shape::{Request, Shape};
use crate::state::tasks::Tasks;
use crate::state::{AccountKey, PartitionKey};
use crate::{Rejection, Route, Submission};

/// How many names an error lists when none is a likely match.
const LISTED: usize = 10;

pub(super) fn advice(likely: Option<&str>, known: &[&str]) -> String {
    match likely {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.len() > LISTED => {
            format!("choose one of {}, ...", known[..LISTED].join(", "))
        }
        None => format!("choose one of {}", known.join(", ")),
    }
}

pub(crate) struct Admission<'a> {
    pub(super) queue: Destination<'a>,
    pub(super) partition: PartitionKey,
    pub(super) shape: Shape,
    pub(crate) terms: Terms,
}

pub(crate) fn admit_new<'a>(
    state: &'a State,
    submission: Submission<'a>,
) -> Result<Admission<'a>, Rejection> {
    check_new(state, submission)?;
    admit(state, submission)
}

pub(super) fn admit<'a>(
    state: &'a State,
    submission: Submission<'a>,
) -> Result<Admission<'a>, Rejection> {
    let spec = submission.spec;
    let queue = choose_queue(state, submission)?;
    if queue.config.stopped {
        let path = queue.path;
        return Err(refusal(format!("queue `{path}` is stopped, and takes no new jobs")));
    }
    let partition = partition_for(state, spec, &queue).map_err(|error| error.at("partition"))?;
    if !spec.preemptible && queue.config.allow_non_preemptible.is_refused() {
        let message = format!("queue `{}` does not have `allow_non_preemptible`", queue.path);
        return Err(Invalid::new(message).at("preemptible").into());
    }
    let named = (&*queue.path, &*queue.config);
    check_priority(named, spec.priority, submission.requester())?;
    let time_limit = time_limit_in(named, spec.time_limit)?;
    let mut shape = Shape { time_limit, ..Shape::of(submission, &state.words) };
    let resources = resources_in(state, (&queue.config, partition), submission, &shape);
    let terms = Terms { time_limit, resources };
    if !terms.resources.is_empty() {
        shape = Shape::of(Submission { spec: &terms.applied_to(spec), ..submission }, &state.words);
    }
    check_max(state, &shape, &queue, partition).map_err(|error| error.at("resources"))?;
    Ok(Admission { queue, partition, shape, terms })
}

pub(crate) fn find_route(state: &State, submission: Submission<'_>) -> Result<Route, Rejection> {
    let (spec, queue) = (submission.spec, choose_queue(state, submission)?);
    let partition = partition_for(state, spec, &queue).map_err(|error| error.at("partition"))?;
    Ok(Route {
        queue: Name::from(&*queue.path),
        partition: state.nodes.partition(partition).name.clone(),
        is_on_demand: matches!(queue.config, Cow::Owned(_)),
        allows_non_preemptible: !queue.config.allow_non_preemptible.is_refused(),
        time_limit: time_limit_in((&queue.path, &queue.config), spec.time_limit)
            .unwrap_or(spec.time_limit),
    })
}

/// What a job has to meet under any configuration.
pub(super) fn check_new(state: &State, submission: Submission<'_>) -> Result<(), Invalid> {
    let classes = submission.classes.len();
    // A check may have to tell apart tasks that no user would, such as each by its own volume.
    submission.spec.validate_with_groups(classes)?;
    if state.jobs.key_of(submission.id).is_some() {
        Err(Invalid::new(format!("there is already a job {}", submission.id)))
    } else if classes > 0 && classes != submission.spec.demands().count() {
        Err(Invalid::new("a job has a class for each group, or none"))
    } else {
        Ok(())
    }
}

fn partition_for(
    state: &State,
    spec: &JobSpec,
    queue: &Destination<'_>,
) -> Result<PartitionKey, Invalid> {
    let name = spec.partition.as_ref().or(queue.config.default_partition.as_ref());
    let name = name.map_or(DEFAULT, String::as_str);
    let Some(key) =
        state.nodes.partition_named(name).filter(|key| state.nodes.partition(*key).exists())
    else {
        let known = state.nodes.partitions().filter(|(_, partition)| partition.exists());
        let known: Vec<_> = known.map(|(_, partition)| &*partition.name).collect();
        let advice = advice(nearest(name, known.iter().copied()), &known);
        return Err(Invalid::new(format!("unknown partition `{name}`; {advice}")));
    };
    if !allows(&queue.config, name) {
        let allowed = queue.config.allowed_partitions.as_deref().unwrap_or_default().join(", ");
        let path = &queue.path;
        let message = format!("queue `{path}` may not use `{name}`; it may use [{allowed}]");
        return Err(Invalid::new(message));
    }
    Ok(key)
}

/// Only an amount rejects a job. A percentage grows with the cluster.
fn check_max(
    state: &State,
    shape: &Shape,
    leaf: &Destination<'_>,
    at: PartitionKey,
) -> Result<(), Invalid> {
    let above = std::iter::successors(Some(&state.queues[leaf.above]), |queue| {
        queue.parent.map(|parent| &state.queues[parent])
    });
    let above = above.map(|queue| (&*queue.path, &queue.config));
    for (path, config) in [(&*leaf.path, &*leaf.config)].into_iter().chain(above) {
        let own = config.partitions.get(&*state.nodes.partition(at).name);
        let Some(max) = own.and_then(|own| own.max.as_ref()).or(config.max.as_ref()) else {
            continue;
        };
        let (what, totals) = match &shape.gang {
            Some(sizes) => {
                ("the gang", vec![Request::new(shape, sizes.iter().copied().enumerate()).total])
            }
            None => ("one task", shape.asks.to_vec()),
        };
        for (resource, asked) in totals.iter().flat_map(|total| total.iter()) {
            if let Some(Portion::Amount(most)) = max.portion(resource.name())
                && asked.unsigned_abs() > most
            {
                let (asked, most) = (resource.describe(asked), resource.describe(most as i64));
                let message =
                    format!("{what} needs {asked}, and queue `{path}` has a max of {most}");
                return Err(Invalid::new(message));
            }
        }
    }
    Ok(())
}

pub(super) fn new_job(
    state: &mut State,
    submission: Submission<'_>,
    account: AccountKey,
    shape: Shape,
) -> Job {
    let (spec, mut first) = (submission.spec, 0);
    let listed = submission.only.or(spec.indexes.as_ref());
    let groups = spec.demands().map(|(count, _)| {
        let numbers = first..first + count;
        first = numbers.end;
        match listed {
            None => Tasks::new(numbers),
            Some(all) if spec.groups.is_empty() => Tasks::listed(all.clone(), MAX_TASKS),
            Some(all) => Tasks::listed(all.within(numbers), first),
        }
    });
    let mut after = ThinVec::from(submission.after);
    after.sort_unstable();
    after.dedup();
    let job = Job {
        id: submission.id,
        shape: state.jobs.share_shape(shape),
        owner: state.jobs.share_owner(Owner {
            user: Name::from(submission.user),
            groups: BTreeSet::from_iter(submission.groups).into_iter().cloned().collect(),
            application: submission.application.map(Name::from),
        }),
        account,
        priority: spec.priority,
        arrival: 0,
        since: state.now,
        retries: spec.retries,
        first_only: spec.first_only,
        is_held: spec.held,
        is_listed: listed.is_some(),
        max_running: spec.max_running.unwrap_or(u32::MAX),
        not_before: if submission.not_before > state.now {
            submission.not_before
        } else {
            Time::ZERO
        },
        phase: Phase::Fresh,
        after,
        groups: groups.collect(),
        succeeded: 0,
        failed: 0,
        rests_until: Time::ZERO,
        handicap: Span::ZERO,
        lost_trial: Span::ZERO,
        forces_from: submission.forces_from,
        ousted: false,
        failed_on: Default::default(),
    };
    Job { handicap: handicap(state, &job), ..job }
}
