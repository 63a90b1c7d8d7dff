//! The options by which `squeue`, `sacct` and `scancel` choose jobs.

use allot_client::Client;
use allot_model::api::{Identity, JobFilter};
use nix::unistd::{Uid, User};

use super::{Element, Reference, State};
use crate::fault::{Fault, Result};
use crate::site::Site;
use crate::syntax::{Given, Options, hosts};

/// `jobname` is one name, whatever commas it holds.
const LISTS: [&str; 8] =
    ["user", "name", "jobname", "account", "partition", "qos", "wckey", "nodelist"];

/// An empty list lets all through.
pub(crate) struct Choice<'a> {
    site: &'a Site,
    pub(crate) users: Vec<String>,
    pub(crate) states: Option<Vec<State>>,
    names: Vec<&'a str>,
    accounts: Vec<&'a str>,
    partitions: Vec<&'a str>,
    qos: Vec<&'a str>,
    wckeys: Vec<&'a str>,
    nodes: Vec<String>,
}

impl<'a> Choice<'a> {
    pub(crate) async fn read(
        options: &'a Options,
        site: &'a Site,
        client: &Client,
    ) -> Result<Self> {
        options.read("clusters", |list| site.check_clusters(list))?;
        // An empty value, as from `-n "$UNSET"`, must not come to mean every job.
        let is_blank = |it: &&Given| LISTS.contains(&it.name) && options.list(it.name).is_empty();
        if let Some(given) = options.all().into_iter().find(is_blank) {
            return Err(given.remark("is empty").into());
        }
        let mut users = Vec::from_iter(options.list("user").into_iter().map(user_name));
        if options.has("me") {
            users = vec![identity(client).await?.user.to_string()];
        }
        let states = options.list("states").into_iter().map(State::read);
        let states = states.collect::<std::result::Result<Vec<_>, _>>().map_err(Fault::new)?;
        let nodes = options.read("nodelist", hosts::expand)?.unwrap_or_default();
        Ok(Self {
            site,
            users,
            states: options.has("states").then(|| states.concat()),
            names: options.list("name").into_iter().chain(options.text("jobname")).collect(),
            accounts: options.list("account"),
            partitions: options.list("partition"),
            qos: options.list("qos"),
            wckeys: options.list("wckey"),
            nodes,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        let lists = [&self.names, &self.accounts, &self.partitions, &self.qos, &self.wckeys];
        self.users.is_empty()
            && self.states.is_none()
            && self.nodes.is_empty()
            && lists.iter().all(|it| it.is_empty())
    }

    /// Whether it looks at what jobs have asked for.
    pub(crate) fn needs_specs(&self) -> bool {
        [&self.accounts, &self.qos, &self.wckeys].iter().any(|list| !list.is_empty())
    }

    /// As much of it as the server can do.
    pub(crate) fn filter(&self) -> JobFilter {
        JobFilter {
            user: only(&self.users).cloned(),
            name: only(&self.names).map(|name| (*name).to_owned()),
            partition: only(&self.partitions).map(|name| self.site.partition(name).to_owned()),
            stopping: true,
            ..JobFilter::default()
        }
    }

    pub(crate) fn takes(&self, element: &Element<'_>, state: State) -> bool {
        let (job, site) = (element.job(), self.site);
        let has = |list: &[&str], value: &str| list.is_empty() || list.contains(&value);
        (self.users.is_empty() || self.users.iter().any(|user| **user == *job.user))
            && self.states.as_ref().is_none_or(|states| states.contains(&state))
            && has(&self.names, &job.name)
            && (has(&self.accounts, &job.queue) || has(&self.accounts, element.account(site)))
            && (has(&self.partitions, &job.partition)
                || has(&self.partitions, element.partition(site)))
            && has(&self.qos, element.qos())
            && has(&self.wckeys, element.asked("wckey").unwrap_or_default())
            && (self.nodes.is_empty()
                || element.nodes().iter().any(|own| self.nodes.iter().any(|it| it == own)))
    }
}

pub(crate) fn references<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Vec<Reference>> {
    let entries = words.into_iter().flat_map(crate::syntax::values::entries);
    entries.flat_map(str::split_whitespace).map(|it| it.parse().map_err(Fault::new)).collect()
}

pub(crate) async fn identity(client: &Client) -> Result<Identity> {
    Ok(client.get("/identity").await?)
}

/// A number is a user's id on this machine.
fn user_name(written: &str) -> String {
    let by_id = written.parse().ok().and_then(|id| User::from_uid(Uid::from_raw(id)).ok()?);
    by_id.map_or(written.to_owned(), |user| user.name)
}

fn only<T>(list: &[T]) -> Option<&T> {
    list.first().filter(|_| list.len() == 1)
}
