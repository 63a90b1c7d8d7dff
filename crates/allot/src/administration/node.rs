//! `allot node`

mod several;
mod wait;

use allot_client::{Client, Failure};
use allot_model::api::{NewDrain, Node, NodeChange, Paging};
use miette::Result;
use reqwest::{Method, RequestBuilder};

use self::several::Targets;
use crate::terminal::print;
use crate::terminal::values::pair;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Start no more tasks on nodes; those they have run on
    Drain {
        #[command(flatten)]
        targets: Targets,
        /// Why, for `allot nodes` and the web page to show
        #[arg(long, value_name = "TEXT", value_parser = reason)]
        reason: Option<String>,
        /// Return only when they run no task
        #[arg(long)]
        wait: bool,
    },
    /// Undo `drain`
    Resume(Targets),
    /// Forget nodes; their tasks run again elsewhere
    Remove(Targets),
    /// Change a node's partition, labels or taints, also under running work
    Set {
        /// Its name, as in `allot nodes`
        #[arg(value_parser = node_name)]
        node: String,
        #[command(flatten)]
        change: Change,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub(crate) struct Change {
    /// Move it to this partition
    #[arg(short, long)]
    partition: Option<String>,
    /// Set a label
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// Take a label off
    #[arg(long, value_name = "KEY")]
    remove_label: Vec<String>,
    /// Keep off all jobs that do not tolerate this taint
    #[arg(long)]
    taint: Vec<String>,
    /// Take a taint off
    #[arg(long, value_name = "TAINT")]
    remove_taint: Vec<String>,
}

pub(crate) async fn run(command: Command) -> Result<()> {
    let client = &Client::default();
    match command {
        Command::Drain { targets, reason, wait } => {
            drain(client, &targets, reason).await?;
            if wait {
                wait::until_idle(client, &targets.names()).await?;
            }
            Ok(())
        }
        Command::Resume(targets) => {
            let resume = async |node: &str| {
                client.send(Method::POST, &format!("/nodes/{node}/resume"), |bare| bare).await
            };
            targets.change(client, resume, "takes tasks again").await
        }
        Command::Remove(targets) => {
            let remove = async |node: &str| {
                client.send(Method::DELETE, &format!("/nodes/{node}"), |bare| bare).await
            };
            targets.change(client, remove, "is removed").await
        }
        Command::Set { node, change } => {
            let (route, change) = (format!("/nodes/{node}"), NodeChange::from(change));
            client.send(Method::PATCH, &route, |request| request.json(&change)).await?;
            print::note(format_args!("node {node} is changed"));
            Ok(())
        }
    }
}

async fn drain(client: &Client, targets: &Targets, reason: Option<String>) -> Result<()> {
    let body = reason.is_some().then_some(NewDrain { reason });
    let fill = |request: RequestBuilder| match &body {
        Some(body) => request.json(body),
        None => request,
    };
    let drain =
        async |node: &str| client.send(Method::POST, &format!("/nodes/{node}/drain"), fill).await;
    targets.change(client, drain, "is draining").await?;
    if body.is_some() {
        // A server of 0.1.0 accepts the body and ignores it, so only reading back tells.
        match list(client).await {
            Ok(nodes) if nodes.iter().any(|node| node.drain.is_some()) => {}
            Ok(_) => print::note("warning: the reason is not stored, since the server is too old"),
            Err(failure) => {
                print::note(format_args!("warning: the reason may not be stored: {failure}"));
            }
        }
    }
    Ok(())
}

async fn list(client: &Client) -> Result<Vec<Node>, Failure> {
    client.list("/nodes", &Paging::default()).await
}

impl From<Change> for NodeChange {
    fn from(change: Change) -> Self {
        let labels = change.label.into_iter().map(|(label, value)| (label, Some(value)));
        let taints = change.taint.into_iter().map(|taint| (taint, true));
        Self {
            partition: change.partition.map(Into::into),
            labels: change.remove_label.into_iter().map(|key| (key, None)).chain(labels).collect(),
            taints: change.remove_taint.into_iter().map(|key| (key, false)).chain(taints).collect(),
        }
    }
}

fn reason(text: &str) -> Result<String, String> {
    let drain = NewDrain { reason: Some(text.to_owned()) };
    drain.validate().map(|()| text.to_owned()).map_err(|invalid| invalid.message)
}

/// The name goes into a URL, where other characters would select another route.
fn node_name(text: &str) -> Result<String, &'static str> {
    let is_word = text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    if is_word && text.contains(|c| c != '.') {
        Ok(text.to_owned())
    } else {
        Err("a node's name has letters, digits, `-`, `_` and `.`")
    }
}
