//! Shapes with the same constraints and about the same size, in whichever queues they wait.
//!
//! Freed room is judged once for each family, by its easiest member. The answer is a set of bits,
//! and so is what waits beneath a queue, which lets a search pass all that the room is no use to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allot_model::Span;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use slotmap::{DefaultKey, SlotMap};
use smallvec::SmallVec;

use crate::base::amounts::{Resource, leading_digits};
use crate::base::labels::Selector;
use crate::base::outline::Outline;
use crate::base::sign::Sign;
use crate::state::constraints::Constraints;
use crate::state::nodes::Node;
use crate::state::shape::Shape;

const WORDS: usize = 8;
/// A family beyond these shares the bit of the one most like it, which costs only tries that fail.
pub(crate) const FAMILY_BITS: usize = WORDS * 64;
/// How many leading binary digits of CPU, memory and time limit the members have in common.
const DIGITS: [u32; 3] = [3, 2, 1];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FamilyKey {
    slot: DefaultKey,
    bit: u16,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct FamilySet([u64; WORDS]);

impl FamilySet {
    pub(super) const NONE: Self = Self([0; WORDS]);

    pub(super) fn of(key: FamilyKey) -> Self {
        let mut set = Self::NONE;
        set.insert(key);
        set
    }

    pub(super) fn insert(&mut self, FamilyKey { bit, .. }: FamilyKey) {
        self.0[usize::from(bit) / 64] |= 1 << (bit % 64);
    }

    pub(super) fn contains(&self, FamilyKey { bit, .. }: FamilyKey) -> bool {
        self.0[usize::from(bit) / 64] >> (bit % 64) & 1 == 1
    }

    pub(super) fn meets(&self, other: &Self) -> bool {
        (0..WORDS).fold(0, |shared, at| shared | self.0[at] & other.0[at]) != 0
    }

    pub(super) fn with(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] | other.0[at]))
    }

    pub(super) fn within(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] & other.0[at]))
    }

    pub(super) fn without(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] & !other.0[at]))
    }
}

#[derive(Debug, Clone)]
pub(super) struct Family {
    /// Asks for no more than any member, and for no longer.
    pub(super) easiest: Shape,
    pub(super) standing: Standing,
    traits: Arc<Traits>,
    /// How many members have each value of each measure.
    measures: [BTreeMap<u64, u32>; 3],
}

/// Why the members of a family may be able to start where others of their shape could not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Standing {
    /// A reservation in their queue yields to them.
    pub(super) outranks: bool,
    /// They hold room, or are gangs of which some tasks are done.
    pub(super) holds_room: bool,
    /// They, or their applications, may count as running already where that is limited.
    pub(super) may_be_running: bool,
    /// Some window is for their queue.
    pub(super) is_booked: bool,
}

impl Family {
    /// Whether its members may find seats that others of their shape would not. A single task that
    /// holds a node is woken for that node, and so needs no offer of it.
    pub(super) fn is_privileged(&self) -> bool {
        self.standing.outranks
            || self.standing.is_booked
            || self.standing.holds_room && self.easiest.is_gang()
    }

