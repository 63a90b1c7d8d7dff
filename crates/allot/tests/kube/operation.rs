use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::objects::{node, pod};
use crate::harness::{Cluster, Release, assert_has};

#[test]
#[ignore = "needs Kubernetes"]
fn one_replica_leads_and_another_takes_over() {
    let cluster = Cluster::start();
    let release =
        Release::install(&cluster, "allot", json!({"extraArgs": ["--lease-duration=5s"]}));
    cluster.api.create([node("n0", 4)]);
    let first = release.lead(&cluster);
    let second = release.start(&cluster);
    second.logs("stands by");
    assert_eq!([&first, &second].map(|it| it.fetch(&cluster, "/healthz").0), [200, 503]);

    first.process.signal(Signal::SIGSTOP);
    cluster.api.create([pod("a", 1)]);
    cluster.node_of("a");
    first.process.signal(Signal::SIGCONT);
    first.logs("lost the lease");
    assert_eq!([&first, &second].map(|it| it.fetch(&cluster, "/healthz").0), [503, 200]);

    second.stop();
    cluster.api.create([pod("b", 1)]);
    cluster.node_of("b");
}

#[test]
#[ignore = "needs Kubernetes"]
fn restarts_and_expired_watches_are_survived() {
    let mut cluster = Cluster::start();
    let release =
        Release::install(&cluster, "allot", json!({"extraArgs": ["--lease-duration=10m"]}));
    let allot = release.lead(&cluster);
    cluster.api.create([node("n0", 2), pod("a", 2)]);
    cluster.node_of("a");
    cluster.restart_api_server();
    cluster.api.create([node("n1", 2), pod("b", 2)]);
    assert_eq!(cluster.node_of("b"), "n1");

    // A new API server cannot tell a watch what it has missed.
    allot.process.signal(Signal::SIGSTOP);
    cluster.api.remove([pod("a", 2)]);
    // That event may still reach the stopped process, so it must not be the last change.
    cluster.api.create([node("empty", 0)]);
    cluster.restart_api_server();
    cluster.api.remove([pod("b", 2)]);
    cluster.api.create([pod("c", 2), pod("d", 2)]);
    allot.process.signal(Signal::SIGCONT);
    allot.logs("the watch of /api/v1/pods has expired");
    assert_ne!(cluster.node_of("c"), cluster.node_of("d"));
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_new_configuration_applies_and_a_bad_one_does_not() {
    let cluster = Cluster::start();
    let ours = |max: u32| json!({"queues": [{"name": "default", "max": {"cpu": max}}]});
    let mut release = Release::install(&cluster, "allot", json!({"config": ours(1)}));
    let allot = release.lead(&cluster);
    let set = |text: String| {
        cluster.api.patch(
            "/api/v1/namespaces/allot/configmaps/allot",
            json!({"data": {"allot.yaml": text}}),
        );
    };
    cluster.api.create([node("n0", 9), pod("a", 1)]);
    cluster.node_of("a");
    set("queues: [{name: default, maks: 9}]".to_owned());
    assert_has(&cluster.event("allot", "InvalidConfiguration"), "allot.yaml:1:26: unknown key");
    cluster.api.create([pod("b", 1)]);
    cluster.waits_for("b", "QueueLimit");
    set(ours(2).to_string());
    cluster.node_of("b");
    allot.stop();

    let yunikorns = |max: u32| {
        let leaf = json!({"name": "default", "resources": {"max": {"vcore": max}}});
        let root = json!({"name": "root", "submitacl": "*", "queues": [leaf]});
        json!({"partitions": [{"name": "default", "queues": [root]}]})
    };
    cluster.write("queues.yaml", yunikorns(2));
    release.arguments = vec!["kube".to_owned(), "--config=queues.yaml".to_owned()];
    let allot = release.lead(&cluster);
    cluster.write("queues.yaml", "partitions: [");
    allot.logs("the last valid configuration stays");
    cluster.api.create([pod("c", 1)]);
    cluster.waits_for("c", "QueueLimit");
    cluster.write("queues.yaml", yunikorns(3));
    cluster.node_of("c");
}
