//! Which devices a claim gets.

use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::device_objects::*;
use super::objects::{Edit, HOST, pod};

/// A node with 64 CPUs for each list of GPUs.
pub(super) fn with_gpus(config: &str, nodes: &[&[&str]]) -> Cluster {
    let mut cluster = Cluster::new(config, &vec![64; nodes.len()]);
    let slices = nodes.iter().enumerate().map(|(at, models)| gpus(&format!("n{at}"), models));
    cluster.add(slices.chain([device_class(NVIDIA)]));
    cluster
}

/// A pod, and its claim `NAME-c`.
pub(super) fn asking(name: &str, exactly: Value) -> [Value; 2] {
    asking_for(pod(name, 1), json!({"requests": [{"name": "main", "exactly": exactly}]}))
}

pub(super) fn asking_for(pod: Value, devices: Value) -> [Value; 2] {
    let claim = format!("{}-c", pod["metadata"]["name"].as_str().unwrap());
    [claim_of(&claim, devices), using(pod, &claim)]
}

pub(super) fn first_of(alternatives: [Value; 2]) -> Value {
    let [first, second] = alternatives;
    let named = [first.with(json!({"name": "first"})), second.with(json!({"name": "second"}))];
    json!({"requests": [{"name": "main", "firstAvailable": named}]})
}

impl Cluster {
    /// Those of a pod that is bound.
    #[track_caller]
    pub(super) fn devices(&self, pod: &str) -> String {
        assert!(self.node_of(pod).is_some(), "{}", self.objects[pod]);
        devices_of(&self.objects[&format!("{pod}-c")]).join(" ")
    }

    /// The pod ends, and the controller sees to its claims.
    pub(super) fn finish(&mut self, pod: &str) {
        self.erase(pod);
        self.clean_claims();
        self.settle();
    }
}

#[test]
fn a_claim_is_protected_and_allocated_before_its_pod_is_bound() {
    let mut cluster = with_gpus("", &[&["T4", "T4"], &["T4", "H100"]]);
    cluster.add(asking("a", of_model("H100", 1)));
    assert_eq!(cluster.done(), ["protect a-c", "allocate a-c n1/gpu-1", "bind a n1"]);
    cluster.add(asking("b", of_model("H100", 1)));
    cluster.assert_waits("b", "Unschedulable", "1 with the devices for its claims in use");
    cluster.assert_waits("b", "Unschedulable", "1 without devices for its request `main`");
    cluster.hand_over();
    assert_eq!(cluster.done(), NOTHING);

    cluster.remove("a");
    cluster.assert_waits("b", "WaitingForDevices", "claim default/a-c to give up a device");
    cluster.clean_claims();
    cluster.settle();
    assert_eq!(cluster.devices("b"), "n1/gpu-1");
}

#[test]
fn a_pod_is_told_what_its_claim_lacks() {
    let mut cluster = with_gpus("", &[&["T4"]]);
    cluster.add([from_template(pod("a", 1), "one")]);
    cluster.assert_waits("a", "WaitingForDevices", "yet to be made from template one");
    let statuses = json!([{"name": "devices", "resourceClaimName": "a-c"}]);
    cluster.change("a", json!({"status": {"resourceClaimStatuses": statuses}}));
    cluster.assert_waits("a", "WaitingForDevices", "default/a-c does not exist");
    cluster.add([device_claim("a-c", json!({"deviceClassName": "late"}))]);
    cluster.assert_waits("a", "WaitingForDevices", "belongs to another pod");
    let uid = cluster.objects["a"]["metadata"]["uid"].as_str().unwrap().to_owned();
    cluster.change("a-c", json!({}).controlled_by("Pod", &uid));
    cluster.assert_waits("a", "WaitingForDevices", "needs DeviceClass late");
    cluster.add([device_class(NVIDIA).with(json!({"metadata": {"name": "late"}}))]);
    assert_eq!(cluster.devices("a"), "n0/gpu-0");

    let mistyped = selectors("device.attributes['gpu.nvidia.com'].model == 'T4'");
    for (name, exactly, reason, words) in [
        ("b", mistyped, "Rejected", "fails on device gpu.nvidia.com/n0/gpu-0: No such key: model"),
        ("c", json!({"count": 33}), "Rejected", "more than 32 devices"),
        ("d", json!({"capacity": {"requests": {"memory": "1Gi"}}}), "Unsupported", "`capacity`"),
        ("e", json!({"allocationMode": "Most"}), "Unsupported", "`allocationMode: Most`"),
        ("f", selectors("isURL(device.driver)"), "Unsupported", "the CEL function `isURL`"),
    ] {
        cluster.add(asking(name, some_gpus(1).with(exactly)));
        cluster.assert_waits(name, reason, words);
    }
    let constraints = json!({"constraints": [{"distinctAttribute": PCIE_ROOT}]});
    cluster.add(asking_for(pod("g", 1), constraints));
    cluster.assert_waits("g", "Unsupported", "`distinctAttribute` in resource claim default/g-c");
}

