//! `allot config apply --dry-run`

use std::collections::BTreeMap;

use allot_client::Client;
use allot_model::{Config, ConfigDryRun, DEFAULT, QueueChange, QueueStatus};
use miette::Result;

use crate::print::{self, Format};
use crate::words;

pub(super) async fn run(client: &Client, config: &Config, format: &Format) -> Result<()> {
    let current: Config = client.get("/config").await?;
    let changes: ConfigDryRun = client.post("/config/dry-run", config).await?;
    format.print(&changes, || match describe(&changes) {
        _ if current == *config => print::text("This is the configuration that the server has."),
        lines if lines.is_empty() => print::text("No share would change, and no job be affected."),
        lines => lines.iter().try_for_each(print::text),
    })
}

fn describe(changes: &ConfigDryRun) -> Vec<String> {
    let mut lines: Vec<_> = changes.queues.iter().filter_map(describe_queue).collect();
    let mut evictions = BTreeMap::new();
    for eviction in &changes.evictions {
        *evictions.entry((eviction.job, eviction.reason)).or_insert(0u32) += 1;
    }
    lines.extend(evictions.into_iter().map(|((job, reason), tasks)| {
        let (tasks, right) = (words::count(tasks, "task"), words::right(reason));
        format!("job {job} would lose {tasks} to a job that claims room {right}")
    }));
    lines.extend(changes.starts.iter().map(|start| {
        format!("job {} would start {}", start.job, words::count(start.tasks, "task"))
    }));
    let stranded = changes.stranded.iter();
    lines.extend(stranded.map(|job| format!("job {} could never start: {}", job.job, job.message)));
    lines
}

fn describe_queue(QueueChange { before, after }: &QueueChange) -> Option<String> {
    let queue = after.as_ref().or(before.as_ref())?;
    let what = match (before, after) {
        (_, None) => "would be removed".to_owned(),
        (None, Some(_)) => "would be added".to_owned(),
        (Some(before), Some(after)) => {
            let pairs = shares(before).into_iter().zip(shares(after));
            let changed = pairs.filter(|(old, new)| old != new);
            words::list(changed.map(|((key, old), (_, new))| format!("{key} {old} -> {new}")))
        }
    };
    Some(match &*queue.partition {
        DEFAULT => format!("queue {}: {what}", queue.name),
        partition => format!("queue {} in {partition}: {what}", queue.name),
    })
}

fn shares(queue: &QueueStatus) -> [(&'static str, String); 4] {
    [
        ("state", if queue.draining { "draining" } else { "open" }.to_owned()),
        ("weight", queue.weight.to_string()),
        ("guaranteed", words::amounts(queue.guaranteed.iter())),
        ("max", words::amounts(queue.max.iter())),
    ]
}
