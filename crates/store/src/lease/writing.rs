//! Transactions under a lease. Each makes sure that the store is still as the last one left it.

use std::time::Duration;

use tokio::sync::MutexGuard;

use super::Lease;
use crate::pool::Transaction;
use crate::sql::{Sql, Value, json, run_all};
use crate::survey::Survey;
use crate::{Changes, Error};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Writing<'lease> {
    lease: &'lease Lease,
    transaction: Transaction,
    expected: MutexGuard<'lease, Survey>,
}

impl Lease {
    /// Stores all of `changes` or none. After an error it is unknown which.
    pub async fn commit(&self, changes: &Changes) -> Result<(), Error> {
        // Made beforehand, since PostgreSQL ends a transaction that stands idle.
        let (statements, counters) = (changes.statements()?, json(&changes.counters)?);
        self.begin().await?.finish(statements, Some(counters)).await
    }

    /// Makes a commit's checks while there is nothing to commit, and returns only when one fails.
    pub async fn watch(&self) -> Error {
        let mut last = Survey::default();
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            match self.look(&last).await {
                Ok(found) => last = found,
                // PostgreSQL may be back before the lease runs out.
                Err(Error::Database(_)) if !self.store.is_embedded() => {}
                Err(error) => return error,
            }
        }
    }

    async fn look(&self, last: &Survey) -> Result<Survey, Error> {
        let expected = self.store.expected.lock().await;
        self.store.check_files().await?;
        let found = self.store.survey().await?;
        self.compare(&found, &expected)?;
        if let Some(embedded) = self.store.embedded()
            && found.has_same_commit(last)
        {
            embedded.settle().await?;
        }
        Ok(found)
    }

    pub(crate) async fn begin(&self) -> Result<Writing<'_>, Error> {
        let expected = self.store.expected.lock().await;
        self.store.check_files().await?;
        let mut transaction = self.store.writers.begin().await?;
        self.compare(&Survey::read(&transaction.fetch(Survey::query()).await?)?, &expected)?;
        Ok(Writing { lease: self, transaction, expected })
    }

    fn compare(&self, found: &Survey, expected: &Survey) -> Result<(), Error> {
        if found.epoch() > self.epoch {
            Err(Error::Deposed)
        } else if found.epoch() < self.epoch || !found.has_same_commit(expected) {
            Err(Error::Reverted)
        } else {
            found.check_rows(expected)
        }
    }
}

impl Writing<'_> {
    pub(crate) fn transaction(&mut self) -> &mut Transaction {
        &mut self.transaction
    }

    /// Runs `statements`, and commits if the epoch is still this lease's. The check comes last, so
    /// that the lock which it takes is brief and holds up no renewal.
    pub(crate) async fn finish(
        self,
        mut statements: Vec<Sql>,
        counters: Option<Value>,
    ) -> Result<(), Error> {
        let Self { lease, mut transaction, mut expected } = self;
        let check = Sql::new("UPDATE cluster SET epoch = epoch")
            .bind_some(", counters =", counters)
            .bind("WHERE epoch =", lease.epoch);
        statements.push(Survey::columns(check.push("RETURNING")));
        let rows = run_all(statements, &mut transaction).await?;
        if rows.is_empty() {
            return Err(Error::Deposed);
        }
        let next = Survey::read(&rows)?;
        expected.allow_for(&next);
        transaction.commit().await?;
        *expected = next;
        // SQLite commits to a deleted file without complaint.
        lease.store.check_files().await
    }
}
