//! How many CPU and GPU hours each user of each namespace has held in each queue.
//!
//! An account keeps its running total at the quarters of an hour around each change, and between
//! those the total rises evenly. So a pod that runs for a month costs no more than one that runs
//! for a minute, and to make room it is enough to keep fewer points: totals stay true.

mod curve;

use std::collections::BTreeMap;

use allot_api::Sight;
use allot_model::api::{QueueUsage, UsageFilter};
use allot_model::{CPU, GPU, Name, Resources, Time, WHOLE, queue_path};
use serde::{Deserialize, Serialize};

use curve::{Amounts, Curve};

/// So many points take up to a third of the ConfigMap.
const MAX_POINTS: usize = 20_000;
/// A tenant may be free to make up users and queues. Further ones are counted together.
const MAX_ACCOUNTS_PER_NAMESPACE: usize = 256;
const MAX_NAME: usize = 253;
const OTHER: &str = "(other)";

const HOUR: u64 = 3_600_000;
const DAY: u64 = 24 * HOUR;
/// The ways to make room, least harmful first. Each is an age, and the step to which points older
/// than that are thinned out.
const THINNINGS: [(u64, u64); 5] =
    [(7 * DAY, DAY), (DAY, DAY), (93 * DAY, 30 * DAY), (0, HOUR), (7 * DAY, 7 * DAY)];

/// It is stored, so a field can only be added, and with a default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Usage {
    /// Absent if no leader has counted yet.
    begins: Option<Time>,
    /// The last leader has counted up to this time.
    counted_until: Time,
    /// By namespace, queue and user.
    accounts: BTreeMap<Name, BTreeMap<Name, BTreeMap<Name, Curve>>>,
    /// How many points may be added before they are counted again.
    #[serde(skip)]
    room: usize,
}

/// What one pod holds, and whose it is.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Holding {
    namespace: Name,
    queue: Name,
    user: Name,
    amounts: Amounts,
}

impl Holding {
    pub(crate) fn new(namespace: &Name, queue: &Name, user: &Name, request: &Resources) -> Self {
        let amounts = [CPU, GPU].map(|resource| request.get(resource).unwrap_or(0));
        let [queue, user] =
            [queue, user].map(|it| if it.len() > MAX_NAME { OTHER.into() } else { it.clone() });
        Self { namespace: namespace.clone(), queue, user, amounts }
    }
}

impl Usage {
    /// For a new leader. The first counts from `now`, since it has not seen what ended before.
    pub(crate) fn resumed(self, now: Time) -> Self {
        match self.begins {
            Some(_) => self,
            None => Self { begins: Some(now), counted_until: now, ..self },
        }
    }

    pub(crate) fn begins(&self) -> Time {
        self.begins.unwrap_or_default()
    }

    /// The copy to store, counted up to `now`.
    pub(crate) fn until(&self, now: Time) -> Self {
        let mut stored = Self { counted_until: now, ..self.clone() };
        stored.curves().for_each(|curve| curve.settle(now.milliseconds()));
        stored
    }

    /// A pod gives up what it held for something else. Times must not go back.
    pub(crate) fn exchange(&mut self, old: Option<&Holding>, new: Option<&Holding>, time: Time) {
        let time = time.max(self.counted_until).milliseconds();
        if let Some(old) = old {
            self.change(old, time, u64::wrapping_sub);
        }
        if let Some(new) = new {
            self.change(new, time, u64::wrapping_add);
        }
        if self.room == 0 {
            if self.points() >= MAX_POINTS {
                self.thin_out(MAX_POINTS * 3 / 4, time);
            }
            self.room = MAX_POINTS.saturating_sub(self.points()).max(MAX_POINTS / 20);
        }
    }

    fn change(&mut self, holding: &Holding, time: u64, by: fn(u64, u64) -> u64) {
        let queues = self.accounts.entry(holding.namespace.clone()).or_default();
        let has =
            |queue: &str, user: &str| queues.get(queue).is_some_and(|it| it.contains_key(user));
        // While the common account exists, no other is added. So a pod always leaves the same
        // account that it entered.
        let is_own = has(&holding.queue, &holding.user)
            || !has(OTHER, OTHER)
                && queues.values().map(BTreeMap::len).sum::<usize>() < MAX_ACCOUNTS_PER_NAMESPACE;
        let (queue, user) = match is_own {
            true => (holding.queue.clone(), holding.user.clone()),
            false => (OTHER.into(), OTHER.into()),
        };
        let curve = queues.entry(queue).or_default().entry(user).or_default();
        let before = curve.len();
        curve.change(time, holding.amounts, by);
        self.room = self.room.saturating_sub(curve.len().saturating_sub(before));
    }

    pub(crate) fn users(&self, sight: &Sight) -> impl Iterator<Item = &Name> {
        self.accounts_in(sight).map(|(_, user, _)| user)
    }

    /// By queue and then user.
    pub(crate) fn report(&self, sight: &Sight, filter: &UsageFilter, now: Time) -> Vec<QueueUsage> {
        let (since, until) = filter.period(now);
        let parent = filter.queue.as_deref().filter(|queue| *queue != "root").map(queue_path);
        let mut sums = BTreeMap::<_, [f64; 2]>::new();
        for (queue, user, curve) in self.accounts_in(sight) {
            let is_under = |parent| {
                queue.strip_prefix(parent).is_some_and(|it| it.is_empty() || it.starts_with('.'))
            };
            if parent.is_none_or(is_under) && filter.user.as_deref().is_none_or(|it| *it == **user)
            {
                let [from, to] = [since, until].map(|time| curve.total_at(time.milliseconds()));
                for (index, sum) in sums.entry((queue, user)).or_default().iter_mut().enumerate() {
                    *sum += to[index].saturating_sub(from[index]) as f64 / (WHOLE * HOUR) as f64;
                }
            }
        }
        sums.retain(|_, hours| *hours != [0.0; 2]);
        let row =
            |((queue, user), [cpu_hours, gpu_hours]): ((&Name, &Name), [f64; 2])| QueueUsage {
                queue: queue.clone(),
                user: user.clone(),
                cpu_hours,
                gpu_hours,
                measured_cpu_hours: None,
                measured_gpu_hours: None,
            };
        sums.into_iter().map(row).collect()
    }

