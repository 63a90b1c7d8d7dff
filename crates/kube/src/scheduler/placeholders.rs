//! Pods that stand for the members of a waiting gang that do not exist yet, since autoscalers add
//! nodes only for pods.
//!
//! They lie in allot's own namespace and name a scheduler that there is not. So none ever runs, takes
//! room or counts toward a tenant's quota.

mod manifest;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use allot_model::{JobId, Name};
use http::Method;
use serde_json::{Value, json};

use super::Scheduler;
use super::report::UNSCHEDULABLE;
use crate::object::{Change, Pod};
use crate::write::Subject;

const MAX_PER_GANG: usize = 1000;
const MAX_IN_ALL: usize = 10_000;

/// Each is known by its name.
#[derive(Default)]
pub(super) struct Placeholders {
    /// Exactly the placeholders that `by_job` lists, each with a manifest that lacks its name.
    wanted: BTreeMap<Name, Arc<Value>>,
    by_job: BTreeMap<JobId, Vec<Name>>,
    seen: BTreeMap<Name, Seen>,
}

struct Seen {
    uid: Name,
    is_unschedulable: bool,
    is_deleted: bool,
}

impl Scheduler {
    /// Call this for a job that asks for nodes.
    pub(super) fn want_placeholders(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        if !self.settings.makes_placeholders || job.gang.is_none() {
            return;
        }
        let had = self.placeholders.by_job.get(&id).map_or(0, Vec::len);
        let room =
            MAX_PER_GANG.min((MAX_IN_ALL + had).saturating_sub(self.placeholders.wanted.len()));
        let mut missing = Vec::from_iter(job.groups.iter().map(|group| group.count));
        for (_, group) in &job.waiting {
            missing[*group] -= 1;
        }
        let mut wanted = Vec::new();
        for (index, group) in job.groups.iter().enumerate().filter(|(at, _)| missing[*at] > 0) {
            let constraints = &group.class_ref.profile.constraints;
            if constraints.devices.is_some() {
                // A pod of allot's own namespace cannot name the tenant's resource claims.
                continue;
            }
            // A new leader finds the same names, and so keeps the pods.
            let kind = (&job.gang, &job.route.partition, index, &group.request, constraints);
            let kind =
                format!("{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(kind));
            let manifest = Arc::new(manifest::of(&self.settings, job, group, &kind));
            let names = (0..missing[index]).map(|number| format!("placeholder-{kind}-{number}"));
            let names = names.take(room - wanted.len());
            wanted.extend(names.map(|name| (Name::from(name), manifest.clone())));
        }
        let names = Vec::from_iter(wanted.iter().map(|(name, _)| name.clone()));
        if self.placeholders.by_job.get(&id).map_or(names.is_empty(), |known| *known == names) {
            return;
        }
        self.drop_placeholders(id);
        for name in &names {
            self.errands.review(Subject::Placeholder(name.clone()));
        }
        self.placeholders.wanted.extend(wanted);
        self.placeholders.by_job.insert(id, names);
    }

    pub(super) fn drop_placeholders(&mut self, id: JobId) {
        for name in self.placeholders.by_job.remove(&id).unwrap_or_default() {
            self.placeholders.wanted.remove(&name);
            self.errands.review(Subject::Placeholder(name));
        }
    }

    pub(super) fn hear_of_placeholders(&mut self, change: &Change<Pod>) {
        match change {
            Change::Put(pod) => self.note_if_placeholder(pod, true),
            Change::Gone(pod) => self.note_if_placeholder(pod, false),
            Change::All(pods) => {
                for name in std::mem::take(&mut self.placeholders.seen).into_keys() {
                    self.errands.review(Subject::Placeholder(name));
                }
                for pod in pods {
                    self.note_if_placeholder(pod, true);
                }
            }
        }
    }

    fn note_if_placeholder(&mut self, pod: &Pod, is_there: bool) {
        let (meta, settings) = (&pod.metadata, &self.settings);
        if *meta.namespace != settings.namespace
            || *pod.scheduler != manifest::scheduler_name(settings)
        {
            return;
        }
        self.errands.review(Subject::Placeholder(meta.name.clone()));
        if is_there {
            let seen = Seen {
                uid: meta.uid.clone(),
                is_unschedulable: pod
                    .condition
                    .as_ref()
                    .is_some_and(|it| &*it.reason == UNSCHEDULABLE),
                is_deleted: meta.is_deleted(),
            };
            self.placeholders.seen.insert(meta.name.clone(), seen);
        } else {
            self.placeholders.seen.remove(&meta.name);
        }
    }

    /// Also with `makes_placeholders` off, it deletes those of an earlier leader.
    pub(super) fn toward_placeholder(&mut self, name: &Name) -> Option<(Method, String, Value)> {
        let pods = format!("/api/v1/namespaces/{}/pods", self.settings.namespace);
        match (self.placeholders.wanted.get(name), self.placeholders.seen.get(name)) {
            (None, None)
            | (_, Some(Seen { is_deleted: true, .. }))
            | (Some(_), Some(Seen { is_unschedulable: true, .. })) => None,
            (Some(manifest), None) => {
                let mut pod = Value::clone(manifest);
                pod["metadata"]["name"] = json!(name);
                Some((Method::POST, pods, pod))
            }
            // A pod cannot be made with a status.
            (Some(_), Some(_)) => {
                let condition = json!({
                    "type": "PodScheduled",
                    "status": "False",
                    "reason": UNSCHEDULABLE,
                    "message": "it asks for a node for a pod that does not exist yet",
                });
                let status = json!({"status": {"conditions": [condition]}});
                Some((Method::PATCH, format!("{pods}/{name}/status"), status))
            }
            (None, Some(Seen { uid, .. })) => {
                let options = json!({"preconditions": {"uid": uid}});
                let request = (Method::DELETE, format!("{pods}/{name}"), options);
                self.may_undo(Subject::Placeholder(name.clone())).then_some(request)
            }
        }
    }
}
