//! What a server reads to begin a term. A record that cannot be read costs only itself.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::api::NodeChange;
use allot_model::{AttemptId, Config, Dependency, JobId, Name, NodeSpec, PastUse, Time, Window};
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::sql::{Sql, number, record};
use crate::{
    AttemptRecord, Counters, Damage, Digest, Error, JobRecord, NodeRecord, PackedLaunch, Store,
    Subject, TokenRecord, UserRecord,
};

/// All of the cluster but its jobs.
pub struct Foundation {
    pub counters: Counters,
    pub config: Config,
    pub tokens: Vec<TokenRecord>,
    pub users: Vec<UserRecord>,
    pub nodes: Vec<NodeRecord>,
    /// Also those that have ended.
    pub windows: Vec<Window>,
    pub past: Vec<PastUse>,
    /// The records that cannot be read. Such a token, window or entry of the past is left out, and
    /// any other record has a stand-in.
    pub damage: Vec<Damage>,
}

/// A job that a starting server must bring back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unsettled {
    pub record: JobRecord,
    /// Not yet known to be readable.
    pub launch: PackedLaunch,
    /// What it still waits for.
    pub after: Vec<Dependency>,
    /// The latest attempt of each unfinished task, in the order of the tasks. A gang has those of
    /// its finished tasks too.
    pub attempts: Vec<AttemptRecord>,
    pub damage: Vec<Damage>,
}

impl Store {
    pub async fn foundation(&self) -> Result<Foundation, Error> {
        let mut damage = Vec::new();
        let query = Sql::new("SELECT counters FROM cluster WHERE counters IS NOT NULL");
        let counters = match query.rows(&self.readers).await?.pop() {
            Some(row) => sift(Subject::Counters.read(row.try_get(0)?), &mut damage),
            None => Some(Counters::default()),
        };
        let counters = match counters {
            Some(counters) => counters,
            None => self.recount().await?,
        };
        let config = sift(self.config().await?, &mut damage).unwrap_or_else(Config::closed);

        let (mut tokens, mut nodes) = (Vec::new(), Vec::new());
        for row in Sql::new("SELECT record, id FROM tokens").rows(&self.readers).await? {
            tokens
                .extend(sift(Subject::Token(number(&row, 1)?).read(row.try_get(0)?), &mut damage));
        }
        let query = Sql::new("SELECT record, name, credential FROM nodes ORDER BY name");
        for row in query.rows(&self.readers).await? {
            let name = Name::from(row.try_get::<&str, _>(1)?);
            let credential = row.try_get::<Option<&str>, _>(2)?.map(Digest::from);
            let read = sift(Subject::Node(name.clone()).read(row.try_get(0)?), &mut damage);
            nodes.push(read.unwrap_or_else(|| NodeRecord::stand_in(name, credential)));
        }
        let mut users = Vec::new();
        for row in Sql::new("SELECT record, name FROM users").rows(&self.readers).await? {
            // Nobody gets in by a record that cannot be read. An admin sets it anew.
            let name = row.try_get::<&str, _>(1)?.into();
            users.push(record(&row, 0).unwrap_or(UserRecord {
                name,
                groups: Vec::new(),
                is_removed: true,
            }));
        }
        let (windows, past) = (self.windows().await?.into_iter(), self.past().await?.into_iter());
        let windows = windows.filter_map(|read| sift(read, &mut damage)).collect();
        let past = past.filter_map(|read| sift(read, &mut damage)).collect();
        Ok(Foundation { counters, config, tokens, users, nodes, windows, past, damage })
    }

    pub async fn config(&self) -> Result<Result<Config, Damage>, Error> {
        let query = Sql::new("SELECT record FROM settings WHERE name = 'config'");
        Ok(match query.rows(&self.readers).await?.pop() {
            Some(row) => Subject::Config.read(row.try_get(0)?),
            None => Ok(Config::default()),
        })
    }

    /// The counters, as far as the tables show them.
    async fn recount(&self) -> Result<Counters, Error> {
        let highest = async |column, table| {
            let query =
                Sql::new("SELECT COALESCE(MAX(").push(column).push("), 0) FROM").push(table);
            Ok::<_, Error>(query.number(&self.readers).await?.unwrap_or(0))
        };
        Ok(Counters {
            last_job: highest("id", "jobs").await?,
            last_token: highest("id", "tokens").await?,
            last_action: highest("id", "actions").await?,
            last_event: highest("last", "events").await?,
            last_notice: highest("sequence", "notices").await?,
            time: Time::from_milliseconds(highest("time", "events").await?),
            certain_time: None,
        })
    }

