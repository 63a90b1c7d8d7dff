//! Nodes that are kept for a span of time, for some queues or for nobody.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::name::check_word;
use crate::{Invalid, Name, NodeSpec, Selector, Time, check_queue_path, queue_path};

/// Of those that have not ended.
pub const MAX_WINDOWS: usize = 1000;
const MAX_NODES: usize = 100_000;
const MAX_QUEUES: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    pub name: Name,
    /// It has either these or a `selector`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub nodes: BTreeSet<Name>,
    /// It also keeps the nodes that come to match later.
    #[serde(default, skip_serializing_if = "Selector::is_empty")]
    pub selector: Selector,
    pub from: Time,
    pub until: Time,
    /// It is for these and all beneath them. With none, it is for nobody.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<String>,
    /// Work that started before this time knew nothing of it. Absent: it was always known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created: Option<Time>,
}

impl Window {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_word(&self.name, ".").map_err(|error| error.at("name"))?;
        if self.nodes.is_empty() == self.selector.is_empty() {
            return Err(Invalid::new("a window has either `nodes` or a `selector`"));
        } else if self.nodes.len() > MAX_NODES {
            return Err(Invalid::new(format!("more than {MAX_NODES}")).at("nodes"));
        } else if self.queues.len() > MAX_QUEUES {
            return Err(Invalid::new(format!("more than {MAX_QUEUES}")).at("queues"));
        } else if self.until <= self.from {
            return Err(Invalid::new("must be after `from`").at("until"));
        } else if self.created > Some(self.from) {
            return Err(Invalid::new("must not be after `from`").at("created"));
        }
        let mut nodes = self.nodes.iter();
        nodes.try_for_each(|node| check_word(node, ".")).map_err(|error| error.at("nodes"))?;
        let mut paths = self.queues.iter().map(|written| queue_path(written));
        paths.try_for_each(check_queue_path).map_err(|error| error.at("queues"))
    }

    pub fn keeps(&self, node: &NodeSpec) -> bool {
        if self.selector.is_empty() {
            self.nodes.contains(&node.name)
        } else {
            self.selector.matches(&node.labels)
        }
    }

    /// Whether the queue at `path` is one of its own, or lies beneath one.
    pub fn is_for(&self, path: &str) -> bool {
        let mut rests = self.queues.iter().filter_map(|own| path.strip_prefix(queue_path(own)));
        rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}
