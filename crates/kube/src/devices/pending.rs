//! The tasks that the engine has placed, and whose devices have yet to be chosen.
//!
//! They are served together with each new one, so the order in which they came makes no difference.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use allot_model::{AttemptId, Name};

use super::Demand;

#[derive(Debug, Default)]
pub(super) struct Pending {
    all: BTreeMap<AttemptId, (Arc<Demand>, Name)>,
    by_node: HashMap<Name, BTreeSet<AttemptId>>,
    /// Those that bear on other nodes too.
    wide: BTreeSet<AttemptId>,
}

impl Pending {
    pub(super) fn insert(&mut self, attempt: AttemptId, demand: Arc<Demand>, node: &Name) {
        self.remove(attempt);
        if demand.is_wide() {
            self.wide.insert(attempt);
        }
        self.by_node.entry(node.clone()).or_default().insert(attempt);
        self.all.insert(attempt, (demand, node.clone()));
    }

    pub(super) fn remove(&mut self, attempt: AttemptId) {
        let Some((_, node)) = self.all.remove(&attempt) else { return };
        self.wide.remove(&attempt);
        let attempts = self.by_node.entry(node.clone()).or_default();
        attempts.remove(&attempt);
        if attempts.is_empty() {
            self.by_node.remove(&node);
        }
    }

    /// Those that may compete with this demand on this node.
    pub(super) fn around(
        &self,
        own: &Demand,
        node: &str,
    ) -> impl Iterator<Item = (AttemptId, &Demand, &str)> {
        let mut attempts = self.by_node.get(node).cloned().unwrap_or_default();
        if own.is_wide() {
            attempts.extend(&self.wide);
        }
        attempts.into_iter().map(|attempt| {
            let (demand, node) = &self.all[&attempt];
            (attempt, &**demand, &**node)
        })
    }
}
