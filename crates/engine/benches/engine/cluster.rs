//! The least that drives an engine.

use allot_engine::{Decision, Engine, Input, Steps, Submission};
use allot_model::{AttemptId, CPU, JobId, JobSpec, Resources, Time};
use serde_json::{Value, from_value, json};

use crate::Result;

#[derive(Default)]
pub(crate) struct Cluster {
    pub(crate) engine: Engine,
    pub(crate) now: Time,
    nodes: u32,
    pub(crate) jobs: u64,
}

pub(crate) fn job(spec: Value) -> Result<JobSpec> {
    Ok(from_value(spec)?)
}

pub(crate) fn started(decision: &Decision) -> impl Iterator<Item = AttemptId> {
    decision.started().iter().map(|task| task.attempt)
}

impl Cluster {
    pub(crate) fn new(config: Value) -> Result<Self> {
        let mut cluster = Self::default();
        cluster.tell(Input::Configure(&from_value(config)?))?;
        Ok(cluster)
    }

    pub(crate) fn tell(&mut self, input: Input<'_>) -> Result<()> {
        Ok(self.engine.handle(self.now, input)?)
    }

    pub(crate) fn add_node(&mut self, mut spec: Value) -> Result<()> {
        (spec["name"], spec["partition"]) = (json!(format!("n{}", self.nodes)), json!("default"));
        self.nodes += 1;
        self.tell(Input::NodeUp { spec: &from_value(spec)?, ready_slots: u32::MAX })
    }

    /// Jobs are numbered from 0.
    pub(crate) fn submit(&mut self, spec: &JobSpec) -> Result<()> {
        self.submit_as("user", spec)
    }

    pub(crate) fn submit_as(&mut self, user: &str, spec: &JobSpec) -> Result<()> {
        self.jobs += 1;
        self.tell(Input::Submit(Submission::new(JobId(self.jobs - 1), user, spec)))
    }

    /// Runs rounds until nothing is left to do, and returns what started.
    pub(crate) fn schedule(&mut self) -> Vec<AttemptId> {
        let mut attempts = Vec::new();
        loop {
            let batch = self.engine.schedule(self.now, Steps::LIVE);
            attempts.extend(batch.decisions.iter().flat_map(started));
            if !batch.unfinished {
                return attempts;
            }
        }
    }

    pub(crate) fn percent_of_cpus_in_use(&self) -> f64 {
        let cpus = |resources: &Resources| resources.get(CPU).unwrap_or(0) as f64;
        let nodes = self.engine.nodes();
        let used: f64 = nodes.iter().map(|node| cpus(&node.used)).sum();
        100.0 * used / nodes.iter().map(|node| cpus(&node.spec.resources)).sum::<f64>()
    }
}
