//! Prepares a request for the scheduler: all the work on it that needs no engine.

mod order;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use allot_api::Person;
use allot_engine::Submission;
use allot_model::api::{Environment, Error, ErrorCode, JobFilter, JobSummary, Submit, Submitted};
use allot_model::{
    Capabilities, Dependency, DryRun, Invalid, JobId, JobReference, JobSpec, JobState, Name, Span,
    TaskSet, Time, When,
};
use allot_store::{Accepted, Digest};
use tokio::sync::OwnedMutexGuard;

pub(crate) use self::order::Target;
use self::order::{After, bad_after};
use crate::footprint::Footprint;
use crate::scheduler::Scheduler;
use crate::secret::digest;
use crate::term::{Term, unreadable};

/// The bound on `not_before`, whether that counts from now or from 1970. A much later time could
/// not be read back from the store.
const LATEST_START: Span = Span::from_seconds(300 * 365 * 24 * 3600);

const MAX_NAME_CHARACTERS: usize = 60;

pub(crate) struct PreparedSubmit {
    pub(crate) by: Person,
    pub(crate) drafts: Vec<Draft>,
    pub(crate) environment: (Digest, Environment),
    /// The idempotency key, and the digest of the request that it stands for.
    pub(crate) key: Option<(String, Digest)>,
}

pub(crate) struct Draft {
    pub(crate) name: Name,
    pub(crate) spec: JobSpec,
    pub(crate) after: After,
    pub(crate) retry: Option<Retry>,
    /// How many ids the drafts before it take.
    pub(crate) offset: u64,
}

/// What makes a job run the tasks of another again.
pub(crate) struct Retry {
    pub(crate) of: JobId,
    pub(crate) parent: Option<JobId>,
    pub(crate) tasks: TaskSet,
}

/// What the store says of each [`Target::Earlier`].
pub(crate) type States = BTreeMap<JobId, JobState>;

/// `key_lock` keeps out requests with the same key until this one is stored or dropped.
pub(crate) async fn submit(
    term: &Term,
    mut prepared: PreparedSubmit,
    mut key_lock: Option<OwnedMutexGuard<()>>,
) -> Result<Submitted, Error> {
    if let Some((key, request)) = &prepared.key
        && let Some(receipt) = term.receipts.find(&prepared.by.user, key).await?
    {
        let reused = Error::new(ErrorCode::Conflict, "was used before, for a different request");
        let reused = Error { path: Some("idempotency_key".to_owned()), ..reused };
        return if receipt.request == *request { Ok(receipt.answer.into()) } else { Err(reused) };
    }
    prepared.look_up_names(term).await?;
    let prepared = Arc::new(prepared);
    loop {
        let (shared, states) = (prepared.clone(), prepared.states(term).await?);
        let decided = term.scheduler.decide(move |scheduler| {
            scheduler.submit(&shared, &states).map(|answer| (answer, key_lock))
        });
        match decided.await? {
            (Some(answer), _) if prepared.is_single() => return Ok(answer.into()),
            (Some(answer), key_lock) => {
                // The jobs are stored, so a server that stops now must not answer with a failure.
                let warned = add_warnings(term, &prepared, answer.clone(), key_lock).await;
                return Ok(warned.unwrap_or(answer).into());
            }
            // A dependency ended after it was read. By now the store knows how.
            (None, same_lock) => key_lock = same_lock,
        }
    }
}

/// Each warning may cost a search of the cluster. So they are asked for as reads, which hold up no
/// change.
async fn add_warnings(
    term: &Term,
    prepared: &Arc<PreparedSubmit>,
    mut answer: Accepted,
    key_lock: Option<OwnedMutexGuard<()>>,
) -> Result<Accepted, Error> {
    let ids: Vec<_> = answer.jobs.iter().map(|job| job.id).collect();
    let warnings = term.scheduler.read_each(ids, Scheduler::warning).await?;
    let outdates_receipt = prepared.key.is_some() && warnings.iter().any(Option::is_some);
    for (job, warning) in answer.jobs.iter_mut().zip(warnings) {
        job.is_stranded = warning.is_some();
        job.warnings.splice(..0, warning);
    }
    if !outdates_receipt {
        return Ok(answer);
    }
    let prepared = prepared.clone();
    let saved = term.scheduler.decide(move |scheduler| {
        scheduler.save_receipt(&prepared, &answer);
        Ok((answer, key_lock))
    });
    Ok(saved.await?.0)
}

