//! A running gang that has lost members: it goes first for a while, and then lets go.

use allot_engine::Check;
use allot_model::{JobId, Reason, ReasonCode, Span, Time};

use super::gang_shape::{GangKey, GangShape};
use super::report::{Obstacle, ObstacleReason};
use super::seats::{Seat, Taker};
use super::task_list::{Group, TaskList};
use super::windows::date;
use super::{Scheduler, Timer};
use crate::names::{NEXT_IN_GANG, PodId};

/// How long room is kept for replacements that may never come, and how long the first waits for the
/// others. Kubernetes takes about a minute to give up a lost node's pods.
const WAIT_FOR_REPLACEMENTS: Span = Span::from_seconds(120);

#[derive(Debug, Default)]
pub(super) struct Damage {
    /// How many members were missing at the last look, and when one was last lost.
    missing: usize,
    latest_loss: Time,
    /// Since when a replacement has waited.
    waits_since: Option<Time>,
    /// The job that keeps room for the replacements until they are all there.
    keeper: Option<JobId>,
    /// The losses came before this leader, so it has no seats to show what they were.
    is_inherited: bool,
}

impl Scheduler {
    /// How many members a running gang has lost that it needs. What it never had is no loss.
    pub(super) fn missing_members(&mut self, key: &GangKey, size: usize, staying: usize) -> usize {
        let gang = self.gang(key);
        gang.most_members = gang.most_members.min(size);
        let gang = &self.gangs[key];
        let running = gang.running.and_then(|id| self.jobs.get(&id));
        // A seat that is still kept goes to the next pod as it is.
        if running.is_none_or(|job| job.seats.iter().any(|seat| seat.taker == Taker::Awaited)) {
            return 0;
        }
        gang.most_members.saturating_sub(staying)
    }

    /// For a gang that was found bound. How many members it once had is not recorded, but a gap in
    /// the ring that their bindings form shows that it had more.
    pub(super) fn look_for_losses(&mut self, key: &GangKey, found: &[PodId]) {
        let is_there = |uid: &str| {
            self.successes.includes(uid)
                || self.ids_by_uid.get(uid).is_some_and(|id| self.pods[id].keeps_a_seat())
        };
        let mut members = found.iter().map(|id| &self.pods[id].pod.metadata);
        if members.any(|pod| pod.annotation(NEXT_IN_GANG).is_some_and(|next| !is_there(next))) {
            let gang = self.gang(key);
            (gang.most_members, gang.damage.is_inherited) = (usize::MAX, true);
        }
    }

    pub(super) fn take_in_replacements(&mut self, key: &GangKey) {
        for id in std::mem::take(&mut self.gang(key).joining) {
            let Some(job) = self.jobs.get(&id) else { continue };
            let is_settled = !job.on_trial && job.seats.iter().all(|seat| !seat.is_due);
            let jobs = Vec::from_iter(self.gangs[key].running.into_iter().chain([id]));
            if !(is_settled && self.rebuild(key, &jobs, Vec::new())) {
                self.gang(key).joining.push(id);
            }
        }
    }

    pub(super) fn repair(&mut self, key: &GangKey, missing: usize, ready: &[PodId]) {
        let now = self.now;
        let damage = &mut self.gang(key).damage;
        if std::mem::replace(&mut damage.missing, missing) < missing {
            damage.latest_loss = now;
        }
        damage.waits_since = (!ready.is_empty()).then(|| damage.waits_since.unwrap_or(now));
        let waits_since = damage.waits_since;
        let expected_until = self.replacements_expected_until(key);
        if ready.len() < missing && !self.has_come(expected_until, Timer::Gang(key.clone())) {
            let message = format!(
                "gang {} has lost {missing} pods, whose replacements start together",
                key.name
            );
            self.block_all(key, ready, &Obstacle::new(ObstacleReason::WaitingForGang, message));
            return self.keep_room(key, missing);
        }
        self.stop_keeping_room(key);
        let Some(waits_since) = waits_since else { return self.withdraw_gang(key) };
        let shape = GangShape::Gathered(missing.min(ready.len()));
        let task_list = self.list_tasks(key, &shape, ready, &[]);
        // Replacements go first only if they fit in what was lost. Otherwise a gang could start
        // small, and have its large pods pass the queue as replacements.
        let lost = self.lost_tasks(key, missing);
        let task_list =
            task_list.map(|tasks| TaskList { goes_first: lost.has_room_for(&tasks), ..tasks });
        let job = self.enter(key, &shape, task_list, ready);
        let deadline = waits_since + self.settings.repair_timeout;
        if !self.has_come(deadline, Timer::Gang(key.clone())) {
            return;
        }
        match job.filter(|job| !self.jobs[job].claims.is_empty()) {
            // Others are being evicted for the replacements, which must not be in vain.
            Some(_) => {
                _ = self.has_come(now + self.settings.bind_timeout, Timer::Gang(key.clone()))
            }
            None => self.let_go(key),
        }
    }

