//! Turns the engine's decisions into records and orders.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_engine::{Decision, Ending, Fate, StopCause, TaskStart};
use allot_model::api::AttemptState;
use allot_model::protocol::Gang;
use allot_model::{AttemptId, Capability, JobId, JobState, Milestone, Name, Span};
use allot_store::{AttemptDetails, AttemptRecord, EvictionRecord, Stop, StoredClaim, StoredFate};

use super::jobs::{Job, dependency_unmet};
use super::{Assignment, Outgoing, Scheduler, ending};
use crate::peers::PeerList;

/// What a decision names and the server lacks. It is a bug in one of the two.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unknown {
    #[error("the server knows nothing of job {0}")]
    Job(JobId),
    #[error("the server knows nothing of node {0}")]
    Node(Name),
    #[error("the server knows nothing of {0:?}")]
    Attempt(AttemptId),
}

impl Scheduler {
    pub(super) fn apply(&mut self, decisions: Vec<Decision>) {
        self.record_events(&decisions);
        for decision in decisions {
            self.give_way();
            if !self.knows_subject_of(&decision) {
                self.disagree(format!("the server knows nothing of {decision:?}"));
            } else if let Err(unknown) = self.apply_one(decision) {
                self.disagree(unknown.to_string());
            }
        }
    }

    /// Checked first, so that no decision is applied in part.
    fn knows_subject_of(&self, decision: &Decision) -> bool {
        self.jobs.contains_key(&decision.job())
            && match decision {
                Decision::Start { tasks, .. } => tasks.iter().all(|task| {
                    self.nodes.contains_key(&task.node)
                        && !self.attempts.contains_key(&task.attempt)
                }),
                Decision::Stop { attempt, .. }
                | Decision::End { attempt, .. }
                | Decision::Promoted(attempt) => self.attempts.contains_key(attempt),
                _ => true,
            }
    }

    fn apply_one(&mut self, decision: Decision) -> Result<(), Unknown> {
        match decision {
            Decision::Accepted { job, queue, partition, handicap, .. } => {
                let record = &mut self.touch_known(job)?.record;
                (record.summary.queue, record.summary.partition) = (queue, partition);
                record.handicap = handicap;
            }
            Decision::Held { job, .. } | Decision::Unheld { job, .. } => self.note_set_aside(job),
            Decision::Updated { job, queue, time_limit } => {
                self.note_update(job, queue, time_limit)?
            }
            Decision::Start { job, tasks, on_trial, shield, won_for } => {
                self.give_way();
                let peers = self.peers(job, &tasks);
                for task in tasks {
                    self.give_way();
                    self.start(task, on_trial, [shield.clone(), won_for.clone()], peers.clone())?;
                }
            }
            Decision::Follow { after, start } => self.follow(after, start)?,
            Decision::Promoted(attempt) => self.promote(attempt)?,
            Decision::Stop { attempt, node, cause, window, grace } => {
                self.stop(attempt, &node, cause, window, grace)?
            }
            Decision::End { attempt, ending, fate, failures, .. } => {
                self.end(attempt, ending, fate, failures)?;
            }
            Decision::Final { job, state, dependency } => self.finish(job, state, dependency)?,
            Decision::Claimed { job, claim, .. } => {
                self.drop_claim(job, &claim.node);
                self.recall_ranges_on(&claim.node);
                self.touch_known(job)?.record.claims.push(StoredClaim(claim));
            }
            // A reservation is not stored, since the job's wait earns it again at once.
            Decision::Reserved { job, node: Some(node) } => {
                self.drop_claim(job, &node);
                self.recall_ranges_on(&node);
            }
            Decision::Released { job, node: Some(node) } => self.drop_claim(job, &node),
            Decision::Reserved { node: None, .. } | Decision::Released { node: None, .. } => {}
        }
        Ok(())
    }

    /// Where the peers are, if the job is a gang.
    fn peers(&self, id: JobId, tasks: &[TaskStart]) -> Option<Arc<PeerList>> {
        let job = self.jobs.get(&id).filter(|job| job.is_gang)?;
        let finished = job.finished_on.iter().map(|(task, node)| (*task, node));
        let starting = tasks.iter().map(|task| (task.attempt.task, &task.node));
        let places: BTreeMap<_, _> = finished.chain(starting).collect();
        let host = |name| self.nodes.get(name).map_or("", |node| &node.record.host);
        let gang = Gang::new(id, places.into_values().map(|name| (name, host(name))));
        Some(Arc::new(PeerList::new(gang)))
    }

