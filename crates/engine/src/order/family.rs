//! Shapes with the same constraints and about the same size, in whichever queues they wait.
//!
//! Freed room is judged once for each family, by its easiest member. The answer is a set of bits,
//! and so is what waits beneath a queue, which lets a search pass all that the room is no use to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allot_model::Span;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::base::amounts::{Resource, leading_digits};
use crate::base::labels::Selector;
use crate::base::outline::Outline;
use crate::base::sign::Sign;
use crate::state::constraints::Constraints;
use crate::state::nodes::Node;
use crate::state::shape::Shape;

const WORDS: usize = 8;
/// Families share bits when there are more of them, which costs only tries that fail.
const BITS: usize = WORDS * 64;
/// How many leading binary digits of CPU, memory and time limit the members have in common.
const DIGITS: [u32; 3] = [3, 2, 1];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FamilyKey(usize);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct FamilySet([u64; WORDS]);

impl FamilySet {
    pub(super) const NONE: Self = Self([0; WORDS]);

    pub(super) fn of(key: FamilyKey) -> Self {
        let mut set = Self::NONE;
        set.insert(key);
        set
    }

    pub(super) fn insert(&mut self, FamilyKey(key): FamilyKey) {
        self.0[key / 64 % WORDS] |= 1 << (key % 64);
    }

    pub(super) fn contains(&self, FamilyKey(key): FamilyKey) -> bool {
        self.0[key / 64 % WORDS] >> (key % 64) & 1 == 1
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

    fn bits(self) -> impl Iterator<Item = usize> {
        self.0.into_iter().enumerate().flat_map(|(at, word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|rest| *rest != 0).map(move |r| at * 64 + r.trailing_zeros() as usize)
        })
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
}

impl Family {
    /// Whether its members may find seats that others of their shape would not. A single task that
    /// holds a node is woken for that node, and so needs no offer of it.
    pub(super) fn is_privileged(&self) -> bool {
        self.standing.outranks || self.standing.holds_room && self.easiest.is_gang()
    }

    pub(super) fn ends_within(&self, window: Option<Span>) -> bool {
        self.easiest.time_limit.is_some_and(|limit| Some(limit) <= window)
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
    all: Vec<Option<Family>>,
    /// The least ask of each of `all`, in a row, since every freed node is compared with every one.
    least: Vec<Outline>,
    /// The same for all that a request adds up to.
    least_total: Vec<Outline>,
    /// Many families have the same constraints, and a node is held against each of those once.
    by_constraints: IndexMap<Constraints, FamilySet, FxBuildHasher>,
    keys: IndexMap<Arc<Traits>, FamilyKey, FxBuildHasher>,
    vacant: BTreeSet<FamilyKey>,
    /// Those that have a bit of their own, and for which every node is reserved.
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
        set.0[at % WORDS] |= bits.fold(0, |word, bit| word << 1 | bit);
    }
    set
}

impl Families {
    pub(super) fn get(&self, key: FamilyKey) -> Option<&Family> {
        self.all.get(key.0)?.as_ref()
    }

