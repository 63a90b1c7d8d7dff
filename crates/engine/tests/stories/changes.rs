//! What users may ask of a job's order, and how they change one that waits or runs.

use allot_engine::{Input, Outcome, Rejection, Requester, Submission, Update};
use allot_model::{Capabilities, JobSpec, ReasonCode, TaskSet};
use serde_json::{Value, from_value, json};

use crate::cluster::{Cluster, NOTHING};

const OWNER: Requester<'static> =
    Requester { user: "user", groups: &[], is_admin: false, is_task: false };
const SAME: Update<'static> =
    Update { by: OWNER, priority: None, time_limit: None, max_running: None, moved: None };

fn with_cpus(cpus: u32) -> Cluster {
    Cluster::new(json!({}), 1, json!({"cpu": cpus}))
}

fn set(text: &str) -> TaskSet {
    text.parse().unwrap()
}

fn try_moving(cluster: &mut Cluster, name: &str, spec: Value) -> Result<(), Rejection> {
    let (job, spec) = (cluster.id(name), from_value::<JobSpec>(spec).unwrap());
    let moved = Some(Submission::new(job, "user", &spec));
    let outcome = cluster.engine.handle(cluster.now, Input::Update(job, Update { moved, ..SAME }));
    cluster.settle();
    outcome
}

#[test]
fn an_array_runs_its_indexes_and_no_more_at_once_than_its_cap() {
    let mut cluster = with_cpus(8);
    cluster.submit("sweep", json!({"indexes": "1-5:2,200", "max_running": 2}));
    assert_eq!(cluster.events(), ["started sweep/1 n0", "started sweep/3 n0"]);
    assert_eq!(cluster.code("sweep"), ReasonCode::MaxRunning);
    cluster.end("sweep", 1, Outcome::Succeeded);
    assert_eq!(cluster.events(), ["finished sweep/1 n0", "started sweep/5 n0"]);
    cluster.tell(Input::Update(cluster.id("sweep"), Update { max_running: Some(3), ..SAME }));
    assert_eq!(cluster.events(), ["started sweep/200 n0"]);
}

#[test]
fn a_capped_job_evicts_for_no_more_tasks_than_it_may_run() {
    let queues = json!([{"name": "owed", "guaranteed": {"cpu": 4}}, {"name": "other"}]);
    let mut cluster = Cluster::new(json!({"queues": queues}), 1, json!({"cpu": 4}));
    cluster.submit("borrower", json!({"queue": "other", "tasks": 4}));
    cluster.submit("sweep", json!({"queue": "owed", "tasks": 4, "max_running": 2}));
    cluster.wait("35s");
    assert_eq!(cluster.events().iter().filter(|line| line.starts_with("evicting")).count(), 2);
}

#[test]
fn each_kind_of_dependency_waits_for_its_own_end() {
    for (outcome, starts, cancelled) in
        [(Outcome::Succeeded, "next", "rescue"), (Outcome::Failed, "rescue", "next")]
    {
        let mut cluster = with_cpus(4);
        cluster.submit("first", json!({}));
        cluster.submit("next", json!({"after": ["first"]}));
        cluster.submit("rescue", json!({"after_failure": ["first"]}));
        cluster.submit("tidy", json!({"after_any": ["first"]}));
        assert_eq!(cluster.events(), ["started first/0 n0"]);
        cluster.end("first", 0, outcome);
        let expected = [
            format!("cancelled {cancelled}"),
            format!("started {starts}/0 n0"),
            "started tidy/0 n0".into(),
        ];
        assert_eq!(cluster.events()[2..], expected);
    }
}

#[test]
fn what_follows_a_cancelled_job_waits_until_its_processes_are_gone() {
    let mut cluster = with_cpus(4);
    cluster.submit("first", json!({}));
    cluster.submit("tidy", json!({"after_any": ["first"]}));
    cluster.tell(Input::Cancel(cluster.id("first")));
    assert_eq!(cluster.code("tidy"), ReasonCode::Dependency);
    cluster.events();
    cluster.end("first", 0, Outcome::Stopped);
    assert_eq!(cluster.events(), ["started tidy/0 n0"]);
}

#[test]
fn a_job_starts_at_its_not_before() {
    let mut cluster = with_cpus(1);
    cluster.submit("later", json!({"not_before": "1h"}));
    cluster.wait("59m");
    assert_eq!((cluster.code("later"), cluster.events()), (ReasonCode::NotBefore, Vec::new()));
    cluster.wait("1m");
    assert_eq!(cluster.events(), ["started later/0 n0"]);
}

