//! Jobs and nodes as Slurm shows them.

pub(crate) mod choice;
pub(crate) mod cluster;
mod element;
mod reference;
mod state;
pub(crate) mod table;
pub(crate) mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use allot_client::{Client, Failure};
use allot_model::api::{Attempt, DetailsQuery, JobDetails, JobFilter, MAX_PAGE, Step};
use allot_model::{JobId, JobSpec, TaskSet};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::value::RawValue;

pub(crate) use self::element::{Element, own_priority};
pub(crate) use self::reference::Reference;
pub(crate) use self::state::State;
use crate::fault::{Fault, Result};
use crate::plan::Plan;

const REQUESTS_AT_ONCE: usize = 8;

/// Oldest first.
pub(crate) struct Jobs(Vec<Listed>);

/// One job of allot's.
pub(crate) struct Listed {
    pub(crate) details: JobDetails,
    /// Absent if it was not made by one of Slurm's commands.
    pub(crate) plan: Option<Box<Plan>>,
    /// Present if only these of its tasks were asked for.
    pub(crate) only: Option<TaskSet>,
    /// Empty until [`Jobs::add_steps`].
    pub(crate) steps: Vec<Step>,
}

impl Jobs {
    /// Unless it `wants_past`, a large array may lack the elements that have ended.
    pub(crate) async fn matching(
        client: &Client,
        filter: JobFilter,
        wants_past: bool,
    ) -> Result<Self> {
        let listed = fetch(client, DetailsQuery { filter, ..Default::default() }).await?;
        Self(listed).completed(client, wants_past).await
    }

    /// As `matching`, without the past, and with nothing of what a plain job has asked for.
    pub(crate) async fn briefly(client: &Client, filter: JobFilter) -> Result<Self> {
        fetch(client, DetailsQuery { jobs: Vec::new(), filter, brief: true }).await.map(Self)
    }

    /// Leaves out those that do not exist.
    pub(crate) async fn named(
        client: &Client,
        references: &[Reference],
        wants_past: bool,
    ) -> Result<Self> {
        let mut by_id: BTreeMap<_, Vec<_>> = BTreeMap::new();
        references.iter().for_each(|it| by_id.entry(it.job).or_default().push(it));
        let mut found = fetch_each(client, by_id.keys().copied().collect()).await?;
        let is_named = |first: &&Listed| by_id.contains_key(&first.details.job.id);
        let members = found.values().filter(is_named).flat_map(Listed::later_members).collect();
        found.extend(fetch_each(client, members).await?);
        let chosen = found.into_values().filter_map(|listed| listed.chosen_by(&by_id));
        Self(chosen.collect()).completed(client, wants_past).await
    }

    async fn completed(mut self, client: &Client, wants_past: bool) -> Result<Self> {
        let lacking = self.0.iter_mut().filter(|it| wants_past && it.details.has_more_attempts);
        let complete = async |Listed { details, only, .. }: &mut Listed| {
            let task = only.as_ref().filter(|tasks| tasks.len() == 1).and_then(TaskSet::first);
            let route = format!("/jobs/{}/attempts", details.job.id);
            let stored: Vec<Attempt> = client.list(&route, &[("task", task)]).await?;
            // The first answer agrees with the job's other details, so its word counts.
            let all = stored.into_iter().chain(std::mem::take(&mut details.attempts));
            let all = BTreeMap::from_iter(all.map(|it| ((it.task, it.attempt), it)));
            details.attempts = all.into_values().collect();
            Ok(())
        };
        for_each(lacking, complete).await?;
        Ok(self)
    }

    pub(crate) async fn add_steps(&mut self, client: &Client) -> Result<()> {
        let has_steps = |it: &&mut Listed| it.details.attempts.iter().any(|it| it.steps > 0);
        let add = async |listed: &mut Listed| {
            listed.steps =
                client.list(&format!("/jobs/{}/steps", listed.details.job.id), &()).await?;
            Ok(())
        };
        for_each(self.0.iter_mut().filter(has_steps), add).await
    }

    pub(crate) fn all(&self) -> &[Listed] {
        &self.0
    }

    pub(crate) fn elements(&self) -> impl Iterator<Item = Element<'_>> {
        self.0.iter().flat_map(Element::all_of)
    }
}

impl Listed {
    fn new(details: JobDetails) -> Self {
        let plan = details.spec.as_deref().and_then(Plan::of).map(Box::new);
        Self { details, plan, only: None, steps: Vec::new() }
    }

    pub(crate) fn spec(&self) -> &JobSpec {
        static PLAIN: LazyLock<JobSpec> = LazyLock::new(JobSpec::default);
        self.details.spec.as_deref().unwrap_or(&PLAIN)
    }