    /// Those among `some` that are `wanted`.
    pub(super) fn select(&self, some: FamilySet, wanted: impl Fn(&Family) -> bool) -> FamilySet {
        let mut selected = FamilySet::NONE;
        for (at, mut left) in some.0.into_iter().enumerate() {
            while left != 0 {
                let bit = left.trailing_zeros() as usize;
                let mut sharing =
                    self.sharing(at * 64 + bit).filter_map(|key| self.all[key].as_ref());
                selected.0[at] |= u64::from(sharing.any(&wanted)) << bit;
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

    fn sharing(&self, key: usize) -> impl Iterator<Item = usize> {
        let keys = std::iter::successors(Some(key % BITS), |key| Some(key + BITS));
        keys.take_while(|key| *key < self.all.len())
    }

    pub(super) fn has_own_bit(&self, key: FamilyKey) -> bool {
        self.sharing(key.0).all(|other| other == key.0 || self.all[other].is_none())
    }

    /// Among them are all whose members hold room.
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
        let keys = self.denied.bits().flat_map(|bit| self.sharing(bit)).map(FamilyKey);
        let allowed = keys.filter(|key| self.get(*key).is_none_or(|it| has_a_node(&it.easiest)));
        self.denied = allowed.fold(self.denied, |left, key| left.without(&FamilySet::of(key)));
    }

    pub(super) fn join(&mut self, shape: &Shape, standing: Standing) -> FamilyKey {
        let measures = measures_of(shape);
        let mut rough = Shape {
            prefer: Selector::default(),
            may_evict: true,
            classes: Box::default(),
            ..shape.clone()
        };
        let round = |at: usize| leading_digits(measures[at], DIGITS[at]);
        set_measures(&mut rough, std::array::from_fn(round));
        let key = self.key_of(Traits { rough, standing });
        self.post(key, measures, Sign::Plus);
        key
    }

    pub(super) fn leave(&mut self, key: FamilyKey, shape: &Shape) {
        self.post(key, measures_of(shape), Sign::Minus);
    }

    pub(super) fn member_count(&self) -> u32 {
        self.all.iter().flatten().flat_map(|family| family.measures[0].values()).sum()
    }

    fn key_of(&mut self, traits: Traits) -> FamilyKey {
        if let Some(key) = self.keys.get(&traits) {
            return *key;
        }
        let key = self.vacant.pop_first().unwrap_or(FamilyKey(self.all.len()));
        self.all.resize(self.all.len().max(key.0 + 1), None);
        self.least.resize(self.all.len(), Outline::EVERYTHING);
        self.least_total.resize(self.all.len(), Outline::EVERYTHING);
        self.by_constraints.entry(traits.rough.constraints.clone()).or_default().insert(key);
        self.denied = self.denied.without(&FamilySet::of(key));
        if traits.standing.holds_room {
            self.holding_room.insert(key);
        }
        let traits = Arc::new(traits);
        self.keys.insert(traits.clone(), key);
        self.all[key.0] = Some(Family {
            easiest: traits.rough.clone(),
            standing: traits.standing,
            traits,
            measures: Default::default(),
        });
        key
    }

    fn post(&mut self, key: FamilyKey, measures: [u64; 3], sign: Sign) {
        let Some(family) = &mut self.all[key.0] else { return };
        for (counts, value) in family.measures.iter_mut().zip(measures) {
            sign.count_under(counts, &value);
        }
        let least = family.measures.each_ref().map(|counts| counts.keys().next().copied());
        if let [Some(cpu), Some(memory), Some(time_limit)] = least {
            let before = measures_of(&family.easiest);
            set_measures(&mut family.easiest, [cpu, memory, time_limit]);
            self.least[key.0] = family.easiest.least_ask();
            self.least_total[key.0] = family.easiest.least_total();
            // An easier member may fit on a node that is not reserved.
            if cpu < before[0] || memory < before[1] {
                self.denied = self.denied.without(&FamilySet::of(key));
            }
            return;
        }
        let constraints = family.easiest.constraints.clone();
        self.keys.swap_remove(&family.traits);
        (self.all[key.0], self.least[key.0]) = (None, Outline::EVERYTHING);
        self.least_total[key.0] = Outline::EVERYTHING;
        self.vacant.insert(key);
        let is_bit_kept = self
            .select(FamilySet::of(key), |other| other.easiest.constraints == constraints)
            != FamilySet::NONE;
        let holding = self.select(FamilySet::of(key), |other| other.standing.holds_room);
        self.holding_room = self.holding_room.without(&FamilySet::of(key)).with(&holding);
        if !is_bit_kept && let Some(set) = self.by_constraints.get_mut(&constraints) {
            *set = set.without(&FamilySet::of(key));
            if *set == FamilySet::NONE {
                self.by_constraints.swap_remove(&constraints);
            }
        }
        while self.all.pop_if(|last| last.is_none()).is_some() {
            self.least.pop();
            self.least_total.pop();
            self.vacant.pop_last();
        }
    }
}
