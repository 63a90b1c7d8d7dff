//! What a node of Slurm's has for jobs: its hardware, less what is set aside for the system.

use std::collections::BTreeSet;

use allot_model::{CPU, MEMORY, Resources, WHOLE};

use super::Entry;
use crate::MEBIBYTE;
use crate::trace::sacct::values::{count, generic_resources, size};

pub(super) fn resources(node: Entry<'_>) -> Result<Resources, String> {
    let mut resources = generic_resources(node.text("Gres").unwrap_or_default(), 1);
    resources.set(CPU, cpus(node)? * WHOLE);
    let mebibytes = |key| node.parse(key, |text| size(text, MEBIBYTE));
    if let Some(memory) = mebibytes("RealMemory")? {
        // Slurm ignores a limit that would leave nothing.
        let aside = mebibytes("MemSpecLimit")?.filter(|aside| *aside < memory);
        resources.set(MEMORY, memory - aside.unwrap_or(0));
    }
    Ok(resources)
}

fn cpus(node: Entry<'_>) -> Result<u64, String> {
    let number = |key| node.parse(key, count);
    if let Some(effective) = number("CPUEfctv")? {
        return Ok(effective);
    }
    let sockets = match number("SocketsPerBoard")? {
        Some(sockets) => Some(sockets.saturating_mul(number("Boards")?.unwrap_or(1))),
        None => number("Sockets")?,
    };
    let cores = sockets.unwrap_or(1).saturating_mul(number("CoresPerSocket")?.unwrap_or(1));
    let threads = number("ThreadsPerCore")?.unwrap_or(1).max(1);
    let all = number("CPUs")?.or(number("Procs")?).or(number("CPUTot")?);
    let all = all.unwrap_or(cores.saturating_mul(threads).min(u32::MAX.into()));

    // Slurm sets whole cores aside. A CPU is a thread, unless the node has only one for each core.
    let per_core = if sockets.is_some() && all <= cores { 1 } else { threads };
    let cores_aside = match node.parse("CpuSpecList", |list| cores_of(list, per_core))? {
        Some(listed) => listed,
        None => number("CoreSpecCount")?.unwrap_or(0),
    };
    match cores_aside * per_core {
        aside if aside > 0 && aside >= all => {
            Err(format!("CoreSpecCount or CpuSpecList sets all of the node's {all} CPUs aside"))
        }
        aside => Ok(all - aside),
    }
}

/// How many cores the CPUs of a list such as `0-3,8` lie on.
fn cores_of(list: &str, per_core: u64) -> Result<u64, &'static str> {
    let core = |cpu: &str| {
        let cpu = cpu.parse::<u16>().map_err(|_| "is not a list of CPUs such as 0-3,8");
        cpu.map(|cpu| u64::from(cpu) / per_core)
    };
    let mut ranges = BTreeSet::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        ranges.insert((core(first)?, core(last)? + 1));
    }
    let (mut cores, mut counted_to) = (0, 0);
    for (first, end) in ranges {
        cores += end.saturating_sub(first.max(counted_to));
        counted_to = counted_to.max(end);
    }
    Ok(cores)
}