    fn start(
        &mut self,
        TaskStart { attempt: id, node, gpus }: TaskStart,
        on_trial: bool,
        [shield, won_for]: [Option<Name>; 2],
        peers: Option<Arc<PeerList>>,
    ) -> Result<(), Unknown> {
        let (now, grace) = (self.now, self.config.scheduling.grace_period);
        // The start time serves as the stamp: an attempt that had this id before a restore started
        // at another time.
        let known = self.nodes.get(&node).ok_or_else(|| Unknown::Node(node.clone()))?;
        let stamps = known.record.capabilities.has(Capability::StampedLogs);
        let stamp = stamps.then_some(now.milliseconds());
        let unenforced = known.unenforced();
        let followers = self.grant_range(id, &node);
        let job = self.touch_known(id.job)?;
        let details = AttemptDetails {
            // A container's limits are its runtime's to enforce.
            unenforced: if job.has_image { Vec::new() } else { unenforced },
            on_trial,
            ..AttemptDetails::new(id, node.clone(), gpus.to_vec(), now)
        };
        let (tasks, launch) = (job.record.summary.tasks, job.launch.clone());
        let route = (job.record.summary.queue.clone(), job.record.summary.partition.clone());
        let record = AttemptRecord {
            shield,
            won_for,
            stamp,
            followers: followers.clone(),
            ..AttemptRecord::new(details)
        };
        self.begin(id, record)?;
        let gpus = gpus.into_vec();
        let assignment =
            Assignment { attempt: id, tasks, route, launch, gpus, grace, peers, stamp, followers };
        self.order(&node, Outgoing::Start(assignment));
        Ok(())
    }

    /// Records a new attempt, and gives it its place among its job's starts.
    pub(super) fn begin(&mut self, id: AttemptId, attempt: AttemptRecord) -> Result<(), Unknown> {
        let (job, started) = (self.touch_known(id.job)?, attempt.details.started);
        job.record.starts += 1;
        job.note_begun(id.task);
        job.record.summary.started.get_or_insert(started);
        let (sequence, failures) = (job.record.starts, job.failures.remove(&id.task).unwrap_or(0));
        if id.attempt > 1 {
            let superseded = &mut self.round.changes.superseded;
            superseded.entry((id.job, id.attempt - 1)).or_default().push(id.task);
        }
        if sequence == 1 {
            self.notify(id.job, Milestone::Started);
        }
        self.account_for_start(id, started);
        self.open(id, AttemptRecord { sequence, failures, ..attempt })
    }

    /// Records an attempt that has entered the ledger, by a start or by adoption.
    pub(super) fn open(&mut self, id: AttemptId, attempt: AttemptRecord) -> Result<(), Unknown> {
        self.touch_known(id.job)?.record.summary.counts.running += 1;
        let name = &attempt.details.node;
        self.nodes.get_mut(name).ok_or_else(|| Unknown::Node(name.clone()))?.attempts.insert(id);
        self.round.changes.attempts.insert(id, attempt.clone());
        self.attempts.insert(id, attempt);
        Ok(())
    }

    fn promote(&mut self, id: AttemptId) -> Result<(), Unknown> {
        let attempt = self.attempts.get_mut(&id).ok_or(Unknown::Attempt(id))?;
        attempt.details.on_trial = false;
        self.round.changes.attempts.insert(id, attempt.clone());
        Ok(())
    }

    /// `None` if the cause is no eviction.
    fn eviction(&self, cause: StopCause, window: Option<Name>) -> Option<EvictionRecord> {
        let StopCause::Evicted { claimant: job, reason } = cause else { return None };
        let claimant = job.and_then(|job| self.jobs.get(&job)).map(|job| &job.record.summary);
        let name = claimant.map(|job| job.name.clone()).or(window)?;
        let (queue, user) = claimant.map(|job| (job.queue.clone(), job.user.clone())).unzip();
        Some(EvictionRecord { time: self.now, job, name, queue, user, reason })
    }

