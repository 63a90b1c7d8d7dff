//! `sinfo`

use std::collections::BTreeMap;

use allot_model::{CPU, MEMORY, Span};

use crate::fault::{Fault, Result};
use crate::request::Caller;
use crate::site::Site;
use crate::syntax::Standing::{Honoured, Refused};
use crate::syntax::{Grammar, Options, hosts};
use crate::view::cluster::{Cluster, Condition, Machine, Partition};
use crate::view::table::{self, Field, Table};
use crate::view::words::{self, NULL};

pub(super) const GRAMMAR: Grammar = Grammar {
    command: "sinfo",
    lists: &[
        (
            Honoured,
            "a,all M,clusters|cluster= d,dead e,exact o,format= O,Format= hide i,iterate= \
             R,list-reasons local l,long noconvert N,Node n,nodes= h,noheader p,partition= \
             r,responding T,reservation S,sort= t,states= s,summarize v,verbose",
        ),
        (Refused, "federation json yaml"),
    ],
    variables: "SINFO_FORMAT=format SINFO_PARTITION=partition SINFO_SORT=sort",
};

/// These add up over a line's nodes.
const SUMS: [&str; 5] = ["NODES", "NODELIST", "CPUS(A/I/O/T)", "NODES(A/I)", "NODES(A/I/O/T)"];
/// Nodes that differ in these share a line, which shows the least and a `+`, unless `--exact`.
const SIZES: [&str; 5] = ["CPUS", "MEMORY", "S:C:T", "CORES", "FREE_MEM"];
/// A user may ask for these, and no node of allot's is ever in one.
const NEVER: &str = "comp completing fail failing future futr maint npc perfctrs planned \
    power_down powered_down powering_down power_up powering_up reboot resv reserved unk unknown";

/// Some of a partition's nodes.
type Line<'a> = Partition<'a>;

pub(super) async fn run(caller: Caller, options: Options, operands: Vec<String>) -> Result<u8> {
    super::refuse_operands(&operands)?;
    options.read("clusters", |list| caller.site.check_clusters(list))?;
    if options.has("reservation") {
        return crate::say::line("No reservations in the system").map(|()| 0);
    }
    let show = async || show(&Cluster::load(&caller.client).await?, &options, &caller.site);
    super::iterate(&options, show).await
}

