//! Streaks make the engine quick, and change none of its decisions.

use allot_engine::{Decision, Engine, Steps};
use allot_model::Time;
use fastrand::Rng;
use serde_json::json;

use crate::cluster::Cluster;

fn decide(mut engine: Engine, now: Time, budget: Steps) -> Vec<Decision> {
    let mut decisions = Vec::new();
    loop {
        let batch = engine.schedule(now, budget);
        decisions.extend(batch.decisions);
        if !batch.unfinished {
            return decisions;
        }
    }
}

/// A streak ends with its round, so with one step to a round every task has a search.
#[test]
fn a_streak_of_starts_goes_where_searches_would() {
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let placement = ["pack", "pack", "spread"][random.usize(..3)];
        let queues = json!([{"name": "a", "max": {"cpu": 40}}, {"name": "b"}]);
        let partitions = json!([{"name": "default", "placement": placement}]);
        let config = json!({"queues": queues, "partitions": partitions});
        let mut cluster = Cluster::new(config, 0, json!({}));
        for index in 0..12 {
            let resources = json!({"cpu": random.u32(2..20), "gpu": random.u32(..3)});
            cluster.node(json!({"name": format!("n{index}"), "resources": resources}));
        }
        for _ in 0..6 {
            let gpu = [0.0, 0.0, 0.3][random.usize(..3)];
            let mut spec = json!({"resources": {"cpu": random.u32(1..3), "gpu": gpu}});
            spec["tasks"] = json!(random.u32(1..12));
            spec["max_per_node"] = json!(random.bool().then(|| random.u32(1..4)));
            for _ in 0..random.u32(1..4) {
                spec["queue"] = json!(["a", "b"][random.usize(..2)]);
                cluster.offer("job", spec.clone()).unwrap();
            }
        }
        let with = |steps| decide(cluster.engine.clone(), cluster.now, Steps(steps));
        assert_eq!(with(u64::MAX), with(1), "seed {seed}");
    }
}
