//! The Scheduler Load Simulator's nodes: from a topology file, or as a trace implies them.

use std::collections::{BTreeSet, HashSet};

use allot_model::{CPU, FileError, MEMORY, NodeSpec, Resources, WHOLE};

use super::object::{Object, objects};
use crate::trace::{MAX_NODES, node};
use crate::{MEBIBYTE, Source};

/// What a trace says of its cluster: its size, or else the hosts that its containers ran on.
#[derive(Default)]
pub(super) struct Implied {
    size: Option<(u64, u64)>,
    hosts: BTreeSet<String>,
}

/// Makes nodes of the default size. Racks may share the names of their nodes.
#[derive(Default)]
struct Builder {
    taken: HashSet<String>,
}

impl Implied {
    pub(super) fn read_size(&mut self, object: &Object) -> Result<(), String> {
        let nodes = object.number("num.nodes")?.unwrap_or(0);
        if nodes > MAX_NODES as u64 {
            return Err(format!("num.nodes is at most {MAX_NODES}"));
        }
        self.size = Some((nodes, object.number("num.racks")?.unwrap_or(1).max(1)));
        Ok(())
    }

    pub(super) fn add_host(&mut self, host: String) {
        if self.hosts.len() < MAX_NODES {
            self.hosts.insert(host);
        }
    }

    pub(super) fn nodes(&self) -> Vec<NodeSpec> {
        let mut builder = Builder::default();
        if let Some((nodes @ 1.., racks)) = self.size {
            let numbered = |index| builder.node(&format!("rack{}", index % racks), None);
            return (0..nodes).map(numbered).collect();
        }
        let named = |host: &String| {
            let (rack, name) = host.rsplit_once('/').unwrap_or(("default-rack", host));
            builder.node(rack, Some(name))
        };
        self.hosts.iter().map(named).collect()
    }
}

impl Builder {
    fn node(&mut self, rack: &str, name: Option<&str>) -> NodeSpec {
        let (rack, number) = (rack.trim_matches('/'), self.taken.len());
        let name = name.filter(|name| !name.is_empty());
        let mut name = name.map_or_else(|| format!("node-{number}"), as_word);
        while !self.taken.insert(name.clone()) {
            name = format!("{name}-{number}");
        }
        let resources = Resources::from_iter([(CPU, 10 * WHOLE), (MEMORY, 10240 * MEBIBYTE)]);
        let mut node = node(&name, resources);
        node.labels.insert("rack".to_owned(), rack.to_owned());
        node
    }

    fn listed(&mut self, rack: &str, listed: &Object) -> Result<NodeSpec, String> {
        let mut node = self.node(rack, listed.text("node").as_deref());
        listed.read_resources("", &["node", "labels"], &mut node.resources)?;
        // As in `gpu, ssd(exclusive=false)`. In YARN too a node is in one partition.
        let labels = listed.text("labels").unwrap_or_default();
        if let Some(first) = labels.split([',', '(']).next().filter(|first| !first.is_empty()) {
            node.partition = as_word(first.trim()).into();
        }
        Ok(node)
    }
}

fn as_word(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric() && !"-._".contains(c), "_")
}

pub(in crate::trace) fn read_nodes(source: &Source) -> Result<Vec<(usize, NodeSpec)>, FileError> {
    let (mut builder, mut nodes) = (Builder::default(), Vec::new());
    for entry in objects(source) {
        let (line, rack) = entry?;
        let name = rack.text("rack").unwrap_or_else(|| "default-rack".to_owned());
        let located = |cause: String| source.error_at(line, cause);
        for listed in rack.list("nodes").map_err(located)? {
            nodes.push((line, builder.listed(&name, &listed).map_err(located)?));
        }
    }
    Ok(nodes)
}
