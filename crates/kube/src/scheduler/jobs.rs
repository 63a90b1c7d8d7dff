//! The engine's jobs: a pod on its own, or a gang.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use allot_engine::{
    Decision, Input, Progress, Rejection, Route, Running, Steps, StopCause, Submission,
    TaskProgress, TaskStart, TaskState,
};
use allot_model::{AttemptId, JobId, Name, Resources, Span, Time};

use super::gang_shape::GangKey;
use super::job_header::JobHeader;
use super::pods::State;
use super::report::{Obstacle, ObstacleReason};
use super::seats::Seat;
use super::task_list::{Group, Placed, TaskList, describe_tasks};
use super::{Phase, Scheduler};
use crate::names::PodId;
use crate::object::Pod;
use crate::write::Claimant;

pub(super) struct Job {
    pub(super) name: Name,
    pub(super) user: Name,
    pub(super) priority: i32,
    pub(super) route: Route,
    /// The same for jobs that wait for the same reasons.
    pub(super) likeness: u64,
    pub(super) gang: Option<GangKey>,
    pub(super) groups: Vec<Group>,
    /// Until it starts: its pods, each with its group.
    pub(super) waiting: Vec<(PodId, usize)>,
    /// Once it has started: one for each task.
    pub(super) seats: Vec<Seat>,
    /// By node, how many tasks of each group it has claimed room for.
    pub(super) claims: BTreeMap<Name, Vec<u32>>,
    pub(super) victims: Vec<PodId>,
    pub(super) submitted: Time,
    pub(super) started: Option<Time>,
    /// Its queue's time limit, or a gang's own if that is longer. No kubelet knows of it.
    pub(super) time_limit: Option<Span>,
    /// How long seats are kept for pods that do not exist yet.
    pub(super) keep_seats_for: Option<Span>,
    /// For a gang, once its binding has begun: when that has to be complete.
    pub(super) bind_by: Option<Time>,
    /// What the engine has been told of whether its pods would be replaced.
    pub(super) restarts: bool,
    pub(super) on_trial: bool,
    /// As the engine has been told. Both matter only while it waits.
    pub(super) is_critical: bool,
    pub(super) forces_from: Time,
    pub(super) goes_first: bool,
}

impl Job {
    /// Notes that a seat's pod is bound. Returns whether the job then needs attention: it was the
    /// last that was due, or it asks for less than its seat has.
    pub(super) fn note_bound(&mut self, task: usize, request: &Resources) -> bool {
        let was_due = std::mem::take(&mut self.seats[task].is_due);
        was_due && !self.seats.iter().rev().any(|seat| seat.is_due)
            || self.groups[self.seats[task].group].request != *request
    }
}

impl Scheduler {
    pub(super) fn submit_alone(&mut self, id: PodId) {
        if let Err(obstacle) = self.try_submit_alone(id) {
            self.block(id, obstacle);
        }
    }

    fn try_submit_alone(&mut self, id: PodId) -> Result<(), Obstacle> {
        if let Some(obstacle) = self.obstacle(id) {
            return Err(obstacle);
        }
        let pod = &self.pods[&id].pod;
        let critical = self.header_if_critical(pod);
        let mut header = critical.map_or_else(|| self.job_header(pod, &pod.metadata.name), Ok)?;
        header.spec.prefer = pod.preference.clone();
        let (groups, pods) = (vec![self.group_for(id, "")], vec![(id, 0)]);
        self.submit(JobId(id.0), header, TaskList { groups, pods, ..TaskList::default() })
    }

    pub(super) fn submit(
        &mut self,
        id: JobId,
        mut header: JobHeader,
        task_list: TaskList,
    ) -> Result<(), Obstacle> {
        let pods = || task_list.pods.iter().map(|(id, _)| &self.pods[id].pod);
        header.spec.time_limit = longest_limit(pods());
        header.spec.restart = pods().all(|pod| self.controllers.would_replace(pod));
        let lost_trial = pods().map(|pod| self.lost_trials.of(&pod.metadata, self.now)).max();
        let lost_trial = lost_trial.unwrap_or_default();
        let is_critical = task_list.gang.is_none() && pods().all(|pod| pod.needed_on().is_some());
        let forces_from = self.forces_from(pods());
        let mut job = Job { is_critical, forces_from, ..self.new_job(&mut header, task_list) };
        let classes: Vec<_> = job.groups.iter().map(|group| group.class_ref.class).collect();
        let mut submission = Submission {
            classes: &classes,
            is_critical,
            forces_from,
            goes_first: job.goes_first,
            ..header.submission(id)
        };
        // A job that only keeps room for replacements evicts nobody, since those may never come.
        submission.may_evict &= !(job.goes_first && job.waiting.is_empty());
        let claims =
            if self.phase == Phase::Recovering { self.claims_of(&job) } else { Vec::new() };
        job.claims = claims.iter().map(|claim| (claim.node.clone(), claim.tasks.clone())).collect();
        let outcome = if is_critical {
            // It is restored and not submitted, because no queue may refuse it and the engine
            // refuses no restored job.
            let progress = Progress { claims, ..progress(&job, self.now) };
            self.agenda.jobs.insert(id);
            self.engine.handle(self.now, Input::Restore(submission, progress))
        } else if self.phase == Phase::Recovering || lost_trial > Span::ZERO {
            // It has waited out its delays under the last leader, so it may claim and reserve at once.
            let made = job.waiting.iter().map(|(pod, _)| self.pods[pod].pod.age().0).min();
            let since = made.filter(|_| self.phase == Phase::Recovering).unwrap_or(self.now);
            let progress = Progress { lost_trial, claims, ..progress(&job, since) };
            let checked = self.engine.check(submission);
            checked.and_then(|_| self.engine.handle(self.now, Input::Restore(submission, progress)))
        } else {
            self.engine.handle(self.now, Input::Submit(submission))
        };
        outcome
            .map_err(|rejection| Obstacle::new(ObstacleReason::Rejected, rejection.to_string()))?;
        self.jobs.insert(id, Box::new(job));
        self.mark_waiting(id);
        Ok(())
    }

