//! Moves reservations to nodes that would serve them sooner.

use allot_model::Time;

use super::choose;
use crate::state::nodes::marks::Needs;
use crate::state::{JobKey, NodeKey, PartitionKey};
use crate::{Engine, place};

/// The least that a node must have for a reservation to move there. Every freed node is compared
/// with every one of these, which is much quicker than with the jobs.
pub(crate) struct Seeker {
    job: JobKey,
    needs: Needs,
    before: Time,
}

impl Engine {
    pub(crate) fn seekers(&self, partition: PartitionKey) -> Vec<Seeker> {
        let seeker = |&job: &JobKey| {
            let held = self.state.holds.reservation(job).filter(|held| !held.nodes.is_empty())?;
            Some(Seeker {
                job,
                needs: Needs::of(&self.state.jobs[job].shape),
                before: held.worst.0,
            })
        };
        self.state.holds.in_partition(partition).jobs.iter().filter_map(seeker).collect()
    }

    /// Moves a reservation to a node that has freed room, if it would be served sooner there.
    pub(crate) fn consider_moving_to(&mut self, key: NodeKey, seekers: &[Seeker]) {
        let node = &self.state.nodes[key];
        if seekers.is_empty() || !node.is_open() {
            return;
        }
        let usage = self.state.ledger.on_node(key);
        let (marks, capacity, free) = (node.marks, node.capacity.outline(), usage.free.outline());
        let first_end = usage.attempts.first().map_or(Time::ZERO, |(end, _)| *end);
        let only = choose::is_large(&self.state, node.partition).then_some(key);
        for &Seeker { job, needs, before } in seekers {
            let may_grow = first_end < before || before == Time::NEVER;
            if needs.may_be_met(if may_grow { &capacity } else { &free }, marks)
                && self.state.holds.calendar(key).reserved_by().is_none()
                && self.would_gain(job, key)
            {
                self.move_if_sooner(job, only);
            }
        }
    }

    fn would_gain(&self, job: JobKey, key: NodeKey) -> bool {
        let Some(held) =
            self.state.holds.reservation(job).filter(|held| held.start > self.state.now)
        else {
            return false;
        };
        let (shape, node) = (&self.state.jobs[job].shape, &self.state.nodes[key]);
        let is_better = |(group, _): &(usize, u32)| {
            let (ask, (time, _)) = (&shape.asks[*group], held.worst);
            node.capacity.fits(ask)
                && (time == Time::NEVER || place::has_room_before(&self.state, key, ask, time))
                && place::could_serve(&self.state, shape, *group, key)
                && choose::standing(&self.state, job, key, &[*group]) < held.worst
        };
        let is_in_reach = |own: &NodeKey| {
            !choose::is_large(&self.state, node.partition)
                || choose::domain_of(&self.state, job, *own)
                    == choose::domain_of(&self.state, job, key)
        };
        held.request.parts.iter().any(is_better)
            && held.nodes.keys().next().is_some_and(is_in_reach)
            && !self.is_owed_to_another(job, key)
    }

    /// Whether a job ahead of this one has been waiting to reserve the node.
    fn is_owed_to_another(&self, job: JobKey, node: NodeKey) -> bool {
        let partition = self.state.nodes[node].partition;
        let first = self.first_to_reserve(partition).map(|lane| self.waiting[lane].head());
        let mut others = self.waiting.passed_over(partition).chain(first);
        others.any(|other| {
            self.waiting.precedes(&self.state, other, job)
                && choose::could_use(&self.state, other, node)
        })
    }

    /// It looks at every choice, or `only` at one more node.
    pub(super) fn move_if_sooner(&mut self, job: JobKey, only: Option<NodeKey>) {
        self.wake_and_rank();
        let Some(held) = self.state.holds.reservation(job) else { return };
        let ahead = self.gangs_ahead_of(job);
        let layout = match only {
            Some(node) => choose::choose_with(&self.state, job, held, node, &ahead),
            None => choose::choose_nodes(&self.state, job, &held.request, &ahead).ok(),
        };
        let Some(layout) = layout else { return };
        let (new, old) =
            (choose::rate(&self.state, job, &layout), choose::rate(&self.state, job, &held.nodes));
        let start = new.0.first().copied().unwrap_or_default();
        // Room that is free now goes by the order of queues, and needs no reservation.
        if self.state.now < start && (new.0 < old.0 || start == Time::NEVER && new < old) {
            self.reserve_layout(job, layout);
            self.wake_and_rank();
        }
    }
}
