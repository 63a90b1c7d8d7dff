//! Moves reservations to nodes that would serve them sooner.

use allot_model::Time;

use super::choose;
use crate::base::outline::Outline;
use crate::base::room::Room;
use crate::state::holds::{Asker, Reservation, Usable};
use crate::state::{JobKey, NodeKey, State};
use crate::{Engine, place};

/// A sketch of a freed node. It is compared with every reservation, and rules out most of them
/// without a look at their jobs.
struct Candidate {
    capacity: Outline,
    free_amounts: Outline,
    usable_now: Outline,
    /// Its room from each time on, by the time limits of its work. The first is its room today.
    coming: Vec<(Time, Outline)>,
}

impl Candidate {
    /// It looks no further ahead than `until`.
    fn of(state: &State, node: NodeKey, until: Time) -> Self {
        let mut room: Room = Usable::on(state, node, Asker::Anyone).now().clone();
        let (usable_now, free_amounts) = (room.outline(), room.amounts.outline());
        let mut coming = vec![(Time::ZERO, usable_now)];
        for gone in state.departures(node).take_while(|it| it.time < until) {
            room.give(gone.ask, gone.devices);
            coming.push((gone.time, room.outline()));
        }
        Self { capacity: state.nodes[node].capacity.outline(), free_amounts, usable_now, coming }
    }

    fn may_serve_better(&self, held: &Reservation) -> bool {
        let (time, _) = held.worst;
        let before = self.coming.iter().rev().find(|(from, _)| *from < time);
        // Room that is free now goes by the order of queues, and needs no reservation.
        !(held.is_plain && self.usable_now.covers(&held.least_ask))
            && (before.is_some_and(|(_, room)| room.covers(&held.least_ask))
                || time == Time::NEVER
                    && self.free_amounts.covers(&held.less_short)
                    && self.capacity.covers(&held.least_ask))
    }
}

impl Engine {
    /// Moves a reservation to a node that has freed room, if it would be served sooner there.
    pub(crate) fn consider_moving_to(&mut self, key: NodeKey) {
        let (state, node) = (&self.state, &self.state.nodes[key]);
        let is_unreserved = |state: &State| state.holds.calendar(key).reserved_by().is_none();
        let waiting = || {
            let all = state.holds.reservations_in(node.partition);
            all.filter(|(_, held)| !held.nodes.is_empty() && held.start > state.now)
        };
        let Some(latest) = waiting().map(|(_, held)| held.worst.0).max() else { return };
        if !node.is_open() || !is_unreserved(state) {
            return;
        }
        let candidate = Candidate::of(state, key, latest);
        let hopeful = waiting().filter(|(_, held)| candidate.may_serve_better(held));
        let only = state.is_large(node.partition).then_some(key);
        for job in Vec::from_iter(hopeful.map(|(job, _)| job)) {
            if is_unreserved(&self.state) && self.would_gain(job, key) {
                self.move_if_sooner(job, only);
            }
        }
    }

    fn would_gain(&self, job: JobKey, key: NodeKey) -> bool {
        let state = &self.state;
        let Some(held) = state.holds.reservation(job) else { return false };
        let (shape, node) = (&state.jobs[job].shape, &state.nodes[key]);
        let is_better = |(group, _): &(usize, u32)| {
            place::could_serve(state, shape, *group, key)
                && choose::standing(state, job, key, &[*group]) < held.worst
        };
        let is_in_reach = |own: &NodeKey| {
            !state.is_large(node.partition)
                || shape.domain_of(&state.nodes[*own]) == shape.domain_of(node)
        };
        held.nodes.keys().next().is_some_and(is_in_reach)
            && held.request.parts.iter().any(is_better)
            && !self.is_owed_to_another(job, key)
    }

    /// Whether a job ahead of this one has been waiting to reserve the node.
    fn is_owed_to_another(&self, job: JobKey, node: NodeKey) -> bool {
        let (state, waiting) = (&self.state, &self.waiting);
        let partition = state.nodes[node].partition;
        let first = waiting.first_to_reserve(state, partition).map(|lane| waiting[lane].head());
        waiting.passed_over(partition).chain(first).any(|other| {
            waiting.precedes(state, other, job)
                && place::could_use(state, &state.jobs[other].shape, node)
        })
    }

    /// Moves the reservation to the best nodes if they are better than its own. With `only`, the
    /// choice is among its own and that one.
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
        if self.state.now < start && (new.0 < old.0 || start == Time::NEVER && new < old) {
            self.reserve_layout(job, layout);
            self.update_outlook(job);
            self.wake_and_rank();
        }
    }
}
