//! `--first-config`

use allot_client::home::Contact;
use allot_client::{Client, Failure};
use allot_model::Config;
use allot_model::api::{ErrorCode, JobFilter, Page, Paging};
use miette::Result;
use reqwest::Method;
use serde::de::IgnoredAny;

/// Applies `config` if the cluster is new. A server that starts for the first time may find that
/// it is not: its store can be a restored backup, or be shared with other servers.
pub(super) async fn offer(server: &Contact, config: &Config) -> Result<()> {
    let client = Client::of(server.clone());
    let stored: Config = match client.get("/config").await {
        // Another server leads, so the cluster is not new.
        Err(Failure::Refused(error)) if error.code == ErrorCode::Unavailable => return Ok(()),
        answer => answer?,
    };
    if stored == Config::default() && is_unused(&client).await? {
        client.send(Method::PUT, "/config", |request| request.json(config)).await?;
    }
    Ok(())
}

/// A cluster may have run all its life under the defaults, and then they are its configuration.
async fn is_unused(client: &Client) -> Result<bool> {
    let any_job = JobFilter { all: true, limit: Some(1), ..JobFilter::default() };
    let jobs: Page<IgnoredAny> = client.query("/jobs", &any_job).await?;
    let any_node = Paging { limit: Some(1), ..Paging::default() };
    let nodes: Page<IgnoredAny> = client.query("/nodes", &any_node).await?;
    Ok(jobs.items.is_empty() && nodes.items.is_empty())
}
