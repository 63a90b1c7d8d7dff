//! A model of the shell around the scheduler: terms, commits and agents' connections.

mod session;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use allot_model::protocol::Order;
use allot_model::{Span, Time};

use self::session::Session;
use super::clients::{Answer, Request};
use super::store::LEASE;
use super::witness::Breach;
use super::world::{Bug, World};
use crate::scheduler::{Connection, Effect, Moment, Now, Outgoing, Round, Scheduler};

const RENEWAL_INTERVAL: Span = Span::from_milliseconds(500);

pub(super) struct Server {
    index: usize,
    term: Option<Term>,
    next_try: Time,
    paused_until: Time,
}

struct Term {
    scheduler: Scheduler,
    epoch: u64,
    began: Time,
    held_until: Time,
    next_renewal: Time,
    /// When the scheduler has to advance.
    due: Time,
    sessions: BTreeMap<Connection, Session>,
    /// They wait for the next round to be stored.
    answers: Vec<Answer>,
    commit: Option<Commit>,
}

/// A commit reaches the store, and some time later the server hears that it has.
struct Commit {
    round: Round,
    answers: Vec<Answer>,
    is_stored: bool,
    due: Time,
}

impl Server {
    pub(super) fn new(index: usize) -> Self {
        Self { index, term: None, next_try: Time::ZERO, paused_until: Time::ZERO }
    }

    pub(super) fn is_leading(&self) -> bool {
        self.term.is_some()
    }

    pub(super) fn step(&mut self, world: &mut World) {
        if world.now() < self.paused_until {
            return;
        }
        if self.term.is_none() && self.next_try <= world.now() {
            self.next_try = world.clock.after_any(200..=500);
            self.term = Term::begin(self.index, world);
        }
        while let Some(connection) = world.network.accept(self.index) {
            match &mut self.term {
                Some(term) => _ = term.sessions.insert(connection, Session::new(connection, world)),
                None => world.network.wire(connection).orders.close(&mut world.clock),
            }
        }
        if self.term.as_mut().is_some_and(|term| !term.step(world)) {
            self.step_down(world);
        }
    }

    /// A request to a server that does not lead, or is paused, is lost.
    pub(super) fn ask(&mut self, request: Request, world: &mut World) {
        let Some(term) = self.term.as_mut().filter(|_| self.paused_until <= world.now()) else {
            return;
        };
        term.wake(world);
        let answer = request.make(&mut term.scheduler, &world.store);
        if world.has(Bug::AnswersBeforeStoring) {
            answer.deliver(world);
        } else {
            term.answers.push(answer);
        }
    }

    /// The commit that is under way may still reach the store.
    pub(super) fn crash(&mut self, back_at: Time, world: &mut World) {
        let Some(mut term) = self.term.take() else { return };
        if let Some(commit) = term.commit.take().filter(|commit| !commit.is_stored)
            && world.clock.random.bool()
        {
            term.store(&commit.round, world);
        }
        for connection in term.sessions.into_keys() {
            world.network.wire(connection).orders.close(&mut world.clock);
        }
        self.next_try = back_at;
    }

    /// As after a commit that has failed, or at a shutdown.
    pub(super) fn step_down(&mut self, world: &mut World) {
        let Some(epoch) = self.term.as_ref().map(|term| term.epoch) else { return };
        world.note(format_args!("server {} steps down", self.index));
        self.crash(world.clock.after_any(200..=500), world);
        world.store.release_lease(epoch);
    }

    pub(super) fn pause(&mut self, until: Time) {
        self.paused_until = until;
    }
}

impl Term {
    fn begin(index: usize, world: &mut World) -> Option<Self> {
        let (now, epoch) = (world.now(), world.store.take_lease(world.clock.now())?);
        world.note(format_args!("server {index} leads in epoch {epoch}"));
        let foundation = world.store.foundation();
        let mut term = Self {
            scheduler: Scheduler::new(foundation.counters, Rc::new(|_| {})),
            epoch,
            began: now,
            held_until: now + LEASE,
            next_renewal: world.clock.after(RENEWAL_INTERVAL),
            due: now,
            sessions: BTreeMap::new(),
            answers: Vec::new(),
            commit: None,
        };
        term.wake(world);
        term.scheduler.restore_cluster(foundation);
        term.scheduler.restore_jobs(world.store.unsettled());
        let is_whole = !term.scheduler.has_unusable_jobs();
        world.witness.require(is_whole, Breach::AcknowledgedAndLost, || "a job is unusable".into());
        term.scheduler.finish_restoring();
        Some(term)
    }

