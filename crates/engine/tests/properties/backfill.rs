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
    let started = ledger.runs_of(&decisions[0]);
    // Claims come before reservations.
    if started.is_empty() || !ledger.claims.is_empty() {
        return Ok(());
    }
    let before = ledger.all_runs();
    let after: Vec<_> = before.iter().copied().chain(&started).collect();
    for (holder, node) in ledger.holds() {
        let outranks =
            holder.queue == newcomer.queue && holder.spec.priority < newcomer.spec.priority;
        let (Some(node), [asked]) = (node, &ledger.next_tasks(holder)[..]) else { continue };
        // Decisions do not say which group a reservation is for.
        if holder.id != newcomer.id && !outranks && holder.spec.groups.is_empty() {
            let start = |runs| latest_start(ledger, holder, *asked, &ledger.nodes[node], runs);
            prop_assert!(start(&after) <= start(&before), "job {} is delayed", holder.id);
        }
    }
    Ok(())
}

fn latest_start(ledger: &Ledger, job: &Job, asked: Amounts, node: &Node, runs: &[&Run]) -> Time {
    let end = |run: &Run| {
        let limit = ledger.job_of(run).spec.time_limit.map(|limit| run.state.started + limit);
        limit.into_iter().chain(run.deadline).min().unwrap_or(Time::NEVER)
    };
    let fits_at = |time: &Time| {
        let left: Vec<_> = runs.iter().copied().filter(|run| end(run) > *time).collect();
        ledger.fit(job, asked, node, &left) > 0
    };
    let times = runs.iter().map(|run| end(run)).chain([ledger.now]);
    times.filter(fits_at).min().unwrap_or(Time::NEVER)
}
