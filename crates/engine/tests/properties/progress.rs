//! No job waits without cause.

use allot_engine::{Input, Outcome};
use allot_model::{Dependency, Span};
use proptest::test_runner::TestCaseResult;
use proptest::{prop_assert, prop_assert_eq};

use crate::hold;
use crate::ledger::{Job, Ledger, Node, Run};
use crate::rules::{is_under, lineage};
use crate::story::stories;
use crate::world::{Property, World};

/// Longer than every delay in a story.
const A_WHILE: Span = Span::from_seconds(15);

#[test]
fn no_wake_up_is_lost() {
    let at_the_end = |world: &mut World| {
        (0..3).try_for_each(|_| {
            world.wait(A_WHILE)?;
            let decided = world.history.len();
            world.settle()?;
            prop_assert_eq!(decided, world.history.len(), "it named no deadline for this");
            Ok(())
        })
    };
    hold(stories(), Property { when_settled: check_no_idle_room, at_the_end, ..Property::NONE });
}

#[test]
fn once_faults_end_every_job_that_fits_runs() {
    hold(stories(), Property { at_the_end: heal_and_drain, ..Property::NONE });
}

#[test]
fn every_waiting_job_has_a_reason() {
    let when_settled = |World { engine, ledger, .. }: &mut World| {
        for job in ledger.waiting_jobs() {
            let reasons = engine.why(ledger.now, job.id).unwrap_or_default().reasons;
            prop_assert!(!reasons.is_empty(), "job {} waits for no reason", job.id);
            let short = engine.short_reasons(ledger.now, &[job.id]);
            prop_assert_eq!(short, [Some(reasons[0].code)], "job {}", job.id);
        }
        Ok(())
    };
    hold(stories(), Property { when_settled, ..Property::NONE });
}

fn check_no_idle_room(World { ledger, .. }: &mut World) -> TestCaseResult {
    for job in ledger.waiting_jobs().filter(|job| !is_behind_a_hold(ledger, job)) {
        let is_choosy = ledger.now < job.touched + ledger.config.scheduling.locality_wait;
        let is_open = |node: &Node| {
            let mut holds = ledger
                .holds()
                .filter(|(holder, _)| holder.id != job.id || claims_for_a_group(ledger, job));
            !holds.any(|(_, held)| held == Some(&node.spec.name))
                && (!is_choosy
                    || job.spec.prefer.is_empty()
                    || job.spec.prefer.matches(&node.spec.labels)
                        && node.spec.partition == job.partition)
        };
        prop_assert!(!ledger.can_start(job, is_open), "job {} waits although it fits", job.id);
        let grace = ledger.config.scheduling.grace_period;
        let is_open = |node: &Node| {
            is_open(node)
                && node.spec.partition == job.partition
                && !ledger.is_kept_off(job, node, grace)
        };
        let fits = ledger.can_start_beside(job, is_open, &but_for_trials(ledger, job));
        let has_claimed = ledger.claims.keys().any(|(own, _)| *own == job.id);
        prop_assert!(has_claimed || !fits, "job {} waits only for trials", job.id);
    }
    Ok(())
}

/// All runs but the trials that give way to the job.
fn but_for_trials<'a>(ledger: &'a Ledger, job: &Job) -> Vec<&'a Run> {
    let counts_jobs = |queue| ledger.queue(queue).is_some_and(|it| it.max_running_jobs.is_some());
    // An eviction makes room. It lifts no limit on running jobs, and no rule of the driver's.
    let needs_only_room = !lineage(&job.queue).any(counts_jobs) && !ledger.needs_port(job);
    let has_just_started = ledger.runs.values().any(|run| run.state.started == ledger.now);
    let gives_way = |run: &Run| run.state.on_trial && run.id.job != job.id;
    ledger
        .runs
        .values()
        .filter(|run| !needs_only_room || has_just_started || !gives_way(run))
        .collect()
}

/// A job's claim for a task of one group keeps that room from its other groups too.
fn claims_for_a_group(ledger: &Ledger, job: &Job) -> bool {
    !job.spec.gang
        && job.spec.groups.len() > 1
        && ledger.claims.keys().any(|(own, _)| *own == job.id)
}

/// Whether another job may be keeping room under a limit that this one is subject to.
fn is_behind_a_hold(ledger: &Ledger, job: &Job) -> bool {
    let is_limited = |queue: &&str| {
        let quotas = ledger.quotas(queue, &job.partition);
        let counts_jobs = ledger.queue(queue).is_some_and(|it| it.max_running_jobs.is_some());
        quotas.max.is_some() || quotas.user_max.is_some() || counts_jobs
    };
    let is_limited = |queue: &&str| is_limited(queue) || ledger.has_to_stay_within_guarantee(job);
    lineage(&job.queue).filter(is_limited).any(|queue| {
        let mut holds = ledger.holds().filter(|(holder, _)| is_under(&holder.queue, queue));
        holds.any(|(holder, _)| holder.id != job.id || claims_for_a_group(ledger, job))
    })
}

fn heal_and_drain(world: &mut World) -> TestCaseResult {
    let nodes: Vec<_> = world.ledger.nodes.values().map(|node| node.spec.clone()).collect();
    for spec in &nodes {
        world.bring_up(spec)?;
        world.tell(Input::NodeDrain { node: &spec.name, draining: false })?;
    }
    for name in Vec::from_iter(world.ledger.windows.keys().cloned()) {
        world.tell(Input::RemoveWindow(&name))?;
    }
    loop {
        let decided = world.history.len();
        world.wait(A_WHILE)?;
        for attempt in Vec::from_iter(world.ledger.runs.keys().copied()) {
            world.tell(Input::Ended { attempt, outcome: Outcome::Succeeded })?;
        }
        if decided == world.history.len() {
            break;
        }
    }
    let ledger = &world.ledger;
    prop_assert!(ledger.holds().next().is_none(), "room is held on an idle cluster");
    for job in ledger.waiting_jobs() {
        prop_assert!(!ledger.can_start(job, |_| true), "job {} fits but never runs", job.id);
        let can_come = |other: &Dependency| ledger.jobs[&other.job].end.is_none();
        prop_assert!(job.after.iter().all(can_come), "job {} waits for the dead", job.id);
    }
    Ok(())
}
