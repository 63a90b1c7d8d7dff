//! An ordered set in which every subtree carries a summary, so that a search skips whole ranges.
//!
//! It finds the fullest node with room for a task, and the first waiting work that fits some room.

use arrayvec::ArrayVec;

pub(crate) trait Summary: Copy + PartialEq {
    const EMPTY: Self;

    /// Associative and commutative, and joining a summary to itself changes nothing.
    fn join(&self, other: &Self) -> Self;

    fn includes(&self, other: &Self) -> bool {
        self.join(other) == *self
    }
}

/// A block splits at this many items, and looks for a neighbour to merge with below a quarter.
const WIDTH: usize = 16;

/// A B+ tree. A large cluster's trees do not fit in the processor's cache, and reading a block's
/// summaries in a row costs about as much as following one pointer.
#[derive(Debug, Clone)]
pub(crate) struct Tree<K, S> {
    root: Option<Box<Block<K, S>>>,
    summary: S,
}

/// Its items are entries if it is a leaf, and otherwise children.
#[derive(Debug, Clone)]
struct Block<K, S> {
    /// For a child, the least key that it may hold. The first child takes all keys below the
    /// second's.
    keys: ArrayVec<K, WIDTH>,
    summaries: ArrayVec<S, WIDTH>,
    children: ArrayVec<Box<Self>, WIDTH>,
}

impl<K, S: Summary> Default for Tree<K, S> {
    fn default() -> Self {
        Self { root: None, summary: S::EMPTY }
    }
}

impl<K: Ord + Copy, S: Summary> Tree<K, S> {
    pub(crate) fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    pub(crate) fn summary(&self) -> &S {
        &self.summary
    }

    /// Takes out the entry under `old`, if there is one, and puts in `new`, whose key is not taken.
    pub(crate) fn replace(&mut self, old: Option<K>, new: Option<(K, S)>) {
        if old.is_none() && new.is_none() {
            return;
        }
        let mut root = self.root.take().unwrap_or_else(Block::empty);
        root.replace(&mut self.summary, old.as_ref(), new.as_ref());
        if root.keys.is_full() {
            let child = std::mem::replace(&mut root, Block::empty());
            root.insert_child(0, child);
            root.split(0);
        }
        while let [_] = root.children[..] {
            root = root.children.remove(0);
        }
        self.root = (!root.keys.is_empty()).then_some(root);
    }

    /// The first answer that `visit` gives, in key order, among entries that are `promising`. If an
    /// entry is promising, every summary that includes it must be too, or the search would skip it.
    pub(crate) fn find<T>(
        &self,
        promising: &impl Fn(&S) -> bool,
        visit: &mut impl FnMut(&K) -> Option<T>,
    ) -> Option<T> {
        self.root.as_ref().filter(|_| promising(&self.summary))?.find(promising, visit)
    }

    /// The least key that is `promising`, after `key` if there is one.
    pub(crate) fn next_after(&self, key: Option<&K>, promising: &impl Fn(&S) -> bool) -> Option<K> {
        match key {
            Some(key) => self.root.as_ref()?.next_after(key, promising),
            None => self.find(promising, &mut |key| Some(*key)),
        }
    }

    /// Visits every key, in order.
    pub(crate) fn for_each(&self, mut visit: impl FnMut(&K)) {
        self.find(&|_| true, &mut |key| {
            visit(key);
            None::<()>
        });
    }

    /// Every entry. It panics if they are out of order, or a summary is not that of its entries.
    pub(crate) fn checked_entries(&self) -> Vec<(K, S)> {
        let mut entries = Vec::new();
        let sum = self.root.as_ref().map_or(S::EMPTY, |root| root.check(&mut entries));
        assert!(sum == self.summary, "a tree's summary is wrong");
        assert!(entries.is_sorted_by(|one, next| one.0 < next.0), "a tree is out of order");
        entries
    }
}

impl<K: Ord + Copy, S: Summary> Block<K, S> {
    fn empty() -> Box<Self> {
        let (keys, summaries, children) = Default::default();
        Box::new(Self { keys, summaries, children })
    }

    fn find<T>(
        &self,
        promising: &impl Fn(&S) -> bool,
        visit: &mut impl FnMut(&K) -> Option<T>,
    ) -> Option<T> {
        let mut items = self.summaries.iter().enumerate().filter(|(_, own)| promising(own));
        items.find_map(|(at, _)| match self.children.get(at) {
            Some(child) => child.find(promising, visit),
            None => visit(&self.keys[at]),
        })
    }

    fn next_after(&self, key: &K, promising: &impl Fn(&S) -> bool) -> Option<K> {
        let mut items =
            (self.child_for(key)..self.keys.len()).filter(|at| promising(&self.summaries[*at]));
        items.find_map(|at| match self.children.get(at) {
            Some(child) => child.next_after(key, promising),
            None => Some(self.keys[at]).filter(|own| own > key),
        })
    }

    fn check(&self, entries: &mut Vec<(K, S)>) -> S {
        if self.children.is_empty() {
            entries.extend(self.keys.iter().copied().zip(self.summaries.iter().copied()));
        }
        for (child, summary) in self.children.iter().zip(&self.summaries) {
            assert!(child.check(entries) == *summary, "a block's summary is wrong");
        }
        self.sum()
    }

    fn sum(&self) -> S {
        self.summaries.iter().fold(S::EMPTY, |sum, own| sum.join(own))
    }

