//! Plans where a request would start, and who would have to go for it.

use std::collections::BTreeSet;

use allot_model::{EvictionReason, Placement};

use super::rights::{Claimant, Right, Victim};
use super::search::Goal;
use super::victims::{Victims, cost};
use crate::check::places_of;
use crate::place::{self, Bin, Supposing, all_fit};
use crate::place::{Limit, Outlook};
use crate::state::State;
use crate::state::holds::{Asker, Cause, Layout, Usable};
use crate::state::shape::{Request, Seat, Seats, Shape};
use crate::state::{AttemptKey, JobKey, NodeKey};

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) seats: Seats,
    pub(crate) victims: Vec<(AttemptKey, EvictionReason)>,
    pub(crate) cause: Cause,
}

/// A plan after which the request starts, and in which no victim could be spared.
pub(crate) fn plan(state: &State, job: JobKey, request: &Request) -> Option<Plan> {
    let claimant = Claimant::new(state, job, request);
    if !claimant.has_standing() {
        return None;
    }
    let limits = place::limits(state, job, &request.total, Outlook::Promised(None));
    let draft = best_draft(state, &claimant, &limits, false)?;
    // Without victims, only a borrower's reservation gives way. So look again, around the rest.
    let is_barred = draft.victims.chosen.is_empty() && draft.meets_firm_reservation();
    if is_barred { best_draft(state, &claimant, &limits, true)?.finish() } else { draft.finish() }
}

fn best_draft<'a>(
    state: &'a State,
    claimant: &'a Claimant<'a>,
    limits: &[Limit],
    respects_reservations: bool,
) -> Option<Draft<'a>> {
    let shape = &state.jobs[claimant.job].shape;
    let drafts =
        place::domains(state, shape, state.partition_of(claimant.job)).filter_map(|nodes| {
            let victims = Victims::new(claimant, limits)?;
            let (layout, seats) = (Layout::new(), Seats::new());
            let draft =
                Draft { claimant, shape, nodes, respects_reservations, victims, layout, seats };
            draft.complete()
        });
    drafts
        .take(state.thresholds.nodes_with_a_plan)
        .min_by_key(|draft| cost(draft.victims.chosen.values()))
}

pub(super) struct Draft<'a> {
    pub(super) claimant: &'a Claimant<'a>,
    shape: &'a Shape,
    pub(super) nodes: &'a BTreeSet<NodeKey>,
    respects_reservations: bool,
    pub(super) victims: Victims<'a>,
    pub(super) layout: Layout,
    /// The layout with its devices, once it is complete.
    seats: Seats,
}