    pub(super) fn ends_within(&self, span: Option<Span>) -> bool {
        self.easiest.time_limit.is_some_and(|limit| Some(limit) <= span)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Traits {
    rough: Shape,
    standing: Standing,
}

/// One partition's families. Their members are lanes that have slept on room.
#[derive(Debug, Clone, Default)]
pub(super) struct Families {
    all: SlotMap<DefaultKey, Family>,
    by_bit: Vec<SmallVec<[DefaultKey; 1]>>,
    /// The least ask of each bit, in a row, since every freed node is compared with every one.
    least: Vec<Outline>,
    /// The same for all that a request adds up to.
    least_total: Vec<Outline>,
    /// Many families have the same constraints, and a node is held against each of those once.
    by_constraints: IndexMap<Constraints, FamilySet, FxBuildHasher>,
    keys: IndexMap<Arc<Traits>, FamilyKey, FxBuildHasher>,
    vacant_bits: BTreeSet<u16>,
    /// The families that have a bit of their own, and for which every node is reserved.
    denied: FamilySet,
    holding_room: FamilySet,
}

/// The CPU and memory of the first group, and the time limit.
fn measures_of(shape: &Shape) -> [u64; 3] {
    let [cpu, memory] = [Resource::CPU, Resource::MEMORY].map(|r| shape.asks[0].get(&r) as u64);
    [cpu, memory, shape.time_limit.map_or(u64::MAX, Span::milliseconds)]
}

fn set_measures(shape: &mut Shape, [cpu, memory, time_limit]: [u64; 3]) {
    shape.asks[0].set(&Resource::CPU, cpu as i64);
    shape.asks[0].set(&Resource::MEMORY, memory as i64);
    shape.time_limit = shape.time_limit.map(|_| Span::from_milliseconds(time_limit));
}

/// It has no branch, since the processor could not guess which way one would go.
fn covered(asks: &[Outline], room: &Outline) -> FamilySet {
    let mut set = FamilySet::NONE;
    for (at, some) in asks.chunks(64).enumerate() {
        let bits = some.iter().rev().map(|ask| u64::from(room.covers(ask)));
        set.0[at] = bits.fold(0, |word, bit| word << 1 | bit);
    }
    set
}

impl Families {
    pub(super) fn get(&self, key: FamilyKey) -> Option<&Family> {
        self.all.get(key.slot)
    }

    /// Those among `some` that are `wanted`.
    pub(super) fn select(&self, some: FamilySet, wanted: impl Fn(&Family) -> bool) -> FamilySet {
        let mut selected = FamilySet::NONE;
        for (at, mut left) in some.0.into_iter().enumerate() {
            while left != 0 {
                let bit = left.trailing_zeros() as usize;
                selected.0[at] |= u64::from(self.sharing(at * 64 + bit).any(&wanted)) << bit;
                left &= left - 1;
            }
        }
        selected
    }

    /// Those of which one task could fit in `room`.
    pub(super) fn with_task_in(&self, room: &Outline) -> FamilySet {
        covered(&self.least, room)
    }

    /// Those of which a whole request could.
    pub(super) fn with_request_in(&self, room: &Outline) -> FamilySet {
        covered(&self.least_total, room)
    }

    /// Those that could use the node, given room.
    pub(super) fn admitting(&self, node: &Node) -> FamilySet {
        let admits = |set: &FamilySet, constraints: &Constraints| {
            if constraints.admit(node) { *set } else { FamilySet::NONE }
        };
        let each = self.by_constraints.iter().map(|(constraints, set)| admits(set, constraints));
        each.fold(FamilySet::NONE, |all, set| all.with(&set))
    }

    fn sharing(&self, bit: usize) -> impl Iterator<Item = &Family> {
        self.by_bit.get(bit).into_iter().flatten().map(|slot| &self.all[*slot])
    }

    pub(super) fn has_own_bit(&self, key: FamilyKey) -> bool {
        self.by_bit[usize::from(key.bit)].len() == 1
    }

    /// Includes every family whose members hold room, and perhaps others that share their bits.
    pub(super) fn holding_room(&self) -> FamilySet {
        self.holding_room
    }

    pub(super) fn denied(&self) -> FamilySet {
        self.denied
    }

    /// A privileged family is never denied, since its members may take reserved nodes.
    pub(super) fn deny_if(&mut self, key: FamilyKey, has_no_node: impl FnOnce(&Shape) -> bool) {
        let family =
            self.get(key).filter(|family| !family.is_privileged() && self.has_own_bit(key));
        if family.is_some_and(|family| has_no_node(&family.easiest)) {
            self.denied.insert(key);
        }
    }

    pub(super) fn allow_if(&mut self, has_a_node: impl Fn(&Shape) -> bool) {
        self.denied = self.select(self.denied, |family| !has_a_node(&family.easiest));
    }

    /// Adds a member to the family of its shape. All families together use at most so many `bits`.
    pub(super) fn join(&mut self, shape: &Shape, standing: Standing, bits: usize) -> FamilyKey {
        let measures = measures_of(shape);
        let mut rough = Shape {
            prefer: Selector::default(),
            preemptible: true,
            restarts: true,
            may_evict: true,
            classes: Box::default(),
            ..shape.clone()
        };
        let round = |at: usize| leading_digits(measures[at], DIGITS[at]);
        set_measures(&mut rough, std::array::from_fn(round));
        let key = self.key_of(Traits { rough, standing }, bits);
        self.post(key, measures, Sign::Plus);
        key
    }

    pub(super) fn leave(&mut self, key: FamilyKey, shape: &Shape) {
        self.post(key, measures_of(shape), Sign::Minus);
    }

    pub(super) fn member_count(&self) -> u32 {
        self.all.values().flat_map(|family| family.measures[0].values()).sum()
    }

    fn key_of(&mut self, traits: Traits, bits: usize) -> FamilyKey {
        if let Some(key) = self.keys.get(&traits) {
            return *key;
        }
        let (bit, traits) = (self.choose_bit(&traits, bits), Arc::new(traits));
        let slot = self.all.insert(Family {
            easiest: traits.rough.clone(),
            standing: traits.standing,
            traits: traits.clone(),
            measures: Default::default(),
        });
        let key = FamilyKey { slot, bit };
        self.set_bit_count(self.by_bit.len().max(usize::from(bit) + 1));
        self.by_bit[usize::from(bit)].push(slot);
        self.by_constraints.entry(traits.rough.constraints.clone()).or_default().insert(key);
        self.denied = self.denied.without(&FamilySet::of(key));
        if traits.standing.holds_room {
            self.holding_room.insert(key);
        }
        self.keys.insert(traits, key);
        key
    }

    fn choose_bit(&mut self, traits: &Traits, bits: usize) -> u16 {
        let next = Some(self.by_bit.len()).filter(|next| *next < bits);
        let vacant = self.vacant_bits.pop_first().map(usize::from).or(next);
        vacant.unwrap_or_else(|| self.likest_bit(traits)) as u16
    }

    /// The bit whose families are most like this one, so that room that serves them likely serves
    /// it too.
    fn likest_bit(&self, Traits { rough, standing }: &Traits) -> usize {
        let (ours, ask, total) =
            (&rough.constraints.selector, rough.least_ask(), rough.least_total());
        let unlikeness = |bit: &usize| {
            let other = &self.all[*self.by_bit[*bit].last()?];
            let theirs = &other.easiest.constraints.selector;
            let kind =
                (ours != theirs, ours.is_empty() != theirs.is_empty(), *standing != other.standing);
            let size = ask.distance(&self.least[*bit]) + total.distance(&self.least_total[*bit]);
            Some((kind, size, self.by_bit[*bit].len()))
        };
        (0..self.by_bit.len()).min_by_key(unlikeness).unwrap_or_default()
    }

    fn set_bit_count(&mut self, count: usize) {
        self.by_bit.resize_with(count, SmallVec::new);
        self.least.resize(count, Outline::EVERYTHING);
        self.least_total.resize(count, Outline::EVERYTHING);
    }

    fn post(&mut self, key: FamilyKey, measures: [u64; 3], sign: Sign) {
        let Some(family) = self.all.get_mut(key.slot) else { return };
        for (counts, value) in family.measures.iter_mut().zip(measures) {
            sign.count_under(counts, &value);
        }
        let least = family.measures.each_ref().map(|counts| counts.keys().next().copied());
        let [Some(cpu), Some(memory), Some(time_limit)] = least else { return self.remove(key) };
        let before = measures_of(&family.easiest);
        set_measures(&mut family.easiest, [cpu, memory, time_limit]);
        self.sum_up(usize::from(key.bit));
        // An easier member may fit on a node that is not reserved.
        if cpu < before[0] || memory < before[1] {
            self.denied = self.denied.without(&FamilySet::of(key));
        }
    }

    fn sum_up(&mut self, bit: usize) {
        let least = |of: fn(&Shape) -> Outline| {
            self.sharing(bit).fold(Outline::EVERYTHING, |all, it| all.least(&of(&it.easiest)))
        };
        (self.least[bit], self.least_total[bit]) =
            (least(Shape::least_ask), least(Shape::least_total));
    }

    fn remove(&mut self, key: FamilyKey) {
        let Some(Family { traits, .. }) = self.all.remove(key.slot) else { return };
        let (bit, own, constraints) =
            (usize::from(key.bit), FamilySet::of(key), &traits.rough.constraints);
        self.keys.swap_remove(&traits);
        self.by_bit[bit].retain(|slot| *slot != key.slot);
        self.sum_up(bit);
        if !self.sharing(bit).any(|other| other.standing.holds_room) {
            self.holding_room = self.holding_room.without(&own);
        }
        if !self.sharing(bit).any(|other| other.easiest.constraints == *constraints)
            && let Some(set) = self.by_constraints.get_mut(constraints)
        {
            *set = set.without(&own);
            if *set == FamilySet::NONE {
                self.by_constraints.swap_remove(constraints);
            }
        }
        if self.by_bit[bit].is_empty() {
            self.vacant_bits.insert(key.bit);
        }
        while self.by_bit.last().is_some_and(SmallVec::is_empty) {
            self.set_bit_count(self.by_bit.len() - 1);
            self.vacant_bits.pop_last();
        }
    }
}
