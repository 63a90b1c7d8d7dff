//! Which partition each node is in.
//!
//! Slurm's partitions may overlap and ours may not, so those that do are merged into `default`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use allot_model::{CPU, DEFAULT, Name, NodeSpec};

use super::{Entry, hosts};
use crate::trace::{MAX_NODES, Partitions};

/// Stands for every node in a list of them.
const ALL: &str = "ALL";
/// A few bytes can list every node, so the size of a file is no bound on this.
const MAX_LISTED: usize = 5_000_000;

#[derive(Default)]
pub(super) struct Membership {
    /// Of each partition, its nodes and sets of nodes.
    partitions: BTreeMap<String, Vec<String>>,
    /// Of each set, its nodes and a feature that gives it more.
    sets: HashMap<String, (Vec<String>, Option<String>)>,
    /// Of each feature, the nodes that have it.
    features: HashMap<String, Vec<String>>,
    /// The last one that says `Default=YES`.
    default: Option<String>,
    /// Some nodes are yet to come, so it is no fault if a partition lists one that is missing.
    expects_more: bool,
    /// How many names the partitions and sets list together.
    listed: usize,
}

impl Membership {
    pub(super) fn add_partition(&mut self, name: String, entry: Entry<'_>) -> Result<(), String> {
        if entry.is("Default", &["YES", "TRUE", "UP", "1"]) {
            self.default = Some(name.clone());
        }
        let listed = self.list(entry)?;
        self.partitions.entry(name).or_default().extend(listed);
        Ok(())
    }

    pub(super) fn add_set(&mut self, name: String, entry: Entry<'_>) -> Result<(), String> {
        let listed = self.list(entry)?;
        self.sets.insert(name, (listed, entry.text("Feature").map(str::to_owned)));
        Ok(())
    }

    fn list(&mut self, entry: Entry<'_>) -> Result<Vec<String>, String> {
        let names = hosts::expand(entry.text("Nodes").unwrap_or_default(), MAX_NODES)?;
        self.listed += names.len();
        if self.listed > MAX_LISTED {
            return Err(format!("partitions and sets list at most {MAX_LISTED} nodes in all"));
        }
        Ok(names)
    }

    pub(super) fn add_nodes(&mut self, names: Vec<String>, entry: Entry<'_>) {
        for partition in entry.list("Partitions") {
            self.partitions.entry(partition.to_owned()).or_default().extend_from_slice(&names);
        }
        for feature in entry.list("Features").chain(entry.list("Feature")) {
            self.features.entry(feature.to_owned()).or_default().extend_from_slice(&names);
        }
    }

    pub(super) fn expect_more_nodes(&mut self) {
        self.expects_more = true;
    }

    /// Puts each node in its partition. `is_whole` says that no other file adds partitions.
    pub(super) fn assign(&self, nodes: &mut Vec<(usize, NodeSpec)>, is_whole: bool) -> Partitions {
        let known: BTreeSet<_> = nodes.iter().map(|(_, node)| node.name.clone()).collect();
        let (mut homes, mut merged, mut notes) = (HashMap::new(), BTreeSet::new(), Vec::new());
        for (partition, listed) in &self.partitions {
            let members = self.members(listed);
            if members.iter().any(|name| name.eq_ignore_ascii_case(ALL)) {
                let merged = self.partitions.keys().cloned().collect();
                return Partitions { merged, ..Partitions::default() };
            }
            let (found, missing): (Vec<_>, Vec<_>) =
                members.into_iter().partition(|name| known.contains(*name));
            if let Some(name) = missing.first().filter(|_| !self.expects_more) {
                notes
                    .push(format!("The partition `{partition}` lists `{name}`, which is no node."));
            }
            // Nodes that another file describes can be shared too.
            let elsewhere = if is_whole && !known.is_empty() { Vec::new() } else { missing };
            for name in found.into_iter().chain(elsewhere) {
                if let Some(other) = homes.insert(name, partition) {
                    merged.extend([other.clone(), partition.clone()]);
                }
            }
        }
        // A node in no partition, such as a login node, would take the default partition's work.
        if is_whole
            && self.default.is_some()
            && !homes.is_empty()
            && let Some(first) = known.iter().find(|name| !homes.contains_key(&***name))
        {
            notes.push(format!("Nodes in no partition, such as `{first}`, are left out."));
            nodes.retain(|(_, node)| homes.contains_key(&*node.name));
        }
        for (_, node) in nodes.iter_mut() {
            if let Some(home) = homes.get(&*node.name).filter(|home| !merged.contains(**home)) {
                node.partition = home.as_str().into();
            }
        }

        let has_nodes = |name: &str| nodes.iter().any(|(_, node)| *node.partition == *name);
        let declared = self.default.as_deref().filter(|name| has_nodes(name)).map(Name::from);
        let is_guessed = declared.is_none() && !has_nodes(DEFAULT);
        let default = if is_guessed { largest(nodes) } else { declared };
        Partitions { default, is_guessed, merged, notes }
    }

    /// The names in a partition's list, with those of its sets in place of the sets.
    fn members<'a>(&'a self, listed: &'a [String]) -> BTreeSet<&'a str> {
        let mut members = BTreeSet::new();
        for name in listed {
            let Some((nodes, feature)) = self.sets.get(name) else {
                members.insert(name.as_str());
                continue;
            };
            let featured = feature.as_ref().and_then(|feature| self.features.get(feature));
            members.extend(nodes.iter().chain(featured.into_iter().flatten()).map(String::as_str));
        }
        members
    }
}

/// The partition with the most CPUs, and of several the first by name.
fn largest(nodes: &[(usize, NodeSpec)]) -> Option<Name> {
    let mut cpus = BTreeMap::<&Name, u64>::new();
    for (_, node) in nodes {
        *cpus.entry(&node.partition).or_default() += node.resources.get(CPU).unwrap_or(0);
    }
    cpus.into_iter().min_by_key(|(_, cpus)| Reverse(*cpus)).map(|(name, _)| name.clone())
}
