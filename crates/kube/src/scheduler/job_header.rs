//! Whose a pod is and which queue it goes to, by its labels and its namespace's rights.

use allot_engine::{OwnQuotas, Route, Submission};
use allot_model::{DEFAULT, JobId, JobSpec, Name, People};
use serde::Deserialize;

use super::Scheduler;
use super::applications::ID_KEYS;
use super::gang_shape::VOLCANO_GROUP;
use super::report::{Obstacle, ObstacleReason};
use crate::names::{QUEUE, job_name};
use crate::object::{Meta, Pod};

const PARTITION: &str = "allot/partition";
const USER: &str = "allot/user";
const PREEMPTIBLE: &str = "allot/preemptible";
/// On a namespace: the users and groups that its pods may name.
const USERS: &str = "allot/users";

const YUNIKORN_QUEUE: &str = "yunikorn.apache.org/queue";
const YUNIKORN_USER: &str = "yunikorn.apache.org/user.info";
const YUNIKORN_PREEMPTIBLE: &str = "yunikorn.apache.org/allow-preemption";
pub(super) const PARENT_QUEUE: &str = "yunikorn.apache.org/parentqueue";

/// Volcano's and KAI's.
const OTHER_QUEUES: [&str; 3] =
    ["scheduling.volcano.sh/queue-name", "volcano.sh/queue-name", "kai.scheduler/queue"];
const KUEUE_QUEUE: &str = "kueue.x-k8s.io/queue-name";
const VOLCANO_PREEMPTIBLE: &str = "volcano.sh/preemptable";

/// The keys by which a pod chooses its user, its partition and its queue. Its application has a
/// say in the first and the last.
const CHOICES: [&[&str]; 3] = [
    &[USER, YUNIKORN_USER, ID_KEYS[0], ID_KEYS[1], ID_KEYS[2]],
    &[PARTITION],
    &[
        QUEUE,
        YUNIKORN_QUEUE,
        "queue",
        VOLCANO_GROUP[0],
        VOLCANO_GROUP[1],
        OTHER_QUEUES[0],
        OTHER_QUEUES[1],
        OTHER_QUEUES[2],
    ],
];
/// Where a pod that runs is counted if no queue would take it today.
pub(super) const RECOVERY_QUEUE: &str = "@recovery";

/// All of a submission but its tasks.
pub(super) struct JobHeader {
    pub(super) spec: JobSpec,
    pub(super) identity: Identity,
    pub(super) application: Option<String>,
    may_evict: bool,
    quotas: Option<OwnQuotas>,
    pub(super) route: Route,
}

#[derive(Hash, Deserialize)]
pub(super) struct Identity {
    pub(super) user: Name,
    #[serde(default)]
    groups: Vec<Name>,
}

/// The queue and the user that a pod names.
#[derive(Default, PartialEq)]
pub(super) struct Choice {
    queue: Option<String>,
    user: Option<String>,
    /// YuniKorn's JSON.
    user_info: Option<String>,
}

impl Choice {
    pub(super) fn of(pod: &Meta) -> Self {
        let of_yunikorn = || pod.label_or_annotation(YUNIKORN_QUEUE).or(pod.label("queue"));
        let queue = pod.label_or_annotation(QUEUE).map(str::to_owned);
        Self {
            queue: queue.or_else(|| of_yunikorn().map(str::to_lowercase)),
            user: pod.label_or_annotation(USER).map(str::to_owned),
            user_info: pod.annotation(YUNIKORN_USER).map(str::to_owned),
        }
    }
}

impl JobHeader {
    pub(super) fn submission(&self, id: JobId) -> Submission<'_> {
        Submission {
            application: self.application.as_deref(),
            quotas: self.quotas.as_ref(),
            may_evict: self.may_evict,
            ..self.identity.submission(id, &self.spec)
        }
    }
}

impl Identity {
    fn submission<'a>(&'a self, id: JobId, spec: &'a JobSpec) -> Submission<'a> {
        // A pod is charged what it requests, as its node does.
        Submission {
            groups: &self.groups,
            takes_default_memory: false,
            ..Submission::new(id, &self.user, spec)
        }
    }

