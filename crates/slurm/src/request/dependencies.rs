//! The value of `--dependency`, and the jobs that it comes to.

use allot_client::Client;
use allot_model::api::{Identity, JobFilter, JobSummary};
use allot_model::{Awaited, JobReference, JobSpec};

use crate::fault::{Fault, Result};
use crate::plan::Proviso;
use crate::say;
use crate::syntax::Given;
use crate::view::{Jobs, Listed, Reference, State};

pub(crate) enum Condition {
    Ends(Awaited, Reference),
    /// The element with the same index has succeeded.
    Corresponds(Reference),
    Begins(Reference),
    /// All the user's earlier jobs of the same name have ended.
    Singleton,
}

pub(crate) fn read(list: &str) -> std::result::Result<Vec<Condition>, String> {
    if list.contains('?') {
        return Err("allot waits for all the conditions, and cannot wait for any one".into());
    }
    let mut all = Vec::new();
    for part in list.split(',').filter(|part| !part.is_empty()) {
        let (kind, ids) = part.split_once(':').unwrap_or(("afterany", part));
        let condition: fn(Reference) -> Condition = match kind {
            _ if part == "singleton" => {
                all.push(Condition::Singleton);
                continue;
            }
            "afterok" => |job| Condition::Ends(Awaited::Success, job),
            "afterany" => |job| Condition::Ends(Awaited::AnyEnd, job),
            "afternotok" => |job| Condition::Ends(Awaited::Failure, job),
            "aftercorr" => Condition::Corresponds,
            "after" => Condition::Begins,
            _ => {
                return Err(format!(
                    "allot has afterok, afterany, afternotok, aftercorr and singleton, not {kind:?}"
                ));
            }
        };
        for id in ids.split(':') {
            all.push(condition(id.trim_end_matches("_*").parse()?));
        }
    }
    Ok(all)
}

/// Gives what the job must check for itself when it starts.
pub(super) async fn resolve(
    given: &Given,
    client: &Client,
    job: &mut JobSpec,
) -> Result<Vec<Proviso>> {
    let mut provisos = Vec::new();
    for condition in given.read(read)? {
        let reference = match &condition {
            Condition::Ends(_, it) | Condition::Corresponds(it) | Condition::Begins(it) => it,
            Condition::Singleton => {
                let earlier = namesakes(client, job.name.clone()).await?;
                job.after_any.extend(earlier.iter().map(|it| JobReference(it.id.to_string())));
                continue;
            }
        };
        let remark = |text: &str| given.remark(&format!("job {reference} {text}"));
        let jobs = Jobs::named(client, std::slice::from_ref(reference), false).await?;
        let first = jobs.elements().next().map(|it| (it.array_id(), it.index().is_some()));
        if jobs.all().is_empty() {
            return Err(Fault::new(remark("does not exist")));
        }
        let is_array = first.is_none_or(|(_, is_array)| is_array);
        for listed in jobs.all() {
            let (summary, array) = (&listed.details.job, first.map_or(reference.job, |(id, _)| id));
            let part = listed.only.clone().filter(|tasks| tasks.len() < summary.tasks);
            let (awaited, proviso) = match (&condition, part) {
                (Condition::Begins(_), _)
                    if jobs.elements().all(|it| it.state() != State::Pending) =>
                {
                    continue;
                }
                (Condition::Begins(_), _) => {
                    return Err(Fault::new(remark(
                        "has yet to begin, and allot can wait only for its end",
                    )));
                }
                (Condition::Corresponds(_), _) if is_array && job.indexes.is_some() => {
                    (Awaited::AnyEnd, Some(Proviso { array, indexes: None, needs_success: true }))
                }
                (Condition::Ends(awaited, _), indexes @ Some(_)) if *awaited != Awaited::AnyEnd => {
                    let needs_success = *awaited == Awaited::Success;
                    (Awaited::AnyEnd, Some(Proviso { array, indexes, needs_success }))
                }
                // One element that fails is enough, where each is a job.
                (Condition::Ends(Awaited::Failure, _), _) if jobs.all().len() > 1 => {
                    let members = jobs.all().iter().filter_map(Listed::membership);
                    let indexes = Some(members.map(|(_, index)| index..index + 1).collect());
                    (Awaited::AnyEnd, Some(Proviso { array, indexes, needs_success: false }))
                }
                (Condition::Ends(awaited, _), _) => (*awaited, None),
                _ => (Awaited::Success, None),
            };
            job.after_mut(awaited).push(JobReference(summary.id.to_string()));
            let waits_longer = proviso.is_some() || listed.only.is_some() && summary.tasks > 1;
            if waits_longer && !provisos.iter().any(|known: &Proviso| known.array == array) {
                say::warning(remark("is waited for until its whole array has ended"));
            }
            provisos.extend(proviso);
            provisos.dedup();
        }
    }
    Ok(provisos)
}

/// The user's own, of those that have yet to end.
pub(crate) async fn namesakes(client: &Client, name: Option<String>) -> Result<Vec<JobSummary>> {
    let user = Some(client.get::<Identity>("/identity").await?.user.to_string());
    Ok(client
        .list("/jobs", &JobFilter { user, name, stopping: true, ..JobFilter::default() })
        .await?)
}
