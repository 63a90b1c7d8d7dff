//! `allot config apply --dry-run`

use std::collections::{BTreeMap, BTreeSet};

use allot_client::Client;
use allot_model::{
    Budget, Config, ConfigDryRun, DEFAULT, EvictionReason, QueueChange, QueueConfig, QueueStatus,
};
use miette::Result;

use crate::terminal::print::{self, Format};
use crate::terminal::{budgets, moment, words};

pub(super) async fn run(client: &Client, config: &Config, format: &Format) -> Result<()> {
    let current: Config = client.get("/config").await?;
    let changes: ConfigDryRun = client.post("/config/dry-run", config).await?;
    format.print(&changes, || {
        match [budget_changes(&current, config), describe(&changes)].concat() {
            _ if current == *config => {
                print::text("This is the configuration that the server has.")
            }
            lines if lines.is_empty() => {
                print::text("No share would change, and no job be affected.")
            }
            lines => lines.iter().try_for_each(print::text),
        }
    })
}

fn describe(changes: &ConfigDryRun) -> Vec<String> {
    let mut lines: Vec<_> = changes.queues.iter().filter_map(describe_queue).collect();
    lines.extend(spent_budgets(&changes.queues));
    let mut evictions = BTreeMap::new();
    for eviction in &changes.evictions {
        *evictions.entry((eviction.job, eviction.reason)).or_insert(0u32) += 1;
    }
    lines.extend(evictions.into_iter().map(|((job, reason), tasks)| {
        let (tasks, right) = (words::count(tasks, "task"), words::right(reason));
        match reason {
            EvictionReason::Window => format!("job {job} would lose {tasks} to a window"),
            _ => format!("job {job} would lose {tasks} to a job that claims room {right}"),
        }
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
            let mut changed = pairs.filter(|(old, new)| old != new).peekable();
            // A queue that differs only in its budget gives nothing here, since a budget has a line
            // of its own.
            changed.peek()?;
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
        ("state", words::closure(queue).unwrap_or("open").to_owned()),
        ("weight", queue.weight.to_string()),
        ("guaranteed", words::amounts(queue.guaranteed.iter())),
        ("max", words::amounts(queue.max.iter())),
    ]
}

fn budget_changes(before: &Config, after: &Config) -> Vec<String> {
    let [before, after] = [before, after].map(|config| {
        let mut found = BTreeMap::new();
        add_budgets("root", &config.root, &mut found);
        config.queues.iter().for_each(|queue| add_budgets(&queue.name, queue, &mut found));
        found
    });
    let keys = BTreeSet::from_iter(before.keys().chain(after.keys()));
    let changed = keys.into_iter().filter(|key| before.get(*key) != after.get(*key));
    let line = |key @ (path, whose): &(String, String)| {
        let terms =
            |all: &BTreeMap<_, Budget>| words::or_dash(all.get(key).copied().map(budgets::terms));
        format!("queue {path}: {whose} {} -> {}", terms(&before), terms(&after))
    };
    changed.map(line).collect()
}

/// Collects the budgets, keyed by the queue's path and by the words that say whose each is.
fn add_budgets(path: &str, queue: &QueueConfig, found: &mut BTreeMap<(String, String), Budget>) {
    let own = [("budget".to_owned(), queue.budget), ("user_budget".to_owned(), queue.user_budget)];
    let named = queue.limits.iter().map(|(party, it)| (format!("budget of {party}"), it.budget));
    for (whose, budget) in own.into_iter().chain(named) {
        if let Some(budget) = budget {
            found.insert((path.to_owned(), whose), budget);
        }
    }
    if let Some(template) = &queue.template {
        add_budgets(&format!("{path}.*"), template, found);
    }
    for child in &queue.queues {
        add_budgets(&format!("{path}.{}", child.name), child, found);
    }
}

/// A new budget counts what has been used in its period so far, and so may stop a queue at once.
fn spent_budgets(changes: &[QueueChange]) -> BTreeSet<String> {
    let line = |QueueChange { before, after }: &QueueChange| {
        let QueueStatus { name, budget, .. } = after.as_ref()?;
        let is_new = before.as_ref().is_none_or(|before| before.budget != *budget);
        let budget = budget.as_ref().filter(|_| is_new)?;
        let is_spent =
            [budget.cpu_hours, budget.gpu_hours].iter().flatten().any(|it| it.left <= 0.0);
        let renews = moment::show(budget.renews);
        is_spent.then(|| format!("queue {name} has spent its new budget already, until {renews}"))
    };
    changes.iter().filter_map(line).collect()
}
