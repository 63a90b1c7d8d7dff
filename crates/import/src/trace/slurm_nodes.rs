//! Slurm's nodes, from `slurm.conf` or from what `scontrol show nodes` prints.

use std::collections::HashMap;

use allot_model::{FileError, NodeSpec};

use super::{MAX_NODES, Partitions, node};
use crate::Source;
use crate::slurm_conf::{Statement, statements};

mod hardware;
mod hosts;
mod membership;

use membership::Membership;

/// The keys that begin an entry.
const KINDS: [&str; 5] = ["nodename", "partitionname", "nodeset", "frontendname", "downnodes"];

/// Values by their keys in lower case.
type Keys = HashMap<String, String>;

/// An entry's own values, and behind them those that `DEFAULT` has set for its kind.
#[derive(Clone, Copy)]
struct Entry<'a> {
    own: &'a Keys,
    defaults: &'a Keys,
}

#[derive(Default)]
struct Reader {
    /// Each with its line.
    nodes: Vec<(usize, NodeSpec)>,
    /// What `NodeName=DEFAULT` and `PartitionName=DEFAULT` have set.
    defaults: HashMap<&'static str, Keys>,
    membership: Membership,
}

/// The nodes, each with its line, and their partitions.
type Layout = (Vec<(usize, NodeSpec)>, Partitions);

pub(super) fn recognises(source: &Source) -> bool {
    source.lines().any(|(_, line)| begins_with(line, "NodeName="))
}

pub(super) fn read(source: &Source) -> Result<Layout, FileError> {
    let statements = statements(source.text_lines());
    let (nodes, mut partitions) =
        lay_out(&statements).map_err(|(line, cause)| source.error_at(line, cause))?;
    if !is_whole(&statements) {
        partitions.notes.push(format!("The files that {} includes are not read.", source.name));
    }
    Ok((nodes, partitions))
}

/// An error is a line and a cause.
pub(crate) fn lay_out(statements: &[Statement]) -> Result<Layout, (usize, String)> {
    let mut reader = Reader::default();
    for (line, kind, keys) in entries(statements) {
        reader.read(line, kind, keys).map_err(|cause| (line, cause))?;
    }
    let partitions = reader.membership.assign(&mut reader.nodes, is_whole(statements));
    Ok((reader.nodes, partitions))
}

fn is_whole(statements: &[Statement]) -> bool {
    statements.iter().all(|statement| statement.include.is_none())
}

fn begins_with(line: &[u8], word: &str) -> bool {
    line.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
}

/// An entry may go on over several lines, and the settings between entries have other keys.
fn entries(statements: &[Statement]) -> Vec<(usize, &'static str, Keys)> {
    let mut entries = Vec::new();
    for statement in statements {
        for (index, pair) in statement.pairs.iter().enumerate() {
            let key = pair.key.to_lowercase();
            if index == 0
                && let Some(kind) = KINDS.into_iter().find(|kind| *kind == key)
            {
                entries.push((statement.line, kind, Keys::new()));
            }
            if let Some((.., keys)) = entries.last_mut() {
                keys.entry(key).or_insert_with(|| pair.value.clone());
            }
        }
    }
    entries
}

impl Reader {
    fn read(&mut self, line: usize, kind: &'static str, mut own: Keys) -> Result<(), String> {
        let name = own.remove(kind).unwrap_or_default();
        let defaults = self.defaults.entry(kind).or_default();
        if name.eq_ignore_ascii_case("DEFAULT") {
            defaults.extend(own);
            return Ok(());
        }
        let entry = Entry { own: &own, defaults };
        match kind {
            "partitionname" => self.membership.add_partition(name, entry)?,
            "nodeset" => self.membership.add_set(name, entry)?,
            "nodename" if name.is_empty() => return Err("NodeName is empty".to_owned()),
            "nodename" if entry.is("State", &["FUTURE"]) => self.membership.expect_more_nodes(),
            "nodename" => {
                let resources = hardware::resources(entry)?;
                let names = hosts::expand(&name, MAX_NODES - self.nodes.len())?;
                self.nodes.extend(names.iter().map(|name| (line, node(name, resources.clone()))));
                self.membership.add_nodes(names, entry);
            }
            _ => {}
        }
        Ok(())
    }
}

impl<'a> Entry<'a> {
    fn text(self, key: &str) -> Option<&'a str> {
        let key = key.to_lowercase();
        let text = self.own.get(&key).or(self.defaults.get(&key))?;
        // That is how `scontrol` shows a value that is not set.
        Some(text.as_str()).filter(|text| !text.is_empty() && *text != "(null)")
    }

    fn is(self, key: &str, values: &[&str]) -> bool {
        let text = self.text(key).unwrap_or_default();
        values.iter().any(|value| text.eq_ignore_ascii_case(value))
    }

    fn list(self, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.text(key).into_iter().flat_map(|list| list.split(','))
    }

    fn parse<T>(
        self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, String> {
        let parse = |text| parse(text).map_err(|cause| format!("{key} {text:?} {cause}"));
        self.text(key).map(parse).transpose()
    }
}
