//! Lanes that sleep on a limit.
//!
//! Thousands may wait behind one max, and the room that a task leaves is enough for one or two. So
//! a limit that has eased wakes only the first lane that would now fit under it, and wakes the next
//! when that one has had its turn.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{Name, Party};

use super::lane::LaneOrder;
use super::need::{Headroom, LimitId, Measure, Need, need_under};
use super::{Demand, Waiting};
use crate::base::tree::{Summary, Tree};
use crate::place::Limit;
use crate::state::job::{Job, Owner};
use crate::state::{AccountKey, LaneKey, PartitionKey, QueueKey, State};

/// The lanes that sleep on one limit, in the order of each queue that they wait in.
#[derive(Debug, Clone, Default)]
pub(super) struct Sleepers {
    lanes: BTreeMap<AccountKey, Tree<LaneOrder, Need>>,
    /// The summary of each of those trees.
    least: Tree<AccountKey, Need>,
}

impl Sleepers {
    fn replace(&mut self, at: AccountKey, old: Option<LaneOrder>, new: Option<(LaneOrder, Need)>) {
        let lanes = self.lanes.entry(at).or_default();
        let was_listed = !lanes.is_empty();
        lanes.replace(old, new);
        let least = (!lanes.is_empty()).then(|| (at, *lanes.summary()));
        self.least.replace(was_listed.then_some(at), least);
        if least.is_none() {
            self.lanes.remove(&at);
        }
    }

    /// The first lane that needs no more than `amount`, if the holder's reservation yields to it.
    fn first_above(&self, holder: &Job, amount: i64) -> Option<LaneKey> {
        let lanes = self.lanes.get(&holder.account)?;
        let first = lanes.find(&|need| need.amount <= amount, &mut |order| Some(*order))?;
        (first.priority.0 > holder.priority).then_some(first.lane)
    }

    fn first_in(&self, account: AccountKey, headroom: &Headroom) -> Option<LaneKey> {
        self.lanes.get(&account)?.find(&|need| headroom.meets(need), &mut |order| Some(order.lane))
    }
}

/// The limits that a lane sleeps on. A lane that is awake is listed with none of them. It still
/// remembers them, so that each can wake its next lane once this one has had its turn.
#[derive(Debug, Clone, Default)]
pub(super) struct Limited {
    needs: BTreeMap<LimitId, Need>,
    application: Option<Name>,
}

impl Waiting {
    /// Lists the lane with one of the limits that block it. One is enough, since all have to ease.
    /// `is_holder` says that its job has a reservation, so that a younger one does not bind it.
    pub(super) fn sleep_on_limits(
        &mut self,
        state: &State,
        key: LaneKey,
        limits: &[Limit],
        is_holder: bool,
    ) {
        // Prefer a limit under which no room can be reserved. Once that has eased, the lane has to
        // wake and reserve under the rest.
        let firm = limits.iter().find(|limit| limit.is_firm());
        let Some(limit) = firm.or(limits.first()) else { return };
        let lane = &mut self.lanes[key];
        let job = lane.head();
        if let Limit::Budget(spent) = limit {
            lane.limited.get_or_insert_default();
            self.on_budgets.insert((spent.budget.per.end(state.now), key));
        }
        let Some((id, mut need)) = need_under(state, limit, lane.partition, job) else { return };
        if is_holder && !matches!(limit, Limit::Reserved { .. }) {
            need.beside_reservation = i64::MIN;
        }
        let (limited, owner) = (lane.limited.get_or_insert_default(), &state.jobs[job].owner);
        if let (Measure::RunningJobs, Some(application)) = (&id.measure, &owner.application) {
            limited.application = Some(application.clone());
            self.on_applications.entry(application.clone()).or_default().insert(key);
        }
        // Several groups of a job may sleep on one limit.
        let old = limited.needs.get(&id).copied();
        let Some(order) = lane.order else { return };
        let need = old.map_or(need, |old| old.join(&need));
        limited.needs.insert(id.clone(), need);
        self.on_limits.entry(id).or_default().replace(
            lane.account,
            old.map(|_| order),
            Some((order, need)),
        );
    }

