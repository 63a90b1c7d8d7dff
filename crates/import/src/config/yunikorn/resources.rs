//! YuniKorn's quantities.

use std::collections::BTreeMap;

use allot_model::{CPU, MEMORY, Portion, Quota, parse_amount};

use crate::MEBIBYTE;
use crate::config::entry::{Entry, Fault};
use crate::config::notes::Notes;
use crate::config::values::{is_zero, quota, resource_name};

/// The map of resources under `key`. YuniKorn ignores one that is all zeros.
pub(super) fn take(
    parent: &mut Entry,
    key: &str,
    notes: &mut Notes,
) -> Result<Option<Quota>, Fault> {
    let mut portions = BTreeMap::new();
    for entry in parent.take_map(key)?.take_all(|_| true) {
        let name = match entry.key.as_str() {
            "vcore" => Some(CPU),
            CPU => {
                notes.add(&entry, "had no effect, as YuniKorn calls it `vcore`, so it is left out");
                continue;
            }
            other => resource_name(other),
        };
        let Some(name) = name else {
            notes.add(&entry, "is not a resource that a node can have, so it is left out");
            continue;
        };
        let text = entry.text.trim();
        let is_bytes = name == MEMORY && text.bytes().all(|byte| byte.is_ascii_digit());
        let text = match text.strip_suffix('E') {
            Some(exa) => format!("{exa}000P"),
            None if is_bytes => format!("{text}B"),
            None => text.to_owned(),
        };
        let Ok(amount) = parse_amount(name, &text) else {
            notes.unreadable(&entry, "a quantity such as 10, 500m or 4Gi");
            continue;
        };
        if is_bytes && (1..MEBIBYTE).contains(&amount) {
            let effect = "is read as bytes; before 1.0, YuniKorn read memory as megabytes and \
                `vcore` as thousandths";
            notes.add(&entry, effect);
        } else if name == "pods" {
            notes.add(&entry, "counts only tasks that ask for a resource of this name");
        }
        portions.insert(name.to_owned(), Portion::Amount(amount));
    }
    Ok(if portions.values().copied().all(is_zero) { None } else { quota(portions) })
}
