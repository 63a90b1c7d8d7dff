//! Queries. A list takes the key after which it starts, and the most rows to give.

use std::collections::BTreeSet;
use std::ops::Range;

use allot_model::api::{AttemptFilter, Environment, JobFilter};
use allot_model::{JobId, JobState, Name, TaskSet, Time};
use sqlx::Row;

use crate::changes::state_name;
use crate::sql::{Sql, number, record};
use crate::{
    ActionRecord, AttemptRecord, Counters, Error, JobRecord, Launch, Notice, PackedLaunch, Receipt,
    Store, TokenRecord,
};

const IDS_PER_QUERY: usize = 256;

impl Store {
    pub async fn counters(&self) -> Result<Counters, Error> {
        let query = Sql::new("SELECT counters FROM cluster WHERE counters IS NOT NULL");
        Ok(query.record(&self.readers).await?.unwrap_or_default())
    }

    pub async fn node_with_credential(&self, digest: &str) -> Result<Option<Name>, Error> {
        let query = Sql::new("SELECT name FROM nodes").bind("WHERE credential =", digest);
        let Some(row) = query.rows(&self.readers).await?.pop() else { return Ok(None) };
        Ok(Some(row.try_get::<&str, _>(0)?.into()))
    }

    pub async fn token_with_secret(&self, digest: &str) -> Result<Option<TokenRecord>, Error> {
        let query = Sql::new("SELECT record FROM tokens").bind("WHERE digest =", digest);
        query.record(&self.readers).await
    }

    pub async fn tokens(&self, after: u64, limit: u32) -> Result<Vec<TokenRecord>, Error> {
        let query = Sql::new("SELECT record FROM tokens").bind("WHERE id >", after);
        query.bind("ORDER BY id LIMIT", limit).records(&self.readers).await
    }

    pub async fn actions(&self, after: u64, limit: u32) -> Result<Vec<ActionRecord>, Error> {
        let query = Sql::new("SELECT record FROM actions").bind("WHERE id >", after);
        query.bind("ORDER BY id LIMIT", limit).records(&self.readers).await
    }

    /// There must be at least one key.
    pub async fn receipts(&self, user: &str, keys: &[&str]) -> Result<Vec<Receipt>, Error> {
        let query = Sql::new("SELECT record FROM receipts").bind("WHERE owner =", user);
        query.push("AND idempotency_key IN").list(keys.iter().copied()).records(&self.readers).await
    }

    pub async fn environment(&self, digest: &str) -> Result<Option<Environment>, Error> {
        let query = Sql::new("SELECT record FROM environments").bind("WHERE digest =", digest);
        query.record(&self.readers).await
    }

    pub async fn launch(&self, job: JobId) -> Result<Option<Launch>, Error> {
        let query = Sql::new("SELECT record FROM launches").bind("WHERE job =", job);
        query.record(&self.readers).await
    }

    /// Of those of `jobs` that exist, in no particular order. There must be at least one.
    pub async fn launches(&self, jobs: &[JobId]) -> Result<Vec<(JobId, PackedLaunch)>, Error> {
        let query = Sql::new("SELECT job, record FROM launches WHERE job IN").list(jobs.to_vec());
        let read =
            |row| Ok((JobId(number(&row, 0)?), PackedLaunch(row.try_get::<&str, _>(1)?.into())));
        query.rows(&self.readers).await?.into_iter().map(read).collect()
    }

    /// By job, task and attempt. There must be at least one job.
    pub async fn all_attempts(&self, jobs: &[JobId]) -> Result<Vec<(JobId, AttemptRecord)>, Error> {
        let query = Sql::new("SELECT job, record FROM attempts WHERE job IN").list(jobs.to_vec());
        let rows = query.push("ORDER BY job, task, attempt").rows(&self.readers).await?;
        rows.iter().map(|row| Ok((JobId(number(row, 0)?), record(row, 1)?))).collect()
    }

    /// When nothing more could happen to the job, if that time has come.
    pub async fn settled(&self, job: JobId) -> Result<Option<Time>, Error> {
        let query = Sql::new("SELECT settled FROM jobs WHERE settled IS NOT NULL");
        Ok(query.bind("AND id =", job).number(&self.readers).await?.map(Time::from_milliseconds))
    }

    /// Those of `ids` that exist, in no particular order.
    pub async fn jobs_by_id(&self, ids: &[JobId]) -> Result<Vec<JobRecord>, Error> {
        let mut jobs = Vec::with_capacity(ids.len());
        for ids in ids.chunks(IDS_PER_QUERY) {
            let query = Sql::new("SELECT record, id FROM jobs WHERE id IN").list(ids.to_vec());
            jobs.extend(self.job_records(query).await?);
        }
        Ok(jobs)
    }

