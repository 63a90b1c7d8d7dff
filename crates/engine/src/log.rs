//! The decisions that no driver has heard of yet.

use std::collections::BTreeSet;

use crate::Decision;

#[derive(Debug, Clone, Default)]
pub(crate) struct Log {
    decisions: Vec<Decision>,
    /// The position of `decisions[0]` among all decisions ever made.
    first: u64,
    /// Decisions before this position cannot be retracted: they were handed over, or an eviction
    /// was planned on them.
    firm_before: u64,
    retracted: BTreeSet<u64>,
}

impl Log {
    /// Returns the decision's position.
    pub(crate) fn push(&mut self, decision: Decision) -> u64 {
        let position = self.next_position();
        if matches!(decision, Decision::Stop { .. }) {
            self.firm_before = position;
        }
        self.decisions.push(decision);
        position
    }

    pub(crate) fn can_retract(&self, position: u64) -> bool {
        position >= self.firm_before
    }

    /// Takes the start at `position` off trial. Returns false if it has been handed over.
    pub(crate) fn make_ordinary(&mut self, position: u64) -> bool {
        let start =
            position.checked_sub(self.first).and_then(|at| self.decisions.get_mut(at as usize));
        let Some(Decision::Start { on_trial, .. }) = start else { return false };
        *on_trial = false;
        true
    }

    pub(crate) fn next_position(&self) -> u64 {
        self.first + self.decisions.len() as u64
    }

    pub(crate) fn retract(&mut self, position: u64) {
        self.retracted.insert(position);
    }

    pub(crate) fn take(&mut self) -> Vec<Decision> {
        let mut decisions = std::mem::take(&mut self.decisions);
        let mut positions = self.first..;
        self.first += decisions.len() as u64;
        self.firm_before = self.first;
        if !self.retracted.is_empty() {
            let retracted = std::mem::take(&mut self.retracted);
            decisions.retain(|_| positions.next().is_some_and(|at| !retracted.contains(&at)));
        }
        decisions
    }
}
