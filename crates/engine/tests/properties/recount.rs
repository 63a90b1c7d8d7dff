//! The engine's totals follow from its decisions, and every decision is one that it may make.

use std::collections::BTreeSet;

use allot_engine::{Decision, Ending, Fate, Running};
use allot_model::{Backfill, JobState, NodeState, Resources, Span, WHOLE};
use proptest::test_runner::TestCaseResult;
use proptest::{prop_assert, prop_assert_eq};

use crate::amounts::{Amounts, Bounds, RESOURCES};
use crate::hold;
use crate::ledger::{Job, Ledger, Run};
use crate::rules::{Room, is_under, lineage, on, sum};
use crate::story::stories;
use crate::world::{Property, World};

#[test]
fn the_ledger_recounts_after_every_step() {
    let after_batch = |world: &mut World| {
        recount_nodes(world)?;
        recount_queues(world)?;
        recount_jobs(world)
    };
    hold(stories(), Property { after_batch, ..Property::NONE });
}

#[test]
fn nothing_starts_out_of_turn_or_without_room() {
    hold(stories(), Property { before_move: check_move, ..Property::NONE });
}

#[test]
fn a_hold_ends_with_its_job_or_its_node() {
    let when_settled = |World { ledger, .. }: &mut World| {
        for (job, node) in ledger.holds() {
            prop_assert!(!ledger.next_tasks(job).is_empty(), "job {} holds room in vain", job.id);
            let usable = |node| ledger.nodes.get(node).is_some_and(|it| ledger.may_use(job, it));
            prop_assert!(node.is_none_or(usable), "job {} holds {node:?}, unusable", job.id);
        }
        let reserved: Vec<_> = ledger.reservations.iter().flat_map(|(_, node)| node).collect();
        prop_assert_eq!(BTreeSet::from_iter(&reserved).len(), reserved.len(), "reserved twice");
        Ok(())
    };
    hold(stories(), Property { when_settled, ..Property::NONE });
}

fn recount_nodes(World { engine, ledger, .. }: &World) -> TestCaseResult {
    let (reported, runs) = (engine.nodes(), ledger.all_runs());
    prop_assert_eq!(reported.len(), ledger.nodes.len());
    for (status, (name, node)) in reported.iter().zip(&ledger.nodes) {
        let state = match (node.up, node.draining) {
            (false, _) => NodeState::Down,
            (true, true) => NodeState::Draining,
            (true, false) => NodeState::Up,
        };
        prop_assert_eq!((&status.spec, status.state), (&node.spec, state));
        let runs = on(node, &runs);
        prop_assert_eq!(Amounts::of(&status.used), sum(&runs), "used on {}", name);
        prop_assert_eq!(status.running_tasks as usize, runs.len(), "tasks on {}", name);
        let claims = ledger.claims.keys().filter(|(_, held)| held == name).map(|(job, _)| job);
        prop_assert_eq!(BTreeSet::from_iter(&status.claimed_for), claims.collect(), "{}", name);
        let mut reserved = ledger.reservations.iter().filter(|(_, at)| at.as_ref() == Some(name));
        // A job's claim on a node hides its reservation there from the decisions.
        let visible = status.reserved_for.filter(|job| !status.claimed_for.contains(job));
        prop_assert_eq!(visible, reserved.next().map(|(job, _)| *job), "reserved on {}", name);
    }
    let is_up = |run: &&Run| ledger.nodes.get(&run.state.node).is_some_and(|node| node.up);
    prop_assert!(runs.iter().all(is_up), "an attempt outlives its node");
    Ok(())
}

fn recount_queues(World { engine, ledger, .. }: &World) -> TestCaseResult {
    let reported = engine.queues(ledger.now);
    for status in &reported {
        let (queue, partition) = (&*status.name, &*status.partition);
        let runs = ledger.within(queue, partition, &ledger.all_runs());
        let jobs = ledger.jobs.values().filter(|job| job.partition == status.partition);
        let waiting = jobs.filter(|job| is_under(&job.queue, queue)).flat_map(Job::waiting);
        let bounds = |resources: &Resources| Bounds(RESOURCES.map(|it| resources.get(it)));
        let nonzero = |Bounds(bounds)| bounds.map(|bound| bound.filter(|amount| *amount > 0));
        prop_assert_eq!(
            (Amounts::of(&status.used), status.running_tasks, status.waiting_tasks),
            (sum(&runs), runs.len() as u64, waiting.count() as u64),
            "use of {} in {}",
            queue,
            partition
        );
        prop_assert_eq!(
            [bounds(&status.guaranteed), bounds(&status.max)].map(nonzero),
            [ledger.guaranteed(queue, partition), ledger.max(queue, partition)].map(nonzero),
            "quotas of {} in {}",
            queue,
            partition
        );
        prop_assert_eq!(status.draining, ledger.queue(queue).is_none(), "{}", queue);
    }
    for job in ledger.jobs.values().filter(|job| job.end.is_none()) {
        let listed = |queue: &str| {
            reported.iter().any(|it| *it.name == *queue && it.partition == job.partition)
        };
        prop_assert!(lineage(&job.queue).all(listed), "{} is not listed", job.queue);
    }
    Ok(())
}

