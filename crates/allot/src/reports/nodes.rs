//! `allot nodes`

use allot_client::Client;
use allot_model::api::{Drain, Node, Paging, WindowStatus};
use allot_model::{CPU, GPU, MEMORY, NodeState, NodeStatus};
use miette::Result;

use crate::administration::window;
use crate::terminal::print::{self, Format, Table};
use crate::terminal::words;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Only this partition
    #[arg(short, long)]
    partition: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(Arguments { partition, format }: Arguments) -> Result<()> {
    let client = Client::default();
    let mut nodes: Vec<Node> = client.list("/nodes", &Paging::default()).await?;
    if nodes.is_empty() && !format.json {
        print::note("no node has joined; start `allot agent` on a machine");
    }
    if let Some(partition) = partition {
        nodes.retain(|node| *node.status.spec.partition == *partition);
        if nodes.is_empty() && !format.json {
            print::note(format_args!("no node is in a partition named {partition}"));
        }
    }
    if format.json {
        return print::json(&nodes);
    }
    print::line(table(&nodes, &window::list(&client, false).await?))
}

fn table(nodes: &[Node], windows: &[WindowStatus]) -> Table {
    let mut table = Table::new(&[
        "NODE",
        "PARTITION",
        "STATE",
        ">CPU",
        ">MEMORY",
        ">GPU",
        ">SLOTS",
        "VERSION",
        "LABELS",
        "NOTES",
    ]);
    for node in nodes {
        let NodeStatus { spec, state, ready_slots, running_tasks, .. } = &node.status;
        let next = windows.iter().map(|status| &status.window).find(|window| window.keeps(spec));
        let next = next.map(|next| format!("window {} {}", next.name, window::phase(next)));
        table.row(&[
            &spec.name,
            &spec.partition,
            &words::name(state),
            &words::or_dash(load(&node.status, CPU)),
            &words::or_dash(load(&node.status, MEMORY)),
            &words::or_dash(load(&node.status, GPU)),
            &format_args!("{running_tasks}/{ready_slots}"),
            &words::or_dash(node.version.as_ref()),
            &words::list(spec.labels.iter().map(|(label, value)| format!("{label}={value}"))),
            &words::list(notes(node).into_iter().chain(next)),
        ]);
    }
    table
}

/// `used/total`
fn load(node: &NodeStatus, resource: &str) -> Option<String> {
    let total = node.spec.resources.get(resource).filter(|total| *total > 0)?;
    let used = node.used.get(resource).unwrap_or(0);
    Some(format!("{}/{}", words::amount(resource, used), words::amount(resource, total)))
}

fn notes(node: &Node) -> Vec<String> {
    let Node { status, connected, problems, drain, .. } = node;
    let mut notes = Vec::from_iter(drain.as_ref().map(drain_note));
    notes.extend_from_slice(problems);
    let idle = node.gpus.iter().filter(|gpu| gpu.held > 0 && gpu.busy_percent == Some(0));
    match idle.count() as u64 {
        0 => {}
        count => notes.push(format!("{} held and idle", words::count(count, "GPU"))),
    }
    notes.extend(words::unenforced(&node.unenforced));
    notes.extend_from_slice(&node.notes);
    let is_down = status.state == NodeState::Down;
    if !connected && !is_down {
        notes.push("not connected".to_owned());
    }
    if let Some(slots) = status.spec.slots.filter(|slots| status.ready_slots < *slots && !is_down) {
        notes.push(format!("{} of {slots} slots ready", status.ready_slots));
    }
    let others =
        status.spec.resources.iter().filter(|(name, _)| ![CPU, MEMORY, GPU].contains(name));
    notes.extend(others.filter_map(|(name, _)| Some(format!("{name} {}", load(status, name)?))));
    notes.extend(node.other_schedulers.as_ref().map(words::other_use));
    notes.extend(status.spec.taints.iter().map(|taint| format!("taint {taint}")));
    notes.extend(status.claimed_for.iter().map(|job| format!("claimed for job {job}")));
    notes.extend(status.reserved_for.map(|job| format!("reserved for job {job}")));
    notes
}

fn drain_note(Drain { user, time, reason, .. }: &Drain) -> String {
    let note = format!("drained by {user} {}", words::ago(*time));
    match reason {
        Some(reason) => format!("{note}: {reason}"),
        None => note,
    }
}
