//! Something that is kept for each partition.

use slotmap::SecondaryMap;

use super::PartitionKey;

/// A partition's entry is made when it is first changed.
#[derive(Debug, Clone, Default)]
pub(crate) struct PerPartition<T>(SecondaryMap<PartitionKey, T>);

impl<T: Default> PerPartition<T> {
    pub(crate) fn of(&mut self, key: PartitionKey) -> &mut T {
        if !self.0.contains_key(key) {
            self.add(key);
        }
        &mut self.0[key]
    }

    #[cold]
    fn add(&mut self, key: PartitionKey) {
        self.0.insert(key, T::default());
    }

    pub(crate) fn get(&self, key: PartitionKey) -> Option<&T> {
        self.0.get(key)
    }

    /// In the order in which the partitions were made.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (PartitionKey, &T)> {
        self.0.iter()
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.values_mut()
    }
}
