//! Nodes, tokens and sessions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MAX_PAGE, Measured, NodeGpu};
use crate::name::{check_text, check_word};
use crate::{Invalid, JobId, Name, NodeSpec, NodeStatus, Resources, Span, Time};

const MAX_GROUPS: usize = 256;
const MAX_REASON_CHARACTERS: usize = 500;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Node {
    #[serde(flatten)]
    pub status: NodeStatus,
    /// Its agent is connected to the server.
    pub connected: bool,
    /// What an operator should know, such as that a slot fails to come up.
    pub problems: Vec<String>,
    /// What is worth knowing and is no fault, such as that its scratch folders are in memory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The limits that its tasks run without, outside containers: `cpu`, `memory` or `processes`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unenforced: Vec<String>,
    /// The version of allot that its agent ran when it last connected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// What its agent can do beyond the first release's plain tasks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<String>,
    /// Present from a drain until the node is resumed, also while it is down. A drain that a server
    /// of 0.1.0 stored has none, and neither has a cordon on Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
    /// On Kubernetes, what other schedulers' pods take. `resources` and `slots` are what is left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_schedulers: Option<OtherUse>,
    /// Present while it is down, if the server knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub down_since: Option<Time>,
    /// What its tasks use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<Measured>,
    /// Empty on Kubernetes, where the kubelet chooses devices.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<NodeGpu>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeFilter {
    /// Only the node of this name.
    pub name: Option<String>,
    /// The `next` of the page before.
    pub page: Option<String>,
    /// The most items to give. Absent: 1000.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    pub limit: Option<u32>,
}

/// Pods that belong to no queue, and what they request together.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OtherUse {
    pub pods: u32,
    pub used: Resources,
}

/// Who drained a node, when and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Drain {
    pub user: Name,
    pub time: Time,
    pub reason: Option<String>,
    /// The oldest few of the jobs that still have tasks on the node.
    pub jobs: Vec<JobId>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewDrain {
    /// Every user can read it. Without one, a node that drains already keeps its reason.
    #[schemars(length(min = 1, max = MAX_REASON_CHARACTERS))]
    pub reason: Option<String>,
}

/// Laid over what the node's agent announces, from now on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeChange {
    pub partition: Option<Name>,
    /// `null` takes a label off.
    pub labels: BTreeMap<String, Option<String>>,
    /// `true` puts a taint on, and `false` takes it off.
    pub taints: BTreeMap<String, bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// May do everything, also join nodes.
    Admin,
    User,
    /// May only join nodes.
    Agent,
    /// May only vouch for the users of a login machine.
    Login,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub role: Role,
    /// Whom its jobs run as. Needed by an admin's and a user's.
    #[serde(default)]
    pub user: Option<Name>,
    /// For the `submitters` and `admins` of queues.
    #[serde(default)]
    pub groups: Vec<Name>,
    #[serde(default)]
    pub expires_in: Option<Span>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    pub id: u64,
    pub role: Role,
    pub user: Option<Name>,
    pub groups: Vec<Name>,
    pub created: Time,
    pub expires: Option<Time>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub details: Token,
    /// The secret. It is shown only this once.
    pub token: String,
}

/// Something that an admin did, or a change that anybody made to jobs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Action {
    pub id: u64,
    pub time: Time,
    pub user: Name,
    /// The id of the token that was used.
    pub token: u64,
    /// In words, as in "drained node n1".
    pub action: String,
}

/// Opens one session in a browser, once and soon.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    pub code: String,
}

/// Stands for the token that asked for its code, but can only read, and cancel, hold, release and
/// retry jobs.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Session {
    /// To be shown as a bearer token.
    pub token: String,
    pub expires: Time,
}

/// Who is asking, and whom.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub user: Name,
    pub groups: Vec<Name>,
    pub admin: bool,
    /// This server has only the routes that read, as on Kubernetes.
    pub read_only: bool,
    /// The server's.
    pub version: String,
    /// Present if they see only the jobs of these Kubernetes namespaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Vec<Name>>,
    /// Present if this server has no store, as on Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records_begin: Option<RecordsBegin>,
}

/// From when on each kind of record is complete.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RecordsBegin {
    pub ended_jobs: Time,
    pub events: Time,
    pub usage: Time,
}

impl NewToken {
    pub fn validate(&self) -> Result<(), Invalid> {
        match (&self.user, self.role) {
            (Some(_), Role::Agent | Role::Login) => {
                return Err(Invalid::new("a machine has none").at("user"));
            }
            (Some(user), _) => check_word(user, ".@").map_err(|error| error.at("user"))?,
            (None, Role::Agent | Role::Login) => {}
            (None, _) => return Err(Invalid::new("say whose token it is").at("user")),
        }
        if self.groups.len() > MAX_GROUPS {
            return Err(Invalid::new(format!("a token has at most {MAX_GROUPS}")).at("groups"));
        }
        let mut groups = self.groups.iter();
        groups.try_for_each(|group| check_word(group, ".@")).map_err(|error| error.at("groups"))
    }
}

impl NewDrain {
    pub fn validate(&self) -> Result<(), Invalid> {
        let Some(reason) = &self.reason else { return Ok(()) };
        if reason.trim().is_empty() || reason.chars().count() > MAX_REASON_CHARACTERS {
            let rule = format!("a reason has from 1 to {MAX_REASON_CHARACTERS} characters");
            return Err(Invalid::new(rule).at("reason"));
        }
        Ok(())
    }
}

impl NodeChange {
    pub fn validate(&self) -> Result<(), Invalid> {
        if let Some(partition) = &self.partition {
            check_word(partition, ".").map_err(|error| error.at("partition"))?;
        }
        let values = self.labels.values().flatten().filter(|value| !value.is_empty());
        let mut labels = self.labels.keys().chain(values);
        labels.try_for_each(|text| check_text(text)).map_err(|error| error.at("labels"))?;
        self.taints
            .keys()
            .try_for_each(|taint| check_text(taint))
            .map_err(|error| error.at("taints"))
    }

    /// Lays a later change over this one.
    pub fn merge(&mut self, later: Self) {
        self.partition = later.partition.or(self.partition.take());
        self.labels.extend(later.labels);
        self.taints.extend(later.taints);
    }

    pub fn applied_to(&self, announced: &NodeSpec) -> NodeSpec {
        let mut spec = announced.clone();
        spec.partition = self.partition.clone().unwrap_or(spec.partition);
        for (label, value) in &self.labels {
            match value {
                Some(value) => spec.labels.insert(label.clone(), value.clone()),
                None => spec.labels.remove(label),
            };
        }
        spec.taints.retain(|taint| !self.taints.contains_key(taint));
        let added = self.taints.iter().filter(|(_, on)| **on);
        spec.taints.extend(added.map(|(taint, _)| taint.clone()));
        spec
    }
}
