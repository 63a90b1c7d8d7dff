//! What has become of each pod, as the jobs, the events and the usage that people read.
//!
//! The engine's jobs come and go for reasons of the scheduler's own. A job here is a pod, or the
//! pods that name one gang, and keeps its id from its first pod's coming until its last pod's end.

mod events;
mod outcome;
mod record;
mod run;

use std::collections::{BTreeMap, HashMap, VecDeque};

use allot_model::api::{Attempt, AttemptState, Eviction, RecordsBegin};
use allot_model::{EventKind, JobId, Name, Resources, Time};

use crate::names::PodId;
use crate::object::{Pod, key};
use crate::past::{Holding, Usage};
use events::EventLog;
pub(crate) use events::Found;
pub(crate) use outcome::{Outcome, Removed};
pub(crate) use record::{Place, Record};
use run::Run;
pub(crate) use run::running_attempt;

/// Of jobs that have ended, counting each once and once more for each attempt.
const MAX_ENDED: usize = 20_000;

pub(crate) struct Records {
    jobs: BTreeMap<JobId, Box<Record>>,
    /// Those that have not ended, by their jobs' names.
    gangs: HashMap<Name, JobId>,
    /// The pods that have not ended.
    members: BTreeMap<PodId, Member>,
    /// In the order of their ends.
    ended: VecDeque<JobId>,
    /// What `ended` counts toward [`MAX_ENDED`].
    ended_size: usize,
    /// Every job that has ended since then is here.
    ended_since: Time,
    events: EventLog,
    usage: Usage,
}

struct Member {
    job: JobId,
    /// From its binding on.
    run: Option<Box<Run>>,
}

/// A pod as it stands.
pub(crate) struct Sighting<'a> {
    pub(crate) id: PodId,
    pub(crate) pod: &'a Pod,
    pub(crate) gang: Option<&'a Name>,
    /// Absent while no queue has it.
    pub(crate) place: Option<Place>,
    /// What its queue is charged once it is bound.
    pub(crate) request: &'a Resources,
    pub(crate) on_trial: bool,
}

impl Records {
    /// `usage` is what the last leader left.
    pub(crate) fn new(now: Time, usage: Usage) -> Self {
        Self {
            jobs: BTreeMap::new(),
            gangs: HashMap::new(),
            members: BTreeMap::new(),
            ended: VecDeque::new(),
            ended_size: 0,
            ended_since: now,
            events: EventLog::new(now),
            usage: usage.resumed(now),
        }
    }

