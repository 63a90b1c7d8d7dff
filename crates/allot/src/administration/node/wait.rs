//! `allot node drain --wait`

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use allot_client::Client;
use allot_model::NodeState;
use allot_model::api::Node;
use miette::{Result, miette};

use crate::terminal::{print, words};

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Listing a large cluster holds up its scheduler, so a pause is at least so many listings long.
const PAUSE_PER_LISTING: u32 = 5;
const MOST_NODES_NAMED: usize = 5;

/// Returns when one listing shows no task on any of the nodes. Those that are idle stay under
/// watch until then, since one that is resumed would be busy again by the time the last is idle.
pub(super) async fn until_idle(client: &Client, names: &[&str]) -> Result<()> {
    let (began, mut watch) = (Instant::now(), Watch::default());
    loop {
        let list = async || {
            let asked = Instant::now();
            super::list(client).await.map(|nodes| (nodes, asked.elapsed()))
        };
        let (nodes, took) = client.persist(Duration::MAX, list).await?;
        let nodes = BTreeMap::from_iter(nodes.iter().map(|node| (&*node.status.spec.name, node)));
        let mut busy = Vec::new();
        for name in names {
            busy.extend(watch.observe(name, nodes.get(name).copied())?);
        }
        if busy.is_empty() {
            return Ok(());
        }
        // Lines and listings grow rarer as time passes, so that a long wait fills no log.
        let interval = began.elapsed() / 10;
        watch.show_progress(&busy, interval);
        let pause = interval.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        tokio::time::sleep(pause.max(took * PAUSE_PER_LISTING)).await;
    }
}

/// What has been seen and said so far.
#[derive(Default)]
struct Watch<'a> {
    /// The nodes that have shown who drained them, which on a server of 0.1.0 none does.
    with_drain: BTreeSet<&'a str>,
    /// What was last said of each node that runs no task.
    idle: BTreeMap<&'a str, &'static str>,
    progress: Option<(String, Instant)>,
}

impl<'a> Watch<'a> {
    /// Gives the node back if it still has to be waited for. `node` is absent if it was removed.
    fn observe<'n>(&mut self, name: &'a str, node: Option<&'n Node>) -> Result<Option<&'n Node>> {
        let news = match node {
            None => "has been removed, and any tasks of it run again elsewhere",
            Some(node) if self.is_resumed(name, node) => {
                let help = "any other nodes go on draining; `allot audit` says who resumed it";
                return Err(miette!(help = help, "node {name} was resumed, and takes tasks again"));
            }
            Some(node) if node.status.running_tasks > 0 => {
                self.idle.remove(name);
                return Ok(Some(node));
            }
            Some(node) if node.status.state == NodeState::Down => {
                "is down, and any tasks of it run again elsewhere"
            }
            Some(_) => "runs no task",
        };
        if self.idle.insert(name, news) != Some(news) {
            print::note(format_args!("node {name} {news}"));
        }
        Ok(None)
    }

    fn is_resumed(&mut self, name: &'a str, node: &Node) -> bool {
        if node.drain.is_some() {
            self.with_drain.insert(name);
        }
        match node.status.state {
            NodeState::Up => true,
            NodeState::Draining => false,
            // The state `down` hides whether the node drains.
            NodeState::Down => node.drain.is_none() && self.with_drain.contains(name),
        }
    }

    fn show_progress(&mut self, busy: &[&Node], interval: Duration) {
        let tasks: u64 = busy.iter().map(|node| u64::from(node.status.running_tasks)).sum();
        let mut places = Vec::from_iter(busy.iter().take(MOST_NODES_NAMED).copied().map(load));
        if busy.len() > MOST_NODES_NAMED {
            let others = words::count((busy.len() - MOST_NODES_NAMED) as u64, "other node");
            places.push(format!("the rest on {others}"));
        }
        let line = format!("waiting for {}: {}", words::count(tasks, "task"), words::list(places));
        let is_due = |(last, said): &(String, Instant)| *last != line && said.elapsed() >= interval;
        if self.progress.as_ref().is_none_or(is_due) {
            print::note(&line);
            self.progress = Some((line, Instant::now()));
        }
    }
}

/// `2 on n1 (jobs 7, 9)`
fn load(Node { status, connected, drain, .. }: &Node) -> String {
    let jobs = match drain.as_ref().map_or(&[][..], |drain| &drain.jobs) {
        [] => String::new(),
        [job] => format!(" (job {job})"),
        jobs => format!(" (jobs {})", words::list(jobs)),
    };
    let silence = if *connected { "" } else { " which is not connected" };
    format!("{} on {}{jobs}{silence}", status.running_tasks, status.spec.name)
}
