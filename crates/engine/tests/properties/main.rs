//! Tells the engine seeded stories about small clusters, and holds its decisions to the rules.
//!
//! The checks see only the public API. They judge by [`ledger`] and [`rules`], a plain model that
//! scans everything and shares no code with the engine. A failure prints the transcript of the
//! smallest story that shows it. `PROPTEST_CASES=10000` tells more stories, and `PROPTEST_RNG_SEED=7`
//! tells others.
#![cfg(test)]

mod amounts;
mod backfill;
mod evictions;
mod ledger;
mod order;
mod past;
mod ports;
mod progress;
mod recount;
mod replay;
mod rules;
mod story;
mod windows;
mod world;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestError, TestRunner};

use crate::story::Story;
use crate::world::{Property, World};

/// Plays each story with `property` watching.
fn hold(stories: impl Strategy<Value = Story>, property: Property) {
    check(stories, |story, aloud| World::play(story, property, aloud).map(drop));
}

/// Runs `test` in silence on each story, and aloud on the smallest that fails.
fn check(stories: impl Strategy<Value = Story>, test: impl Fn(&Story, bool) -> TestCaseResult) {
    let config =
        Config { failure_persistence: None, max_shrink_iters: 20_000, ..Config::default() };
    let rng_seed =
        if config.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { config.rng_seed };
    match TestRunner::new(Config { rng_seed, ..config }).run(&stories, |story| test(&story, false))
    {
        Ok(()) => {}
        Err(TestError::Fail(_, smallest)) => panic!("{}", test(&smallest, true).unwrap_err()),
        Err(TestError::Abort(reason)) => panic!("{reason}"),
    }
}
