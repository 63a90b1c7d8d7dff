//! Which pod is charged for a claim, and how much.
//!
//! A claim that several pods share is charged to one of them at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use allot_model::{Name, Span, Time};

use super::{DeviceUsers, Links};
use crate::devices::{Counts, Demand, Hindrance, Lasts, Stake};
use crate::names::PodId;
use crate::scheduler::pods::State;
use crate::scheduler::report::{Obstacle, ObstacleReason};
use crate::scheduler::{Agenda, Scheduler, Timer};

type Timers = BTreeSet<(Time, Timer)>;

impl Scheduler {
    /// For a pod that has no seat: what it asks for.
    pub(super) fn quote(&mut self, id: PodId) {
        let tracked = &self.pods[&id];
        let Some(claims) = &tracked.pod.device_claims else { return };
        let stakes = Vec::from_iter(claims.keys.iter().map(|key| self.stake(id, key)));
        // A pod with a claim keeps its amount, since victims may have gone for just that amount.
        let is_settled =
            matches!(tracked.state, State::Waiting(job) if !self.jobs[&job].claims.is_empty());
        let quote = {
            let rules = &mut *self.rules.lock();
            rules.devices.quote(
                (&tracked.pod, claims),
                (&stakes, is_settled),
                &rules.nodes,
                self.now,
            )
        };
        let paid = claims.keys.iter().zip(&stakes).filter(|(_, stake)| stake.pays);
        let paid = paid.map(|(key, _)| key.clone()).collect();
        let (charge, demand, obstacle) = match quote {
            Ok(quote) => {
                match quote.lasts {
                    Lasts::Always => {}
                    Lasts::UntilDevicesChange => {
                        self.device_users.quote_again_on_change(id, self.now, &mut self.timers);
                    }
                    Lasts::ForNow => {
                        _ = self.timers.insert((next_second(self.now), Timer::Pod(id)))
                    }
                }
                (quote.charge, Some(quote.demand), None)
            }
            Err(hindrance) => {
                (Counts::default(), None, Some(self.explain_hindrance(id, hindrance)))
            }
        };
        let Some(user) = self.device_users.pods.get_mut(&id) else { return };
        if user.obstacle != obstacle {
            self.agenda.gangs.extend(self.pods[&id].gang.clone());
        }
        user.obstacle = obstacle;
        self.charge(id, paid, charge, demand);
    }

    fn stake(&self, id: PodId, key: &Name) -> Stake {
        let Some(claim) = self.device_users.claims.get(key) else {
            return Stake { is_shared: false, pays: true };
        };
        // Members of a gang start together, so only one may ask for the devices. Other pods each
        // ask for them, since any may be the first to start.
        let gang = &self.pods[&id].gang;
        let is_fellow = |other: PodId| {
            self.pods.get(&other).is_some_and(|other| other.gang == *gang && !other.is_going())
        };
        let follows = gang.is_some() && claim.users().take_while(|it| *it < id).any(is_fellow);
        Stake {
            is_shared: claim.users().nth(1).is_some(),
            pays: !follows && claim.payers().next().is_none(),
        }
    }

    /// For a bound pod: the devices that it has, unless another pod is charged for them.
    pub(super) fn bill(&mut self, id: PodId) {
        let users = &self.device_users;
        let Some(user) = users.pods.get(&id) else { return };
        let rules = self.rules.lock();
        let pays_for = |key: &&Name| {
            let mut others = users.claims[*key].payers().filter(|payer| *payer != id);
            match user.links.paid.contains(key) {
                // The watch may show its claim deallocated before it shows that the pod has ended.
                true => !others.any(|other| users.pods[&other].links.is_bound),
                false => others.next().is_none() && rules.devices.claims.allocation(key).is_some(),
            }
        };
        let paid = Vec::from_iter(user.links.keys.iter().filter(pays_for).cloned());
        if user.is_billed && paid == user.links.paid {
            return;
        }
        let mut charge = Counts::default();
        for key in &paid {
            charge.add(&rules.devices.count_of(key));
        }
        // A claim that has no devices yet is billed when it gets them.
        let is_billed = paid.iter().all(|key| rules.devices.claims.allocation(key).is_some());
        drop(rules);
        self.device_users.pods.entry(id).and_modify(|user| user.is_billed = is_billed);
        self.charge(id, paid, charge, None);
    }

    fn charge(&mut self, id: PodId, paid: Vec<Name>, charge: Counts, demand: Option<Arc<Demand>>) {
        let Some(user) = self.device_users.pods.get_mut(&id) else { return };
        let is_news = (&user.charge, &user.demand) != (&charge, &demand);
        (user.charge, user.demand) = (charge, demand);
        let links = Links { paid, ..user.links.clone() };
        self.link(id, links);
        match self.pods.get_mut(&id).filter(|_| is_news) {
            Some(new) if new.state == State::New => self.device_users.add_to(id, &mut new.pod),
            Some(known) => {
                let pod = known.pod.clone();
                self.put_pod(pod);
            }
            None => {}
        }
    }

    fn explain_hindrance(&mut self, id: PodId, hindrance: Hindrance) -> Obstacle {
        match hindrance {
            Hindrance::Waiting(message) => {
                Obstacle::new(ObstacleReason::WaitingForDevices, message)
            }
            Hindrance::Rejected(message) => Obstacle::new(ObstacleReason::Rejected, message),
            Hindrance::Unsupported(what) => Obstacle::unsupported(&what),
            Hindrance::Busy => {
                self.timers.insert((next_second(self.now), Timer::Pod(id)));
                let message = "its claims are still being tried on the cluster's devices";
                Obstacle::new(ObstacleReason::WaitingForDevices, message)
            }
        }
    }
}

impl DeviceUsers {
    /// A quote goes by the devices that were free at some time in this second.
    fn quote_again_on_change(&mut self, id: PodId, now: Time, timers: &mut Timers) {
        if now < next_second(self.last_change) {
            timers.insert((next_second(now), Timer::Pod(id)));
        } else {
            self.changeable.insert(id);
        }
    }

    /// Call this when devices have been taken or freed.
    pub(super) fn note_change(&mut self, now: Time, agenda: &mut Agenda, timers: &mut Timers) {
        agenda.recheck = true;
        self.last_change = now;
        for id in std::mem::take(&mut self.changeable) {
            self.quote_again_on_change(id, now, timers);
        }
    }
}

fn next_second(after: Time) -> Time {
    Time::from_milliseconds(after.milliseconds() / 1000 * 1000) + Span::from_seconds(1)
}
