//! What the engine tells people. It asks the code that decides, so the two cannot disagree.

mod concerns;
mod config_dry_run;
mod demand;
mod dry_run;
mod entitlement;
mod estimate;
mod funnel;
mod limits;
mod outlook;
mod room;
mod status;
mod why;

use allot_model::{Reason, ReasonCode};

pub use demand::{Demand, Prospect};

/// How many jobs or nodes a message names.
const NAMED: usize = 5;

fn reason(code: ReasonCode, message: impl Into<String>, remedy: impl Into<String>) -> Reason {
    Reason { code, message: message.into(), remedy: remedy.into() }
}

fn list(items: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let more = items.len().saturating_sub(NAMED);
    let named = items.take(NAMED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { named } else { format!("{named} and {more} more") }
}

/// As in `1 node` and `3 nodes`.
fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
