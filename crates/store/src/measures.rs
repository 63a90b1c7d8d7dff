//! What jobs and tasks have used over time.
//!
//! A server begins each [`Series`] anew, and readers join the parts. So a restart reads none.

use std::collections::BTreeMap;

use allot_model::{JobId, Time};

use crate::sql::{Sql, Value, insert, json, record};
use crate::{Error, Series, Store};

/// By job, task and [`Series::since`]. One without a task is of the whole job.
#[derive(Debug, Default)]
pub struct SeriesChanges(BTreeMap<(JobId, Option<u32>, Time), Series>);

impl SeriesChanges {
    /// It replaces what was stored of the same series.
    pub fn save(&mut self, job: JobId, task: Option<u32>, series: Series) {
        self.0.insert((job, task, series.since()), series);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn statements(&self) -> Result<Vec<Sql>, Error> {
        let row = |(&(job, task, since), series): (&(JobId, _, Time), &Series)| {
            Ok([job.into(), task_key(task), since.into(), json(series)?])
        };
        let update = "ON CONFLICT (job, task, since) DO UPDATE SET record = excluded.record";
        insert("INSERT INTO measures", &self.0, row, update)
    }
}

impl Store {
    /// Newest first. One that cannot be read is `None`.
    pub async fn series(
        &self,
        job: JobId,
        task: Option<u32>,
        limit: u32,
    ) -> Result<Vec<Option<Series>>, Error> {
        let query = Sql::new("SELECT record FROM measures")
            .bind("WHERE job =", job)
            .bind("AND task =", task_key(task))
            .bind("ORDER BY since DESC LIMIT", limit);
        Ok(query.rows(&self.readers).await?.iter().map(|row| record(row, 0).ok()).collect())
    }
}

fn task_key(task: Option<u32>) -> Value {
    Value::Number(Some(task.map_or(-1, i64::from)))
}
