//! The real scheduler in virtual time, among models of its shell, its store, agents and clients.
//!
//! A story is some seconds of work for each fault, and then calm until all work has ended. The
//! witness checks safety throughout. All chance comes from one seed, so a failure can be replayed:
//!
//! ```sh
//! ALLOT_TEST_SEED=7 cargo test -p allot-server --lib simulation::replay -- --ignored --nocapture
//! ```

#![deny(clippy::disallowed_types)]

mod agent;
mod clients;
mod faults;
mod network;
mod server;
mod store;
mod story;
mod witness;
mod world;

use self::story::{FAULTS_PER_STORY, Story};
use self::witness::Breach;
use self::world::Bug;

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect("a number"))
}

/// `.ci/soak` raises the number of faults, and begins at a new seed.
#[test]
fn work_is_kept_safe_under_faults_and_ends_after_them() {
    let (first, faults) = (number_from("ALLOT_TEST_SEED"), number_from("ALLOT_TEST_FAULTS"));
    let stories = faults.unwrap_or(1000).div_ceil(FAULTS_PER_STORY);
    for seed in (first.unwrap_or(1)..).take(stories as usize) {
        // A failed test shows its output, also if it is the engine that panics.
        eprintln!("seed {seed}");
        if let Err((breach, what)) = Story::new(seed, None).tell() {
            panic!("{breach:?} with seed {seed}: {what}");
        }
    }
}

#[test]
#[ignore = "prints one story, for a person to read"]
fn replay() {
    let mut story = Story::new(number_from("ALLOT_TEST_SEED").unwrap_or(1), None);
    story.keep_diary();
    let outcome = story.tell();
    println!("{}", story.diary());
    assert_eq!(outcome, Ok(()));
}

#[test]
fn a_seed_tells_the_same_story_every_time() {
    let diary = |seed| {
        let mut story = Story::new(seed, None);
        story.keep_diary();
        story.tell().unwrap();
        story.diary().to_owned()
    };
    let first = diary(1);
    assert!(first == diary(1) && first != diary(2));
}

/// `.ci/planted` plants others, in the scheduler itself.
#[test]
fn each_planted_bug_is_caught_by_the_check_that_is_meant_for_it() {
    for (bug, expected) in [
        (Bug::AnswersBeforeStoring, Breach::AcknowledgedAndLost),
        (Bug::OrdersBeforeStoring, Breach::RanUnstored),
        (Bug::StoreForgetsFinishedTasks, Breach::FinishedAndRanAgain),
        (Bug::BreaksItsPromise, Breach::RanTwiceAtOnce),
        (Bug::HelloHidesTasks, Breach::Overcommitted),
        (Bug::DropsOrdersToStop, Breach::NeverEnded),
    ] {
        let breaches = (1..=40).filter_map(|seed| Story::new(seed, Some(bug)).tell().err());
        assert!(breaches.map(|(breach, _)| breach).any(|breach| breach == expected), "{bug:?}");
    }
}