pub(crate) async fn dry_run(
    term: &Term,
    mut prepared: PreparedSubmit,
) -> Result<Vec<DryRun>, Error> {
    prepared.look_up_names(term).await?;
    let (states, prepared) = (prepared.states(term).await?, Arc::new(prepared));
    // Keeping a second owner here means that a large request is not freed on the scheduler's
    // thread.
    let shared = prepared.clone();
    let run = move |scheduler: &mut Scheduler, index| scheduler.dry_run(&shared, index, &states);
    term.scheduler.read_each(0..prepared.drafts.len(), run).await?.into_iter().collect()
}

impl PreparedSubmit {
    pub(crate) fn new(by: Person, request: Submit) -> Result<Self, Invalid> {
        let key = request.idempotency_key.clone().map(|key| (key, digest_of(&request)));
        for (index, spec) in request.jobs.iter().enumerate() {
            let footprint = Footprint::of(spec, json_of(spec).len());
            let when = spec.not_before.map(check_start).transpose();
            let checked = footprint.check().and(when.map_err(|error| error.at("not_before")));
            checked.map_err(|error| error.at(format_args!("jobs[{index}]")))?;
        }
        let dependencies = order::resolve(&request.jobs)?;
        let mut ids = 0;
        let draft = |(mut spec, after): (JobSpec, _)| {
            if let Some(folder) = request.workdir.as_ref().filter(|_| spec.image.is_none()) {
                let joined =
                    spec.workdir.map(|own| Path::new(folder).join(own).display().to_string());
                spec.workdir = joined.or_else(|| Some(folder.clone()));
            }
            let name = name_of(&spec);
            for path in spec.output.iter_mut().chain(&mut spec.errors) {
                *path = path.replace("{name}", &name);
            }
            let offset = ids;
            ids += spec.id_count();
            Draft { name, spec, after, retry: None, offset }
        };
        let drafts = request.jobs.into_iter().zip(dependencies).map(draft).collect();
        let mut environment = request.environment;
        allot_model::disinherit(&mut environment);
        Ok(Self { by, drafts, environment: (digest_of(&environment), environment), key })
    }

    pub(crate) fn of_retry(
        owner: Person,
        spec: JobSpec,
        environment: Environment,
        retry: Retry,
    ) -> Result<Self, Invalid> {
        let mut prepared =
            Self::new(owner, Submit { jobs: vec![spec], environment, ..Submit::default() })?;
        prepared.drafts[0].retry = Some(retry);
        Ok(prepared)
    }

    pub(crate) fn id_count(&self) -> u64 {
        self.drafts.last().map_or(0, |last| last.offset + last.spec.id_count())
    }

    pub(crate) fn is_single(&self) -> bool {
        self.drafts.len() == 1
    }