#[test]
fn attributes_match_across_requests_and_drivers() {
    let mut cluster = with_gpus("", &[&["T4"; 6]]);
    let card = json!({"name": "eth", "attributes": {PCIE_ROOT: {"string": "pci1"}}});
    cluster.add([device_class("net.example.com"), slice("n0", "net.example.com", [card])]);
    let matched = json!([{"matchAttribute": PCIE_ROOT}]);
    let pair = json!({"name": "pair", "exactly": some_gpus(2)});
    let card = json!({"name": "card", "exactly": {"deviceClassName": "net.example.com"}});
    cluster.add(asking("one", some_gpus(1)));
    cluster.add(asking_for(pod("a", 1), json!({"requests": [pair, card], "constraints": matched})));
    assert_eq!(cluster.devices("a"), "n0/gpu-2 n0/gpu-3 n0/eth");
    let three = json!([{"name": "main", "exactly": some_gpus(3)}]);
    cluster.add(asking_for(pod("b", 1), json!({"requests": three, "constraints": matched})));
    cluster.assert_waits("b", "Unschedulable", "without devices for its request `main`");
}

#[test]
fn pods_that_start_together_leave_each_other_what_they_need() {
    let mut cluster = with_gpus("", &[&["H100", "T4"]]);
    cluster.add([asking("any", some_gpus(1)), asking("picky", of_model("H100", 1))].concat());
    assert_eq!([cluster.devices("any"), cluster.devices("picky")], ["n0/gpu-1", "n0/gpu-0"]);
}

#[test]
fn only_a_pools_last_generation_counts_and_all_needs_it_whole() {
    let mut cluster = with_gpus("", &[&["T4"; 4]]);
    let part = |name: &str, index| {
        let pool = json!({"pool": {"generation": 2, "resourceSliceCount": 2}});
        slice("n0", NVIDIA, [gpu(index, "T4")]).spec(pool).with(json!({"metadata": {"name": name}}))
    };
    cluster.add([part("first", 7)]);
    cluster.add(asking("all", all_gpus()));
    cluster.assert_waits("all", "Unschedulable", "without devices");
    cluster.add([part("second", 7)]);
    cluster.add(asking("one", some_gpus(1)));
    assert_eq!(cluster.done(), NOTHING, "a pool that lists a device twice is not used");
    cluster.remove("one");
    cluster.change("second", json!({"spec": {"devices": [gpu(8, "T4")]}}));
    assert_eq!(cluster.devices("all"), "n0/gpu-7 n0/gpu-8");
}

#[test]
fn a_device_with_a_field_that_is_not_honoured_is_left_alone() {
    let mut cluster = with_gpus("", &[&[]]);
    let fields = [
        json!({"taints": [{"key": "broken", "effect": "NoSchedule"}]}),
        json!({"consumesCounters": [{"counterSet": "gpu"}]}),
        json!({"bindingConditions": ["attached"]}),
        json!({"allowMultipleAllocations": true}),
        json!({"attributes": {"links": {"ints": [1]}}}),
        json!({"allowMultipleAllocations": false, "taints": [{"key": "note", "effect": "None"}]}),
    ];
    let devices = fields.into_iter().enumerate().map(|(at, more)| gpu(at, "T4").with(more));
    cluster.change("n0-gpu.nvidia.com", json!({"spec": {"devices": Vec::from_iter(devices)}}));
    cluster.add(
        [asking("all", all_gpus()), asking("a", some_gpus(1)), asking("b", some_gpus(1))].concat(),
    );
    assert_eq!(cluster.done(), ["protect a-c", "allocate a-c n0/gpu-5", "bind a n0"]);
}

