//! Deletes what is past its retention time.

use allot_model::Time;

use crate::sql::Sql;
use crate::{Error, Lease};

/// Small, since a commit of new decisions may be waiting its turn.
const JOBS_PER_STEP: u32 = 500;
const ROWS_PER_STEP: u64 = 5000;

impl Lease {
    /// Deletes some of the jobs that settled before `time`, and of the events and windows
    /// before it. Call it again while it gives `true`.
    pub async fn forget(&self, time: Time) -> Result<bool, Error> {
        let expired = |statement| {
            Sql::new(statement)
                .bind("(SELECT id FROM jobs WHERE settled <", time)
                .bind("ORDER BY settled, id LIMIT", JOBS_PER_STEP)
                .push(")")
        };
        let mut writing = self.begin().await?;
        let transaction = writing.transaction();

        let attempts = "DELETE FROM attempts WHERE (job, task, attempt) IN \
            (SELECT job, task, attempt FROM attempts WHERE job IN";
        let attempts = expired(attempts).bind("LIMIT", ROWS_PER_STEP).push(")");
        let mut deleted = attempts.execute(transaction).await?;
        let steps = "DELETE FROM steps WHERE (job, task, attempt, number) IN \
            (SELECT job, task, attempt, number FROM steps WHERE job IN";
        let steps = expired(steps).bind("LIMIT", ROWS_PER_STEP).push(")");
        deleted += steps.execute(transaction).await?;
        let measures = "DELETE FROM measures WHERE (job, task, since) IN \
            (SELECT job, task, since FROM measures WHERE job IN";
        let measures = expired(measures).bind("LIMIT", ROWS_PER_STEP).push(")");
        deleted += measures.execute(transaction).await?;

        // A job goes only once all its attempts, steps and measures have.
        if deleted < ROWS_PER_STEP {
            expired("DELETE FROM launches WHERE job IN").execute(transaction).await?;
            deleted += expired("DELETE FROM jobs WHERE id IN").execute(transaction).await?;
        }

        let receipts = "DELETE FROM receipts WHERE (owner, idempotency_key) IN \
            (SELECT owner, idempotency_key FROM receipts";
        let receipts = Sql::new(receipts).bind("WHERE created <", time);
        deleted += receipts.bind("LIMIT", ROWS_PER_STEP).push(")").execute(transaction).await?;

        let events = Sql::new("DELETE FROM events WHERE last IN (SELECT last FROM events");
        let events =
            events.bind("WHERE time <", time).bind("ORDER BY time, last LIMIT", JOBS_PER_STEP);
        deleted += events.push(")").execute(transaction).await?;

        let notices =
            Sql::new("DELETE FROM notices WHERE sequence IN (SELECT sequence FROM notices");
        let notices = notices.bind("WHERE time <", time).bind("LIMIT", ROWS_PER_STEP).push(")");
        deleted += notices.execute(transaction).await?;

        let windows = Sql::new("DELETE FROM windows").bind("WHERE closes <", time);
        deleted += windows.execute(transaction).await?;
        if deleted == 0 {
            let unused = "DELETE FROM environments WHERE digest IN \
                (SELECT digest FROM environments WHERE NOT EXISTS \
                (SELECT 1 FROM launches WHERE launches.environment = environments.digest)";
            let unused = Sql::new(unused).bind("LIMIT", JOBS_PER_STEP).push(")");
            deleted += unused.execute(transaction).await?;
        }
        writing.finish(Vec::new(), None).await?;
        Ok(deleted > 0)
    }
}
