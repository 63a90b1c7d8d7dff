//! A quota with its percentages worked out.

use allot_model::{Portion, Quota, Resources};

use super::amounts::{Amounts, Resource, Share};
use super::outline::Outline;
use super::sign::Sign;

/// An amount for each resource that a quota names. The rest are neither limited nor guaranteed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Bounds(Vec<(Resource, i64)>);

impl Bounds {
    pub(crate) fn get(&self, resource: &Resource) -> Option<i64> {
        self.0.iter().find(|(bounded, _)| bounded == resource).map(|(_, bound)| *bound)
    }

    pub(crate) fn resolve(quota: Option<&Quota>, total: &Amounts) -> Self {
        let bound = |resource: Resource, portion: Portion| {
            let amount = match portion {
                Portion::Amount(amount) => amount,
                Portion::Percent(percent) => percent.of(total.get(&resource).unsigned_abs()),
            };
            (resource, i64::try_from(amount).unwrap_or(i64::MAX))
        };
        Self(match quota {
            None => Vec::new(),
            Some(Quota::All(percent)) => total
                .iter()
                .filter(|(resource, _)| !resource.is_implied())
                .map(|(resource, _)| bound(resource, Portion::Percent(*percent)))
                .collect(),
            Some(Quota::Each(portions)) => portions
                .iter()
                .map(|(name, portion)| bound(Resource::named(name), *portion))
                .collect(),
        })
    }

    /// Adds other bounds, or takes them out. Returns false if taking them out has brought a sum to
    /// zero.
    pub(crate) fn post(&mut self, other: &Self, sign: Sign) -> bool {
        for (resource, amount) in &other.0 {
            match self.0.iter_mut().find(|(known, _)| known == resource) {
                Some((_, sum)) => *sum = sum.saturating_add(sign.of(*amount)),
                None => self.0.push((resource.clone(), sign.of(*amount))),
            }
        }
        sign == Sign::Plus || other.0.iter().all(|(resource, _)| self.get(resource) > Some(0))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bounds on the resources that `ask` needs.
    pub(crate) fn on<'a>(&'a self, ask: &'a Amounts) -> impl Iterator<Item = (&'a Resource, i64)> {
        let asked = self.0.iter().filter(|(resource, _)| ask.get(resource) > 0);
        asked.map(|(resource, bound)| (resource, *bound))
    }

    /// Whether `ask`, on top of `load`, is within each bound on it, of which there is at least one.
    pub(crate) fn cover(&self, ask: &Amounts, load: impl Fn(&Resource) -> i64) -> bool {
        let mut bounds = self.on(ask).peekable();
        bounds.peek().is_some()
            && bounds.all(|(resource, bound)| load(resource) <= bound - ask.get(resource))
    }

    /// An outline that covers every ask that is within these bounds on top of `load`.
    pub(crate) fn outline_beside(&self, load: impl Fn(&Resource) -> i64) -> Outline {
        let left = |resource| {
            self.get(&resource).map_or(i64::MAX, |bound| bound.saturating_sub(load(&resource)))
        };
        Outline::with_any_others(
            [Resource::GPU, Resource::CPU, Resource::MEMORY, Resource::SLOT].map(left),
        )
    }

    pub(crate) fn any_unreached(&self, load: impl Fn(&Resource) -> i64) -> bool {
        self.0.iter().any(|(resource, bound)| load(resource) < *bound)
    }

    /// How full the fullest bound is, if `used` is below all of them.
    pub(crate) fn fullness(&self, used: &Amounts) -> Option<Share> {
        let pairs = || self.0.iter().map(|(resource, bound)| (used.get(resource), *bound));
        let below = pairs().any(|(_, bound)| bound > 0)
            && pairs().all(|(used, bound)| used < bound || used == 0);
        below.then(|| Share::largest(pairs(), 1))
    }

    /// The largest part of `total` that they take of any resource.
    pub(crate) fn share_of(&self, total: &Amounts) -> Share {
        Share::largest(self.0.iter().map(|(resource, bound)| (*bound, total.get(resource))), 1)
    }

    /// What `used` has beyond these bounds.
    pub(crate) fn excess(&self, mut used: Amounts) -> Amounts {
        for (resource, bound) in &self.0 {
            used.set(resource, (used.get(resource) - bound).max(0));
        }
        used
    }

    pub(crate) fn to_resources(&self) -> Resources {
        self.0.iter().map(|(resource, bound)| (resource.name(), bound.unsigned_abs())).collect()
    }
}
