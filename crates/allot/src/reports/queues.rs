//! `allot queues`

mod bar;
pub(crate) mod users;

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, IsTerminal};

use allot_client::{Client, Failure};
use allot_model::api::{Overview, Paging, PartitionStatus};
use allot_model::{DEFAULT, QueueStatus, Resources};
use miette::Result;

use crate::terminal::print::{self, Format, Table};
use crate::terminal::{budgets, words};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Only this partition
    #[arg(short, long)]
    partition: Option<String>,
    /// List users' recent use and budgets, in the queues that keep them
    #[arg(long)]
    users: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(Arguments { partition, users, format }: Arguments) -> Result<()> {
    let client = Client::default();
    if users {
        return users::run(&client, partition.as_deref(), &format).await;
    }
    let mut queues = list(&client).await?;
    queues.retain(|queue| partition.as_deref().is_none_or(|wanted| *queue.partition == *wanted));
    if format.json {
        return print::json(&queues);
    }
    if let Some(partition) = partition.filter(|_| queues.is_empty()) {
        print::note(format_args!("no queue is in a partition named {partition}"));
    }
    let overview: Overview = client.get("/overview").await?;
    print::line(table(&queues, &overview.partitions))?;
    if io::stdout().is_terminal() {
        print::aside(format_args!("\n{}", bar::LEGEND));
    }
    Ok(())
}

/// Each partition's tree in turn.
pub(crate) async fn list(client: &Client) -> Result<Vec<QueueStatus>, Failure> {
    let mut queues: Vec<QueueStatus> = client.list("/queues", &Paging::default()).await?;
    queues.sort_by_key(|queue| (*queue.partition != *DEFAULT, queue.partition.clone()));
    Ok(queues)
}

pub(crate) fn table(queues: &[QueueStatus], partitions: &[PartitionStatus]) -> Table {
    let mut headings = vec![
        "QUEUE",
        "PARTITION",
        "SHARE",
        ">RUNNING",
        ">WAITING",
        "USED",
        "GUARANTEED",
        "MAX",
        ">WEIGHT",
        ">RECENT",
    ];
    let has_budgets = queues.iter().any(|queue| queue.budget.is_some());
    if has_budgets {
        headings.push("BUDGET LEFT");
    }
    let mut table = Table::new(&headings);
    let nothing = Resources::default();
    for queues in queues.chunk_by(|one, next| one.partition == next.partition) {
        let partition = partitions.iter().find(|partition| partition.name == queues[0].partition);
        let capacity = partition.map_or(&nothing, |partition| &partition.capacity);
        let branches = branches(queues.iter().map(|queue| &*queue.name));
        for (queue, branch) in queues.iter().zip(branches) {
            let closed = words::closure(queue).map(|word| format!(" ({word})")).unwrap_or_default();
            let cells: &[&dyn Display] = &[
                &format!("{branch}{}{closed}", queue.name),
                &queue.partition,
                &words::or_dash(bar::draw(queue, capacity)),
                &queue.running_tasks,
                &queue.waiting_tasks,
                &words::in_use(&queue.used),
                &words::in_use(&queue.guaranteed),
                &words::amounts(queue.max.iter()),
                &queue.weight,
                &words::percent(queue.recent_use),
                &words::or_dash(queue.budget.as_ref().map(budgets::left)),
            ];
            table.row(&cells[..headings.len()]);
        }
    }
    table
}

/// The lines that lead to each of `paths`, which has parents first.
fn branches<'a>(paths: impl DoubleEndedIterator<Item = &'a str>) -> Vec<String> {
    // Going upwards, a parent is in here once a later child of it has been seen.
    let mut continued = HashSet::new();
    let branch = |path: &'a str| {
        let mut parents: Vec<_> = path.match_indices('.').map(|(end, _)| &path[..end]).collect();
        let Some(parent) = parents.pop() else { return String::new() };
        let tip = if continued.contains(parent) { "├─ " } else { "└─ " };
        let stem = |above: &&str| if continued.contains(above) { "│  " } else { "   " };
        let branch = parents.iter().map(stem).chain([tip]).collect();
        continued.insert(parent);
        branch
    };
    let mut branches: Vec<_> = paths.rev().map(branch).collect();
    branches.reverse();
    branches
}

#[cfg(test)]
mod tests {
    #[test]
    fn draws_the_branches_of_a_tree() {
        let paths = ["a", "a.b", "a.b.c", "a.d", "a.d.e", "a.d.f", "g"];
        let expected = ["", "├─ ", "│  └─ ", "└─ ", "   ├─ ", "   └─ ", ""];
        assert_eq!(super::branches(paths.into_iter()), expected);
    }
}
