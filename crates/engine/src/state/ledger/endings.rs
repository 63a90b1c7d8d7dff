//! When an account's work ends at the latest.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use allot_model::{Span, Time};

use crate::base::amounts::Amounts;
use crate::base::sign::Sign;

/// What is freed at each deadline.
#[derive(Debug, Clone, Default)]
pub(crate) struct Endings {
    freed: BTreeMap<Time, Amounts>,
    /// A time, and all that is freed up to and at it. Successive searches ask for much the same, so
    /// each begins here and takes few steps.
    bookmark: RefCell<(Time, Amounts)>,
}

/// Equality also checks that each bookmark is right, so that `check_invariants` does.
impl PartialEq for Endings {
    fn eq(&self, other: &Self) -> bool {
        let is_true = |endings: &Self| {
            let (time, mut sum) = endings.bookmark.borrow().clone();
            for (_, freed) in endings.freed.range(..=time) {
                sum -= freed;
            }
            sum == Amounts::default()
        };
        self.freed == other.freed && is_true(self) && is_true(other)
    }
}

impl Endings {
    pub(super) fn post(&mut self, deadline: Time, ask: &Amounts, sign: Sign) {
        if deadline == Time::NEVER {
            return;
        }
        let freed = self.freed.entry(deadline).or_default();
        sign.add(freed, ask);
        if *freed == Amounts::default() {
            self.freed.remove(&deadline);
        }
        let (time, sum) = self.bookmark.get_mut();
        if deadline <= *time {
            sign.add(sum, ask);
        }
    }

    /// The first time, no sooner than `from`, by which enough has been freed, and how much that is.
    pub(crate) fn first_time(
        &self,
        from: Time,
        is_enough: impl Fn(&Amounts) -> bool,
    ) -> Option<(Time, Amounts)> {
        let (time, sum) = &mut *self.bookmark.borrow_mut();
        for (deadline, freed) in self.freed.range(..=*time).rev() {
            if *deadline <= from || !is_enough(sum) {
                break;
            }
            *sum -= freed;
            *time = Time::ZERO + (*deadline - (Time::ZERO + Span::from_milliseconds(1)));
        }
        for (deadline, freed) in self.freed.range((Excluded(*time), Unbounded)) {
            if *deadline > from && is_enough(sum) {
                break;
            }
            *sum += freed;
            *time = *deadline;
        }
        let last = self.freed.range(..=*time).next_back().map_or(from, |(deadline, _)| *deadline);
        is_enough(sum).then(|| (last.max(from), sum.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::amounts::Resource;

    #[test]
    fn it_finds_what_a_scan_finds() {
        let (mut endings, mut all, mut random) =
            (Endings::default(), Vec::new(), fastrand::Rng::with_seed(1));
        let (at, mut one) = (|time| Time::ZERO + Span::from_milliseconds(time), Amounts::default());
        one.set(&Resource::CPU, 1);
        for _ in 0..2000 {
            if all.len() < random.usize(1..60) {
                all.push(random.u64(..40));
                endings.post(at(all[all.len() - 1]), &one, Sign::Plus);
            } else {
                endings.post(at(all.swap_remove(random.usize(..all.len()))), &one, Sign::Minus);
            }
            let (from, wanted) = (random.u64(..45), random.i64(0..35));
            let freed = |time| all.iter().filter(|end| **end <= time).count() as i64;
            let time = (from..45).find(|time| freed(*time) >= wanted);
            let found = endings.first_time(at(from), |sum| sum.get(&Resource::CPU) >= wanted);
            let found = found.map(|(time, sum)| (time, sum.get(&Resource::CPU)));
            assert_eq!(found, time.map(|time| (at(time), freed(time))));
        }
    }
}
