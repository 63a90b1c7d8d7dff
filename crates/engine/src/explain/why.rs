//! Why a job waits.

use allot_model::{Awaited, Backfill, Reason, ReasonCode, Scheduling, Span, Time, Why};

use super::{count, list, reason};
use crate::place::{Blocker, Narrowing, Outlook};
use crate::state::JobKey;
use crate::state::job::Job;
use crate::state::shape::{Request, Shape};
use crate::state::tasks::Tasks;
use crate::{Engine, place};

fn explain_dependencies(job: &Job) -> Reason {
    let message = format!("it runs after job {}", list(job.after.iter().map(|it| it.job)));
    let all_await = |awaited| job.after.iter().all(|it| it.awaited == awaited);
    let remedy = if all_await(Awaited::Success) {
        "each has to succeed first"
    } else if all_await(Awaited::Failure) {
        "each has to fail or be cancelled first"
    } else {
        "each has to end first"
    };
    reason(ReasonCode::Dependency, message, remedy)
}

impl Engine {
    /// Brings the indexes up to date without deciding anything.
    pub(crate) fn prepare_to_explain(&mut self) {
        for partition in self.agenda.stale() {
            self.resolve_partition(partition);
        }
        self.wake_and_rank();
        self.state.reindex();
    }

    pub(crate) fn explain(&self, key: JobKey) -> Why {
        let job = &self.state.jobs[key];
        let mut why = Why { reasons: Vec::from_iter(self.explain_pause(key)), ..Why::default() };
        let mut is_in_line = false;
        for request in job.requests().filter(|_| self.state.has_request(key)) {
            let Err(blocker) = place::find_seats(&self.state, key, &request) else { continue };
            let group = request.parts[0].0;
            let funnel = self.funnel(key, group);
            let never = self.explain_misfit(key, &request);
            let lacks_room = never.is_none() && !self.has_room_but_for_trials(key, &request);
            let is_moot = never.is_some() && matches!(blocker, Blocker::Locality { .. });
            is_in_line |= never.is_none() && self.state.holds.claims_of(key).is_empty();
            why.reasons.extend(never);
            if !is_moot {
                why.reasons.extend(self.explain_blocker(key, &request, &blocker));
            }
            if lacks_room {
                let outlook = self.outlook(key, &request);
                why.reasons.extend(self.explain_lack_of_room(key, &request, &funnel, outlook));
            }
            why.funnel.get_or_insert_with(|| self.describe_funnel(key, group, &funnel));
        }
        if is_in_line
            && let Some(last) = why.reasons.last_mut()
            && let Some(place) = self.explain_place_in_line(key)
        {
            last.remedy = format!("{}; {place}", last.remedy);
        }
        why.latest_start = self.latest_start(key);
        why
    }

    /// The first code of `explain`, without a walk over all nodes.
    pub(crate) fn explain_briefly(&self, key: JobKey) -> Option<ReasonCode> {
        let job = &self.state.jobs[key];
        let of_request = |request: Request| {
            let blocker = place::find_seats(&self.state, key, &request).err()?;
            let lack_of_room = || {
                let funnel = self.funnel_tip(key, request.parts[0].0);
                self.explain_lack_of_room(key, &request, &funnel, String::new()).into_iter().next()
            };
            self.explain_misfit(key, &request)
                .or_else(|| self.explain_blocker(key, &request, &blocker).into_iter().next())
                .or_else(lack_of_room)
        };
        let mut requests = job.requests().filter(|_| self.state.has_request(key));
        Some(self.explain_pause(key).or_else(|| requests.find_map(of_request))?.code)
    }

