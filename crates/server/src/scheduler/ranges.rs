//! Grants short tasks in ranges, follows a range's progress, and takes back what has not begun.
//!
//! Only a range's current attempt is in the ledger, and its record names the tasks that follow.

use std::ops::Range;

use allot_engine::{Input, TaskStart};
use allot_model::api::AttemptState;
use allot_model::protocol::Order;
use allot_model::{AttemptId, Capability, JobId, Name};
use allot_store::{AttemptDetails, AttemptRecord};

use super::Scheduler;
use super::decisions::Unknown;

impl Scheduler {
    /// The tasks that are to follow an attempt which is about to start. Mostly there are none.
    pub(super) fn grant_range(&mut self, id: AttemptId, node: &Name) -> Range<u32> {
        let is_able = self
            .nodes
            .get(node)
            .is_some_and(|node| node.record.capabilities.has(Capability::Ranges));
        let job = self.jobs.get_mut(&id.job).filter(|job| is_able && job.may_have_ranges);
        let Some(job) = job.filter(|job| job.pace.followers() > 0) else { return Range::default() };
        let followers = self.engine.grant_range(id, job.pace.followers());
        if !followers.is_empty() {
            job.record.begun.insert(followers.clone());
        }
        followers
    }

    /// Records that a follower has taken the place of the attempt `after`, which has just ended.
    pub(super) fn follow(&mut self, after: AttemptId, start: TaskStart) -> Result<(), Unknown> {
        let ended = self.round.changes.attempts.get_mut(&after).ok_or(Unknown::Attempt(after))?;
        let mut followers = std::mem::take(&mut ended.followers);
        followers.next();
        let details = AttemptDetails {
            state: if ended.stop.is_some() {
                AttemptState::Stopping
            } else {
                AttemptState::Running
            },
            // The eviction befalls whichever task runs when the order arrives.
            eviction: match ended.details.state {
                AttemptState::Evicted => ended.details.eviction.clone(),
                _ => ended.details.eviction.take(),
            },
            unenforced: ended.details.unenforced.clone(),
            ..AttemptDetails::new(
                start.attempt,
                start.node,
                start.gpus.to_vec(),
                ended.details.ended.unwrap_or(self.now),
            )
        };
        let was_limited = ended.time_limit.is_some();
        let (shield, won_for) = (ended.shield.clone(), ended.won_for.clone());
        let (stop, stamp, range_of) =
            (ended.stop, ended.stamp, ended.range_of.or(Some(after.task)));
        if let Some((stop, node)) = stop.zip(self.nodes.get_mut(&details.node)) {
            node.expect_death(start.attempt, stop.time + stop.grace);
        }
        let record = AttemptRecord {
            shield,
            won_for,
            stop,
            stamp,
            followers,
            range_of,
            ..AttemptRecord::new(details)
        };
        self.begin(start.attempt, record)?;
        // The follower has begun with the time limit that its range was sent with, so it must be
        // told of the new one.
        let limit = self.jobs.get(&after.job).and_then(|job| job.time_limit);
        if let Some(time_limit) = limit.filter(|_| was_limited) {
            self.limit(start.attempt, time_limit);
        }
        Ok(())
    }

    /// The node has said that none of the attempt's followers has begun, or will.
    pub(super) fn take_back_followers(&mut self, id: AttemptId) {
        let attempt = self.attempts.get_mut(&id).filter(|attempt| !attempt.followers.is_empty());
        let Some(attempt) = attempt else { return };
        let followers = std::mem::take(&mut attempt.followers);
        self.round.changes.attempts.insert(id, attempt.clone());
        if let Some(job) = self.touch(id.job) {
            job.record.begun.remove(followers);
        }
        self.inform(Input::Returned(id));
    }

    pub(super) fn recall_ranges_on(&mut self, node: &Name) {
        let attempts = self.nodes.get(node).into_iter().flat_map(|node| &node.attempts);
        self.recall(attempts.copied().collect());
    }

    pub(super) fn recall_ranges_of(&mut self, job: JobId) {
        self.recall(self.running_from(job, 0).map(|(id, _)| *id).collect());
    }

    /// An order that is lost is not given again, since a node soon ends any range by itself.
    fn recall(&mut self, attempts: Vec<AttemptId>) {
        for attempt in attempts {
            let record = self.attempts.get(&attempt).filter(|record| !record.followers.is_empty());
            if let Some(node) = record.map(|record| record.details.node.clone()) {
                self.order(&node, Order::Recall { attempt });
            }
        }
    }
}
