//! Changes the priority, time limit, queue, cap or start time of a job that waits or runs.

use allot_model::{Invalid, MEMORY, Span, TaskSet, Time, queue_path};

use super::admit::admit;
use super::route::refusal;
use super::terms::{Requester, check_priority, time_limit_in};
use crate::change::Change;
use crate::place::{self, Outlook};
use crate::state::job::Job;
use crate::state::ledger::{Attempt, Life};
use crate::state::shape::Shape;
use crate::state::{AccountKey, JobKey, State};
use crate::{Decision, Engine, Rejection, Submission};

/// What is absent stays as it is.
#[derive(Debug, Clone, Copy)]
pub struct Update<'a> {
    pub by: Requester<'a>,
    pub priority: Option<i32>,
    pub time_limit: Option<Span>,
    /// `u32::MAX` is no cap.
    pub max_running: Option<u32>,
    /// The job with all its new terms, as its owner would submit it to the queue that it moves to.
    pub moved: Option<Submission<'a>>,
}

impl Engine {
    pub(crate) fn update(&mut self, key: JobKey, update: Update<'_>) -> Result<(), Rejection> {
        self.check_windows(key, None, update.time_limit)?;
        let job = &self.state.jobs[key];
        let (priority, limit) = (update.priority.unwrap_or(job.priority), job.shape.time_limit);
        let (account, time_limit) = match update.moved {
            Some(submission) => self.enter_other_queue(key, submission)?,
            None => {
                let queue = self.state.queues.queue_of(job.account);
                let queue = (queue.name(), &queue.config);
                if priority > job.priority {
                    check_priority(queue, priority, update.by)?;
                }
                let asked = update.time_limit.map(|asked| time_limit_in(queue, Some(asked)));
                (job.account, asked.transpose()?.unwrap_or(limit))
            }
        };

        let job = &self.state.jobs[key];
        if (account, priority) != (job.account, job.priority) {
            self.reposition(key, account, priority);
        }
        if update.time_limit.is_some() || time_limit != limit {
            let shape = Shape { time_limit, ..Shape::clone(&self.state.jobs[key].shape) };
            self.reshape(key, shape);
            self.limit_attempts(key, None, time_limit);
        }
        let job = self.state.jobs.change(key, &mut self.changes);
        job.max_running = update.max_running.unwrap_or(job.max_running);
        let queue = self.state.queues.path_of(account).clone();
        self.log.push(Decision::Updated { job: job.id, queue, time_limit });
        self.trim_holds(key);
        self.changes.push(Change::JobUnblocked(key));
        Ok(())
    }

    pub(crate) fn postpone(&mut self, key: JobKey, until: Time) {
        self.state.jobs.postpone(key, until, self.state.now, &mut self.changes);
        self.trim_holds(key);
    }

    /// For the attempts that these tasks have running, and no later ones.
    pub(crate) fn limit_tasks(
        &mut self,
        key: JobKey,
        tasks: &TaskSet,
        time_limit: Span,
    ) -> Result<(), Invalid> {
        let queue = self.state.queues.queue_of(self.state.jobs[key].account);
        let time_limit = time_limit_in((queue.name(), &queue.config), Some(time_limit))?;
        self.check_windows(key, Some(tasks), time_limit)?;
        self.limit_attempts(key, Some(tasks), time_limit);
        Ok(())
    }

    /// A longer limit must not be a way into a window for work that cannot be evicted from it.
    fn check_windows(
        &self,
        job: JobKey,
        tasks: Option<&TaskSet>,
        limit: Option<Span>,
    ) -> Result<(), Invalid> {
        let state = &self.state;
        let Some(limit) = limit.filter(|_| !state.is_evictable(&state.jobs[job])) else {
            return Ok(());
        };
        let reached = self.attempts_among(job, tasks).into_iter().find_map(|key| {
            let Attempt { seat, started, deadline, .. } = &state.ledger[key];
            let mut windows = state.windows_against(job, seat.node, state.now);
            windows.find(|window| (*deadline..*started + limit).contains(&window.from))
        });
        let Some(window) = reached else { return Ok(()) };
        let message =
            format!("it would run into the window `{}`, and may not be evicted", window.name);
        Err(Invalid::new(message).at("time_limit"))
    }

    fn limit_attempts(&mut self, job: JobKey, tasks: Option<&TaskSet>, limit: Option<Span>) {
        for key in self.attempts_among(job, tasks) {
            let Attempt { life, started, .. } = self.state.ledger[key];
            if life == Life::Running {
                self.set_life(key, (life, Shape::deadline_under(limit, started)));
            }
        }
    }

