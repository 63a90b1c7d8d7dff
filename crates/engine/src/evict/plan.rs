//! Plans where a request would start, and who would have to go for it.

use std::collections::BTreeSet;

use allot_model::EvictionReason;

use super::claimant::Claimant;
use super::force::Force;
use super::rights::Right;
use super::search::Goal;
use super::victim::{Unit, Victim};
use super::victims::{Victims, cost};
use crate::check::{Purpose, places_in};
use crate::place::{self, Limit, all_fit};
use crate::state::holds::{Asker, Cause, ClaimKey, Layout, Usable};
use crate::state::shape::{Request, Seat, Seats};
use crate::state::{AttemptKey, JobKey, NodeKey, State};

/// For each task, a plan chooses among this many victims under its limits. One set that is known to
/// be enough is always kept as well.
const SPARE_CHOICES: usize = 256;

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) seats: Seats,
    pub(crate) victims: Vec<(AttemptKey, EvictionReason)>,
    /// Other jobs' claims, whose room it takes over.
    pub(crate) yielding: Vec<(ClaimKey, EvictionReason)>,
    pub(crate) cause: Cause,
}

/// A plan after which the request starts, and in which no victim could be spared.
pub(crate) fn plan(state: &State, job: JobKey, request: &Request) -> Option<Plan> {
    plan_for(&Claimant::new(state, job, request)?, None)
}

/// A plan for a request that could start in `seats` but for trials. A single task keeps to that
/// node, and a gang takes free room first.
pub(crate) fn plan_against_trials(
    state: &State,
    job: JobKey,
    request: &Request,
    seats: &[Seat],
) -> Option<Plan> {
    let claimant = Claimant::against_trials(state, job, request);
    let anywhere = if seats.len() > 1 { plan_for(&claimant, None) } else { None };
    anywhere.or_else(|| plan_for(&claimant, Some(&seats.iter().map(|seat| seat.node).collect())))
}

/// The plan of a critical job, which overrules the driver's check only if it has no other.
pub(crate) fn critical_plan(state: &State, job: JobKey) -> Option<Plan> {
    let request = state.jobs[job].requests().next()?;
    let named = state.jobs[job].shape.constraints.only.iter();
    let members = state.nodes.partition(state.partition_of(job)).index.members();
    let nodes = named.filter_map(|name| state.nodes.named(name).ok());
    let nodes = nodes.filter(|node| members.contains(node)).collect();
    [Force::None, Force::Allowed].into_iter().find_map(|force| {
        plan_for(&Claimant::critical(state, job, &request).using(force), Some(&nodes))
    })
}

pub(super) fn plan_for(claimant: &Claimant<'_>, only: Option<&BTreeSet<NodeKey>>) -> Option<Plan> {
    let &Claimant { state, job, shape, .. } = claimant;
    let nobody = Victims::new(claimant)?;
    let under_limits = choices_under_limits(nobody.clone())?;
    let best_draft = |respects_reservations| {
        let domains =
            place::domains(state, shape, state.partition_of(job)).take_while(|_| only.is_none());
        let drafts = domains.chain(only).filter_map(|nodes| {
            let (victims, layout) = (nobody.clone(), Layout::new());
            Draft { nodes, respects_reservations, victims, layout }.complete(&under_limits)
        });
        let (began, mut compared) = (state.work.get(), 0);
        let mut best: Option<Draft<'_>> = None;
        for draft in drafts {
            best = best.into_iter().chain([draft]).min_by_key(|draft| cost(draft.victims.iter()));
            compared += 1;
            if claimant.has_compared_enough(compared, began) {
                break;
            }
        }
        best
    };
    let draft = best_draft(false)?;
    // A plan that evicts only trials may pass no reservation but a borrower's. If it meets another,
    // plan again and keep clear of those.
    let is_barred =
        !claimant.is_backfill && !draft.victims.use_a_right() && draft.meets_firm_reservation();
    if is_barred { best_draft(true)?.finish() } else { draft.finish() }
}

