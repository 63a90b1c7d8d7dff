//! Rebuilds the scheduler from the store.

use std::collections::BTreeSet;
use std::sync::Arc;

use allot_engine::{
    Engine, Finished, Input, Progress, Running, SetAside, Submission, TaskProgress, TaskState,
};
use allot_model::{AttemptId, Capabilities, Config, Time};
use allot_store::{
    AttemptRecord, Damage, Foundation, JobRecord, Launch, NodeRecord, Subject, Unsettled,
};

use super::jobs::Job;
use super::nodes::Node;
use super::unusable::Unusable;
use super::{Presence, Scheduler};
use crate::submission::not_before;

impl Scheduler {
    /// No node has a ready slot until its agent has said what it runs.
    pub(crate) fn restore_cluster(&mut self, foundation: Foundation) {
        let Foundation { mut config, nodes, windows, past, mut damage, .. } = foundation;
        if let Err(invalid) = config.validate() {
            damage.push(Damage::new(Subject::Config, invalid));
            config = Config::closed();
        }
        self.inform(Input::Configure(&config));
        for entry in &past {
            if let Err(rejection) = self.engine.handle(self.now, Input::Recall(entry)) {
                damage.push(Damage::new(Subject::Past(entry.key()), rejection));
            }
        }
        self.restore_windows(windows, &mut damage);
        for mut record in nodes {
            let name = record.spec.name.clone();
            if let Err(invalid) = Engine::check_node(&record.change.applied_to(&record.spec)) {
                damage.push(Damage::new(Subject::Node(name.clone()), invalid));
                record = NodeRecord::stand_in(name.clone(), record.credential);
            }
            if Engine::check_node(&record.spec).is_ok() {
                let presence = if record.down { Presence::Down } else { Presence::Awaited };
                self.nodes.insert(name.clone(), Node::new(record));
                self.set_presence(&name, presence);
                self.announce(&name);
            }
        }
        for damage in damage {
            match &damage.subject {
                Subject::Config => self.round.changes.config = Some(config.clone()),
                Subject::Node(name) => self.save_node(name),
                _ => {}
            }
            self.set_aside(damage);
        }
        self.config = Arc::new(config);
    }

    pub(crate) fn restore_jobs(&mut self, jobs: Vec<Unsettled>) {
        for job in jobs {
            self.restore_job(job);
        }
    }

    /// However long the server was away, each node now gets a whole `node_timeout` to return.
    pub(crate) fn finish_restoring(&mut self) {
        let deadline = self.moment + self.config.scheduling.node_timeout.into();
        let awaited = self.nodes.iter().filter(|(_, node)| !node.record.down);
        for name in awaited.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.await_node(&name, deadline);
        }
        self.restoring = false;
    }

    fn restore_job(&mut self, job: Unsettled) {
        let Unsettled { mut record, launch: packed, after, mut attempts, mut damage } = job;
        let id = record.summary.id;
        clamp_times(self.now, &mut record, &mut attempts);
        let launch = match packed.unpack() {
            Ok(launch) if damage.is_empty() => launch,
            unpacked => {
                if let Err(error) = unpacked {
                    damage.push(Damage::new(Subject::Launch(id), error));
                }
                return self.unusable.push(Unusable { record, attempts, damage });
            }
        };
        let submission = Submission {
            after: &after,
            groups: &launch.groups,
            not_before: not_before(&launch.spec, record.summary.submitted),
            only: launch.only.as_ref(),
            needs: Capabilities::needed_by(&launch.spec),
            ..Submission::new(id, &launch.user, &launch.spec)
        };
        let restore = Input::Restore(submission, progress(&record, &launch, &attempts));
        if let Err(rejection) = self.engine.handle(self.now, restore) {
            let damage = vec![Damage::new(Subject::Job(id), rejection)];
            return self.unusable.push(Unusable { record, attempts, damage });
        }

        let (mut job, mut ended) = (Job::new(record, packed, &launch), Vec::new());
        for attempt in attempts {
            let (task, node) = (attempt.details.task, self.nodes.get_mut(&attempt.details.node));
            let id = AttemptId { job: id, task, attempt: attempt.details.attempt };
            if attempt.fate.is_some() {
                if let Some(node) = node {
                    node.remember_if_lost(id, &attempt);
                }
                job.remember(&attempt);
                ended.push(attempt);
                continue;
            }
            if let Some(node) = node {
                node.attempts.insert(id);
                if let Some(deadline) = attempt.stops_by() {
                    node.expect_death(id, deadline);
                }
            }
            self.attempts.insert(id, attempt);
        }
        let (has_begun, is_final) = (job.record.starts > 0, job.record.summary.state.is_final());
        self.insert_job(job);
        if !is_final {
            for attempt in &ended {
                self.back_off(id, attempt, 0);
            }
        }
        if has_begun {
            // A record of format 1 lacks the ranges of tasks that have begun, so it is stored
            // again.
            self.touch(id);
            self.collect();
        }
    }
}

