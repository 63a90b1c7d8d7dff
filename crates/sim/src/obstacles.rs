//! Why jobs never started.

use std::collections::BTreeMap;

use allot_engine::Engine;
use allot_model::{JobId, Name, Reason, ReasonCode, Time};
use serde::Serialize;

use crate::workload::Workload;

/// The jobs that one kind of obstacle kept from starting, with its words for the first of them.
#[derive(Debug, Serialize)]
pub struct NeverStarted {
    pub jobs: usize,
    pub first_job: Name,
    #[serde(flatten)]
    pub reason: Reason,
}

#[derive(Default)]
pub(crate) struct Obstacles(BTreeMap<ReasonCode, NeverStarted>);

impl Obstacles {
    /// Counts each of these jobs under its most telling reason for waiting now.
    pub(crate) fn add(
        &mut self,
        engine: &mut Engine,
        now: Time,
        workload: &Workload,
        jobs: &[JobId],
    ) {
        for (job, code) in jobs.iter().zip(engine.short_reasons(now, jobs)) {
            let Some(code) = code else { continue };
            if let Some(known) = self.0.get_mut(&code) {
                known.jobs += 1;
            } else if let Some(why) = engine.why(now, *job)
                && let Some(reason) = why.reasons.into_iter().next()
            {
                let first_job = workload.job(*job).name.clone();
                self.0.insert(code, NeverStarted { jobs: 1, first_job, reason });
            }
        }
    }

    /// Those that only wait for other jobs come last, since the cause lies with the others.
    pub(crate) fn into_list(self) -> Vec<NeverStarted> {
        let mut list = Vec::from_iter(self.0.into_values());
        list.sort_by_key(|entry| entry.reason.code == ReasonCode::Dependency);
        list
    }
}
