//! One change to several nodes, made so that the user always knows which of them it reached.

use std::collections::BTreeSet;

use allot_client::{Client, Failure};
use allot_model::nearest;
use miette::{Report, Result, miette};
use reqwest::Response;

use crate::terminal::{print, words};

#[derive(clap::Args)]
pub(crate) struct Targets {
    /// Their names, as in `allot nodes`
    #[arg(required = true, value_name = "NODE", value_parser = super::node_name)]
    nodes: Vec<String>,
}

impl Targets {
    /// Each once, in the order given.
    pub(super) fn names(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        self.nodes.iter().map(String::as_str).filter(|name| seen.insert(*name)).collect()
    }

    /// Sends `request` for each node, and tells the user its `outcome`. Stops at the first failure.
    pub(super) async fn change(
        &self,
        client: &Client,
        request: impl AsyncFn(&str) -> Result<Response, Failure>,
        outcome: &str,
    ) -> Result<()> {
        let names = self.names();
        if names.len() > 1 {
            check_known(client, &names).await?;
        }
        for (index, name) in names.iter().enumerate() {
            let left = &names[index + 1..];
            match request(name).await {
                Ok(_) => print::note(format_args!("node {name} {outcome}")),
                Err(failure) if names.len() == 1 => return Err(failure.into()),
                Err(failure) => return Err(Report::new(failure).wrap_err(stopped_at(name, left))),
            }
        }
        Ok(())
    }
}

/// The server takes one node a request, so a misspelt name must be found before the first is sent.
async fn check_known(client: &Client, names: &[&str]) -> Result<()> {
    let nodes = super::list(client).await?;
    let known = BTreeSet::from_iter(nodes.iter().map(|node| &*node.status.spec.name));
    let unknown = Vec::from_iter(names.iter().filter(|name| !known.contains(**name)));
    let Some(first) = unknown.first() else { return Ok(()) };
    let help = match nearest(first, known) {
        Some(meant) => format!("did you mean `{meant}` for `{first}`?"),
        None => "`allot nodes` lists them".to_owned(),
    };
    let unknown = Vec::from_iter(unknown.iter().map(|name| format!("`{name}`"))).join(" or ");
    Err(miette!(help = help, "there is no node {unknown}, so no node was changed"))
}

fn stopped_at(name: &str, left: &[&str]) -> String {
    if left.is_empty() {
        format!("failed at node {name}")
    } else {
        format!("failed at node {name}, and did not try {}", words::list(left))
    }
}
