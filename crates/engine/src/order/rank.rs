//! The order of sibling queues, and the search for the first lane in the whole order.

use allot_model::Fairness;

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
    /// The waiting tasks of the jobs that were submitted to this very queue.
    pub(super) tasks: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    fullness: Fullness,
    /// Rises with recent use, and breaks ties among queues that are equally full.
    recent: u64,
    first_arrival: u64,
    pub(super) account: AccountKey,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fullness {
    /// With how full its guarantee is.
    BelowGuarantee(Share),
    /// With its dominant share over its weight. Under `fairness: past` that includes recent use.
    Rest(Share),
}

impl Rank {
    fn of(state: &State, key: AccountKey, first_arrival: u64) -> Self {
        let (account, tally) = (state.queues.account(key), state.ledger.tally(key, None));
        let (quotas, measure) =
            (&account.quotas, &state.nodes.partition(account.partition).measure);
        let mut used = tally.with_trials();
        used += &tally.claimed;
        // Positive numbers are in the order of their bits. The last few are dropped, so that
        // rounding does not tell equal pasts apart.
        let with_recent_use = |present: Share, divisor: f64| {
            state.past.recent.added_to(present.ratio(), key, divisor).to_bits() >> 14
        };
        let (fullness, recent) = match quotas.guaranteed.fullness(&used) {
            Some(fullness) => {
                let guaranteed = quotas.guaranteed.share_of(measure).max(Share(1));
                (Fullness::BelowGuarantee(fullness), with_recent_use(fullness, guaranteed.ratio()))
            }
            None => {
                let share = used.dominant_share(measure, quotas.weight);
                let sum = with_recent_use(share, quotas.weight.into());
                match state.scheduling.fairness {
                    Fairness::Present => (Fullness::Rest(share), sum),
                    // Of two equal sums, the one with the larger share has the less recent use.
                    Fairness::Past => (Fullness::Rest(Share(sum)), u64::MAX - share.0),
                }
            }
        };
        Self { fullness, recent, first_arrival, account: key }
    }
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
        let mut demand = self.lanes.summary().join(self.children.summary());
        if let Some(hidden) = &self.hidden {
            (demand.families, demand.has_hidden) =
                (demand.families.without(&hidden.families), true);
            demand.reserves_unlisted |= hidden.would_reserve;
        }
        Some((Rank::of(state, key, demand.first_arrival), demand))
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

    /// Notes that time has moved the rank of every account in which work waits.
    pub(crate) fn unrank_all(&mut self, state: &State) {
        let roots = state.nodes.partitions().filter_map(|(at, _)| state.queues.root_account(at));
        let mut left = Vec::from_iter(roots);
        while let Some(key) = left.pop() {
            if let Some(line) = self.lines.get(key) {
                line.children.for_each(|rank| left.push(rank.account));
                self.unrank(key);
            }
        }
    }

    /// Ranks anew each account that has changed. A parent goes to the back of the list, so many
    /// changes beneath it cost it one update.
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

    /// The jobs of its own queue that come before this one, lane by lane, and at most so many.
    pub(crate) fn ahead_in_queue(&self, state: &State, job: JobKey, most: usize) -> Vec<JobKey> {
        let (own, mut ahead) = (LaneOrder::of(state, job, LaneKey::default()), Vec::new());
        self.find_lane(state.jobs[job].account, &|_| true, &mut |lane| {
            let is_ahead = |other: &JobKey| LaneOrder::of(state, *other, LaneKey::default()) < own;
            let before = ahead.len();
            ahead.extend(self.lanes[lane].jobs().take(most - before).take_while(is_ahead));
            (ahead.len() == before).then_some(())
        });
        ahead
    }

    /// Whether work waits in another account of the same partition.
    pub(crate) fn has_rivals(&self, state: &State, own: AccountKey) -> bool {
        let root = state.queues.root_account(state.queues.account(own).partition);
        let is_other = &mut |account| (account != own).then_some(());
        root.is_some_and(|root| self.find_account(root, &|_| true, is_other).is_some())
    }

    /// How many queues with waiting work come before this one, counted up to `most`.
    pub(crate) fn queues_ahead(&self, state: &State, own: AccountKey, most: usize) -> usize {
        let root = state.queues.root_account(state.queues.account(own).partition);
        let is_listed = self.lines.get(own).is_some_and(|line| !line.lanes.is_empty());
        let (Some(root), mut count) = (root.filter(|_| is_listed), 0) else { return 0 };
        self.find_account(root, &|_| true, &mut |account| {
            // Work that only a limit holds back is in nobody's way.
            let demand = self.lines[account].lanes.summary();
            count +=
                usize::from(account != own && (demand.awake || demand.families != FamilySet::NONE));
            (account == own || count == most).then_some(())
        });
        count
    }

    /// Whether one job comes before another of the same partition, or would if it waited.
    pub(crate) fn precedes(&self, state: &State, one: JobKey, other: JobKey) -> bool {
        let [ours, theirs] = [one, other].map(|job| state.jobs[job].account);
        let rank = |account, job: JobKey| {
            let listed = self.lines.get(account).and_then(|line| line.rank);
            listed.unwrap_or_else(|| Rank::of(state, account, state.jobs[job].arrival))
        };
        match state.queues.branches(ours, theirs) {
            Some((left, right)) => rank(left, one) < rank(right, other),
            None if ours == theirs => {
                let order = |job| LaneOrder::of(state, job, LaneKey::default());
                order(one) < order(other)
            }
            None => state.queues.account(ours).depth < state.queues.account(theirs).depth,
        }
    }
}