    /// What the job waits for before room or limits come into it.
    fn explain_pause(&self, key: JobKey) -> Option<Reason> {
        let job = &self.state.jobs[key];
        if job.waiting() == 0 {
            None
        } else if job.is_held {
            let remedy = format!("`allot release {}` lets it go", job.id);
            Some(reason(ReasonCode::Held, "it is held", remedy))
        } else if !job.after.is_empty() {
            Some(explain_dependencies(job))
        } else if job.not_before > self.state.now {
            let remedy = format!("that is in {}", self.time_until(job.not_before));
            Some(reason(ReasonCode::NotBefore, "it waits for its not_before", remedy))
        } else if let Some(backing_off) = self.explain_back_off(key) {
            Some(backing_off)
        } else if job.groups.iter().all(|tasks| tasks.waiting() == 0)
            && job.groups.iter().any(Tasks::has_held)
        {
            let remedy = format!("`allot release {}` lets them go", job.id);
            Some(reason(ReasonCode::Held, "all its waiting tasks are held", remedy))
        } else if !job.shape.is_gang() && self.state.room_under_cap(key) == 0 {
            let running = count(self.state.ledger.of_job(key).running(), "task");
            let message = format!("it runs {running}, and its max_running is {}", job.max_running);
            let remedy =
                format!("one has to end, or `allot update {} --max-running` raise it", job.id);
            Some(reason(ReasonCode::MaxRunning, message, remedy))
        } else if !job.shape.is_gang() || !self.state.ledger.of_job(key).is_running() {
            self.explain_claims(key).or_else(|| self.explain_trials_in_the_way(key))
        } else {
            let stopping = count(self.state.ledger.of_job(key).running(), "task");
            let message = format!("the gang restarts together, and is still stopping {stopping}");
            Some(reason(ReasonCode::WaitingForEviction, message, "each has to stop"))
        }
    }

    /// The code is `LocalityWait`, since that is the nearest one that the first release's clients
    /// can read.
    fn explain_back_off(&self, key: JobKey) -> Option<Reason> {
        let mut backing_off =
            self.state.jobs[key].groups.iter().flat_map(|tasks| tasks.backing_off());
        let (task, until) =
            backing_off.next().filter(|_| !self.state.jobs[key].has_tasks_ready())?;
        let message = format!("task {task} pauses after an attempt that went wrong");
        let remedy = format!("it is tried again in {}", self.time_until(until));
        Some(reason(ReasonCode::LocalityWait, message, remedy))
    }

    fn explain_claims(&self, key: JobKey) -> Option<Reason> {
        let seats = self
            .state
            .holds
            .claims_of(key)
            .iter()
            .flat_map(|claim| &self.state.holds[*claim].seats);
        let nodes: std::collections::BTreeSet<_> =
            seats.map(|seat| &self.state.nodes[seat.node].spec.name).collect();
        let due = self.latest_start(key).filter(|_| !nodes.is_empty())?;
        let message =
            format!("it has claimed room on {}, where work is stopping", list(nodes.iter()));
        let remedy = format!("the grace period ends within {}", self.time_until(due));
        Some(reason(ReasonCode::WaitingForEviction, message, remedy))
    }

    /// This reason lasts only until the job's next turn, or a moment longer if the trials have only
    /// just started.
    fn explain_trials_in_the_way(&self, key: JobKey) -> Option<Reason> {
        let state = &self.state;
        if !state.ledger.has_trials()
            || place::is_clear_of_trials(state, key, &place::find_start(state, key, None).ok()?)
        {
            return None;
        }
        Some(reason(
            ReasonCode::WaitingForEviction,
            "work on trial has its room",
            "that is about to be evicted",
        ))
    }

    /// In whole seconds, rounded up.
    pub(super) fn time_until(&self, time: Time) -> Span {
        Span::from_seconds((time - self.state.now).milliseconds().div_ceil(1000))
    }

    fn latest_start(&self, key: JobKey) -> Option<Time> {
        let claimed =
            self.state.holds.claims_of(key).first().map(|claim| self.state.holds[*claim].due);
        let reserved = self.state.holds.reservation(key).filter(|held| !held.nodes.is_empty());
        // Trials may have its room when that time comes.
        let Scheduling { backfill, grace_period, .. } = self.state.scheduling;
        let has_trials = backfill == Backfill::Evictable || self.state.ledger.has_trials();
        let grace = if has_trials { grace_period } else { Span::ZERO };
        claimed
            .or_else(|| Some(reserved?.known_start()? + grace))
            .map(|start| start.max(self.state.now))
    }

