use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, HOST, keeping, node, pod, preferring, soft_spread, soft_taint};
use super::placement::{foreign, toward, with_port};

const CONFIG: &str = "scheduling: {locality_wait: 0s}";

/// Nodes `n0`, `n1` and so on, of 8 CPUs, in these zones.
fn zoned(zones: &str) -> Cluster {
    let mut cluster = Cluster::new(CONFIG, &[]);
    let in_zone = |(index, zone)| node(&format!("n{index}"), 8).label("zone", zone);
    cluster.add(zones.split(' ').enumerate().map(in_zone));
    cluster
}

fn web(index: usize) -> Value {
    pod(&format!("web{index}"), 1).label("app", "web")
}

/// How many of the pods that were bound since the last look each value of a nodes' label has.
fn counts(cluster: &mut Cluster, label: &str) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for line in cluster.done() {
        let node = &cluster.objects[line.rsplit(' ').next().unwrap()];
        let value = node["metadata"]["labels"][label].as_str().unwrap();
        *counts.entry(value.to_owned()).or_default() += 1;
    }
    counts
}

fn sizes(cluster: &mut Cluster, label: &str) -> Vec<usize> {
    counts(cluster, label).into_values().collect()
}

#[test]
fn all_terms_of_a_node_affinity_add_up() {
    let mut cluster = zoned("a b b");
    cluster.change("n2", json!({}).label("generation", "5"));
    let terms = [(50, "zone In a"), (30, "zone NotIn a"), (30, "generation Gt 4")];
    cluster.add([pod("sum", 1).spec(preferring(&terms))]);
    cluster.add([pod("weightiest", 1).spec(preferring(&terms[..2]))]);
    cluster.add([pod("novel", 1).spec(preferring(&[(1, "zone Like b")]))]);
    assert_eq!(cluster.done(), ["bind sum n2", "bind weightiest n0", "bind novel n0"]);
}

#[test]
fn a_soft_taint_outweighs_an_affinity_and_keeps_nobody_waiting() {
    let mut cluster = zoned("a b");
    cluster.change("n0", soft_taint());
    let tolerant = json!({"tolerations": [{"operator": "Exists", "effect": "PreferNoSchedule"}]});
    cluster.add([pod("tolerant", 2).spec(tolerant)]);
    cluster.add([pod("plain", 1), pod("drawn", 1).spec(preferring(&[(100, "zone In a")]))]);
    cluster.add([pod("fills", 6), pod("last", 6)]);
    let nodes = ["tolerant", "plain", "drawn", "fills", "last"].map(|it| cluster.node_of(it));
    assert_eq!(nodes, ["n0", "n1", "n1", "n1", "n0"].map(Some));
}

#[test]
fn pods_keep_apart_while_they_can_and_a_new_leader_counts_them() {
    let apart = |index| web(index).spec(keeping("podAntiAffinity", "web", HOST));
    let mut cluster = zoned("a a a");
    cluster.add([apart(0), apart(1)]);
    cluster.hand_over();
    cluster.add((2..6).map(apart));
    assert_eq!(sizes(&mut cluster, HOST), [2, 2, 2]);
    let vacated = cluster.node_of("web5").unwrap().to_owned();
    cluster.remove("web5");
    cluster.add([pod("fuller", 3), apart(6)]);
    assert_eq!(cluster.node_of("web6"), Some(&*vacated));
}

#[test]
fn a_pod_joins_the_most_of_its_friends_of_any_scheduler() {
    let mut cluster = zoned("a b c c");
    let friend = |index, node| foreign(web(index), node);
    cluster.add([friend(0, "n1"), friend(1, "n2"), friend(2, "n3"), pod("fullest", 6)]);
    cluster.add([pod("joins", 1).spec(keeping("podAffinity", "web", "zone"))]);
    assert_eq!(cluster.node_of("joins"), Some("n2"));
}

#[test]
fn a_soft_spread_is_even_and_shuns_nodes_without_its_label() {
    let mut cluster = zoned("a a a b c");
    cluster.add([node("bare", 2)]);
    cluster.add((0..9).map(|index| web(index).spec(soft_spread("web", "zone"))));
    assert_eq!(sizes(&mut cluster, "zone"), [3, 3, 3]);
}

#[test]
fn a_gang_weighs_each_member_beside_the_others() {
    let gang = |wish: Value| (0..6).map(move |it| web(it).in_gang("g", 6).spec(wish.clone()));
    let mut cluster = zoned("a a b c");
    cluster.add(gang(soft_spread("web", "zone")));
    assert_eq!(sizes(&mut cluster, "zone"), [2, 2, 2]);

    let mut cluster = zoned("a b b b");
    cluster.add(gang(preferring(&[(1, "zone In b")])));
    assert_eq!(counts(&mut cluster, HOST), [("n1".to_owned(), 6)].into());
}

#[test]
fn a_gang_starts_although_its_preference_leads_nowhere() {
    let mut cluster = zoned("a");
    cluster.add([node("small", 2).label("zone", "b")]);
    let together = toward("podAffinity", "web").with(preferring(&[(1, "zone In b")]));
    cluster.add((0..3).map(|index| web(index).in_gang("g", 3).spec(together.clone())));
    assert_eq!(counts(&mut cluster, HOST), [("n0".to_owned(), 3)].into());
}

#[test]
fn a_preference_breaks_no_rule_evicts_nobody_and_waits_only_for_locality() {
    let mut cluster = Cluster::new("scheduling: {preemption_delay: 0s}", &[]);
    cluster.add([node("n0", 2).label("zone", "a"), node("n1", 8)]);
    cluster.add([with_port(pod("low", 1))]);
    cluster.done();
    let urgent = |name, cpu| {
        pod(name, cpu).spec(json!({"priority": 10})).spec(preferring(&[(1, "zone In a")]))
    };
    cluster.add([urgent("large", 2), with_port(urgent("clashes", 1))]);
    cluster.assert_waits("large", "WaitingForPreferredNode", "zone");
    assert_eq!(cluster.done(), NOTHING);
    cluster.wait("2s");
    assert_eq!(cluster.done(), ["bind large n1", "bind clashes n1"]);
}

#[test]
fn a_large_cluster_is_sampled_beyond_its_first_nodes() {
    let work_on = |nodes: usize| {
        let zone = |index| if index < nodes * 2 / 3 { "a" } else { "b" };
        let mut cluster = zoned(&Vec::from_iter((0..nodes).map(zone)).join(" "));
        let before = cluster.scheduler.engine.work();
        cluster.add((0..8).map(|index| web(index).spec(soft_spread("web", "zone"))));
        assert_eq!(sizes(&mut cluster, "zone"), [4, 4]);
        cluster.scheduler.engine.work() - before
    };
    let (some, many) = (work_on(1000), work_on(5000));
    assert!(many < some * 11 / 10, "{many} steps on 5,000 nodes, and {some} on 1,000");
}
