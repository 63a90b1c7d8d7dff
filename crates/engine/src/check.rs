//! A driver's own rules on where a task may run, which the engine asks about but does not know.

use std::fmt::Debug;
use std::sync::Arc;

use allot_model::{AttemptId, JobId, Name};
use smallvec::SmallVec;

use crate::base::counter::Counter;
use crate::state::holds::Layout;
use crate::state::ledger::{Attempt, Life};
use crate::state::shape::{Seat, Shape};
use crate::state::{AttemptKey, JobKey, NodeKey, State};

/// The driver's name for all tasks that its check treats alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Class(pub u64);

/// Answers depend only on what the engine and the driver have told it, so that runs repeat.
///
/// A refusal is a phrase that follows a count of nodes, as in "3 with port 80 taken".
pub trait Check: Debug + Send + Sync {
    /// Whether the node could ever take such a task, whatever runs.
    fn admits(&self, class: Class, node: &str) -> Result<(), Name>;

    /// Whether it can take one now. Asked only of nodes that admit it and would have the room.
    fn allows(&self, class: Class, node: &str, supposed: Supposition<'_>) -> Result<(), Name>;

    /// The same for a reservation: whether it could take one as the work that runs there ends.
    fn will_allow(&self, class: Class, node: &str, supposed: Supposition<'_>) -> Result<(), Name> {
        self.allows(class, node, supposed)
    }

    /// For each node, how much such a task would rather go to another of them. It is zero only where
    /// no node at all could suit it better, which spares the engine a comparison.
    fn dislikes(&self, _: Class, nodes: &[&str], _: Supposition<'_>) -> Vec<u32> {
        vec![0; nodes.len()]
    }

    /// Whether all of these may be evicted at once. Some may have been told already.
    fn lets_go(&self, attempts: &[AttemptId]) -> bool;

    /// Whether the driver would remove an attempt although `lets_go` refuses, for a job that is
    /// critical or has reached its [`forces_from`](crate::Submission::forces_from).
    fn may_force(&self, _: AttemptId) -> bool {
        false
    }

    /// Whether such a task may start on trial: it would be let go when its room is needed.
    fn may_try(&self, _: Class) -> bool {
        true
    }

    /// Whether a gang that has started may now lose its tasks one by one. The driver must then end
    /// each task that is evicted for good, since a gang only starts whole.
    fn goes_singly(&self, _: JobId) -> bool {
        false
    }

    /// The attempts whose work would be lost with this one's.
    fn dependents(&self, _: AttemptId) -> Vec<AttemptId> {
        Vec::new()
    }

    /// An attempt of a job with classes has entered the ledger. It may leave again unannounced
    /// within the round, so this is no order to run it.
    fn entered(&self, attempt: AttemptId, class: Class, node: &Name);

    fn left(&self, attempt: AttemptId);
}

/// What a check is to suppose, beside the attempts that have `entered`.
#[derive(Debug, Clone, Copy, Default)]
pub struct Supposition<'a> {
    /// Tasks that run as well, each with its node.
    pub added: &'a [(Class, &'a str)],
    /// Attempts that have gone.
    pub removed: &'a [AttemptId],
}

/// The driver's check, if it has one.
#[derive(Debug, Clone, Default)]
pub(crate) struct Checker {
    check: Option<Arc<dyn Check>>,
    /// How many nodes it has refused in the search for the lane in hand.
    refusals: Counter,
    /// How many sets of victims the check has refused to let go, since the engine began.
    vetoes: Counter,
}

impl Checker {
    pub(crate) fn new(check: Arc<dyn Check>) -> Self {
        Self { check: Some(check), ..Self::default() }
    }

    pub(crate) fn is_present(&self) -> bool {
        self.check.is_some()
    }

    pub(crate) fn has_refused(&self) -> bool {
        self.refusals.get() > 0
    }

    pub(crate) fn forget_refusals(&mut self) {
        self.refusals = Counter::default();
    }

    pub(crate) fn lets_go(&self, attempts: impl FnOnce() -> Vec<AttemptId>) -> bool {
        let lets_go = self.check.as_ref().is_none_or(|check| check.lets_go(&attempts()));
        if !lets_go {
            self.vetoes.raise();
        }
        lets_go
    }

    pub(crate) fn vetoes(&self) -> u64 {
        self.vetoes.get()
    }

