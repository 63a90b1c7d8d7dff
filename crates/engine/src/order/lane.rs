//! Jobs that wait alike, and their order in a leaf queue.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use allot_model::{Order, Time};

use super::family::{FamilyKey, FamilySet};
use super::limited::Limited;
use super::sleep::Sleep;
use super::{Claiming, Demand, ToReserve, Waiting};
use crate::base::amounts::Share;
use crate::base::tree::Summary;
use crate::state::job::{Job, Owner, Phase};
use crate::state::shape::Shape;
use crate::state::{AccountKey, JobKey, LaneKey, PartitionKey, State};

/// If its first job cannot start, none of them can.
#[derive(Debug, Clone)]
pub(crate) struct Lane {
    pub(super) account: AccountKey,
    pub(super) partition: PartitionKey,
    pub(super) shape: Arc<Shape>,
    pub(super) priority: i32,
    /// Absent for a job that waits alone.
    pub(super) likeness: Option<Likeness>,
    /// Its earliest job, and the others by arrival. A job that waits alone costs no allocation.
    pub(super) head: (u64, Member),
    pub(super) behind: BTreeMap<u64, Member>,
    pub(super) sleep: Sleep,
    pub(super) to_reserve: Option<ToReserve>,
    /// The lane sleeps on room, and was last judged to have no right to any reserved room.
    pub(super) is_bound: bool,
    /// From when it first sleeps on room.
    pub(super) family: Option<FamilyKey>,
    pub(super) limited: Option<Box<Limited>>,
    /// It is to try a plan in its turn.
    pub(super) is_claimant: bool,
    /// When it was last put in its place.
    pub(super) sorted: Time,
    /// Its key in its account's line.
    pub(super) order: Option<LaneOrder>,
    pub(super) is_unsorted: bool,
}

/// A lane keeps what the order needs of its jobs, since reading a job means a wait for memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Member {
    job: JobKey,
    pub(super) since: Time,
}

impl Member {
    pub(super) fn of(key: JobKey, job: &Job) -> Self {
        Self { job: key, since: job.since }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Likeness {
    account: AccountKey,
    priority: i32,
    owner: Arc<Owner>,
    shape: Arc<Shape>,
}

/// Equal owners and shapes are one copy, so their addresses stand for them.
impl Hash for Likeness {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.account, self.priority, Arc::as_ptr(&self.owner), Arc::as_ptr(&self.shape))
            .hash(hasher);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LaneOrder {
    pub(super) priority: Reverse<i32>,
    /// Under `order: fair`, the job's dominant share. Under `order: short`, the time at which it
    /// counts as having come.
    share: Share,
    arrival: u64,
    pub(super) lane: LaneKey,
}

/// What the waiting list last heard of a job that has tasks waiting.
#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    pub(super) account: AccountKey,
    pub(super) tasks: u32,
    arrival: u64,
    /// Present exactly while it has a request.
    pub(super) lane: Option<LaneKey>,
}

impl Lane {
    pub(crate) fn is_awake(&self) -> bool {
        self.sleep == Sleep::Awake
    }

    pub(crate) fn head(&self) -> JobKey {
        self.head.1.job
    }

    pub(crate) fn account(&self) -> AccountKey {
        self.account
    }

    /// By arrival.
    pub(super) fn jobs(&self) -> impl Iterator<Item = JobKey> {
        [self.head()].into_iter().chain(self.behind.values().map(|member| member.job))
    }

    /// Its job, if that waits alone. Jobs that wait alike neither run nor hold anything.
    pub(super) fn alone(&self) -> Option<JobKey> {
        self.likeness.is_none().then(|| self.head())
    }

    fn place_in_order(&self, state: &State, key: LaneKey) -> LaneOrder {
        match self.alone() {
            Some(job) => LaneOrder::of(state, job, key),
            None if state.queues.queue_of(self.account).config.order == Order::Short => {
                LaneOrder::of(state, self.head(), key)
            }
            None => {
                let (priority, (arrival, _)) = (Reverse(self.priority), self.head);
                LaneOrder { priority, share: Share::default(), arrival, lane: key }
            }
        }
    }

