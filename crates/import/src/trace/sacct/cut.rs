//! What can be saved of a value that `sacct` has cut to the width of its column.

use super::columns::{COUNTS, LISTS, SPANS, TIMES, is_among};
use crate::trace::Log;

pub(super) const ADVICE: &str = "make the file with `sacct --parsable2`, which cuts nothing";

/// Names that tell users and queues apart.
const NAMES: &str = "User Group Account QOS Cluster";
const NO_LIMITS: [&str; 2] = ["Partition_Limit", "UNLIMITED"];

/// The value to go on with, given the `start` that is left of it. `log` is told what was lost.
pub(super) fn mend(column: &str, start: &str, log: &mut Log) -> Result<String, String> {
    let mut note = |loss: &str| log.note(format!("sacct cut {column} short, so {loss}; {ADVICE}."));
    let refusal = || format!("sacct cut {column} short, to \"{start}+\"; {ADVICE}");
    if is_among(NAMES, column) {
        note("those that begin alike count as one");
    } else if is_among(LISTS, column) || is_among("AllocGRES ReqGRES", column) {
        note("jobs lack the memory, GPUs or nodes that no other column gives");
        return Ok(start.rsplit_once(',').map_or("", |(whole_items, _)| whole_items).to_owned());
    } else if column == "ReqMem" {
        note("jobs lack the memory that no other column gives");
        return Ok(String::new());
    } else if is_among(SPANS, column) {
        // Slurm keeps a limit in whole minutes.
        if column != "Timelimit" {
            note("runtimes lose their seconds");
        }
        return span(start).ok_or_else(refusal);
    } else if is_among(TIMES, column) || is_among(COUNTS, column) {
        return Err(refusal());
    }
    // An id or a partition keeps its mark, for those who know the other columns or the nodes.
    Ok(format!("{start}+"))
}

/// Absent if more than the seconds are missing.
fn span(start: &str) -> Option<String> {
    if let Some(word) = NO_LIMITS.iter().find(|word| !start.is_empty() && word.starts_with(start)) {
        return Some((*word).to_owned());
    }
    let mut parts = start.split(':');
    let (hours, minutes) = (parts.next()?, parts.next().filter(|minutes| minutes.len() == 2)?);
    Some(format!("{hours}:{minutes}:00"))
}
