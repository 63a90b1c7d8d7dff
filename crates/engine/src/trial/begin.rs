//! Chooses the work that starts on trial.

use std::cell::RefCell;
use std::collections::BTreeMap;

use allot_model::{Backfill, Span, Time};
use smallvec::smallvec;

use crate::Engine;
use crate::evict::{self, Rights};
use crate::jobs::Basis;
use crate::place::{self, Outlook, Way};
use crate::round::Budget;
use crate::state::holds::{Asker, Usable};
use crate::state::ledger::Census;
use crate::state::past::Kind;
use crate::state::shape::{Request, Seats};
use crate::state::{JobKey, LaneKey, NodeKey, PartitionKey, State};

/// When each reserved job is expected to want its room. One pass works it out once.
#[derive(Default)]
struct Gaps(RefCell<BTreeMap<JobKey, Time>>);

impl Gaps {
    /// How long a trial in these seats may expect to be left alone.
    fn of(&self, state: &State, job: JobKey, seats: &Seats) -> Span {
        let on_nodes =
            seats.iter().filter_map(|seat| state.holds.calendar(seat.node).reserved_by());
        let maxes = state.queues.lineage(state.jobs[job].account);
        let holders = on_nodes.chain(maxes.filter_map(|(key, _)| state.holds.holder_of_max(key)));
        let start = |holder: JobKey| {
            *self.0.borrow_mut().entry(holder).or_insert_with(|| {
                match state.holds.reservation(holder) {
                    Some(held) if !held.nodes.is_empty() => {
                        place::layout_estimate(state, holder, &held.nodes)
                    }
                    // With only a max and no time limits, it is taken to be half through its wait.
                    Some(held) => held.known_start().unwrap_or(state.now + (state.now - held.made)),
                    None => Time::NEVER,
                }
            })
        };
        holders.filter(|holder| *holder != job).map(start).min().unwrap_or(Time::NEVER) - state.now
    }
}

/// Whether the job is of a kind that may go on trial now.
fn may_try(state: &State, key: JobKey) -> bool {
    let job = &state.jobs[key];
    // A gang would give up the nodes that it has gathered, and be evicted for whoever takes them.
    let has_gathered = job.shape.is_gang() && state.holds.holds_anything(key);
    state.is_evictable(job)
        && !has_gathered
        && state.holds.claims_of(key).is_empty()
        && place::locality_wait_of(state, key).is_none()
        && !takes_last_place(state, key)
}

/// No eviction lifts a limit on running jobs, so a trial leaves a place for the reserved job.
fn takes_last_place(state: &State, key: JobKey) -> bool {
    let job = &state.jobs[key];
    let mut limited = state.queues.ancestry(job.account).filter(|(_, it)| it.limits_running_jobs);
    !state.ledger.of_job(key).is_active()
        && limited.any(|(_, account)| {
            state.queues[account.queue].running_job_limits(&job.owner).any(|(party, most)| {
                state.ledger.census(account.queue, party.as_ref()).map_or(0, Census::count) + 2
                    > most
            })
        })
}

/// A job that its guarantee will get room for good in a moment waits for that.
fn is_about_to_claim(state: &State, key: JobKey, request: &Request) -> bool {
    let job = &state.jobs[key];
    state.now < evict::claims_from(state, key)
        && Rights::of(state, job.account, job.priority, &request.total).has_guarantee()
        && evict::plan(state, key, request).is_some()
}

enum Miss {
    Room,
    Other,
}

/// The seats of a trial. With `node`, a single task looks only there.
fn trial_seats(
    state: &State,
    key: JobKey,
    node: Option<NodeKey>,
    gaps: &Gaps,
) -> Result<Seats, Miss> {
    let (job, mut miss) = (&state.jobs[key], Miss::Other);
    for request in job.requests() {
        if !place::limits(state, key, &request.total, Outlook::BesideTrials(None)).is_empty() {
            continue;
        }
        let seats = match (node, &request.parts[..]) {
            (Some(node), [(group, 1)]) => {
                let seat = || Way::OnTrial.seat(state, key, *group, node);
                job.shape
                    .admits(&state.nodes[node])
                    .then(seat)
                    .flatten()
                    .map(|seat| smallvec![seat])
            }
            _ => place::search(
                state,
                key,
                &request,
                state.partition_of(key),
                Way::OnTrial.into(),
                None,
            ),
        };
        let Some(seats) = seats else {
            miss = Miss::Room;
            continue;
        };
        let needed = Span::from_milliseconds(job.lost_trial.milliseconds() * 2);

        if (needed == Span::ZERO || gaps.of(state, key, &seats) >= needed)
            && !is_about_to_claim(state, key, &request)
        {
            return Ok(seats);
        }
    }
    Err(miss)
}

