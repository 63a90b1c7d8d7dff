//! Where a running attempt can be measured. Its keeper says so, and the agent does the measuring.

use std::time::Duration;

use allot_model::protocol::Start;
use allot_model::{GPU, WHOLE};
use serde::{Deserialize, Serialize};

use crate::cgroup::Counters;
use crate::deadline::Moment;
use crate::grant::Grant;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Site {
    pub(crate) began: Moment,
    pub(crate) members: Members,
    pub(crate) counters: Counters,
    /// The part of the cgroup's CPU time that earlier attempts of its range used.
    pub(crate) inherited_cpu_time: Duration,
    pub(crate) devices: Devices,
}

/// Which processes are the attempt's.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Members {
    /// Its keeper's descendants. That keeper had already reaped children with this much CPU time.
    Under { keeper: u32, earlier_cpu_time: Duration },
    /// Those in a cgroup that bears this id.
    InContainer(String),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Devices {
    /// By the server's numbers.
    pub(super) gpus: Vec<u16>,
    /// Other tasks may hold the rest of its GPU.
    pub(super) is_share: bool,
    /// By their UUIDs.
    pub(super) instances: Vec<String>,
}

impl Devices {
    pub(crate) fn of(start: &Start, grant: &Grant) -> Self {
        let is_share = start.resources.get(GPU).is_some_and(|amount| amount < WHOLE);
        Self { gpus: start.gpus.clone(), is_share, instances: grant.instances.clone() }
    }

    pub(super) fn is_any(&self) -> bool {
        !self.gpus.is_empty() || !self.instances.is_empty()
    }
}
