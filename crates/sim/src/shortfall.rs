//! For how long each leaf had tasks waiting while it was below its guarantee.
//!
//! A leaf with no guarantee of its own is judged by the nearest above it. Each guarantee has a clock
//! that runs while it is not met, and a leaf reads that clock when it starts and stops waiting. So
//! a change costs the same however many leaves share a guarantee.

use std::collections::{BTreeMap, HashMap};

use allot_model::{Config, Name, NodeSpec, Portion, QueueConfig, Resources, Span, Time};

use crate::record::{Place, ancestors, held};
use crate::workload::{Change, Workload};

#[derive(Default)]
pub(crate) struct Shortfalls<'a> {
    /// By path. The root's is empty.
    queues: HashMap<String, &'a QueueConfig>,
    /// What the nodes that are up have, in each partition.
    capacity: HashMap<Name, BTreeMap<&'a str, i128>>,
    /// Parents come before their children.
    accounts: Vec<Account<'a>>,
    keys: HashMap<Place, usize>,
}

/// One queue in one partition. Times are milliseconds.
struct Account<'a> {
    place: Place,
    parent: Option<usize>,
    is_leaf: bool,
    used: BTreeMap<String, i128>,
    guaranteed: Vec<(&'a str, u64)>,
    /// The nearest account with a guarantee, from this one upward.
    judge: Option<usize>,
    /// For how long its guarantee has gone unmet, up to `below_since`.
    below_for: u64,
    /// Present while its guarantee is unmet, and so its clock runs.
    below_since: Option<Time>,
    waiting: i128,
    /// What the judge's clock read when `short` was last brought up to date.
    mark: u64,
    /// For how long it has had tasks waiting below a guarantee. Absent while none has applied.
    short: Option<u64>,
}

impl<'a> Shortfalls<'a> {
    /// Absent if no queue ever has a guarantee.
    pub(crate) fn for_workload(workload: &Workload) -> Option<Self> {
        let later = workload.changes.iter().filter_map(|(_, change)| match change {
            Change::Configure(config) => Some(&**config),
            _ => None,
        });
        let mut queues = later.chain([&workload.config]).flat_map(Config::all_queues);
        let has_one = |queue: &QueueConfig| {
            queue.guaranteed.is_some()
                || queue.partitions.values().any(|in_one| in_one.guaranteed.is_some())
        };
        queues.any(has_one).then(Self::default)
    }

    pub(crate) fn configure(&mut self, now: Time, config: &'a Config) {
        self.queues = HashMap::from([(String::new(), &config.root)]);
        let mut left =
            Vec::from_iter(config.queues.iter().map(|queue| (queue.name.clone(), queue)));
        while let Some((path, queue)) = left.pop() {
            left.extend(queue.queues.iter().map(|child| (format!("{path}.{}", child.name), child)));
            self.queues.insert(path, queue);
        }
        self.resolve_all(now);
    }

    pub(crate) fn count_node(&mut self, now: Time, node: &'a NodeSpec, sign: i128) {
        let capacity = self.capacity.entry(node.partition.clone()).or_default();
        for (resource, amount) in node.resources.iter() {
            *capacity.entry(resource).or_default() += sign * i128::from(amount);
        }
        self.resolve_all(now);
    }

    pub(crate) fn count_task(&mut self, now: Time, place: &Place, asked: &Resources, sign: i128) {
        let mut next = Some(self.account(now, place, true));
        while let Some(account) = next.map(|key| &mut self.accounts[key]) {
            for (resource, amount) in held(asked) {
                *account.used.entry(resource.to_owned()).or_default() += sign * i128::from(amount);
            }
            account.set_clock(now);
            next = account.parent;
        }
    }

    pub(crate) fn count_waiting(&mut self, now: Time, place: &Place, more: i128) {
        let key = self.account(now, place, true);
        self.catch_up(now, key);
        self.accounts[key].waiting += more;
    }

    /// For each leaf that a guarantee applied to, summed over partitions.
    pub(crate) fn totals(&self, end: Time) -> BTreeMap<Name, Span> {
        let mut totals = BTreeMap::<Name, u64>::new();
        for account in self.accounts.iter().filter(|account| account.is_leaf) {
            if let Some(short) = self.short(end, account) {
                *totals.entry(account.place.queue.clone()).or_default() += short;
            }
        }
        totals.into_iter().map(|(queue, total)| (queue, Span::from_milliseconds(total))).collect()
    }

