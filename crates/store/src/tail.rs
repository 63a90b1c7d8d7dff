//! Finds the attempts whose output matters most now. Each query keeps to a part of an index, so
//! none reads more of a job as the job goes on.

use std::ops::Range;

use allot_model::JobId;

use crate::sql::Sql;
use crate::{AttemptRecord, Error, Store};

/// How many of a job's last starts, and of its failures, are searched for those that ended last.
const SEARCHED: u64 = 1024;
/// The opposite of [`AttemptRecord::is_silent`].
const MAY_HAVE_PRINTED: &str =
    r#"AND (record NOT LIKE '%"printed":0%' OR record LIKE '%"log_fault":%')"#;
/// `ended` is absent in the rows of format 1, which ended before all others.
const LATEST_FIRST: &str = "ORDER BY ended DESC NULLS LAST, sequence DESC LIMIT";

/// Attempts that may have printed something.
#[derive(Default)]
pub struct Latest {
    /// The last to end comes first. They may have started at any time.
    pub failed: Vec<AttemptRecord>,
    /// The lowest task comes first.
    pub running: Vec<AttemptRecord>,
    /// The last to end comes first.
    pub ended: Vec<AttemptRecord>,
    /// There were too many starts to search them all for `ended`.
    pub is_partial: bool,
    /// The `after` for the starts that follow.
    pub last: u64,
}

impl Store {
    /// Gives up to `limit` of each kind. Those that run or have ended are of the
    /// [`starts`](Self::starts) after `after`.
    pub async fn latest(
        &self,
        job: JobId,
        task: Option<u32>,
        after: u64,
        limit: u32,
    ) -> Result<Latest, Error> {
        let last =
            Sql::new("SELECT COALESCE(MAX(sequence), 0) FROM attempts").bind("WHERE job =", job);
        let last = last.number(&self.readers).await?.unwrap_or(after);
        let failed = Sql::new("SELECT record FROM (SELECT record, ended, sequence FROM attempts")
            .bind("WHERE failed IS NOT NULL AND job =", job)
            .bind_some("AND task =", task)
            .bind("ORDER BY task DESC, attempt DESC LIMIT", SEARCHED)
            .bind(") AS failures WHERE sequence <=", last)
            .push(MAY_HAVE_PRINTED)
            .bind(LATEST_FIRST, limit);
        let failed = failed.records(&self.readers).await?;
        if last <= after {
            return Ok(Latest { failed, last, ..Latest::default() });
        }

        // Those that run are read first, so that one which ends meanwhile is not missed.
        let running = started(job, task, after..last)
            .push(r#"AND unfinished IS NOT NULL AND record LIKE '%"fate":null%'"#)
            .bind("ORDER BY task LIMIT", limit);
        let running = running.records(&self.readers).await?;
        let is_partial = task.is_none() && last - after > SEARCHED;
        let ended = started(job, task, if is_partial { last - SEARCHED } else { after }..last)
            .push(r#"AND record NOT LIKE '%"fate":null%'"#)
            .push(MAY_HAVE_PRINTED)
            .bind(LATEST_FIRST, limit);
        let ended = ended.records(&self.readers).await?;
        Ok(Latest { failed, running, ended, is_partial, last })
    }
}

/// `places` counts the job's starts from 0.
fn started(job: JobId, task: Option<u32>, places: Range<u64>) -> Sql {
    // The `+ 0` keeps the planner off the index on `sequence` where that would read too much.
    let is_few = task.is_none() && places.end - places.start <= SEARCHED;
    Sql::new("SELECT record FROM attempts")
        .bind("WHERE job =", job)
        .bind_some("AND task =", task)
        .push(if is_few { "AND sequence" } else { "AND sequence + 0" })
        .bind("BETWEEN", places.start + 1)
        .bind("AND", places.end)
}