    pub(crate) fn get(&self, id: JobId) -> Option<&Record> {
        self.jobs.get(&id).map(|record| &**record)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Record> {
        self.jobs.values().map(|record| &**record)
    }

    pub(crate) fn job_of(&self, pod: PodId) -> Option<JobId> {
        self.members.get(&pod).map(|member| member.job)
    }

    pub(crate) fn job_of_gang(&self, namespace: &str, gang: &str) -> Option<JobId> {
        self.gangs.get(&key(namespace, gang)).copied()
    }

    /// That of a pod which is bound and has not ended.
    pub(crate) fn attempt_of(&self, pod: PodId) -> Option<Attempt> {
        Some(self.members.get(&pod)?.run.as_ref()?.attempt())
    }

    pub(crate) fn events(&self) -> &EventLog {
        &self.events
    }

    pub(crate) fn usage(&self) -> &Usage {
        &self.usage
    }

    pub(crate) fn begin(&self) -> RecordsBegin {
        let (events, usage) = (self.events.begins(), self.usage.begins());
        RecordsBegin { ended_jobs: self.ended_since, events, usage }
    }

    /// Takes a pod that is not bound out of its job, if it now names another gang. Returns whether
    /// it has done so.
    pub(crate) fn part_if_moved(&mut self, pod: PodId, gang: Option<&Name>, now: Time) -> bool {
        let waiting = self.members.get(&pod).filter(|member| member.run.is_none());
        let record = waiting.and_then(|member| self.jobs.get_mut(&member.job));
        let Some(record) = record.filter(|record| record.gang() != gang) else { return false };
        let id = record.id();
        record.remove_unbound(pod, None);
        self.members.remove(&pod);
        self.close_if_empty(id, now);
        true
    }

    /// Adds a pod to its gang's job, or else makes a job with this id. A known pod stays as it is.
    pub(crate) fn admit(&mut self, seen: &Sighting<'_>, id: JobId, time: Time) {
        if self.members.contains_key(&seen.id) {
            return;
        }
        let name = |gang: &Name| key(&seen.pod.metadata.namespace, gang);
        let job = seen.gang.map_or(id, |gang| *self.gangs.entry(name(gang)).or_insert(id));
        let record = self.jobs.entry(job).or_insert_with(|| {
            let record = Record::new(job, seen);
            self.events.add(time, &record, EventKind::Submitted);
            Box::new(record)
        });
        record.add(seen);
        self.members.insert(seen.id, Member { job, run: None });
    }

    /// Notes what has changed of a pod that has been admitted.
    pub(crate) fn update(&mut self, seen: &Sighting<'_>, time: Time) {
        let Some(member) = self.members.get_mut(&seen.id) else { return };
        let Some(record) = self.jobs.get_mut(&member.job) else { return };
        record.follow(seen);
        let Some(node) = &seen.pod.node else { return };
        let run = member.run.get_or_insert_with(|| {
            let run = record.start(seen, node, time);
            self.events.add(time, record, run.start_event());
            Box::new(run)
        });
        if seen.pod.metadata.is_deleted() {
            record.vacate(run);
        }
        let Some(Place { queue, user, .. }) = &seen.place else { return };
        run.on_trial = seen.on_trial;
        let holding = Holding::new(record.namespace(), queue, user, seen.request);
        if run.holding.as_ref() != Some(&holding) {
            self.usage.exchange(run.holding.as_ref(), Some(&holding), time);
            run.holding = Some(holding);
        }
    }

    /// `eviction` is what the scheduler now intends for the pod.
    pub(crate) fn plan_eviction(&mut self, pod: PodId, eviction: Option<Eviction>) {
        if let Some(run) = self.members.get_mut(&pod).and_then(|member| member.run.as_mut()) {
            run.plan_eviction(eviction);
        }
    }

    /// The API server has accepted the eviction that was planned.
    pub(crate) fn confirm_eviction(&mut self, pod: PodId, now: Time) {
        if let Some(Member { job, run: Some(run) }) = self.members.get_mut(&pod)
            && let Some((record, event)) = self.jobs.get(job).zip(run.confirm_eviction(now))
        {
            self.events.add(now, record, event);
        }
    }

    pub(crate) fn add_event(&mut self, job: JobId, kind: EventKind, now: Time) {
        if let Some(record) = self.jobs.get(&job) {
            self.events.add(now, record, kind);
        }
    }

    pub(crate) fn end(&mut self, pod: PodId, outcome: Outcome, time: Time) {
        let Some(Member { job, run }) = self.members.remove(&pod) else { return };
        let Some(record) = self.jobs.get_mut(&job) else { return };
        match run {
            Some(run) => {
                self.usage.exchange(run.holding.as_ref(), None, time);
                if let Some(event) = record.finish(pod, *run, outcome, time) {
                    self.events.add(time, record, event);
                }
            }
            None => {
                if outcome.state != AttemptState::Cancelled {
                    let reason = outcome.cause.clone().unwrap_or_default();
                    self.events.add(time, record, EventKind::Rejected { reason });
                }
                record.remove_unbound(pod, Some(outcome));
            }
        }
        self.close_if_empty(job, time);
    }

    fn close_if_empty(&mut self, id: JobId, time: Time) {
        let Some(record) = self.jobs.get_mut(&id).filter(|it| it.pods().is_empty()) else { return };
        if let Some(gang) = record.gang() {
            self.gangs.remove(&key(record.namespace(), gang));
        }
        if !record.close(time) {
            self.jobs.remove(&id);
            return;
        }
        if record.is_cancelled() {
            self.events.add(time, record, EventKind::Cancelled);
        }
        self.ended_size += record.size();
        self.ended.push_back(id);
        while self.ended_size > MAX_ENDED
            && let Some(oldest) = self.ended.pop_front().and_then(|id| self.jobs.remove(&id))
        {
            self.ended_size -= oldest.size();
            self.ended_since = self.ended_since.max(oldest.ended().unwrap_or(time));
        }
    }
}

#[cfg(test)]
mod tests {
    use allot_api::Sight;
    use allot_model::api::EventFilter;
    use serde_json::{from_value, json};

    use super::*;

    /// So many pods are bound and succeed, one in each millisecond. One more of their gang waits.
    fn after(count: u64, gang: Option<Name>) -> Records {
        let pod = json!({"spec": {"nodeName": "n"}, "status": {"phase": "Succeeded"}});
        let (pod, gang): (Pod, _) = (from_value(pod).unwrap(), gang.as_ref());
        let mut records = Records::new(Time::ZERO, Usage::default());
        for number in 0..=count {
            let (id, time) = (PodId::numbered(number), Time::from_milliseconds(number));
            let request = &pod.request;
            let seen = Sighting { id, pod: &pod, gang, place: None, request, on_trial: false };
            records.admit(&seen, JobId(number), time);
            if number > 0 {
                records.update(&seen, time);
                records.end(id, Outcome::of(&pod, None), time);
            }
        }
        records
    }

    #[test]
    fn the_oldest_make_way_and_the_records_then_begin_later() {
        let records = after(30_000, None);
        assert_eq!(records.all().count(), 1 + MAX_ENDED / 2);
        assert_eq!(records.begin().ended_jobs, Time::from_milliseconds(20_000));
        let kept = records.events().find(&Sight::Everything, &EventFilter::default(), u32::MAX);
        let kept = kept.unwrap().events;
        assert_eq!((kept.len(), kept[0].event.time), (50_000, records.begin().events));
    }

    #[test]
    fn a_gang_that_lasts_forgets_attempts_and_keeps_its_counts() {
        let records = after(3000, Some("g".into()));
        let gang = records.get(JobId(0)).unwrap();
        assert_eq!(gang.ended_attempts().count(), 1000);
        assert_eq!(gang.summary(None).counts.succeeded, 3000);
    }
}