    pub(super) fn unlist_from_limits(&mut self, key: LaneKey) {
        let lane = &self.lanes[key];
        let Some(limited) = lane.limited.as_ref().filter(|_| !lane.is_awake()) else { return };
        for id in limited.needs.keys() {
            let Some(sleepers) = self.on_limits.get_mut(id) else { continue };
            sleepers.replace(lane.account, lane.order, None);
            if sleepers.lanes.is_empty() {
                self.on_limits.remove(id);
            }
        }
        if let Some(application) = &limited.application
            && let Some(lanes) = self.on_applications.get_mut(application)
            && lanes.remove(&key)
            && lanes.is_empty()
        {
            self.on_applications.remove(application);
        }
    }

    /// A lane has had its turn or is going, so its limits may wake their next lanes.
    pub(super) fn leave_limits(&mut self, key: LaneKey) {
        self.unlist_from_limits(key);
        if let Some(limited) = self.lanes[key].limited.take() {
            self.in_partition(self.lanes[key].partition).eased.extend(limited.needs.into_keys());
        }
    }

    /// Moves a lane to its new place under each of its limits, where another may now be the first
    /// that fits.
    pub(super) fn reorder_under_limits(&mut self, key: LaneKey, old: LaneOrder) {
        let lane = &self.lanes[key];
        if lane.is_awake() {
            return self.leave_limits(key);
        }
        for (id, need) in lane.limited.iter().flat_map(|limited| &limited.needs) {
            let sleepers = self.on_limits.entry(id.clone()).or_default();
            sleepers.replace(lane.account, Some(old), lane.order.map(|order| (order, *need)));
            self.partitions.of(lane.partition).eased.insert(id.clone());
        }
    }

    /// Notes that the owner's usage in the account has fallen.
    pub(crate) fn ease_maxes(&mut self, state: &State, leaf: AccountKey, owner: &Owner) {
        if self.on_limits.is_empty() {
            return;
        }
        for (key, account) in state.queues.ancestry(leaf).filter(|(_, account)| account.itemised) {
            for party in account.limited_parties(&state.queues, owner).map(Some).chain([None]) {
                self.ease(account.partition, key, party.clone(), |id| id.party == party);
            }
        }
    }

    pub(crate) fn ease_running_jobs(
        &mut self,
        state: &State,
        queue: QueueKey,
        party: &Option<Party>,
    ) {
        for (partition, account) in &state.queues[queue].accounts {
            self.ease(*partition, *account, party.clone(), |id| {
                id.party == *party && id.measure == Measure::RunningJobs
            });
        }
    }

    pub(super) fn ease_all_limits(&mut self, partition: PartitionKey, account: AccountKey) {
        self.ease(partition, account, None, |_| true);
    }

    /// Eases an account's limits, from the first of `party` on, for as long as they are `wanted`.
    fn ease(
        &mut self,
        partition: PartitionKey,
        account: AccountKey,
        party: Option<Party>,
        wanted: impl Fn(&LimitId) -> bool,
    ) {
        let ids = self
            .on_limits
            .range(LimitId { account, party, measure: Measure::RunningJobs }..)
            .map(|(id, _)| id);
        let ids = ids.take_while(|id| id.account == account && wanted(id));
        self.partitions.of(partition).eased.extend(ids.cloned());
    }

    pub(crate) fn wake_application(&mut self, name: &Name) {
        let lanes = self.on_applications.remove(name);
        self.wake_all(lanes.into_iter().flatten());
    }