    /// The filter's `node` is one on which the job has ever run.
    pub async fn jobs(
        &self,
        filter: &JobFilter,
        after: JobId,
        limit: u32,
    ) -> Result<Vec<JobRecord>, Error> {
        self.filtered_jobs(None, filter, after, limit).await
    }

    /// The same, of `ids` alone.
    pub async fn jobs_among(
        &self,
        ids: BTreeSet<JobId>,
        filter: &JobFilter,
        after: JobId,
        limit: u32,
    ) -> Result<Vec<JobRecord>, Error> {
        let (mut ids, mut jobs) = (Vec::from_iter(ids), Vec::new());
        if filter.newest_first {
            ids.reverse();
        }
        for ids in ids.chunks(IDS_PER_QUERY) {
            let room = limit - jobs.len() as u32;
            if room == 0 {
                break;
            }
            jobs.extend(self.filtered_jobs(Some(ids), filter, after, room).await?);
        }
        Ok(jobs)
    }

    async fn filtered_jobs(
        &self,
        among: Option<&[JobId]>,
        filter: &JobFilter,
        after: JobId,
        limit: u32,
    ) -> Result<Vec<JobRecord>, Error> {
        let mut query = Sql::new("SELECT record, id FROM jobs")
            .bind(if filter.newest_first { "WHERE id <" } else { "WHERE id >" }, after)
            .bind_some("AND state =", filter.state.map(state_name))
            .bind_some("AND owner =", filter.user.as_deref())
            .bind_some("AND name =", filter.name.as_deref());
        if let Some(ids) = among {
            query = query.push("AND id IN").list(ids.to_vec());
        }
        if let Some(since) = filter.since {
            query = query.bind("AND (settled IS NULL OR settled >=", since).push(")");
        }
        if let Some(partition) = &filter.partition {
            query = with_field(query, "partition", partition);
        }
        if let Some(node) = &filter.node {
            query = query.push("AND EXISTS (SELECT 1 FROM attempts WHERE job = jobs.id");
            query = with_field(query, "node", node).push(")");
        }
        if !filter.includes_final() && filter.state.is_none() {
            query = query.push("AND settled IS NULL");
            if !filter.stopping {
                // The `|| ''` keeps the planner from choosing the index on `state`, which would
                // need a sort.
                query = query.push("AND state || '' IN ('pending', 'running')");
            }
        }
        let query = query
            .and_finds("name", filter.search.as_deref())
            .and_finds("queue", filter.queue_search.as_deref())
            .and_finds("owner", filter.user_search.as_deref());
        let order =
            if filter.newest_first { "ORDER BY id DESC LIMIT" } else { "ORDER BY id LIMIT" };
        self.job_records(query.and_under(filter.queue.as_deref()).bind(order, limit)).await
    }

    /// A record that cannot be read has a stand-in, so that it spoils no list.
    async fn job_records(&self, query: Sql) -> Result<Vec<JobRecord>, Error> {
        let mut jobs = Vec::new();
        for row in query.rows(&self.readers).await? {
            jobs.push(match record(&row, 0) {
                Ok(job) => job,
                Err(_) => self.job_from_columns(JobId(number(&row, 1)?)).await?,
            });
        }
        Ok(jobs)
    }

    pub(crate) async fn job_from_columns(&self, id: JobId) -> Result<JobRecord, Error> {
        use JobState::{Cancelled, Failed, Pending, Running, Succeeded};
        let query = Sql::new("SELECT name, owner, queue, state, COALESCE(settled, 0) FROM jobs");
        let row = query.bind("WHERE id =", id).rows(&self.readers).await?.pop();
        let row = row.ok_or(sqlx::Error::RowNotFound)?;
        let text = |column| row.try_get::<&str, _>(column).map(Name::from);
        let mut job =
            JobRecord::new(id, text(0)?, text(1)?, Time::from_milliseconds(number(&row, 4)?));
        let (named, mut states) = (text(3)?, [Pending, Running, Succeeded, Cancelled].into_iter());
        job.summary.state = states.find(|state| state_name(*state) == &*named).unwrap_or(Failed);
        job.summary.queue = text(2)?;
        job.summary.message = Some("its stored record cannot be read".to_owned());
        Ok(job)
    }

