//! A machine as it is announced.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::name::check_word;
use crate::{DEFAULT, GPU, Invalid, Labels, Name, Resources, WHOLE};

const MAX_DEVICES: u64 = 1024;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeSpec {
    pub name: Name,
    pub partition: Name,
    pub resources: Resources,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub taints: Vec<String>,
    /// How many tasks it runs at once when all its slots are ready. Absent: no limit.
    pub slots: Option<u32>,
    /// The numbers, in rising order, of GPUs that have failed. `resources` does not count them,
    /// and the others keep their numbers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withdrawn_gpus: Vec<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Up,
    /// Its tasks run on, and it gets no new ones.
    Draining,
    Down,
}

impl NodeSpec {
    /// A node of the default partition that has nothing.
    pub fn bare(name: Name) -> Self {
        let (resources, labels, taints, withdrawn_gpus) = Default::default();
        let partition = DEFAULT.into();
        Self { name, partition, resources, labels, taints, slots: None, withdrawn_gpus }
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        check_word(&self.name, ".").map_err(|error| error.at("name"))?;
        check_word(&self.partition, ".").map_err(|error| error.at("partition"))?;
        let gpus = self.resources.get(GPU).unwrap_or(0);
        if !gpus.is_multiple_of(WHOLE) || gpus > MAX_DEVICES * WHOLE {
            let message = format!("a node has a whole number of GPUs, at most {MAX_DEVICES}");
            return Err(Invalid::new(message).at("resources.gpu"));
        }
        let (withdrawn, devices) = (&self.withdrawn_gpus, gpus / WHOLE);
        let devices = (devices + withdrawn.len() as u64).min(MAX_DEVICES);
        if !withdrawn.is_sorted_by(|one, next| one < next)
            || withdrawn.last().is_some_and(|last| u64::from(*last) >= devices)
        {
            let message = "they must be numbers of the node's GPUs, in rising order";
            return Err(Invalid::new(message).at("withdrawn_gpus"));
        }
        Ok(())
    }
}