/// Those who could go to make room under the limits. `None` if even all of them are too few.
fn choices_under_limits(mut nobody: Victims<'_>) -> Option<Vec<Victim>> {
    if nobody.are_within_limits() {
        return Some(Vec::new());
    }
    let tasks = nobody.claimant().request.task_count() as usize;
    let mut most = SPARE_CHOICES * tasks;
    loop {
        let (mut choices, is_complete) = nobody.under_limits(most);
        let goal = Goal { seats: None, beside: &Layout::new(), limits: Some(&choices) };
        let is_possible = nobody.could_be_relieved_by(&choices);
        match if is_possible { nobody.find(goal) } else { None } {
            Some(enough) => {
                let enough = BTreeSet::from_iter(enough.iter().map(|victim| victim.unit));
                let mut rank = 0..;
                choices.retain(|it| {
                    rank.next() < Some(SPARE_CHOICES * tasks) || enough.contains(&it.unit)
                });
                return Some(choices);
            }
            // A claim yields only on a node that is taken over, so it is not among the choices.
            None if is_complete => {
                return (is_possible && nobody.have_claims_under_limits()).then_some(choices);
            }
            None => most = most.saturating_mul(8),
        }
    }
}

/// A plan in the making, within one set of nodes.
pub(super) struct Draft<'a> {
    pub(super) nodes: &'a BTreeSet<NodeKey>,
    pub(super) respects_reservations: bool,
    pub(super) victims: Victims<'a>,
    pub(super) layout: Layout,
}

