//! Reservations: room kept for a job as other work ends.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::Time;

use super::{Holders, Holds};
use crate::base::amounts::Share;
use crate::base::outline::Outline;
use crate::base::sign::Sign;
use crate::change::{Change, Changes};
use crate::state::job::Job;
use crate::state::queues::Queues;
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
    pub(crate) made: Time,
    /// When it is served at the latest.
    pub(crate) start: Time,
    /// How late and how short the worst of its nodes is.
    pub(crate) worst: (Time, Share),
    /// The least that one of its tasks asks for, and the least room that would lack less of it than
    /// `worst` does.
    pub(crate) least_ask: Outline,
    pub(crate) less_short: Outline,
    /// It is for one task, which needs nothing of a node but room and a match.
    pub(crate) is_plain: bool,
    /// One of its nodes has changed since `start` and `worst` were worked out.
    pub(crate) is_stale: bool,
    least_shortfall: Share,
    /// When it last fell less short than ever before, or had a known start.
    gained: Time,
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

    pub(super) fn stalled_since(&self) -> Option<Time> {
        (self.start == Time::NEVER).then_some(self.gained)
    }
}

impl Holders {
    fn set_times(&mut self, (key, held): (JobKey, &mut Reservation), start: Time, gained: Time) {
        if let Some(since) = held.stalled_since() {
            self.stalled.remove(&(since, key));
        }
        (held.start, held.gained) = (start, gained);
        self.stalled.extend(held.stalled_since().map(|since| (since, key)));
    }
}

impl Holds {
    pub(crate) fn reservation(&self, job: JobKey) -> Option<&Reservation> {
        self.reservations.get(&job)
    }

    pub(crate) fn reservations_in(
        &self,
        partition: PartitionKey,
    ) -> impl Iterator<Item = (JobKey, &Reservation)> {
        self.reservations().filter(move |(_, held)| held.partition == partition)
    }

    pub(crate) fn reservations(&self) -> impl Iterator<Item = (JobKey, &Reservation)> {
        self.reservations.iter().map(|(job, held)| (*job, held))
    }

    /// The job that has reserved room under the account's max.
    pub(crate) fn holder_of_max(&self, account: AccountKey) -> Option<JobKey> {
        self.maxes.get(&account).copied()
    }

    /// The holder of the newest reservation among those of the queues that hold most.
    pub(crate) fn newest_of_queue_with_most(&self, partition: PartitionKey) -> Option<JobKey> {
        let holders = self.in_partition(partition);
        let most = holders.most_in_one_queue;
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
        let asks = request.parts.iter().map(|(group, _)| job.shape.asks[*group].outline());
        let reservation = Reservation {
            least_ask: asks.fold(Outline::EVERYTHING, |least, ask| least.least(&ask)),
            less_short: Outline::NOTHING,
            is_plain: request.task_count() == 1 && job.shape.max_per_node.is_none(),
            request,
            partition,
            nodes: Layout::new(),
            accounts: Vec::new(),
            for_max: false,
            age: self.next_age(),
            made: now,
            start: Time::NEVER,
            worst: Default::default(),
            is_stale: false,
            least_shortfall: Share(u64::MAX),
            gained: now,
        };
        self.reservations.insert(key, reservation);
        let holders = self.partitions.of(partition);
        holders.post((key, job), Sign::Plus);
        holders.stalled.insert((now, key));
        changes.push(Change::Reserved(key));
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
        changes.extend([
            Change::MaxReserved(job),
            Change::ShareChanged(account),
            Change::JobUnblocked(job),
        ]);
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
        let has_moved_in_time = held.start != start;
        (held.is_stale, held.least_shortfall) = (true, Share(u64::MAX));
        let holders = self.partitions.of(held.partition);
        let gained = held.gained;
        holders.set_times((key, held), start, gained);
        holders.doubted.insert(key);
        holders.reserved_nodes = holders.reserved_nodes + layout.len() - old.len();
        if let Some(last) = layout.keys().next_back() {
            holders.last_reserved = *last;
        }
        for (node, groups) in &old {
            match layout.get(node) {
                Some(new) if new == groups && !has_moved_in_time => {}
                Some(_) => changes.push(Change::CalendarChanged(*node)),
                None => {
                    self.change_calendar(*node, |calendar| calendar.reserved_by = None);
                    changes.extend([Change::NodeUnreserved(*node), Change::CalendarChanged(*node)]);
                }
            }
        }
        for node in layout.keys().filter(|node| !old.contains_key(node)) {
            self.change_calendar(*node, |calendar| calendar.reserved_by = Some(key));
            changes.push(Change::RoomTaken(*node));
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
            changes.push(Change::MaxUnreserved(held.partition));
        }
        let holders = self.partitions.of(held.partition);
        holders.post((key, job), Sign::Minus);
        holders.stalled.remove(&(held.gained, key));
        holders.doubted.remove(&key);
        Some(Reservation { nodes, ..held })
    }

    /// Notes that what runs or is claimed on a node has changed.
    pub(crate) fn doubt_forecast(&mut self, node: NodeKey) {
        let Some(holder) = self.calendar(node).reserved_by else { return };
        if let Some(held) = self.reservations.get_mut(&holder) {
            held.is_stale = true;
            self.partitions.of(held.partition).doubted.insert(holder);
        }
    }

    /// Notes a change in an account, which bears on all reservations under the same limits.
    pub(crate) fn doubt_limits(&mut self, queues: &Queues, changed: AccountKey) {
        let limited = queues.ancestry(changed).take_while(|(_, account)| account.limited);
        let Some((top, account)) = limited.last() else { return };
        let Holders { jobs, by_account, doubted, .. } = self.partitions.of(account.partition);
        if queues[account.queue].is_leaf() && !queues[account.queue].shares_among_users() {
            doubted.extend(by_account.get(&top).into_iter().flatten().map(|(_, job)| *job));
        } else if doubted.len() < jobs.len() {
            let beneath = by_account.iter().filter(|(own, _)| queues.is_within(**own, top));
            doubted.extend(beneath.flat_map(|(_, own)| own).map(|(_, job)| *job));
        }
    }

    /// Takes the holders whose reservations have to be reviewed. The caller must review them.
    pub(crate) fn take_doubted(&mut self, partition: PartitionKey) -> BTreeSet<JobKey> {
        std::mem::take(&mut self.partitions.of(partition).doubted)
    }

    pub(crate) fn set_outlook(
        &mut self,
        (key, job): (JobKey, &Job),
        Outlook { start, shortfall, worst }: Outlook,
        now: Time,
        changes: &mut Changes,
    ) {
        let Some(held) = self.reservations.get_mut(&key) else { return };
        let mut gained = held.gained;
        if shortfall < held.least_shortfall || held.start != Time::NEVER {
            (held.least_shortfall, gained) = (shortfall, now);
        }
        // With another start, other work may be backfilled than before.
        if start != held.start && !held.nodes.is_empty() {
            changes.extend(held.nodes.keys().copied().map(Change::CalendarChanged));
            changes.push(Change::UsageFell(job.account, job.owner.clone()));
        }
        self.partitions.of(held.partition).set_times((key, held), start, gained);
        let asks = held.request.parts.iter().map(|(group, _)| &job.shape.asks[*group]);
        let less_short = asks.map(|ask| ask.less_short_than(worst.1).outline());
        held.less_short = less_short.fold(Outline::EVERYTHING, |least, own| least.least(&own));
        (held.worst, held.is_stale) = (worst, false);
    }
}