    fn accounts_in(&self, sight: &Sight) -> impl Iterator<Item = (&Name, &Name, &Curve)> {
        let seen = self.accounts.iter().filter(|(namespace, _)| sight.covers(namespace));
        seen.flat_map(|(_, queues)| queues)
            .flat_map(|(queue, users)| users.iter().map(move |(user, curve)| (queue, user, curve)))
    }

    fn curves(&mut self) -> impl Iterator<Item = &mut Curve> {
        self.accounts.values_mut().flat_map(BTreeMap::values_mut).flat_map(BTreeMap::values_mut)
    }

    pub(super) fn points(&self) -> usize {
        self.accounts_in(&Sight::Everything).map(|(.., curve)| curve.len()).sum()
    }

    /// For the stored form. If that many points cannot tell of the last day, it begins afresh.
    pub(super) fn shrink_to(&mut self, most: usize) {
        self.thin_out(most, self.counted_until.milliseconds());
        if self.points() > most {
            (self.begins, self.accounts) = (Some(self.counted_until), BTreeMap::new());
        }
    }

    /// Keeps old use less exactly, and then forgets the oldest, but never that of the last day.
    fn thin_out(&mut self, most: usize, now: u64) {
        for (age, step) in THINNINGS {
            if self.points() <= most {
                return;
            }
            self.curves().for_each(|curve| curve.coarsen(now.saturating_sub(age), step));
        }
        while self.points() > most {
            let begins = self.begins().milliseconds();
            let later = (begins + now.saturating_sub(begins) / 4 + 1).next_multiple_of(DAY);
            if later + DAY > now {
                return;
            }
            self.forget_before(later);
        }
    }

    fn forget_before(&mut self, time: u64) {
        self.begins = Some(Time::from_milliseconds(time));
        self.accounts.retain(|_, queues| {
            queues.retain(|_, users| {
                users.retain(|_, curve| curve.forget_before(time));
                !users.is_empty()
            });
            !queues.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(user: &str) -> Holding {
        let request = Resources::from_iter([(CPU, 2 * WHOLE)]);
        Holding::new(&"lab".into(), &"q".into(), &user.into(), &request)
    }

    fn hours(usage: &Usage, since: u64, until: u64) -> f64 {
        let [since, until] = [since, until].map(Time::from_milliseconds);
        let filter = UsageFilter { since: Some(since), ..UsageFilter::default() };
        let rows = usage.report(&Sight::Everything, &filter, until);
        (rows.iter().map(|row| row.cpu_hours).sum::<f64>() * 1e3).round() / 1e3
    }

    fn run(usage: &mut Usage, user: &str, from: u64, until: u64) {
        usage.exchange(None, Some(&holding(user)), Time::from_milliseconds(from));
        usage.exchange(Some(&holding(user)), None, Time::from_milliseconds(until));
    }

    #[test]
    fn each_quarter_of_an_hour_gets_what_was_held_in_it() {
        let (mut usage, minute) = (Usage::default().resumed(Time::ZERO), HOUR / 60);
        run(&mut usage, "ann", 12 * minute, 48 * minute);
        run(&mut usage, "ann", 9 * DAY, 90 * DAY);
        let quarters = [0, 15, 30, 45, 60].map(|at| hours(&usage, at * minute, (at + 15) * minute));
        assert_eq!(quarters, [0.1, 0.5, 0.5, 0.1, 0.0]);
        assert_eq!(hours(&usage, 20 * DAY, 21 * DAY), 48.0);
        assert!(usage.points() < 8, "{usage:?}");
    }

    #[test]
    fn a_long_past_is_kept_less_exactly_and_then_begins_later() {
        let mut usage = Usage::default().resumed(Time::ZERO);
        for hour in 0..24 * 100 {
            for user in 0..20 {
                run(&mut usage, &user.to_string(), hour * HOUR, hour * HOUR + HOUR / 2);
            }
            assert!(hour % 100 > 0 || usage.points() <= MAX_POINTS * 11 / 10);
        }
        let now = 100 * DAY;
        assert_eq!((usage.begins(), hours(&usage, 0, now)), (Time::ZERO, 20.0 * 2400.0));
        assert_eq!(hours(&usage, 30 * DAY, 31 * DAY), 20.0 * 24.0);
        assert_eq!(hours(&usage, now - HOUR / 2, now), 0.0);

        let mut stored = usage.until(Time::from_milliseconds(now));
        stored.shrink_to(20 * 40);
        let begins = stored.begins().milliseconds();
        assert!(0 < begins && begins < now - DAY && stored.points() <= 20 * 40, "{begins}");
        assert_eq!(hours(&stored, 0, now), 20.0 * ((now - begins) / HOUR) as f64);
    }

    #[test]
    fn made_up_users_share_an_account() {
        let mut usage = Usage::default().resumed(Time::ZERO);
        (0..1000).for_each(|user| run(&mut usage, &user.to_string(), 0, 0));
        run(&mut usage, "late", 0, HOUR);
        assert_eq!(usage.users(&Sight::Everything).count(), MAX_ACCOUNTS_PER_NAMESPACE + 1);
        assert_eq!(hours(&usage, 0, DAY), 2.0);
    }
}