    /// The namespace itself, unless the pod names someone whom the namespace may speak for.
    fn of(choice: &Choice, namespace: &Meta) -> Result<Self, String> {
        let named: Self = match (choice.user.as_deref(), &choice.user_info) {
            (Some(user), _) => Self { user: user.into(), groups: Vec::new() },
            (None, Some(text)) => serde_json::from_str(text).map_err(unreadable(YUNIKORN_USER))?,
            (None, None) => Self { user: namespace.name.clone(), groups: Vec::new() },
        };
        // Entries for users and for groups are kept apart, so that a pattern for users vouches for
        // no group.
        let allowed = |of_groups: bool| {
            let entries = list(namespace, USERS).filter(|it| it.starts_with("group:") == of_groups);
            entries.map(str::parse).collect::<Result<_, _>>().map(People).map_err(unreadable(USERS))
        };
        let (users, groups) = (allowed(false)?, allowed(true)?);
        if named.user != namespace.name && !users.include(&named.user, &[]) {
            let (user, namespace) = (named.user, &namespace.name);
            return Err(format!("user {user:?} is not in {USERS} of namespace {namespace}"));
        }
        // An admission webhook lists every group of a user. Only those that are vouched for count.
        let is_allowed = |group: &Name| groups.include("", std::slice::from_ref(group));
        Ok(Self { user: named.user, groups: named.groups.into_iter().filter(is_allowed).collect() })
    }
}

impl Scheduler {
    /// `name` is the pod's or its gang's.
    pub(super) fn job_header(&self, pod: &Pod, name: &str) -> Result<JobHeader, Obstacle> {
        self.try_job_header(pod, name)
            .map_err(|message| Obstacle::new(ObstacleReason::Rejected, message))
    }

    fn try_job_header(&self, pod: &Pod, name: &str) -> Result<JobHeader, String> {
        let meta = &pod.metadata;
        let namespace = self.namespace(&meta.namespace).ok_or("its namespace is not known yet")?;
        let choice = self.choice_of(meta);
        let identity = Identity::of(&choice, &namespace)?;
        let parent = namespace.annotation(PARENT_QUEUE).map(|path| ("namespace.parentqueue", path));
        let tags = [("namespace", &*meta.namespace)].into_iter().chain(parent);
        // A pod that selects a partition's nodes could run nowhere else.
        let selected = pod.constraints.node_selector.get(&self.settings.partition_label);
        let partition = meta.label_or_annotation(PARTITION).or(selected.map(String::as_str));
        let mut spec = JobSpec {
            name: Some(job_name(&meta.namespace, name)),
            queue: choice.queue.or_else(|| other_queue(meta)),
            partition: partition.map(str::to_owned),
            tags: tags.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
            priority: self.priority_of(pod),
            ..JobSpec::default()
        };
        let route_of = |spec: &JobSpec| self.engine.route(identity.submission(JobId(0), spec));
        // Kueue may be running beside allot, with queues of its own that allot need not have.
        if let Some(queue) = meta.label(KUEUE_QUEUE).filter(|_| spec.queue.is_none()) {
            let named = JobSpec { queue: Some(queue.to_owned()), ..spec.clone() };
            if route_of(&named)
                .is_ok_and(|route| self.right_to_queue(&namespace, &named, &route).is_ok())
            {
                spec = named;
            }
        }
        let route = route_of(&spec).map_err(|rejection| rejection.to_string())?;
        spec.preemptible = !(route.allows_non_preemptible && self.opts_out_of_eviction(pod));
        let quotas = self.right_to_queue(&namespace, &spec, &route)?;
        Ok(JobHeader {
            spec,
            identity,
            application: self.counts_as(pod, &namespace),
            may_evict: pod.may_evict,
            quotas,
            route,
        })
    }

    /// In an application the first pod chooses, except where this one has a key of allot's. Its
    /// PodGroup may name the queue if neither does.
    fn choice_of(&self, pod: &Meta) -> Choice {
        let own = |key| pod.label_or_annotation(key).map(str::to_owned);
        let mut choice = match self.applications.choice_for(pod) {
            Some(first) => Choice {
                queue: own(QUEUE).or_else(|| first.queue.clone()),
                user: own(USER).or_else(|| first.user.clone()),
                user_info: first.user_info.clone(),
            },
            None => Choice::of(pod),
        };
        choice.queue = choice.queue.or_else(|| self.pod_groups.queue_for(pod).map(str::to_owned));
        choice
    }

