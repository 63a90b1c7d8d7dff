//! Counts what searches look at, to show that cost follows change and not size.

use allot_engine::{Decision, Engine, Input, Outcome, Steps, Submission};
use allot_model::{AttemptId, JobId, Span, Time};
use serde_json::{Value, from_value, json};

#[derive(Default)]
struct Counted {
    engine: Engine,
    jobs: u64,
}

impl Counted {
    /// Each job comes a minute after the last.
    fn now(&self) -> Time {
        Time::ZERO + Span::from_seconds(60 * self.jobs)
    }

    fn tell(&mut self, input: Input<'_>) {
        self.engine.handle(self.now(), input).unwrap();
    }

    fn add_nodes(&mut self, prefix: &str, count: u32, mut spec: Value) {
        for index in 0..count {
            spec["name"] = json!(format!("{prefix}{index}"));
            let spec = from_value(spec.clone()).unwrap();
            self.tell(Input::NodeUp { spec: &spec, ready_slots: u32::MAX });
        }
    }

    fn submit(&mut self, spec: Value) -> Vec<Decision> {
        let (id, spec) = (JobId(self.jobs), from_value(spec).unwrap());
        self.jobs += 1;
        self.tell(Input::Submit(Submission::new(id, "user", &spec)));
        self.schedule()
    }

    fn end(&mut self, task: u32) {
        let attempt = AttemptId { job: JobId(0), task, attempt: 1 };
        self.tell(Input::Ended { attempt, outcome: Outcome::Succeeded });
    }

    fn schedule(&mut self) -> Vec<Decision> {
        self.engine.schedule(self.now(), Steps(u64::MAX)).decisions
    }

    fn work_of<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> (T, u64) {
        let before = self.engine.work();
        (step(self), self.engine.work() - before)
    }
}

#[test]
fn a_request_never_looks_at_another_partitions_nodes() {
    let work = |others: u32| {
        let mut cluster = Counted::default();
        let queues = json!([{"name": "a", "guaranteed": {"cpu": 8}}, {"name": "b"}]);
        cluster.tell(Input::Configure(&from_value(json!({"queues": queues})).unwrap()));
        cluster.add_nodes("n", 4, json!({"partition": "default", "resources": {"cpu": 8}}));
        cluster.add_nodes("o", others, json!({"partition": "other", "resources": {"cpu": 8}}));
        cluster.schedule();
        // A start, a reservation and a claim, each with its search.
        let (_, work) = cluster.work_of(|cluster| {
            cluster.submit(json!({"queue": "b", "tasks": 4, "resources": {"cpu": 6}}));
            cluster
                .submit(json!({"queue": "b", "gang": true, "tasks": 2, "resources": {"cpu": 8}}));
            cluster.submit(json!({"queue": "a", "resources": {"cpu": 8}}));
            cluster.submit(json!({"queue": "b"}));
        });
        let nodes = cluster.engine.nodes();
        assert_eq!(nodes.iter().filter(|node| !node.claimed_for.is_empty()).count(), 1);
        assert_eq!(nodes.iter().filter(|node| node.reserved_for.is_some()).count(), 2);
        work
    };
    assert_eq!(work(2000), work(1));
}

#[test]
fn a_placement_looks_at_one_node_however_many_are_full_or_of_another_kind() {
    let mut cluster = Counted::default();
    let node = |model| json!({"partition": "default", "resources": {"cpu": 1}, "labels": {"model": model}});
    cluster.add_nodes("old", 1000, node("old"));
    cluster.add_nodes("new", 1000, node("new"));
    cluster.schedule();
    let job = json!({"tasks": 1000, "selector": {"model": "new"}});
    let (decisions, work) = cluster.work_of(|cluster| cluster.submit(job));
    assert_eq!(decisions.iter().flat_map(Decision::started).count(), 1000);
    // Each start also counts the lane's turn, and the job joins two lanes.
    assert_eq!(work, 2 * 1000 + 2);
}

#[test]
fn offering_many_freed_nodes_takes_several_rounds() {
    let mut cluster = Counted::default();
    cluster.add_nodes("n", 1000, json!({"partition": "default", "resources": {"cpu": 1}}));
    cluster.submit(json!({"tasks": 1001}));
    (0..1000).for_each(|task| cluster.end(task));
    let (batch, work) =
        cluster.work_of(|cluster| cluster.engine.schedule(cluster.now(), Steps(100)));
    assert!(batch.unfinished && work < 200, "{work}");
    assert_eq!(cluster.schedule().iter().flat_map(Decision::started).count(), 1);
}

#[test]
fn freed_room_wakes_only_the_work_that_it_serves() {
    let limits = [json!({}), json!({"max": {"cpu": 1000}}), json!({"user_max": {"cpu": 1000}})];
    for (mut queue, cpu) in limits.into_iter().zip([1000, 5000, 5000]) {
        let mut cluster = Counted::default();
        queue["name"] = json!("default");
        let config = json!({"scheduling": {"max_reservations": 0}, "queues": [queue]});
        cluster.tell(Input::Configure(&from_value(config).unwrap()));
        cluster.add_nodes("n", 1, json!({"partition": "default", "resources": {"cpu": cpu}}));
        cluster.submit(json!({"tasks": 1000}));
        for cpu in (1..1000).rev() {
            cluster.submit(json!({"resources": {"cpu": cpu}}));
        }
        cluster.end(0);
        let (decisions, work) = cluster.work_of(Counted::schedule);
        assert_eq!(decisions.iter().flat_map(Decision::started).count(), 1);
        assert!(work < 20, "each lane that is tried counts, and there were {work}");
    }
}

#[test]
fn a_new_configuration_reaches_many_lanes_over_several_rounds() {
    let mut cluster = Counted::default();
    let config = |cpu: u32| json!({"queues": [{"name": "default", "max": {"cpu": cpu}}]});
    cluster.tell(Input::Configure(&from_value(config(1)).unwrap()));
    cluster.add_nodes(
        "n",
        1,
        json!({"partition": "default", "resources": {"cpu": 2, "memory": "1Ti"}}),
    );
    for mebibytes in 1..=10_000 {
        cluster.submit(json!({"resources": {"memory": format!("{mebibytes}Mi")}}));
    }
    let (batch, work) = cluster.work_of(|cluster| {
        cluster.tell(Input::Configure(&from_value(config(2)).unwrap()));
        cluster.engine.schedule(cluster.now(), Steps::LIVE)
    });
    assert!(batch.unfinished && work < 3000, "{work}");
    let started: Vec<_> = cluster
        .schedule()
        .iter()
        .filter(|it| !it.started().is_empty())
        .map(Decision::job)
        .collect();
    assert_eq!(started, [JobId(1)]);
}
