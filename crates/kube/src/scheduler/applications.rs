//! YuniKorn's applications: pods with one id count as one job, and go where the first of them goes.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use allot_model::{Name, Time};

use super::Scheduler;
use super::job_header::Choice;
use super::pods::State;
use crate::names::PodId;
use crate::object::{Meta, Pod, key};

/// It makes pods count as one job, and leaves each its own queue.
const APPLICATION: &str = "allot/application";
/// The first may also be an annotation.
pub(super) const ID_KEYS: [&str; 3] =
    ["yunikorn.apache.org/app-id", "applicationId", "spark-app-selector"];
/// An id that ends so is one pod's alone.
const UNIQUE: &str = "-uniqueautogen";
const YUNIKORN: &str = "yunikorn";
const YUNIKORN_KEYS: &str = "yunikorn.apache.org/";

/// Those that have a shared id, by `NAMESPACE/ID`.
#[derive(Default)]
pub(super) struct Applications {
    all: HashMap<Name, Application>,
    /// Their first pod may have changed, or they may be empty.
    changed: BTreeSet<Name>,
    has_yunikorns_config: bool,
}

#[derive(Default)]
struct Application {
    members: BTreeSet<Seniority>,
    /// That of the first member.
    choice: Choice,
}

/// Times of creation are whole seconds. Within one, a pod that another pod has made comes later.
type Seniority = (Option<Time>, bool, PodId);

impl Applications {
    pub(super) fn add(&mut self, id: PodId, pod: &Meta) {
        if let Some(name) = shared_name(pod) {
            self.all.entry(name.clone()).or_default().members.insert(seniority(id, pod));
            self.changed.insert(name);
        }
    }

    pub(super) fn remove(&mut self, id: PodId, pod: &Meta) {
        if let Some(name) = shared_name(pod)
            && let Some(application) = self.all.get_mut(&name)
        {
            application.members.remove(&seniority(id, pod));
            self.changed.insert(name);
        }
    }

    /// What the first pod of this pod's application has chosen.
    pub(super) fn choice_for(&self, pod: &Meta) -> Option<&Choice> {
        Some(&self.all.get(&shared_name(pod)?)?.choice)
    }
}

impl Scheduler {
    /// Submits the waiting pods of an application again if its first pod now chooses otherwise.
    pub(super) fn attend_to_applications(&mut self) {
        for name in std::mem::take(&mut self.applications.changed) {
            let Some(application) = self.applications.all.get_mut(&name) else { continue };
            let Some((.., first)) = application.members.first() else {
                self.applications.all.remove(&name);
                continue;
            };
            let choice = Choice::of(&self.pods[first].pod.metadata);
            if choice != application.choice {
                application.choice = choice;
                let members = Vec::from_iter(application.members.iter().map(|(.., id)| *id));
                self.reroute(members);
            }
        }
    }

    /// Lets those of the pods that have no seat find their queue anew.
    pub(super) fn reroute(&mut self, pods: Vec<PodId>) {
        for id in pods {
            if matches!(self.pods[&id].state, State::Waiting(_) | State::Blocked(_)) {
                self.release(id);
            }
        }
    }

    /// Pods that run already go on counting as they did, until the next leader.
    pub(super) fn count_as_yunikorn(&mut self, has_its_config: bool) {
        let had = std::mem::replace(&mut self.applications.has_yunikorns_config, has_its_config);
        if had != has_its_config {
            self.resubmit(|pod| application(&pod.metadata).is_none());
        }
    }

    /// The name under which a pod counts toward `max_running_jobs`. Absent: it counts by itself.
    pub(super) fn counts_as(&self, pod: &Pod, namespace: &Meta) -> Option<String> {
        let meta = &pod.metadata;
        match application(meta) {
            Some(id) => Some(format!("{}/{id}", meta.namespace)),
            None if self.is_meant_for_yunikorn(pod, namespace) => {
                Some(format!("{0}/yunikorn-{0}-autogen", meta.namespace))
            }
            None => None,
        }
    }

    fn is_meant_for_yunikorn(&self, pod: &Pod, namespace: &Meta) -> bool {
        let has_key = |meta: &Meta| {
            let mut keys = meta.labels.keys().chain(meta.annotations.keys());
            keys.any(|key| key.starts_with(YUNIKORN_KEYS))
        };
        self.applications.has_yunikorns_config
            || &*pod.scheduler == YUNIKORN
            || has_key(&pod.metadata)
            || has_key(namespace)
    }
}

/// The id of a pod's application within its namespace.
pub(super) fn application(pod: &Meta) -> Option<Cow<'_, str>> {
    let id = pod.label_or_annotation(APPLICATION).or_else(|| yunikorn_id(pod))?;
    Some(id.strip_suffix(UNIQUE).map_or(id.into(), |stem| format!("{stem}-{}", pod.uid).into()))
}

fn yunikorn_id(pod: &Meta) -> Option<&str> {
    let [canonical, older @ ..] = ID_KEYS;
    pod.label_or_annotation(canonical).or_else(|| older.iter().find_map(|key| pod.label(key)))
}

fn shared_name(pod: &Meta) -> Option<Name> {
    yunikorn_id(pod).filter(|id| !id.ends_with(UNIQUE)).map(|id| key(&pod.namespace, id))
}

fn seniority(id: PodId, pod: &Meta) -> Seniority {
    let is_made_by_pod = pod.controller.as_ref().is_some_and(|owner| &*owner.kind == "Pod");
    (pod.creation_timestamp, is_made_by_pod, id)
}
