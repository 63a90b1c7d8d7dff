//! Nodes that are given apart from the workload: in files, or in a few words.

use std::collections::HashSet;
use std::path::Path;

use allot_import::Source;
use allot_import::trace::{self, MAX_NODES, NodeList, Partitions};
use allot_model::{DEFAULT, FileError, Labels, Name, NodeSpec};

use super::{Node, scenario};

const EXAMPLE: &str = "'16 x cpu=32,memory=256Gi,gpu=4'";

#[derive(Debug, Default)]
pub struct Cluster {
    pub(crate) nodes: Vec<Node>,
    pub(crate) partitions: Partitions,
    names: HashSet<Name>,
}

impl Cluster {
    /// Adds the nodes of the file of this name or, if there is none, those that the words describe.
    pub fn add(&mut self, given: &str) -> Result<(), FileError> {
        let refuse = |cause| FileError::new(&format!("--nodes {given}"), cause);
        if given == "-" || Path::new(given).exists() {
            self.add_listed(&Source::open(Path::new(given))?)
        } else if given.contains('=') {
            self.described(given).and_then(|nodes| self.extend(nodes)).map_err(refuse)
        } else {
            Err(refuse(format!("there is no such file, and a description goes like {EXAMPLE}")))
        }
    }

    /// Adds the nodes of another system's list, or of a scenario.
    pub fn add_listed(&mut self, source: &Source) -> Result<(), FileError> {
        let listed = if scenario::recognises(source) { None } else { trace::read_nodes(source)? };
        let nodes = match listed {
            Some(NodeList { nodes, partitions }) => {
                self.partitions.extend(partitions);
                nodes.into_iter().map(Node::from).collect()
            }
            None => scenario::read_nodes(source)?,
        };
        self.extend(nodes).map_err(|cause| FileError::new(&source.name, cause))
    }

    pub(crate) fn list(&self) -> NodeList {
        let nodes = self.nodes.iter().map(|node| node.spec.clone()).collect();
        NodeList { nodes, partitions: self.partitions.clone() }
    }

    fn extend(&mut self, nodes: Vec<Node>) -> Result<(), String> {
        self.check_room(nodes.len())?;
        if let Some(node) = nodes.iter().find(|node| !self.names.insert(node.spec.name.clone())) {
            return Err(format!("two nodes are named `{}`", node.spec.name));
        }
        self.nodes.extend(nodes);
        Ok(())
    }

    fn check_room(&self, more: usize) -> Result<(), String> {
        match more {
            0 => Err("there is no node in it".to_owned()),
            _ if more > MAX_NODES - self.nodes.len() => {
                Err(format!("a cluster has at most {MAX_NODES} nodes"))
            }
            _ => Ok(()),
        }
    }

    /// Reads `16 x cpu=32,gpu=4,partition=gpu,label:model=A100`, in which the count is optional.
    fn described(&self, words: &str) -> Result<Vec<Node>, String> {
        let words = words.trim();
        let (count, items) = words.split_at(words.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
        let (count, items) = match items.trim_start().strip_prefix(['x', 'X', '×', '*']) {
            _ if count.is_empty() => (1, items),
            Some(items) => (count.parse().unwrap_or(usize::MAX), items),
            None => return Err(format!("an `x` follows the count, as in {EXAMPLE}")),
        };
        self.check_room(count)?;
        let (mut partition, mut labels, mut resources) = (DEFAULT, Labels::new(), Vec::new());
        for item in items.split([',', ' ']) {
            let (key, value) = item.split_once('=').unwrap_or_default();
            match key.strip_prefix("label:") {
                Some(label) => {
                    labels.insert(label.to_owned(), value.to_owned());
                }
                None if key == "partition" => partition = value,
                None => resources.push(item),
            }
        }
        let spec = NodeSpec {
            partition: partition.into(),
            resources: resources.join(",").parse().map_err(|cause| format!("{cause}"))?,
            labels,
            ..NodeSpec::bare("node".into())
        };
        spec.validate().map_err(|cause| cause.to_string())?;
        let named =
            |index| NodeSpec { name: format!("node-{index}").into(), ..spec.clone() }.into();
        Ok((self.nodes.len()..).take(count).map(named).collect())
    }
}