#[test]
fn a_postponed_job_lets_go_of_its_reservation_and_starts_when_it_is_brought_forward() {
    let mut cluster = with_cpus(2);
    cluster.submit("running", json!({}));
    cluster.submit("large", json!({"resources": {"cpu": 2}}));
    cluster.wait("1m");
    cluster.submit("small", json!({}));
    assert_eq!(cluster.events()[1..], ["reserved large n0"]);
    let (job, until) = (cluster.id("large"), cluster.now + "1d".parse().unwrap());
    cluster.tell(Input::Postpone { job, until });
    assert_eq!(cluster.events(), ["released large n0", "started small/0 n0"]);
    cluster.end("running", 0, Outcome::Succeeded);
    cluster.end("small", 0, Outcome::Succeeded);
    assert_eq!(cluster.code("large"), ReasonCode::NotBefore);
    cluster.tell(Input::Postpone { job, until: cluster.now });
    assert_eq!(cluster.events().last().unwrap(), "started large/0 n0");
}

#[test]
fn a_held_job_lets_go_of_its_reservation_and_earns_it_anew() {
    let mut cluster = with_cpus(2);
    cluster.submit("running", json!({}));
    cluster.submit("large", json!({"resources": {"cpu": 2}}));
    cluster.wait("1m");
    cluster.submit("small", json!({}));
    assert_eq!(cluster.events()[1..], ["reserved large n0"]);
    let job = cluster.id("large");
    cluster.tell(Input::Hold { job, tasks: None });
    assert_eq!(cluster.events(), ["held large", "released large n0", "started small/0 n0"]);
    assert_eq!(cluster.code("large"), ReasonCode::Held);
    cluster.tell(Input::Release { job, tasks: None });
    cluster.submit("another", json!({}));
    cluster.end("small", 0, Outcome::Succeeded);
    assert_eq!(cluster.events().last().unwrap(), "started another/0 n0");
}

#[test]
fn tasks_are_held_and_cancelled_one_by_one_in_a_job_of_any_size() {
    let mut cluster = with_cpus(2);
    cluster.submit("sweep", json!({"tasks": 100_000_000, "held": true}));
    let job = cluster.id("sweep");
    cluster.tell(Input::Release { job, tasks: Some(&set("7,99999999")) });
    assert_eq!(cluster.events()[2..], ["started sweep/7 n0", "started sweep/99999999 n0"]);
    assert_eq!(cluster.code("sweep"), ReasonCode::Held);
    cluster.tell(Input::CancelTasks { job, tasks: &set("0-7,9-99999998") });
    cluster.end("sweep", 7, Outcome::Stopped);
    cluster.tell(Input::Release { job, tasks: None });
    assert_eq!(cluster.events(), ["stop sweep/7", "unheld sweep", "started sweep/8 n0"]);
    cluster.end("sweep", 8, Outcome::Succeeded);
    cluster.end("sweep", 99_999_999, Outcome::Succeeded);
    assert_eq!(cluster.events().last().unwrap(), "cancelled sweep");
}

#[test]
fn a_whole_node_is_shared_with_nobody_and_is_charged_in_full() {
    let mut cluster = Cluster::new(json!({}), 1, json!({"cpu": 8, "gpu": 2}));
    cluster.submit("idle", json!({"resources": {"cpu": 0}}));
    cluster.submit("alone", json!({"whole_node": true}));
    assert_eq!(cluster.why("alone").funnel.unwrap(), "1 node: 1 not empty");
    cluster.end("idle", 0, Outcome::Succeeded);
    cluster.submit("free", json!({"resources": {"cpu": 0}}));
    assert_eq!(cluster.events().last().unwrap(), "started alone/0 n0");
    assert_eq!(
        json!(cluster.engine.queues(cluster.now).last().unwrap().used),
        json!({"cpu": 8, "gpu": 2})
    );
}

#[test]
fn nodes_are_chosen_and_avoided_by_name() {
    let mut cluster = Cluster::new(json!({}), 3, json!({"cpu": 1}));
    cluster.submit("picky", json!({"tasks": 2, "only_nodes": ["n1", "n2"], "avoid_nodes": ["n1"]}));
    assert_eq!(cluster.events(), ["started picky/0 n2"]);
    assert!(cluster.why("picky").funnel.unwrap().contains("2 ruled out by name"));
}

