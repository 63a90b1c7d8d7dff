//! Reservations: room kept for a job as other work ends.

use std::collections::BTreeMap;

use allot_model::Time;

use super::Holds;
use crate::base::amounts::Share;
use crate::change::{Change, Changes};
use crate::state::job::Job;
use crate::state::shape::Request;
use crate::state::{AccountKey, JobKey, NodeKey, PartitionKey};

/// The groups of the tasks that each node is to take.
pub(crate) type Layout = BTreeMap<NodeKey, Vec<usize>>;

#[derive(Debug, Clone)]
pub(crate) struct Reservation {
    pub(crate) request: Request,
    partition: PartitionKey,
    /// All that the request needs, or none.
    pub(crate) nodes: Layout,
    /// The accounts under whose max it keeps room.
    pub(crate) accounts: Vec<AccountKey>,
    /// A max held the job back. Otherwise it keeps that room only along with its nodes.
    pub(crate) for_max: bool,
    /// Older reservations have lower ages.
    pub(crate) age: u64,
    /// When it is served at the latest.
    pub(crate) start: Time,
    /// How late and how short the worst of its nodes is.
    pub(crate) worst: (Time, Share),
    /// One of its nodes has changed since `start` and `worst` were worked out.
    pub(crate) is_stale: bool,
    least_shortfall: Share,
    /// When it last fell less short than ever before, or had a known start.
    pub(crate) gained: Time,
}

/// How a reservation stands now.
pub(crate) struct Outlook {
    pub(crate) start: Time,
    pub(crate) shortfall: Share,
    pub(crate) worst: (Time, Share),
}

impl Reservation {
    pub(crate) fn known_start(&self) -> Option<Time> {
        (self.start != Time::NEVER).then_some(self.start)
    }
}

impl Holds {
    pub(crate) fn reservation(&self, job: JobKey) -> Option<&Reservation> {
        self.reservations.get(&job)
    }

    /// The job that has reserved room under the account's max.
    pub(crate) fn holder_of_max(&self, account: AccountKey) -> Option<JobKey> {
        self.maxes.get(&account).copied()
    }

    /// The holder of the newest reservation among those of the queues that hold most.
    pub(crate) fn newest_of_queue_with_most(&self, partition: PartitionKey) -> Option<JobKey> {
        let holders = self.in_partition(partition);
        let most = holders.most_in_one_queue()?;
        let jobs = holders.by_account.values().filter(|own| own.len() == most).flatten();
        jobs.map(|(_, job)| *job).max_by_key(|job| self.reservations[job].age)
    }

    /// Gives the job a reservation, if it has none, to which nodes or a max are then added.
    pub(crate) fn open_reservation(
        &mut self,
        (key, job): (JobKey, &Job),
        partition: PartitionKey,
        request: Request,
        now: Time,
        changes: &mut Changes,
    ) {
        if self.reservations.contains_key(&key) {
            return;
        }
        let reservation = Reservation {
            request,
            partition,
            nodes: Layout::new(),
            accounts: Vec::new(),
            for_max: false,
            age: self.next_age(),
            start: Time::NEVER,
            worst: Default::default(),
            is_stale: false,
            least_shortfall: Share(u64::MAX),
            gained: now,
        };
        self.reservations.insert(key, reservation);
        let holders = self.partitions.entry(partition).or_default();
        holders.jobs.insert(key);
        holders.by_account.entry(job.account).or_default().insert((job.priority, key));
        changes.push(Change::ReservationOpened(key));
    }

    /// Keeps room under a max that nobody has reserved. `for_max` says that it held the job back.
    pub(crate) fn reserve_max(
        &mut self,
        job: JobKey,
        account: AccountKey,
        for_max: bool,
        changes: &mut Changes,
    ) {
        let Some(held) = self.reservations.get_mut(&job) else { return };
        held.accounts.push(account);
        held.for_max |= for_max;
        self.maxes.insert(account, job);
        changes.push(Change::JobUnblocked(job));
    }

    /// Moves a reservation to nodes that no other job has reserved, or to none. Returns its old ones.
    pub(crate) fn reserve_nodes(
        &mut self,
        (key, job): (JobKey, &Job),
        layout: Layout,
        start: Time,
        changes: &mut Changes,
    ) -> Layout {
        let Some(held) = self.reservations.get_mut(&key) else { return Layout::new() };
        let old = std::mem::replace(&mut held.nodes, layout.clone());
        (held.start, held.is_stale, held.least_shortfall) = (start, true, Share(u64::MAX));
        let holders = self.partitions.entry(held.partition).or_default();
        holders.reserved_nodes = holders.reserved_nodes + layout.len() - old.len();
        if let Some(last) = layout.keys().next_back() {
            holders.last_reserved = *last;
        }
        if !old.is_empty() {
            changes.push(Change::ReservationEnded(held.partition));
        }
        for node in old.keys() {
            self.change_calendar(*node, |calendar| calendar.reserved_by = None);
            changes.push(Change::RoomFreed(*node));
        }
        for node in layout.keys() {
            self.change_calendar(*node, |calendar| calendar.reserved_by = Some(key));
        }
        // Its start is also when it needs its room under a max, so more may be backfilled there.
        changes
            .extend([Change::UsageFell(job.account, job.owner.clone()), Change::JobUnblocked(key)]);
        old
    }

    /// Ends a reservation, and returns it with its nodes.
    pub(crate) fn close_reservation(
        &mut self,
        (key, job): (JobKey, &Job),
        changes: &mut Changes,
    ) -> Option<Reservation> {
        let nodes = self.reserve_nodes((key, job), Layout::new(), Time::NEVER, changes);
        let held = self.reservations.swap_remove(&key)?;
        for account in &held.accounts {
            self.maxes.remove(account);
        }
        if !held.accounts.is_empty() {
            changes.push(Change::ReservationEnded(held.partition));
        }
        let holders = self.partitions.entry(held.partition).or_default();
        holders.jobs.remove(&key);
        let in_account = holders.by_account.entry(job.account).or_default();
        in_account.remove(&(job.priority, key));
        if in_account.is_empty() {
            holders.by_account.remove(&job.account);
        }
        Some(Reservation { nodes, ..held })
    }

    /// Notes that what runs or is claimed on a node has changed.
    pub(crate) fn doubt_forecast(&mut self, node: NodeKey) {
        let holder = self.calendar(node).reserved_by;
        if let Some(held) = holder.and_then(|holder| self.reservations.get_mut(&holder)) {
            held.is_stale = true;
        }
    }

    pub(crate) fn set_outlook(
        &mut self,
        (key, job): (JobKey, &Job),
        Outlook { start, shortfall, worst }: Outlook,
        now: Time,
        changes: &mut Changes,
    ) {
        let Some(held) = self.reservations.get_mut(&key) else { return };
        if shortfall < held.least_shortfall || held.start != Time::NEVER {
            (held.least_shortfall, held.gained) = (shortfall, now);
        }
        // With another start, other work may be backfilled than before.
        if start != held.start && !held.nodes.is_empty() {
            changes.extend(held.nodes.keys().copied().map(Change::CalendarChanged));
            changes.push(Change::UsageFell(job.account, job.owner.clone()));
        }
        (held.start, held.worst, held.is_stale) = (start, worst, false);
    }
}
