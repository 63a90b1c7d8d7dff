//! Chooses a job's queue, by the placement rules.

use std::borrow::Cow;

use allot_model::{
    Applicant, DEFAULT, Invalid, MAX_QUEUES, Obstacle, QueueConfig, check_queue_path, nearest,
    queue_path,
};

use super::admit::advice;
use crate::state::QueueKey;
use crate::state::State;
use crate::state::queues::{Origin, Queue};
use crate::{OwnQuotas, Rejection, Submission};

/// A leaf that takes the job. It need not exist yet.
pub(crate) struct Destination<'a> {
    pub(crate) path: Cow<'a, str>,
    pub(super) config: Cow<'a, QueueConfig>,
    /// The nearest configured queue above it.
    pub(super) above: QueueKey,
}

pub(super) fn choose_queue<'a>(
    state: &'a State,
    submission: Submission<'a>,
) -> Result<Destination<'a>, Rejection> {
    if state.queues.config().placement_rules.is_empty() {
        let path = queue_path(submission.spec.queue.as_deref().unwrap_or(DEFAULT));
        destination(state, path.into(), false, submission)
            .map_err(|error| add_advice(state, error, path, submission))
    } else {
        follow_rules(state, submission)
    }
}

fn follow_rules<'a>(
    state: &'a State,
    submission: Submission<'a>,
) -> Result<Destination<'a>, Rejection> {
    let Submission { user, groups, spec, .. } = submission;
    let leaf = spec.queue.as_ref().and_then(|name| state.queues.leaf_named(name));
    let requested_leaf = leaf.map(|leaf| &*state.queues[leaf].path);
    let applicant = Applicant { user, groups, spec, requested_leaf };
    let (mut first_miss, mut is_rejected) = (None, false);
    for rule in
        state.queues.config().placement_rules.iter().filter(|rule| rule.applies_to(applicant))
    {
        let Some(pattern) = &rule.queue else {
            is_rejected = true;
            break;
        };
        for path in pattern.paths(applicant) {
            let above = state.queues[state.queues.configured_above(&path)].name();
            let create = rule.may_create(&path, above);
            let error = match destination(state, path.clone().into(), create, submission) {
                Ok(destination) => return Ok(destination),
                Err(error) => error,
            };
            if obstacle(state, &path, &error).is_some_and(|own| rule.reject_if.contains(&own)) {
                return Err(add_advice(state, error, &path, submission));
            }
            first_miss = first_miss.or(Some((error, path)));
        }
    }
    Err(match (first_miss, is_rejected) {
        (Some((error, path)), _) => add_advice(state, error, &path, submission),
        (None, true) => {
            let message = format!("a placement rule rejects this job of {user}");
            Rejection::Forbidden(Invalid::new(message).at("queue"))
        }
        (None, false) if spec.queue.is_none() => {
            refusal("the job names no queue, and no placement rule gives it one".to_owned())
        }
        (None, false) => refusal(format!("no placement rule applies to this job of {user}")),
    })
}

fn obstacle(state: &State, path: &str, error: &Rejection) -> Option<Obstacle> {
    let is_parent =
        state.queues.by_path().get(path).is_some_and(|key| state.queues[*key].is_parent);
    match error {
        Rejection::Forbidden(_) => Some(Obstacle::Closed),
        _ if is_parent || path == "root" => Some(Obstacle::Parent),
        _ => None,
    }
}

fn destination<'a>(
    state: &'a State,
    path: Cow<'a, str>,
    create: bool,
    submission: Submission<'_>,
) -> Result<Destination<'a>, Rejection> {
    let known = state.queues.by_path().get(&*path).map(|key| &state.queues[*key]);
    let (config, above) = match known {
        Some(queue) if queue.is_parent => {
            let message = format!("queue `{path}` has queues under it, and jobs go to leaves");
            return Err(refusal(message));
        }
        Some(queue @ Queue { origin: Origin::Configured, parent: Some(parent), .. }) => {
            (Cow::Borrowed(&queue.config), *parent)
        }
        _ if create => {
            let above = room_for_queue(state, &path, known.is_some())?;
            let none = OwnQuotas::default();
            let own = submission.quotas.or(known.map(|queue| &queue.own_quotas));
            (Cow::Owned(state.queues.settings_on_demand(above, own.unwrap_or(&none))), above)
        }
        _ if path == DEFAULT && submission.spec.queue.is_none() => {
            return Err(refusal("the job names no queue, and there is no `default`".to_owned()));
        }
        Some(_) => {
            let message = "is not in the configuration, and takes no new jobs";
            return Err(refusal(format!("queue `{path}` {message}")));
        }
        None => return Err(refusal(format!("unknown queue `{path}`"))),
    };
    let Submission { user, groups, is_admin, .. } = submission;
    let is_open = config.submitters.as_ref().is_none_or(|people| people.include(user, groups));
    if !is_open && !is_admin && !config.admins.include(user, groups) {
        let message = format!("{user} is not among the submitters of `{path}`");
        return Err(Rejection::Forbidden(Invalid::new(message).at("queue")));
    }
    Ok(Destination { path, config, above })
}

/// The configured queue beneath which `path` can be made.
fn room_for_queue(state: &State, path: &str, exists: bool) -> Result<QueueKey, Rejection> {
    check_queue_path(path).map_err(|error| error.at("queue"))?;
    let above = state.queues.configured_above(path);
    if !state.queues[above].is_parent {
        let leaf = &state.queues[above].path;
        Err(refusal(format!("queue `{path}` cannot be made, since `{leaf}` is a leaf")))
    } else if !exists && state.queues.by_path().len() >= MAX_QUEUES {
        Err(refusal(format!("queue `{path}` cannot be made: there are {MAX_QUEUES} already")))
    } else {
        Ok(above)
    }
}

fn add_advice(
    state: &State,
    error: Rejection,
    path: &str,
    submission: Submission<'_>,
) -> Rejection {
    let Rejection::Invalid(mut invalid) = error else { return error };
    let queues = state.queues.by_path().values().map(|key| &state.queues[*key]);
    let leaves = queues.filter(|queue| queue.origin == Origin::Configured && !queue.is_parent);
    let leaves: Vec<_> = leaves.map(|queue| &*queue.path).collect();
    let same_last_part = leaves.iter().find(|leaf| leaf.rsplit('.').next() == Some(path));
    let likely = same_last_part.copied().or_else(|| nearest(path, leaves.iter().copied()));
    if !leaves.is_empty() {
        let advice = advice(likely.filter(|_| submission.spec.queue.is_some()), &leaves);
        invalid.message = format!("{}; {advice}", invalid.message);
    }
    invalid.into()
}

pub(super) fn refusal(message: String) -> Rejection {
    Invalid::new(message).at("queue").into()
}
