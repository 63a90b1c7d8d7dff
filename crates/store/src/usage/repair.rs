//! Puts usage right after a wrong date, or after an attempt's end could not be counted.

use allot_model::api::USAGE_STEP;
use allot_model::{Name, Time};
use sqlx::Row;

use super::compaction::{RETURNING, read};
use super::{Holding, Step, UsageSteps};
use crate::sql::Sql;
use crate::{Error, Lease, Store};

impl Lease {
    /// Moves the steps that are dated after `now` to then. What was measured there is dropped,
    /// as is the time for which it was held.
    pub async fn take_usage_back(&self, now: Time) -> Result<(), Error> {
        let mut writing = self.begin().await?;
        let later =
            Sql::new("DELETE FROM usage_steps").bind("WHERE quarter >", now).push(RETURNING);
        let (mut moved, lag) =
            (UsageSteps::default(), now.milliseconds() % USAGE_STEP.milliseconds());
        for row in writing.transaction().fetch(later).await? {
            let (_, queue, user, Step { cpu, gpu, .. }) = read(&row)?;
            let step = moved.0.entry((now.milliseconds() - lag, queue, user)).or_default();
            step.add(Step { cpu, gpu, ..Step::default() }, lag);
        }
        writing.finish(moved.statements()?, None).await
    }
}

impl Store {
    /// What usage counts as being held now, by queue and user.
    pub async fn held(&self) -> Result<Vec<Holding>, Error> {
        let query = Sql::new("SELECT COALESCE(long_queue, queue), owner, SUM(cpu), SUM(gpu)")
            .push("FROM usage_steps GROUP BY 1, 2");
        let mut held = Vec::new();
        for row in query.rows(&self.readers).await? {
            let name = |column| row.try_get::<&str, _>(column).map(Name::from);
            let amount = |column| row.try_get(column).map(|sum: f64| sum.round() as u64);
            held.push(Holding {
                queue: name(0)?,
                user: name(1)?,
                cpu: amount(2)?,
                gpu: amount(3)?,
            });
        }
        held.retain(|holding| holding.cpu > 0 || holding.gpu > 0);
        Ok(held)
    }
}