/// A term that began at a wrong date has stored times that are still to come.
fn clamp_times(now: Time, job: &mut JobRecord, attempts: &mut [AttemptRecord]) {
    let of_job = [&mut job.summary.submitted].into_iter().chain(&mut job.summary.started);
    let of_job = of_job.chain(&mut job.released);
    let of_claims = job.claims.iter_mut().map(|claim| &mut claim.0.made);
    let of_attempts =
        attempts.iter_mut().flat_map(|AttemptRecord { details, stop, tally, .. }| {
            let stopped = stop.as_mut().map(|stop| &mut stop.time);
            let counted = tally.as_mut().map(|tally| &mut tally.time);
            [&mut details.started]
                .into_iter()
                .chain(&mut details.ended)
                .chain(stopped)
                .chain(counted)
        });
    for time in of_job.chain(of_claims).chain(of_attempts) {
        *time = now.min(*time);
    }
}

fn progress(record: &JobRecord, launch: &Launch, attempts: &[AttemptRecord]) -> Progress {
    let summary = &record.summary;
    let unfinished = || attempts.iter().filter(|attempt| !attempt.has_finished_task());
    let tasks_of =
        |attempt: &AttemptRecord| attempt.followers.clone().chain([attempt.details.task]);
    let open = BTreeSet::from_iter(unfinished().flat_map(tasks_of));
    let eligible = not_before(&launch.spec, summary.submitted).max(summary.submitted);
    Progress {
        lost_trial: record.lost_trial.unwrap_or_default(),
        handicap: record.handicap,
        waits_since: eligible.max(record.released.unwrap_or_default()),
        queue: summary.queue.clone(),
        partition: summary.partition.clone(),
        scaled_to: Some(summary.tasks)
            .filter(|tasks| *tasks != launch.spec.task_count() && launch.indexes().is_none()),
        set_aside: SetAside {
            is_held: summary.is_held,
            held: summary.held_tasks.clone().unwrap_or_default(),
            cancelled: summary.cancelled_tasks.clone().unwrap_or_default(),
        },
        cancelled: summary.state.is_final(),
        ousted: record.ousted,
        tasks: unfinished().map(task_progress).collect(),
        finished: Finished {
            tasks: record.begun.without(open),
            succeeded: summary.counts.succeeded,
            failed: summary.counts.failed,
        },
        claims: record.claims.iter().map(|claim| claim.0.clone()).collect(),
        charged_until: Time::ZERO,
    }
}

fn task_progress(attempt: &AttemptRecord) -> TaskProgress {
    TaskProgress {
        task: attempt.details.task,
        attempt: attempt.details.attempt,
        failures: attempt.failures,
        followers: attempt.followers.clone(),
        state: match attempt.fate {
            Some(fate) => TaskState::Ended(fate.0),
            None => TaskState::Running(running(attempt)),
        },
    }
}

pub(super) fn running(attempt: &AttemptRecord) -> Running {
    Running {
        on_trial: attempt.details.on_trial,
        node: attempt.details.node.clone(),
        gpus: attempt.details.gpus.as_slice().into(),
        started: attempt.details.started,
        time_limit: attempt.time_limit,
        shield: attempt.shield.clone(),
        won_for: attempt.won_for.clone(),
        stopping: attempt.stop.map(|stop| (stop.time, stop.cause)),
    }
}
