//! `--first-config`

use allot_client::home::Contact;
use allot_client::{Client, Failure};
use allot_model::Config;
use allot_model::api::ErrorCode;
use miette::Result;
use reqwest::Method;

/// Applies `config` unless the cluster has one. A server that starts for the first time may find
/// that it has: its store can be a restored backup, or be shared with other servers.
pub(super) async fn offer(server: &Contact, config: &Config) -> Result<()> {
    let client = Client::of(server.clone());
    let stored: Config = match client.get("/config").await {
        // Another server leads, so the cluster is not new.
        Err(Failure::Refused(error)) if error.code == ErrorCode::Unavailable => return Ok(()),
        answer => answer?,
    };
    if stored == Config::default() {
        client.send(Method::PUT, "/config", |request| request.json(config)).await?;
    }
    Ok(())
}