    fn has_room_but_for_trials(&self, job: JobKey, request: &Request) -> bool {
        let search = |at| place::search(&self.state, job, request, at, Narrowing::default(), None);
        place::partitions_for(&self.state, job).any(|at| search(at).is_some())
    }

    fn explain_blocker(&self, job: JobKey, request: &Request, blocker: &Blocker) -> Vec<Reason> {
        match blocker {
            Blocker::Limits(limits) => limits.iter().map(|l| self.explain_limit(l)).collect(),
            Blocker::Locality { until } => {
                let prefer = &self.state.jobs[job].shape.prefer;
                let message = format!("no node with its preferred {prefer} has room");
                let remedy = format!("it takes any node in {}", self.time_until(*until));
                vec![reason(ReasonCode::LocalityWait, message, remedy)]
            }
            Blocker::Room
                if self.state.ledger.has_trials() && self.has_room_but_for_trials(job, request) =>
            {
                let message =
                    "work on trial has its room, and evicting that would not let it start";
                let remedy = "a trial has to end, or other room come free";
                vec![reason(ReasonCode::InsufficientResources, message, remedy)]
            }
            Blocker::Room => Vec::new(),
        }
    }

    /// Why today's nodes could not run the request even if they were empty.
    fn explain_misfit(&self, job: JobKey, request: &Request) -> Option<Reason> {
        let (state, shape) = (&self.state, &*self.state.jobs[job].shape);
        let fits = |shape: &Shape| {
            place::partitions_for(state, job)
                .any(|at| place::fits_when_empty(state, shape, request, at))
        };
        if fits(shape) {
            return None;
        }
        let (group, tasks) = (request.parts[0].0, request.task_count());
        let funnel = &self.funnel(job, group);
        let matching = funnel.count(|stage| !stage.is_unmatched());
        let partition = &self.state.nodes.partition(self.state.partition_of(job)).name;
        Some(if matching == 0 {
            let nodes = self.describe_funnel(job, group, funnel);
            let message =
                format!("no node that is up in partition `{partition}` matches ({nodes})");
            let remedy = match shape.constraints.only.is_empty()
                && shape.constraints.barred.is_empty()
            {
                false => "add or resume such a node, or change its only_nodes or avoid_nodes",
                true => "add or resume such a node, or change its partition, selector or tolerate",
            };
            reason(ReasonCode::NoMatchingNode, message, remedy)
        } else if let Some(most) = shape.max_per_node
            && fits(&Shape { max_per_node: None, ..shape.clone() })
        {
            let within = shape.constraints.same.as_ref().map(|label| format!(" in one {label}"));
            let message = format!(
                "its max_per_node of {most} spreads its {tasks} tasks over more nodes than could serve them{}",
                within.unwrap_or_default()
            );
            reason(ReasonCode::NoNodeLargeEnough, message, "raise max_per_node, or add nodes")
        } else {
            let (needs, nodes) = (request.total.to_resources(), count(matching, "matching node"));
            let message = match tasks {
                1 => format!("one task needs {needs}, too much for the {nodes}"),
                _ => {
                    format!("its {tasks} tasks need {needs} at once, and do not fit on the {nodes}")
                }
            };
            reason(ReasonCode::NoNodeLargeEnough, message, "ask for less, or add larger nodes")
        })
    }

    /// Why a job would wait even on an idle cluster.
    pub(crate) fn explain_never(&self, job: JobKey) -> Option<String> {
        let mut requests =
            self.state.jobs[job].requests().filter(|request| request.task_count() > 0);
        let reason = requests.find_map(|request| {
            let limits = place::limits(&self.state, job, &request.total, Outlook::Empty);
            self.explain_misfit(job, &request).or_else(|| Some(self.explain_limit(limits.first()?)))
        });
        reason.map(|reason| reason.message)
    }
}
