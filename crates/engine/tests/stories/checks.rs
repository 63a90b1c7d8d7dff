//! A driver's own check.

// A check is told of attempts through a shared reference, so it needs a lock. The engine has none.
#![allow(clippy::disallowed_types)]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use allot_engine::{Check, Class, Engine, Input, Outcome, Supposition};
use allot_model::{AttemptId, JobId, Name, ReasonCode};
use serde_json::{Value, json};

use crate::cluster::{Cluster, NOTHING};

/// A node takes one task of each class.
#[derive(Debug, Default)]
struct OnePerNode(Mutex<Facts>);

#[derive(Debug, Default)]
struct Facts {
    running: BTreeMap<AttemptId, (Class, Name)>,
    closed: Option<&'static str>,
    protected: Option<JobId>,
    going_singly: Option<JobId>,
    /// An owner, and what depends on it.
    owning: Option<(AttemptId, AttemptId)>,
    asked_about: Vec<String>,
}

impl Check for OnePerNode {
    fn admits(&self, _: Class, node: &str) -> Result<(), Name> {
        if self.0.lock().unwrap().closed == Some(node) { Err("closed".into()) } else { Ok(()) }
    }

    fn allows(&self, class: Class, node: &str, supposed: Supposition<'_>) -> Result<(), Name> {
        let mut facts = self.0.lock().unwrap();
        facts.asked_about.push(node.to_owned());
        let staying = facts.running.iter().filter(|(id, _)| !supposed.removed.contains(id));
        let mut all =
            staying.map(|(_, (class, at))| (*class, &**at)).chain(supposed.added.to_vec());
        if all.any(|other| other == (class, node)) { Err("with its like".into()) } else { Ok(()) }
    }

    fn lets_go(&self, attempts: &[AttemptId]) -> bool {
        let protected = self.0.lock().unwrap().protected;
        attempts.iter().all(|attempt| Some(attempt.job) != protected)
    }

    fn goes_singly(&self, job: JobId) -> bool {
        self.0.lock().unwrap().going_singly == Some(job)
    }

    fn dependents(&self, attempt: AttemptId) -> Vec<AttemptId> {
        let owning = self.0.lock().unwrap().owning;
        Vec::from_iter(owning.filter(|(owner, _)| *owner == attempt).map(|(_, owned)| owned))
    }

    fn entered(&self, attempt: AttemptId, class: Class, node: &Name) {
        self.0.lock().unwrap().running.insert(attempt, (class, node.clone()));
    }

    fn left(&self, attempt: AttemptId) {
        self.0.lock().unwrap().running.remove(&attempt);
    }
}

/// Nodes of 4 CPUs, where a higher priority evicts after five seconds.
fn checked(nodes: usize) -> (Cluster, Arc<OnePerNode>) {
    let (mut cluster, check) =
        (Cluster::new(json!({}), 0, json!({})), Arc::<OnePerNode>::default());
    cluster.engine = Engine::with_check(check.clone());
    let scheduling = json!({"preemption_delay": 5});
    cluster.configure(json!({"scheduling": scheduling, "root": {"preempt_for": ["priority"]}}));
    for index in 0..nodes {
        cluster.node(json!({"name": format!("n{index}"), "resources": {"cpu": 4}}));
    }
    (cluster, check)
}

fn job(class: u64, cpu: u32, priority: i32) -> Value {
    json!({"class": class, "resources": {"cpu": cpu}, "priority": priority})
}

#[test]
fn a_gang_that_the_check_never_allows_does_not_keep_its_queues_max() {
    let (mut cluster, _) = checked(2);
    let queues = json!([{"name": "default", "max": {"cpu": 3}}]);
    cluster.configure(json!({"scheduling": {"reservation_delay": 0}, "queues": queues}));
    cluster.submit("base", json!({"resources": {"cpu": 2}, "time_limit": "1h"}));
    cluster.submit("gang", json!({"class": 1, "gang": true, "tasks": 3}));
    cluster.submit("small", json!({}));
    assert_eq!(cluster.code("small"), ReasonCode::ReservedForOther);
    cluster.end("base", 0, Outcome::Succeeded);
    assert!(cluster.events().contains(&"started small/0 n0".to_owned()));
}

#[test]
fn a_refused_job_says_why_and_starts_when_the_obstacle_ends() {
    let (mut cluster, _) = checked(1);
    cluster.submit("first", job(1, 1, 0));
    cluster.submit("second", job(1, 1, 0));
    cluster.submit("other", job(2, 1, 0));
    assert_eq!(cluster.events(), ["started first/0 n0", "started other/0 n0"]);
    assert_eq!(cluster.code("second"), ReasonCode::Constraint);
    assert_eq!(cluster.why("second").funnel.unwrap(), "1 node: 1 with its like");
    cluster.end("first", 0, Outcome::Succeeded);
    assert_eq!(cluster.events().last().unwrap(), "started second/0 n0");
}

