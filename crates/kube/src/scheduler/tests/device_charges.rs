//! What devices count as in queues.

use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::device_objects::*;
use super::device_server::reserved_for;
use super::devices::{asking, asking_for, first_of, with_gpus};
use super::objects::{Edit, pod};

const TWO_GPUS: &str = "queues: [{name: default, max: {gpu: 2}}]";

fn with_plugin_gpu(name: &str) -> Value {
    let mut pod = pod(name, 1);
    pod["spec"]["containers"][0]["resources"]["requests"]["nvidia.com/gpu"] = json!("1");
    pod
}

fn plugin_gpus(count: u32) -> Value {
    json!({"status": {"allocatable": {"nvidia.com/gpu": count}}})
}

impl Cluster {
    /// What our pods take of all nodes.
    pub(super) fn used(&self, resource: &str) -> u64 {
        let nodes = self.scheduler.nodes();
        nodes.iter().filter_map(|node| node.status.used.get(resource)).sum()
    }
}

#[test]
fn one_max_covers_a_plugins_gpus_and_a_drivers() {
    let mut cluster = with_gpus(TWO_GPUS, &[&["T4"; 4], &[]]);
    cluster.add([with_plugin_gpu("plain")]);
    cluster.assert_waits("plain", "Unschedulable", "too few gpu from a device plugin");
    cluster.change("n1", plugin_gpus(4));
    assert_eq!(cluster.node_of("plain"), Some("n1"));
    cluster.add([asking("a", some_gpus(1)), asking("b", some_gpus(1))].concat());
    cluster.assert_waits("b", "QueueLimit", "max of 2 gpu");
    cluster.hand_over();
    cluster.assert_waits("b", "QueueLimit", "max of 2 gpu");
    cluster.finish("plain");
    assert_eq!(cluster.devices("b"), "n0/gpu-1");
}

#[test]
fn a_node_with_both_serves_each_kind_from_its_own() {
    let mut cluster = with_gpus("", &[&["T4"; 2]]);
    cluster.change("n0", plugin_gpus(1));
    cluster.add([with_plugin_gpu("first"), with_plugin_gpu("second")]);
    assert_eq!(cluster.done(), ["bind first n0"]);
    cluster.add(asking("a", some_gpus(2)));
    assert_eq!(cluster.devices("a"), "n0/gpu-0 n0/gpu-1");
}

#[test]
fn no_kind_of_request_passes_a_max() {
    let mut cluster = with_gpus(TWO_GPUS, &[&["T4"; 4]]);
    cluster
        .add([device_class(NVIDIA)
            .with(json!({"metadata": {"name": "any"}, "spec": {"selectors": []}}))]);
    cluster.add(asking("all", all_gpus()));
    cluster.add(asking("any", json!({"deviceClassName": "any", "count": 3})));
    cluster.add(asking_for(pod("else", 1), first_of([of_model("H100", 1), some_gpus(3)])));
    let theirs = device_claim("made", some_gpus(3)).with(allocated("n0", &[0, 1, 2]));
    cluster.add([theirs, using(pod("late", 1), "made")]);
    for pod in ["all", "any", "else", "late"] {
        cluster.assert_waits(pod, "Rejected", "max of 2 gpu");
    }
    assert_eq!(cluster.done(), NOTHING);
}

#[test]
fn devices_count_as_their_driver_or_as_the_settings_say() {
    let mut cluster =
        with_gpus("queues: [{name: default, max: {gpu: 0, mig: 1, dra.net: 1}}]", &[&[]]);
    let part = |index| gpu(index, "H100").with(json!({"attributes": {"type": {"string": "mig"}}}));
    cluster.change("n0-gpu.nvidia.com", json!({"spec": {"devices": [part(0), part(1)]}}));
    let cards = ["eth0", "eth1"].map(|name| json!({"name": name}));
    cluster.add([device_class("dra.net"), slice("n0", "dra.net", cards)]);
    cluster.add(["a", "b"].map(|name| asking(name, some_gpus(1))).concat());
    cluster
        .add(["c", "d"].map(|name| asking(name, json!({"deviceClassName": "dra.net"}))).concat());
    cluster.assert_waits("b", "QueueLimit", "max of 1 mig");
    cluster.assert_waits("d", "QueueLimit", "max of 1 dra.net");
}

#[test]
fn a_charge_that_depends_on_the_node_follows_what_is_free() {
    let mut cluster = with_gpus("", &[&["H100"], &["T4"; 2], &["T4"; 3]]);
    let either =
        |name| asking_for(pod(name, 1), first_of([of_model("H100", 1), of_model("T4", 2)]));
    cluster.add([either("a"), either("b")].concat());
    cluster.wait("1s");
    assert_eq!([cluster.devices("a"), cluster.devices("b")], ["n0/gpu-0", "n1/gpu-0 n1/gpu-1"]);
    let result = &cluster.objects["b-c"]["status"]["allocation"]["devices"]["results"][0];
    assert_eq!(result["request"], "main/second");
    cluster.add([asking("c", all_gpus()), asking("d", all_gpus())].concat());
    cluster.wait("2s");
    assert_eq!((cluster.node_of("c"), cluster.node_of("d")), (Some("n2"), None));
    assert_eq!(cluster.used("gpu"), 6000);
    cluster.finish("a");
    cluster.wait("1s");
    assert_eq!((&*cluster.devices("d"), cluster.used("gpu")), ("n0/gpu-0", 6000));
}

#[test]
fn a_shared_claim_is_charged_once_for_as_long_as_any_pod_has_it() {
    let mut cluster = with_gpus(TWO_GPUS, &[&["T4"; 4], &["T4"; 4]]);
    cluster.add([device_claim("both", some_gpus(2))]);
    cluster.add(["a", "b", "c"].map(|name| using(pod(name, 1), "both")));
    assert_eq!(["a", "b", "c"].map(|pod| cluster.node_of(pod)), [Some("n0"); 3]);
    cluster.add(asking("other", some_gpus(1)));
    for pod in ["a", "b", "c"] {
        assert_eq!((cluster.used("gpu"), cluster.node_of("other")), (2000, None));
        cluster.hand_over();
        assert_eq!((cluster.used("gpu"), cluster.node_of("other")), (2000, None));
        cluster.finish(pod);
    }
    assert_eq!((&*cluster.devices("other"), cluster.used("gpu")), ("n0/gpu-0", 1000));
}

#[test]
fn a_claim_that_is_allocated_draws_its_pods_up_to_its_limit() {
    let mut cluster = with_gpus("", &[&["T4"], &["T4"]]);
    let others =
        (0..255).map(|at| json!({"resource": "pods", "name": "x", "uid": format!("x{at}")}));
    let reserved = json!({"status": {"reservedFor": Vec::from_iter(others)}});
    cluster.add([device_claim("made", some_gpus(1)).with(allocated("n1", &[0])).with(reserved)]);
    cluster.add(["a", "b"].map(|name| using(pod(name, 1), "made")));
    assert_eq!(cluster.done(), ["reserve made", "bind a n1"]);
    assert_eq!(reserved_for(&cluster.objects["made"]).len(), 256);
    cluster.assert_waits("b", "Unschedulable", "1 while claim default/made has 256 pods");
    cluster.assert_waits("b", "Unschedulable", "1 out of reach of the devices of claim");
}
