//! A node and what occupies or holds its room.

use std::collections::BTreeSet;

use allot_model::{Capabilities, NodeSpec, NodeState, Time};

use super::marks::Marks;
use super::node_index::NodeOrder;
use super::{AttemptKey, JobKey, PartitionKey};
use crate::Devices;
use crate::base::amounts::{Amounts, Resource};
use crate::base::room::Room;
use crate::hold::ClaimKey;

#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub(crate) spec: NodeSpec,
    pub(crate) capabilities: Capabilities,
    pub(crate) marks: Marks,
    pub(crate) partition: PartitionKey,
    pub(crate) up: bool,
    pub(crate) draining: bool,
    pub(crate) ready_slots: u32,
    /// Its room when it is empty and all its slots are ready.
    pub(crate) capacity: Room,
    pub(crate) free: Room,
    /// By deadline.
    pub(crate) attempts: BTreeSet<(Time, AttemptKey)>,
    /// How many of them are stopping.
    pub(crate) leaving: u32,
    pub(crate) reserved_by: Option<JobKey>,
    pub(crate) claimed: Vec<ClaimedSeat>,
    /// Its key in the partition's index, and its label bits there.
    pub(crate) order: Option<NodeOrder>,
    pub(crate) signature: u64,
    /// Which kinds of its partition's mix select it.
    pub(crate) kinds: u64,
    /// The index has yet to hear of a change.
    pub(crate) touched: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct ClaimedSeat {
    pub(crate) claim: ClaimKey,
    pub(crate) job: JobKey,
    pub(crate) group: usize,
    pub(crate) devices: Devices,
}

impl Node {
    /// A node that is down.
    pub(crate) fn new(spec: NodeSpec, partition: PartitionKey) -> Self {
        Self {
            marks: Marks::of(&spec),
            spec,
            capabilities: Capabilities::NONE,
            partition,
            up: false,
            draining: false,
            ready_slots: 0,
            capacity: Room::default(),
            free: Room::default(),
            attempts: BTreeSet::new(),
            leaving: 0,
            reserved_by: None,
            claimed: Vec::new(),
            order: None,
            signature: 0,
            kinds: 0,
            touched: false,
        }
    }

    /// Whether it takes new tasks.
    pub(crate) fn is_open(&self) -> bool {
        self.up && !self.draining
    }

    pub(crate) fn state(&self) -> NodeState {
        match (self.up, self.draining) {
            (false, _) => NodeState::Down,
            (true, true) => NodeState::Draining,
            (true, false) => NodeState::Up,
        }
    }

    pub(crate) fn empty_room(&self, slots: u32) -> Room {
        let mut amounts = Amounts::from(&self.spec.resources);
        amounts.set(&Resource::SLOT, slots.into());
        Room::new(amounts)
    }
}
