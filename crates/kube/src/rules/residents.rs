//! Who is on which node.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use allot_model::{AttemptId, Name};

use super::Presence;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Occupant {
    /// A pod of ours, or a seat that is kept for one.
    Attempt(AttemptId),
    /// A pod that the engine does not know, by its number.
    Foreign(u64),
}

/// What stands between a pod and its eviction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Guard {
    /// It is not running, or is going already.
    None,
    Budgets,
    Exempt,
}

#[derive(Debug)]
pub(super) struct Resident {
    pub(super) node: Name,
    pub(super) presence: Arc<Presence>,
    pub(super) guard: Guard,
}

/// How many pods that look alike each node has.
pub(super) type Census = HashMap<Arc<Presence>, HashMap<Name, i64>>;

#[derive(Debug, Default)]
pub(super) struct Residents {
    all: HashMap<Occupant, Resident>,
    /// Pods with anti-affinity, which can keep any new pod away. `others` has the rest.
    pub(super) avoiding: Census,
    pub(super) others: Census,
    /// Pods with ports, volume claims or a plugin's devices, by node.
    holders: HashMap<Name, BTreeMap<Occupant, Arc<Presence>>>,
    pub(super) claim_users: HashMap<Name, i64>,
}

impl Residents {
    pub(super) fn get(&self, who: Occupant) -> Option<&Resident> {
        self.all.get(&who)
    }

    pub(super) fn holders_on<'a>(
        &'a self,
        node: &str,
        except: &'a [AttemptId],
    ) -> impl Iterator<Item = &'a Presence> + use<'a> {
        let stays = |who: &Occupant| !matches!(who, Occupant::Attempt(id) if except.contains(id));
        let all = self.holders.get(node).into_iter().flatten();
        all.filter(move |(who, _)| stays(who)).map(|(_, presence)| &**presence)
    }

    /// For one that is not here yet.
    pub(super) fn add(
        &mut self,
        who: Occupant,
        node: &Name,
        presence: Arc<Presence>,
        guard: Guard,
    ) {
        let shared = self.census_of(&presence).get_key_value(&presence);
        let presence = shared.map_or(presence, |(shared, _)| shared.clone());
        if !presence.ports.is_empty()
            || !presence.claims.is_empty()
            || !presence.from_plugins.is_empty()
        {
            self.holders.entry(node.clone()).or_default().insert(who, presence.clone());
        }
        self.count(&presence, node, 1);
        self.all.insert(who, Resident { node: node.clone(), presence, guard });
    }

    pub(super) fn remove(&mut self, who: Occupant) -> Option<Resident> {
        let resident = self.all.remove(&who)?;
        self.count(&resident.presence, &resident.node, -1);
        if let Some(holders) = self.holders.get_mut(&resident.node) {
            holders.remove(&who);
            if holders.is_empty() {
                self.holders.remove(&resident.node);
            }
        }
        Some(resident)
    }

    pub(super) fn guard(&mut self, who: Occupant, guard: Guard) -> bool {
        let known = self.all.get_mut(&who);
        known.is_some_and(|known| std::mem::replace(&mut known.guard, guard) != guard)
    }

    fn census_of(&mut self, presence: &Presence) -> &mut Census {
        if presence.anti_affinity.is_empty() { &mut self.others } else { &mut self.avoiding }
    }

    fn count(&mut self, presence: &Arc<Presence>, node: &Name, sign: i64) {
        for claim in &presence.claims {
            shift(&mut self.claim_users, claim, sign);
        }
        let census = self.census_of(presence);
        let nodes = census.entry(presence.clone()).or_default();
        shift(nodes, node, sign);
        if nodes.is_empty() {
            census.remove(presence);
        }
    }
}

/// Changes a count, and keeps none that is zero.
pub(super) fn shift<K: Clone + Eq + Hash>(counts: &mut HashMap<K, i64>, key: &K, by: i64) {
    let count = counts.entry(key.clone()).or_default();
    *count += by;
    if *count == 0 {
        counts.remove(key);
    }
}