    pub(super) fn demand(&self, state: &State) -> Demand {
        let (first_arrival, Member { since, .. }) = self.head;
        let mut demand = Demand {
            first_arrival,
            sleeps_on_limit: self.limited.is_some() && !self.is_awake(),
            is_bound: self.is_bound && !self.is_awake(),
            claiming: Claiming::of(state, self),
            ..Demand::EMPTY
        };
        match self.sleep {
            Sleep::Awake => demand.awake = true,
            Sleep::OnRoom => {
                demand.least = self.shape.least_ask();
                demand.families = self.family.map_or(FamilySet::NONE, FamilySet::of);
            }
            Sleep::Tried | Sleep::OnLimit => {}
        }
        let rests_until = self.alone().map_or(Time::ZERO, |job| state.jobs[job].rests_until);
        let overdue = (since + state.scheduling.reservation_delay).max(rests_until);
        match self.to_reserve {
            None => {}
            Some(ToReserve::Nodes) => {
                (demand.reserves_node, demand.reserving_priority) = (overdue, self.priority);
                demand.reserves_unlisted = self.sleep == Sleep::Tried;
            }
            Some(ToReserve::Maxes(depths)) => {
                (demand.reserves_max, demand.maxes) = (overdue, depths)
            }
        }
        demand
    }
}

impl Likeness {
    /// `None` if something else about the job bears on when it can start, so that it waits alone.
    pub(super) fn of(state: &State, key: JobKey) -> Option<Self> {
        let Job { account, priority, owner, shape, .. } = &state.jobs[key];
        (!waits_alone(state, key)).then(|| Self {
            account: *account,
            priority: *priority,
            owner: owner.clone(),
            shape: shape.clone(),
        })
    }
}

fn waits_alone(state: &State, key: JobKey) -> bool {
    let job = &state.jobs[key];
    job.phase != Phase::Fresh
        || job.rests_until != Time::ZERO
        || job.lost_trial != allot_model::Span::ZERO
        || !job.shape.prefer.is_empty()
        || state.holds.holds_anything(key)
}

impl LaneOrder {
    pub(super) fn of(state: &State, key: JobKey, lane: LaneKey) -> Self {
        let job = &state.jobs[key];
        let share = match state.queues.queue_of(job.account).config.order {
            Order::Fifo => Share::default(),
            Order::Short => Share((job.since + job.handicap).milliseconds()),
            Order::Fair => {
                let measure = &state.nodes.partition(state.partition_of(key)).measure;
                state.ledger.of_job(key).used.dominant_share(measure, 1)
            }
        };
        Self { priority: Reverse(job.priority), share, arrival: job.arrival, lane }
    }
}

impl Waiting {
    pub(crate) fn lane_of(&self, job: JobKey) -> Option<LaneKey> {
        self.jobs.get(job)?.lane
    }

    /// Where the job was last heard to have tasks waiting.
    pub(crate) fn account_of(&self, job: JobKey) -> Option<AccountKey> {
        Some(self.jobs.get(job)?.account)
    }

    /// Puts a job in the lane that it now belongs in, or in none. Returns how many more of its
    /// tasks wait than did before.
    pub(crate) fn update_job(&mut self, state: &State, key: JobKey) -> u32 {
        let job = state.jobs.get(key);
        let tasks = job.map_or(0, Job::waiting);
        let fresh = || {
            job.map(|it| Entry { account: it.account, tasks: 0, arrival: it.arrival, lane: None })
        };
        let Some(old) = self.jobs.get(key).copied().or_else(|| fresh().filter(|_| tasks > 0))
        else {
            return 0;
        };
        let line = self.line(old.account);
        line.tasks = line.tasks + u64::from(tasks) - u64::from(old.tasks);
        let waiting = job.filter(|_| tasks > 0 && state.has_request(key));
        let stays = |lane: &LaneKey| {
            let Lane { likeness, shape, .. } = &self.lanes[*lane];
            waiting.is_some_and(|job| {
                *shape == job.shape && likeness.is_none() == waits_alone(state, key)
            })
        };
        let lane = match old.lane.filter(stays) {
            Some(lane) => {
                // Under `fifo`, a job that starts task after task keeps its place. If it has claims,
                // whether it may make more depends on how many of its tasks wait.
                let is_fifo = state.queues.queue_of(old.account).config.order == Order::Fifo;
                if !is_fifo || !self.lanes[lane].is_awake() || state.holds.holds_anything(key) {
                    self.unsort(lane);
                }
                Some(lane)
            }
            None => {
                if let Some(lane) = old.lane {
                    self.leave_lane((old.arrival, key), lane);
                }
                waiting.map(|_| self.join_lane(state, key))
            }
        };
        match tasks {
            0 => self.jobs.remove(key),
            _ => self.jobs.insert(key, Entry { tasks, lane, ..old }),
        };
        tasks.saturating_sub(old.tasks)
    }

