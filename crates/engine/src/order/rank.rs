//! The order of sibling queues, and the search for the first lane in the whole order.

use super::family::FamilySet;
use super::hidden::Hidden;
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
    pub(super) hidden: Option<Box<Hidden>>,
    pub(super) is_unranked: bool,
    /// Those that wait, of the jobs that were submitted to this very queue.
    pub(super) tasks: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    fullness: Fullness,
    first_arrival: u64,
    pub(super) account: AccountKey,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fullness {
    /// With how full its guarantee is.
    BelowGuarantee(Share),
    /// With its dominant share over its weight.
    Rest(Share),
}

impl Line {
    pub(super) fn hidden_families(&self) -> FamilySet {
        self.hidden.as_ref().map_or(FamilySet::NONE, |hidden| hidden.families)
    }

    /// Its entry among its parent's `children`.
    pub(super) fn entry(&self, state: &State, key: AccountKey) -> Option<(Rank, Demand)> {
        if self.lanes.is_empty() && self.children.is_empty() {
            return None;
        }
        let (account, tally) = (state.queues.account(key), state.ledger.tally(key, None));
        let mut used = tally.used.clone();
        used += &tally.claimed;
        let fullness = match account.quotas.guaranteed.fullness(&used) {
            Some(fullness) => Fullness::BelowGuarantee(fullness),
            None => {
                let measure = &state.nodes.partition(account.partition).measure;
                Fullness::Rest(used.dominant_share(measure, account.quotas.weight))
            }
        };
        let mut demand = self.lanes.summary().join(self.children.summary());
        if let Some(hidden) = &self.hidden {
            (demand.families, demand.has_hidden) =
                (demand.families.without(&hidden.families), true);
            demand.reserves_unlisted |= hidden.would_reserve;
        }
        Some((Rank { fullness, first_arrival: demand.first_arrival, account: key }, demand))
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
            let Some(account) = state.queues.get_account(key) else { continue };
            self.hide_behind_limits(state, key);
            let (Some(parent), line) = (account.parent, &mut self.lines[key]) else { continue };
            let entry = line.entry(state, key);
            let old = std::mem::replace(&mut line.rank, entry.map(|(rank, _)| rank));
            self.line(parent).children.replace(old, entry);
            self.unrank(parent);
        }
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

    /// How many jobs of its own queue come before this one, counted up to `most`.
    pub(crate) fn jobs_ahead(&self, state: &State, job: JobKey, most: usize) -> usize {
        let (own, mut count) = (LaneOrder::of(state, job, LaneKey::default()), 0);
        let Some(line) = self.lines.get(state.jobs[job].account) else { return 0 };
        line.lanes.find(&|_| true, &mut |order| {
            let is_ahead = |arrival: &u64| order.place_of(*arrival) < own.place();
            if order.place() >= own.place() || count >= most {
                return Some(());
            }
            let behind = self.lanes[order.lane].behind.keys().take(most);
            count += 1 + behind.take_while(|arrival| is_ahead(arrival)).count();
            None
        });
        count.min(most)
    }

    /// How many queues with waiting work come before this one, counted up to `most`.
    pub(crate) fn queues_ahead(&self, state: &State, own: AccountKey, most: usize) -> usize {
        let root = state.queues.root_account(state.queues.account(own).partition);
        let is_listed = self.lines.get(own).is_some_and(|line| !line.lanes.is_empty());
        let (Some(root), mut count) = (root.filter(|_| is_listed), 0) else { return 0 };
        self.find_account(root, &|_| true, &mut |account| {
            count += usize::from(account != own);
            (account == own || count == most).then_some(())
        });
        count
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
