//! Today's `allot kube` beside the last release's binary, as a replica and as a client.

use serde_json::json;

use crate::harness::objects::{Edit, node, pod};
use crate::harness::{Cluster, Release, assert_has, eventually, run};

#[test]
#[ignore = "needs Kubernetes"]
fn the_last_release_hands_over_and_back_and_its_client_reads_todays_answers() {
    let cluster = Cluster::start();
    let config = json!({"queues": [{"name": "default", "max": {"cpu": 3}}]});
    let today = Release::install(&cluster, "allot", json!({"config": config}));
    let earlier = Release {
        program: std::env::var("ALLOT_TEST_RELEASE").expect("run .ci/kube"),
        // As that release's chart has them.
        arguments: ["kube", "--scheduler-name=allot", "--config-map=allot"].map(From::from).into(),
        variables: Vec::new(),
    };
    let member = |name| pod(name, 1).in_gang("pair", 2);
    let old = earlier.lead(&cluster);
    cluster.api.create([node("n0", 9), pod("a", 2)]);
    cluster.node_of("a");
    cluster.api.create([member("b"), member("c")]);
    cluster.waits_for("b", "QueueLimit");

    let new = today.start(&cluster);
    new.logs("stands by");
    old.stop();
    new.logs("has read the cluster");
    let ask = |line: &str| run(&mut new.command_of(&earlier.program, line));
    eventually(|| ask("why default/pair"), |answer| answer.contains("[queue_max]"));
    for (line, words) in [
        ("jobs", "default/pair"),
        ("jobs --json", "default/pair"),
        ("job default/a", "n0"),
        ("queues", "default"),
        ("nodes", "n0"),
        ("config show", "max"),
    ] {
        assert_has(&ask(line), words);
    }
    cluster.api.remove([pod("a", 2)]);
    assert_eq!(["b", "c"].map(|pod| cluster.node_of(pod)), ["n0"; 2]);

    let old = earlier.start(&cluster);
    old.logs("stands by");
    new.stop();
    old.logs("has read the cluster");
    cluster.api.create([pod("d", 2)]);
    cluster.waits_for("d", "QueueLimit");
    eventually(|| old.ask("why default/d"), |answer| answer.contains("[queue_max]"));
    cluster.api.remove([member("b"), member("c")]);
    cluster.node_of("d");
}
