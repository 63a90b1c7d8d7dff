//! Tells autoscalers to leave the nodes on which room is kept, which to them look idle.

use std::collections::{BTreeMap, BTreeSet};

use allot_engine::Decision;
use allot_model::{JobId, Name, Span};
use http::Method;
use serde_json::{Map, Value, json};

use super::seats::Taker;
use super::{Scheduler, Timer};
use crate::object::{Meta, SPARE_NODE};
use crate::write::Subject;

/// On a node: the scheduler's name, and then the keys that it has set there, with spaces between.
const KEEPS_ROOM: &str = "allot/keeps-room";
/// Room that is kept for less than this, as between a gang's start and its bindings, gets no
/// annotation.
const SURVEY_EVERY: Span = Span::from_seconds(1);

#[derive(Default)]
pub(super) struct KeptNodes {
    /// The jobs that may keep room, each with the nodes that it has reserved.
    keepers: BTreeMap<JobId, BTreeSet<Name>>,
    /// As of the last survey.
    nodes: BTreeSet<Name>,
    is_survey_due: bool,
}

impl Scheduler {
    pub(super) fn note_holds(&mut self, decision: &Decision) {
        if !self.settings.annotates_nodes {
            return;
        }
        match decision {
            Decision::Reserved { job, node: Some(node) } => {
                self.note_keeper(*job).insert(node.clone());
            }
            Decision::Released { job, node: Some(node) } => _ = self.note_keeper(*job).remove(node),
            Decision::Claimed { job, .. } => _ = self.note_keeper(*job),
            _ => {}
        }
    }

    /// Call this when a job's seats may have changed.
    pub(super) fn note_seats(&mut self, id: JobId) {
        if self.settings.annotates_nodes && self.nodes_with_empty_seats(id).next().is_some() {
            self.note_keeper(id);
        }
    }

    /// Notes that the job may keep room, and gives the nodes that it has reserved.
    fn note_keeper(&mut self, job: JobId) -> &mut BTreeSet<Name> {
        self.plan_survey();
        self.kept_nodes.keepers.entry(job).or_default()
    }

    fn plan_survey(&mut self) {
        if !std::mem::replace(&mut self.kept_nodes.is_survey_due, true) {
            self.timers.insert((self.now + SURVEY_EVERY, Timer::KeptNodes));
        }
    }

    /// A seat is empty until its pod has come, has its volumes and is bound.
    fn nodes_with_empty_seats(&self, id: JobId) -> impl Iterator<Item = &Name> {
        let seats = self.jobs.get(&id).into_iter().flat_map(|job| &job.seats);
        let empty = seats.filter(|seat| match seat.taker {
            Taker::Awaited => true,
            Taker::Pod(pod) => self.pods[&pod].pod.node.is_none(),
            Taker::Gone => false,
        });
        empty.map(|seat| &seat.node)
    }

    pub(super) fn survey_kept_nodes(&mut self) {
        let KeptNodes { mut keepers, nodes: before, .. } = std::mem::take(&mut self.kept_nodes);
        let mut nodes = BTreeSet::new();
        keepers.retain(|id, reserved| {
            let Some(job) = self.jobs.get(id) else { return false };
            let held = reserved.iter().chain(job.claims.keys()).filter(|_| job.started.is_none());
            let kept = Vec::from_iter(held.chain(self.nodes_with_empty_seats(*id)));
            nodes.extend(kept.iter().map(|node| Name::clone(node)));
            !kept.is_empty()
        });
        for node in nodes.symmetric_difference(&before) {
            self.errands.review(Subject::Node(node.clone()));
        }
        self.kept_nodes = KeptNodes { keepers, nodes, is_survey_due: false };
        if !self.kept_nodes.keepers.is_empty() {
            self.plan_survey();
        }
    }

    /// Also with `annotates_nodes` off, it takes away what an earlier leader has set.
    pub(super) fn toward_node_annotations(
        &mut self,
        name: &Name,
    ) -> Option<(Method, String, Value)> {
        let is_kept = self.kept_nodes.nodes.contains(name);
        let (annotations, version) = {
            let rules = self.rules.lock();
            let node = &rules.nodes.get(name)?.metadata;
            (changes(node, &self.settings.name, is_kept)?, node.resource_version.0.clone())
        };
        if !is_kept && !self.may_undo(Subject::Node(name.clone())) {
            return None;
        }
        // With the node's version, the write cannot overwrite an annotation that was set in the
        // meantime.
        let metadata = json!({"resourceVersion": version, "annotations": annotations});
        Some((Method::PATCH, format!("/api/v1/nodes/{name}"), json!({"metadata": metadata})))
    }
}

/// The annotations to set or take away, if any. One that allot has not set is never touched.
fn changes(node: &Meta, scheduler: &str, is_kept: bool) -> Option<Map<String, Value>> {
    let record = node.annotation(KEEPS_ROOM);
    let mut recorded = record.unwrap_or(scheduler).split(' ');
    if recorded.next() != Some(scheduler) {
        return None;
    }
    let (mut changes, mut own) = (Map::new(), Vec::new());
    for key in SPARE_NODE {
        let value = node.annotations.get(key);
        let is_own = value.is_some_and(|it| it == "true") && recorded.clone().any(|it| it == key);
        if is_kept && value.is_none() {
            changes.insert(key.to_owned(), json!("true"));
        } else if !is_kept && is_own {
            changes.insert(key.to_owned(), Value::Null);
        }
        if is_kept && (is_own || value.is_none()) {
            own.push(key);
        }
    }
    let wanted = (!own.is_empty()).then(|| format!("{scheduler} {}", own.join(" ")));
    if wanted.as_deref() != record {
        changes.insert(KEEPS_ROOM.to_owned(), json!(wanted));
    }
    (!changes.is_empty()).then_some(changes)
}
