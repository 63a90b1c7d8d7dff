//! The CPU and GPU hours that each queue, and each user in it, has spent in the present periods.
//!
//! All are counted whether or not they have a budget, so one that is set in the middle of a month
//! finds the month's use so far.

use allot_model::{
    Allowance, Budget, BudgetStatus, Name, PastFigures, PastUse, Period, Span, Time,
};
use rustc_hash::FxHashMap;
use slotmap::{DefaultKey, SlotMap};

use super::unsaved::Unsaved;
use crate::base::amounts::{Amounts, Resource};
use crate::base::sign::Sign;

/// What is counted, in the order of every pair here.
const RESOURCES: [Resource; 2] = [Resource::CPU, Resource::GPU];
const DAY: u64 = 86_400_000;
/// A thousandth of an hour, in thousandths of a CPU or GPU times milliseconds.
const MILLIHOUR: u64 = 3_600_000;
/// Once there are so many meters, those that stand still at under an hour in the year are dropped.
const MANY: usize = 200_000;

/// A queue's path, and a user there or else the whole queue.
type Whose<'a> = (&'a Name, Option<&'a Name>);

/// A meter counts all work at or beneath its queue.
#[derive(Debug, Clone, Default)]
pub(crate) struct Spending {
    meters: SlotMap<DefaultKey, Meter>,
    of_queues: FxHashMap<Name, DefaultKey>,
    of_users: FxHashMap<Name, FxHashMap<Name, DefaultKey>>,
    unsaved: Unsaved<DefaultKey>,
    count_after_sweep: usize,
}

#[derive(Debug, Clone)]
struct Meter {
    queue: Name,
    user: Option<Name>,
    /// Of a user's meter: the whole queue's meter, and the user's meter in the queue above.
    whole: Option<DefaultKey>,
    above: Option<DefaultKey>,
    reading: Reading,
    /// What a driver has recalled covers all use up to this time.
    recalled: Time,
}

#[derive(Debug, Clone, Copy, Default)]
struct Reading {
    time: Time,
    /// In each period that `time` lies in.
    spent: [[u64; 5]; 2],
    /// What is held from then on.
    held: [i64; 2],
}

impl Reading {
    fn at(mut self, now: Time) -> Self {
        if now > self.time {
            let from = std::mem::replace(&mut self.time, now);
            self.spend(self.held, from, true);
        }
        self
    }

    /// Adds what was held between `from` and its time, as far as that lies in each period. With
    /// `renews`, what was spent before belongs to the periods that `from` lies in.
    fn spend(&mut self, held: [i64; 2], from: Time, renews: bool) {
        let is_same_day = from.milliseconds() / DAY == self.time.milliseconds() / DAY;
        for (at, period) in Period::ALL.into_iter().enumerate() {
            let start = if is_same_day { from } else { period.start(self.time) };
            let span = (self.time - from.max(start)).milliseconds();
            for (spent, held) in self.spent.iter_mut().zip(held) {
                let before = if renews && start > from { 0 } else { spent[at] };
                spent[at] = before.saturating_add(span.saturating_mul(held.unsigned_abs()));
            }
        }
    }

    /// What each resource that the budget names is allowed, has spent and holds.
    fn under(self, budget: Budget) -> [Option<(u64, u64, u64)>; 2] {
        let hours = [budget.cpu_hours, budget.gpu_hours];
        std::array::from_fn(|at| {
            let spent = self.spent[at][budget.per as usize];
            Some((hours[at]?.thousandths() * MILLIHOUR, spent, self.held[at].unsigned_abs()))
        })
    }
}

impl Spending {
    /// Notes that a user's task in the queue at `path` begins or ceases to hold `ask`.
    pub(crate) fn post(&mut self, whose: (&Name, &Name), ask: &Amounts, sign: Sign, now: Time) {
        let more = RESOURCES.map(|resource| sign.of(ask.get(&resource)));
        self.change(whose, now, |Meter { reading, .. }| {
            reading.held = [0, 1].map(|at| reading.held[at].saturating_add(more[at]));
        });
    }

    /// Adds what a restored task has spent since it `started`, less what was recalled of that.
    pub(crate) fn backdate(
        &mut self,
        whose: (&Name, &Name),
        ask: &Amounts,
        started: Time,
        now: Time,
    ) {
        let held = RESOURCES.map(|resource| ask.get(&resource));
        self.change(whose, now, |meter| {
            meter.reading.spend(held, started.max(meter.recalled), false)
        });
    }

    fn change(&mut self, (path, user): (&Name, &Name), now: Time, change: impl Fn(&mut Meter)) {
        if self.meters.len() >= MANY.max(2 * self.count_after_sweep) {
            self.sweep(now);
        }
        let mut next = Some(self.open((path, Some(user))));
        while let Some(own) = next {
            next = self.meters[own].above;
            for key in self.meters[own].whole.into_iter().chain([own]) {
                let meter = &mut self.meters[key];
                if now > meter.reading.time {
                    meter.reading = meter.reading.at(now);
                }
                change(meter);
                self.unsaved.note(key);
            }
        }
    }