#[test]
fn another_schedulers_devices_are_taken_but_open_to_administrators() {
    let mut cluster = with_gpus("", &[&["T4", "T4"]]);
    cluster.add([device_claim("theirs", some_gpus(1)).with(allocated("n0", &[0]))]);
    cluster.add(asking("monitor", all_gpus().with(json!({"adminAccess": true}))));
    assert_eq!(cluster.devices("monitor"), "n0/gpu-0 n0/gpu-1");
    cluster.add([asking("a", some_gpus(1)), asking("b", some_gpus(1))].concat());
    assert_eq!((&*cluster.devices("a"), cluster.node_of("b")), ("n0/gpu-1", None));
    cluster.remove("theirs");
    assert_eq!(cluster.devices("b"), "n0/gpu-0");
}

#[test]
fn a_device_that_another_scheduler_takes_at_the_same_moment_is_given_up() {
    let mut cluster = with_gpus("", &[&["T4", "T4"]]);
    let [claim, pod] = asking("a", some_gpus(1));
    cluster.store(claim.with(json!({"metadata": {"finalizers": [crate::object::FINALIZER]}})));
    cluster.store(pod);
    let news = Vec::from_iter(cluster.changes.drain(..));
    cluster.step(news);
    cluster.store(device_claim("theirs", some_gpus(1)).with(allocated("n0", &[0])));
    cluster.wait("2s");
    let expected =
        ["allocate a-c n0/gpu-0", "deallocate a-c", "allocate a-c n0/gpu-1", "bind a n0"];
    assert_eq!(cluster.done(), expected);
}

#[test]
fn devices_on_the_network_go_to_pods_on_any_node_that_reaches_them() {
    let mut cluster = Cluster::new("", &[1, 1, 1, 1]);
    let near = json!({"key": HOST, "operator": "NotIn", "values": ["n0"]});
    let selector = json!({"nodeSelectorTerms": [{"matchExpressions": [near], "matchFields": []}]});
    let rack =
        gpus("rack", &["T4", "T4"]).spec(json!({"nodeName": null, "nodeSelector": selector}));
    cluster.add([device_class(NVIDIA), rack]);
    cluster.add(["a", "b", "c"].map(|name| asking(name, some_gpus(1))).concat());
    assert_eq!([cluster.devices("a"), cluster.devices("b")], ["rack/gpu-0", "rack/gpu-1"]);
    assert_eq!(["a", "b", "c"].map(|pod| cluster.node_of(pod)), [Some("n1"), Some("n2"), None]);
    assert_eq!(cluster.objects["a-c"]["status"]["allocation"]["nodeSelector"], selector);
}

#[test]
fn a_namespace_with_costly_selectors_holds_up_only_itself() {
    let mut cluster = with_gpus("", &[&["T4"; 64][..]; 40]);
    let twenty = format!("{:?}", Vec::from_iter(0..20));
    let costly = selectors(&format!("{twenty}.exists(a, {twenty}.exists(b, a + b == 0))"));
    cluster.add(asking("slow", some_gpus(1).with(costly)));
    assert_eq!(cluster.done(), NOTHING);
    cluster.add([super::objects::namespace("other")]);
    cluster.add(asking("quick", some_gpus(1)).map(|object| object.within("other")));
    assert_eq!((&*cluster.devices("quick"), cluster.node_of("slow")), ("n0/gpu-0", None));
    cluster.wait("20s");
    assert_eq!(cluster.devices("slow"), "n0/gpu-1");
}

#[test]
fn a_finalizer_that_is_taken_off_is_put_back() {
    let mut cluster = with_gpus("", &[&["T4"]]);
    cluster.add(asking("a", some_gpus(1)));
    cluster.done();
    cluster.change("a-c", json!({"metadata": {"finalizers": []}}));
    assert_eq!(cluster.done(), ["protect a-c"]);
    cluster.finish("a");
    assert!(devices_of(&cluster.objects["a-c"]).is_empty());
}

#[test]
fn a_pod_keeps_the_devices_of_a_claim_that_is_deleted_under_it() {
    let mut cluster = with_gpus("", &[&["T4", "T4"]]);
    cluster.add(asking("a", some_gpus(1)));
    cluster.remove("a-c");
    cluster.relist();
    cluster.add([asking("b", some_gpus(1)), asking("c", some_gpus(1))].concat());
    assert_eq!((&*cluster.devices("b"), cluster.node_of("c")), ("n0/gpu-1", None));
    cluster.finish("a");
    assert_eq!(cluster.devices("c"), "n0/gpu-0");
}
