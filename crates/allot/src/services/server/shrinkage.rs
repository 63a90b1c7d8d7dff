//! Says so when `allot up` brings its node back smaller, as when `--resources` was forgotten.

use std::time::Duration;

use allot_client::Client;
use allot_model::api::{Node, Paging};
use allot_model::{MEMORY, Resources};

use crate::terminal::{print, words};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// What a kernel keeps for itself differs a little from one boot to the next.
const MEMORY_SLACK_PERCENT: u64 = 2;

/// Empty if they cannot be listed.
pub(super) async fn nodes(client: &Client) -> Vec<Node> {
    client.list("/nodes", &Paging::default()).await.unwrap_or_default()
}

/// Returns once the node of this `name` has joined. `before` must be listed before its agent
/// starts.
pub(super) async fn report(client: &Client, name: &str, before: Vec<Node>) {
    let own = |all: Vec<Node>| all.into_iter().find(|node| *node.status.spec.name == *name);
    let Some(before) = own(before) else { return };
    let now = loop {
        match own(nodes(client).await).filter(|node| node.connected) {
            Some(node) => break node,
            None => tokio::time::sleep(LOOK_INTERVAL).await,
        }
    };
    let losses = losses(&before.status.spec.resources, &now.status.spec.resources);
    if !losses.is_empty() {
        print::note(format_args!(
            "warning: node {name} has less than last time ({}), so some jobs may wait for ever; \
             --resources sets what it has",
            words::list(losses)
        ));
    }
}

fn losses(before: &Resources, now: &Resources) -> Vec<String> {
    let loss = |(resource, had): (&str, u64)| {
        let has = now.get(resource).unwrap_or(0);
        let slack = if resource == MEMORY { had / 100 * MEMORY_SLACK_PERCENT } else { 0 };
        let [has_text, had_text] = [has, had].map(|amount| words::amount(resource, amount));
        (has + slack < had).then(|| format!("{resource}: {has_text} of {had_text}"))
    };
    before.iter().filter_map(loss).collect()
}
