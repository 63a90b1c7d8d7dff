//! Prepares a request for the scheduler: all the work on it that needs no engine.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

use allot_api::Person;
use allot_engine::Submission;
use allot_model::api::{Environment, Error, ErrorCode, Submit, Submitted};
use allot_model::{Capabilities, DryRun, Invalid, JobId, JobSpec, JobState, Name};
use allot_store::{Accepted, Digest};
use tokio::sync::OwnedMutexGuard;

use crate::footprint::Footprint;
use crate::scheduler::Scheduler;
use crate::secret::digest;
use crate::term::{Term, unreadable};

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
    pub(crate) after: BTreeSet<Dependency>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dependency {
    /// By its index in the same request.
    Sibling(usize),
    Earlier(JobId),
}

/// What the store says of each [`Dependency::Earlier`].
pub(crate) type States = BTreeMap<JobId, JobState>;

/// `key_lock` keeps out requests with the same key until this one is stored or dropped.
pub(crate) async fn submit(
    term: &Term,
    prepared: PreparedSubmit,
    mut key_lock: Option<OwnedMutexGuard<()>>,
) -> Result<Submitted, Error> {
    if let Some((key, request)) = &prepared.key
        && let Some(receipt) = term.receipts.find(&prepared.by.user, key).await?
    {
        let reused = Error::new(ErrorCode::Conflict, "was used before, for a different request");
        let reused = Error { path: Some("idempotency_key".to_owned()), ..reused };
        return if receipt.request == *request { Ok(receipt.answer.into()) } else { Err(reused) };
    }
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

/// Each warning may cost a search of the cluster. As reads, many hold up no other change.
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
        job.warnings.extend(warning);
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

pub(crate) async fn dry_run(term: &Term, prepared: PreparedSubmit) -> Result<Vec<DryRun>, Error> {
    let (states, prepared) = (prepared.states(term).await?, Arc::new(prepared));
    // With a second owner here, a large request is not freed on the scheduler's thread.
    let shared = prepared.clone();
    let run = move |scheduler: &mut Scheduler, index| scheduler.dry_run(&shared, index, &states);
    term.scheduler.read_each(0..prepared.drafts.len(), run).await?.into_iter().collect()
}

impl PreparedSubmit {
    pub(crate) fn new(by: Person, request: Submit) -> Result<Self, Invalid> {
        let key = request.idempotency_key.clone().map(|key| (key, digest_of(&request)));
        for (index, spec) in request.jobs.iter().enumerate() {
            let footprint = Footprint::of(spec, json_of(spec).len());
            footprint.check().map_err(|error| error.at(format_args!("jobs[{index}]")))?;
        }
        let dependencies = resolve(&request.jobs)?;
        check_order(&dependencies)?;
        let draft = |(mut spec, after): (JobSpec, _)| {
            if let Some(folder) = request.workdir.as_ref().filter(|_| spec.image.is_none()) {
                let joined =
                    spec.workdir.map(|own| Path::new(folder).join(own).display().to_string());
                spec.workdir = joined.or_else(|| Some(folder.clone()));
            }
            Draft { name: name_of(&spec), spec, after }
        };
        let drafts = request.jobs.into_iter().zip(dependencies).map(draft).collect();
        let mut environment = request.environment;
        allot_model::disinherit(&mut environment);
        Ok(Self { by, drafts, environment: (digest_of(&environment), environment), key })
    }

    pub(crate) fn is_single(&self) -> bool {
        self.drafts.len() == 1
    }

    pub(crate) fn submission<'a>(
        &'a self,
        id: JobId,
        spec: &'a JobSpec,
        after: &'a [JobId],
    ) -> Submission<'a> {
        let Person { user, groups, is_admin, .. } = &self.by;
        Submission {
            after,
            groups,
            is_admin: *is_admin,
            needs: Capabilities::needed_by(spec),
            ..Submission::new(id, user, spec)
        }
    }

    async fn states(&self, term: &Term) -> Result<States, Error> {
        let ids: BTreeSet<_> = self.drafts.iter().flat_map(Draft::earlier).collect();
        let records = term.store.jobs_by_id(&Vec::from_iter(ids)).await.map_err(unreadable)?;
        let states: States =
            records.iter().map(|job| (job.summary.id, job.summary.state)).collect();
        for (index, draft) in self.drafts.iter().enumerate() {
            if let Some(id) = draft.earlier().find(|id| !states.contains_key(id)) {
                return Err(bad_after(index, format!("there is no job {id}")).into());
            }
        }
        Ok(states)
    }
}

impl Draft {
    fn earlier(&self) -> impl Iterator<Item = JobId> {
        self.after.iter().filter_map(|dependency| match dependency {
            Dependency::Earlier(id) => Some(*id),
            Dependency::Sibling(_) => None,
        })
    }
}

fn resolve(jobs: &[JobSpec]) -> Result<Vec<BTreeSet<Dependency>>, Invalid> {
    let mut named: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, job) in jobs.iter().enumerate() {
        if let Some(name) = &job.name {
            named.entry(name).or_default().push(index);
        }
    }
    let find = |index, name: &str| match named.get(name).map(Vec::as_slice) {
        Some([only]) => Ok(Dependency::Sibling(*only)),
        Some(_) => Err(bad_after(index, format!("several of these jobs are named `{name}`"))),
        None => name.parse().map(Dependency::Earlier).map_err(|_| {
            bad_after(
                index,
                format!("`{name}` is no id, nor the name of a job submitted with this"),
            )
        }),
    };
    let all = jobs.iter().enumerate();
    all.map(|(index, job)| job.after.iter().map(|name| find(index, &name.0)).collect()).collect()
}

/// Refuses jobs that would wait for each other for ever.
fn check_order(dependencies: &[BTreeSet<Dependency>]) -> Result<(), Invalid> {
    let mut unmet = vec![0usize; dependencies.len()];
    let mut dependents = vec![Vec::new(); dependencies.len()];
    for (index, after) in dependencies.iter().enumerate() {
        for dependency in after {
            if let Dependency::Sibling(sibling) = dependency {
                unmet[index] += 1;
                dependents[*sibling].push(index);
            }
        }
    }
    let mut free: Vec<_> = (0..unmet.len()).filter(|index| unmet[*index] == 0).collect();
    while let Some(index) = free.pop() {
        for dependent in &dependents[index] {
            unmet[*dependent] -= 1;
            if unmet[*dependent] == 0 {
                free.push(*dependent);
            }
        }
    }
    match unmet.iter().position(|count| *count > 0) {
        Some(index) => Err(bad_after(index, "leads to jobs that wait for each other in a circle")),
        None => Ok(()),
    }
}

fn bad_after(index: usize, message: impl Into<String>) -> Invalid {
    Invalid::new(message).at(format_args!("jobs[{index}].after"))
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
