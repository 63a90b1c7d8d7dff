//! Brings back what a driver stored, and attempts that were given up for lost.

use allot_model::{AttemptId, Invalid, NodeSpec, Time};

use super::admit::{check_new, new_job};
use super::run::stopping;
use crate::change::Change;
use crate::state::holds::{Asker, Cause, Usable};
use crate::state::job::Phase;
use crate::state::ledger::{Attempt, Life};
use crate::state::shape::{Seat, Seats, Shape};
use crate::state::tasks::History;
use crate::state::{AccountKey, AttemptKey, JobKey, NodeKey, State};
use crate::{
    Claim, Decision, Engine, Fate, Progress, Rejection, Running, StopCause, Submission,
    TaskProgress, TaskState,
};

impl Engine {
    pub(crate) fn restore(
        &mut self,
        submission: Submission<'_>,
        mut progress: Progress,
    ) -> Result<(), Invalid> {
        check_new(&self.state, submission)?;
        let partition = self.state.nodes.partition_for(&progress.partition);
        let account =
            self.enter_queue((&progress.queue, partition), submission.user, submission.quotas);
        let shape = Shape::of(submission, &self.state.words);
        let mut job = new_job(&mut self.state, submission, account, shape);
        (job.since, job.ousted) = (progress.waits_since, progress.ousted);
        job.lost_trial = progress.lost_trial;
        job.handicap = progress.handicap.unwrap_or(job.handicap);
        (job.succeeded, job.failed) = (progress.finished.succeeded, progress.finished.failed);
        if let (Some(tasks), [only]) = (progress.scaled_to, &mut job.groups[..]) {
            only.resize(tasks);
        }
        let listed = progress
            .tasks
            .iter()
            .flat_map(|stored| [stored.task..stored.task + 1, stored.followers.clone()]);
        job.skip_begun(&listed.chain(progress.finished.tasks).collect());
        job.is_held = progress.set_aside.is_held;
        job.set_held_tasks(&progress.set_aside.held);
        job.cancel_tasks(&progress.set_aside.cancelled);
        let key = self.state.jobs.insert(job, &mut self.changes);
        progress.tasks.sort_by_key(|task| task.task);
        let attempts: Vec<_> =
            progress.tasks.into_iter().filter_map(|task| self.restore_task(key, task)).collect();
        for attempt in &attempts {
            self.backdate(*attempt, progress.charged_until);
        }
        let job = self.state.jobs.change(key, &mut self.changes);
        if progress.cancelled {
            self.state.jobs.cancel(key, &mut self.changes);
            self.stop_all(key, 0, StopCause::Cancelled);
        } else if job.shape.is_gang() && job.failed > 0 || job.first_only && job.succeeded > 0 {
            job.phase = Phase::Ending;
        }
        self.restore_claims(key, progress.claims);
        self.trim_holds(key);
        self.conclude(key);
        for attempt in attempts {
            if !self.state.nodes[self.state.ledger[attempt].seat.node].up {
                self.lose(attempt);
            }
        }
        Ok(())
    }

    /// Returns the task's attempt, if it is running.
    fn restore_task(&mut self, key: JobKey, stored: TaskProgress) -> Option<AttemptKey> {
        let TaskProgress { task, attempt, failures, state, followers } = stored;
        let job = self.state.jobs.change(key, &mut self.changes);
        let group = job.group_of(task);
        let tasks = &mut job.groups[group];
        let history = History { attempts: attempt, failures };
        match state {
            TaskState::Running(running) => {
                let attempt = self.resume(key, task, history, running);
                self.state.ledger.set_followers(attempt, followers);
                return Some(attempt);
            }
            TaskState::Ended(Fate::Succeeded) => job.succeeded += 1,
            TaskState::Ended(Fate::Failed) => job.failed += 1,
            TaskState::Ended(Fate::Waiting | Fate::Dropped) => _ = tasks.put_back(task, history),
        }
        None
    }

