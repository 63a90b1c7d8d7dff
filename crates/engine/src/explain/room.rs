//! Why the nodes that could serve a job have no room for it.

use allot_model::{Backfill, Reason, ReasonCode, Span};

use super::funnel::{Funnel, Stage};
use super::{count, reason};
use crate::base::amounts::Resource;
use crate::state::JobKey;
use crate::state::shape::Request;
use crate::{Engine, place};

impl Engine {
    fn explain_windows(&self, job: JobKey, group: usize, funnel: &Funnel<'_>) -> Option<Reason> {
        let names = funnel.stages.keys().filter_map(Stage::window);
        let window =
            names.filter_map(|name| self.state.windows.get(name)).min_by_key(|it| it.until)?;
        let nodes = self.describe_stages(job, group, funnel, |stage| stage.window().is_some());
        let message = format!("a window is in its way: {nodes}");
        let mut remedy = format!("{} ends in {}", window.name, self.time_until(window.until));
        let left = Span::from_seconds((window.from - self.state.now).milliseconds() / 1000);
        if left > Span::ZERO {
            remedy += &format!("; with a time limit under {left} it would end before that begins");
        }
        Some(reason(ReasonCode::Window, message, remedy))
    }

    /// Whether each of its tasks would have a node that no window keeps from it.
    fn has_nodes_beside_windows(&self, job: JobKey, request: &Request) -> bool {
        let state = &self.state;
        let mut free = place::nodes_to_serve(state, job, request.parts[0].0)
            .filter(|node| state.window_in_the_way(job, *node, (state.now, state.now)).is_none());
        free.nth(request.task_count().saturating_sub(1) as usize).is_some()
    }

    /// Why it does not use reserved room on trial, where other work may.
    fn explain_lack_of_trial(&self, key: JobKey) -> Option<String> {
        let job = &self.state.jobs[key];
        if self.state.scheduling.backfill != Backfill::Evictable {
            None
        } else if !self.state.is_evictable(job) {
            Some(
                "; it gets no trial there, since it may not be evicted or would not restart"
                    .to_owned(),
            )
        } else if job.lost_trial > Span::ZERO {
            let ran = Span::from_seconds(job.lost_trial.milliseconds().div_ceil(1000));
            Some(format!(
                "; it has lost a trial after {ran}, and gets another where it can expect twice that"
            ))
        } else {
            None
        }
    }

    pub(super) fn explain_lack_of_room(
        &self,
        job: JobKey,
        request: &Request,
        funnel: &Funnel<'_>,
        outlook: String,
    ) -> Vec<Reason> {
        let (group, tasks) = (request.parts[0].0, request.task_count());
        let mut window = self.explain_windows(job, group, funnel);
        // One node under repair is not why a busy cluster's jobs wait.
        let mut reasons =
            Vec::from_iter(window.take_if(|_| !self.has_nodes_beside_windows(job, request)));
        if funnel.count(|stage| stage.is_held()) > 0 {
            let nodes = self.describe_stages(job, group, funnel, |stage| stage.is_held());
            let message = format!("the nodes with room are kept for others: {nodes}");
            let mut remedy =
                "a time limit that ends before their start lets it use reserved room".to_owned();
            remedy.extend(self.explain_lack_of_trial(job));
            reasons.push(reason(ReasonCode::ReservedForOther, message, remedy));
        }
        let is_refused = |stage: &Stage<'_>| matches!(stage, Stage::Refused(_));
        if funnel.count(is_refused) > 0 {
            let nodes = self.describe_stages(job, group, funnel, is_refused);
            let message = format!("its constraints rule out nodes with room: {nodes}");
            let remedy = "other work has to come or go, or the constraint be eased";
            reasons.push(reason(ReasonCode::Constraint, message, remedy));
        }
        let without_slot = funnel.count(|stage| *stage == Stage::NoSlot);
        if without_slot > 0 {
            let message =
                format!("there is room but no ready slot on {}", count(without_slot, "node"));
            let remedy = "a slot has to come up or be vacated";
            reasons.push(reason(ReasonCode::NoReadySlot, message, remedy));
        }
        let is_busy = |stage: &Stage<'_>| matches!(stage, Stage::Short(_) | Stage::AtMaxPerNode);
        let shape = &self.state.jobs[job].shape;
        let is_capped = request.parts.len() == 1
            && funnel.seats < tasks.into()
            && funnel.seats + funnel.seats_past_cap >= tasks.into();
        if let Some(most) = shape.max_per_node.filter(|_| is_capped) {
            let message = match tasks {
                1 => format!("the nodes with room are at its max_per_node of {most}"),
                _ => format!(
                    "its max_per_node of {most} leaves room for {} of its {tasks} tasks",
                    funnel.seats
                ),
            };
            let remedy = format!("max_per_node has to be raised, or {outlook}");
            reasons.push(reason(ReasonCode::InsufficientResources, message, remedy));
        } else if funnel.count(is_busy) > 0 || reasons.is_empty() {
            let message = match (tasks, &shape.constraints.same) {
                (1, _) if shape.asks[group].get(&Resource::TENANCY) > 1 => {
                    "no node that it may use is empty".to_owned()
                }
                (1, _) => {
                    format!("no node that it may use has {} free", request.total.to_resources())
                }
                (_, Some(label)) => format!("no one {label} has room for all {tasks} tasks"),
                _ if request.parts.len() > 1 => format!("its {tasks} tasks do not all fit"),
                _ if funnel.seats >= tasks.into() => {
                    format!("its constraints leave no room for all {tasks} tasks")
                }
                _ => format!("there is room for {} of its {tasks} tasks", funnel.seats),
            };
            reasons.push(reason(ReasonCode::InsufficientResources, message, outlook));
        }
        reasons.extend(window);
        reasons
    }
}