#[test]
fn it_is_asked_only_about_nodes_that_have_the_room() {
    let (mut cluster, check) = checked(3);
    cluster.submit("filler", json!({"tasks": 2, "resources": {"cpu": 3}}));
    cluster.submit("checked", job(1, 2, 0));
    let mut asked_about = check.0.lock().unwrap().asked_about.clone();
    asked_about.dedup();
    assert_eq!(asked_about, ["n2"]);
}

#[test]
fn the_tasks_of_a_gang_are_checked_against_each_other() {
    let (mut cluster, _) = checked(1);
    cluster.submit("pair", json!({"class": 1, "gang": true, "tasks": 2}));
    assert_eq!(cluster.events(), NOTHING);
    cluster.node(json!({"name": "n1", "resources": {"cpu": 4}}));
    assert_eq!(cluster.events(), ["started pair/0 n0", "started pair/1 n1"]);
}

#[test]
fn nothing_is_evicted_or_reserved_on_a_node_until_it_admits_the_job() {
    let (mut cluster, check) = checked(1);
    cluster.submit("low", job(1, 4, 0));
    check.0.lock().unwrap().closed = Some("n0");
    cluster.tell(Input::Recheck { node: Some("n0") });
    cluster.submit("high", job(2, 4, 1));
    cluster.wait("1h");
    assert_eq!(cluster.events(), ["started low/0 n0"]);
    assert_eq!(cluster.code("high"), ReasonCode::NoMatchingNode);
    check.0.lock().unwrap().closed = None;
    cluster.tell(Input::Recheck { node: Some("n0") });
    assert_eq!(cluster.events(), ["claimed high n0", "evicting low/0 n0 priority"]);
}

#[test]
fn a_plan_evicts_what_the_check_objects_to_and_nothing_else() {
    let (mut cluster, _) = checked(1);
    cluster.submit("like", job(1, 1, 1));
    cluster.submit("cheaper", job(2, 1, 0));
    cluster.submit("high", job(1, 1, 2));
    cluster.wait("5s");
    assert_eq!(cluster.events()[2..], ["claimed high n0", "evicting like/0 n0 priority"]);
}

#[test]
fn nothing_is_evicted_for_a_job_that_the_check_would_still_refuse() {
    let (mut cluster, _) = checked(1);
    cluster.submit("like", job(1, 1, 9));
    cluster.submit("low", job(2, 3, 0));
    cluster.submit("high", job(1, 3, 1));
    cluster.wait("1h");
    assert_eq!(cluster.let_victims_go(), 0);
}

#[test]
fn a_plan_goes_around_work_that_the_check_will_not_let_go() {
    let (mut cluster, check) = checked(1);
    cluster.submit("cheaper", job(1, 2, 0));
    cluster.submit("dearer", job(2, 2, 1));
    check.0.lock().unwrap().protected = Some(cluster.id("cheaper"));
    cluster.submit("high", job(3, 2, 2));
    cluster.wait("5s");
    assert_eq!(cluster.events()[2..], ["claimed high n0", "evicting dearer/0 n0 priority"]);
}

#[test]
fn nobody_starts_where_the_check_would_then_refuse_a_claimant() {
    let (mut cluster, _) = checked(1);
    cluster.submit("low", job(2, 3, 0));
    cluster.submit("high", job(1, 3, 1));
    cluster.wait("5s");
    cluster.events();
    cluster.submit("like", job(1, 1, 0));
    assert_eq!(cluster.events(), NOTHING);
    cluster.end("low", 0, Outcome::Stopped);
    assert_eq!(cluster.events()[1], "started high/0 n0");
}

#[test]
fn a_gang_that_goes_singly_loses_one_task_and_its_owner_last() {
    for (owner, victim) in [(3, "evicting app/2 n0 priority"), (0, "evicting app/3 n0 priority")] {
        let (mut cluster, check) = checked(1);
        cluster.submit("app", json!({"gang": true, "tasks": 4}));
        let task = |task| AttemptId { job: cluster.id("app"), task, attempt: 1 };
        check.0.lock().unwrap().going_singly = Some(cluster.id("app"));
        check.0.lock().unwrap().owning = Some((task(owner), task(1)));
        cluster.submit("urgent", json!({"priority": 1}));
        cluster.wait("5s");
        let mut events = cluster.events();
        events.retain(|event| event.starts_with("evicting"));
        assert_eq!(events, [victim]);
    }
}