fn recount_jobs(World { engine, ledger, .. }: &World) -> TestCaseResult {
    for job in ledger.jobs.values().filter(|job| job.end.is_none()) {
        let counts = job.counts();
        prop_assert_eq!(engine.task_counts(job.id), Some(counts), "job {}", job.id);
        prop_assert!(counts.waiting + counts.running > 0, "job {} is done but not final", job.id);
    }
    Ok(())
}

fn check_move(ledger: &Ledger, decisions: &[Decision]) -> TestCaseResult {
    let job = &ledger.jobs[&decisions[0].job()];
    match &decisions[0] {
        Decision::Start { .. } => check_starts(ledger, job, ledger.runs_of(&decisions[0]))?,
        Decision::End { attempt, ending, fate, failures, .. } => {
            prop_assert!(ledger.runs.contains_key(attempt), "it does not run");
            let is_blameless = matches!(ending, Ending::Evicted | Ending::Lost);
            if is_blameless && !job.spec.restart {
                let is_untold = ledger.runs[attempt].state.stopping.is_none();
                let has_counted = *failures > job.tasks[&attempt.task].failures;
                prop_assert!(has_counted || !is_untold, "it restarts, and uses no retry");
                prop_assert!(*fate != Fate::Waiting || *failures <= job.spec.retries);
            } else if is_blameless {
                let own = job.tasks[&attempt.task].failures;
                // A gang's tasks share their retries.
                let shared = job.tasks.values().map(|task| task.failures).max().unwrap();
                let most = if job.spec.gang { shared } else { own };
                prop_assert!((own..=most).contains(failures), "a retry is used up");
            }
            let retried = *ending == Ending::Failed && *fate == Fate::Waiting;
            prop_assert!(!retried || *failures <= job.spec.retries, "it has no retry left");
        }
        Decision::Final { state, .. } => {
            let counts = job.counts();
            prop_assert!(job.end.is_none(), "it was final already");
            let is_complete = counts.waiting == 0 && counts.failed == 0;
            prop_assert!(*state != JobState::Succeeded || is_complete, "it has {counts:?}");
        }
        Decision::Promoted(attempt) => prop_assert!(ledger.runs[attempt].state.on_trial),
        Decision::Released { node, .. } => {
            let mut holds = ledger.holds().filter(|(holder, _)| holder.id == job.id);
            prop_assert!(holds.any(|(_, held)| held == node.as_ref()), "it does not hold that");
        }
        _ => {}
    }
    Ok(())
}

fn check_starts(ledger: &Ledger, job: &Job, starts: Vec<Run>) -> TestCaseResult {
    prop_assert_eq!(starts.len(), ledger.next_tasks(job).len(), "tasks that may start at once");
    let (mut started, mut places) = (Vec::new(), BTreeSet::new());
    for run in starts {
        let Run { id, asked, state: Running { ref node, ref gpus, .. }, .. } = run;
        let place = &ledger.nodes[node];
        let runs: Vec<_> = ledger.runs.values().chain(&started).collect();
        prop_assert!(job.waiting().contains(&id.task), "it does not wait");
        prop_assert!(id.attempt > job.tasks.get(&id.task).map_or(0, |task| task.attempt));
        prop_assert!(ledger.fit(job, asked, place, &runs) > 0, "it does not fit on {node}");
        prop_assert!(ledger.limits_allow(job, asked, &runs), "it passes a limit");
        prop_assert!(!ledger.is_kept_off(job, place, Span::ZERO), "it runs into a window");
        let has_claimed = ledger.claims.keys().any(|(own, _)| *own == job.id);
        prop_assert!(has_claimed || ledger.budgets_allow(job, asked), "its budget is spent");
        let may_try =
            ledger.is_evictable(job) && ledger.config.scheduling.backfill == Backfill::Evictable;
        prop_assert!(may_try || !run.state.on_trial, "it may not go on trial");

        let left = Room::beside(place, &runs).devices;
        let has_room =
            |device: &&u16| left.get(usize::from(**device)) >= Some(&asked.gpu().min(WHOLE));
        let devices: BTreeSet<_> = gpus.iter().filter(has_room).collect();
        let needed = asked.gpu().div_ceil(WHOLE) as usize;
        prop_assert_eq!((devices.len(), gpus.len()), (needed, needed), "devices {:?}", left);

        places.insert(job.spec.same.as_ref().map(|label| &place.spec.labels[label]));
        started.push(run);
    }
    prop_assert_eq!(places.len(), 1, "the gang spans values of `same`");
    Ok(())
}