    pub(crate) fn submission<'a>(
        &'a self,
        id: JobId,
        draft: &'a Draft,
        after: &'a [Dependency],
        now: Time,
    ) -> Submission<'a> {
        let (Person { user, groups, is_admin, task, .. }, spec) = (&self.by, &draft.spec);
        Submission {
            after,
            groups,
            is_admin: *is_admin,
            is_by_task: task.is_some(),
            needs: Capabilities::needed_by(spec),
            not_before: not_before(spec, now),
            only: draft.only(),
            ..Submission::new(id, user, spec)
        }
    }

    /// Each job keeps the id that a name stood for, since a later job may take the name.
    async fn look_up_names(&mut self, term: &Term) -> Result<(), Error> {
        let mut found = HashMap::new();
        for (index, draft) in self.drafts.iter_mut().enumerate() {
            let is_named = |(_, target): &(_, Target)| matches!(target, Target::Named(_));
            for (awaited, target) in Vec::from_iter(draft.after.extract_if(.., is_named)) {
                let Target::Named(name) = target else { continue };
                if !found.contains_key(&name) {
                    let missing = if draft.spec.name.as_ref() == Some(&name) {
                        format!("you have no earlier job named `{name}`, so it leads in a circle")
                    } else {
                        format!("`{name}` is no id, nor the name of a job of yours")
                    };
                    let newest = newest_named(term, &self.by.user, &name).await?;
                    found.insert(
                        name.clone(),
                        newest.ok_or_else(|| bad_after(index, awaited, missing))?,
                    );
                }
                draft.after.insert((awaited, Target::Earlier(found[&name])));
                for job in draft.spec.after_mut(awaited).iter_mut().filter(|job| job.0 == name) {
                    *job = JobReference(found[&name].to_string());
                }
            }
        }
        Ok(())
    }

    async fn states(&self, term: &Term) -> Result<States, Error> {
        let ids = BTreeSet::from_iter(self.drafts.iter().flat_map(Draft::earlier).map(|it| it.job));
        let records = term.store.jobs_by_id(&Vec::from_iter(ids)).await.map_err(unreadable)?;
        let jobs = records.into_iter().map(|record| JobSummary::from(record.summary));
        // A task could otherwise learn how anybody's job has ended.
        let is_seen = |job: &JobSummary| self.by.task.is_none() || job.user == self.by.user;
        let states: States = jobs.filter(is_seen).map(|job| (job.id, job.state)).collect();
        for (index, draft) in self.drafts.iter().enumerate() {
            if let Some(Dependency { job, awaited }) =
                draft.earlier().find(|it| !states.contains_key(&it.job))
            {
                return Err(bad_after(index, awaited, format!("there is no job {job}")).into());
            }
        }
        Ok(states)
    }
}

impl Draft {
    /// Absent if it runs all the tasks that its spec has.
    pub(crate) fn only(&self) -> Option<&TaskSet> {
        let tasks = &self.retry.as_ref()?.tasks;
        (tasks.len() < self.spec.task_count()).then_some(tasks)
    }

    fn earlier(&self) -> impl Iterator<Item = Dependency> {
        self.after.iter().filter_map(|(awaited, target)| match *target {
            Target::Earlier(job) => Some(Dependency { job, awaited: *awaited }),
            Target::Sibling(_) | Target::Named(_) => None,
        })
    }
}

/// Zero for a job that has none.
pub(crate) fn not_before(spec: &JobSpec, submitted: Time) -> Time {
    spec.not_before.and_then(|when| when.time(submitted).ok()).unwrap_or_default()
}

async fn newest_named(term: &Term, user: &str, name: &str) -> Result<Option<JobId>, Error> {
    let (user, name) = (Some(user.to_owned()), Some(name.to_owned()));
    let filter = JobFilter { all: true, newest_first: true, user, name, ..JobFilter::default() };
    let found = term.store.jobs(&filter, JobId(u64::MAX), 1).await.map_err(unreadable)?;
    Ok(found.first().map(|job| job.summary.id))
}

pub(crate) fn check_start(when: When) -> Result<(), Invalid> {
    if when.time(Time::ZERO)? > Time::ZERO + LATEST_START {
        return Err(Invalid::new("is too far ahead"));
    }
    Ok(())
}

fn name_of(spec: &JobSpec) -> Name {
    if let Some(name) = &spec.name {
        return name.as_str().into();
    }
    let mut words = spec.command.iter().chain(spec.groups.iter().flat_map(|group| &group.command));
    let program = words.next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let name: String =
        program.chars().filter(|c| !c.is_control()).take(MAX_NAME_CHARACTERS).collect();
    if name.trim().is_empty() { "job".into() } else { name.into() }
}

fn digest_of(value: &impl serde::Serialize) -> Digest {
    digest(json_of(value))
}

fn json_of(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a request that was JSON can be JSON again")
}
