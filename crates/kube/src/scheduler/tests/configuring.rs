use serde_json::json;

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, pod};

const LAB: &str = "queues: [{name: lab, max: {cpu: 3}}]";

#[test]
fn pods_and_gangs_leave_recovery_when_their_queue_or_their_right_to_it_returns() {
    let mut cluster = Cluster::new(LAB, &[9]);
    let in_lab = |name| pod(name, 1).label("allot/queue", "lab");
    cluster.add([in_lab("a"), in_lab("b").in_gang("pair", 2), in_lab("c").in_gang("pair", 2)]);
    cluster.done();
    let jobs_in = |queue| ["a", "pair"].map(|name| format!("default/{name} {queue} default"));

    cluster.configure("queues: [{name: other}]");
    cluster.hand_over();
    assert_eq!(cluster.jobs(), jobs_in("@recovery"));
    cluster.configure(LAB);
    assert_eq!(cluster.jobs(), jobs_in("lab"));

    cluster.change("default", json!({}).annotate("allot/queues", "other"));
    cluster.hand_over();
    assert_eq!(cluster.jobs(), jobs_in("@recovery"));
    cluster.change("default", json!({}).annotate("allot/queues", "lab"));
    assert_eq!(cluster.jobs(), jobs_in("lab"));

    cluster.add([in_lab("d")]);
    cluster.wait("1h");
    cluster.assert_waits("d", "QueueLimit", "max");
    assert_eq!(cluster.done(), NOTHING);
}