    fn priority_of(&self, pod: &Pod) -> i32 {
        let class = self.pod_groups.priority_class_for(&pod.metadata);
        class.and_then(|name| self.priority_classes.get(name)).map_or(pod.priority, |it| it.value)
    }

    /// The queue that another object names for this pod. Its binding records that, since a later
    /// leader may find the other object changed or gone.
    pub(super) fn inherited_queue(&self, pod: &Meta) -> Option<String> {
        self.choice_of(pod).queue.filter(|queue| Choice::of(pod).queue.as_ref() != Some(queue))
    }

    pub(super) fn namespace(&self, name: &str) -> Option<Meta> {
        self.rules.lock().namespaces.get(name).map(|known| known.metadata.clone())
    }

    /// For a pod that is on a node already, and so cannot be refused.
    pub(super) fn job_header_to_restore(&self, pod: &Pod, name: &str) -> JobHeader {
        let valid_header = |pod: &Pod| {
            let header = self.try_job_header(pod, name)?;
            header.spec.validate().map(|()| header).map_err(|invalid| invalid.to_string())
        };
        // Its owner can relabel it while it runs, and must not get it out of a quota by that.
        let header = valid_header(pod).or_else(|cause| {
            let mut plain = pod.clone();
            let without = |keys: &&[&str]| {
                let Meta { labels, annotations, .. } = &mut plain.metadata;
                labels.retain(|key, _| !keys.contains(&key.as_str()));
                annotations.retain(|key, _| !keys.contains(&key.as_str()));
                valid_header(&plain).ok()
            };
            CHOICES.iter().find_map(without).ok_or(cause)
        });
        header.unwrap_or_else(|cause| {
            tracing::warn!("pod {} counts toward {RECOVERY_QUEUE}: {cause:?}", pod.metadata.key());
            let rules = self.rules.lock();
            let node = pod.node.as_ref().and_then(|node| rules.nodes.get(node));
            let name = Some(job_name(&pod.metadata.namespace, name));
            JobHeader {
                spec: JobSpec { name, priority: pod.priority, ..JobSpec::default() },
                identity: Identity { user: pod.metadata.namespace.clone(), groups: Vec::new() },
                application: None,
                may_evict: false,
                quotas: None,
                route: Route {
                    queue: RECOVERY_QUEUE.into(),
                    partition: node.map_or(DEFAULT, |node| self.partition_of(node)).into(),
                    is_on_demand: false,
                    allows_non_preemptible: false,
                    time_limit: None,
                },
            }
        })
    }

    pub(super) fn opts_out_of_eviction(&self, pod: &Pod) -> bool {
        let class = pod.priority_class.as_ref().and_then(|name| self.priority_classes.get(name));
        let sources = [&pod.metadata].into_iter().chain(class.map(|class| &class.metadata));
        let mut answers = sources.filter_map(says_preemptible);
        answers.next().is_some_and(|answer| answer.eq_ignore_ascii_case("false"))
    }
}

/// What a pod or a PriorityClass says of whether it may be evicted.
pub(super) fn says_preemptible(meta: &Meta) -> Option<&str> {
    let of_others =
        || meta.annotation(YUNIKORN_PREEMPTIBLE).or(meta.label_or_annotation(VOLCANO_PREEMPTIBLE));
    meta.label_or_annotation(PREEMPTIBLE).or_else(of_others)
}

/// Volcano writes `default` where no queue was named.
fn other_queue(pod: &Meta) -> Option<String> {
    let named = OTHER_QUEUES.iter().find_map(|key| pod.label_or_annotation(key));
    named.filter(|queue| *queue != DEFAULT).map(str::to_owned)
}

pub(super) fn unreadable<E: ToString>(annotation: &str) -> impl Fn(E) -> String {
    move |error| format!("annotation {annotation}: {}", error.to_string())
}

pub(super) fn list<'a>(
    namespace: &'a Meta,
    annotation: &str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let entries = namespace.annotation(annotation).unwrap_or_default().split(',');
    entries.map(str::trim).filter(|entry| !entry.is_empty())
}
