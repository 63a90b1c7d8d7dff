//! Blocked lanes sleep until the thing that blocks them changes.

use allot_model::{Order, Time};

use super::Waiting;
use super::family::FamilyKey;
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

/// What a sleeping lane's first job would reserve before work behind it starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ToReserve {
    Nodes,
    /// Room under the max of its queue, or of one above.
    Max,
}

/// Why a job got no reservation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Refusal {
    /// Others hold what it needs.
    Denied,
    /// Today's nodes or limits could never serve it.
    Hopeless,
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
        let mut sleep = Sleep::OnLimit;
        for blocker in blockers {
            match blocker {
                Blocker::Room => sleep = Sleep::OnRoom,
                Blocker::Locality { until } => {
                    sleep = Sleep::OnRoom;
                    self.locality_waits.insert((*until, job));
                }
                Blocker::Limits(limits) => {
                    let is_exempt =
                        state.holds.reservation(job).is_some() || outranks_a_holder(state, job);
                    self.sleep_on_limits(state, key, limits, is_exempt);
                    // The next job to reserve under that max may be one that does not bind it.
                    if is_exempt && matches!(limits.first(), Some(Limit::Reserved { .. })) {
                        self.in_partition(partition).denied.insert(key);
                    }
                }
            }
        }
        if sleep == Sleep::OnRoom {
            let family = self.join_family(state, key);
            sleep = self.decline_offers(state, key, family);
        }
        if state.checker.has_refused() {
            self.on_check.insert(key);
        }
        let lane = &mut self.lanes[key];
        (lane.sleep, lane.to_reserve) = (sleep, to_reserve);
        self.unsort(key);
    }

    fn join_family(&mut self, state: &State, key: LaneKey) -> FamilyKey {
        let lane = &mut self.lanes[key];
        let job = lane.head();
        // A gang needs less than its shape says if it holds nodes, or some of its tasks are done.
        let needs_less = || state.holds.holds_anything(job) || state.jobs[job].succeeded > 0;
        let is_privileged = lane.shape.is_gang() && needs_less() || outranks_a_holder(state, job);
        let families = &mut self.partitions.entry(lane.partition).or_default().families;
        let is_right = |key: &FamilyKey| {
            families.get(*key).is_some_and(|family| family.is_privileged == is_privileged)
        };
        if let Some(wrong) = lane.family.take_if(|key| !is_right(key)) {
            families.leave(wrong, &lane.shape);
        }
        *lane.family.get_or_insert_with(|| families.join(&lane.shape, is_privileged))
    }

    /// Notes that a sleeping lane could not reserve, so that it is not asked again until it can.
    pub(crate) fn refuse(&mut self, state: &State, key: LaneKey, refusal: Refusal) {
        let lane = &mut self.lanes[key];
        let (job, partition, wanted) = (lane.head(), lane.partition, lane.to_reserve.take());
        self.unsort(key);
        let is_checked_off = state.checker.has_refused();
        if is_checked_off {
            self.on_check.insert(key);
        }
        let own = self.in_partition(partition);
        if refusal == Refusal::Hopeless {
            own.hopeless.insert(key);
            return self.stop_passing_over(key, job);
        }
        own.denied.insert(key);
        // A job that its check keeps off the nodes has no call to keep others off them.
        if wanted == Some(ToReserve::Nodes) && !is_checked_off {
            own.passed_over.insert(job);
        }
    }

    pub(crate) fn passed_over(&self, partition: PartitionKey) -> impl Iterator<Item = JobKey> {
        self.partitions.get(&partition).into_iter().flat_map(|own| &own.passed_over).copied()
    }

    pub(crate) fn note_served(&mut self, job: JobKey) {
        if let Some(lane) = self.lane_of(job) {
            self.stop_passing_over(lane, job);
        }
    }

    pub(super) fn stop_passing_over(&mut self, lane: LaneKey, job: JobKey) {
        let partition = self.lanes[lane].partition;
        // Only a gang keeps others from reserving free nodes.
        if self.in_partition(partition).passed_over.remove(&job) && self.lanes[lane].shape.is_gang()
        {
            self.wake_denied(partition);
        }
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
        lanes.into_iter().for_each(|lane| self.wake(lane));
    }

    pub(crate) fn wake_job(&mut self, job: JobKey) {
        self.wake_all(self.lane_of(job));
    }

    pub(crate) fn wake_denied(&mut self, partition: PartitionKey) {
        let denied = std::mem::take(&mut self.in_partition(partition).denied);
        self.wake_all(denied);
    }

    /// Lets the lanes that the driver's check refused try again.
    pub(crate) fn wake_checked(&mut self) {
        let refused = std::mem::take(&mut self.on_check);
        self.wake_all(refused);
    }

    /// Wakes the lanes that a job's reservation yields to, so that its room is offered to them.
    pub(crate) fn wake_those_above(&mut self, state: &State, job: JobKey) {
        let Some(job) = state.jobs.get(job) else { return };
        let mut above = Vec::new();
        self.line(job.account).lanes.find(&|_| true, &mut |order| {
            let is_above = order.priority.0 > job.priority;
            if is_above {
                above.push(order.lane);
            }
            (!is_above).then_some(())
        });
        self.wake_all(above);
    }

    /// Follows a change to a partition's nodes, on which shares and percentages depend.
    pub(crate) fn reconsider(&mut self, state: &State, partition: PartitionKey) {
        let own = self.in_partition(partition);
        let refused = [&mut own.hopeless, &mut own.denied].map(std::mem::take);
        self.wake_all(refused.into_iter().flatten());
        for account in state.queues.accounts_in(partition) {
            self.ease_all_limits(partition, account);
            if state.queues.queue_of(account).config.order == Order::Fair {
                let mut lanes = Vec::new();
                self.line(account).lanes.for_each(|order| lanes.push(order.lane));
                lanes.into_iter().for_each(|lane| self.unsort(lane));
            }
        }
    }

    pub(crate) fn wake_everything(&mut self) {
        for lane in Vec::from_iter(self.lanes.keys()) {
            self.wake(lane);
            self.unsort(lane);
        }
    }

    pub(crate) fn next_locality_timeout(&self) -> Option<Time> {
        self.locality_waits.first().map(|(until, _)| *until)
    }

    pub(crate) fn end_locality_waits(&mut self, now: Time) {
        while self.next_locality_timeout().is_some_and(|until| until <= now)
            && let Some((_, job)) = self.locality_waits.pop_first()
        {
            self.wake_job(job);
        }
    }
}

/// Whether some reservation yields to the job.
fn outranks_a_holder(state: &State, key: JobKey) -> bool {
    let job = &state.jobs[key];
    let holders = state.holds.in_partition(state.partition_of(key)).by_account.get(&job.account);
    holders.and_then(|all| all.first()).is_some_and(|(lowest, _)| *lowest < job.priority)
}
