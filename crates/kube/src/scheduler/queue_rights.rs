//! Which queues a namespace may use, and which of them has its quotas.

use allot_engine::{OwnQuotas, Route, Submission};
use allot_model::{JobId, JobSpec, Name, Portion, Quota, queue_path};
use serde_json::{from_value, json};

use super::Scheduler;
use super::job_header::{PARENT_QUEUE, list, unreadable};
use crate::object::{Meta, Quantities, to_resources};

const QUEUES: &str = "allot/queues";
const MAX: &str = "yunikorn.apache.org/namespace.quota";
const MAX_OF_ONE: &str = "yunikorn.apache.org/namespace.max.";
const GUARANTEED: &str = "yunikorn.apache.org/namespace.guaranteed";
const MAX_APPLICATIONS: &str = "yunikorn.apache.org/namespace.maxApps";

impl Scheduler {
    /// Gives the namespace's quotas if the queue is made on demand under its name.
    pub(super) fn right_to_queue(
        &self,
        namespace: &Meta,
        spec: &JobSpec,
        route: &Route,
    ) -> Result<Option<OwnQuotas>, String> {
        let (queue, name) = (&*route.queue, &*namespace.name);
        let is_under = |allowed: &str| {
            let rest = queue.strip_prefix(queue_path(allowed));
            allowed == "root" || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        if namespace.annotations.contains_key(QUEUES) && !list(namespace, QUEUES).any(is_under) {
            return Err(format!("queue `{queue}` is not in {QUEUES} of namespace {name}"));
        }
        let has_quotas = |owner: &str| {
            self.namespace(owner).is_some_and(|owner| quotas(&owner) != Ok(OwnQuotas::default()))
        };
        let mut parts = if route.is_on_demand { self.parts_on_demand(queue) } else { Vec::new() };
        let leaf = parts.pop();
        // Only a leaf has quotas of its own, so not even their owner may make a queue beneath it.
        if let Some(owner) = parts.into_iter().find(|part| has_quotas(part)) {
            return Err(format!("queue `{queue}` would lie beneath that of namespace {owner}"));
        }
        match leaf {
            Some(leaf) if leaf == name => {
                let mut own = quotas(namespace)?;
                // A second queue of that name must not double the guarantee.
                if own.guaranteed.is_some()
                    && self.home_queue(namespace, spec).as_deref() != Some(queue)
                {
                    own.guaranteed = None;
                }
                Ok(Some(own))
            }
            Some(leaf) if has_quotas(leaf) => {
                Err(format!("queue `{queue}` belongs to namespace {leaf}"))
            }
            _ => Ok(None),
        }
    }

    /// The parts of a path that come after those that the configuration lists.
    fn parts_on_demand<'a>(&self, path: &'a str) -> Vec<&'a str> {
        let mut listed = &self.config.queues;
        let is_listed = |part: &&str| {
            let queue = listed.iter().find(|queue| *queue.name == **part);
            if let Some(queue) = queue {
                listed = &queue.queues;
            }
            queue.is_some()
        };
        path.split('.').skip_while(is_listed).collect()
    }

    /// The one queue that has the namespace's guarantee. No pod has a say in which that is.
    fn home_queue(&self, namespace: &Meta, spec: &JobSpec) -> Option<Name> {
        let name = &*namespace.name;
        let parent = namespace.annotation(PARENT_QUEUE);
        let named = parent.map_or(name.to_owned(), |parent| format!("{parent}.{name}"));
        // The queue may be open only to the users whom its pods name, so an admin tries too.
        let tries = [false, true].map(|is_admin| [(None, is_admin), (Some(&named), is_admin)]);
        tries.into_iter().flatten().find_map(|(queue, is_admin)| {
            let spec = JobSpec { queue: queue.cloned(), ..spec.clone() };
            let submission = Submission { is_admin, ..Submission::new(JobId(0), name, &spec) };
            let route = self.engine.route(submission).ok()?;
            (route.is_on_demand && route.queue.rsplit('.').next() == Some(name))
                .then_some(route.queue)
        })
    }
}

fn quotas(namespace: &Meta) -> Result<OwnQuotas, String> {
    let read = |key: &str| {
        let amounts = namespace.annotation(key).map(serde_json::from_str::<Quantities>);
        amounts.transpose().map_err(unreadable(key))
    };
    let mut one_by_one = Quantities::new();
    for (key, text) in &namespace.annotations {
        if let Some(resource) = key.strip_prefix(MAX_OF_ONE) {
            one_by_one
                .insert(resource.to_owned(), from_value(json!(text)).map_err(unreadable(key))?);
        }
    }
    let quota = |amounts: Quantities| {
        let amounts = to_resources(&amounts);
        let portions = amounts.iter().map(|(name, n)| (name.to_owned(), Portion::Amount(n)));
        (!amounts.is_empty()).then(|| Quota::Each(portions.collect()))
    };
    let applications = namespace.annotation(MAX_APPLICATIONS).map(str::parse::<u32>).transpose();
    Ok(OwnQuotas {
        guaranteed: read(GUARANTEED)?.and_then(quota),
        max: quota(read(MAX)?.unwrap_or(one_by_one)),
        max_running_jobs: applications.map_err(unreadable(MAX_APPLICATIONS))?.filter(|n| *n > 0),
    })
}