    /// Has each limit that has eased wake its first lane. Returns whether any did.
    pub(crate) fn wake_under_limits(&mut self, state: &State, partition: PartitionKey) -> bool {
        let (mut woken, mut still_eased) = (Vec::new(), Vec::new());
        while let Some(id) = self.in_partition(partition).eased.pop_first() {
            let Some(sleepers) = self.on_limits.get(&id) else { continue };
            state.work.raise();
            let (headroom, mut firsts) = (Headroom::of(state, &id), Vec::new());
            if let Some(holder) = headroom.reserved.and(state.holds.holder_of_max(id.account)) {
                woken.extend(sleepers.first_above(&state.jobs[holder], headroom.amount));
            }
            let has_many = sleepers.least.find(&|need| headroom.meets(need), &mut |account| {
                firsts.extend(sleepers.first_in(*account, &headroom));
                (firsts.len() > state.thresholds.queues_woken_at_once).then_some(())
            });
            if has_many.is_none() {
                woken.append(&mut firsts);
                continue;
            }
            // Which of the queues is first changes with every start, so look again at each turn.
            woken.extend(self.first_unless_behind_awake(id.account, sleepers, &headroom));
            still_eased.push(id);
        }
        self.in_partition(partition).eased.extend(still_eased);
        let has_woken = !woken.is_empty();
        self.wake_all(woken);
        has_woken
    }

    /// The first of the sleepers that fits, unless a queue before its own has a turn coming.
    fn first_unless_behind_awake(
        &self,
        under: AccountKey,
        sleepers: &Sleepers,
        headroom: &Headroom,
    ) -> Option<LaneKey> {
        let matters = |demand: &Demand| demand.awake || demand.sleeps_on_limit;
        self.find_account(under, &matters, &mut |account| {
            let first = sleepers.first_in(account, headroom);
            (first.is_some() || self.lines[account].lanes.summary().awake).then_some(first)
        })?
    }

    /// About `most` of the lanes that sleep on an account's max, and would fit under it beside all
    /// trials if nobody had reserved it.
    pub(super) fn behind_reserved_max(
        &self,
        state: &State,
        account: AccountKey,
        most: usize,
    ) -> Vec<LaneKey> {
        let first = LimitId { account, party: None, measure: Measure::RunningJobs };
        let own = self
            .on_limits
            .range(first..)
            .take_while(|(id, _)| id.account == account && id.party.is_none());
        let (tally, mut lanes) = (state.ledger.tally(account, None), Vec::new());
        for (id, sleepers) in own {
            let Measure::All(resource) = &id.measure else { continue };
            let Some(bound) = state.queues.account(account).quotas.max.get(resource) else {
                continue;
            };
            let fits = |need: &Need| {
                need.amount <= bound - tally.committed(resource) - tally.on_trial(resource)
            };
            sleepers.least.find(&fits, &mut |leaf| {
                sleepers.lanes[leaf].find(&fits, &mut |order| {
                    lanes.push(order.lane);
                    (lanes.len() >= most).then_some(())
                })
            });
        }
        lanes
    }

    pub(super) fn check_limits(&self) {
        let (mut wanted, mut applications) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for (key, lane) in self.lanes.iter().filter(|(_, lane)| !lane.is_awake()) {
            let Some(limited) = &lane.limited else { continue };
            wanted.extend(
                limited.needs.iter().map(|(id, need)| ((id, lane.account, lane.order), *need)),
            );
            if let Some(name) = &limited.application {
                applications.entry(name.clone()).or_default().insert(key);
            }
        }
        let mut listed = BTreeMap::new();
        for (id, Sleepers { lanes, least }) in &self.on_limits {
            let summaries = lanes.iter().map(|(account, lanes)| (*account, *lanes.summary()));
            assert_eq!(least.checked_entries(), Vec::from_iter(summaries));
            for (account, lanes) in lanes {
                let entries = lanes.checked_entries().into_iter();
                listed.extend(entries.map(|(order, need)| ((id, *account, Some(order)), need)));
            }
        }
        assert_eq!((listed, &self.on_applications), (wanted, &applications));
    }
}