    /// Gives the job's account there, and its time limit. A refusal leaves no trace.
    fn enter_other_queue(
        &mut self,
        key: JobKey,
        submission: Submission<'_>,
    ) -> Result<(AccountKey, Option<Span>), Rejection> {
        let admission = admit(&self.state, submission)?;
        let has_default_memory = admission.queue.config.default_memory_per_cpu.is_some();
        let (path, time_limit) = (admission.queue.path.into_owned(), admission.terms.time_limit);
        let asked = queue_path(submission.spec.queue.as_deref().unwrap_or_default());
        if path != asked && !path.ends_with(&format!(".{asked}")) {
            return Err(refusal(format!("a job for `{asked}` would be placed in `{path}`")));
        }
        let is_unlimited = submission.spec.demands().any(|(_, asked)| asked.get(MEMORY).is_none());
        if is_unlimited && has_default_memory {
            return Err(refusal(format!(
                "`{path}` limits every task's memory, and this job names none; submit it there anew"
            )));
        }
        let account = self.enter_queue((&path, admission.partition), submission.user, None);
        let is_over = self.would_break_limits(key, account);
        let left = if is_over { account } else { self.state.jobs[key].account };
        self.state.queues.leave(left);
        if is_over {
            return Err(refusal(format!("its running tasks would break a limit of `{path}`")));
        }
        Ok((account, time_limit))
    }

    /// Whether the job's running tasks would exceed a limit in `account`. Without this check, moving
    /// running work from queue to queue would get round all limits.
    fn would_break_limits(&mut self, key: JobKey, account: AccountKey) -> bool {
        let attempts = Vec::from_iter(self.state.ledger.of_job(key).attempts());
        let used = self.state.ledger.of_job(key).used.clone();
        let (home, unheard) = (self.state.jobs[key].account, &mut Vec::new());
        self.state.jobs.change(key, unheard).account = account;
        let (state, job) = (&self.state, &self.state.jobs[key]);
        let is_new = |at: AccountKey| !state.queues.is_within(home, at);
        let bounds = place::limits(state, key, &used, Outlook::BesideTrials(None));
        let breaks_max = bounds.iter().filter_map(place::Limit::bound).any(|(at, ..)| is_new(at));
        let is_full =
            state.queues.ancestry(account).filter(|(at, _)| is_new(*at)).any(|(_, it)| {
                state.queues[it.queue].running_job_limits(&job.owner).any(|(party, most)| {
                    state.ledger.census(it.queue, party.as_ref()).map_or(0, |it| it.count()) >= most
                })
            });
        self.state.jobs.change(key, unheard).account = home;
        !attempts.is_empty() && (breaks_max || is_full)
    }

    /// Moves jobs between their queues' accounts and their users', as `share_among_users` now says.
    pub(crate) fn regroup_users(&mut self) {
        let State { queues, jobs, .. } = &self.state;
        if !queues.accounts().any(|(_, account)| queues.is_outgrown(account)) {
            return;
        }
        let moving = jobs.iter().filter(|(_, job)| queues.is_outgrown(queues.account(job.account)));
        for key in Vec::from_iter(moving.map(|(key, _)| key)) {
            let Job { account: old, priority, ref owner, .. } = self.state.jobs[key];
            let (user, old_account) = (owner.user.clone(), self.state.queues.account(old));
            let account = self.join_queue((old_account.queue, old_account.partition), &user);
            self.reposition(key, account, priority);
            self.state.queues.leave(old);
        }
    }

    /// What the job holds was earned in its old place, so it lets go, and earns it anew.
    fn reposition(&mut self, key: JobKey, account: AccountKey, priority: i32) {
        self.release_reservation(key);
        for claim in self.state.holds.claims_of(key).clone() {
            self.release_claim(claim);
        }
        let attempts = Vec::from_iter(self.state.ledger.of_job(key).attempts());
        let attempts = Vec::from_iter(attempts.into_iter().filter_map(|it| self.discharge(it)));
        self.wake();
        self.waiting.remove_job(key);
        let job = self.state.jobs.change(key, &mut self.changes);
        let old = std::mem::replace(&mut job.account, account);
        job.priority = priority;
        for mut attempt in attempts {
            let queues = &self.state.queues;
            let has_moved = queues.whole_account(old) != queues.whole_account(account);
            for branch in [&mut attempt.shield, &mut attempt.won_for] {
                branch.take_if(|branch| has_moved || !queues.is_within(account, *branch));
            }
            self.charge(Attempt { account, priority, ..attempt });
        }
    }
}
