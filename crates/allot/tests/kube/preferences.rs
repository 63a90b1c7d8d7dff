use serde_json::{Value, json};

use crate::harness::objects::{
    Edit, HOST, keeping, node, pod, preferring, soft_spread, soft_taint,
};
use crate::harness::{Cluster, Release};

#[test]
#[ignore = "needs Kubernetes"]
fn preferences_are_weighed_as_kube_scheduler_weighs_them() {
    let cluster = Cluster::start();
    let config = json!({"scheduling": {"locality_wait": "0s"}});
    let release = Release::install(&cluster, "allot", json!({"config": config}));
    let zoned = |name, zone| node(name, 100).label("zone", zone);
    cluster.api.create([
        zoned("a0", "a").with(soft_taint()),
        zoned("b0", "b"),
        zoned("c0", "c"),
        zoned("c1", "c").label("generation", "5"),
    ]);
    let resident = |name, app, node| pod(name, 1).label("app", app).spec(json!({"nodeName": node}));
    cluster.api.create([
        resident("cache", "cache", "c0"),
        resident("web-b", "web", "b0"),
        resident("web-c", "web", "c0"),
    ]);
    let (_allot, _other) = (release.lead(&cluster), cluster.start_kube_scheduler());

    let to_b = preferring(&[(100, "zone In b")]);
    let cases = [
        (preferring(&[(50, "zone In b"), (30, "zone NotIn b"), (30, "generation Gt 4")]), "c1"),
        (preferring(&[(100, "zone In a"), (1, "zone In b"), (20, "generation Exists")]), "c1"),
        (keeping("podAffinity", "cache", HOST), "c0"),
        (keeping("podAntiAffinity", "web", HOST), "c1"),
        (soft_spread("web", HOST), "c1"),
        (soft_spread("web", HOST).with(keeping("podAntiAffinity", "web", HOST)).with(to_b), "c1"),
    ];
    for (index, (wish, best)) in cases.into_iter().enumerate() {
        for scheduler in ["allot", "default-scheduler"] {
            let name = format!("{scheduler}-{index}");
            let asking = pod(&name, 1).spec(wish.clone()).spec(json!({"schedulerName": scheduler}));
            cluster.api.create([asking.clone()]);
            assert_eq!(cluster.node_of(&name), best, "{name}");
            cluster.api.remove([asking]);
        }
    }

    let names = ["g0", "g1", "g2"];
    let member = |name: &str| -> Value {
        pod(name, 1).label("app", "g").in_gang("g", 3).spec(keeping("podAntiAffinity", "g", HOST))
    };
    cluster.api.create(names.map(member));
    let mut nodes = names.map(|name| cluster.node_of(name));
    nodes.sort();
    assert_eq!(nodes, ["b0", "c0", "c1"]);
}