    /// Forgets a job whose queue or priority is about to change.
    pub(crate) fn remove_job(&mut self, key: JobKey) {
        let Some(old) = self.jobs.remove(key) else { return };
        self.line(old.account).tasks -= u64::from(old.tasks);
        if let Some(lane) = old.lane {
            self.leave_lane((old.arrival, key), lane);
        }
    }

    fn join_lane(&mut self, state: &State, key: JobKey) -> LaneKey {
        let (job, likeness) = (&state.jobs[key], Likeness::of(state, key));
        let joining = (job.arrival, Member::of(key, job));
        if let Some(&lane) = likeness.as_ref().and_then(|like| self.lane_keys.get(like)) {
            let Lane { head, behind, .. } = &mut self.lanes[lane];
            let (arrival, later) = joining.max(*head);
            behind.insert(arrival, later);
            if later.job != key {
                *head = joining;
                self.unsort(lane);
            }
            return lane;
        }
        let lane = self.lanes.insert(Lane {
            account: job.account,
            partition: state.partition_of(key),
            shape: job.shape.clone(),
            priority: job.priority,
            likeness: likeness.clone(),
            head: joining,
            behind: BTreeMap::new(),
            sleep: Sleep::Awake,
            to_reserve: None,
            is_bound: false,
            family: None,
            limited: None,
            is_claimant: false,
            sorted: Time::ZERO,
            order: None,
            is_unsorted: false,
        });
        if let Some(likeness) = likeness {
            self.lane_keys.insert(likeness, lane);
        }
        self.unsort(lane);
        lane
    }

    fn leave_lane(&mut self, (arrival, job): (u64, JobKey), key: LaneKey) {
        self.stop_passing_over(key, job);
        let lane = &mut self.lanes[key];
        if lane.head() != job {
            lane.behind.remove(&arrival);
            return;
        } else if let Some(next) = lane.behind.pop_first() {
            lane.head = next;
            return self.unsort(key);
        }
        self.leave_limits(key);
        let Some(lane) = self.lanes.remove(key) else { return };
        self.line(lane.account).lanes.replace(lane.order, None);
        self.unrank(lane.account);
        if let Some(family) = lane.family {
            self.in_partition(lane.partition).families.leave(family, &lane.shape);
        }
        if let Some(likeness) = &lane.likeness {
            self.lane_keys.remove(likeness);
        }
    }

    /// Notes that a lane's place or summary in its queue may have changed.
    pub(super) fn unsort(&mut self, key: LaneKey) {
        if !std::mem::replace(&mut self.lanes[key].is_unsorted, true) {
            self.unsorted.push(key);
        }
    }

    /// Puts one lane that has changed in its place, and returns its partition. `None` if no lane
    /// has changed.
    pub(crate) fn sort_a_lane(&mut self, state: &State) -> Option<PartitionKey> {
        let mut unsorted = std::iter::from_fn(|| self.unsorted.pop());
        let key = unsorted.find(|key| self.lanes.contains_key(*key))?;
        let lane = &mut self.lanes[key];
        state.work.raise();
        (lane.sorted, lane.is_unsorted) = (state.now, false);
        let (order, demand) = (lane.place_in_order(state, key), lane.demand(state));
        let (old, account, partition) = (lane.order.replace(order), lane.account, lane.partition);
        if let Some(old) = old.filter(|old| *old != order && lane.limited.is_some()) {
            self.reorder_under_limits(key, old);
        }
        self.line(account).lanes.replace(old, Some((order, demand)));
        self.unrank(account);
        Some(partition)
    }
}
