//! A PodGroup's `minResources`, which says how much room pods that are yet to come will need, but
//! not how many they are or where they may run.
//!
//! The room is kept in small pieces. The first such pod shows how large they are, and the room is
//! then cut anew.

use std::collections::BTreeMap;

use allot_engine::Check;
use allot_model::{CPU, GPU, JobId, MEMORY, Name, Resources, WHOLE};
use serde_json::json;

use super::GangKey;
use crate::names::PodId;
use crate::object::{Meta, Pod, RawConstraints, covers};
use crate::scheduler::Scheduler;
use crate::scheduler::seats::Taker;
use crate::scheduler::task_list::{Group, Placed, TaskList};

/// A piece is as large as the last pod that exists, or as this. Each takes one of a node's pods.
const LEAST_PIECE: [(&str, u64); 2] = [(CPU, WHOLE), (MEMORY, 1 << 30)];
const MAX_PIECES: u64 = 10_000;

pub(super) struct Total {
    /// So many pods have to exist before any starts.
    pub(super) members: usize,
    pub(super) resources: Resources,
}

impl Scheduler {
    pub(super) fn list_total(
        &self,
        gang: &GangKey,
        total: &Total,
        (ready, active): (&[PodId], &[PodId]),
        mut task_list: TaskList,
    ) -> Option<TaskList> {
        let mut listed = self.gather(gang, ready, total.members.saturating_sub(active.len()))?;
        let mut left = self.left_of(&self.left_of(&total.resources, active), &listed);
        let others = Vec::from_iter(ready.iter().filter(|id| listed.binary_search(id).is_err()));
        for id in others {
            if !left.is_empty() {
                left = self.left_of(&left, &[*id]);
                listed.push(*id);
            }
        }
        for id in &listed {
            task_list.add(self.group_for(*id, ""), Some(*id));
        }
        let model = &self.pods[listed.last().or(active.last())?].pod;
        if !left.is_empty() {
            let constraints = self.likely_rules(model, &total.resources);
            let meta = Meta { namespace: gang.namespace.clone(), ..Meta::default() };
            let constraints = constraints.resolve(&meta.namespace, &meta.labels);
            let class_ref = self.rules.lock().profiles.classify(&meta, constraints);
            for (request, count) in pieces(&left, &model.request) {
                let (role, class_ref) = (Name::default(), class_ref.clone());
                task_list.add(Group { role, class_ref, request, count }, None);
            }
        }
        Some(task_list)
    }

    /// The model's rules on nodes, unless they leave too few nodes: a driver often has a small pool
    /// of its own. Any node may then serve, so that a wrong guess cannot keep the gang waiting.
    fn likely_rules(&self, model: &Pod, total: &Resources) -> RawConstraints {
        let (rules, own) = (self.rules.lock(), &model.constraints);
        let mut nodes = (rules.nodes.values())
            .filter(|node| own.selects(&node.metadata) && own.untolerated(&node.taints).is_none());
        let mut room = Resources::default();
        let are_enough = nodes.any(|node| {
            add(&mut room, &node.allocatable);
            covers(&room, total)
        });
        let mut spec = json!({"tolerations": [{"operator": "Exists"}]});
        if are_enough {
            own.write_node_rules(&mut spec);
        }
        serde_json::from_value(spec).unwrap_or_default()
    }

    /// Cuts the room that a gang keeps on each node to the size of this pod. What is left is freed.
    pub(super) fn recut_seats(&mut self, gang: &GangKey, id: JobId, pod: PodId) {
        let (job, own) = (&self.jobs[&id], self.group_for(pod, ""));
        let kept = job.seats.iter().filter(|seat| seat.taker == Taker::Awaited);
        let kept = Vec::from_iter(kept.map(|seat| (&seat.node, &job.groups[seat.group].request)));
        if kept.iter().all(|(_, request)| **request == own.request) {
            return;
        }
        let mut rooms = BTreeMap::<&Name, Resources>::new();
        for (node, request) in kept {
            add(rooms.entry(node).or_default(), request);
        }
        rooms.retain(|node, _| self.rules.admits(own.class_ref.class, node).is_ok());
        let mut tasks = Vec::new();
        for (node, room) in rooms {
            let most = self.rules.lock().nodes.get(node).map_or(0, |node| node.max_pods);
            // No more than was kept, which the queue's limits have allowed.
            let fitting = (own.request.iter())
                .filter_map(|(name, amount)| room.get(name).unwrap_or(0).checked_div(amount));
            let seat = || Placed { group: own.clone(), node: node.clone(), pod: None };
            tasks.extend((0..fitting.min().unwrap_or(0).min(most.into())).map(|_| seat()));
        }
        self.end_awaited_seats(id);
        self.rebuild(gang, &[id], tasks);
    }
}

fn add(total: &mut Resources, more: &Resources) {
    for (name, amount) in more.iter() {
        total.set(name, total.get(name).unwrap_or(0).saturating_add(amount));
    }
}

/// Requests, each with a count, that add up to `room`. Where it has GPUs, each piece has one or as
/// many as the model.
fn pieces(room: &Resources, model: &Resources) -> Vec<(Resources, u32)> {
    let count_by = |(name, least): (&str, u64)| {
        Some(room.get(name)?.div_ceil(model.get(name).unwrap_or(0).max(least)))
    };
    let by_size = || LEAST_PIECE.into_iter().filter_map(count_by).max();
    let count = count_by((GPU, WHOLE)).or_else(by_size).unwrap_or(1).clamp(1, MAX_PIECES);
    // The first pieces have one unit more of whatever does not divide evenly.
    let unit = |name: &str| if name == GPU { WHOLE } else { 1 };
    let mut ends = Vec::from_iter(room.iter().map(|(name, amount)| amount / unit(name) % count));
    ends.extend([0, count]);
    ends.sort_unstable();
    ends.dedup();
    let alike = ends.windows(2).map(|span| {
        let mut request: Resources = [(CPU, 0)].into_iter().collect();
        for (name, amount) in room.iter() {
            let units = amount / unit(name);
            request.set(name, (units / count + u64::from(span[0] < units % count)) * unit(name));
        }
        (request, (span[1] - span[0]) as u32)
    });
    alike.collect()
}
