//! Brings back what a driver stored, and attempts that were given up for lost.

use std::ops::Range;

use allot_model::{AttemptId, Invalid, NodeSpec, Time};

use super::run::stopping;
use crate::hold::Cause;
use crate::state::attempt::{Attempt, Life};
use crate::state::job::{History, Job, Phase};
use crate::state::shape::{Seat, Seats, Shape};
use crate::state::{AccountKey, AttemptKey, JobKey, NodeKey};
use crate::{
    Claim, Decision, Engine, Fate, Outcome, Progress, Rejection, Running, StopCause, Submission,
    TaskProgress, TaskState,
};

impl Engine {
    pub(crate) fn restore(
        &mut self,
        submission: Submission<'_>,
        mut progress: Progress,
    ) -> Result<(), Invalid> {
        self.check_new(submission)?;
        let queue = self.enter_queue(&progress.queue, submission.quotas);
        let partition = self.partition_named(&progress.partition);
        let account = self.account_for(queue, partition);
        let mut job = self.new_job(submission, account, Shape::of(submission));
        (job.since, job.ousted) = (progress.submitted, progress.ousted);
        (job.succeeded, job.failed) = (progress.finished.succeeded, progress.finished.failed);
        if let (Some(tasks), [only]) = (progress.scaled_to, &mut job.groups[..]) {
            only.resize(tasks);
        }
        let listed = progress.tasks.iter().map(|stored| stored.task..stored.task + 1);
        pass_over_begun(&mut job, listed.chain(progress.finished.tasks).collect());
        let key = self.enrol(job);
        progress.tasks.sort_by_key(|task| task.task);
        let attempts: Vec<_> =
            progress.tasks.into_iter().filter_map(|task| self.restore_task(key, task)).collect();
        let job = &mut self.jobs[key];
        if progress.cancelled {
            job.phase = Phase::Cancelled;
            self.stop_all(key, 0, StopCause::Cancelled);
        } else if job.shape.is_gang() && job.failed > 0 {
            job.phase = Phase::Failing;
        }
        self.restore_claims(key, progress.claims);
        self.conclude(key);
        for attempt in attempts {
            if !self.nodes[self.attempts[attempt].seat.node].up {
                self.end(attempt, Outcome::Lost);
            }
        }
        Ok(())
    }

    /// Returns the task's attempt, if it is running.
    fn restore_task(&mut self, key: JobKey, stored: TaskProgress) -> Option<AttemptKey> {
        let TaskProgress { task, attempt, failures, state } = stored;
        let job = &mut self.jobs[key];
        let group = job.group_of(task);
        let tasks = &mut job.groups[group];
        let history = History { attempts: attempt, failures };
        match state {
            TaskState::Running(running) => return Some(self.resume(key, task, history, running)),
            TaskState::Ended(Fate::Succeeded) => job.succeeded += 1,
            TaskState::Ended(Fate::Failed) => job.failed += 1,
            TaskState::Ended(Fate::Waiting | Fate::Dropped) => _ = tasks.put_back(task, history),
        }
        None
    }

    fn resume(&mut self, job: JobKey, task: u32, history: History, running: Running) -> AttemptKey {
        let node = self.node_for(&NodeSpec {
            name: running.node,
            partition: self.partitions[self.partition_of(job)].name.clone(),
            resources: Default::default(),
            labels: Default::default(),
            taints: Vec::new(),
            slots: None,
        });
        let seat = Seat { group: self.jobs[job].group_of(task), node, devices: running.gpus };
        let [shield, won_for] =
            [running.shield, running.won_for].map(|path| self.branch_named(job, path.as_deref()));
        let started = running.started;
        let limit = self.jobs[job].shape.deadline(started);
        let (life, deadline) = match running.stopping {
            Some((told, cause)) => stopping(cause, told, self.scheduling.grace_period, limit),
            None => (Life::Running, limit),
        };
        self.charge(Attempt {
            job,
            task,
            history,
            seat,
            started,
            deadline,
            life,
            shield,
            won_for: won_for.or(shield),
            logged: None,
        })
    }

