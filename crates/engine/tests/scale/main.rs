//! Ceilings on the engine's work. It is counted and not timed, so it is the same on every machine.
//!
//! `--nocapture` prints the figures. The ignored test takes minutes, and `SEED` picks its workloads.
#![cfg(test)]

mod gangs;
mod generate;
mod play;

use generate::Feature::{self, *};
use generate::{features, workload};

/// About 20 ms.
const LONGEST_ROUND: u64 = 150_000;
/// The work for each submission, start and eviction, whatever the workload.
const MOST_PER_EVENT: f64 = 3000.0;
/// The smallest cluster on which searches are bounded.
const LARGE: u32 = 110;

fn work_per_event(features: &[Feature], nodes: u32) -> f64 {
    let cost = workload(features, nodes).play();
    println!(
        "{:6.0} for each event, {:7} in a round, on {nodes} nodes with {features:?}",
        cost.per_event(),
        cost.longest_round
    );
    assert!(cost.longest_round <= LONGEST_ROUND, "a round took {}", cost.longest_round);
    cost.per_event()
}

/// Ten times the size may cost each event half as much again.
fn assert_scales(features: &[Feature], nodes: u32, ceiling: f64) {
    let [small, large] = [nodes, 10 * nodes].map(|nodes| work_per_event(features, nodes));
    assert!(small.max(large) <= ceiling && large <= 1.5 * small, "{small:.0}, then {large:.0}");
}

#[test]
fn unlike_jobs_behind_a_limit_cost_little() {
    for limit in [QueueMax, ParentMax, UserMax, RunningJobs] {
        assert_scales(&[Unlike, limit, NoReservations], 20, 20.0);
    }
    assert_scales(&[Unlike, ParentMax, TimeLimits], 20, 40.0);
}

#[test]
fn reservations_cost_no_more_with_more_queues() {
    assert_scales(&[QueuePerUser, QueueMax, ManyTasks], LARGE, 200.0);
}

#[test]
fn priorities_behind_a_reserved_max_wake_no_crowd() {
    assert!(work_per_event(&[Priorities, ParentMax, TimeLimits, Selectors], 10 * LARGE) <= 300.0);
}

#[test]
fn claims_behind_one_users_limit_are_not_tried_when_another_user_frees_room() {
    let limits = [QueueMax, ParentMax, UserMax];
    let features =
        [&limits[..], &[FairShare, Priorities, NoReservations, GpuShares, ManyTasks, Gangs]];
    assert!(work_per_event(&features.concat(), 10 * LARGE) <= 200.0);
}

#[test]
fn a_plan_that_backs_up_on_many_nodes_stays_within_a_round() {
    let features =
        [FairShare, Priorities, ParentMax, FairOrder, Unlike, GpuShares, ManyTasks, Gangs];
    assert!(work_per_event(&features, 10 * LARGE) <= 300.0);
}

#[test]
fn more_families_than_bits_cost_little() {
    let features = [FairShare, Priorities, QueueMax, Unlike, GpuShares, Gangs];
    // One run's figure halves or doubles with the order of a few ties.
    let costs = [590, 600, 610].map(|nodes| work_per_event(&features, nodes));
    assert!(costs.iter().sum::<f64>() / 3.0 <= 600.0);
}

#[test]
fn claims_that_cannot_be_made_cost_little() {
    assert_scales(&[PriorityPreemption, Unlike, NoReservations], 20, 20.0);
    assert!(work_per_event(&[Guarantees, GpuShares], LARGE) <= 600.0);
    assert!(work_per_event(&[QueuePerUser, FairShare, ManyTasks], LARGE) <= 1000.0);
}

#[test]
fn trials_cost_no_more_on_more_nodes() {
    assert_scales(&[Trials, ShortFirst, Unlike], LARGE, 200.0);
    assert_scales(&[Trials, ParentMax, TimeLimits, ManyTasks], LARGE, 60.0);
}

/// They look at the nodes that are reserved, of which a large cluster has the most that it may.
#[test]
fn gangs_among_trials_cost_some_hundreds() {
    assert!(work_per_event(&[Trials, ShortFirst, Unlike, Gangs], 10 * LARGE) <= 900.0);
}

#[test]
fn users_budgets_and_windows_cost_no_more_on_more_nodes() {
    assert_scales(&[UserSharing, PastFairness, Budgets, Windows, Unlike], LARGE, 100.0);
}

#[test]
fn no_mix_of_features_costs_much() {
    for seed in 0..6 {
        assert!(work_per_event(&features(seed), 30) <= MOST_PER_EVENT);
    }
}

#[test]
#[ignore = "it takes minutes"]
fn no_mix_of_features_grows_faster_than_the_cluster() {
    #[allow(clippy::disallowed_methods)]
    let first = std::env::var("SEED").map_or(0, |seed| seed.parse().unwrap());
    let grows = |seed: &u64| {
        let [small, large] =
            [LARGE, 10 * LARGE].map(|nodes| work_per_event(&features(*seed), nodes));
        // A cap of 64 reservations is worth some hundreds, and a small cluster may not reach it.
        small > MOST_PER_EVENT || large > 2.0 * small + 400.0
    };
    let seeds = Vec::from_iter((first..first + 16).filter(grows));
    assert!(seeds.is_empty(), "too much work with the seeds {seeds:?}");
}
