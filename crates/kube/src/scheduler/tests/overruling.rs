use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, budget, namespace, object, pod};

const CONFIG: &str = "
scheduling: {preemption_delay: 5s}
root: {allow_non_preemptible: true, preempt_for: [guarantee, priority, fair_share]}";

pub(super) fn guaranteed(cpu: u32) -> Value {
    let quota = json!({"cpu": cpu.to_string()}).to_string();
    json!({}).annotate("yunikorn.apache.org/namespace.guaranteed", &quota)
}

fn db(name: &str, cpu: u32) -> Value {
    pod(name, cpu).label("app", "db")
}

/// The namespace `team` is guaranteed 4 CPUs, and the pods of `db` have a budget that allows nothing.
fn borrowed(timeout: Option<&str>, cpus: &[u32], pods: impl IntoIterator<Item = Value>) -> Cluster {
    let mut cluster = Cluster::new(CONFIG, cpus);
    cluster.scheduler.settings.disruption_budget_timeout = timeout.map(|it| it.parse().unwrap());
    cluster.add([namespace("team").with(guaranteed(4)), budget("db")]);
    cluster.add(pods);
    let covered = cluster.objects.iter().filter(|(_, it)| it["metadata"]["labels"]["app"] == "db");
    cluster.guarded = covered.map(|(name, _)| name.clone()).collect();
    cluster.done();
    cluster
}

/// With this moment as the time of its creation.
fn arrive(cluster: &mut Cluster, pod: Value) {
    let now = Timestamp::from_millisecond(cluster.now.milliseconds() as i64).unwrap();
    let uid = pod["metadata"]["name"].clone();
    cluster.add([pod.with(json!({"metadata": {"uid": uid, "creationTimestamp": now}}))]);
}

fn owner(cpu: u32) -> Value {
    pod("owner", cpu).within("team")
}

#[test]
fn a_budget_holds_for_ever_unless_there_is_a_timeout() {
    let mut cluster = borrowed(None, &[4], [db("a", 4)]);
    arrive(&mut cluster, owner(4));
    cluster.assert_waits("owner", "Unschedulable", "protected by disruption budget default/db;");
    cluster.wait("24h");
    assert_eq!(cluster.done(), NOTHING);
}

#[test]
fn a_timeout_runs_on_under_a_new_leader_and_then_the_borrower_is_deleted() {
    let mut cluster = borrowed(Some("10m"), &[4], [db("a", 4)]);
    arrive(&mut cluster, owner(4));
    cluster.assert_waits("owner", "Unschedulable", "default/db until 1970-01-01T00:26:40Z");
    cluster.wait("9m");
    cluster.hand_over();
    cluster.wait("58s");
    assert_eq!(cluster.done(), NOTHING);
    cluster.wait("1s");
    assert_eq!(cluster.done(), ["nominate owner n0", "delete a"]);
    assert!(cluster.last_message("a").ends_with("budget, which may delay that for only 10m"));
    cluster.remove("a");
    assert_eq!(cluster.done(), ["bind owner n0"]);
}

#[test]
fn as_few_budgets_are_broken_as_will_do() {
    let important = |name| pod(name, 2).spec(json!({"priority": 5}));
    let mut cluster = borrowed(Some("0s"), &[4], [db("a", 2), important("b")]);
    arrive(&mut cluster, owner(2));
    cluster.wait("5s");
    assert_eq!(cluster.done(), ["nominate owner n0", "evict b"]);

    let mut cluster = borrowed(Some("0s"), &[6], [db("a", 2), db("b", 2), important("c")]);
    arrive(&mut cluster, owner(4));
    cluster.wait("5s");
    assert_eq!(cluster.done(), ["nominate owner n0", "evict c", "delete b"]);
}

#[test]
fn no_budget_is_broken_within_its_guarantee_or_for_another_reason() {
    let mut cluster = borrowed(Some("1m"), &[4], [db("a", 2), db("b", 2)]);
    cluster.add([namespace("rival")]);
    arrive(&mut cluster, pod("urgent", 2).spec(json!({"priority": 10})));
    arrive(&mut cluster, pod("fair", 2).within("rival"));
    cluster.wait("1h");
    assert_eq!(cluster.done(), NOTHING);

    let budget = budget("db").within("lab");
    let lab = [namespace("lab").with(guaranteed(4)), budget, db("a", 4).within("lab")];
    let mut cluster = borrowed(Some("1m"), &[4], lab);
    arrive(&mut cluster, owner(4));
    cluster.wait("1h");
    assert_eq!(cluster.done(), NOTHING);
    assert!(!cluster.last_message("owner").contains("protected"));
}

#[test]
fn two_budgets_are_both_named_and_overruled() {
    let allows = json!({"status": {"disruptionsAllowed": 1}});
    let mut cluster = borrowed(Some("1m"), &[4], [db("a", 4)]);
    cluster.change("db", allows.clone());
    cluster.add([budget("db").with(allows).with(json!({"metadata": {"name": "second"}}))]);
    arrive(&mut cluster, owner(4));
    cluster.assert_waits("owner", "Unschedulable", "default/db, disruption budget default/second");
    cluster.wait("59s");
    assert_eq!(cluster.done(), ["nominate owner n0", "delete a"]);
}

#[test]
fn a_budget_that_refuses_only_when_asked_has_the_same_timeout() {
    let mut cluster = borrowed(Some("50s"), &[4], [db("a", 4)]);
    cluster.change("db", json!({"status": {"disruptionsAllowed": 1}}));
    arrive(&mut cluster, owner(4));
    cluster.wait("20s");
    cluster.assert_waits("owner", "Unschedulable", "disruption budget default/db until");
    cluster.wait("28s");
    assert!(cluster.done().iter().all(|write| write.starts_with("nominate")));
    cluster.wait("1s");
    assert_eq!(cluster.done(), ["nominate owner n0", "delete a"]);
}

#[test]
fn a_refusal_that_is_no_budgets_is_never_overruled() {
    let mut cluster = borrowed(Some("0s"), &[4], [pod("a", 4)]);
    cluster.forbidden.insert("evict a".to_owned());
    arrive(&mut cluster, owner(4));
    cluster.wait("20s");
    cluster.assert_waits("owner", "Unschedulable", "a refusal to evict a pod on n0");
    cluster.wait("10m");
    assert!(cluster.done().iter().all(|write| write.starts_with("nominate")));
}

#[test]
fn what_no_timeout_overrules_is_named_with_its_node() {
    let system = json!({"priority": 2_000_000_000, "priorityClassName": "system-cluster-critical"});
    for (resident, guard) in [
        (pod("a", 4).spec(system), "the priority class system-cluster-critical"),
        (pod("a", 4).controlled_by("DaemonSet", "logs"), "the DaemonSet logs"),
        (pod("a", 4).label("allot/preemptible", "false"), "the opt-out"),
        (
            pod("a", 4).spec(json!({"priorityClassName": "safe"})),
            "the opt-out in the priority class safe",
        ),
    ] {
        let class = object("scheduling.k8s.io/v1", "PriorityClass", "safe");
        let class = class.annotate("allot/preemptible", "false");
        let mut cluster = borrowed(Some("0s"), &[4], [class, resident]);
        arrive(&mut cluster, owner(4));
        cluster.wait("1m");
        cluster.assert_waits("owner", "Unschedulable", &format!("by {guard} of a pod on n0;"));
        assert_eq!(cluster.done(), NOTHING);
    }
}