    /// Keeps the block's `summary` true, and returns whether the summary has shrunk. Mostly it has
    /// not, and then no block above has to be summed up again.
    fn replace(&mut self, summary: &mut S, old: Option<&K>, new: Option<&(K, S)>) -> bool {
        let has_lost = if self.children.is_empty() {
            self.replace_entry(old, new)
        } else {
            match (old.map(|key| self.child_for(key)), new.map(|(key, _)| self.child_for(key))) {
                (Some(from), Some(to)) if from != to => {
                    let count = self.keys.len();
                    self.replace_under(to, None, new);
                    let shift = if to < from { self.keys.len() - count } else { 0 };
                    self.replace_under(from + shift, old, None)
                }
                (from, to) => from.or(to).is_some_and(|at| self.replace_under(at, old, new)),
            }
        };
        if has_lost {
            let before = std::mem::replace(summary, self.sum());
            return !summary.includes(&before);
        }
        if let Some((_, own)) = new {
            *summary = summary.join(own);
        }
        false
    }

    fn replace_entry(&mut self, old: Option<&K>, new: Option<&(K, S)>) -> bool {
        let from = old.and_then(|old| self.keys.iter().position(|key| key == old));
        let Some((key, own)) = new else {
            return from.map(|at| (self.keys.remove(at), self.summaries.remove(at))).is_some();
        };
        let to = self.keys.iter().take_while(|other| *other < key).count();
        let Some(from) = from else {
            self.keys.insert(to, *key);
            self.summaries.insert(to, *own);
            return false;
        };
        let has_lost = !own.includes(&self.summaries[from]);
        let to = to - usize::from(from < to);
        overwrite(&mut self.keys, from, to, *key);
        overwrite(&mut self.summaries, from, to, *own);
        has_lost
    }

    fn child_for(&self, key: &K) -> usize {
        self.keys[1..].iter().take_while(|least| *least <= key).count()
    }

    fn replace_under(&mut self, at: usize, old: Option<&K>, new: Option<&(K, S)>) -> bool {
        let has_lost = self.children[at].replace(&mut self.summaries[at], old, new);
        match self.children[at].keys.len() {
            0 => drop(self.remove_child(at)),
            WIDTH => self.split(at),
            few if few < WIDTH / 4 && new.is_none() => self.merge(at.max(1)),
            _ => {}
        }
        has_lost
    }

    fn split(&mut self, at: usize) {
        let (low, mut high) = (&mut self.children[at], Self::empty());
        high.keys.extend(low.keys.drain(WIDTH / 2..));
        high.summaries.extend(low.summaries.drain(WIDTH / 2..));
        high.children.extend(low.children.drain(low.children.len() / 2..));
        self.summaries[at] = low.sum();
        self.insert_child(at + 1, high);
    }

    /// Puts a child's items into the child before it, if that leaves room to spare.
    fn merge(&mut self, at: usize) {
        let Some([low, high]) = self.children.get(at - 1..=at) else { return };
        if low.keys.len() + high.keys.len() > WIDTH * 3 / 4 {
            return;
        }
        let (least, summary, mut high) = self.remove_child(at);
        if !high.children.is_empty() {
            high.keys[0] = least;
        }
        let low = &mut self.children[at - 1];
        low.keys.extend(high.keys);
        low.summaries.extend(high.summaries);
        low.children.extend(high.children);
        self.summaries[at - 1] = self.summaries[at - 1].join(&summary);
    }

    fn insert_child(&mut self, at: usize, child: Box<Self>) {
        self.keys.insert(at, child.keys[0]);
        self.summaries.insert(at, child.sum());
        self.children.insert(at, child);
    }

    fn remove_child(&mut self, at: usize) -> (K, S, Box<Self>) {
        (self.keys.remove(at), self.summaries.remove(at), self.children.remove(at))
    }
}

/// Drops the item at `from` and puts `new` at `to`. Only those between them move.
fn overwrite<T: Copy>(items: &mut [T], from: usize, to: usize, new: T) {
    if from < to {
        items.copy_within(from + 1..=to, from);
    } else if to < from {
        items.copy_within(to..from, to + 1);
    }
    items[to] = new;
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use fastrand::Rng;

    use super::*;

    impl Summary for u8 {
        const EMPTY: Self = 0;

        fn join(&self, other: &Self) -> Self {
            *self.max(other)
        }
    }

    /// The tree grows three levels deep, changes at that size, and empties again.
    #[test]
    fn finds_what_a_scan_finds() {
        let (mut tree, mut plain, mut random) =
            (Tree::default(), BTreeMap::new(), Rng::with_seed(1));
        for (removals, insertions) in [(0.2, 0.9), (1.0, 1.0), (0.9, 0.3), (0.3, 0.8), (1.0, 0.0)] {
            for _ in 0..2000 {
                let (near, key, own) = (random.u16(..), random.u16(..), random.u8(..));
                let old = plain.range(near..).chain(&plain).next().map(|(key, _)| *key);
                let old = if random.f64() < removals { old.unwrap_or(near) } else { near };
                let key = if random.bool() { key } else { old.wrapping_add(key % 200) };
                plain.remove(&old);
                let is_new = random.f64() < insertions && !plain.contains_key(&key);
                let new = is_new.then_some((key, own));
                plain.extend(new);
                tree.replace(Some(old), new);

                let mut found = Vec::new();
                tree.find(&|other| *other >= own, &mut |key| {
                    found.push(*key);
                    None::<()>
                });
                let wanted = plain.iter().filter(|(_, other)| **other >= own).map(|(key, _)| *key);
                assert_eq!(found, Vec::from_iter(wanted));
                let next = tree.next_after(Some(&near), &|other| *other >= own);
                assert_eq!(next, found.into_iter().find(|key| *key > near));
                assert_eq!(*tree.summary(), plain.values().copied().max().unwrap_or(0));
                assert_eq!(tree.is_empty(), plain.is_empty());
            }
        }
        assert!(tree.is_empty());
    }
}
