//! A claim is recorded in `nominatedNodeName`, and only then are its victims evicted.

use std::collections::{BTreeMap, BTreeSet};

use allot_engine::{Claim, Input};
use allot_model::{AttemptId, CPU, EvictionReason, GPU, JobId, Span};

use super::Scheduler;
use super::jobs::Job;
use super::pods::State;
use super::windows::date;
use crate::names::PodId;
use crate::write::{Action, Claimant};

impl Scheduler {
    /// Shares out the nodes that a job has claimed among its pods.
    pub(super) fn nominate(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let mut left = job.claims.clone();
        for (pod, group) in job.waiting.clone() {
            let claim = left.iter_mut().find(|(_, tasks)| tasks.get(group) > Some(&0));
            let node = claim.map(|(node, tasks)| {
                tasks[group] -= 1;
                node.clone()
            });
            if self.pods[&pod].nomination != node {
                self.change_pod(pod, |tracked| tracked.nomination = node);
                self.report_soon(pod);
            }
        }
    }

    /// The claims that an earlier leader recorded as nominations. The engine drops a claim whose
    /// room is not coming.
    pub(super) fn claims_of(&self, job: &Job) -> Vec<Claim> {
        let mut claimed = BTreeMap::new();
        for (pod, group) in &job.waiting {
            if let Some(node) = self.pods[pod].pod.nominated.clone() {
                claimed.entry(node).or_insert_with(|| vec![0; job.groups.len()])[*group] += 1;
            }
        }
        // A nomination does not record the claim's reason. `Reclaim` is valid under any
        // configuration.
        let (made, reason) = (self.now, EvictionReason::Reclaim);
        let claim =
            |(node, tasks)| Claim { node, made, tasks, reason, shield: None, won_for: None };
        claimed.into_iter().map(claim).collect()
    }

    pub(super) fn evict(
        &mut self,
        attempt: AttemptId,
        claimant: Claimant,
        reason: EvictionReason,
        grace: Span,
    ) {
        let (job, task) = (&self.jobs[&attempt.job], attempt.task as usize);
        let victim = job.seats[task].pod().filter(|id| self.pods[id].may_be_bound());
        let (Some(victim), Some(message)) = (victim, self.explain_eviction(job, &claimant, reason))
        else {
            return self.clear_seat(attempt.job, task);
        };
        // A lost trial is noted now, since the watch may show the pod's replacement before the
        // eviction is answered.
        if job.on_trial {
            let ran = self.now - job.started.unwrap_or(self.now);
            self.lost_trials.note(&self.pods[&victim].pod.metadata, ran, self.now);
            self.has_news_of_past = true;
        }
        if let Claimant::Job(by) = claimant {
            self.jobs.entry(by).and_modify(|job| job.victims.push(victim));
        }
        let grace = grace.min(self.pods[&victim].pod.grace);
        self.plan_removal(victim, Action::Evict { claimant, reason, grace }, "Preempted", message);
    }

    /// `None` if the claimant has gone. The victim's namespace reads this, so no other's job is named.
    fn explain_eviction(
        &self,
        victim: &Job,
        claimant: &Claimant,
        reason: EvictionReason,
    ) -> Option<String> {
        let right = match reason {
            EvictionReason::Reclaim => "takes back room that its partition lent",
            EvictionReason::Guarantee => "is within its queue's guarantee",
            EvictionReason::FairShare => "is below its queue's fair share",
            EvictionReason::Backfill => "needs the room that this pod had on trial",
            EvictionReason::Window => "keeps the node",
            EvictionReason::Priority => "has a higher priority",
        };
        Some(match claimant {
            Claimant::Job(job) => {
                let Job { name, route, .. } = &**self.jobs.get(job)?;
                let is_neighbour = name.split('/').next() == victim.name.split('/').next();
                let name = if is_neighbour { name } else { "a job" };
                format!("evicted for {name} of queue `{}`, which {right}", route.queue)
            }
            Claimant::Window(window) => {
                let (name, from, until) = (&window.name, date(window.from), date(window.until));
                format!("evicted for window {name}, which {right} from {from} until {until}")
            }
        })
    }

    /// Whether a victim's eviction is to be asked for now. One that is no longer needed is spared.
    pub(super) fn is_time_to_evict(&mut self, victim: PodId, claimant: &Claimant) -> bool {
        let claimant = match claimant {
            Claimant::Job(job) => *job,
            Claimant::Window(window) => {
                let stands =
                    self.windows.get(&window.name) == Some(window) && self.now < window.until;
                if !stands {
                    self.spare(victim);
                }
                return stands;
            }
        };
        let Some(job) = self.jobs.get(&claimant).filter(|job| !job.claims.is_empty()) else {
            match self.heir_of(claimant, victim) {
                Some(heir) => self.hand_victim_to(heir, victim),
                None => self.spare(victim),
            }
            return false;
        };
        let is_recorded = |(pod, _): &(PodId, usize)| {
            let tracked = &self.pods[pod];
            tracked.nomination.is_some() && tracked.nomination == tracked.pod.nominated
        };
        // While the claimant is on the agenda, its nominations may be those of an earlier claim.
        !self.agenda.jobs.contains(&claimant) && job.waiting.iter().all(is_recorded)
    }

    /// The job that a claim has yielded to, together with its victims. Sparing those victims would
    /// undo the heir's claim, and the first job would claim and yield again without end.
    fn heir_of(&self, claimant: JobId, victim: PodId) -> Option<JobId> {
        let first = self.jobs.get(&claimant).filter(|job| job.started.is_none())?;
        let State::Seated { job, .. } = self.pods[&victim].state else { return None };
        let nodes = BTreeSet::from_iter(self.jobs[&job].seats.iter().map(|seat| &seat.node));
        let takes_over = |other: &Job| {
            (other.priority > first.priority || other.route.queue != first.route.queue)
                && other.claims.keys().any(|node| nodes.contains(node))
        };
        self.jobs.iter().find(|(_, other)| takes_over(other)).map(|(id, _)| *id)
    }

    fn hand_victim_to(&mut self, heir: JobId, victim: PodId) {
        self.jobs.entry(heir).and_modify(|job| job.victims.push(victim));
        self.change_pod(victim, |tracked| {
            let action = tracked.removal.as_mut().map(|removal| &mut removal.action);
            if let Some(Action::Evict { claimant, .. }) = action {
                *claimant = Claimant::Job(heir);
            }
        });
    }

    pub(super) fn spare(&mut self, victim: PodId) {
        self.change_pod(victim, |tracked| tracked.removal = None);
        if let State::Seated { job, task, .. } = self.pods[&victim].state {
            self.tell(Input::Spare(self.jobs[&job].seats[task].attempt));
        }
    }

    pub(super) fn count_if_evicted(&self, id: PodId) {
        let tracked = &self.pods[&id];
        if let (State::Seated { job, .. }, Some(removal)) = (&tracked.state, &tracked.removal)
            && let Action::Evict { reason, .. } = removal.action
        {
            let (job, amount) =
                (&self.jobs[job], |name| tracked.pod.request.get(name).unwrap_or(0));
            let ran = self.now - job.started.unwrap_or(self.now);
            self.metrics.evicted(&job.route.queue, reason, amount(CPU), amount(GPU), ran);
        }
    }
}
