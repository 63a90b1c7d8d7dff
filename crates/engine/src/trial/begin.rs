//! Chooses the work that starts on trial.

use allot_model::Backfill;

use super::TrialAgenda;
use super::fit::{self, Gaps, Miss};
use crate::Engine;
use crate::jobs::Basis;
use crate::round::Budget;
use crate::state::holds::{Asker, Usable};
use crate::state::shape::Seats;
use crate::state::{LaneKey, NodeKey, PartitionKey};

/// For one piece of room, so many lanes of the first queue are compared. Further queues are looked
/// at only until there are `LANES_IN_ALL`.
const LANES_OF_ONE_QUEUE: usize = 128;
const LANES_IN_ALL: usize = 8;
/// At most this many lanes are passed over because their work may not be evicted. Families do not
/// tell such lanes apart.
const LANES_PASSED: usize = 512;

impl Engine {
    pub(super) fn may_try_in(&self, partition: PartitionKey) -> bool {
        self.state.scheduling.backfill == Backfill::Evictable
            && !self.state.holds.in_partition(partition).jobs.is_empty()
    }

    pub(super) fn begin_trials(&mut self, partition: PartitionKey, budget: &mut Budget) {
        let gaps = Gaps::default();
        while self.may_try_in(partition) {
            if budget.is_spent() {
                return;
            }
            self.wake_and_rank();
            let began = self.state.work.get();
            let Some((lanes, node)) = self.next_candidates(partition) else { break };
            if let Some((lane, seats)) = self.choose_trial(partition, lanes, node, &gaps) {
                budget.spend(seats.len() as u64);
                self.start(self.waiting[lane].head(), seats, Basis::Trial);
                let agenda = &mut self.agenda.of(partition).trials;
                match node {
                    Some(node) => _ = agenda.nodes.insert(node),
                    None => agenda.lanes.push_front(lane),
                }
            }
            budget.spend_work(self.state.work.get() - began);
        }
        let agenda = &mut self.agenda.of(partition).trials;
        *agenda = TrialAgenda { due: std::mem::take(&mut agenda.due), ..TrialAgenda::default() };
    }

    /// The lanes that the next change may have given room, and the node if that is what changed.
    fn next_candidates(
        &mut self,
        partition: PartitionKey,
    ) -> Option<(Vec<LaneKey>, Option<NodeKey>)> {
        let agenda = &mut self.agenda.of(partition).trials;
        if let Some(node) = agenda.nodes.pop_first() {
            return Some((self.lanes_for(partition, node), Some(node)));
        }
        while let Some(account) = agenda.maxes.pop_first() {
            if self.state.holds.holder_of_max(account).is_some() {
                return Some((
                    self.waiting.kept_out_by_max(&self.state, account, LANES_IN_ALL),
                    None,
                ));
            }
        }
        Some((vec![agenda.lanes.pop_front()?], None))
    }

    /// The first lanes that may fit in what is free on a node.
    fn lanes_for(&mut self, partition: PartitionKey, node: NodeKey) -> Vec<LaneKey> {
        let (state, waiting, mut lanes) = (&self.state, &self.waiting, Vec::new());
        let is_here =
            state.nodes.get(node).is_some_and(|it| it.is_open() && it.partition == partition);
        let Some(root) = state.queues.root_account(partition).filter(|_| is_here) else {
            return lanes;
        };
        let room = Usable::on(state, node, Asker::Anyone).beside_trials().outline();
        let too_wide = self.agenda.of(partition).trials.too_wide;
        if let Some(room) = waiting.trial_room_on(state, node, room, too_wide) {
            let mut passed = 0;
            waiting.find_for_trial(root, &room, &mut |lane| {
                if !state.is_evictable(&state.jobs[waiting[lane].head()]) {
                    state.work.raise();
                    passed += 1;
                    return (passed >= LANES_PASSED).then_some(());
                }
                lanes.push(lane);
                let is_one_queue = waiting[lanes[0]].account() == waiting[lane].account();
                (lanes.len() >= if is_one_queue { LANES_OF_ONE_QUEUE } else { LANES_IN_ALL })
                    .then_some(())
            });
        }
        lanes
    }

    /// Queues and priorities have their turns in order. Within one, what is likeliest to end in
    /// time goes first.
    fn choose_trial(
        &mut self,
        partition: PartitionKey,
        mut lanes: Vec<LaneKey>,
        node: Option<NodeKey>,
        gaps: &Gaps,
    ) -> Option<(LaneKey, Seats)> {
        lanes.retain(|lane| self.waiting.is_asleep(*lane));
        if !lanes.is_empty() {
            self.state.reindex();
        }
        let (state, waiting) = (&self.state, &self.waiting);
        let too_wide = &mut self.agenda.of(partition).trials.too_wide;
        let job_of = |lane: &LaneKey| &state.jobs[waiting[*lane].head()];
        let standing = |lane: &LaneKey| (job_of(lane).account, job_of(lane).priority);
        for peers in lanes.chunk_by_mut(|one, next| standing(one) == standing(next)) {
            state.work.add(peers.len() as u64);
            peers.sort_by_cached_key(|lane| fit::expected_run_time(state, job_of(lane)));
            for lane in &*peers {
                if waiting.is_too_wide(*lane, *too_wide) {
                    continue;
                }
                match fit::seats(state, waiting[*lane].head(), node, gaps) {
                    Ok(seats) => return Some((*lane, seats)),
                    Err(Miss::Room) if job_of(lane).shape.is_gang() => {
                        waiting.note_too_wide(*lane, too_wide)
                    }
                    Err(_) => {}
                }
            }
        }
        None
    }
}