    /// A job of allot's own with several tasks is shown as one too.
    pub(crate) fn is_array(&self) -> bool {
        let JobDetails { job, indexes, .. } = &self.details;
        !self.spec().gang && (indexes.is_some() || job.tasks > 1)
    }

    pub(crate) fn indexes(&self) -> TaskSet {
        self.details.indexes.clone().unwrap_or_else(|| TaskSet::from(0..self.details.job.tasks))
    }

    /// The array and the index of a job that is one element of several nodes.
    pub(crate) fn membership(&self) -> Option<(JobId, u32)> {
        // A retry has an id outside its array.
        if !self.spec().gang || self.details.job.retry_of.is_some() {
            return None;
        }
        self.plan.as_ref()?.ids(self.details.job.id, 0).element
    }

    /// Whether it is that job, or has that element, or is an element of that array.
    pub(crate) fn has_id(&self, id: JobId) -> bool {
        let own = self.details.job.id.0;
        (own..own + self.spec().id_count()).contains(&id.0)
            || self.membership().is_some_and(|(array, _)| array == id)
    }

    fn later_members(&self) -> Vec<JobId> {
        let (id, array) =
            (self.details.job.id, self.plan.as_ref().and_then(|plan| plan.array.as_ref()));
        let is_first = self.membership().is_some_and(|(array, _)| array == id);
        let count = array.filter(|_| is_first).map_or(0, |array| array.count);
        (1..count).map(|place| JobId(id.0 + u64::from(place))).collect()
    }

    fn chosen_by(self, references: &BTreeMap<JobId, Vec<&Reference>>) -> Option<Self> {
        let (id, mut tasks) = (self.details.job.id, Vec::new());
        if let Some((array, index)) = self.membership() {
            let has_it = |it: &&Reference| it.indexes.as_ref().is_none_or(|it| it.contains(index));
            let is_chosen = references.get(&array).is_some_and(|all| all.iter().any(has_it))
                || id != array && references.contains_key(&id);
            return is_chosen.then_some(self);
        }
        let own = references.range(id..JobId(id.0 + self.spec().id_count()));
        for reference in own.flat_map(|(_, all)| all) {
            match (id.task_with(reference.job), &reference.indexes) {
                (None, None) => return Some(self),
                (Some(task), None) => tasks.push(task..task + 1),
                (None, Some(indexes)) if self.is_array() => {
                    tasks.extend(indexes.intersection(&self.indexes()).ranges())
                }
                (_, Some(_)) => {}
            }
        }
        let only = TaskSet::from_iter(tasks).intersection(&self.indexes());
        (!only.is_empty()).then_some(Self { only: Some(only), ..self })
    }
}

async fn fetch_each(client: &Client, ids: BTreeSet<JobId>) -> Result<BTreeMap<JobId, Listed>> {
    let mut found = BTreeMap::new();
    for ids in Vec::from_iter(ids).chunks(MAX_PAGE as usize) {
        let listed =
            fetch(client, DetailsQuery { jobs: ids.to_vec(), ..Default::default() }).await?;
        found.extend(listed.into_iter().map(|it| (it.details.job.id, it)));
    }
    Ok(found)
}

/// Another thread reads each page while the server writes the next.
async fn fetch(client: &Client, mut query: DetailsQuery) -> Result<Vec<Listed>> {
    #[derive(Deserialize)]
    struct Unread {
        items: Box<RawValue>,
        next: Option<String>,
    }
    let read = |items: Box<RawValue>| {
        let items: Vec<JobDetails> =
            serde_json::from_str(items.get()).map_err(Failure::Unreadable)?;
        Ok::<_, Failure>(Vec::from_iter(items.into_iter().map(Listed::new)))
    };
    let mut earlier = Vec::new();
    let last = loop {
        let Unread { items, next } = client.post("/jobs/details", &query).await?;
        query.filter.page = next;
        if query.filter.page.is_none() {
            break read(items)?;
        }
        earlier.push(tokio::task::spawn_blocking(move || read(items)));
    };
    let mut pages = Vec::new();
    for page in earlier {
        pages.push(page.await.map_err(Fault::new)??);
    }
    pages.push(last);
    let mut all = Vec::with_capacity(pages.iter().map(Vec::len).sum());
    for page in pages {
        all.extend(page);
    }
    Ok(all)
}

async fn for_each<'a>(
    jobs: impl Iterator<Item = &'a mut Listed>,
    act: impl AsyncFn(&mut Listed) -> Result<()>,
) -> Result<()> {
    stream::iter(jobs).map(|job| act(job)).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
}
