//! Names what keeps a job from taking back room that others have borrowed.

use std::collections::BTreeSet;

use allot_model::{JobId, Reason, ReasonCode, Time};

use super::Scheduler;
use super::job_header::says_preemptible;
use super::pods::Tracked;
use super::windows::date;

/// How many guards a message names.
const NAMED: usize = 3;

/// What protects the victims of the best plan that a job would otherwise have.
pub(super) struct Protection {
    /// Each as a phrase, such as `disruption budget lab/db`. There is at least one.
    guards: BTreeSet<String>,
    /// All are disruption budgets, which may have a timeout.
    is_of_budgets: bool,
}

impl Protection {
    /// For a job that may overrule budgets from this time.
    pub(super) fn reason(&self, forces_from: Time) -> Reason {
        let named = Vec::from_iter(self.guards.iter().take(NAMED).map(String::as_str)).join(", ");
        let mut message =
            format!("the borrowed room that it may take back is protected by {named}");
        if self.guards.len() > NAMED {
            message += &format!(" and {} more", self.guards.len() - NAMED);
        }
        let remedy = if !self.is_of_budgets {
            "such pods are never evicted, and have to end"
        } else if forces_from == Time::NEVER {
            "a budget has to allow it; `--disruption-budget-timeout` would limit this wait"
        } else {
            message += &format!(" until {}", date(forces_from));
            "the pods are deleted then, if their budgets have not let them go"
        };
        Reason { code: ReasonCode::Constraint, message, remedy: remedy.to_owned() }
    }
}

impl Scheduler {
    pub(super) fn protection(&mut self, id: JobId) -> Option<Protection> {
        let victims = self.engine.victims_but_for_guards(id);
        let (mut exemptions, mut refused) = (BTreeSet::new(), Vec::new());
        for attempt in &victims {
            let job = self.jobs.get(&attempt.job)?;
            let seat = job.seats.get(attempt.task as usize)?;
            // Another tenant reads this, so the pod goes unnamed.
            let (Some(pod), node) = (seat.pod(), &seat.node) else { continue };
            let tracked = &self.pods[&pod];
            if let Some(exemption) = self.exemption(tracked, job.route.allows_non_preemptible) {
                exemptions.insert(format!("{exemption} of a pod on {node}"));
            } else if self.now < tracked.backs_off_until {
                let budgets = self.rules.lock().budgets_over(*attempt);
                if budgets.is_empty() {
                    exemptions.insert(format!("a refusal to evict a pod on {node}"));
                }
                refused.extend(budgets);
            }
        }
        let budgets = self.rules.lock().budgets_against(&victims).into_iter().chain(refused);
        let is_of_budgets = exemptions.is_empty();
        let budgets = budgets.map(|budget| format!("disruption budget {budget}"));
        let guards: BTreeSet<_> = budgets.chain(exemptions).collect();
        (!guards.is_empty()).then_some(Protection { guards, is_of_budgets })
    }

    /// Why a pod is never a victim, if it is not.
    fn exemption(&self, Tracked { pod, .. }: &Tracked, may_opt_out: bool) -> Option<String> {
        let opts_out = || may_opt_out && self.opts_out_of_eviction(pod);
        match (pod.criticality(), &pod.priority_class) {
            (Some(criticality), _) => Some(criticality.to_string()),
            (None, _) if !opts_out() => None,
            (None, Some(class)) if says_preemptible(&pod.metadata).is_none() => {
                Some(format!("the opt-out in the priority class {class}"))
            }
            (None, _) => Some("the opt-out".to_owned()),
        }
    }
}
