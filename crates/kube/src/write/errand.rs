//! Writes to objects other than the pods that allot schedules.

use allot_model::Name;
use http::Method;
use serde_json::Value;

/// The request that brings one object closer to what it should be.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Errand {
    pub(crate) subject: Subject,
    pub(crate) request: (Method, String, Value),
}

/// Each with its object's key, or for a placeholder its name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Subject {
    Node(Name),
    Placeholder(Name),
    VolcanoGroup(Name),
}

impl Subject {
    pub(crate) fn purpose(&self) -> String {
        match self {
            Self::Node(name) => format!("annotate node {name}"),
            Self::VolcanoGroup(key) => format!("set the status of PodGroup {key}"),
            Self::Placeholder(name) => format!("write placeholder pod {name}"),
        }
    }
}
