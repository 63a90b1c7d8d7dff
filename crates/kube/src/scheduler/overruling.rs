//! When a disruption budget is overruled: for a critical pod, and for a guarantee whose pod has
//! waited for `disruption_budget_timeout`.
//!
//! Every victim goes to the eviction API first, and is deleted only if that refuses it for a budget.
//! So a budget that allot has not seen yet is dealt with like any other.

use allot_model::{EvictionReason, Span, Time};

use super::Scheduler;
use super::pods::Tracked;
use super::writing::Removal;
use crate::names::PodId;
use crate::object::Pod;
use crate::write::{Action, Claimant, Refusal};

/// How long a pod whose eviction was refused is no candidate for another.
const SPARE_FOR: Span = Span::from_seconds(30);
/// The reason that kube-scheduler gives its victims' `DisruptionTarget`.
const PREEMPTION: &str = "PreemptionByScheduler";

impl Removal {
    /// The write to send for it.
    pub(super) fn next_action(&self) -> Action {
        match self.action {
            Action::Evict { grace, .. } if self.overrules_budget => {
                Action::Disrupt { reason: PREEMPTION, grace: Some(grace) }
            }
            _ => self.action.clone(),
        }
    }
}

impl Scheduler {
    /// From when a job of these pods may overrule borrowers' budgets. It is counted from a time that
    /// the API server has set, so neither a new leader nor a tenant can move it.
    pub(super) fn forces_from<'a>(&self, pods: impl Iterator<Item = &'a Pod>) -> Time {
        let Some(timeout) = self.settings.disruption_budget_timeout else { return Time::NEVER };
        pods.map(|pod| pod.age().0).max().map_or(Time::NEVER, |made| made + timeout)
    }

    /// From when no budget protects a pod from the eviction that is planned for it.
    pub(super) fn budgets_yield_at(&self, victim: &Tracked) -> Time {
        let action = victim.removal.as_ref().map(|removal| &removal.action);
        let Some(Action::Evict { claimant: Claimant::Job(job), reason, .. }) = action else {
            return Time::NEVER;
        };
        match (self.jobs.get(job), reason) {
            (Some(job), _) if job.is_critical => Time::ZERO,
            (Some(job), EvictionReason::Guarantee | EvictionReason::Reclaim) => job.forces_from,
            _ => Time::NEVER,
        }
    }

    /// Call this when the API server has refused a victim's removal for good.
    pub(super) fn overrule_or_spare(&mut self, id: PodId, refusal: &Refusal) {
        let tracked = &self.pods[&id];
        let was_overruled = tracked.removal.as_ref().is_some_and(|it| it.overrules_budget);
        let from = match refusal.is_for_budget() && !was_overruled {
            true => self.budgets_yield_at(tracked),
            false => Time::NEVER,
        };
        if self.now < from {
            self.spare(id);
            return self.back_off(id, SPARE_FOR.min(from - self.now));
        }
        let why = match self.settings.disruption_budget_timeout.filter(|_| from != Time::ZERO) {
            Some(timeout) => format!("which may delay that for only {timeout}"),
            None => "which does not bind a critical pod".to_owned(),
        };
        self.change_pod(id, |tracked| {
            if let Some(removal) = &mut tracked.removal {
                removal.overrules_budget = true;
                removal.event.message += &format!("; deleted despite its disruption budget, {why}");
            }
        });
    }
}
