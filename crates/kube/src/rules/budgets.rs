//! Whether the API server would let some pods be evicted.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};

use allot_engine::Class;
use allot_model::{AttemptId, Name};

use super::{Guard, Occupant, Presence, Rules};
use crate::object::{Budget, key};

impl Rules {
    pub(super) fn lets_go(&self, attempts: &[AttemptId]) -> bool {
        attempts.iter().all(|attempt| self.may_force(*attempt))
            && self.budgets_against(attempts).is_empty()
    }

    /// The keys of the budgets for which the API server would not evict all of these.
    pub(crate) fn budgets_against(&self, attempts: &[AttemptId]) -> BTreeSet<Name> {
        let (mut spent, mut against) = (BTreeMap::new(), BTreeSet::new());
        let residents = attempts.iter().filter_map(|id| self.residents.get(Occupant::Attempt(*id)));
        for resident in residents.filter(|resident| resident.guard == Guard::Budgets) {
            let budgets = Vec::from_iter(self.budgets_of(&resident.presence));
            for (key, budget) in &budgets {
                let spent = spent.entry(*key).or_insert(0);
                *spent += 1;
                // The API server evicts no pod that has two budgets.
                if *spent > budget.allowance() || budgets.len() > 1 {
                    against.insert(Name::clone(key));
                }
            }
        }
        against
    }

    /// The keys of the budgets that cover a pod, whatever they allow.
    pub(crate) fn budgets_over(&self, attempt: AttemptId) -> Vec<Name> {
        let resident = self.residents.get(Occupant::Attempt(attempt));
        let budgets = resident.into_iter().flat_map(|resident| self.budgets_of(&resident.presence));
        budgets.map(|(key, _)| key.clone()).collect()
    }

    /// A disruption budget can be overruled, and an exemption cannot.
    pub(super) fn may_force(&self, attempt: AttemptId) -> bool {
        self.residents.get(Occupant::Attempt(attempt)).is_none_or(|it| it.guard != Guard::Exempt)
    }

    /// What a budget will allow when the room is needed cannot be known, and a trial that stays
    /// would delay the reserved pod.
    pub(super) fn may_try(&self, class: Class) -> bool {
        self.profiles.get(class).is_some_and(|own| self.budgets_of(&own.presence).next().is_none())
    }

    fn budgets_of<'a>(&'a self, pod: &'a Presence) -> impl Iterator<Item = (&'a Name, &'a Budget)> {
        let from = self.budgets.range((Included(key(&pod.namespace, "")), Unbounded));
        from.take_while(|(_, budget)| budget.metadata.namespace == pod.namespace)
            .filter(|(_, budget)| budget.selector().is_some_and(|by| by.matches(&pod.labels)))
    }
}
