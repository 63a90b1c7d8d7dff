//! The recent use and the budgets that go with each row of `allot usage`.

use std::collections::BTreeMap;

use allot_client::{Client, Failure};
use allot_model::{Name, QueueStatus, UserStatus};

use crate::reports::queues;
use crate::terminal::budgets::Owned;

/// A queue, or a user in it.
type Whose = (Name, Option<Name>);

#[derive(Default)]
pub(super) struct Standing {
    /// By partition.
    recent_use: BTreeMap<Whose, BTreeMap<Name, f64>>,
    budgets: BTreeMap<Whose, Owned>,
}

impl Standing {
    pub(super) async fn fetch(client: &Client) -> Result<Self, Failure> {
        let mut standing = Self::default();
        for QueueStatus { name, partition, recent_use, budget, .. } in queues::list(client).await? {
            let own = standing.recent_use.entry((name.clone(), None)).or_default();
            if recent_use > 0.0 {
                own.insert(partition, recent_use);
            }
            standing.add_budget((name, None), budget);
        }
        for UserStatus { queue, user, recent_use, budget } in queues::users::list(client).await? {
            let whose = (queue, Some(user));
            standing.recent_use.insert(whose.clone(), recent_use);
            standing.add_budget(whose, budget);
        }
        Ok(standing)
    }

    fn add_budget(&mut self, whose: Whose, status: Option<allot_model::BudgetStatus>) {
        if let Some(status) = status {
            let (queue, user) = whose.clone();
            self.budgets.insert(whose, Owned { queue, user, status });
        }
    }

    pub(super) fn recent_use(
        &self,
        queue: Option<&Name>,
        user: Option<&Name>,
    ) -> BTreeMap<Name, f64> {
        let own = queue.and_then(|queue| self.recent_use.get(&(queue.clone(), user.cloned())));
        own.cloned().unwrap_or_default()
    }

    /// Those that this use counts against. With no queue, all of the user's own.
    pub(super) fn budgets(&self, queue: Option<&Name>, user: Option<&Name>) -> Vec<Owned> {
        let Some(queue) = queue else {
            return self.budgets.values().filter(|it| it.user.as_ref() == user).cloned().collect();
        };
        let parents = queue.match_indices('.').map(|(end, _)| &queue[..end]);
        let lineage = ["root"].into_iter().chain(parents).chain([&**queue]);
        let owners = || [None].into_iter().chain(user.cloned().map(Some));
        let keys = lineage.flat_map(|path| owners().map(move |user| (Name::from(path), user)));
        keys.filter_map(|whose| self.budgets.get(&whose)).cloned().collect()
    }
}