    /// Makes the pods that a job lists wait for it.
    pub(super) fn mark_waiting(&mut self, id: JobId) {
        for (pod, _) in self.jobs[&id].waiting.clone() {
            if self.pods[&pod].state != State::Waiting(id) {
                self.set_state(pod, State::Waiting(id));
                if self.pods[&pod].pod.nominated.is_some() {
                    self.agenda.pods.insert(pod);
                }
                self.report_soon(pod);
            }
        }
        self.nominate(id);
    }

    /// Completes the header's spec with the tasks.
    fn new_job(&self, header: &mut JobHeader, task_list: TaskList) -> Job {
        let TaskList { groups, pods, gang, keep_seats_for, same, goes_first } = task_list;
        let JobHeader { spec, identity, application, route, .. } = header;
        describe_tasks(&groups, gang.is_some(), spec);
        spec.same = same;
        // The rules enforce node selectors too, but the engine finds nodes faster by its index of
        // labels.
        let mut selectors =
            groups.iter().map(|own| &own.class_ref.profile.constraints.node_selector);
        let common = selectors.next().filter(|first| selectors.all(|other| other == *first));
        for (label, value) in common.into_iter().flatten() {
            spec.selector.allow(label, value);
        }
        // A gang's latecomers may have no limit of their own.
        let time_limit = route.time_limit.filter(|_| spec.time_limit.is_none() || gang.is_some());
        let time_limit = time_limit.map(|limit| limit.max(spec.time_limit.unwrap_or(limit)));
        spec.time_limit = spec.time_limit.or(time_limit);
        let tasks =
            Vec::from_iter(groups.iter().map(|it| (it.class_ref.class, &it.request, it.count)));
        let place = (&route.queue, &route.partition, spec.priority, spec.time_limit, &spec.prefer);
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        Job {
            name: spec.name.as_deref().unwrap_or_default().into(),
            user: identity.user.clone(),
            priority: spec.priority,
            route: route.clone(),
            likeness: hasher.hash_one((
                tasks,
                place,
                &identity,
                &application,
                spec.preemptible,
                spec.restart,
                goes_first,
            )),
            gang,
            groups,
            waiting: pods,
            seats: Vec::new(),
            claims: BTreeMap::new(),
            victims: Vec::new(),
            submitted: self.now,
            started: None,
            time_limit,
            keep_seats_for,
            bind_by: None,
            restarts: spec.restart,
            on_trial: false,
            is_critical: false,
            forces_from: Time::NEVER,
            goes_first,
        }
    }

    pub(super) fn restore_alone(&mut self, id: PodId) {
        let pod = &self.pods[&id].pod;
        let Some(node) = pod.node.clone() else { return };
        let header = self.job_header_to_restore(pod, &pod.metadata.name);
        let tasks = vec![Placed { group: self.group_for(id, ""), node, pod: Some(id) }];
        if let Err(rejection) = self.restore(JobId(id.0), header, TaskList::default(), tasks) {
            tracing::error!(
                "pod {} is not counted: {rejection}",
                self.pods[&id].pod.metadata.key()
            );
        }
    }

