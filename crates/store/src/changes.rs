//! What one transaction writes.

use std::collections::BTreeMap;

use allot_model::api::Environment;
use allot_model::{AttemptId, Config, Event, JobId, JobState, Name, PastUse, Time, Window};

use crate::sql::{Sql, Value, insert, json};
use crate::{
    ActionRecord, AttemptRecord, Counters, Damage, Digest, Error, JobRecord, NodeRecord, Notice,
    PackedLaunch, Receipt, SeriesChanges, StepChanges, TokenRecord, UsageSteps, UserRecord, events,
    past, windows,
};

const TASKS_PER_STATEMENT: usize = 64;

/// A later change to a record replaces an earlier one, so a busy job costs one write per commit.
#[derive(Debug, Default)]
pub struct Changes {
    pub counters: Counters,
    /// These are taken out first, so the others may replace them.
    pub set_aside: Vec<Damage>,
    pub config: Option<Config>,
    pub environments: BTreeMap<Digest, Environment>,
    /// Each with the digest of its environment.
    pub launches: BTreeMap<JobId, (Digest, PackedLaunch)>,
    pub receipts: Vec<Receipt>,
    pub jobs: BTreeMap<JobId, JobRecord>,
    /// Those of `jobs` that have a new name.
    pub renamed: Vec<JobId>,
    pub attempts: BTreeMap<AttemptId, AttemptRecord>,
    /// By job and attempt number, the tasks in which a later attempt has started.
    pub superseded: BTreeMap<(JobId, u32), Vec<u32>>,
    pub steps: StepChanges,
    pub series: SeriesChanges,
    /// `None` removes, here and for tokens.
    pub nodes: BTreeMap<Name, Option<NodeRecord>>,
    pub tokens: BTreeMap<u64, Option<TokenRecord>>,
    pub users: BTreeMap<Name, UserRecord>,
    pub actions: Vec<ActionRecord>,
    pub notices: Vec<Notice>,
    /// The numbers of the notices that have been taken.
    pub delivered: Vec<u64>,
    /// The last of them has the number `counters.last_event`.
    pub events: Vec<Event>,
    pub usage: UsageSteps,
    /// By [`PastUse::key`].
    pub past: BTreeMap<String, PastUse>,
    /// By name and opening. `None` removes.
    pub windows: BTreeMap<(Name, Time), Option<Window>>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.config.is_none()
            && self.set_aside.is_empty()
            && self.environments.is_empty()
            && self.launches.is_empty()
            && self.receipts.is_empty()
            && self.jobs.is_empty()
            && self.attempts.is_empty()
            && self.steps.is_empty()
            && self.series.is_empty()
            && self.nodes.is_empty()
            && self.tokens.is_empty()
            && self.users.is_empty()
            && self.actions.is_empty()
            && self.notices.is_empty()
            && self.delivered.is_empty()
            && self.events.is_empty()
            && self.usage.is_empty()
            && self.past.is_empty()
            && self.windows.is_empty()
    }

    pub(crate) fn statements(&self) -> Result<Vec<Sql>, Error> {
        let tables = [
            self.set_aside
                .iter()
                .flat_map(|damage| damage.statements(self.counters.time))
                .collect(),
            self.environments()?,
            self.launches()?,
            self.receipts()?,
            self.jobs()?,
            self.attempts()?,
            self.steps.statements()?,
            self.series.statements()?,
            self.config()?,
            self.nodes()?,
            self.tokens()?,
            self.users()?,
            self.actions()?,
            self.notices()?,
            events::statements(&self.events, self.counters.last_event)?,
            self.usage.statements()?,
            past::statements(&self.past)?,
            windows::statements(&self.windows)?,
        ];
        Ok(tables.into_iter().flatten().collect())
    }

    fn environments(&self) -> Result<Vec<Sql>, Error> {
        let row = |(digest, variables): (&Digest, _)| Ok([(&**digest).into(), json(&variables)?]);
        insert("INSERT INTO environments", &self.environments, row, "ON CONFLICT DO NOTHING")
    }

    fn launches(&self) -> Result<Vec<Sql>, Error> {
        let row = |(id, (environment, launch)): (&JobId, &(Digest, PackedLaunch))| {
            Ok([(*id).into(), (&**environment).into(), (&*launch.0).into()])
        };
        insert(
            "INSERT INTO launches",
            &self.launches,
            row,
            "ON CONFLICT (job) DO UPDATE SET record = excluded.record",
        )
    }

    fn receipts(&self) -> Result<Vec<Sql>, Error> {
        let row = |receipt @ Receipt { user, key, created, .. }: &Receipt| {
            Ok([(&**user).into(), key.as_str().into(), (*created).into(), json(receipt)?])
        };
        let update = "ON CONFLICT (owner, idempotency_key) DO UPDATE SET record = excluded.record";
        insert("INSERT INTO receipts", &self.receipts, row, update)
    }

    fn jobs(&self) -> Result<Vec<Sql>, Error> {
        let row = |job @ JobRecord { summary, .. }: &JobRecord| {
            Ok([
                summary.id.into(),
                (&*summary.name).into(),
                (&*summary.queue).into(),
                (&*summary.user).into(),
                state_name(summary.state).into(),
                job.is_settled().then_some(self.counters.time).into(),
                json(job)?,
            ])
        };
        let update = "ON CONFLICT (id) DO UPDATE SET \
            queue = excluded.queue, state = excluded.state, settled = excluded.settled, \
            record = excluded.record";
        let mut statements = insert("INSERT INTO jobs", self.jobs.values(), row, update)?;
        // A statement of its own, since setting the name with each change would also rewrite its
        // index.
        let renamed = self.renamed.iter().filter_map(|id| Some(&self.jobs.get(id)?.summary));
        statements.extend(renamed.map(|job| {
            Sql::new("UPDATE jobs").bind("SET name =", &*job.name).bind("WHERE id =", job.id)
        }));
        Ok(statements)
    }

    fn attempts(&self) -> Result<Vec<Sql>, Error> {
        let row = |(id, attempt): (&AttemptId, &AttemptRecord)| {
            Ok([
                id.job.into(),
                id.task.into(),
                id.attempt.into(),
                attempt.sequence.into(),
                attempt.details.eviction.as_ref().map(|eviction| eviction.time).into(),
                json(attempt)?,
                Value::Number((!attempt.has_finished_task()).then_some(1)),
                Value::Number(attempt.is_failure().then_some(1)),
                attempt.details.ended.into(),
            ])
        };
        let update = "ON CONFLICT (job, task, attempt) DO UPDATE SET \
            evicted = excluded.evicted, record = excluded.record, unfinished = excluded.unfinished, \
            failed = excluded.failed, ended = excluded.ended";
        let head = "INSERT INTO attempts \
            (job, task, attempt, sequence, evicted, record, unfinished, failed, ended)";
        let mut statements = insert(head, &self.attempts, row, update)?;
        for ((job, attempt), tasks) in &self.superseded {
            statements.extend(tasks.chunks(TASKS_PER_STATEMENT).map(|tasks| {
                Sql::new("UPDATE attempts SET unfinished = NULL")
                    .bind("WHERE job =", *job)
                    .bind("AND attempt =", *attempt)
                    .push("AND task IN")
                    .list(tasks.iter().copied())
            }));
        }
        Ok(statements)
    }

    fn config(&self) -> Result<Vec<Sql>, Error> {
        let row = |config| Ok(["config".into(), json(&config)?]);
        let update = "ON CONFLICT (name) DO UPDATE SET record = excluded.record";
        insert("INSERT INTO settings", &self.config, row, update)
    }

    fn nodes(&self) -> Result<Vec<Sql>, Error> {
        let row = |node: &NodeRecord| {
            Ok([(&*node.spec.name).into(), node.credential.as_deref().into(), json(node)?])
        };
        let update = "ON CONFLICT (name) DO UPDATE SET \
            credential = excluded.credential, record = excluded.record";
        let mut statements =
            insert("INSERT INTO nodes", self.nodes.values().flatten(), row, update)?;
        let delete = |name: &Name| Sql::new("DELETE FROM nodes").bind("WHERE name =", &**name);
        statements.extend(removed(&self.nodes).map(delete));
        Ok(statements)
    }

    fn tokens(&self) -> Result<Vec<Sql>, Error> {
        let row = |token: &TokenRecord| {
            Ok([token.details.id.into(), (&*token.digest).into(), json(token)?])
        };
        let mut statements = insert("INSERT INTO tokens", self.tokens.values().flatten(), row, "")?;
        let delete = |id: &u64| Sql::new("DELETE FROM tokens").bind("WHERE id =", *id);
        statements.extend(removed(&self.tokens).map(delete));
        Ok(statements)
    }

    fn users(&self) -> Result<Vec<Sql>, Error> {
        let row = |user: &UserRecord| Ok([(&*user.name).into(), json(user)?]);
        let update = "ON CONFLICT (name) DO UPDATE SET record = excluded.record";
        insert("INSERT INTO users", self.users.values(), row, update)
    }

    fn notices(&self) -> Result<Vec<Sql>, Error> {
        let row = |notice: &Notice| Ok([notice.sequence.into(), notice.time.into(), json(notice)?]);
        let mut statements = insert("INSERT INTO notices", &self.notices, row, "")?;
        let delete =
            |number: &u64| Sql::new("DELETE FROM notices").bind("WHERE sequence =", *number);
        statements.extend(self.delivered.iter().map(delete));
        Ok(statements)
    }

    fn actions(&self) -> Result<Vec<Sql>, Error> {
        let row = |action: &ActionRecord| Ok([action.id.into(), json(action)?]);
        insert("INSERT INTO actions", &self.actions, row, "")
    }
}

pub(crate) fn removed<K, V>(records: &BTreeMap<K, Option<V>>) -> impl Iterator<Item = &K> {
    records.iter().filter(|(_, record)| record.is_none()).map(|(key, _)| key)
}

pub(crate) fn state_name(state: JobState) -> &'static str {
    match state {
        JobState::Pending => "pending",
        JobState::Running => "running",
        JobState::Succeeded => "succeeded",
        JobState::Failed => "failed",
        JobState::Cancelled => "cancelled",
    }
}
