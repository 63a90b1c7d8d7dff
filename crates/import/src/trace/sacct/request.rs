//! What a job held: from its lists of trackable resources, or else from the older columns.

use std::collections::BTreeMap;

use allot_model::{CPU, MAX_AMOUNT, MEMORY, Resources, WHOLE};

use super::values;
use crate::MEBIBYTE;
use crate::trace::table::Row;

/// Some versions print the flag that marks memory as per CPU as part of the amount.
const PER_CPU_FLAG: u64 = (1 << 31) * MEBIBYTE;

const NO_CPUS: &str = "the job has no CPU count; add NCPUS to the --format of sacct, or add \
    --parsable2 so that it does not cut AllocTRES short";

/// Amounts by Slurm's names, such as `cpu`, `mem`, `node` and `gres/gpu`.
type Tracked = BTreeMap<String, u64>;

/// The job's node count, and its resources on all of them together.
pub(super) fn read(row: &Row<'_>) -> Result<(u64, Resources), String> {
    let mut tracked = row.parse("ReqTRES", list)?.unwrap_or_default();
    let allocated = row.parse("AllocTRES", list)?.unwrap_or_default();
    let count = |name: &str, given: [&str; 2], asked: &str| {
        let column = |column| row.parse(column, values::count);
        let sources = [allocated.get(name).copied(), column(given[0])?, column(given[1])?];
        let sources = sources.into_iter().chain([tracked.get(name).copied(), column(asked)?]);
        Ok::<_, String>(sources.flatten().find(|count| *count > 0))
    };
    let nodes = count("node", ["NNodes", "AllocNodes"], "ReqNodes")?.unwrap_or(1);
    let cpus = count("cpu", ["NCPUS", "AllocCPUS"], "ReqCPUS")?.ok_or(NO_CPUS)?;
    tracked.extend(allocated);

    let mut total = devices(&tracked);
    for (column, times) in [("AllocGRES", 1), ("ReqGRES", nodes)] {
        if let Some(list) = row.text(column).filter(|_| total.is_empty()) {
            total = values::generic_resources(list, times);
        }
    }
    total.set(CPU, cpus * WHOLE);
    let memory = match tracked.get("mem") {
        Some(memory) => Some(*memory),
        None => row.parse("ReqMem", |text| memory(text, nodes, cpus))?,
    };
    if let Some(bytes @ 1..) = memory {
        total.set(MEMORY, bytes);
    }
    Ok((nodes, total))
}

/// Reads `cpu=64,mem=62.50G,gres/gpu=2`, less what a node cannot run out of, such as `billing`.
fn list(text: &str) -> Result<Tracked, &'static str> {
    const MALFORMED: &str = "is not a list such as cpu=8,mem=24000M,node=1";
    let mut tracked = Tracked::new();
    for (name, amount) in text.split(',').filter_map(|item| item.split_once('=')) {
        let (name, amount) = (name.trim().to_lowercase(), amount.trim());
        let amount = match &*name {
            "mem" => values::size(amount, MEBIBYTE),
            "cpu" | "node" => values::count(amount),
            _ if name.starts_with("gres/") => values::size(amount, 1),
            _ => continue,
        };
        tracked.insert(name, amount.map_err(|_| MALFORMED)?);
    }
    Ok(tracked)
}

/// The generic resources. `gres/gpu:a100` is a part of `gres/gpu`, if that is listed too.
fn devices(tracked: &Tracked) -> Resources {
    let mut devices = Resources::default();
    for (name, count) in tracked {
        let Some(device) = name.strip_prefix("gres/") else { continue };
        let kind = device.split_once(':').map_or(device, |(kind, _)| kind);
        if kind == device || !tracked.contains_key(&format!("gres/{kind}")) {
            values::add_devices(&mut devices, kind, *count);
        }
    }
    devices
}

/// `ReqMem` ends in `c` if it is per CPU and in `n` if per node. Since 21.08 it is the job's total.
fn memory(text: &str, nodes: u64, cpus: u64) -> Result<u64, &'static str> {
    let (amount, times) = match (text.strip_suffix(['c', 'C']), text.strip_suffix(['n', 'N'])) {
        (Some(amount), _) => (amount, cpus),
        (_, Some(amount)) => (amount, nodes),
        _ => (text.trim_end_matches('?'), 1),
    };
    let bytes = values::size(amount, MEBIBYTE).map_err(|_| "is not a size such as 4000M or 4Gn")?;
    let (bytes, times) = bytes.checked_sub(PER_CPU_FLAG).map_or((bytes, times), |own| (own, cpus));
    Ok(bytes.saturating_mul(times).min(MAX_AMOUNT))
}