    /// Makes a running job of these tasks. `task_list` has none yet.
    pub(super) fn restore(
        &mut self,
        id: JobId,
        mut header: JobHeader,
        mut task_list: TaskList,
        tasks: Vec<Placed>,
    ) -> Result<(), Rejection> {
        let pods = || tasks.iter().filter_map(|task| Some(&self.pods.get(&task.pod?)?.pod));
        let submitted = pods().map(|pod| pod.age().0).fold(self.now, Time::min);
        let started = pods().filter_map(|pod| pod.scheduled).fold(self.now, Time::min);
        header.spec.time_limit = longest_limit(pods());
        let standings =
            || tasks.iter().filter_map(|task| Some(self.standing(self.pods.get(&task.pod?)?)));
        let charged_until = standings().map(|it| it.charged_until).fold(Time::ZERO, Time::max);
        let on_trial = standings().any(|it| it.on_trial);
        header.spec.restart = on_trial || pods().all(|pod| self.controllers.would_replace(pod));
        header.spec.preemptible |= on_trial;
        // The API server's clock may be ahead. A trial that seemed to start in this instant could
        // not be evicted in the first round, which would promote it instead.
        let started =
            if on_trial { started.min(self.now - Span::from_milliseconds(1)) } else { started };
        let grouped = |Placed { group, node, pod }| (task_list.add(group, None), node, pod);
        let mut tasks: Vec<_> = tasks.into_iter().map(grouped).collect();
        tasks.sort_by_key(|(group, ..)| *group);
        let job = Job {
            submitted,
            started: Some(started),
            on_trial,
            ..self.new_job(&mut header, task_list)
        };
        let running = (0..).zip(&tasks).map(|(task, (_, node, _))| {
            let (node, gpus) = (node.clone(), Default::default());
            let running = Running {
                node,
                gpus,
                started,
                time_limit: None,
                on_trial,
                shield: None,
                won_for: None,
                stopping: None,
            };
            TaskProgress {
                task,
                attempt: 1,
                failures: 0,
                state: TaskState::Running(running),
                followers: 0..0,
            }
        });
        let progress =
            Progress { charged_until, tasks: running.collect(), ..progress(&job, submitted) };
        let classes: Vec<_> = job.groups.iter().map(|group| group.class_ref.class).collect();
        let submission = Submission { classes: &classes, ..header.submission(id) };
        self.engine.handle(self.now, Input::Restore(submission, progress))?;
        self.jobs.insert(id, Box::new(job));
        for (task, (group, node, pod)) in (0..).zip(tasks) {
            // Its GPUs have no numbers yet.
            self.agenda.nodes.insert(node.clone());
            self.add_seat(AttemptId { job: id, task, attempt: 1 }, group, node, pod);
        }
        Ok(())
    }

    /// Takes back a job that waits.
    pub(super) fn withdraw(&mut self, id: JobId) {
        let Some(job) = self.jobs.remove(&id) else { return };
        self.asking.withdraw(id, &job);
        self.drop_placeholders(id);
        self.tell(Input::Cancel(id));
        // The id may be submitted again, so take the decisions about this job out of the engine
        // now.
        self.run_round(Steps(0));
        self.agenda.pods.extend(job.victims);
        for (pod, _) in job.waiting {
            self.change_pod(pod, |its| (its.state, its.nomination) = (State::New, None));
        }
    }

    pub(super) fn follow(&mut self, decision: Decision) {
        let id = decision.job();
        let Some(job) = self.jobs.get_mut(&id) else { return };
        match decision {
            Decision::Start { tasks, on_trial, .. } => {
                job.on_trial = on_trial;
                self.stop_asking(id);
                for task in tasks {
                    self.start_task(task);
                }
            }
            Decision::Promoted(_) => self.promote(id),
            Decision::Stop {
                attempt,
                cause: StopCause::Evicted { claimant, reason },
                window,
                grace,
                ..
            } => {
                let window = window.and_then(|name| self.windows.get(&name).cloned());
                match claimant.map(Claimant::Job).or(window.map(Claimant::Window)) {
                    Some(claimant) => self.evict(attempt, claimant, reason, grace),
                    None => self.tell(Input::Spare(attempt)),
                }
            }
            Decision::Claimed { claim, .. } => {
                job.claims.insert(claim.node, claim.tasks);
                self.agenda.jobs.insert(id);
            }
            Decision::Released { node: Some(node), .. } => {
                let was_claimed = job.claims.remove(&node).is_some();
                if was_claimed {
                    self.agenda.jobs.insert(id);
                }
            }
            _ => {}
        }
    }

    /// Gives a task that starts to the first waiting pod of its group.
    fn start_task(&mut self, TaskStart { attempt, node, .. }: TaskStart) {
        let Some(job) = self.jobs.get_mut(&attempt.job) else { return };
        job.started = Some(self.now);
        self.metrics.started(&job.route.queue, self.now - job.submitted);
        let mut ends = job.groups.iter().scan(0, |end, group| {
            *end += group.count;
            Some(*end)
        });
        let group = ends.position(|end| attempt.task < end).unwrap_or(0);
        let next = job.waiting.iter().position(|(_, its)| *its == group);
        let pod = next.map(|next| job.waiting.remove(next).0);
        self.add_seat(attempt, group, node, pod);
    }
}

/// `None` unless all have one.
fn longest_limit<'a>(pods: impl Iterator<Item = &'a Pod>) -> Option<Span> {
    pods.map(|pod| pod.time_limit).reduce(|one, other| Some(one?.max(other?)))?
}

fn progress(job: &Job, submitted: Time) -> Progress {
    let (queue, partition) = (job.route.queue.clone(), job.route.partition.clone());
    Progress { waits_since: submitted, queue, partition, ..Progress::default() }
}