    /// In the order of their ids.
    pub async fn unsettled(&self, after: JobId, limit: u32) -> Result<Vec<Unsettled>, Error> {
        // A row costs more than reading its JSON, so each carries many jobs. JSON needs no raw tab.
        let query = Sql::new("SELECT string_agg(texts, '\t') FROM (SELECT id, id || '\t' ||")
            .push("replace(jobs.record, '\t', ' ') || '\t' ||")
            .push("replace(COALESCE(launches.record, ''), '\t', ' ') AS texts")
            .bind("FROM jobs LEFT JOIN launches ON job = id WHERE settled IS NULL AND id >", after)
            .bind("ORDER BY id LIMIT", limit)
            .push(") AS page GROUP BY id / 32");
        let mut jobs = Vec::new();
        for row in query.rows(&self.readers).await? {
            let mut texts = row.try_get::<&str, _>(0)?.split('\t');
            while let (Some(Ok(id)), Some(record), Some(launch)) =
                (texts.next().map(str::parse), texts.next(), texts.next())
            {
                jobs.push(self.unsettled_job(id, record, PackedLaunch(launch.into())).await?);
            }
        }
        jobs.sort_by_key(|job| job.record.summary.id);
        let awaited = jobs.iter().flat_map(|job| &job.after).map(|dependency| dependency.job);
        let awaited = self.jobs_by_id(&Vec::from_iter(BTreeSet::from_iter(awaited))).await?;
        let awaited = BTreeMap::from_iter(awaited.into_iter().map(|job| (job.summary.id, job)));
        let is_open =
            |it: &Dependency| awaited.get(&it.job).is_some_and(|job| job.is_open(it.awaited));
        jobs.iter_mut().for_each(|job| job.after.retain(is_open));
        Ok(jobs)
    }

    async fn unsettled_job(
        &self,
        id: JobId,
        record: &str,
        launch: PackedLaunch,
    ) -> Result<Unsettled, Error> {
        let (mut attempts, mut damage) = (Vec::new(), Vec::new());
        let mut record = match sift(Subject::Job(id).read(record), &mut damage) {
            Some(record) => record,
            None => self.job_from_columns(id).await?,
        };
        if record.starts > 0 || !damage.is_empty() {
            // A gang's finished tasks keep their ranks, so it matters where they ran.
            let is_gang = launch.unpack().is_ok_and(|launch| launch.spec.gang);
            for row in self.latest_attempts(id, is_gang).await? {
                let (task, attempt) = (number(&row, 1)? as u32, number(&row, 2)? as u32);
                let subject = Subject::Attempt(AttemptId { job: id, task, attempt });
                attempts.extend(sift(subject.read(row.try_get(0)?), &mut damage));
            }
            if record.begun.is_empty() {
                self.find_begun(&mut record).await?;
            }
        }
        Ok(Unsettled { after: launch.dependencies(), record, launch, attempts, damage })
    }

    async fn latest_attempts(&self, job: JobId, all: bool) -> Result<Vec<AnyRow>, Error> {
        let latest = "AND NOT EXISTS (SELECT 1 FROM attempts AS later WHERE later.job = \
            attempts.job AND later.task = attempts.task AND later.attempt > attempts.attempt)";
        Sql::new("SELECT record, task, attempt FROM attempts")
            .bind("WHERE job =", job)
            .push(if all { latest } else { "AND unfinished IS NOT NULL" })
            .push("ORDER BY task")
            .rows(&self.readers)
            .await
    }

    /// For a record of format 1.
    async fn find_begun(&self, job: &mut JobRecord) -> Result<(), Error> {
        for tasks in self.tasks_with_attempts(job.summary.id, "").await? {
            job.begun.insert(tasks);
        }
        Ok(())
    }
}

impl NodeRecord {
    /// Its agent can return, and it keeps its tasks. It drains, since what operators set is lost.
    pub fn stand_in(name: Name, credential: Option<Digest>) -> Self {
        Self {
            spec: NodeSpec::bare(name),
            change: NodeChange::default(),
            host: String::new(),
            identity: Digest::default(),
            credential,
            draining: true,
            drain: None,
            down: false,
            down_since: None,
            release: None,
            capabilities: Default::default(),
            place: None,
            joined: None,
        }
    }
}

/// Gives a record that could be read, and adds one that could not to `damage`.
fn sift<T>(read: Result<T, Damage>, damage: &mut Vec<Damage>) -> Option<T> {
    read.map_err(|found| damage.push(found)).ok()
}
