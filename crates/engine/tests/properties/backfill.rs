//! Work that uses a reserved node never delays the reserved start.

use allot_engine::Decision;
use allot_model::Time;
use proptest::prop_assert;
use proptest::test_runner::TestCaseResult;

use crate::amounts::Amounts;
use crate::hold;
use crate::ledger::{Job, Ledger, Node, Run};
use crate::story::stories;
use crate::world::Property;

#[test]
fn backfill_never_delays_a_reservation() {
    hold(stories(), Property { before_move: check_delay, ..Property::NONE });
}

fn check_delay(ledger: &Ledger, decisions: &[Decision]) -> TestCaseResult {
    let newcomer = &ledger.jobs[&decisions[0].job()];
    let mut started = ledger.runs_of(&decisions[0]);
    started.retain(|run| !run.state.on_trial);
    // A trial that the driver's check has put in somebody's way is promoted, whatever that delays.
    if let Decision::Promoted(attempt) = &decisions[0]
        && !ledger.setup.has_check
    {
        started.push(ledger.runs[attempt].clone());
    }
    // Claims come before reservations.
    if started.is_empty() || !ledger.claims.is_empty() {
        return Ok(());
    }
    let before = ledger.ordinary_runs();
    let after: Vec<_> = before.iter().copied().chain(&started).collect();
    for holder in ledger.waiting_jobs().filter(|holder| holder.id != newcomer.id) {
        let held =
            ledger.holds().filter(|(job, _)| job.id == holder.id).filter_map(|(_, node)| node);
        let (nodes, tasks) = (Vec::from_iter(held), ledger.next_tasks(holder));
        let outranks =
            ledger.are_peers(holder, newcomer) && holder.spec.priority < newcomer.spec.priority;
        // Decisions do not say which group a reservation is for, nor how many tasks a node takes.
        let is_known =
            holder.spec.groups.is_empty() && (nodes.len() == 1 || nodes.len() == tasks.len());
        // A reservation keeps room, and nothing that only the driver's check knows of.
        if nodes.is_empty() || !is_known || outranks || ledger.needs_port(holder) {
            continue;
        }
        // A window decides for itself who has its nodes, and when their work leaves.
        if nodes.iter().any(|node| ledger.windows_on(&ledger.nodes[*node]).next().is_some()) {
            continue;
        }
        let start = |runs| {
            let each = &tasks[..tasks.len() / nodes.len()];
            nodes
                .iter()
                .map(|node| latest_start(ledger, holder, each, &ledger.nodes[*node], runs))
                .max()
        };
        prop_assert!(start(&after) <= start(&before), "job {} is delayed", holder.id);
    }
    Ok(())
}

fn latest_start(ledger: &Ledger, job: &Job, tasks: &[Amounts], node: &Node, runs: &[&Run]) -> Time {
    let end = |run: &Run| {
        let limit = ledger.job_of(run).spec.time_limit.map(|limit| run.state.started + limit);
        limit.into_iter().chain(run.deadline).min().unwrap_or(Time::NEVER)
    };
    let fits_at = |time: &Time| {
        let left: Vec<_> = runs.iter().copied().filter(|run| end(run) > *time).collect();
        ledger.fit(job, tasks[0], node, &left) >= tasks.len()
    };
    let times = runs.iter().map(|run| end(run)).chain([ledger.now]);
    times.filter(fits_at).min().unwrap_or(Time::NEVER)
}