    fn resume(&mut self, job: JobKey, task: u32, history: History, running: Running) -> AttemptKey {
        let node = self.node_for(&NodeSpec {
            partition: self.state.nodes.partition(self.state.partition_of(job)).name.clone(),
            ..NodeSpec::bare(running.node)
        });
        let seat = Seat { group: self.state.jobs[job].group_of(task), node, devices: running.gpus };
        let [shield, won_for] =
            [running.shield, running.won_for].map(|path| self.branch_named(job, path.as_deref()));
        let started = running.started;
        let time_limit = running.time_limit.or(self.state.jobs[job].shape.time_limit);
        let limit = Shape::deadline_under(time_limit, started);
        let (life, deadline) = match running.stopping {
            Some((told, cause)) => stopping(cause, told, self.state.scheduling.grace_period, limit),
            None => (Life::Running, limit),
        };
        let attempt = Attempt::new((job, &self.state.jobs[job]), (task, history), seat, started);
        let (on_trial, won_for) =
            (running.on_trial && attempt.shape.is_evictable(), won_for.or(shield));
        self.charge(Attempt {
            deadline,
            life,
            on_trial,
            is_resumed: true,
            shield,
            won_for,
            ..attempt
        })
    }

    /// Charges budgets for the time before the engine had the attempt.
    fn backdate(&mut self, key: AttemptKey, charged_until: Time) {
        let State { past, queues, ledger, now, .. } = &mut self.state;
        let whose = (queues.path_of(ledger[key].account), &ledger[key].owner.user);
        past.spending.backdate(
            whose,
            ledger[key].ask(),
            ledger[key].started.max(charged_until),
            *now,
        );
    }

    fn branch_named(&self, job: JobKey, path: Option<&str>) -> Option<AccountKey> {
        let account = self.state.queues.whole_account(self.state.jobs[job].account);
        let mut lineage = self.state.queues.lineage(account).map(|(key, _)| key);
        lineage.find(|key| Some(&**self.state.queues.path_of(*key)) == path)
    }

    fn restore_claims(&mut self, key: JobKey, claims: Vec<Claim>) {
        // Its nodes have to report before it can start.
        let due = self.state.now
            + self.state.scheduling.grace_period
            + self.state.scheduling.node_timeout;
        let shape = self.state.jobs[key].shape.clone();
        let mut restored: Vec<(Seats, Cause, Time)> = Vec::new();
        let mut wanted: Vec<u32> =
            self.state.jobs[key].groups.iter().map(|tasks| tasks.waiting()).collect();
        for Claim { node: name, made, tasks, reason, shield, won_for } in &claims {
            let is_usable = |node: &NodeKey| {
                let node = &self.state.nodes[*node];
                node.is_open() && node.partition == self.state.partition_of(key)
            };
            let Some(node) = self.state.nodes.named(name).ok().filter(is_usable) else { continue };
            let [shield, won_for] =
                [shield, won_for].map(|at| self.branch_named(key, at.as_deref()));
            let cause = Cause { reason: *reason, shield, won_for: won_for.or(shield) };
            let mut room =
                Usable::on(&self.state, node, Asker::Anyone).once_vacated_beside_trials();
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
        if is_whole && self.state.has_request(key) {
            for (seats, cause, made) in restored {
                self.record_claim(key, seats, cause, made, due);
            }
        }
        for Claim { node, .. } in claims {
            let calendar =
                self.state.nodes.named(&node).ok().map(|node| self.state.holds.calendar(node));
            if calendar.is_none_or(|calendar| calendar.claimed_by(key).next().is_none()) {
                self.log
                    .push(Decision::Released { job: self.state.jobs[key].id, node: Some(node) });
            }
        }
        self.changes.push(Change::PartitionChanged(self.state.partition_of(key)));
    }

    pub(crate) fn adopt(&mut self, id: AttemptId, running: Running) -> Result<(), Rejection> {
        let key = self.state.jobs.live(id.job)?;
        let is_up = self.state.nodes[self.state.nodes.named(&running.node)?].up;
        let job = self.state.jobs.change(key, &mut self.changes);
        let (is_gang, tasks) = (job.shape.is_gang(), job.tasks_of(id.task));
        match tasks.history(id.task) {
            Some(history) if history.attempts == id.attempt && is_up && !is_gang => {
                tasks.take_returned(id.task);
                self.resume(key, id.task, history, running);
                self.trim_holds(key);
                // A limit on running jobs does not bind it any more.
                self.changes.push(Change::JobUnblocked(key));
                Ok(())
            }
            _ => Err(Invalid::new("the task has moved on without this attempt").into()),
        }
    }
}
