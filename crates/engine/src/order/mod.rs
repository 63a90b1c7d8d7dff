//! The waiting list: who goes next.
//!
//! Like jobs wait in one lane. Lanes are ordered in their queue, and queues among their siblings,
//! in trees that sum up what the work beneath asks for. A lane that cannot start sleeps. Freed
//! room does not wake it: the room is offered, and a search down the trees finds the first
//! sleeper that it could serve without looking at the rest.

mod claiming;
mod family;
mod hidden;
mod invariants;
mod lane;
mod limited;
mod need;
mod offer;
mod rank;
mod reserving;
mod short;
mod sleep;
mod trying;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Index;

use allot_model::{Name, Time};
use rustc_hash::FxHashMap;
use slotmap::{SecondaryMap, SlotMap};

pub(crate) use self::claiming::Claiming;
pub(crate) use self::family::FAMILY_BITS;
use self::family::{Families, FamilySet};
pub(crate) use self::lane::Lane;
use self::lane::{Entry, Likeness};
use self::limited::Sleepers;
use self::need::LimitId;
pub(crate) use self::offer::Offered;
use self::offer::Offers;
use self::rank::Line;
pub(crate) use self::reserving::{Depths, Refusal, ToReserve};
pub(crate) use self::short::{handicap, has_earned_its_place, is_short};
pub(crate) use self::trying::TooWide;
use crate::base::outline::Outline;
use crate::base::tree::Summary;
use crate::state::{AccountKey, JobKey, LaneKey, NodeKey, PartitionKey, PerPartition};

/// The waiting list. Every job that has a request is in one lane, and a lane that sleeps is listed
/// with all that could end its sleep.
#[derive(Debug, Clone, Default)]
pub(crate) struct Waiting {
    jobs: SecondaryMap<JobKey, Entry>,
    lanes: SlotMap<LaneKey, Lane>,
    lane_keys: FxHashMap<Likeness, LaneKey>,
    lines: SecondaryMap<AccountKey, Line>,
    partitions: PerPartition<InPartition>,

    on_limits: BTreeMap<LimitId, Sleepers>,
    /// Lanes that a limit on running jobs would let in once this application runs.
    on_applications: BTreeMap<Name, BTreeSet<LaneKey>>,
    /// Lanes that the driver's check refused.
    on_check: BTreeSet<LaneKey>,
    /// Lanes whose budget is spent, by when its next period begins.
    on_budgets: BTreeSet<(Time, LaneKey)>,
    /// When to wake the jobs that wait only for a time, such as those that hold out for a preferred
    /// node.
    alarms: BTreeSet<(Time, JobKey)>,

    /// Lanes that have yet to hear of a new configuration. None is tried until all have.
    outdated: Vec<LaneKey>,
    /// The lanes and accounts whose places in the order have yet to follow a change. Many changes
    /// cost one update.
    unsorted: Vec<LaneKey>,
    unranked: VecDeque<AccountKey>,
}

/// The waiting list's part for one partition. Its sets may name lanes that have gone or woken
/// since, and waking those does nothing.
#[derive(Debug, Clone, Default)]
struct InPartition {
    /// Its own nodes where more may fit than when the sleeping lanes last looked.
    freed: BTreeSet<NodeKey>,
    /// What such nodes have to offer in this round.
    offers: Offers,
    families: Families,
    /// Limits under which a sleeping lane may fit by now.
    eased: BTreeSet<LimitId>,
    /// The accounts whose limits hide any lane from the offers.
    hiding: BTreeSet<AccountKey>,
    /// Families that an account hid while there was room for them, and hides no longer.
    uncovered: Vec<(AccountKey, FamilySet)>,
    /// Includes every node whose room a hidden family has missed.
    missed_nodes: BTreeSet<NodeKey>,
    /// Lanes that wait for another job's reservation to end.
    denied: BTreeSet<LaneKey>,
    /// The jobs among them that lack nodes. Nobody behind one reserves a node that it could use.
    passed_over: BTreeSet<JobKey>,
    /// Lanes that today's nodes or limits could never serve.
    hopeless: BTreeSet<LaneKey>,
    /// Lanes whose job has a reservation, and would add a node or another max to it.
    adding: BTreeSet<LaneKey>,
}

impl Index<LaneKey> for Waiting {
    type Output = Lane;

    fn index(&self, key: LaneKey) -> &Lane {
        &self.lanes[key]
    }
}

impl Waiting {
    fn in_partition(&mut self, key: PartitionKey) -> &mut InPartition {
        self.partitions.of(key)
    }
}

/// What some lanes are waiting for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Demand {
    awake: bool,
    sleeps_on_limit: bool,
    /// Among lanes that sleep on room: the least ask, and their families.
    least: Outline,
    families: FamilySet,
    /// A max hides some of the lanes, whose families are then not among `families`.
    has_hidden: bool,
    /// From when one of them would reserve a node, and the highest priority of those that would.
    reserves_node: Time,
    reserving_priority: i32,
    /// One of the lanes that would reserve a node is of a family that is not among `families`.
    reserves_unlisted: bool,
    /// From when one of them would reserve room under a max, and under which.
    reserves_max: Time,
    maxes: Depths,
    /// One of them has to wake if a lower priority in its queue reserves, as that yields to it.
    is_bound: bool,
    pub(crate) claiming: Claiming,
    first_arrival: u64,
}

impl Summary for Demand {
    const EMPTY: Self = Self {
        awake: false,
        sleeps_on_limit: false,
        least: Outline::EVERYTHING,
        families: FamilySet::NONE,
        reserves_node: Time::NEVER,
        reserving_priority: i32::MIN,
        reserves_unlisted: false,
        has_hidden: false,
        reserves_max: Time::NEVER,
        maxes: Depths::NONE,
        is_bound: false,
        claiming: Claiming::EMPTY,
        first_arrival: u64::MAX,
    };

    fn join(&self, other: &Self) -> Self {
        Self {
            awake: self.awake | other.awake,
            sleeps_on_limit: self.sleeps_on_limit | other.sleeps_on_limit,
            least: self.least.least(&other.least),
            families: self.families.with(&other.families),
            reserves_node: self.reserves_node.min(other.reserves_node),
            reserving_priority: self.reserving_priority.max(other.reserving_priority),
            reserves_unlisted: self.reserves_unlisted | other.reserves_unlisted,
            has_hidden: self.has_hidden | other.has_hidden,
            reserves_max: self.reserves_max.min(other.reserves_max),
            maxes: Depths(self.maxes.0 | other.maxes.0),
            is_bound: self.is_bound | other.is_bound,
            claiming: self.claiming.join(&other.claiming),
            first_arrival: self.first_arrival.min(other.first_arrival),
        }
    }
}
