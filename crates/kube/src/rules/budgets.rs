//! Whether the API server would let some pods be evicted.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use allot_engine::Class;
use allot_model::AttemptId;

use super::{Guard, Occupant, Presence, Rules};
use crate::object::{Budget, key};

impl Rules {
    pub(super) fn lets_go(&self, attempts: &[AttemptId]) -> bool {
        let mut spent = BTreeMap::new();
        let residents = attempts.iter().filter_map(|id| self.residents.get(Occupant::Attempt(*id)));
        residents.filter(|resident| resident.guard != Guard::None).all(|resident| {
            let mut budgets = self.budgets_of(&resident.presence);
            match (resident.guard, budgets.next(), budgets.next()) {
                // The API server evicts no pod that has two budgets.
                (Guard::Exempt, ..) | (_, _, Some(_)) => false,
                (_, Some(budget), _) => {
                    let spent = spent.entry((&budget.metadata.namespace, &budget.metadata.name));
                    let spent = spent.or_insert(0);
                    *spent += 1;
                    *spent <= budget.allowance()
                }
                (_, None, _) => true,
            }
        })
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

    fn budgets_of<'a>(&'a self, pod: &'a Presence) -> impl Iterator<Item = &'a Budget> {
        let from = self.budgets.range((Included(key(&pod.namespace, "")), Unbounded));
        from.map(|(_, budget)| budget)
            .take_while(|budget| budget.metadata.namespace == pod.namespace)
            .filter(|budget| budget.selector().is_some_and(|by| by.matches(&pod.labels)))
    }
}
