//! Ranges: tasks that follow an attempt in its room, one after another, with no round between them.
//!
//! The ledger has one entry for a range, which is that of its current attempt.

use std::ops::Range;

use allot_model::{AttemptId, Span};

use crate::change::Change;
use crate::state::job::Phase;
use crate::state::ledger::{Attempt, Life};
use crate::state::tasks::History;
use crate::state::{AttemptKey, JobKey};
use crate::{Decision, Engine, Outcome, StopCause, TaskStart};

/// Every task of a range begins well within this time.
const NEAR_A_WINDOW: Span = Span::from_seconds(10);

impl Engine {
    pub(crate) fn grant_followers(&mut self, key: AttemptKey, most: u32) -> Range<u32> {
        let Attempt { job, task, life, on_trial, ref seat, ref followers, .. } =
            self.state.ledger[key];
        let starts = (self.state.now, self.state.now + NEAR_A_WINDOW);
        let is_held = on_trial
            || !self.state.holds.calendar(seat.node).is_empty()
            || self.state.window_in_the_way(job, seat.node, starts).is_some();
        let (group, record) = (seat.group, &self.state.jobs[job]);
        let goes_on = life == Life::Running && record.phase == Phase::Started && !record.is_held;
        if !goes_on || is_held || record.shape.is_gang() || !followers.is_empty() {
            return Range::default();
        }
        // Ranges shrink toward a job's end, so that its rooms all finish at about the same time.
        let share = record.groups[group].waiting() / self.state.ledger.of_job(job).running();
        let tasks = &mut self.state.jobs.change(job, &mut self.changes).groups[group];
        let followers = tasks.take_unbegun(task, most.min(share));
        self.state.ledger.set_followers(key, followers.clone());
        self.trim_holds(job);
        followers
    }

    /// The followers wait again, as if they had never been granted.
    pub(crate) fn return_followers(&mut self, key: AttemptKey) {
        let Attempt { job, ref seat, ref followers, .. } = self.state.ledger[key];
        if followers.is_empty() {
            return;
        }
        let tasks = &mut self.state.jobs.change(job, &mut self.changes).groups[seat.group];
        for task in followers.clone() {
            tasks.put_back(task, History::default());
        }
        self.state.ledger.set_followers(key, Range::default());
        self.changes.push(Change::JobUnblocked(job));
    }

    /// Nobody knows how far a range on a lost node has got, so each of its tasks has had an attempt.
    pub(crate) fn lose(&mut self, key: AttemptKey) {
        let mut next = Some(key);
        while let Some(key) = next {
            next = self.end(key, Outcome::Lost);
        }
    }

    /// Gives the room of an attempt that has left the ledger to its first follower, if it has one.
    /// An order to stop is for the whole range, so the follower inherits that.
    pub(super) fn hand_over(&mut self, after: AttemptId, mut ended: Attempt) -> Option<AttemptKey> {
        let (task, now) = (ended.followers.next()?, self.state.now);
        let deadline = match ended.life {
            Life::Running => self.state.jobs[ended.job].shape.deadline(now),
            Life::Stopping { .. } | Life::Stuck { .. } => ended.deadline,
        };
        let (node, gpus) =
            (self.state.nodes[ended.seat.node].spec.name.clone(), ended.seat.devices.clone());
        let is_surplus = ended.life == Life::Running && !self.is_wanted(ended.job, task);
        let history = History { attempts: 1, failures: 0 };
        let key =
            self.charge(Attempt { task, history, started: now, deadline, logged: None, ..ended });
        let attempt = self.state.attempt_id(key);
        self.log.push(Decision::Follow { after, start: TaskStart { attempt, node, gpus } });
        if is_surplus {
            self.stop(key, StopCause::ScaledDown);
        }
        Some(key)
    }

    fn is_wanted(&self, job: JobKey, task: u32) -> bool {
        let job = &self.state.jobs[job];
        job.groups[job.group_of(task)].wants(task)
    }
}