    /// By task and then attempt.
    pub async fn attempts(
        &self,
        job: JobId,
        task: Option<u32>,
        after: (u32, u32),
        limit: u32,
    ) -> Result<Vec<AttemptRecord>, Error> {
        self.attempts_in(job, &AttemptFilter { task, ..AttemptFilter::default() }, after, limit)
            .await
    }

    /// The same, by a filter whose `page` and `limit` are ignored.
    pub async fn attempts_in(
        &self,
        job: JobId,
        filter: &AttemptFilter,
        after: (u32, u32),
        limit: u32,
    ) -> Result<Vec<AttemptRecord>, Error> {
        Sql::new("SELECT record FROM attempts")
            .bind("WHERE job =", job)
            .bind_some("AND task =", filter.task)
            .push(match (filter.failed_for_good, filter.failed) {
                (true, _) => r#"AND failed IS NOT NULL AND record LIKE '%"fate":"failed"%'"#,
                (false, true) => "AND failed IS NOT NULL",
                (false, false) => "",
            })
            .push("AND (task, attempt) >")
            .list([after.0, after.1])
            .bind("ORDER BY task, attempt LIMIT", limit)
            .records(&self.readers)
            .await
    }

    /// In the order in which they started. `after` is an [`AttemptRecord::sequence`].
    pub async fn starts(
        &self,
        job: JobId,
        task: Option<u32>,
        after: u64,
        limit: u32,
    ) -> Result<Vec<AttemptRecord>, Error> {
        Sql::new("SELECT record FROM attempts")
            .bind("WHERE job =", job)
            .bind_some("AND task =", task)
            .bind("AND sequence >", after)
            .bind("ORDER BY sequence LIMIT", limit)
            .records(&self.readers)
            .await
    }

    /// Those that have succeeded, or else those that have failed for good.
    pub async fn finished_tasks(&self, job: JobId, have_succeeded: bool) -> Result<TaskSet, Error> {
        let condition = match have_succeeded {
            true => r#"AND record LIKE '%"fate":"succeeded"%'"#,
            false => r#"AND record LIKE '%"fate":"failed"%'"#,
        };
        Ok(self.tasks_with_attempts(job, condition).await?.into_iter().collect())
    }

    /// Finds ranges in SQL: consecutive tasks all differ from their row numbers by the same amount.
    pub(crate) async fn tasks_with_attempts(
        &self,
        job: JobId,
        condition: &'static str,
    ) -> Result<Vec<Range<u32>>, Error> {
        let query = Sql::new("SELECT MIN(task), MAX(task) FROM")
            .push("(SELECT task, task - ROW_NUMBER() OVER (ORDER BY task) AS run FROM")
            .bind("(SELECT DISTINCT task FROM attempts WHERE job =", job)
            .push(condition)
            .push(") AS tasks) AS runs GROUP BY run");
        let rows = query.rows(&self.readers).await?;
        rows.iter().map(|row| Ok(number(row, 0)? as u32..number(row, 1)? as u32 + 1)).collect()
    }

    /// Each with its number. One that cannot be read is absent, and goes with retention.
    pub async fn notices(
        &self,
        after: u64,
        limit: u32,
    ) -> Result<Vec<(u64, Option<Notice>)>, Error> {
        let query =
            Sql::new("SELECT record, sequence FROM notices").bind("WHERE sequence >", after);
        let rows = query.bind("ORDER BY sequence LIMIT", limit).rows(&self.readers).await?;
        rows.iter().map(|row| Ok((number(row, 1)?, record(row, 0).ok()))).collect()
    }

    /// Newest first.
    pub async fn evictions(&self, job: JobId, limit: u32) -> Result<Vec<AttemptRecord>, Error> {
        Sql::new("SELECT record FROM attempts")
            .bind("WHERE evicted IS NOT NULL AND job =", job)
            .bind("ORDER BY evicted DESC LIMIT", limit)
            .records(&self.readers)
            .await
    }

    pub async fn count_evictions(&self, job: JobId) -> Result<u64, Error> {
        let query = Sql::new("SELECT COUNT(*) FROM attempts WHERE evicted IS NOT NULL");
        Ok(query.bind("AND job =", job).number(&self.readers).await?.unwrap_or(0))
    }
}

/// Keeps the rows whose record has that field. Within a text its quotes would be escaped.
fn with_field(query: Sql, name: &str, value: &str) -> Sql {
    let field = format!("\"{name}\":{}", serde_json::Value::from(value));
    query.bind("AND replace(record,", field.as_str()).push(", '') <> record")
}
