use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, claim, local_volume, object, pod, waiting_class};

fn bound_to(volume: &str) -> Value {
    json!({"spec": {"volumeName": volume}}).annotate("pv.kubernetes.io/bind-completed", "yes")
}

fn available(volume: Value) -> Value {
    volume.with(json!({"status": {"phase": "Available"}}))
}

#[test]
fn a_pod_waits_for_its_claim_and_then_goes_to_the_volume() {
    let mut cluster = Cluster::new("", &[4, 4]);
    cluster.add([pod("a", 1).mounting("data")]);
    cluster.assert_waits("a", "WaitingForVolumes", "does not exist");
    cluster.add([claim("data", "")]);
    cluster.assert_waits("a", "WaitingForVolumes", "is not bound");
    cluster.add([local_volume("disk", "", "n1")]);
    cluster.change("data", bound_to("disk"));
    assert_eq!(cluster.done(), ["bind a n1"]);
}

#[test]
fn two_claims_that_wait_never_get_the_same_volume() {
    let mut cluster = Cluster::new("", &[4, 4]);
    cluster.add([waiting_class("local", "kubernetes.io/no-provisioner")]);
    cluster.add([available(local_volume("disk", "local", "n1"))]);
    cluster.add([claim("first", "local"), claim("second", "local")]);
    cluster.add([pod("a", 1).mounting("first"), pod("b", 1).mounting("second")]);
    assert_eq!(cluster.done(), ["keep first disk"]);
    cluster.assert_waits("b", "Unschedulable", "out of reach of its volumes");
    cluster.change("first", bound_to("disk"));
    assert_eq!(cluster.done(), ["bind a n1"]);
}

#[test]
fn a_pod_moves_on_when_the_provisioner_gives_up() {
    let mut cluster = Cluster::new("", &[4, 4]);
    cluster.add([waiting_class("fast", "csi.example.com"), claim("data", "fast")]);
    cluster.add([pod("a", 1).mounting("data")]);
    assert_eq!(cluster.done(), ["select data n0"]);
    cluster.assert_waits("a", "WaitingForVolumes", "it has room on n0");
    cluster.change("data", json!({}).annotate("volume.kubernetes.io/selected-node", ""));
    cluster.wait("1s");
    assert_eq!(cluster.done(), ["select data n1"]);
    cluster.add([local_volume("disk", "fast", "n1")]);
    cluster.change("data", bound_to("disk"));
    assert_eq!(cluster.done(), ["bind a n1"]);
}

#[test]
fn a_driver_attaches_only_so_many_volumes() {
    let mut cluster = Cluster::new("", &[]);
    let drivers = json!([{"name": "csi.example.com", "allocatable": {"count": 1}}]);
    // It has its node's name, which this stand-in cannot store twice.
    cluster.add([object("storage.k8s.io/v1", "CSINode", "n0").spec(json!({"drivers": drivers}))]);
    cluster.add([super::objects::node("n0", 4), waiting_class("fast", "csi.example.com")]);
    cluster.add([claim("first", "fast"), claim("second", "fast")]);
    cluster.add([pod("a", 1).mounting("first"), pod("b", 1).mounting("second")]);
    assert_eq!(cluster.done(), ["select first n0"]);
    cluster.assert_waits("b", "Unschedulable", "at the limit of volumes from csi.example.com");
}

#[test]
fn no_pod_of_a_gang_is_bound_before_all_have_their_volumes() {
    let mut cluster = Cluster::new("", &[4]);
    cluster.add([waiting_class("fast", "csi.example.com"), claim("data", "fast")]);
    cluster.add([pod("a", 1).in_gang("g", 2), pod("b", 1).in_gang("g", 2).mounting("data")]);
    assert_eq!(cluster.done(), ["select data n0"]);
    cluster.add([local_volume("disk", "fast", "n0")]);
    assert_eq!(cluster.done(), NOTHING);
    cluster.change("data", bound_to("disk"));
    assert_eq!(cluster.done(), ["bind a n0", "bind b n0"]);
}

#[test]
fn a_pod_or_gang_whose_volume_does_not_come_gives_up_its_room() {
    let lone = vec![pod("a", 2).mounting("data")];
    let gang = vec![pod("a", 1).mounting("data").in_gang("g", 2), pod("b", 1).in_gang("g", 2)];
    for pods in [lone, gang] {
        let count = pods.len();
        let mut cluster = Cluster::new("", &[2]);
        cluster.add([waiting_class("fast", "csi.example.com"), claim("data", "fast")]);
        cluster.add(pods);
        cluster.add([pod("rival", 2)]);
        cluster.wait("599s");
        assert_eq!(cluster.done(), ["select data n0"]);
        cluster.wait("1s");
        assert_eq!(cluster.done(), ["bind rival n0"]);
        cluster.assert_waits("a", "SchedulerError", "got no volume within 10m");
        cluster.remove("rival");
        cluster.add([local_volume("disk", "fast", "n0")]);
        cluster.change("data", bound_to("disk"));
        cluster.wait("1m");
        assert_eq!(cluster.done(), ["bind a n0", "bind b n0"][..count]);
    }
}

#[test]
fn a_gang_of_many_pods_with_a_volume_each_starts() {
    let size = 80;
    for is_local in [false, true] {
        let mut cluster = Cluster::new("", &vec![8; size]);
        let provisioner = if is_local { "kubernetes.io/no-provisioner" } else { "disk" };
        cluster.store(waiting_class("scratch", provisioner));
        for index in 0..size {
            if is_local {
                cluster.store(available(local_volume(
                    &format!("v{index}"),
                    "scratch",
                    &format!("n{index}"),
                )));
            }
            cluster.store(claim(&format!("c{index}"), "scratch"));
            cluster.store(
                pod(&format!("p{index}"), 1).in_gang("g", size).mounting(&format!("c{index}")),
            );
        }
        cluster.settle();
        assert_eq!(cluster.done().len(), size);
        cluster.assert_waits("p0", "WaitingForVolumes", "claim default/c0");
    }
}
