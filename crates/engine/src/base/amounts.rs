//! Vectors of resources.

use std::ops::{AddAssign, SubAssign};

use allot_model::{CPU, GPU, MEMORY, Name, Resources, format_amount};
use thin_vec::ThinVec;

use super::outline::Outline;

const COMMON: [&str; 5] = [GPU, CPU, MEMORY, "slots", "tenancy"];
/// A node's [`Resource::TENANCY`]. It is more than the node can have tasks.
pub(crate) const SOLE_TENANCY: i64 = 1 << 32;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Common(usize),
    Other(Name),
}

impl Resource {
    /// The resource that sorts before all others.
    pub(crate) const FIRST: Self = Self::Common(0);
    pub(crate) const GPU: Self = Self::Common(0);
    pub(crate) const CPU: Self = Self::Common(1);
    pub(crate) const MEMORY: Self = Self::Common(2);
    /// Every task asks for one, so slots need no rules of their own. No quota can name them.
    pub(crate) const SLOT: Self = Self::Common(3);
    /// A task asks for one, or with `whole_node` for all that a node has. So `whole_node` needs no
    /// rules of its own either.
    pub(crate) const TENANCY: Self = Self::Common(4);

    /// Whether the engine made the resource up, so that people never name it.
    pub(crate) fn is_implied(&self) -> bool {
        matches!(self, Self::Common(3..))
    }

    pub(crate) fn named(name: &str) -> Self {
        let common = COMMON[..3].iter().position(|common| *common == name);
        common.map_or_else(|| Self::Other(name.into()), Self::Common)
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Common(index) => COMMON[*index],
            Self::Other(name) => name,
        }
    }

    /// As in `4Gi memory`.
    pub(crate) fn describe(&self, amount: i64) -> String {
        format!("{} {}", format_amount(self.name(), amount.max(0).unsigned_abs()), self.name())
    }
}

/// An amount of every resource. Free room is negative on a node that shrank under its work.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Amounts {
    common: [i64; 5],
    /// Sorted by name, with no zeros. Empty for most, and then it costs no allocation.
    other: ThinVec<(Name, i64)>,
}

impl Amounts {
    pub(super) fn of_common([gpu, cpu, memory, slots]: [i64; 4]) -> Self {
        Self { common: [gpu, cpu, memory, slots, 0], other: ThinVec::new() }
    }

    pub(crate) fn get(&self, resource: &Resource) -> i64 {
        match resource {
            Resource::Common(index) => self.common[*index],
            Resource::Other(name) => self.get_other(name),
        }
    }

    #[cold]
    fn get_other(&self, name: &str) -> i64 {
        self.position(name).map_or(0, |at| self.other[at].1)
    }

    pub(crate) fn set(&mut self, resource: &Resource, amount: i64) {
        match resource {
            Resource::Common(index) => self.common[*index] = amount,
            Resource::Other(name) => match (self.position(name), amount) {
                (Ok(at), 0) => drop(self.other.remove(at)),
                (Ok(at), _) => self.other[at].1 = amount,
                (Err(_), 0) => {}
                (Err(at), _) => self.other.insert(at, (name.clone(), amount)),
            },
        }
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.other.binary_search_by(|(known, _)| (**known).cmp(name))
    }

