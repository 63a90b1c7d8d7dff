//! A sketch of amounts, small enough for indexes to compare in one vector instruction.

use std::hash::BuildHasher;

use allot_model::Name;
use rustc_hash::FxBuildHasher;

use super::amounts::Amounts;

/// An outline may promise a fit that is not there, but never denies one: rounding keeps amounts in
/// order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Outline {
    common: [f32; 4],
    /// The highest bit for a whole node, and one by hash for each other resource that is present.
    other: u32,
}

impl Outline {
    pub(crate) const NOTHING: Self = Self { common: [0.0; 4], other: 0 };
    pub(crate) const EVERYTHING: Self = Self { common: [f32::MAX; 4], other: u32::MAX };

    pub(super) fn new<'a>(
        common: [i64; 4],
        is_whole_node: bool,
        others: impl Iterator<Item = &'a Name>,
    ) -> Self {
        let bit = |name: &Name| 1 << (FxBuildHasher.hash_one(name) % 31);
        let other = others.fold(u32::from(is_whole_node) << 31, |bits, name| bits | bit(name));
        Self { common: common.map(|amount| amount.max(0) as f32), other }
    }

    pub(super) fn with_any_others(common: [i64; 4]) -> Self {
        Self { other: u32::MAX, ..Self::new(common, true, std::iter::empty()) }
    }

    pub(super) fn with_gpus(mut self, gpus: i64) -> Self {
        self.common[0] = gpus as f32;
        self
    }

    /// A lower bound on all amounts that have this outline.
    pub(crate) fn at_least(&self) -> Amounts {
        let is_exact = |amount: f32| amount < (1 << f32::MANTISSA_DIGITS) as f32;
        Amounts::of_common(
            self.common.map(|it| if is_exact(it) { it } else { it.next_down() } as i64),
        )
    }

    pub(crate) fn covers(&self, ask: &Self) -> bool {
        // With no branch, this vectorises.
        (0..4).fold(true, |covers, at| covers & (self.common[at] >= ask.common[at]))
            & (ask.other & !self.other == 0)
    }

    /// How far apart the two are in proportion, in hundredths for each resource.
    pub(crate) fn distance(&self, other: &Self) -> u32 {
        let apart =
            |(own, other): (f32, f32)| (100.0 * (own - other).abs() / (own + other + 1.0)) as u32;
        let common: u32 = self.common.into_iter().zip(other.common).map(apart).sum();
        common + 100 * (self.other ^ other.other).count_ones()
    }

    pub(crate) fn most(&self, other: &Self) -> Self {
        Self { common: self.choose(other, f32::gt), other: self.other | other.other }
    }

    pub(crate) fn least(&self, other: &Self) -> Self {
        Self { common: self.choose(other, f32::lt), other: self.other & other.other }
    }

    /// `f32::max` would spend most of its time on NaNs, of which there are none.
    fn choose(&self, other: &Self, beats: impl Fn(&f32, &f32) -> bool) -> [f32; 4] {
        let (own, other) = (self.common, other.common);
        std::array::from_fn(|at| if beats(&own[at], &other[at]) { own[at] } else { other[at] })
    }
}
