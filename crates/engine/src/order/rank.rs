//! The order of sibling queues, and the search for the first lane in the whole order.

use super::lane::LaneOrder;
use super::{Demand, Waiting};
use crate::base::amounts::Share;
use crate::base::tree::{Summary, Tree};
use crate::state::{AccountKey, JobKey, LaneKey, State};

/// The work that waits in one account, in order.
#[derive(Debug, Clone, Default)]
pub(super) struct Line {
    /// A queue has both lanes and children if a new configuration made it a parent while it had jobs.
    pub(super) lanes: Tree<LaneOrder, Demand>,
    pub(super) children: Tree<Rank, Demand>,
    /// Its key among its parent's `children`, while any lane waits in it or beneath it.
    pub(super) rank: Option<Rank>,
    pub(super) is_unranked: bool,
    /// Those that wait, of the jobs that were submitted to this very queue.
    pub(super) tasks: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    standing: Standing,
    first_arrival: u64,
    pub(super) account: AccountKey,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// With how full its guarantee is.
    BelowGuarantee(Share),
    /// With its dominant share over its weight.
    Rest(Share),
}

impl Line {
    /// Its entry among its parent's `children`.
    pub(super) fn entry(&self, state: &State, key: AccountKey) -> Option<(Rank, Demand)> {
        if self.lanes.is_empty() && self.children.is_empty() {
            return None;
        }
        let (account, tally) = (state.queues.account(key), state.ledger.tally(key, None));
        let mut used = tally.used.clone();
        used += &tally.claimed;
        let standing = match account.quotas.guaranteed.fullness(&used) {
            Some(fullness) => Standing::BelowGuarantee(fullness),
            None => {
                let measure = &state.nodes.partition(account.partition).measure;
                Standing::Rest(used.dominant_share(measure, account.quotas.weight))
            }
        };
        let demand = self.lanes.summary().join(self.children.summary());
        Some((Rank { standing, first_arrival: demand.first_arrival, account: key }, demand))
    }
}

impl Waiting {
    pub(super) fn line(&mut self, key: AccountKey) -> &mut Line {
        if !self.lines.contains_key(key) {
            self.lines.insert(key, Line::default());
        }
        &mut self.lines[key]
    }

    /// The waiting tasks of the jobs that were submitted to this very queue.
    pub(crate) fn tasks_in(&self, account: AccountKey) -> u64 {
        self.lines.get(account).map_or(0, |line| line.tasks)
    }

    /// Notes that an account's rank, and so those above it, may have changed.
    pub(crate) fn unrank(&mut self, key: AccountKey) {
        if !std::mem::replace(&mut self.line(key).is_unranked, true) {
            self.unranked.push_back(key);
        }
    }

    /// A parent goes to the back of the list, so many changes beneath it cost it one update.
    pub(crate) fn rerank(&mut self, state: &State) {
        while let Some(key) = self.unranked.pop_front() {
            let Some(line) = self.lines.get_mut(key) else { continue };
            line.is_unranked = false;
            let Some(parent) = state.queues.get_account(key).and_then(|own| own.parent) else {
                continue;
            };
            let entry = line.entry(state, key);
            let old = std::mem::replace(&mut line.rank, entry.map(|(rank, _)| rank));
            self.line(parent).children.replace(old, entry);
            self.unrank(parent);
        }
    }

    /// The first lane under `account` whose demand is `promising`.
    pub(crate) fn first_lane(
        &self,
        account: AccountKey,
        promising: &impl Fn(&Demand) -> bool,
    ) -> Option<LaneKey> {
        self.find_account(account, promising, &mut |at| self.find_lane(at, promising, &mut Some))
    }

    /// The first answer that `visit` gives, in order, among the accounts at or under `key` that
    /// have lanes of their own and whose demand is `promising`.
    pub(crate) fn find_account<T>(
        &self,
        key: AccountKey,
        promising: &impl Fn(&Demand) -> bool,
        visit: &mut impl FnMut(AccountKey) -> Option<T>,
    ) -> Option<T> {
        let Line { lanes, children, .. } = self.lines.get(key)?;
        let own = if lanes.is_empty() { None } else { visit(key) };
        own.or_else(|| {
            children.find(promising, &mut |rank| self.find_account(rank.account, promising, visit))
        })
    }

    /// The same among an account's own lanes.
    pub(crate) fn find_lane<T>(
        &self,
        account: AccountKey,
        promising: &impl Fn(&Demand) -> bool,
        visit: &mut impl FnMut(LaneKey) -> Option<T>,
    ) -> Option<T> {
        self.lines.get(account)?.lanes.find(promising, &mut |order| visit(order.lane))
    }

    /// Whether one waiting job comes before another of the same partition.
    pub(crate) fn precedes(&self, state: &State, one: JobKey, other: JobKey) -> bool {
        let [ours, theirs] = [one, other].map(|job| state.jobs[job].account);
        let rank = |account| self.lines.get(account).and_then(|line| line.rank);
        match state.queues.branches(ours, theirs) {
            Some((left, right)) => rank(left) < rank(right),
            None if ours == theirs => {
                let order = |job| LaneOrder::of(state, job, LaneKey::default());
                order(one) < order(other)
            }
            None => state.queues.account(ours).depth < state.queues.account(theirs).depth,
        }
    }
}
