//! A job that a command names by its id or by its name.

use std::str::FromStr;

use allot_client::Client;
use allot_model::api::{JobFilter, JobSummary, Page};
use allot_model::{Invalid, JobId, JobReference, printable};
use miette::{Result, miette};

use crate::terminal::print;

#[derive(Clone)]
pub(crate) struct Which(JobReference);

impl Which {
    /// A name means the newest job that has it.
    pub(crate) async fn find(self, client: &Client) -> Result<JobId> {
        let Self(JobReference(name)) = self;
        if let Ok(id) = name.parse() {
            return Ok(id);
        }
        let missing =
            miette!(help = "`allot jobs --all` lists them", "no job is named {}", printable(&name));
        let name = Some(name);
        let filter = JobFilter {
            all: true,
            newest_first: true,
            name,
            limit: Some(1),
            ..JobFilter::default()
        };
        let Page::<JobSummary> { items, next } = client.query("/jobs", &filter).await?;
        let id = items.first().ok_or(missing)?.id;
        if next.is_some() {
            print::note(format_args!("job {id} is the newest of that name"));
        }
        Ok(id)
    }

    /// For a change, which must not guess: a name means the one unfinished job that has it.
    pub(crate) async fn find_only(self, client: &Client) -> Result<JobId> {
        let Self(JobReference(name)) = self;
        if let Ok(id) = name.parse() {
            return Ok(id);
        }
        let shown = printable(&name);
        let filter = JobFilter { name: Some(name), limit: Some(2), ..JobFilter::default() };
        let Page::<JobSummary> { items, .. } = client.query("/jobs", &filter).await?;
        let found = match &items[..] {
            [only] => return Ok(only.id),
            [] => "no job that waits or runs is",
            _ => "several jobs are",
        };
        let help = match shown.split_once('_').filter(|(id, _)| id.parse::<JobId>().is_ok()) {
            Some((id, task)) => format!("for a task of an array, write `{id} --task {task}`"),
            None => "give an id from `allot jobs`".to_owned(),
        };
        Err(miette!(help = help, "{found} named {shown}"))
    }
}

impl FromStr for Which {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse().map(Self)
    }
}