impl Draft<'_> {
    fn complete(mut self, under_limits: &[Victim]) -> Option<Self> {
        let Claimant { state, job, request, .. } = self.victims.claimant();
        let is_single = request.task_count() == 1;
        for &(group, count) in &request.parts {
            let left = count - self.seat_without_victims(group, count);
            if !self.seat_with_victims(group, left, is_single.then_some(under_limits)) {
                return None;
            }
        }
        if !self.victims.are_within_limits() {
            let goal = Goal { seats: None, beside: &self.layout, limits: Some(under_limits) };
            for victim in self.victims.find(goal)? {
                self.victims.add(&victim);
            }
        }
        if !is_single && !self.victims.is_empty() {
            self.spare_the_needless();
        }
        let is_taken_over = |victim: &Victim| {
            !matches!(victim.unit, Unit::Claim(_))
                || self.victims.nodes_of(victim.unit).any(|node| self.layout.contains_key(&node))
        };
        // A later task's victim may be one that an earlier task had to be near.
        let is_allowed = || {
            state.check_allows_all(
                *job,
                places_in(&self.layout),
                Purpose::NewClaim(&self.victims.removed()),
            )
        };
        (self.victims.iter().all(is_taken_over) && is_allowed()).then_some(self)
    }

    /// The groups on a node with one more task of `group`, if the node could ever hold that.
    pub(super) fn with_one_more(&self, node: NodeKey, group: usize) -> Option<Vec<usize>> {
        let claimant @ Claimant { state, job, shape, .. } = self.victims.claimant();
        let seated = self.layout.get(&node).map_or(&[][..], Vec::as_slice);
        let is_possible = place::could_serve(state, shape, group, node)
            && place::seats_left(state, *job, node) as usize > seated.len();
        let groups = is_possible.then(|| [seated, &[group]].concat())?;
        claimant.bound_on(node).is_none_or(|room| all_fit(&room, shape, &groups)).then_some(groups)
    }

    /// Returns how many tasks found room that is free, or that is being vacated already.
    fn seat_without_victims(&mut self, group: usize, count: u32) -> u32 {
        let (claimant, nodes, mut seated) = (self.victims.claimant(), self.nodes, 0);
        let cleared = self.victims.iter().flat_map(|victim| self.victims.nodes_of(victim.unit));
        let cleared: BTreeSet<_> = cleared.filter(|node| nodes.contains(node)).collect();
        let mut fill = |node| {
            let room = self.victims.room_on(node);
            while seated < count
                && let Some(groups) = self.with_one_more(node, group)
                && all_fit(&room, claimant.shape, &groups)
                && !self.is_barred(node, &groups)
                && self.victims.allow((group, node), &self.layout, [])
            {
                self.layout.insert(node, groups);
                seated += 1;
            }
            seated == count
        };
        if !cleared.into_iter().any(&mut fill) {
            claimant.visit_nodes_with_room(nodes, group, fill);
        }
        seated
    }

    /// The holder of a node's reservation, if these tasks would delay it.
    fn holder_in_the_way(&self, node: NodeKey, groups: &[usize]) -> Option<JobKey> {
        let Claimant { state, job, shape, .. } = self.victims.claimant();
        let usable = Usable::on(state, node, Asker::Job(*job));
        usable
            .holder_in_the_way(shape.deadline(state.now))
            .filter(|_| !all_fit(&usable.spare(), shape, groups))
    }

    fn is_firm(&self, node: NodeKey, groups: &[usize]) -> bool {
        let holder = self.holder_in_the_way(node, groups);
        holder.is_some_and(|holder| self.right_to_pass(holder, node, groups).is_none())
    }

    /// A reservation gives way if its holder would be a borrower. It also does if borrowers on its
    /// node could be evicted for the room instead: that would delay it no less.
    fn right_to_pass(&self, holder: JobKey, node: NodeKey, groups: &[usize]) -> Option<Cause> {
        let (claimant, state) = (self.victims.claimant(), self.victims.claimant().state);
        claimant.right_to_pass(holder).or_else(|| {
            let (mut room, mut right) = (state.nodes[node].capacity.clone(), None);
            for (key, attempt) in state.ledger.attempts_on(node) {
                match claimant.victim(key).filter(|victim| victim.taking.right != Right::Priority) {
                    Some(victim) => right = right.or(Some(victim.taking.right)),
                    None => room.take(attempt.ask(), &attempt.seat.devices),
                }
            }
            room.amounts -= &state.ledger.on_node(node).free.amounts;
            right.filter(|_| all_fit(&room, claimant.shape, groups)).map(Right::cause)
        })
    }

    pub(super) fn is_barred(&self, node: NodeKey, groups: &[usize]) -> bool {
        self.respects_reservations && self.is_firm(node, groups)
    }

    fn meets_firm_reservation(&self) -> bool {
        self.layout.iter().any(|(node, groups)| self.is_firm(*node, groups))
    }

    fn finish(self) -> Option<Plan> {
        let Claimant { state, shape, is_backfill, .. } = self.victims.claimant();
        let mut chosen = Vec::from_iter(self.victims.iter());
        chosen.sort_by_key(|victim| victim.preference());
        let causes: Vec<_> = match self.victims.use_a_right() {
            true => chosen.iter().map(|victim| victim.taking.right.cause()).collect(),
            false if *is_backfill => vec![Right::Backfill.cause()],
            false => self.causes_without_victims()?,
        };
        // Of the guarantees that were called on, the deepest shields the job from the most
        // claimants.
        let depth = |account: &_| state.queues.account(*account).depth;
        let shield = causes.iter().filter_map(|cause| cause.shield).max_by_key(depth);
        let won_for = causes.iter().filter_map(|cause| cause.won_for).min_by_key(depth);
        let reason = causes.iter().map(|cause| cause.reason).min()?;
        let (mut seats, mut victims, mut yielding) = (Seats::new(), Vec::new(), Vec::new());
        for victim in chosen {
            let Cause { reason, .. } = victim.taking.right.cause();
            victims.extend(self.victims.attempts_of(victim.unit).map(|attempt| (attempt, reason)));
            if let Unit::Claim(claim) = victim.unit {
                yielding.push((claim, reason));
            }
        }
        for (&node, groups) in &self.layout {
            let mut room = self.victims.room_on(node);
            seats.extend(groups.iter().map(|&group| Seat {
                group,
                node,
                devices: room.seat(&shape.asks[group]),
            }));
        }
        Some(Plan { seats, victims, yielding, cause: Cause { reason, shield, won_for } })
    }

    /// The rights to pass each reservation in the way, or else to room that is being vacated.
    fn causes_without_victims(&self) -> Option<Vec<Cause>> {
        let claimant @ Claimant { state, job, shape, request, .. } = self.victims.claimant();
        let on_nodes = self.layout.iter().filter_map(|(node, groups)| {
            Some(self.right_to_pass(self.holder_in_the_way(*node, groups)?, *node, groups))
        });
        let under_limits =
            place::reserved_maxes(state, *job, &request.total, shape.deadline(state.now)).map(
                |limit| match limit {
                    Limit::Reserved { holder, .. } => claimant.right_to_pass(holder),
                    _ => None,
                },
            );
        let mut causes = on_nodes.chain(under_limits).collect::<Option<Vec<_>>>()?;
        if causes.is_empty() {
            causes.extend(self.layout.keys().find_map(|node| claimant.right_to_vacated(*node)));
        }
        Some(causes)
    }
}
