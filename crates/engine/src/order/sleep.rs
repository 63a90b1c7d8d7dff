//! Blocked lanes sleep until the thing that blocks them changes.

use allot_model::{Order, Time};

use super::family::{FamilyKey, Standing};
use super::{ToReserve, Waiting};
use crate::place::{Blocker, Limit};
use crate::state::{JobKey, LaneKey, PartitionKey, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sleep {
    Awake,
    /// Only room that is offered can start it, or the end of a limit that it is listed with.
    OnRoom,
    /// As `OnRoom`, and it has no use for what is on offer now.
    Tried,
    OnLimit,
}

impl Waiting {
    /// Puts a lane to sleep on all that blocks its first job.
    pub(crate) fn put_to_sleep(
        &mut self,
        state: &State,
        key: LaneKey,
        blockers: &[Blocker],
        to_reserve: Option<ToReserve>,
    ) {
        let (job, partition) = (self.lanes[key].head(), self.lanes[key].partition);
        // This may wake the lane itself, so it comes before the lane is listed anywhere.
        if to_reserve != Some(ToReserve::Nodes) {
            self.stop_passing_over(key, job);
        }
        self.leave_limits(key);
        let outranks = state.holds.in_partition(partition).has_lower_than(&state.jobs[job]);
        let is_holder = state.holds.reservation(job).is_some();
        let mut sleep = Sleep::OnLimit;
        for blocker in blockers {
            match blocker {
                Blocker::Room => sleep = Sleep::OnRoom,
                Blocker::Locality { until } => {
                    sleep = Sleep::OnRoom;
                    self.wake_at(*until, job);
                }
                Blocker::Limits(limits) => {
                    self.sleep_on_limits(state, key, limits, is_holder);
                    // Another job may reserve under that max next, whose reservation does not bind
                    // this one. So wake the lane when the present one ends.
                    if is_holder && matches!(limits.first(), Some(Limit::Reserved { .. })) {
                        self.in_partition(partition).denied.insert(key);
                    }
                }
            }
        }
        let is_bound = sleep == Sleep::OnRoom && !outranks;
        if sleep == Sleep::OnRoom {
            let family = self.join_family(state, key, outranks);
            sleep = self.decline_offers(state, key, family);
        }
        if state.checker.has_refused() {
            self.on_check.insert(key);
        }
        if is_holder && to_reserve.is_some() {
            let adding = &mut self.partitions.of(partition).adding;
            adding.retain(|lane| self.lanes.get(*lane).is_some_and(|it| it.to_reserve.is_some()));
            adding.insert(key);
        }
        let lane = &mut self.lanes[key];
        (lane.sleep, lane.to_reserve, lane.is_bound) = (sleep, to_reserve, is_bound);
        self.unsort(key);
    }

    fn join_family(&mut self, state: &State, key: LaneKey, outranks: bool) -> FamilyKey {
        let lane = &mut self.lanes[key];
        let job = lane.head();
        let is_smaller = lane.shape.is_gang() && state.jobs[job].succeeded > 0;
        let may_be_running =
            state.queues.ancestry(lane.account).any(|(_, it)| it.limits_running_jobs)
                && (lane.alone().is_some() || state.jobs[job].owner.application.is_some());
        let holds_room = is_smaller || state.holds.holds_anything(job);
        let is_booked = state.is_booked(job);
        let standing = Standing { outranks, holds_room, may_be_running, is_booked };
        let families = &mut self.partitions.of(lane.partition).families;
        let is_right =
            |key: &FamilyKey| families.get(*key).is_some_and(|family| family.standing == standing);
        if let Some(wrong) = lane.family.take_if(|key| !is_right(key)) {
            families.leave(wrong, &lane.shape);
        }
        *lane.family.get_or_insert_with(|| {
            families.join(&lane.shape, standing, state.thresholds.family_bits)
        })
    }

    pub(crate) fn wake(&mut self, key: LaneKey) {
        if self.lanes.get(key).is_some_and(|lane| !lane.is_awake()) {
            self.unlist_from_limits(key);
            let lane = &mut self.lanes[key];
            (lane.sleep, lane.to_reserve) = (Sleep::Awake, None);
            self.unsort(key);
        }
    }

    pub(super) fn wake_all(&mut self, lanes: impl IntoIterator<Item = LaneKey>) {
        for lane in lanes {
            self.wake(lane);
        }
    }

    pub(crate) fn wake_job(&mut self, job: JobKey) {
        if let Some(lane) = self.lane_of(job) {
            self.wake(lane);
            self.unsort(lane);
        }
    }

    /// Lets the lanes that the driver's check refused try again.
    pub(crate) fn wake_checked(&mut self) {
        let refused = std::mem::take(&mut self.on_check);
        self.wake_all(refused);
    }

    /// Follows a change to a partition's nodes, on which shares and percentages depend.
    pub(crate) fn reconsider(&mut self, state: &State, partition: PartitionKey) {
        let own = self.in_partition(partition);
        own.families.allow_if(|_| true);
        let refused = [&mut own.hopeless, &mut own.denied].map(std::mem::take);
        self.wake_all(refused.into_iter().flatten());
        for account in state.queues.accounts_in(partition) {
            self.ease_all_limits(partition, account);
            if state.queues.queue_of(account).config.order == Order::Fair {
                // Only a job that runs has a share, and such a job waits alone.
                let mut lanes = Vec::new();
                self.line(account).lanes.for_each(|order| lanes.push(order.lane));
                for lane in lanes {
                    if self.lanes[lane].alone().is_some() {
                        self.unsort(lane);
                    }
                }
            }
        }
    }

    /// Notes that every lane has to wake and find its place again, which may take many rounds.
    pub(crate) fn outdate_all(&mut self) {
        self.outdated = self.lanes.keys().collect();
    }

    /// Wakes one outdated lane. Returns whether any was left.
    pub(crate) fn wake_outdated(&mut self) -> bool {
        let Some(lane) = self.outdated.pop() else { return false };
        if self.lanes.contains_key(lane) {
            self.wake(lane);
            self.unsort(lane);
        }
        true
    }

    pub(crate) fn wake_at(&mut self, time: Time, job: JobKey) {
        self.alarms.insert((time, job));
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        let renewal = self.on_budgets.first().map(|(time, _)| *time);
        renewal.into_iter().chain(self.alarms.first().map(|(time, _)| *time)).min()
    }

    /// Returns whether a budget has been renewed. Its lanes wake over as many rounds as that takes.
    pub(crate) fn pass_time(&mut self, now: Time) -> bool {
        while self.alarms.first().is_some_and(|(time, _)| *time <= now)
            && let Some((_, job)) = self.alarms.pop_first()
        {
            self.wake_job(job);
        }
        let before = self.outdated.len();
        while self.on_budgets.first().is_some_and(|(time, _)| *time <= now) {
            self.outdated.extend(self.on_budgets.pop_first().map(|(_, lane)| lane));
        }
        self.outdated.len() > before
    }
}