/// What has been learnt of its user's jobs, or else shown by the trials that it has lost.
fn expected_run_time(state: &State, key: JobKey) -> Span {
    let job = &state.jobs[key];
    let learnt = state.past.run_times.expected(&job.owner.user, Kind::of(&job.shape));
    let time =
        learnt.unwrap_or_default().max(Span::from_milliseconds(2 * job.lost_trial.milliseconds()));
    time
}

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
            let (most, began) = (32, self.state.work.get());
            let agenda = &mut self.agenda.of(partition).trials;
            let (lanes, node) = if let Some(node) = agenda.nodes.pop_first() {
                (self.lanes_for(partition, node, most), Some(node))
            } else if let Some(account) = agenda.maxes.pop_first() {
                let is_reserved = self.state.holds.holder_of_max(account).is_some();
                (
                    if is_reserved {
                        self.waiting.kept_out_by_max(&self.state, account, most)
                    } else {
                        Vec::new()
                    },
                    None,
                )
            } else if let Some(lane) = agenda.lanes.pop_front() {
                (vec![lane], None)
            } else {
                break;
            };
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
        *agenda = super::TrialAgenda { due: std::mem::take(&mut agenda.due), ..Default::default() };
    }

    /// The first so many lanes that may fit in what is free on a node.
    fn lanes_for(&mut self, partition: PartitionKey, node: NodeKey, most: usize) -> Vec<LaneKey> {
        let (state, mut lanes) = (&self.state, Vec::new());
        let is_here =
            state.nodes.get(node).is_some_and(|it| it.is_open() && it.partition == partition);
        let Some(root) = state.queues.root_account(partition).filter(|_| is_here) else {
            return lanes;
        };
        let room = Usable::on(state, node, Asker::Anyone).beside_trials().outline();
        let too_wide = self.agenda.of(partition).trials.too_wide;
        if let Some(room) = self.waiting.trial_room_on(state, node, room, too_wide) {
            self.waiting.find_for_trial(root, &room, &mut |lane| {
                lanes.push(lane);
                (lanes.len() >= most).then_some(())
            });
        }
        lanes
    }

    /// Queues have their turns in order. Within one, what is likeliest to end in time goes first.
    fn choose_trial(
        &mut self,
        partition: PartitionKey,
        mut lanes: Vec<LaneKey>,
        node: Option<NodeKey>,
        gaps: &Gaps,
    ) -> Option<(LaneKey, Seats)> {
        lanes.retain(|lane| self.waiting.sleeps_in(*lane) == Some(partition));
        if !lanes.is_empty() {
            self.state.reindex();
        }
        let (state, waiting) = (&self.state, &self.waiting);
        let too_wide = &mut self.agenda.of(partition).trials.too_wide;
        let standing = |lane: &LaneKey| {
            let job = &state.jobs[waiting[*lane].head()];
            (job.account, job.priority)
        };
        for peers in lanes.chunk_by_mut(|one, next| standing(one) == standing(next)) {
            peers.sort_by_cached_key(|lane| expected_run_time(state, waiting[*lane].head()));

            for &lane in &*peers {
                let job = waiting[lane].head();
                state.work.raise();
                if waiting.is_too_wide(lane, *too_wide) || !may_try(state, job) {
                    continue;
                }
                match trial_seats(state, job, node, gaps) {
                    Ok(seats) => return Some((lane, seats)),
                    Err(Miss::Room) if state.jobs[job].shape.is_gang() => {
                        waiting.note_too_wide(lane, too_wide)
                    }
                    Err(_) => {}
                }
            }
        }
        None
    }
}