    fn find(&self, (path, user): Whose<'_>) -> Option<DefaultKey> {
        match user {
            Some(user) => self.of_users.get(path)?.get(user).copied(),
            None => self.of_queues.get(path).copied(),
        }
    }

    /// The meter, which is made if it is new, together with the meters that it adds to.
    fn open(&mut self, (path, user): Whose<'_>) -> DefaultKey {
        if let Some(key) = self.find((path, user)) {
            return key;
        }
        let whole = user.map(|_| self.open((path, None)));
        let parent = Name::from(path.rsplit_once('.').unwrap_or_default().0);
        let above = user.filter(|_| !path.is_empty()).map(|_| self.open((&parent, user)));
        let (reading, recalled) = Default::default();
        let meter =
            Meter { queue: path.clone(), user: user.cloned(), whole, above, reading, recalled };
        let key = self.meters.insert(meter);
        match user {
            Some(user) => self.of_users.entry(path.clone()).or_default().insert(user.clone(), key),
            None => self.of_queues.insert(path.clone(), key),
        };
        key
    }

    fn sweep(&mut self, now: Time) {
        let old = std::mem::take(self);
        for (key, meter) in &old.meters {
            let Reading { spent, held, .. } = meter.reading.at(now);
            if held != [0; 2] || spent.as_flattened().iter().any(|it| *it >= 1000 * MILLIHOUR) {
                let new = self.open((&meter.queue, meter.user.as_ref()));
                (self.meters[new].reading, self.meters[new].recalled) =
                    (meter.reading, meter.recalled);
                if old.unsaved.has(key) {
                    self.unsaved.note(new);
                }
            }
        }
        self.count_after_sweep = self.meters.len();
    }

    fn reading(&self, whose: Whose<'_>, now: Time) -> Reading {
        self.find(whose).map_or(Reading::default(), |key| self.meters[key].reading.at(now))
    }

    /// A resource of `ask` of which nothing is left.
    pub(crate) fn used_up(
        &self,
        whose: Whose<'_>,
        budget: Budget,
        ask: &Amounts,
        now: Time,
    ) -> Option<Resource> {
        let mut each = RESOURCES.into_iter().zip(self.reading(whose, now).under(budget));
        let is_used_up = |(total, spent, _)| spent >= total;
        each.find(|(resource, own)| ask.get(resource) > 0 && own.is_some_and(is_used_up))
            .map(|it| it.0)
    }

    /// When nothing is left of some resource of `ask`, if what runs goes on and no period ends.
    pub(crate) fn runs_out(
        &self,
        whose: Whose<'_>,
        budget: Budget,
        ask: &Amounts,
        now: Time,
    ) -> Option<Time> {
        let each = RESOURCES.into_iter().zip(self.reading(whose, now).under(budget));
        let times = each.filter(|(resource, _)| ask.get(resource) > 0).filter_map(|(_, own)| {
            let (total, spent, held) = own?;
            match total.saturating_sub(spent) {
                0 => Some(now),
                left => (held > 0).then(|| now + Span::from_milliseconds(left.div_ceil(held))),
            }
        });
        times.min()
    }

    pub(crate) fn status(&self, whose: Whose<'_>, budget: Budget, now: Time) -> BudgetStatus {
        let hours = |amount: u64| amount as f64 / (1000 * MILLIHOUR) as f64;
        let [cpu_hours, gpu_hours] = self.reading(whose, now).under(budget).map(|own| {
            let (total, spent, _) = own?;
            let left = hours(total.saturating_sub(spent));
            Some(Allowance { total: hours(total), spent: hours(spent), left })
        });
        BudgetStatus { per: budget.per, renews: budget.per.end(now), cpu_hours, gpu_hours }
    }

    /// Each queue's path, with each user that has spent anything there.
    pub(crate) fn users(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.meters.values().filter_map(|meter| Some((&meter.queue, meter.user.as_ref()?)))
    }

    /// What all work holds together, in CPUs and GPUs.
    pub(crate) fn held_in(&self, path: &Name) -> [i64; 2] {
        self.find((path, None)).map_or([0; 2], |key| self.meters[key].reading.held)
    }

    pub(super) fn recall(&mut self, whose: Whose<'_>, spent: [[u64; 5]; 2], time: Time) {
        let key = self.open(whose);
        let meter = &mut self.meters[key];
        (meter.reading, meter.recalled) = (Reading { time, spent, ..meter.reading }, time);
    }

    pub(super) fn all(&self, now: Time) -> impl Iterator<Item = PastUse> {
        self.meters.keys().map(move |key| self.stored(key, now))
    }

    pub(super) fn take_unsaved(&mut self, now: Time) -> Vec<PastUse> {
        self.unsaved.take(now).into_iter().map(|key| self.stored(key, now)).collect()
    }

    pub(super) fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    fn stored(&self, key: DefaultKey, time: Time) -> PastUse {
        let Meter { queue, user, reading, .. } = self.meters[key].clone();
        let [cpu, gpu] = reading.at(time).spent;
        PastUse { queue, user, time, figures: PastFigures::Spent { cpu, gpu } }
    }
}
