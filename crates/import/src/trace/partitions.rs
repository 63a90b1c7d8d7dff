//! What a list of nodes says of partitions, beyond the one that each node is in.

use std::collections::BTreeSet;

use allot_model::{Config, Name, PartitionConfig, Placement};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Partitions {
    /// For jobs that name none, if that is not `default`.
    pub(super) default: Option<Name>,
    /// The list names no default partition and leaves `default` empty, so we chose one.
    pub(super) is_guessed: bool,
    /// Those whose nodes are in `default`.
    pub(super) merged: BTreeSet<String>,
    /// Where the cluster departs from the list.
    pub(super) notes: Vec<String>,
}

impl Partitions {
    /// Adds those of another list. The first default partition stays.
    pub fn extend(&mut self, other: Self) {
        if self.default.is_none() {
            (self.default, self.is_guessed) = (other.default, other.is_guessed);
        }
        self.merged.extend(other.merged);
        self.notes.extend(other.notes);
    }

    pub(crate) fn is_merged(&self, name: &str) -> bool {
        self.merged.contains(name)
    }

    pub(crate) fn default_name(&self) -> Option<&str> {
        self.default.as_deref()
    }

    /// Makes the list's default partition the root's, unless `config` has its own or forbids it.
    pub fn apply(&self, config: &mut Config) {
        let Some(name) = self.default.as_deref().map(str::to_owned) else { return };
        let is_allowed =
            config.root.allowed_partitions.as_ref().is_none_or(|all| all.contains(&name));
        if config.root.default_partition.is_some() || !is_allowed {
            return;
        }
        if config.partitions.iter().all(|partition| partition.name != name) {
            let (name, placement) = (name.clone(), Placement::default());
            config.partitions.push(PartitionConfig { name, exclusive: true, placement });
        }
        config.root.default_partition = Some(name);
    }

    /// `is_default_used` says that some job names no partition.
    pub fn notes(&self, is_default_used: bool) -> Vec<String> {
        let mut notes = self.notes.clone();
        if let Some(name) = self.default.as_ref().filter(|_| self.is_guessed && is_default_used) {
            notes.push(format!(
                "The list of nodes names no default partition, so it is the largest, `{name}`, \
                 unless the configuration has a `default_partition`."
            ));
        }
        notes
    }
}