    /// Returns whether the term goes on. One that was paused past its lease notices only last.
    fn step(&mut self, world: &mut World) -> bool {
        let now = world.now();
        for (connection, mut session) in std::mem::take(&mut self.sessions) {
            if session.step(self, world) {
                self.sessions.insert(connection, session);
            } else {
                session.close(self, world);
            }
        }
        if self.due <= now {
            self.advance(world);
        }
        if !self.write(world) {
            return false;
        }
        if self.next_renewal <= now {
            if !self.is_held(now) || !world.store.renew_lease(self.epoch, now) {
                return false;
            }
            (self.held_until, self.next_renewal) =
                (now + LEASE, world.clock.after(RENEWAL_INTERVAL));
        }
        true
    }

    fn is_held(&self, now: Time) -> bool {
        now < self.held_until
    }

    fn moment_of(&self, time: Time) -> Moment {
        Moment::default() + Duration::from(time - self.began)
    }

    /// Comes before anything is told to the scheduler.
    fn wake(&mut self, world: &World) {
        let time = world.now();
        self.scheduler.set_time(Now { moment: self.moment_of(time), time, certain_time: None });
        self.due = time;
    }

    fn advance(&mut self, world: &mut World) {
        self.wake(world);
        let idle = self.scheduler.advance().idle;
        let idle = idle.map(|idle| Span::from_milliseconds(idle.as_millis().max(1) as u64));
        self.due = idle.map_or(Time::NEVER, |idle| world.clock.after(idle));
        let concerns = self.scheduler.concerns();
        world
            .witness
            .require(concerns.is_empty(), Breach::Disagreement, || format!("{concerns:?}"));
    }

    /// Returns false if another server has taken over.
    fn write(&mut self, world: &mut World) -> bool {
        match self.commit.take_if(|commit| commit.due <= world.now()) {
            Some(Commit { round, answers, is_stored: true, .. }) => {
                self.carry_out(round.effects, world);
                for answer in answers {
                    answer.deliver(world);
                }
            }
            Some(commit) if self.store(&commit.round, world) => {
                let due = world.clock.after_any(1..=20);
                self.commit = Some(Commit { is_stored: true, due, ..commit });
            }
            Some(_) => return false,
            None => {}
        }
        if self.commit.is_none() && (self.scheduler.has_decided() || !self.answers.is_empty()) {
            let (mut round, answers) =
                (self.scheduler.take_round(), std::mem::take(&mut self.answers));
            if world.has(Bug::OrdersBeforeStoring) {
                self.carry_out(std::mem::take(&mut round.effects), world);
            }
            let due = world.clock.after_any(1..=60);
            self.commit = Some(Commit { round, answers, is_stored: false, due });
        }
        true
    }

    fn store(&self, Round { changes, .. }: &Round, world: &mut World) -> bool {
        if !world.store.is_led_by(self.epoch) {
            return false;
        }
        for event in &changes.events {
            world.note(format_args!("stored of job {}: {:?}", event.id, event.kind));
        }
        world.witness.store_commits(changes, &world.store);
        world.store.commit(changes);
        true
    }

    fn carry_out(&self, effects: Vec<Effect>, world: &mut World) {
        for effect in effects {
            let Effect::Send(connection, outgoing) = effect else { continue };
            let order = match outgoing {
                Outgoing::Order(Order::Stop { .. }) if world.has(Bug::DropsOrdersToStop) => {
                    continue;
                }
                Outgoing::Order(order) => order,
                Outgoing::Start(assignment) => {
                    let launch = assignment.launch.unpack().unwrap();
                    Order::Start(Box::new(assignment.into_start(launch, 0, None)))
                }
            };
            if self.sessions.contains_key(&connection) && self.is_held(world.now()) {
                // The protocol allows any order but the welcome to be repeated.
                let is_repeated = !matches!(order, Order::Welcome(_)) && world.clock.one_in(20);
                let frame = vec![order; 1 + usize::from(is_repeated)];
                world.network.wire(connection).orders.send(frame, &mut world.clock);
            }
        }
    }
}
