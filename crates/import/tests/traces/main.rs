//! Logs and lists of nodes in each format, with the quirks of real ones.
#![cfg(test)]

mod alibaba;
mod sacct;
mod sacct_plain;
mod sls;
mod slurm_nodes;
mod swf;

use std::fmt::Debug;

use allot_import::Source;
use allot_import::trace::{self, Arrival, NodeList, Trace};
use allot_model::{NodeSpec, Time};

fn read_on(nodes: &[NodeSpec], bytes: impl AsRef<[u8]>) -> Result<Trace, String> {
    read_on_list(NodeList { nodes: nodes.to_vec(), ..NodeList::default() }, bytes)
}

fn read_on_list(list: NodeList, bytes: impl AsRef<[u8]>) -> Result<Trace, String> {
    let trace = Source::read("log", bytes.as_ref()).and_then(|source| trace::read(&source, list));
    trace.map_err(|error| error.to_string())?.ok_or_else(|| "no log".to_owned())
}

fn read_list(text: &str) -> Result<NodeList, String> {
    let list = trace::read_nodes(&Source::read("list", text.as_bytes()).unwrap());
    list.map(Option::unwrap).map_err(|error| error.to_string())
}

fn read_nodes(text: &str) -> Result<Vec<NodeSpec>, String> {
    read_list(text).map(|list| list.nodes)
}

fn nodes(count: usize, resources: &str) -> Vec<NodeSpec> {
    let node = |index| NodeSpec {
        resources: resources.parse().unwrap(),
        ..NodeSpec::bare(format!("n{index}").into())
    };
    (0..count).map(node).collect()
}

fn jobs(trace: &Trace) -> Vec<String> {
    let words = |Arrival { name, at, user, runtimes, spec, .. }: &Arrival| {
        let queue = spec.queue.as_ref().map(|queue| format!(" in {queue}")).unwrap_or_default();
        let tasks = Vec::from_iter(spec.demands().map(|(tasks, each)| format!("{tasks} x {each}")));
        let (gang, tasks) = (if spec.gang { "gang of " } else { "" }, tasks.join(" + "));
        let runtimes = Vec::from_iter(runtimes.iter().map(ToString::to_string)).join(" ");
        let limit = spec.time_limit.map(|limit| format!(", limit {limit}")).unwrap_or_default();
        format!(
            "{name} at {} by {user}{queue}: {gang}{tasks} for {runtimes}{limit}",
            *at - Time::ZERO
        )
    };
    trace.jobs.iter().map(words).collect()
}

fn skipped(trace: &Trace) -> Vec<(&'static str, u64, usize)> {
    trace.skipped.iter().map(|it| (it.reason, it.rows, it.first_line)).collect()
}

#[track_caller]
fn refuses(result: Result<impl Debug, String>, expected: &str) {
    let error = result.unwrap_err();
    assert!(error.starts_with(expected), "{error}");
}

/// The same table as editors and spreadsheets save it. No cell holds `separator`.
fn saved_forms(table: &str, separator: char) -> Vec<String> {
    let each_cell = |between: &str, cell: fn(&str) -> String| {
        let line =
            |line: &str| Vec::from_iter(line.split(separator).map(cell)).join(between) + "\n";
        table.lines().map(line).collect::<String>()
    };
    let (header, rows) = table.split_once('\n').unwrap();
    vec![
        format!("\u{feff}{}", table.replace('\n', "\r\n")),
        table.replace('\n', "\r"),
        format!(
            "{table}Total{}\n",
            format!("{separator}9").repeat(header.matches(separator).count())
        ),
        format!("Our jobs, March\n\n{}\n  \n{rows}{separator}{separator}\n", header.to_uppercase()),
        format!("```\n{table}# and again\n{header}\n```"),
        table.replace('\n', &format!("{separator}\n")),
        each_cell("\t", str::to_owned),
        each_cell(";", |cell| format!(" {cell} ")),
        each_cell(",", |cell| format!("\"{cell}\"")),
    ]
}

#[test]
fn a_scenario_is_no_log_whatever_words_it_holds() {
    for scenario in [
        "# From sacct -o JobID,User,Submit,NCPUS\nnodes: []",
        "# name,cpu_milli,memory_mib,gpu\nnodes: []",
        "users: [{name: u, groups: [a, user, group, account, b]}]",
        r#"{"nodes": [{"labels": {"rack": "r", "node": "n"}, "resources": {}}]}"#,
        r#"{"jobs": [{"tags": {"am.type": "a|b|c|d|e"}}]}"#,
    ] {
        refuses(read_on(&[], scenario), "no log");
    }
}