    fn replacements_expected_until(&self, key: &GangKey) -> Time {
        let Damage { latest_loss, waits_since, .. } = self.gangs[key].damage;
        let member = self.replaceable_member(key).map(|id| &self.pods[&id].pod.metadata);
        let job = member.and_then(|member| self.controllers.job_of(member));
        match (waits_since, job) {
            (Some(since), _) => since + WAIT_FOR_REPLACEMENTS,
            // A Job is sure to make the replacements, but backs off for up to ten minutes first.
            (None, Some(_)) => {
                latest_loss + self.settings.repair_timeout.max(WAIT_FOR_REPLACEMENTS)
            }
            (None, None) => latest_loss + WAIT_FOR_REPLACEMENTS,
        }
    }

    /// For `why`, if the gang is damaged.
    pub(super) fn explain_damage(&self, key: &GangKey) -> Option<Reason> {
        let damage = &self.gangs.get(key).filter(|gang| gang.damage.missing > 0)?.damage;
        let (code, lost) =
            (ReasonCode::Dependency, format!("it has lost {} of its pods", damage.missing));
        let (message, remedy) = match (damage.waits_since, damage.keeper) {
            (Some(since), _) => {
                let deadline = date(since + self.settings.repair_timeout);
                (
                    format!("{lost}, whose replacements wait"),
                    format!(
                        "unless they start by {deadline}, the rest are deleted and it waits as a whole"
                    ),
                )
            }
            (None, Some(_)) => {
                let until = date(self.replacements_expected_until(key));
                (
                    format!("{lost}, which have yet to be replaced"),
                    format!("free room is kept for them until {until}"),
                )
            }
            (None, None) => (format!("{lost}, which have not been replaced"), String::new()),
        };
        Some(Reason { code, message, remedy })
    }

    /// Call this when a gang lacks nothing that it has had, or no longer runs.
    pub(super) fn end_repair(&mut self, key: &GangKey) {
        self.stop_keeping_room(key);
        self.gang(key).damage = Damage::default();
    }

    fn keep_room(&mut self, key: &GangKey, missing: usize) {
        let (Some(pod), task_list) = (self.replaceable_member(key), self.lost_tasks(key, missing))
        else {
            return self.stop_keeping_room(key);
        };
        let keeper = self.gangs[key].damage.keeper.and_then(|id| self.jobs.get(&id));
        if keeper.is_some_and(|keeper| keeper.groups == task_list.groups) {
            return;
        }
        self.stop_keeping_room(key);
        let header = self.gang_header(key, pod);
        let id = JobId(self.next_number());
        if !task_list.groups.is_empty()
            && header.and_then(|header| self.submit(id, header, task_list)).is_ok()
        {
            self.gang(key).damage.keeper = Some(id);
        }
    }

    fn stop_keeping_room(&mut self, key: &GangKey) {
        let Some(id) = self.gang(key).damage.keeper.take() else { return };
        match self.jobs.get(&id).and_then(|job| job.started) {
            Some(_) => self.abandon(id),
            None => self.withdraw(id),
        }
    }

    /// A member that stays and has a controller, which is then likely to replace the others.
    fn replaceable_member(&self, key: &GangKey) -> Option<PodId> {
        self.gangs[key].members.iter().copied().find(|id| {
            let member = &self.pods[id];
            member.keeps_a_seat() && member.pod.metadata.controller.is_some()
        })
    }

    fn running_seats(&self, key: &GangKey) -> impl Iterator<Item = (&Seat, &Group)> {
        let job = self.gangs[key].running.and_then(|id| self.jobs.get(&id));
        job.into_iter().flat_map(|job| job.seats.iter().map(|seat| (seat, &job.groups[seat.group])))
    }

    fn lost_tasks(&self, key: &GangKey, missing: usize) -> TaskList {
        let mut task_list =
            TaskList { gang: Some(key.clone()), goes_first: true, ..TaskList::default() };
        let is_lost = |seat: &Seat| seat.pod().is_none_or(|pod| self.pods[&pod].is_going());
        for (_, group) in self.running_seats(key).filter(|(seat, _)| is_lost(seat)).take(missing) {
            task_list.add(Group { count: 1, ..group.clone() }, None);
        }
        if task_list.groups.is_empty()
            && self.gangs[key].damage.is_inherited
            && let Some((_, model)) = self.running_seats(key).last()
        {
            let count = u32::try_from(missing).unwrap_or(u32::MAX);
            task_list.add(Group { count, ..model.clone() }, None);
        }
        task_list
    }

    /// Deletes what is left of the gang, so that it waits again as a whole. If a disruption budget
    /// forbids that, it runs on, and its replacements wait like any pod.
    fn let_go(&mut self, key: &GangKey) {
        let taken = self.running_seats(key).filter(|(seat, _)| seat.pod().is_some());
        let attempts = Vec::from_iter(taken.map(|(seat, _)| seat.attempt));
        self.gang(key).most_members = 0;
        self.agenda.gangs.insert(key.clone());
        if self.rules.lets_go(&attempts) {
            let (running, timeout) = (self.gangs[key].running, self.settings.repair_timeout);
            let message =
                format!("gang {} found no room for its replacements within {timeout}", key.name);
            for job in running.into_iter().chain(self.gangs[key].joining.clone()) {
                self.take_down(key, Some(job), "GangDamaged", &message);
            }
        }
    }
}
