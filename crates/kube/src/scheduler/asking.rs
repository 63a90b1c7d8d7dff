//! The jobs whose pods are `Unschedulable`, and so ask an autoscaler for nodes: no more of them than
//! their queues' limits would let run.

use std::collections::{BTreeMap, BTreeSet};

use allot_engine::{Demand, Prospect};
use allot_model::{JobId, Name, Reason, ReasonCode, Span, Time};

use super::jobs::Job;
use super::{Scheduler, Timer};

/// How long like jobs ask before others get their turn. No node may ever come for a job, and it
/// must not keep others from asking for good. Cluster Autoscaler waits as long for a node.
const TURN: Span = Span::from_seconds(900);
const REVIEW_AFTER: Span = Span::from_seconds(1);

#[derive(Default)]
pub(super) struct Asking {
    demand: Demand,
    /// The jobs in `demand`, by the topmost queue on their path. None is empty.
    branches: BTreeMap<Name, Branch>,
    /// The branches in which work has started that had not asked, so that the jobs which ask may
    /// now be too many.
    overtaken: BTreeSet<Name>,
}

#[derive(Default)]
struct Branch {
    /// No set is empty.
    by_likeness: BTreeMap<u64, BTreeSet<JobId>>,
    turn_began: Time,
    /// The likenesses that have asked in an earlier turn.
    had_turn: BTreeSet<u64>,
}

impl Asking {
    /// Returns whether the job had asked under some limit.
    pub(super) fn withdraw(&mut self, id: JobId, job: &Job) -> bool {
        self.unlist(id, job);
        self.demand.withdraw(id)
    }

    fn unlist(&mut self, id: JobId, job: &Job) {
        let Some(branch) = self.branches.get_mut(branch_of(job)) else { return };
        if let Some(alike) = branch.by_likeness.get_mut(&job.likeness)
            && alike.remove(&id)
            && alike.is_empty()
        {
            branch.by_likeness.remove(&job.likeness);
        }
        if branch.by_likeness.is_empty() {
            self.branches.remove(branch_of(job));
        }
    }

    /// If it is the turn of jobs like this one, gives the others that ask in its branch.
    fn begin_turn(&mut self, job: &Job, now: Time) -> Vec<JobId> {
        let Some(branch) = self.branches.get_mut(branch_of(job)) else { return Vec::new() };
        // Those that have never asked go first.
        let delay = if branch.had_turn.contains(&job.likeness) { TURN } else { Span::ZERO };
        if now < branch.turn_began + TURN + delay {
            return Vec::new();
        }
        let unlike = branch.by_likeness.iter().filter(|(likeness, _)| **likeness != job.likeness);
        let others = Vec::from_iter(unlike.flat_map(|(_, jobs)| jobs).copied());
        if !others.is_empty() {
            branch.turn_began = now;
            branch.had_turn.extend(branch.by_likeness.keys().chain([&job.likeness]));
        }
        others
    }
}

fn branch_of(job: &Job) -> &str {
    job.route.queue.split('.').next().unwrap_or_default()
}

impl Scheduler {
    pub(super) fn ask_for_nodes(&mut self, id: JobId) -> Prospect {
        let prospect = self.ask_beside_others(id);
        if !matches!(prospect, Prospect::Outnumbered(_)) {
            return prospect;
        }
        let others = self.asking.begin_turn(&self.jobs[&id], self.now);
        if others.is_empty() {
            return prospect;
        }
        for other in &others {
            self.asking.demand.withdraw(*other);
        }
        let prospect = self.ask_beside_others(id);
        self.ask_again(others);
        prospect
    }

    /// For `why`, if the job does not ask because others have. It changes nobody's turn.
    pub(super) fn explain_outnumbered(&mut self, id: JobId) -> Option<Reason> {
        if self.asking.demand.includes(id) {
            return None;
        }
        let prospect = self.engine.ask_for_nodes(id, &mut self.asking.demand);
        self.asking.demand.withdraw(id);
        let Prospect::Outnumbered(message) = prospect else { return None };
        let remedy = "it asks an autoscaler for no node until it would fit under that limit";
        Some(Reason { code: ReasonCode::QueueMax, message, remedy: remedy.to_owned() })
    }

    fn ask_beside_others(&mut self, id: JobId) -> Prospect {
        let (asking, job) = (&mut self.asking, &self.jobs[&id]);
        let prospect = self.engine.ask_for_nodes(id, &mut asking.demand);
        if asking.demand.includes(id) {
            let new = || Branch { turn_began: self.now, ..Branch::default() };
            let branch = asking.branches.entry(branch_of(job).into()).or_insert_with(new);
            branch.by_likeness.entry(job.likeness).or_default().insert(id);
        } else {
            asking.unlist(id, job);
        }
        prospect
    }

    /// Lets the jobs ask again, oldest first. The pods of those that may no longer ask are told.
    fn ask_again(&mut self, mut jobs: Vec<JobId>) {
        jobs.sort();
        for id in &jobs {
            self.asking.demand.withdraw(*id);
        }
        for id in jobs {
            self.ask_beside_others(id);
            if !self.asking.demand.includes(id) {
                for (pod, _) in self.jobs[&id].waiting.clone() {
                    self.report_soon(pod);
                }
            }
        }
    }

    /// Call this when a job starts.
    pub(super) fn stop_asking(&mut self, id: JobId) {
        self.drop_placeholders(id);
        let (asking, job) = (&mut self.asking, &self.jobs[&id]);
        if !asking.withdraw(id, job) && asking.branches.contains_key(branch_of(job)) {
            if asking.overtaken.is_empty() {
                self.timers.insert((self.now + REVIEW_AFTER, Timer::Asking));
            }
            asking.overtaken.insert(branch_of(job).into());
        }
    }

    pub(super) fn review_asking(&mut self) {
        for name in std::mem::take(&mut self.asking.overtaken) {
            let branch = self.asking.branches.get(&name);
            let jobs = branch.into_iter().flat_map(|branch| branch.by_likeness.values().flatten());
            self.ask_again(jobs.copied().collect());
        }
    }
}
