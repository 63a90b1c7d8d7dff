//! Room kept for a waiting job: by a reservation as other work ends, or by a claim while its
//! victims stop. A job has one kind or the other, never both.

mod calendar;
mod claim;
mod departures;
mod reservation;

use std::collections::{BTreeMap, BTreeSet};

use allot_model::Time;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use self::calendar::ClaimedSeat;
pub(crate) use self::calendar::{Asker, Calendar, Usable};
pub(crate) use self::claim::{Cause, Claim, ClaimKey};
pub(crate) use self::departures::Departure;
pub(crate) use self::reservation::{Layout, Outlook, Reservation};
use super::job::Job;
use super::{AccountKey, JobKey, NodeKey, PartitionKey, PerPartition, State};
use crate::base::sign::Sign;

/// `reservations` and `claims` are the source. The other fields index them by job, node, queue and
/// time.
#[derive(Debug, Clone, Default)]
pub(crate) struct Holds {
    reservations: IndexMap<JobKey, Reservation, FxBuildHasher>,
    claims: BTreeMap<ClaimKey, Claim>,
    /// How many holds have been made, which gives each its age.
    made: u64,

    /// Of the nodes on which any room is kept.
    calendars: IndexMap<NodeKey, Calendar, FxBuildHasher>,
    /// The job that has reserved room under each max.
    maxes: BTreeMap<AccountKey, JobKey>,
    partitions: PerPartition<Holders>,
    claims_by_job: BTreeMap<JobKey, BTreeSet<ClaimKey>>,
    expiries: BTreeSet<(Time, ClaimKey)>,
    empty: (Calendar, Holders, BTreeSet<ClaimKey>),
}

/// The holds in one partition.
#[derive(Debug, Clone, Default)]
pub(crate) struct Holders {
    /// The jobs that have a reservation.
    pub(crate) jobs: BTreeSet<JobKey>,
    /// The same by their queues, each with its priority.
    pub(crate) by_account: BTreeMap<AccountKey, BTreeSet<(i32, JobKey)>>,
    pub(crate) most_in_one_queue: usize,
    pub(crate) reserved_nodes: usize,
    /// The jobs whose nodes or limits have changed since their reservations were last reviewed.
    doubted: BTreeSet<JobKey>,
    /// The jobs whose reserved start is unknown, by when they last gained anything.
    pub(crate) stalled: BTreeSet<(Time, JobKey)>,
    /// Searches in a large partition begin where the last one ended.
    pub(crate) last_reserved: NodeKey,
    pub(crate) last_claimed: NodeKey,
}

impl Holders {
    pub(crate) fn count_in(&self, account: AccountKey) -> usize {
        self.by_account.get(&account).map_or(0, BTreeSet::len)
    }

    /// Whether a reservation in the job's queue has a lower priority, and so yields to it.
    pub(crate) fn has_lower_than(&self, job: &Job) -> bool {
        let lowest = self.by_account.get(&job.account).and_then(BTreeSet::first);
        lowest.is_some_and(|(priority, _)| *priority < job.priority)
    }

    fn post(&mut self, (key, job): (JobKey, &Job), sign: Sign) {
        sign.enter(&mut self.jobs, key);
        sign.enter_under(&mut self.by_account, &job.account, (job.priority, key));
        self.most_in_one_queue = self.by_account.values().map(BTreeSet::len).max().unwrap_or(0);
    }
}

impl Holds {
    pub(crate) fn calendar(&self, node: NodeKey) -> &Calendar {
        self.calendars.get(&node).unwrap_or(&self.empty.0)
    }

    pub(crate) fn in_partition(&self, partition: PartitionKey) -> &Holders {
        self.partitions.get(partition).unwrap_or(&self.empty.1)
    }

    pub(crate) fn holds_anything(&self, job: JobKey) -> bool {
        self.reservations.contains_key(&job) || self.claims_by_job.contains_key(&job)
    }

    fn change_calendar(&mut self, node: NodeKey, change: impl FnOnce(&mut Calendar)) {
        let calendar = self.calendars.entry(node).or_default();
        change(calendar);
        if calendar.is_empty() {
            self.calendars.swap_remove(&node);
        }
    }

    fn next_age(&mut self) -> u64 {
        self.made += 1;
        self.made
    }

    pub(super) fn check_invariants(&self, state: &State) {
        let mut rebuilt = Self::default();
        for (key, claim) in &self.claims {
            rebuilt.index_claim(*key, claim);
        }
        for (key, held) in &self.reservations {
            let job = &state.jobs[*key];
            assert!(!self.claims_by_job.contains_key(key), "job {} has both kinds of hold", job.id);
            assert!(held.for_max || !held.nodes.is_empty(), "job {} reserves nothing", job.id);
            let holders = rebuilt.partitions.of(state.partition_of(*key));
            holders.post((*key, job), Sign::Plus);
            holders.stalled.extend(held.stalled_since().map(|since| (since, *key)));
            holders.reserved_nodes += held.nodes.len();
            for node in held.nodes.keys() {
                let other = rebuilt.calendars.entry(*node).or_default().reserved_by.replace(*key);
                assert_eq!(other, None, "a node has two reservations");
            }
            for account in &held.accounts {
                assert_eq!(rebuilt.maxes.insert(*account, *key), None, "a max is reserved twice");
            }
        }
        for (partition, _) in state.nodes.partitions() {
            let [kept, rebuilt] = [self, &rebuilt].map(|holds| holds.in_partition(partition));
            assert_eq!((&kept.jobs, &kept.by_account), (&rebuilt.jobs, &rebuilt.by_account));
            assert_eq!(kept.reserved_nodes, rebuilt.reserved_nodes);
            assert_eq!(kept.most_in_one_queue, rebuilt.most_in_one_queue);
            assert_eq!(kept.stalled, rebuilt.stalled);
            let is_reviewed = |job: &&JobKey| !kept.doubted.contains(job);
            let mut reviewed = kept.jobs.iter().filter(is_reviewed);
            assert!(reviewed.all(|job| !self.reservations[job].is_stale), "a forecast stays stale");
        }
        assert_eq!((&self.calendars, &self.maxes), (&rebuilt.calendars, &rebuilt.maxes));
        assert_eq!(
            (&self.claims_by_job, &self.expiries),
            (&rebuilt.claims_by_job, &rebuilt.expiries)
        );
        assert!(
            self.calendars.keys().all(|node| state.nodes[*node].is_open()),
            "a closed node is held"
        );
        let mut holders = self.reservations.keys().chain(self.claims_by_job.keys());
        assert!(holders.all(|job| state.has_request(*job)), "a job holds room and does not wait");
        let claims = self.claims.iter().map(|(key, claim)| (*key, claim.job, &claim.total));
        assert!(claims.eq(state.ledger.promises()), "the ledger has other claims");
    }
}
