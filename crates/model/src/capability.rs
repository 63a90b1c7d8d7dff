//! What a server, an agent or a keeper can do beyond the first version of the protocol.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::JobSpec;

/// Each side names its own when they meet, and relies only on those that the other has named.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Capability {
    /// The node has a container runtime.
    Containers,
    /// It keeps a start's stamp with the log, and counts what the attempt printed.
    StampedLogs,
    /// It understands reports of what is wrong with a node, and of how a running attempt fares.
    Conditions,
    /// The agent takes a gang's peers once, for all of that gang's starts on its node.
    SharedPeers,
    /// It gives tasks MIG instances, and can pin them to CPUs and fence them off from GPUs.
    Grants,
    /// It runs a range of tasks in one slot, one after another.
    Ranges,
    /// It leads channels into tasks, gives tasks terminals and stdin, and hands them their tokens.
    Channels,
    /// It runs scripts and `first_only` gangs, signals tasks and changes their time limits.
    Control,
    /// The agent says whether it could run a user's tasks.
    Accounts,
    /// The agent reports what its running tasks use.
    Measures,
}

/// Written as a list of names. A name that this version does not know is left out on reading.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Capabilities(u32);

impl Capability {
    const ALL: [Self; 10] = [
        Self::Containers,
        Self::StampedLogs,
        Self::Conditions,
        Self::SharedPeers,
        Self::Grants,
        Self::Ranges,
        Self::Channels,
        Self::Control,
        Self::Accounts,
        Self::Measures,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Containers => "containers",
            Self::StampedLogs => "stamped_logs",
            Self::Conditions => "conditions",
            Self::SharedPeers => "shared_peers",
            Self::Grants => "grants",
            Self::Ranges => "ranges",
            Self::Channels => "channels",
            Self::Control => "control",
            Self::Accounts => "accounts",
            Self::Measures => "measures",
        }
    }
}

impl Capabilities {
    pub const NONE: Self = Self(0);
    /// Those that come with this version of the program, on any machine.
    pub const BUILT_IN: Self = Self::NONE
        .with(Capability::StampedLogs)
        .with(Capability::Conditions)
        .with(Capability::Grants)
        .with(Capability::Ranges)
        .with(Capability::Channels)
        .with(Capability::Control);
    /// What an agent has. Only `BUILT_IN` concerns keepers, so none is replaced for the others.
    pub const OF_AGENT: Self = Self::BUILT_IN
        .with(Capability::SharedPeers)
        .with(Capability::Accounts)
        .with(Capability::Measures);

    /// What a node must have to do all that the job asks.
    pub fn needed_by(job: &JobSpec) -> Self {
        let is_signalled = job.stop_signal.or(job.warn_signal).is_some()
            || job.warn_before.is_some()
            || job.signal_main_only;
        let later = ["{node}", "{user}", "{task_id", "{job:", "{task:"];
        let names_more = |path: &String| later.iter().any(|name| path.contains(name));
        let is_indirect = job.script.is_some() || !job.wrapper.is_empty() || job.first_only;
        let has_new_files = job.errors.is_some() || job.output.as_ref().is_some_and(names_more);
        let needs = [
            (is_signalled || has_new_files || is_indirect, Capability::Control),
            (job.image.is_some(), Capability::Containers),
            (job.is_interactive() || job.may_submit || job.may_list, Capability::Channels),
        ];
        let needed = needs.into_iter().filter(|(is_needed, _)| *is_needed);
        needed.fold(Self::NONE, |all, (_, capability)| all.with(capability))
    }

    pub const fn with(self, capability: Capability) -> Self {
        Self(self.0 | 1 << capability as u32)
    }

    pub fn has(self, capability: Capability) -> bool {
        self.covers(Self::NONE.with(capability))
    }

    pub fn covers(self, needed: Self) -> bool {
        self.0 & needed.0 == needed.0
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        Capability::ALL.into_iter().filter(move |each| self.has(*each)).map(Capability::name)
    }
}

impl fmt::Display for Capabilities {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&Vec::from_iter(self.names()).join(" and "))
    }
}

impl Serialize for Capabilities {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.names())
    }
}

impl<'de> Deserialize<'de> for Capabilities {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let names = Vec::<String>::deserialize(deserializer)?;
        let is_named = |each: &Capability| names.iter().any(|name| name == each.name());
        Ok(Capability::ALL.into_iter().filter(is_named).fold(Self::NONE, Self::with))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_versions_capability_is_left_out() {
        let read: Capabilities = serde_json::from_str(r#"["teleporting", "containers"]"#).unwrap();
        assert_eq!(serde_json::to_string(&read).unwrap(), r#"["containers"]"#);
    }
}
