//! Holds the waiting list against the jobs that it lists.

use std::collections::{BTreeMap, BTreeSet};

use super::Waiting;
use super::lane::{LaneOrder, Likeness, Member};
use super::sleep::Sleep;
use crate::state::State;

impl Waiting {
    /// Every change must have been heard of, and every lane sorted.
    pub(crate) fn check_invariants(&self, state: &State) {
        self.check_jobs(state);
        if self.outdated.is_empty() {
            self.check_order(state);
        }
        self.check_limits();
        for (at, own) in self.partitions.iter() {
            let lanes = || self.lanes.iter().filter(|(_, lane)| lane.partition == at);
            let members = lanes().filter(|(_, lane)| lane.family.is_some()).count();
            assert_eq!(own.families.member_count() as usize, members, "members of families");
            own.offers.check_invariants(
                lanes().filter(|(_, it)| it.sleep == Sleep::Tried).map(|(key, _)| key),
            );
            assert!(own.passed_over.iter().all(|job| self.lane_of(*job).is_some()));
        }
        for lane in self.lanes.values() {
            let is_listed = match lane.sleep {
                Sleep::Awake => lane.to_reserve.is_none(),
                Sleep::OnRoom | Sleep::Tried => lane.family.is_some(),
                Sleep::OnLimit => lane.limited.is_some(),
            };
            assert!(is_listed, "nothing would wake {lane:?}");
        }
    }

    fn check_jobs(&self, state: &State) {
        let (mut tasks, mut members) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for (key, job) in state.jobs.iter() {
            assert_eq!(self.jobs.get(key).map_or(0, |entry| entry.tasks), job.waiting());
            assert_eq!(
                self.lane_of(key).is_some(),
                state.has_request(key),
                "lane of job {}",
                job.id
            );
            *tasks.entry(job.account).or_insert(0) += u64::from(job.waiting());
            if let Some(at) = self.lane_of(key) {
                let lane = &self.lanes[at];
                assert_eq!(
                    (lane.account, lane.priority, &lane.shape),
                    (job.account, job.priority, &job.shape)
                );
                assert_eq!(lane.likeness, Likeness::of(state, key), "lane of job {}", job.id);
                members.entry(at).or_default().insert((job.arrival, Member::of(key, job)));
            }
        }
        assert!(
            self.jobs.keys().all(|job| state.jobs.get(job).is_some()),
            "a job that has gone waits"
        );
        for (key, _) in state.queues.accounts() {
            assert_eq!(self.tasks_in(key), tasks.get(&key).copied().unwrap_or(0));
        }
        for (key, lane) in &self.lanes {
            let behind = lane.behind.iter().map(|(arrival, job)| (*arrival, *job));
            assert!(
                [lane.head].into_iter().chain(behind).eq(members.remove(&key).unwrap_or_default())
            );
            assert!(lane.likeness.as_ref().is_none_or(|like| self.lane_keys[like] == key));
        }
        let shared = self.lanes.values().filter(|lane| lane.likeness.is_some());
        assert_eq!(self.lane_keys.len(), shared.count(), "lanes by likeness");
    }

    fn check_order(&self, state: &State) {
        let mut ranked = self.clone();
        ranked.rerank(state);
        let (mut lanes, mut children) = (BTreeMap::new(), BTreeMap::new());
        for (key, lane) in &self.lanes {
            let order = LaneOrder::of(state, lane.head(), key);
            assert_eq!(lane.order, Some(order));
            lanes.insert((lane.account, order), lane.demand(state));
        }
        let (mut listed_lanes, mut listed_children) = (BTreeMap::new(), BTreeMap::new());
        for (key, account) in state.queues.accounts() {
            let Some(line) = ranked.lines.get(key) else { continue };
            listed_lanes
                .extend(line.lanes.checked_entries().into_iter().map(|(at, it)| ((key, at), it)));
            listed_children.extend(
                line.children.checked_entries().into_iter().map(|(at, it)| ((key, at), it)),
            );
            if let (Some(parent), Some((rank, demand))) = (account.parent, line.entry(state, key)) {
                assert_eq!(line.rank, Some(rank), "rank of queue {}", state.queues.path_of(key));
                children.insert((parent, rank), demand);
            }
        }
        assert_eq!((listed_lanes, listed_children), (lanes, children));
    }
}
