//! A driver's check for the stories: a node takes one task of the jobs that are named `port`.

// A check is told of attempts through a shared reference, so it needs a lock. The engine has none.
#![allow(clippy::disallowed_types)]

use std::collections::BTreeMap;
use std::sync::Mutex;

use allot_engine::{Check, Class, Supposition};
use allot_model::{AttemptId, JobSpec, Name};

pub(crate) fn needs_port(spec: &JobSpec) -> bool {
    spec.name.as_deref() == Some("port")
}

/// One for each group of a job that needs the port.
pub(crate) fn classes(spec: &JobSpec) -> Vec<Class> {
    spec.demands().filter(|_| needs_port(spec)).map(|_| Class(0)).collect()
}

#[derive(Debug, Default)]
pub(crate) struct Ports(Mutex<BTreeMap<AttemptId, Name>>);

impl Check for Ports {
    fn admits(&self, _: Class, _: &str) -> Result<(), Name> {
        Ok(())
    }

    fn allows(&self, _: Class, node: &str, supposed: Supposition<'_>) -> Result<(), Name> {
        let running = self.0.lock().unwrap();
        let is_taken =
            running.iter().any(|(id, at)| **at == *node && !supposed.removed.contains(id))
                || supposed.added.iter().any(|(_, at)| *at == node);
        if is_taken { Err("with the port taken".into()) } else { Ok(()) }
    }

    fn lets_go(&self, _: &[AttemptId]) -> bool {
        true
    }

    fn entered(&self, attempt: AttemptId, _: Class, node: &Name) {
        self.0.lock().unwrap().insert(attempt, node.clone());
    }

    fn left(&self, attempt: AttemptId) {
        self.0.lock().unwrap().remove(&attempt);
    }
}
