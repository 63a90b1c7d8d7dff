//! Gives the engine each node with its drivers' devices, less what other schedulers' pods take of it.

use allot_engine::Input;
use allot_model::api::OtherUse;
use allot_model::{DEFAULT, GPU, JobId, Name, NodeSpec, Resources, WHOLE};

use super::Scheduler;
use super::seats::{Seat, Taker};
use crate::object::{MAX_ON_NODE, Node};

/// The most that the engine accepts on a node.
const MAX_GPUS: u64 = 1024 * WHOLE;

#[derive(Debug, Default)]
pub(super) struct Usage {
    /// Sums wrap around, so that taking a pod out undoes adding it whatever it asks for.
    amounts: Resources,
    pods: u32,
}

impl Usage {
    pub(super) fn shown(&self) -> OtherUse {
        OtherUse { pods: self.pods, used: self.amounts.clone() }
    }
}

impl Scheduler {
    pub(super) fn count_foreign(&mut self, node: &Name, request: &Resources, sign: i32) {
        let Usage { amounts, pods } = self.foreign.entry(node.clone()).or_default();
        *pods = pods.saturating_add_signed(sign);
        for (name, amount) in request.iter() {
            let change = amount.min(MAX_ON_NODE).cast_signed() * i64::from(sign);
            amounts.set(name, amounts.get(name).unwrap_or(0).wrapping_add_signed(change));
        }
        if *pods == 0 {
            self.foreign.remove(node);
        }
        self.agenda.nodes.insert(node.clone());
    }

    pub(super) fn attend_to_node(&mut self, name: &Name) {
        let Some(spec) = self.spec_of(name) else { return self.remove_node(name) };
        self.tell(Input::NodeUp { spec: &spec, ready_slots: spec.slots.unwrap_or(0) });
        self.tell(Input::Recheck { node: Some(name) });
        // Which devices a pod gets is the kubelet's choice.
        if spec.resources.get(GPU).is_some() {
            self.tell(Input::Renumber { node: name });
        }
    }

    pub(super) fn partition_of<'a>(&self, node: &'a Node) -> &'a str {
        node.metadata.label(&self.settings.partition_label).unwrap_or(DEFAULT)
    }

    fn spec_of(&self, name: &Name) -> Option<NodeSpec> {
        let rules = self.rules.lock();
        let node = rules.nodes.get(name)?;
        let whole = rules.devices.count_on(&node.metadata).added_to(node.allocatable.clone());
        let foreign = self.foreign.get(&node.metadata.name);
        let left = |(name, amount): (&str, u64)| {
            let taken = foreign.and_then(|usage| usage.amounts.get(name)).unwrap_or(0);
            let most = if name == GPU { MAX_GPUS } else { MAX_ON_NODE };
            (name.to_owned(), amount.saturating_sub(taken).min(most))
        };
        Some(NodeSpec {
            partition: self.partition_of(node).into(),
            resources: whole.iter().map(left).collect(),
            labels: node.metadata.labels.clone(),
            slots: Some(node.max_pods.saturating_sub(foreign.map_or(0, |usage| usage.pods))),
            ..NodeSpec::bare(node.metadata.name.clone())
        })
    }

    /// The seats on a node that are taken or kept, each as its job and task.
    fn seats_on(&self, name: &Name) -> Vec<(JobId, usize)> {
        let is_here = |seat: &Seat| seat.node == *name && seat.taker != Taker::Gone;
        let mut seats = Vec::new();
        for (id, job) in &self.jobs {
            let here = job.seats.iter().enumerate().filter(|(_, seat)| is_here(seat));
            seats.extend(here.map(|(task, _)| (*id, task)));
        }
        seats
    }

    /// Whether its seats take more pods, or more of something in `request`, than it has for them.
    pub(super) fn is_overcommitted(&self, name: &Name, request: &Resources) -> bool {
        let Some(spec) = self.spec_of(name) else { return true };
        let seats = self.seats_on(name);
        let is_short = |resource: &str| {
            let amounts = seats.iter().filter_map(|(job, task)| {
                let job = &self.jobs[job];
                job.groups[job.seats[*task].group].request.get(resource)
            });
            amounts.fold(0, u64::saturating_add) > spec.resources.get(resource).unwrap_or(0)
        };
        spec.slots.is_some_and(|slots| seats.len() > slots as usize)
            || request.iter().any(|(resource, amount)| amount > 0 && is_short(resource))
    }

    /// Ends the node's seats first, or the engine would take their pods for lost and run them
    /// again. The pods count again if the node returns.
    fn remove_node(&mut self, name: &Name) {
        for (job, task) in self.seats_on(name) {
            self.clear_seat(job, task);
        }
        // It is unknown to the engine if only pods have named it.
        _ = self.engine.handle(self.now, Input::NodeRemove { node: name });
    }
}