#[test]
fn without_restart_a_loss_is_a_failure_but_a_launch_that_never_ran_is_not() {
    let mut cluster = with_cpus(1);
    cluster.submit("once", json!({"restart": false}));
    cluster.end("once", 0, Outcome::NeverRan);
    assert_eq!(cluster.events().last().unwrap(), "started once/0 n0");
    cluster.end("once", 0, Outcome::Lost);
    assert_eq!(cluster.events(), ["lost once/0 n0", "failed once"]);
}

#[test]
fn rooms_end_with_the_first_task_and_count_as_it_does() {
    let mut cluster = with_cpus(2);
    cluster.tell(Input::NodeCapabilities { node: "n0", capabilities: Capabilities::BUILT_IN });
    cluster.submit("mpi", json!({"tasks": 2, "gang": true, "first_only": true}));
    cluster.events();
    cluster.end("mpi", 0, Outcome::Succeeded);
    cluster.end("mpi", 1, Outcome::Stopped);
    assert_eq!(cluster.events()[1..], ["stop mpi/1", "finished mpi/1 n0", "succeeded mpi"]);
}

#[test]
fn a_reservation_learns_of_a_new_time_limit() {
    let mut cluster = with_cpus(2);
    cluster.submit("running", json!({"time_limit": "1h"}));
    cluster.submit("large", json!({"resources": {"cpu": 2}}));
    cluster.wait("1m");
    cluster.submit("filler", json!({"time_limit": "2h"}));
    assert_eq!(cluster.events()[1..], ["reserved large n0"]);
    let time_limit = "3h".parse().ok();
    cluster.tell(Input::Update(cluster.id("running"), Update { time_limit, ..SAME }));
    assert_eq!(cluster.events(), ["started filler/0 n0"]);
    assert_eq!(cluster.why("large").latest_start, "3h".parse().ok());
}

#[test]
fn only_a_queues_admins_go_above_its_max_priority() {
    let root = json!({"max_priority": 5, "admins": ["boss"]});
    let mut cluster = Cluster::new(json!({"root": root}), 1, json!({"cpu": 1}));
    assert!(matches!(cluster.offer("x", json!({"priority": 6})), Err(Rejection::Forbidden(_))));
    for name in ["running", "first", "second"] {
        cluster.submit(name, json!({"priority": 5}));
    }
    let (job, raise) = (cluster.id("second"), Update { priority: Some(6), ..SAME });
    assert!(cluster.engine.handle(cluster.now, Input::Update(job, raise)).is_err());
    let by = Requester { user: "boss", is_task: true, ..OWNER };
    assert!(
        cluster.engine.handle(cluster.now, Input::Update(job, Update { by, ..raise })).is_err()
    );
    cluster.tell(Input::Update(job, Update { by: Requester { user: "boss", ..OWNER }, ..raise }));
    cluster.end("running", 0, Outcome::Succeeded);
    assert_eq!(cluster.events().last().unwrap(), "started second/0 n0");
}

#[test]
fn running_work_moves_only_into_room_under_the_other_queues_limits() {
    let queues =
        json!([{"name": "a", "max": {"cpu": 2}}, {"name": "b", "max": {"cpu": 1}}, {"name": "c"}]);
    let mut cluster = Cluster::new(json!({"queues": queues}), 1, json!({"cpu": 8}));
    cluster.submit("work", json!({"queue": "a", "tasks": 3}));
    cluster.events();
    let refusal = try_moving(&mut cluster, "work", json!({"queue": "b"})).unwrap_err();
    assert!(refusal.to_string().contains("would break a limit of `b`"), "{refusal}");
    assert_eq!(cluster.events(), NOTHING);
    try_moving(&mut cluster, "work", json!({"queue": "c"})).unwrap();
    assert_eq!(cluster.events(), ["started work/2 n0"]);
    let queues = cluster.engine.queues(cluster.now);
    assert_eq!(
        Vec::from_iter(queues.iter().map(|queue| queue.running_tasks))[queues.len() - 3..],
        [0, 0, 3]
    );
}

#[test]
fn a_task_that_names_no_memory_is_charged_its_queues_default() {
    let config = json!({"root": {"default_memory_per_cpu": "2Gi"}});
    let mut cluster = Cluster::new(config, 1, json!({"cpu": 8, "memory": "8Gi"}));
    cluster.submit("silent", json!({"tasks": 3, "resources": {"cpu": 1.5}}));
    cluster.submit("named", json!({"resources": {"cpu": 2, "memory": "2Gi"}}));
    assert_eq!(
        cluster.events(),
        ["started silent/0 n0", "started silent/1 n0", "started named/0 n0"]
    );
}
