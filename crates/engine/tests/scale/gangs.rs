//! What one large gang costs.

use allot_engine::{Decision, Engine, Input, Steps, Submission};
use allot_model::{JobId, JobSpec, ReasonCode, Span, Time};
use serde_json::{Value, from_value, json};

/// Nodes of 8 GPUs in racks of 20.
fn cluster(config: Value, nodes: u64) -> Engine {
    let mut engine = Engine::default();
    engine.handle(Time::ZERO, Input::Configure(&from_value(config).unwrap())).unwrap();
    for at in 0..nodes {
        let resources = json!({"cpu": 128, "memory": "512Gi", "gpu": 8});
        let labels = json!({"rack": format!("r{}", at / 20)});
        let spec = json!({"name": format!("n{at}"), "partition": "default", "resources": resources, "labels": labels});
        let spec = &from_value(spec).unwrap();
        engine.handle(Time::ZERO, Input::NodeUp { spec, ready_slots: u32::MAX }).unwrap();
    }
    engine
}

fn submit(engine: &mut Engine, id: u64, spec: Value) {
    let spec: JobSpec = from_value(spec).unwrap();
    engine.handle(Time::ZERO, Input::Submit(Submission::new(JobId(id), "user", &spec))).unwrap();
}

#[test]
fn a_claim_for_ten_times_the_ranks_costs_ten_times_as_much() {
    let work = |nodes: u64| {
        let queues = json!([{"name": "train", "guaranteed": "50%"}, {"name": "default"}]);
        let mut engine = cluster(json!({"queues": queues}), nodes);
        submit(&mut engine, 0, json!({"tasks": nodes * 8, "resources": {"gpu": 1}}));
        engine.schedule(Time::ZERO, Steps(u64::MAX));
        let before = engine.work();
        let gang =
            json!({"queue": "train", "gang": true, "tasks": nodes * 4, "resources": {"gpu": 1}});
        submit(&mut engine, 1, gang);
        let decisions =
            engine.schedule(Time::ZERO + Span::from_seconds(60), Steps(u64::MAX)).decisions;
        let victims = decisions.iter().filter(|it| matches!(it, Decision::Stop { .. })).count();
        assert_eq!(victims as u64, nodes * 4);
        engine.work() - before
    };
    let [small, large] = [100, 1000].map(work);
    println!("{small} for 400 ranks, {large} for 4,000");
    assert!(large <= 12 * small && large <= 4000 * 50, "{small}, then {large}");
}

#[test]
fn explaining_a_gang_that_fits_in_no_rack_costs_a_few_looks_at_each_node() {
    // The first is too large in sum. The others are not, but a node takes only one or two tasks.
    for (groups, cpus) in [(64, 65), (21, 65), (41, 43)] {
        let mut engine = cluster(json!({}), 1000);
        let group = |at: u32| json!({"name": format!("g{at}"), "resources": {"cpu": cpus + at % 10, "memory": format!("{}Gi", 64 - at)}});
        submit(
            &mut engine,
            0,
            json!({"gang": true, "same": "rack", "groups": Vec::from_iter((0..groups).map(group))}),
        );
        engine.schedule(Time::ZERO, Steps(u64::MAX));
        let before = engine.work();
        assert_eq!(
            engine.short_reasons(Time::ZERO, &[JobId(0)]),
            [Some(ReasonCode::NoNodeLargeEnough)]
        );
        let work = engine.work() - before;
        println!("{work} for {groups} groups");
        assert!(work <= crate::LONGEST_ROUND, "{work} for {groups} groups");
    }
}

#[test]
fn gangs_that_have_no_plan_do_not_starve_a_claim_behind_them() {
    let queues = json!([{"name": "train", "guaranteed": "50%"}, {"name": "default"}]);
    let mut engine = cluster(json!({"queues": queues}), 1000);
    submit(&mut engine, 0, json!({"tasks": 8000, "resources": {"gpu": 1}}));
    engine.schedule(Time::ZERO, Steps(u64::MAX));
    // Each is too large for a rack, and none is like another.
    for at in 1..=60 {
        let gang = json!({"queue": "train", "gang": true, "same": "rack", "tasks": 160 + at, "resources": {"gpu": 1}});
        submit(&mut engine, at, gang);
    }
    submit(&mut engine, 61, json!({"queue": "train", "resources": {"gpu": 1}}));
    let mut now = Time::ZERO;
    loop {
        let batch = engine.schedule(now, Steps::LIVE);
        if batch.decisions.iter().any(|it| matches!(it, Decision::Claimed { job: JobId(61), .. })) {
            break;
        } else if !batch.unfinished {
            now = engine.next_deadline().unwrap();
            assert!(now < Time::ZERO + Span::from_seconds(600), "it has not claimed");
        }
    }
}
