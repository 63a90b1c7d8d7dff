//! A queue takes back its guarantee from a borrower.

use allot_model::api::{AttemptState, JobSummary};
use allot_model::{DryRun, EvictionReason, JobId, JobState, ReasonCode, Span};

use crate::harness::{Cluster, assert_has};

const OWNER: &str = "--queue owner --name urgent";

/// A cluster whose one CPU belongs to `owner`, and a borrower on it that treats SIGTERM so.
fn borrowed(grace_period: &str, trap: &str) -> (Cluster, JobId) {
    let config = format!(
        "{{scheduling: {{preemption_delay: 0s, grace_period: {grace_period}}},
           queues: [{{name: owner, guaranteed: {{cpu: 1}}}}, {{name: borrower}}]}}"
    );
    let cluster = Cluster::with_cpus(1, &config);
    let script = format!("trap '{trap}' TERM; (echo up > started; exec sh hold end)");
    let borrower = cluster.submit("--queue borrower", &script);
    cluster.until_written("started");
    (cluster, borrower)
}

#[test]
fn a_victim_gets_sigterm_and_the_claimant_waits_while_it_saves_its_work() {
    let (cluster, victim) = borrowed("1h", "echo saving > checkpoint; sh hold saved");
    let claimant = cluster.submit(OWNER, "true");

    cluster.until_written("checkpoint");
    cluster.until_blocked(claimant, ReasonCode::WaitingForEviction);
    cluster.open("saved");
    cluster.until(claimant, JobState::Succeeded);

    cluster.open("end");
    let attempts = cluster.until(victim, JobState::Succeeded).attempts;
    let states: Vec<_> = attempts.iter().map(|attempt| attempt.state).collect();
    assert_eq!(states, [AttemptState::Evicted, AttemptState::Succeeded]);
}

#[test]
fn a_victim_that_ignores_sigterm_is_killed_after_the_grace_period_and_told_why() {
    let (cluster, victim) = borrowed("1s", "");
    let claimant = cluster.submit(OWNER, "true");
    cluster.until(claimant, JobState::Succeeded);

    let attempt = cluster.job(victim).attempts.remove(0);
    let eviction = attempt.eviction.unwrap();
    assert_eq!((attempt.state, attempt.signal), (AttemptState::Evicted, Some(9)));
    assert_eq!((eviction.job, eviction.reason), (Some(claimant), EvictionReason::Guarantee));
    assert!(attempt.ended.unwrap() - eviction.time >= Span::from_milliseconds(990));
    for command in ["job", "why"] {
        let shown = cluster.allot(&format!("{command} {victim}"));
        assert_has(&shown, &format!("by job {claimant} (urgent)"));
        assert_has(&shown, "in owner, for its queue's guarantee");
    }
    cluster.open("end");
}

#[test]
fn a_dry_run_names_the_victim_and_changes_nothing() {
    let (cluster, victim) = borrowed("1s", "exit");
    let shown = cluster.allot(&format!("submit --dry-run {OWNER} -- true"));
    assert_has(&shown, &format!("would evict task 0 of job {victim} on n0"));
    let json = cluster.allot(&format!("submit --dry-run --json {OWNER} -- true"));
    let plans: Vec<DryRun> = serde_json::from_str(&json).unwrap();
    assert_eq!(plans[0].evictions[0].job, victim);

    assert_eq!(cluster.json::<Vec<JobSummary>>("jobs --all").len(), 1);
    assert_eq!(cluster.job(victim).attempts[0].state, AttemptState::Running);
}