    /// Each queue's own guarantee of each resource, once for every partition that it has used.
    pub(crate) fn guarantees(&self) -> impl Iterator<Item = (&Name, &str, u64)> {
        self.accounts.iter().flat_map(|Account { place, guaranteed, .. }| {
            guaranteed.iter().map(|(resource, amount)| (&place.queue, *resource, *amount))
        })
    }

    fn account(&mut self, now: Time, place: &Place, is_leaf: bool) -> usize {
        if let Some(key) = self.keys.get(place) {
            self.accounts[*key].is_leaf |= is_leaf;
            return *key;
        }
        let parent = place.queue.rsplit_once('.').map(|(parent, _)| {
            self.account(now, &Place { queue: parent.into(), ..place.clone() }, false)
        });
        let key = self.accounts.len();
        self.keys.insert(place.clone(), key);
        self.accounts.push(Account {
            place: place.clone(),
            parent,
            is_leaf,
            used: BTreeMap::new(),
            guaranteed: Vec::new(),
            judge: None,
            below_for: 0,
            below_since: None,
            waiting: 0,
            mark: 0,
            short: None,
        });
        self.resolve(now, key);
        key
    }

    fn resolve_all(&mut self, now: Time) {
        for key in 0..self.accounts.len() {
            self.resolve(now, key);
        }
    }

    /// Works out the account's guarantee and its judge.
    fn resolve(&mut self, now: Time, key: usize) {
        self.catch_up(now, key);
        let Account { place: Place { queue, partition }, parent, is_leaf, .. } =
            &self.accounts[key];
        let config = self.settings(queue, *is_leaf);
        let quota = config.and_then(|config| config.quotas_in(partition).guaranteed);
        let amount = |(resource, total): (&&'a str, &i128)| {
            let amount = match quota.as_ref()?.portion(resource)? {
                Portion::Amount(amount) => amount,
                Portion::Percent(percent) => percent.of(u64::try_from(*total).unwrap_or(u64::MAX)),
            };
            (amount > 0 && *total > 0).then_some((*resource, amount))
        };
        let capacity = self.capacity.get(partition).into_iter().flatten();
        let guaranteed: Vec<_> = capacity.filter_map(amount).collect();
        let inherited = parent.and_then(|parent| self.accounts[parent].judge);
        let judge = if guaranteed.is_empty() { inherited } else { Some(key) };
        let mark = judge.map_or(0, |judge| self.accounts[judge].clock(now));
        let account = &mut self.accounts[key];
        (account.guaranteed, account.judge, account.mark) = (guaranteed, judge, mark);
        account.set_clock(now);
    }

    /// A leaf that is made on demand has the settings of the nearest template above it.
    fn settings(&self, path: &str, is_leaf: bool) -> Option<&'a QueueConfig> {
        let mut above = ancestors(path).chain([""]);
        let mut template = || above.find_map(|path| self.queues.get(path)?.template.as_deref());
        self.queues.get(path).copied().or_else(|| if is_leaf { template() } else { None })
    }

    fn short(&self, now: Time, account: &Account<'_>) -> Option<u64> {
        let Some(judge) = account.judge else { return account.short };
        let since_mark = self.accounts[judge].clock(now).saturating_sub(account.mark);
        Some(account.short.unwrap_or(0) + if account.waiting > 0 { since_mark } else { 0 })
    }

    fn catch_up(&mut self, now: Time, key: usize) {
        let account = &self.accounts[key];
        let mark = account.judge.map_or(0, |judge| self.accounts[judge].clock(now));
        (self.accounts[key].short, self.accounts[key].mark) = (self.short(now, account), mark);
    }
}

impl Account<'_> {
    fn clock(&self, now: Time) -> u64 {
        self.below_for + self.below_since.map_or(0, |since| (now - since).milliseconds())
    }

    fn set_clock(&mut self, now: Time) {
        let used = |resource: &str| self.used.get(resource).copied().unwrap_or(0);
        let is_below =
            self.guaranteed.iter().all(|(name, amount)| used(name) < i128::from(*amount));
        self.below_for = self.clock(now);
        self.below_since = (is_below && !self.guaranteed.is_empty()).then_some(now);
    }
}