impl Draft<'_> {
    fn complete(mut self) -> Option<Self> {
        let request = self.claimant.request;
        let is_single = request.task_count() == 1;
        for (group, count) in &request.parts {
            for _ in self.seat_without_victims(*group, *count)..*count {
                self.seat_with_victims(*group, is_single)?;
            }
        }
        if !self.victims.are_within_limits() {
            let more =
                self.victims.find(Goal { seats: None, beside: &self.layout, limits: true })?;
            more.iter().for_each(|victim| self.victims.add(victim));
        }
        for (node, groups) in &self.layout {
            let mut room = self.victims.room_on(*node);
            let seat = |group: &usize| Seat {
                group: *group,
                node: *node,
                devices: room.seat(&self.shape.asks[*group]),
            };
            self.seats.extend(groups.iter().map(seat));
        }
        if !is_single {
            self.spare_the_needless();
        }
        // A later task's victim may be one that an earlier task had to be near.
        let Claimant { state, job, .. } = self.claimant;
        state
            .check_allows_all(*job, places_of(&self.seats), &self.victims.removed())
            .then_some(self)
    }

    /// The groups on a node with one more task of `group`, if the node could ever hold that.
    pub(super) fn with_one_more(&self, node: NodeKey, group: usize) -> Option<Vec<usize>> {
        let Claimant { state, job, .. } = self.claimant;
        let seated = self.layout.get(&node).map_or(&[][..], Vec::as_slice);
        let is_possible = place::could_serve(state, self.shape, group, node)
            && place::seats_left(state, *job, node) as usize > seated.len();
        is_possible.then(|| [seated, &[group]].concat())
    }

    /// Returns how many tasks found room that is free, or that is being vacated already.
    fn seat_without_victims(&mut self, group: usize, count: u32) -> u32 {
        let state = self.claimant.state;
        let mut seated = 0;
        let few = self.few_with_room(group);
        for &node in few.as_ref().unwrap_or(self.nodes) {
            let has_more =
                state.ledger.on_node(node).leaving > 0 || !self.victims.chosen.is_empty();
            if !has_more && !state.ledger.on_node(node).free.fits(&self.shape.asks[group]) {
                continue;
            }
            let room = self.victims.room_on(node);
            while let Some(groups) = self.with_one_more(node, group)
                && all_fit(&room, self.shape, &groups)
                && !self.is_barred(node, &groups)
                && self.victims.allow((group, node), &self.layout, std::iter::empty())
            {
                self.layout.insert(node, groups);
                seated += 1;
                if seated == count {
                    return count;
                }
            }
        }
        seated
    }

    /// Where no node has free room, only those that work is leaving need a look.
    fn few_with_room(&self, group: usize) -> Option<BTreeSet<NodeKey>> {
        let state = self.claimant.state;
        let index = &state.nodes.partition(state.partition_of(self.claimant.job)).index;
        let has_free_room =
            || index.find(&[], &self.shape.asks[group].outline(), &mut Some).is_some();
        let changed = state.ledger.stopping().len();
        let is_whole = self.shape.same.is_none();
        if !is_whole || changed > self.nodes.len() || has_free_room() {
            return None;
        }
        let chosen = self.victims.chosen.keys().flat_map(|unit| self.victims.attempts_of(*unit));
        let leaving = state.ledger.stopping().map(|(_, key)| key).chain(chosen);
        let nodes = leaving.map(|key| state.ledger[key].seat.node);
        Some(nodes.filter(|node| self.nodes.contains(node)).collect())
    }

    /// A victim taken for one task may have been made needless by those taken for later ones.
    fn spare_the_needless(&mut self) {
        let Claimant { state, job, request, .. } = self.claimant;
        let mut victims: Vec<_> = self.victims.chosen.values().cloned().collect();
        victims.sort_by_key(|victim| std::cmp::Reverse(victim.preference()));
        let nodes_of = |victims: &Victims<'_>, victim: &Victim| -> Vec<NodeKey> {
            victims.attempts_of(victim.unit).map(|key| state.ledger[key].seat.node).collect()
        };
        let vacated = victims.iter().flat_map(|victim| nodes_of(&self.victims, victim));
        let vacated = vacated.filter(|node| self.nodes.contains(node));
        let with_room = self.nodes.iter().copied().filter(|node| {
            let node = state.ledger.on_node(*node);
            let has_room =
                node.leaving > 0 || self.shape.asks.iter().any(|ask| node.free.fits(ask));
            has_room && !self.respects_reservations
        });
        let nodes: BTreeSet<_> =
            self.layout.keys().copied().chain(vacated).chain(with_room).collect();
        let bin = |victims: &Victims<'_>, node: NodeKey| Bin {
            node,
            room: victims.room_on(node),
            seats: place::seats_left(state, *job, node),
        };
        let admitted = nodes.into_iter().filter(|node| self.shape.admits(&state.nodes[*node]));
        let mut bins: Vec<_> = admitted.map(|node| bin(&self.victims, node)).collect();
        for victim in victims {
            self.victims.spare(&victim);
            let (mut without, its_nodes) = (bins.clone(), nodes_of(&self.victims, &victim));
            for changed in without.iter_mut().filter(|bin| its_nodes.contains(&bin.node)) {
                *changed = bin(&self.victims, changed.node);
            }
            let removed = self.victims.removed();
            let seats = place::arrange(
                state,
                self.shape,
                request,
                without.clone(),
                Placement::Pack,
                Supposing::Gone(*job, &removed),
            );
            match seats.filter(|_| self.victims.are_within_limits()) {
                Some(seats) => (self.seats, bins) = (seats, without),
                None => self.victims.add(&victim),
            }
        }
        self.layout.clear();
        self.seats
            .iter()
            .for_each(|seat| self.layout.entry(seat.node).or_default().push(seat.group));
    }

    /// The holder of a node's reservation, if these tasks would delay it.
    fn holder_in_the_way(&self, node: NodeKey, groups: &[usize]) -> Option<JobKey> {
        let Claimant { state, job, .. } = self.claimant;
        let usable = Usable::on(state, node, Asker::Job(*job));
        let (holder, spare) =
            (usable.holder_in_the_way(self.shape.deadline(state.now))?, usable.spare());
        (!all_fit(&spare, self.shape, groups)).then_some(holder)
    }

    fn is_firm(&self, node: NodeKey, groups: &[usize]) -> bool {
        let holder = self.holder_in_the_way(node, groups);
        holder.is_some_and(|holder| self.right_to_pass(holder, node, groups).is_none())
    }

    /// A reservation gives way if its holder would be a borrower. It also does if borrowers on its
    /// node could be evicted for the room instead: that would delay it no less.
    fn right_to_pass(&self, holder: JobKey, node: NodeKey, groups: &[usize]) -> Option<Cause> {
        let (claimant, state) = (self.claimant, self.claimant.state);
        claimant.right_to_pass(holder).or_else(|| {
            let mut room = state.nodes[node].capacity.clone();
            let mut right = None;
            for (_, key) in &state.ledger.on_node(node).attempts {
                let may_go = |victim: &Victim| {
                    victim.taking.right != Right::Priority
                        && claimant.may_take_alone(&victim.taking)
                };
                let attempt = &state.ledger[*key];
                match claimant.victim(*key).filter(may_go) {
                    Some(victim) => right = right.or(Some(victim.taking.right)),
                    None => room.take(attempt.ask(), &attempt.seat.devices),
                }
            }
            room.amounts -= &state.ledger.on_node(node).free.amounts;
            right.filter(|_| all_fit(&room, self.shape, groups)).map(Right::cause)
        })
    }

    pub(super) fn is_barred(&self, node: NodeKey, groups: &[usize]) -> bool {
        self.respects_reservations && self.is_firm(node, groups)
    }

    fn meets_firm_reservation(&self) -> bool {
        self.layout.iter().any(|(node, groups)| self.is_firm(*node, groups))
    }

    fn finish(self) -> Option<Plan> {
        let state = self.claimant.state;
        let mut victims: Vec<_> = self.victims.chosen.values().collect();
        victims.sort_by_key(|victim| victim.preference());
        let causes: Vec<_> = match victims.is_empty() {
            true => self.causes_without_victims()?,
            false => victims.iter().map(|victim| victim.taking.right.cause()).collect(),
        };
        // The deepest guarantee that was called on shields it from the most.
        let shields = causes.iter().filter_map(|cause| cause.shield);
        let shield = shields.max_by_key(|shield| state.queues.account(*shield).depth);
        let branches = causes.iter().filter_map(|cause| cause.won_for);
        let won_for = branches.min_by_key(|branch| state.queues.account(*branch).depth);
        let reason = causes.iter().map(|cause| cause.reason).min()?;
        let attempts = victims.iter().flat_map(|victim| {
            let reason = victim.taking.right.cause().reason;
            self.victims.attempts_of(victim.unit).map(move |attempt| (attempt, reason))
        });
        Some(Plan {
            victims: attempts.collect(),
            seats: self.seats,
            cause: Cause { reason, shield, won_for },
        })
    }

    /// The rights to pass each reservation in the way, or else to room that is being vacated.
    fn causes_without_victims(&self) -> Option<Vec<Cause>> {
        let Claimant { state, job, request, .. } = self.claimant;
        let on_nodes = self.layout.iter().filter_map(|(node, groups)| {
            Some(self.right_to_pass(self.holder_in_the_way(*node, groups)?, *node, groups))
        });
        let under_limits =
            place::reserved_maxes(state, *job, &request.total).map(|limit| match limit {
                Limit::Reserved { holder, .. } => self.claimant.right_to_pass(holder),
                _ => None,
            });
        let mut causes = on_nodes.chain(under_limits).collect::<Option<Vec<_>>>()?;
        if causes.is_empty() {
            causes
                .extend(self.layout.keys().find_map(|node| self.claimant.right_to_vacated(*node)));
        }
        Some(causes)
    }
}