    /// Each resource whose amount is not zero.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Resource, i64)> {
        let common = self.common.iter().enumerate().map(|(at, n)| (Resource::Common(at), *n));
        let other = self.other.iter().map(|(name, n)| (Resource::Other(name.clone()), *n));
        common.chain(other).filter(|(_, amount)| *amount != 0)
    }

    #[inline]
    pub(crate) fn add_times(&mut self, amounts: &Self, times: i64) {
        for (own, amount) in self.common.iter_mut().zip(amounts.common) {
            *own = own.saturating_add(amount.saturating_mul(times));
        }
        if !amounts.other.is_empty() {
            self.add_others(amounts, times);
        }
    }

    #[cold]
    fn add_others(&mut self, amounts: &Self, times: i64) {
        for (name, amount) in &amounts.other {
            let resource = Resource::Other(name.clone());
            self.set(&resource, self.get(&resource).saturating_add(amount.saturating_mul(times)));
        }
    }

    /// Adds what is above zero.
    pub(crate) fn add_positive(&mut self, amounts: &Self) {
        for (own, amount) in self.common.iter_mut().zip(amounts.common) {
            *own = own.saturating_add(amount.max(0));
        }
        for (name, amount) in amounts.other.iter().filter(|(_, amount)| *amount > 0) {
            self.set(&Resource::Other(name.clone()), self.get_other(name).saturating_add(*amount));
        }
    }

    pub(crate) fn covers(&self, ask: &Self) -> bool {
        self.common[0] >= ask.common[0] && self.covers_besides_gpus(ask)
    }

    /// Whether there is enough of all that `ask` names, GPUs aside: those are judged by device.
    pub(crate) fn covers_besides_gpus(&self, ask: &Self) -> bool {
        (1..5).all(|at| ask.common[at] == 0 || self.common[at] >= ask.common[at])
            && ask.other.iter().all(|(name, amount)| self.get_other(name) >= *amount)
    }

    /// Lowers each amount to `other`'s.
    pub(crate) fn meet(&mut self, other: &Self) {
        self.common = std::array::from_fn(|at| self.common[at].min(other.common[at]));
        for (name, _) in [&self.other[..], &other.other[..]].concat() {
            let resource = Resource::Other(name);
            self.set(&resource, self.get(&resource).min(other.get(&resource)));
        }
    }

    /// The largest part of `total` that this takes of any resource, over `weight`.
    pub(crate) fn dominant_share(&self, total: &Self, weight: u32) -> Share {
        let common = (0..3).map(|at| (self.common[at], total.common[at]));
        let other = self.other.iter().map(|(name, amount)| (*amount, total.get_other(name)));
        Share::largest(common.chain(other), weight)
    }

    /// The largest part of `total` that this takes of any resource, from 0 to 1.
    pub(crate) fn dominant_part(&self, total: &Self) -> f64 {
        let common = (0..3).map(|at| (self.common[at], total.common[at]));
        let other = self.other.iter().map(|(name, amount)| (*amount, total.get_other(name)));
        let pairs = common.chain(other).filter(|(part, whole)| *part > 0 && *whole > 0);
        pairs.map(|(part, whole)| part.min(whole) as f64 / whole as f64).fold(0.0, f64::max)
    }

    /// The least room that lacks less than the part `shortfall` of each of these amounts.
    pub(crate) fn less_short_than(&self, shortfall: Share) -> Self {
        let mut least = self.clone();
        for (resource, amount) in self.iter() {
            let lacking = (amount as u128 * u128::from(shortfall.0)).div_ceil(Share::WHOLE);
            least.set(&resource, (amount as u128 + 1).saturating_sub(lacking) as i64);
        }
        least
    }

    pub(crate) fn sum_of_others(&self) -> i64 {
        self.other.iter().fold(0, |sum, (_, amount)| sum.saturating_add(*amount))
    }

    pub(crate) fn outline(&self) -> Outline {
        let present = self.other.iter().filter(|(_, amount)| *amount > 0);
        let [common @ .., tenancy] = self.common;
        Outline::new(common, tenancy >= SOLE_TENANCY, present.map(|(name, _)| name))
    }

    pub(crate) fn to_resources(&self) -> Resources {
        self.iter()
            .filter(|(resource, amount)| !resource.is_implied() && *amount > 0)
            .map(|(resource, amount)| (resource.name().to_owned(), amount.unsigned_abs()))
            .collect()
    }
}

impl From<&Resources> for Amounts {
    fn from(resources: &Resources) -> Self {
        let mut amounts = Self::default();
        for (name, amount) in resources.iter() {
            amounts.set(&Resource::named(name), i64::try_from(amount).unwrap_or(i64::MAX));
        }
        amounts
    }
}

impl AddAssign<&Amounts> for Amounts {
    fn add_assign(&mut self, amounts: &Amounts) {
        self.add_times(amounts, 1);
    }
}

impl SubAssign<&Amounts> for Amounts {
    fn sub_assign(&mut self, amounts: &Amounts) {
        self.add_times(amounts, -1);
    }
}

/// An amount with all but so many leading binary digits cleared.
pub(crate) fn leading_digits(amount: u64, digits: u32) -> u64 {
    let dropped = (u64::BITS - amount.leading_zeros()).saturating_sub(digits);
    amount >> dropped << dropped
}

/// A ratio in fixed point. It takes one division, so equal ratios give equal shares.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Share(pub(crate) u64);

impl Share {
    const WHOLE: u128 = 1 << 56;

    pub(crate) fn ratio(self) -> f64 {
        self.0 as f64 / Self::WHOLE as f64
    }

    /// The largest `part / whole`, over `weight`. A whole of zero is left out.
    pub(crate) fn largest(pairs: impl Iterator<Item = (i64, i64)>, weight: u32) -> Self {
        let (mut most, mut of) = (0u128, 1u128);
        for (part, whole) in pairs.filter(|(part, whole)| *part > 0 && *whole > 0) {
            let (part, whole) = (part as u128, whole as u128);
            if part * of > most * whole {
                (most, of) = (part, whole);
            }
        }
        Self(u64::try_from(most * Self::WHOLE / (of * u128::from(weight))).unwrap_or(u64::MAX))
    }
}