    pub(crate) fn may_force(&self, attempts: &[AttemptId]) -> bool {
        self.check.as_ref().is_none_or(|check| attempts.iter().all(|id| check.may_force(*id)))
    }
}

/// The place of a task that is only planned: its group and its node.
pub(crate) type Place = (usize, NodeKey);

/// Why the check is asked about a place. A claim names the attempts that will have gone by its
/// start.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Purpose<'a> {
    Start,
    /// A start that waits for work to end.
    Reservation,
    /// A start that must not bar the node's reservation, whose room it takes.
    Trial,
    /// A claim that is yet to be made. It comes after all existing claims, including the job's own.
    NewClaim(&'a [AttemptId]),
    OldClaim(&'a [AttemptId]),
}

pub(crate) fn places_of(seats: &[Seat]) -> impl Iterator<Item = Place> {
    seats.iter().map(|seat| (seat.group, seat.node))
}

pub(crate) fn places_in(layout: &Layout) -> impl Iterator<Item = Place> {
    layout.iter().flat_map(|(node, groups)| groups.iter().map(|group| (*group, *node)))
}

impl State {
    fn check_of(&self, shape: &Shape, group: usize) -> Option<(&dyn Check, Class)> {
        Some((self.checker.check.as_deref()?, *shape.classes.get(group)?))
    }

    pub(crate) fn is_checked(&self, shape: &Shape) -> bool {
        self.check_of(shape, 0).is_some()
    }

    pub(crate) fn check_admits(&self, shape: &Shape, (group, node): Place) -> Result<(), Name> {
        let Some((check, class)) = self.check_of(shape, group) else { return Ok(()) };
        check.admits(class, &self.nodes[node].spec.name)
    }

    /// Whether a task may join the job's others that are planned `beside` it. The check must agree
    /// both with and without other jobs' claims, since those may or may not be served.
    pub(crate) fn check_allows(
        &self,
        job: JobKey,
        (group, node): Place,
        beside: impl IntoIterator<Item = Place>,
        purpose: Purpose<'_>,
    ) -> Result<(), Name> {
        let shape = &self.jobs[job].shape;
        let Some((check, class)) = self.check_of(shape, group) else { return Ok(()) };
        let name = |node: NodeKey| &*self.nodes[node].spec.name;
        check.admits(class, name(node))?;
        if matches!(purpose, Purpose::Trial) && !check.may_try(class) {
            return Err("reserved, and it could not be evicted there".into());
        }
        let classed = |job: JobKey, (group, node): Place| {
            Some((*self.jobs[job].shape.classes.get(group)?, name(node)))
        };
        let mut added: Vec<_> = beside.into_iter().filter_map(|at| classed(job, at)).collect();
        let own = added.len();
        // A claim yields only to older ones, or two could bar each other.
        let (first_own, removed) = match purpose {
            Purpose::Start | Purpose::Reservation | Purpose::Trial => {
                (self.holds.claims_of(job).first(), &[][..])
            }
            Purpose::OldClaim(removed) => (self.holds.claims_of(job).first(), removed),
            Purpose::NewClaim(removed) => (None, removed),
        };
        let earlier = self.holds.claims().take_while(|(key, _)| Some(key) != first_own);
        for (_, claim) in earlier {
            added.extend(places_of(&claim.seats).filter_map(|at| classed(claim.job, at)));
        }
        if let (Purpose::Trial, Some(holder)) = (purpose, self.holds.calendar(node).reserved_by()) {
            let held = self.holds.reservation(holder).filter(|_| holder != job);
            added.extend(
                held.iter()
                    .flat_map(|it| places_in(&it.nodes))
                    .filter_map(|at| classed(holder, at)),
            );
        }
        let ask = |added| match purpose {
            Purpose::Reservation => {
                check.will_allow(class, name(node), Supposition { added, removed })
            }
            _ => check.allows(class, name(node), Supposition { added, removed }),
        };
        ask(&added[..own])
            .and_then(|()| if added.len() > own { ask(&added) } else { Ok(()) })
            .inspect_err(|_| self.checker.refusals.raise())
    }

    /// Whether a job's tasks may take all these places, in some order.
    pub(crate) fn check_allows_all(
        &self,
        job: JobKey,
        places: impl IntoIterator<Item = Place>,
        purpose: Purpose<'_>,
    ) -> bool {
        if !self.is_checked(&self.jobs[job].shape) {
            return true;
        }
        let (mut left, mut taken): (Vec<_>, Vec<_>) = (Vec::from_iter(places), Vec::new());
        let allows = |place: Place, taken: &[Place]| {
            self.check_allows(job, place, taken.iter().copied(), purpose).is_ok()
        };
        while let Some(next) = left.iter().position(|place| allows(*place, &taken)) {
            taken.push(left.swap_remove(next));
        }
        left.is_empty()
    }

    /// Whether no other node could suit any of these tasks better, each beside those before it.
    pub(crate) fn check_is_content(
        &self,
        shape: &Shape,
        places: impl IntoIterator<Item = Place>,
    ) -> bool {
        let mut added = SmallVec::<[_; 1]>::new();
        places.into_iter().all(|(group, node)| {
            let Some((check, class)) = self.check_of(shape, group) else { return true };
            let name = &*self.nodes[node].spec.name;
            let dislikes =
                check.dislikes(class, &[name], Supposition { added: &added, removed: &[] });
            added.push((class, name));
            dislikes == [0]
        })
    }

    /// How much one more task of `group` would dislike each of the nodes.
    pub(crate) fn check_dislikes(
        &self,
        shape: &Shape,
        group: usize,
        nodes: &[NodeKey],
        beside: &[Seat],
    ) -> Vec<u32> {
        let Some((check, class)) = self.check_of(shape, group) else { return vec![0; nodes.len()] };
        let name = |node: &NodeKey| &*self.nodes[*node].spec.name;
        let added =
            Vec::from_iter(beside.iter().map(|it| (shape.classes[it.group], name(&it.node))));
        let names = Vec::from_iter(nodes.iter().map(name));
        check.dislikes(class, &names, Supposition { added: &added, removed: &[] })
    }

    /// Whether evicting the attempt means evicting all of its job.
    pub(crate) fn goes_with_its_gang(&self, attempt: &Attempt) -> bool {
        let goes_singly = |check: &dyn Check| check.goes_singly(self.jobs[attempt.job].id);
        attempt.shape.is_gang()
            && (attempt.on_trial || !self.checker.check.as_deref().is_some_and(goes_singly))
    }

    /// The attempt, or all of its gang that would go with it and has not been told to stop.
    pub(crate) fn stopping_with(&self, key: AttemptKey) -> Vec<AttemptKey> {
        let attempt = &self.ledger[key];
        if !self.goes_with_its_gang(attempt) {
            return vec![key];
        }
        let gang = self.ledger.of_job(attempt.job).attempts();
        gang.filter(|member| self.ledger[*member].life == Life::Running).collect()
    }

    /// The running attempts that cannot outlive this one.
    pub(crate) fn dependents_of(&self, key: AttemptKey) -> impl Iterator<Item = &Attempt> {
        let check = self.checker.check.as_deref();
        let named = check.map(|check| check.dependents(self.attempt_id(key))).unwrap_or_default();
        let known = named.into_iter().filter_map(|id| Some(&self.ledger[self.attempt_key(id)?]));
        known.filter(|attempt| attempt.life == Life::Running)
    }

    /// These victims and all attempts that are stopping. Empty if the driver has no check.
    pub(crate) fn with_leaving(&self, victims: impl Iterator<Item = AttemptKey>) -> Vec<AttemptId> {
        if self.checker.check.is_none() {
            return Vec::new();
        }
        let stopping = self.ledger.stopping().map(|(_, key)| key);
        victims.chain(stopping).map(|key| self.attempt_id(key)).collect()
    }

    /// Returns whether the check has a say in the attempt's job.
    pub(crate) fn tell_check_of_entry(&self, key: AttemptKey) -> bool {
        let Attempt { shape, seat, .. } = &self.ledger[key];
        let Some((check, class)) = self.check_of(shape, seat.group) else { return false };
        check.entered(self.attempt_id(key), class, &self.nodes[seat.node].spec.name);
        true
    }

    pub(crate) fn tell_check_of_exit(&self, key: AttemptKey) {
        let Attempt { shape, seat, .. } = &self.ledger[key];
        if let Some((check, _)) = self.check_of(shape, seat.group) {
            check.left(self.attempt_id(key));
        }
    }
}