fn show(cluster: &Cluster, options: &Options, site: &Site) -> Result<String> {
    let is_long = options.has("long");
    let (usual, order) =
        match (options.has("summarize"), options.has("Node"), options.has("list-reasons")) {
            (true, ..) => ("%#P %.5a %.10l %.16F %N", ""),
            (_, true, _) if is_long => {
                ("%#N %.6D %#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E", "N")
            }
            (_, true, _) => ("%#N %.6D %#P %6t", "N"),
            (.., true) if is_long => ("%20E %12U %19H %6t %N", ""),
            (.., true) => ("%20E %9u %19H %N", ""),
            _ if is_long => ("%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N", ""),
            _ => ("%#P %.5a %.10l %.6D %.6t %N", ""),
        };
    let (fields, mut lines) = (fields(), BTreeMap::<_, (usize, Line<'_>)>::new());
    let usual = if options.has("Node") { usual.replace("%#P", "%.#P") } else { usual.to_owned() };
    let table = Table::chosen(&fields, options, &usual);
    let (takes, named) = (node_filter(options)?, options.list("partition"));
    let is_exact = options.has("exact");
    let is_key =
        |it: &&Field<_>| !SUMS.contains(&it.title()) && (is_exact || !SIZES.contains(&it.title()));
    let narrows =
        ["nodes", "states", "dead", "list-reasons", "Node"].iter().any(|it| options.has(it));

    for partition in cluster.partitions(site) {
        if !named.is_empty() && !named.contains(&partition.name) {
            continue;
        }
        let mut machines =
            Vec::from_iter(partition.machines.iter().copied().filter(|it| takes(it)));
        machines.sort_by_key(|machine| std::cmp::Reverse(machine.condition()));
        let mut each = Vec::from_iter(machines.into_iter().map(|machine| vec![machine]));
        if each.is_empty() && (!narrows || options.has("states") && !options.has("Node")) {
            each.push(Vec::new());
        }
        let bare = partition.with(Vec::new());
        for line in each.into_iter().map(|machines| bare.with(machines)) {
            let mut key =
                Vec::from_iter(table.fields().filter(is_key).map(|it| it.value(&line, site)));
            if options.has("Node") {
                key.extend([line.name.to_owned(), line.node_list()]);
            }
            let place = lines.len();
            let (_, known) = lines.entry(key).or_insert_with(|| (place, bare.clone()));
            known.machines.extend(line.machines);
        }
    }
    let mut lines = Vec::from_iter(lines.into_values());
    lines.sort_by_key(|(place, _)| *place);
    let mut lines = Vec::from_iter(lines.into_iter().map(|(_, line)| line.in_order()));
    let compare = |letter, one: &Line<'_>, other: &Line<'_>| {
        let [one, other] = [one, other].map(|line| line.machines.first());
        match letter {
            'N' | 'n' => Some(
                one.map(|it| hosts::sort_key(it.name()))
                    .cmp(&other.map(|it| hosts::sort_key(it.name()))),
            ),
            't' | 'T' => Some(one.map(|it| it.condition()).cmp(&other.map(|it| it.condition()))),
            _ => None,
        }
    };
    table::sort(&mut lines, options.text("sort").unwrap_or(order), (&fields, site), compare)
        .map_err(Fault::new)?;
    Ok(table.render(&lines, site, !options.has("noheader")))
}

fn node_filter(options: &Options) -> Result<impl Fn(&Machine) -> bool> {
    let names = options.read("nodes", hosts::expand)?;
    let states = Vec::from_iter(options.list("states").into_iter().map(str::to_lowercase));
    let is_known = |word: &&String| {
        let is_of = |it: &Condition| is_named(*it, word);
        ["all", "no_respond"].contains(&word.as_str())
            || Condition::ALL.iter().any(is_of)
            || NEVER.split_whitespace().any(|it| it == *word)
    };
    if let Some(word) = states.iter().find(|word| !is_known(word)) {
        return Err(Fault::new(format_args!("invalid node state specified: {word}")));
    }
    Ok(move |machine: &Machine| {
        let is_in = |word: &String| {
            word == "all"
                || is_named(machine.condition(), word)
                || word == "no_respond" && !machine.0.connected
        };
        names.as_ref().is_none_or(|names| names.iter().any(|name| name == machine.name()))
            && (states.is_empty() || states.iter().any(is_in))
            && !options.has(if machine.0.connected { "dead" } else { "responding" })
            && (!options.has("list-reasons") || machine.reason().is_some())
    })
}

fn is_named(condition: Condition, word: &str) -> bool {
    [condition.long(), condition.short()].contains(&word)
        || word == "drain" && condition == Condition::Draining
}

#[rustfmt::skip]
fn fields<'a>() -> Vec<Field<Line<'a>>> {
    let field = Field::<Line<'a>>::new;
    vec![
        field("P partition", "PARTITION", |it, _| format!("{}{}", it.name, if it.is_default { "*" } else { "" })),
        field("R partitionname", "PARTITION", |it, _| it.name.into()),
        field("V cluster", "CLUSTER", |_, site| site.cluster().into()),
        field("l time", "TIMELIMIT", |it, _| limit(it.max_time(), "infinite")),
        field("L defaulttime", "DEFAULTTIME", |it, _| limit(it.default_time(), "n/a")),
        field("D nodes", "NODES", |it, _| it.machines.len().to_string()),
        field("N nodelist", "NODELIST", |it, _| it.node_list()),
        field("n nodehost", "HOSTNAMES", |it, _| first(it, |node| node.name().into())),
        field("o nodeaddr", "NODE_ADDR", |it, _| first(it, |node| node.name().into())),
        field("t statecompact", "STATE", |it, _| first(it, |node| node.condition().short().to_owned() + node.mark())),
        field("T statelong statecomplete", "STATE", |it, _| first(it, |node| node.condition().long().to_owned() + node.mark())),
        field("A nodeai", "NODES(A/I)", |it, _| joined(&node_counts(it)[..2])),
        field("F nodeaiot", "NODES(A/I/O/T)", |it, _| joined(&node_counts(it))),
        field("C cpusstate", "CPUS(A/I/O/T)", |it, _| joined(&cpu_counts(it))),
        field("c cpus", "CPUS", |it, _| least(it, |node| node.has(CPU))),
        field("Y cores", "CORES", |it, _| least(it, |node| node.has(CPU))),
        field("z socketcorethread", "S:C:T", |it, _| format!("1:{}:1", least(it, |node| node.has(CPU)))),
        field("m memory", "MEMORY", |it, _| least(it, |node| node.has(MEMORY) >> 20)),
        field("allocmem", "ALLOCMEM", |it, _| least(it, |node| node.uses(MEMORY) >> 20)),
        field("e freemem", "FREE_MEM", |it, _| least(it, |node| (node.has(MEMORY) - node.uses(MEMORY)) >> 20)),
        field("G gres", "GRES", |it, site| or_null(it, |node| node.generic_resources(site, Machine::has))),
        field("gresused", "GRES_USED", |it, site| or_null(it, |node| node.generic_resources(site, Machine::uses))),
        field("f features", "AVAIL_FEATURES", |it, site| or_null(it, |node| node.features(site))),
        field("b features_act", "ACTIVE_FEATURES", |it, site| or_null(it, |node| node.features(site))),
        field("v version", "VERSION", |it, _| or_null(it, |node| node.0.version.clone())),
        field("E reason", "REASON", |it, _| first(it, |node| node.reason().unwrap_or("none").into())),
        field("H timestamp", "TIMESTAMP", |it, _| first(it, |node| words::moment(node.0.drain.as_ref().map(|it| it.time), "Unknown"))),
        field("u user", "USER", |it, _| first(it, |node| node.0.drain.as_ref().map_or("Unknown", |it| &it.user).into())),
        field("U userlong", "USER", |it, _| first(it, |node| {
            node.0.drain.as_ref().map_or("Unknown".into(), |it| format!("{}({})", it.user, words::account(&it.user).uid))
        })),
        // allot has no such settings, and each has what Slurm shows where it is not set.
        field("a available", "AVAIL", |_, _| "up".into()),
        field("s size", "JOB_SIZE", |_, _| "1-infinite".into()),
        field("r root", "ROOT", |_, _| "no".into()),
        field("h oversubscribe", "OVERSUBSCRIBE", |_, _| "NO".into()),
        field("g groups", "GROUPS", |_, _| "all".into()),
        field("S allocnodes", "ALLOCNODES", |_, _| "all".into()),
        field("B maxcpuspernode", "MAX_CPUS_PER_NODE", |_, _| words::UNLIMITED.into()),
        field("M preemptmode", "PREEMPT_MODE", |_, _| "REQUEUE".into()),
        field("p prioritytier", "PRIO_TIER", |_, _| "1".into()),
        field("I priorityjobfactor", "PRIO_JOB_FACTOR", |_, _| "1".into()),
        field("d disk", "TMP_DISK", |_, _| "0".into()),
        field("w weight", "WEIGHT", |_, _| "1".into()),
        field("X sockets", "SOCKETS", |_, _| "1".into()),
        field("Z threads", "THREADS", |_, _| "1".into()),
        field("O cpusload", "CPU_LOAD", |_, _| "N/A".into()),
    ]
}

fn limit(span: Option<Span>, otherwise: &str) -> String {
    span.map_or(otherwise.into(), words::short_span)
}

/// All of a line's nodes have the same.
fn first(line: &Line<'_>, value: impl Fn(&Machine) -> String) -> String {
    line.machines.first().map_or("n/a".into(), |machine| value(machine))
}

fn or_null(line: &Line<'_>, value: impl Fn(&Machine) -> Option<String>) -> String {
    line.machines.first().and_then(|machine| value(machine)).unwrap_or(NULL.into())
}

fn least(line: &Line<'_>, value: fn(&Machine) -> u64) -> String {
    let values = || line.machines.iter().map(|machine| value(machine));
    format!(
        "{}{}",
        values().min().unwrap_or(0),
        if values().min() == values().max() { "" } else { "+" }
    )
}

/// Allocated, idle, other and all.
fn node_counts(line: &Line<'_>) -> [u64; 4] {
    counts(line, |machine| (machine.0.status.running_tasks.min(1).into(), 1))
}

fn cpu_counts(line: &Line<'_>) -> [u64; 4] {
    counts(line, |machine| (machine.uses(CPU), machine.has(CPU)))
}

fn counts(line: &Line<'_>, used_and_all: fn(&Machine) -> (u64, u64)) -> [u64; 4] {
    let mut sums = [0; 4];
    for machine in &line.machines {
        let (used, all) = used_and_all(machine);
        sums[0] += used;
        sums[if machine.condition().takes_work() { 1 } else { 2 }] += all - used;
        sums[3] += all;
    }
    sums
}

fn joined(counts: &[u64]) -> String {
    Vec::from_iter(counts.iter().map(u64::to_string)).join("/")
}