    fn branch_named(&self, job: JobKey, path: Option<&str>) -> Option<AccountKey> {
        let mut lineage = self.lineage(self.jobs[job].account).map(|(key, _)| key);
        lineage.find(|key| Some(&**self.path_of(*key)) == path)
    }

    fn restore_claims(&mut self, key: JobKey, claims: Vec<Claim>) {
        // Its nodes have to report before it can start.
        let due = self.now + self.scheduling.grace_period + self.scheduling.node_timeout;
        let shape = self.jobs[key].shape.clone();
        let mut restored: Vec<(Seats, Cause, Time)> = Vec::new();
        let mut wanted: Vec<u32> =
            self.jobs[key].groups.iter().map(|tasks| tasks.waiting()).collect();
        for Claim { node: name, made, tasks, reason, shield, won_for } in &claims {
            let is_usable = |node: &&NodeKey| {
                let node = &self.nodes[**node];
                node.is_open() && node.partition == self.partition_of(key)
            };
            let Some(&node) = self.node_keys.get(name).filter(is_usable) else { continue };
            let [shield, won_for] =
                [shield, won_for].map(|at| self.branch_named(key, at.as_deref()));
            let cause = Cause { reason: *reason, shield, won_for: won_for.or(shield) };
            let mut room = self.promised_room(node, |_| true);
            for (group, (count, wanted)) in tasks.iter().zip(&mut wanted).enumerate() {
                for _ in 0..(*count).min(*wanted) {
                    *wanted -= 1;
                    let seat = Seat { group, node, devices: room.seat(&shape.asks[group]) };
                    match restored.first_mut().filter(|_| shape.is_gang()) {
                        Some((seats, ..)) => seats.push(seat),
                        None => restored.push((smallvec::smallvec![seat], cause, *made)),
                    }
                }
            }
        }
        let is_whole = !shape.is_gang() || wanted.iter().all(|left| *left == 0);
        if is_whole && self.jobs[key].has_request() {
            for (seats, cause, made) in restored {
                self.record_claim(key, seats, cause, made, due);
            }
        }
        for Claim { node, .. } in claims {
            let seats = self.node_keys.get(&node).map(|node| &self.nodes[*node].claimed);
            if seats.is_none_or(|seats| seats.iter().all(|seat| seat.job != key)) {
                self.log.push(Decision::Released { job: self.jobs[key].id, node: Some(node) });
            }
        }
        self.mark_stale(self.partition_of(key));
    }

    pub(crate) fn renumber(&mut self, node: NodeKey) {
        let mut room = self.nodes[node].capacity.clone();
        for (_, key) in &self.nodes[node].attempts {
            let attempt = &mut self.attempts[*key];
            attempt.seat.devices =
                room.seat(&self.jobs[attempt.job].shape.asks[attempt.seat.group]);
        }
        self.change_node(node, |_| {});
    }

    pub(crate) fn adopt(&mut self, id: AttemptId, running: Running) -> Result<(), Rejection> {
        let key = self.live_job(id.job)?;
        let is_up = self.nodes[self.node_named(&running.node)?].up;
        let job = &mut self.jobs[key];
        let (group, is_gang) = (job.group_of(id.task), job.shape.is_gang());
        let returned = &mut job.groups[group].returned;
        match returned.get(&id.task).copied() {
            Some(history) if history.attempts == id.attempt && is_up && !is_gang => {
                returned.remove(&id.task);
                self.resume(key, id.task, history, running);
                self.trim_holds(key);
                self.file(key);
                Ok(())
            }
            _ => Err(Invalid::new("the task has moved on without this attempt").into()),
        }
    }
}

/// Moves each group on past the tasks that have had an attempt. Those between them still wait.
fn pass_over_begun(job: &mut Job, mut begun: Vec<Range<u32>>) {
    begun.sort_by_key(|range| range.start);
    for mut range in begun {
        while !range.is_empty() {
            job.phase = Phase::Started;
            let group = job.group_of(range.start);
            let tasks = &mut job.groups[group];
            for never_started in tasks.next..range.start {
                tasks.put_back(never_started, History::default());
            }
            // A job that was scaled down has had tasks past its end.
            tasks.next = if range.start < tasks.end { range.end.min(tasks.end) } else { range.end };
            range.start = tasks.next;
        }
    }
}