    fn stop(
        &mut self,
        id: AttemptId,
        node: &Name,
        cause: StopCause,
        window: Option<Name>,
        grace: Span,
    ) -> Result<(), Unknown> {
        let eviction = self.eviction(cause, window);
        let attempt = self.attempts.get_mut(&id).ok_or(Unknown::Attempt(id))?;
        attempt.stop = Some(Stop { time: self.now, cause, grace });
        if let StopCause::Evicted { .. } = cause {
            attempt.details.eviction = eviction;
            let remark = ending::remark(attempt);
            self.notify_with(id.job, Milestone::Evicted, remark);
        }
        // The job's record says whether it has been ousted.
        self.touch(id.job);
        self.tell_to_stop(id, node, grace);
        Ok(())
    }

    /// The attempt's record must already say why.
    pub(super) fn tell_to_stop(&mut self, id: AttemptId, node: &Name, grace: Span) {
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        attempt.details.state = AttemptState::Stopping;
        let order = ending::order_to_stop(id, Some(attempt), grace);
        self.round.changes.attempts.insert(id, attempt.clone());
        if let Some(node) = self.nodes.get_mut(node) {
            node.expect_death(id, self.now + grace);
        }
        self.order(node, order);
    }

    fn end(
        &mut self,
        id: AttemptId,
        ending: Ending,
        fate: Fate,
        failures: u32,
    ) -> Result<(), Unknown> {
        self.close_measures(id);
        let mut attempt = self.attempts.remove(&id).ok_or(Unknown::Attempt(id))?;
        (attempt.fate, attempt.failures) = (Some(StoredFate(fate)), failures);
        ending::conclude(&mut attempt, ending, self.now);
        self.account_for_end(id, &attempt);

        let ran = self.now - attempt.details.started;
        let job = self.touch_known(id.job)?;
        job.remember(&attempt);
        if attempt.details.on_trial && ending == Ending::Evicted {
            job.record.lost_trial = job.record.lost_trial.max(Some(ran));
        }
        let summary = &mut job.record.summary;
        summary.counts.running -= 1;
        // A task may finish before it hears that it is cancelled.
        let may_have_escaped =
            summary.cancelled_tasks.as_ref().is_some_and(|tasks| tasks.contains(id.task))
                && matches!(fate, Fate::Succeeded | Fate::Failed);
        match fate {
            Fate::Succeeded => summary.counts.succeeded += 1,
            Fate::Failed => {
                summary.counts.failed += 1;
                if summary.exit_status.is_none() && summary.state != JobState::Cancelled {
                    summary.exit_status = Some(ending::exit_status(&attempt.details));
                    summary.message = Some(ending::failure(&attempt.details));
                }
            }
            Fate::Waiting | Fate::Dropped => {}
        }
        if let Some(node) = self.nodes.get_mut(&attempt.details.node) {
            node.forget(id);
            node.remember_if_lost(id, &attempt);
        }
        self.round.changes.attempts.insert(id, attempt);
        if may_have_escaped {
            self.note_set_aside(id.job);
        }
        Ok(())
    }

    fn finish(
        &mut self,
        id: JobId,
        state: JobState,
        dependency: Option<JobId>,
    ) -> Result<(), Unknown> {
        let state_of = |job| self.jobs.get(&job).map(|job| job.record.summary.state);
        let cause =
            dependency.map(|job| dependency_unmet(job, state_of(job) == Some(JobState::Succeeded)));
        let now = self.now;
        let summary = &mut self.touch_known(id)?.record.summary;
        if summary.state.is_final() {
            return Ok(());
        }
        (summary.state, summary.ended) = (state, Some(now));
        let milestone = match state {
            JobState::Succeeded => {
                (summary.exit_status, summary.message) = (Some(0), None);
                Milestone::Succeeded
            }
            JobState::Failed => {
                summary.exit_status = summary.exit_status.or(Some(1));
                Milestone::Failed
            }
            _ => {
                summary.exit_status = None;
                Milestone::Cancelled
            }
        };
        summary.message = cause.or(summary.message.take());
        (summary.is_held, summary.held_tasks) = (false, None);
        self.notify(id, milestone);
        Ok(())
    }

    fn drop_claim(&mut self, id: JobId, node: &Name) {
        if let Some(job) = self.jobs.get_mut(&id)
            && let Some(index) = job.record.claims.iter().position(|claim| claim.0.node == *node)
        {
            job.record.claims.remove(index);
            self.touch(id);
        }
    }

    pub(super) fn touch_known(&mut self, id: JobId) -> Result<&mut Job, Unknown> {
        self.touch(id).ok_or(Unknown::Job(id))
    }
}
