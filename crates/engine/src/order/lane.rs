//! Jobs that wait alike, and their order in a leaf queue.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use allot_model::{Order, Time};

use super::family::{FamilyKey, FamilySet};
use super::{Demand, Sleep, Wish};
use crate::Engine;
use crate::base::amounts::Share;
use crate::base::tree::Summary;
use crate::state::job::{Job, Owner, Phase};
use crate::state::shape::Shape;
use crate::state::{AccountKey, JobKey, LaneKey};

/// If its first job cannot start, none of them can.
#[derive(Debug, Clone)]
pub(crate) struct Lane {
    pub(crate) account: AccountKey,
    /// Absent for a job that waits alone.
    likeness: Option<Likeness>,
    /// Its earliest job, and the others by arrival. A job that waits alone costs no allocation.
    head: (u64, JobKey),
    behind: BTreeMap<u64, JobKey>,
    pub(crate) sleep: Sleep,
    pub(crate) wish: Wish,
    /// From when it first sleeps on room.
    pub(super) family: Option<FamilyKey>,
    /// Its key in its account's `lanes`.
    order: Option<LaneOrder>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Likeness {
    account: AccountKey,
    priority: i32,
    owner: Arc<Owner>,
    shape: Arc<Shape>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneOrder {
    pub(super) priority: Reverse<i32>,
    share: Share,
    arrival: u64,
    pub(crate) lane: LaneKey,
}

impl Lane {
    pub(crate) fn is_awake(&self) -> bool {
        self.sleep == Sleep::Awake
    }

    /// Its family, if it has found no room anywhere, so that only offers can have some for it.
    pub(crate) fn awaits_offers(&self) -> Option<FamilyKey> {
        self.family.filter(|_| self.sleep == Sleep::OnRoom)
    }

    pub(crate) fn head(&self) -> JobKey {
        self.head.1
    }
}

/// Whether something about the job, beyond its likeness, bears on when it can start.
fn waits_alone(job: &Job) -> bool {
    job.phase != Phase::Fresh
        || job.reservation.is_some()
        || !job.claims.is_empty()
        || job.rests_until != Time::ZERO
        || !job.shape.prefer.is_empty()
}

impl Engine {
    /// Puts a job in the lane that it now belongs in, or in none. Call it after any change to it.
    pub(crate) fn file(&mut self, key: JobKey) {
        let job = &mut self.jobs[key];
        let waiting = job.waiting();
        let in_account = &mut self.accounts[job.account].waiting;
        *in_account = *in_account + u64::from(waiting) - u64::from(job.counted);
        let counted = std::mem::replace(&mut job.counted, waiting);
        if waiting > counted {
            self.observe(key, waiting - counted);
        }
        let job = &self.jobs[key];
        let (waits, alone) = (job.has_request(), waits_alone(job));
        if let Some(lane) = job.lane {
            if waits && alone == self.lanes[lane].likeness.is_none() {
                return self.refile_lane(lane);
            }
            self.leave_lane(key, lane);
        }
        if waits {
            self.join_lane(key, alone);
        }
    }

    fn join_lane(&mut self, key: JobKey, alone: bool) {
        let job = &mut self.jobs[key];
        let (account, priority) = (job.account, job.priority);
        let likeness = (!alone).then(|| Likeness {
            account,
            priority,
            owner: job.owner.clone(),
            shape: job.shape.clone(),
        });
        let lane = match likeness.as_ref().and_then(|like| self.lane_keys.get_key_value(like)) {
            Some((known, lane)) => {
                (job.shape, job.owner) = (known.shape.clone(), known.owner.clone());
                *lane
            }
            None => {
                let lane = self.lanes.insert(Lane {
                    account,
                    likeness: likeness.clone(),
                    head: (job.arrival, key),
                    behind: BTreeMap::new(),
                    sleep: Sleep::Awake,
                    wish: Wish::None,
                    family: None,
                    order: None,
                });
                self.lane_keys.extend(likeness.map(|likeness| (likeness, lane)));
                lane
            }
        };
        job.lane = Some(lane);
        let (Lane { head, behind, .. }, joining) = (&mut self.lanes[lane], (job.arrival, key));
        if *head != joining {
            behind.extend([joining.max(*head)]);
            *head = joining.min(*head);
        }
        if *head == joining {
            self.refile_lane(lane);
        }
    }

    pub(crate) fn leave_lane(&mut self, job: JobKey, key: LaneKey) {
        self.jobs[job].lane = None;
        self.stop_passing_over(job);
        let lane = &mut self.lanes[key];
        if lane.head() != job {
            lane.behind.remove(&self.jobs[job].arrival);
            return;
        } else if let Some(next) = lane.behind.pop_first() {
            lane.head = next;
            return self.refile_lane(key);
        }
        let Some(lane) = self.lanes.remove(key) else { return };
        self.accounts[lane.account].lanes.replace(lane.order, None);
        self.touch_account(lane.account);
        if let Some(family) = lane.family {
            let partition = self.accounts[lane.account].partition;
            self.partitions[partition].families.leave(family, &self.jobs[job].shape);
        }
        if let Some(likeness) = &lane.likeness {
            self.lane_keys.swap_remove(likeness);
        }
    }

    /// Brings a lane's place and summary in its queue up to date.
    pub(crate) fn refile_lane(&mut self, key: LaneKey) {
        let lane = &self.lanes[key];
        let job = &self.jobs[lane.head()];
        let entry = (self.lane_order(job, key), self.demand_of(lane, job));
        let account = lane.account;
        let old = self.lanes[key].order.replace(entry.0);
        self.accounts[account].lanes.replace(old, Some(entry));
        self.touch_account(account);
    }

    pub(super) fn lane_order(&self, job: &Job, lane: LaneKey) -> LaneOrder {
        let account = &self.accounts[job.account];
        let share = match self.queues[account.queue].config.order {
            Order::Fifo => Share::default(),
            Order::Fair => job.used.dominant_share(&self.partitions[account.partition].measure, 1),
        };
        LaneOrder { priority: Reverse(job.priority), share, arrival: job.arrival, lane }
    }

    fn demand_of(&self, lane: &Lane, job: &Job) -> Demand {
        let mut demand = Demand { first_arrival: job.arrival, ..Demand::EMPTY };
        match lane.sleep {
            Sleep::Awake => demand.awake = true,
            Sleep::OnRoom => {
                demand.least = job.shape.least_ask();
                demand.families = lane.family.map_or(FamilySet::NONE, FamilySet::of);
            }
            Sleep::Tried | Sleep::OnLimit => {}
        }
        let overdue = (job.since + self.scheduling.reservation_delay).max(job.rests_until);
        match lane.wish {
            Wish::None => {}
            Wish::Node => {
                (demand.reserves_node, demand.reserving_priority) = (overdue, job.priority)
            }
            Wish::Quota => demand.reserves_quota = overdue,
        }
        demand
    }
}
