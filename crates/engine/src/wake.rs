//! The one place that turns changes into wake-ups. `docs/architecture.md` has it as a table.

use crate::Engine;
use crate::change::Change;
use crate::state::{AccountKey, JobKey, NodeKey};

impl Engine {
    /// Tells each change so far to those that it concerns.
    pub(crate) fn wake(&mut self) {
        let mut changes = std::mem::take(&mut self.changes);
        // Jobs go first, so that no lane that is woken is led by a job that has gone.
        for change in &changes {
            if let Change::JobChanged(job) | Change::JobUnblocked(job) = change {
                self.update_job(*job);
            }
        }
        for change in changes.drain(..) {
            self.follow(change);
        }
        self.changes = changes;
        self.sort_lanes();
    }

    /// As `wake`, and the order of queues is true afterwards.
    pub(crate) fn wake_and_rank(&mut self) {
        self.wake();
        self.waiting.rerank(&self.state);
    }

    fn sort_lanes(&mut self) {
        while let Some(partition) = self.waiting.sort_a_lane(&self.state) {
            self.agenda.note_lane_change(partition);
        }
    }

    fn follow(&mut self, change: Change) {
        let Self { state, waiting, agenda, .. } = self;
        match change {
            Change::RoomTaken(node) => {
                self.room_changed(node);
                self.reduce_offer(node);
                if self.state.holds.calendar(node).reserved_by().is_some() {
                    self.note_for_trials(node);
                }
            }
            Change::RoomFreed(node) => {
                self.room_changed(node);
                self.offer_later(node);
            }
            Change::CalendarChanged(node) => {
                self.state.nodes.fall_behind(node);
                self.offer_later(node);
            }
            Change::UsageFell(account, owner) => {
                waiting.ease_maxes(state, account, &owner);
                let items = agenda.of(state.queues.account(account).partition);
                items.held_back.ease_bounds(&state.queues, account, &owner);
                items.retry_claims();
                self.share_changed(account);
            }
            Change::ShareChanged(account) => self.share_changed(account),
            Change::RunningJobsChanged(queue, party) => {
                waiting.ease_running_jobs(state, queue, &party);
                // The count spans partitions, so it bears on holds and claims in all of them.
                for (partition, account) in &state.queues[queue].accounts {
                    agenda.note_change(*partition).retry_claims();
                    waiting.unrank(*account);
                    state.holds.doubt_limits(&state.queues, *account);
                }
            }
            Change::ApplicationStarted(name) => waiting.wake_application(&name),
            Change::JobChanged(_) => {}
            Change::JobUnblocked(job) => waiting.wake_job(job),
            Change::JobServed(job) => waiting.note_served(job),
            Change::Reserved(job) => waiting.wake_those_above(state, job),
            Change::MaxReserved(job) => waiting.note_reserved_max(state, job),
            Change::NodeUnreserved(node) => waiting.note_unreserved(state, node),
            Change::MaxUnreserved(partition) => {
                waiting.wake_denied(partition);
                self.doubt_trials(partition);
            }
            Change::ClaimMade(partition, claim) => {
                agenda.note_change(partition).due_claims.insert(claim);
            }
            Change::CheckEased => {
                agenda.is_check_due = false;
                if state.checker.is_present() {
                    agenda.retry_all_claims();
                }
                waiting.wake_checked();
            }
            Change::PartitionChanged(partition) => {
                agenda.note_change(partition).is_stale = true;
                if state.nodes.partition(partition).lends {
                    agenda.note_change(state.nodes.default_partition()).is_stale = true;
                }
            }
            Change::Reconfigured => waiting.outdate_all(),
        }
    }

    fn update_job(&mut self, key: JobKey) {
        let account = self.waiting.account_of(key);
        let more = self.waiting.update_job(&self.state, key);
        if more > 0 {
            let partition = self.state.partition_of(key);
            self.state.nodes.observe(partition, &self.state.jobs[key], more);
        }
        // A job that stops waiting may have been in the way of others.
        if let Some(account) = account.or(self.waiting.account_of(key)) {
            self.agenda.note_change(self.state.queues.account(account).partition);
        }
    }

    fn room_changed(&mut self, key: NodeKey) {
        let Some(node) = self.state.nodes.get(key) else { return };
        let items = self.agenda.note_change(node.partition);
        let closes = self.state.now + self.state.scheduling.grace_period;
        if self.state.windows.on(key).first().is_some_and(|window| window.from <= closes) {
            items.to_clear.insert(key);
        }
        self.state.nodes.fall_behind(key);
        self.state.holds.doubt_forecast(key);
    }

    /// A node is put on offer only when its partition has a round, however often it was freed.
    pub(crate) fn offer_later(&mut self, key: NodeKey) {
        let Some(node) = self.state.nodes.get(key) else { return };
        self.agenda.note_change(node.partition);
        self.waiting.note_freed(node.partition, key);
        self.note_for_trials(key);
    }

    fn reduce_offer(&mut self, key: NodeKey) {
        let Some(node) = self.state.nodes.get(key) else { return };
        for partition in self.state.nodes.users_of(node.partition) {
            self.waiting.reduce_offer(&self.state, partition, key);
        }
    }

    fn share_changed(&mut self, key: AccountKey) {
        let Some(account) = self.state.queues.get_account(key) else { return };
        self.agenda.note_change(account.partition);
        self.waiting.unrank(key);
        self.state.holds.doubt_limits(&self.state.queues, key);
        self.state.reweigh(key);
        self.note_maxes_for_trials(key);
    }

    /// Shows a freed node to all who could use it.
    pub(crate) fn post_offer(&mut self, key: NodeKey) {
        let Self { state, waiting, agenda, .. } = self;
        let (home, calendar) = (state.nodes[key].partition, state.holds.calendar(key));
        agenda.of(home).due_claims.extend(calendar.claimed().iter().map(|seat| seat.claim));
        // An offer leaves out held room, which its holder may use.
        for holder in calendar.claimed().iter().map(|seat| seat.job).chain(calendar.reserved_by()) {
            waiting.wake_job(holder);
        }
        for partition in state.nodes.users_of(home) {
            waiting.post_offer(state, partition, key);
            agenda.note_lane_change(partition);
        }
    }
}
