//! Counts the jobs that run or claim, for limits on their number.

use std::collections::BTreeMap;

use allot_model::Name;

use crate::base::sign::Sign;

/// The jobs of one application count as one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Census {
    alone: u32,
    applications: BTreeMap<Name, u32>,
}

impl Census {
    pub(crate) fn count(&self) -> u32 {
        self.alone + self.applications.len() as u32
    }

    pub(crate) fn jobs_of(&self, application: &Name) -> u32 {
        self.applications.get(application).copied().unwrap_or(0)
    }

    /// Returns whether the count has changed.
    pub(super) fn post(&mut self, application: Option<&Name>, sign: Sign) -> bool {
        let before = self.count();
        match application {
            Some(name) => sign.count_under(&mut self.applications, name),
            None => sign.count(&mut self.alone),
        }
        self.count() != before
    }
}
