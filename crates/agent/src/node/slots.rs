//! Follows what happens in each slot, and gives free ones to the starts that wait.

use allot_model::protocol::{Ended, Exit, Report};
use tracing::{info, warn};

use super::{Attempt, Node};
use crate::keeper::message::Command;
use crate::slot::{Event, State};
use crate::task::{self, Launch};

impl Node {
    /// Returns whether the server must hear of the slots again.
    pub(super) fn handle(&mut self, index: u32, event: Event) -> bool {
        let Some(slot) = self.slots.get_mut(&index) else { return false };
        let (was_ready, old_failure) = (slot.counts_as_ready(), slot.failure().cloned());
        let (mut ended, mut returned) = (None, None);
        match event {
            Event::Condition(attempt, condition, tally) => {
                return self.note_condition(attempt, condition, tally);
            }
            Event::Returned(attempt) => returned = Some(attempt),
            Event::Prepared(sandbox, took) => {
                slot.state = State::Ready(sandbox);
                self.news.push(Report::SlotStarted(took));
            }
            Event::NotPrepared(cause) => {
                slot.state = State::Preparing { last_failure: Some(cause) }
            }
            Event::Unreachable(cause) => slot.keeper_failure = Some(cause),
            Event::Reached { running, grant, has_followers } => {
                returned = running.filter(|_| !has_followers);
                slot.keeper_failure = None;
                if matches!(slot.state, State::Unknown) {
                    (slot.state, slot.attempt) = (State::Unprepared, running);
                    self.unknown_slots -= 1;
                    if let Some(attempt) = running {
                        self.attempts.insert(attempt, Attempt::new(Some(index), has_followers));
                        self.grants.adopt(attempt, grant);
                        self.hello_is_stale = true;
                    }
                }
            }
            Event::Ended(end) => {
                let was_here = slot.attempt.take_if(|attempt| *attempt == end.attempt).is_some();
                // Its sandbox may have died, so the slot is made anew.
                if was_here
                    && matches!((&end.exit, &slot.state), (Exit::NodeFault(_), State::Ready(_)))
                {
                    slot.state = State::Unprepared;
                }
                if was_here {
                    self.hand_over(&end, index);
                }
                ended = Some(end);
            }
        }
        if let Some(attempt) = returned {
            self.note_return(attempt);
        }
        let Some(slot) = self.slots.get(&index) else { return false };
        let (is_ready, failure) = (slot.counts_as_ready(), slot.failure().cloned());
        let lingered = |ended: &Ended| self.reported_slots.lingering.contains(&ended.attempt);
        let has_lingered = ended.as_ref().is_some_and(lingered);
        if let Some(ended) = ended {
            self.end(ended, Some(index));
        }
        if let Some(cause) = &failure {
            if failure != old_failure {
                warn!(slot = index, cause, "a slot is out of use, and will be tried again");
            }
            self.turn_away_waiting(cause);
        } else if old_failure.is_some() {
            info!(slot = index, "a slot works again");
        }
        self.review(index);
        has_lingered || (is_ready, failure) != (was_ready, old_failure)
    }

    /// Offers a slot that is free, and prepares one that could be.
    pub(super) fn review(&mut self, index: u32) {
        let Some(slot) = self.slots.get_mut(&index) else { return };
        let is_wanted = index < self.machine.slots;
        if is_wanted && matches!(slot.state, State::Unprepared) && slot.attempt.is_none() {
            slot.state = State::Preparing { last_failure: None };
            while self.preparations.try_join_next().is_some() {}
            self.preparations.spawn(self.preparer.clone().bring_up(index, self.events.clone()));
        }
        if slot.is_free() {
            self.free.insert(index);
        } else {
            self.free.remove(&index);
        }
    }

    pub(super) fn dispatch(&mut self) {
        while let Some(index) = self.free.first().copied()
            && let Some(slot) = self.slots.get_mut(&index)
            && let State::Ready(sandbox) = &slot.state
            && let Some((start, environment)) = self.waiting.pop_front()
        {
            let grant = match self.grants.make(&start, self.fitness.gpus()) {
                Ok(grant) => grant,
                Err(fault) => {
                    self.end(task::ended(start.attempt, fault), None);
                    continue;
                }
            };
            let (settings, sandbox) = (self.settings.clone(), sandbox.clone());
            self.free.remove(&index);
            slot.attempt = Some(start.attempt);
            self.attempts.entry(start.attempt).and_modify(|held| held.slot = Some(index));
            let launch = Box::new(Launch {
                start,
                environment,
                settings,
                sandbox,
                grant,
                deadline: None,
                lacking: Vec::new(),
            });
            slot.command(Command::Run { launch, lease: self.lease });
        }
        for (attempt, cpus) in self.grants.take_moves() {
            if let Some(slot) = self.slot_of(attempt) {
                self.command(slot, Command::Move { attempt, cpus });
            }
        }
    }

    /// Fails the starts that wait, so that they can run elsewhere: a slot may be long in coming.
    fn turn_away_waiting(&mut self, cause: &str) {
        self.dispatch();
        for (start, _) in std::mem::take(&mut self.waiting) {
            let fault = Exit::NodeFault(format!("no slot is ready: {cause}"));
            self.end(task::ended(start.attempt, fault), None);
        }
    }
}
