//! The work that some rights reach, found from its queues and not from its nodes.
//!
//! Most claimants have a right to little or nothing. Without this, finding that out would take a
//! look at every task of the partition.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Break, Continue};

use super::rights::Rights;
use crate::base::amounts::Resource;
use crate::state::{AccountKey, AttemptKey, NodeKey, State};

/// Running attempts with their nodes: those of the largest shares first, and of one queue the
/// lowest priorities.
pub(super) struct Exposed<'a> {
    state: &'a State,
    pub(super) attempts: Vec<(NodeKey, AttemptKey)>,
    /// The search found all of them, and did not stop at its bound.
    pub(super) is_complete: bool,
    steps_left: usize,
}

impl<'a> Exposed<'a> {
    /// Looks at no more than `most` attempts and queues, all of them at or beneath `top`. Work on
    /// lent room is of another partition's queues, and so is never among them.
    pub(super) fn to(
        state: &'a State,
        rights: &Rights,
        top: Option<AccountKey>,
        most: usize,
    ) -> Self {
        let mut exposed =
            Self { state, attempts: Vec::new(), is_complete: false, steps_left: most };
        exposed.is_complete = exposed.add_all(rights, top).is_continue();
        exposed
    }

    fn add_all(&mut self, rights: &Rights, top: Option<AccountKey>) -> ControlFlow<()> {
        for theirs in branches(self.state, rights, top) {
            self.add_branch(theirs)?;
        }
        self.add_own(rights.account(), rights.priority())
    }

    fn add_branch(&mut self, key: AccountKey) -> ControlFlow<()> {
        let state = self.state;
        self.step()?;
        for child in state.shares.borrowers(key) {
            self.add_branch(child)?;
        }
        self.add_own(key, Some(i64::MAX))
    }

    fn add_own(&mut self, key: AccountKey, below: Option<i64>) -> ControlFlow<()> {
        let running = self.state.ledger.of_account(key).running.iter();
        for ((_, attempt), node) in
            running.take_while(|((own, _), _)| Some(i64::from(*own)) < below)
        {
            self.step()?;
            self.attempts.push((*node, *attempt));
        }
        Continue(())
    }

    fn step(&mut self) -> ControlFlow<()> {
        let Some(left) = self.steps_left.checked_sub(1) else { return Break(()) };
        self.steps_left = left;
        self.state.work.raise();
        Continue(())
    }
}

/// The branches beside the claimant's, beneath `top`, over which it has a right.
fn branches(
    state: &State,
    rights: &Rights,
    top: Option<AccountKey>,
) -> impl Iterator<Item = AccountKey> {
    let own =
        state.queues.lineage(rights.account()).take_while(move |(ours, _)| Some(*ours) != top);
    own.filter_map(|(ours, branch)| Some((ours, branch.parent?))).flat_map(move |(ours, parent)| {
        let siblings = state.shares.borrowers(parent).filter(move |theirs| *theirs != ours);
        siblings.take_while(move |theirs| rights.between(state, ours, *theirs).is_some())
    })
}

/// Every node on which the rights reach a task or a claim, if those are few. Where they are many, a
/// walk over all nodes soon meets one.
pub(super) fn few_nodes(state: &State, rights: &Rights) -> Option<BTreeSet<NodeKey>> {
    let partition = state.queues.account(rights.account()).partition;
    let most = state.nodes.partition(partition).index.members().len() / 4;
    if state.ledger.has_guests(partition) || state.holds.claims().len() > most {
        return None;
    }
    let tasks = |key| state.ledger.tally(key, None).staying(&Resource::SLOT) as usize;
    if branches(state, rights, None).take(most + 1).map(tasks).sum::<usize>() > most {
        return None;
    }
    let exposed = Some(Exposed::to(state, rights, None, most)).filter(|it| it.is_complete)?;
    let claims = state.holds.claims().map(|(_, claim)| claim).filter(|claim| {
        let holder = &state.jobs[claim.job];
        rights.over(state, holder.account, holder.priority).is_some()
    });
    let claimed = claims.flat_map(|claim| &claim.seats).map(|seat| seat.node);
    let mut nodes =
        BTreeSet::from_iter(exposed.attempts.iter().map(|(node, _)| *node).chain(claimed));
    nodes.retain(|node| state.nodes[*node].is_open() && state.nodes[*node].partition == partition);
    Some(nodes)
}
