//! Dynamic resource allocation, with the controller that makes claims and deallocates them.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::device_objects::*;
use crate::harness::objects::{Edit, node, object, pod};
use crate::harness::{Cluster, Release, assert_has, eventually, path};

const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
const CONTROLLERS: &str = "job,resourceclaim-controller";

fn template(name: &str, exactly: Value) -> Value {
    let spec = device_claim(name, exactly)["spec"].take();
    let template = object("resource.k8s.io/v1", "ResourceClaimTemplate", name);
    template.within("default").spec(json!({"spec": spec}))
}

fn claim(cluster: &Cluster, name: &str) -> Value {
    cluster.api.get(&format!("{CLAIMS}/{name}"))
}

/// Waits until the pod is bound, and gives the claim that was made for it.
fn claim_of_pod(cluster: &Cluster, pod: &str) -> Value {
    cluster.node_of(pod);
    claim(cluster, &cluster.field(pod, "/status/resourceClaimStatuses/0/resourceClaimName"))
}

fn consumers(claim: &Value) -> Vec<&str> {
    let entries = claim["status"]["reservedFor"].as_array().into_iter().flatten();
    entries.map(|entry| entry["name"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs Kubernetes"]
fn claims_are_allocated_charged_shared_and_given_back() {
    let cluster = Cluster::start();
    let _controllers = cluster.start_controllers(CONTROLLERS);
    let config = json!({"queues": [{"name": "default", "max": {"gpu": 4}}]});
    let values = json!({"config": config, "extraArgs": ["--device-resource=tpu.example.com=gpu"]});
    let release = Release::install(&cluster, "allot", values);
    let setting = json!({"opaque": {"driver": NVIDIA, "parameters": {"sharing": "none"}}});
    let plugin = json!({"nvidia.com/gpu": "2"});
    cluster.api.create([
        node("n0", 8),
        node("n1", 8).with(json!({"status": {"capacity": plugin, "allocatable": plugin}})),
        gpus("n0", &["T4", "H100", "H100", "H100", "T4", "T4"]),
        slice("n0", "tpu.example.com", [json!({"name": "tpu"})]),
        device_class(NVIDIA).spec(json!({"config": [setting]})),
        device_class("tpu.example.com"),
        device_claim("shared", some_gpus(1)),
        device_claim("doomed", some_gpus(1)),
        template("tpu", json!({"deviceClassName": "tpu.example.com"})),
    ]);
    let large = "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) > 0";
    let matched = json!({"spec": {"devices": {"constraints": [{"matchAttribute": PCIE_ROOT}]}}});
    cluster.api.create([template("pair", some_gpus(2).with(selectors(large))).spec(matched)]);
    let allot = release.lead(&cluster);

    cluster.api.create([from_template(pod("pair", 1), "pair")]);
    let pair = claim_of_pod(&cluster, "pair");
    assert_eq!(devices_of(&pair), ["n0/gpu-2", "n0/gpu-3"]);
    assert_eq!(consumers(&pair), ["pair"]);
    assert_eq!(pair["metadata"]["finalizers"], json!(["resource.kubernetes.io/delete-protection"]));
    let from_class = setting.with(json!({"source": "FromClass", "requests": ["main"]}));
    assert_eq!(pair["status"]["allocation"]["devices"]["config"], json!([from_class]));

    // A pod that cannot be bound leaves its own claim, and then a shared one, as it found it.
    cluster.api.create([using(pod("first", 1), "shared"), using(pod("second", 1), "shared")]);
    assert_eq!(["first", "second"].map(|pod| cluster.node_of(pod)), ["n0", "n0"]);
    cluster.forbid_binding("refused");
    for (name, keepers) in [("doomed", 0), ("shared", 2)] {
        let before = claim(&cluster, name);
        cluster.api.create([using(pod("refused", 1), name)]);
        assert_has(&cluster.waits_for("refused", "SchedulerError"), "forbidden");
        let after = eventually(|| claim(&cluster, name), |it| consumers(it).len() == keepers);
        assert_ne!(after["metadata"]["resourceVersion"], before["metadata"]["resourceVersion"]);
        assert_eq!(after["status"], before["status"]);
        cluster.api.remove([pod("refused", 1)]);
    }

    let mut plain = pod("plain", 1);
    plain["spec"]["containers"][0]["resources"]["limits"] = json!({"nvidia.com/gpu": "1"});
    cluster.api.create([plain]);
    assert_eq!(cluster.node_of("plain"), "n1");
    allot.stop();
    cluster.api.create([from_template(pod("fifth", 1), "tpu"), using(pod("lost", 1), "nothing")]);
    let allot = release.lead(&cluster);
    assert_has(&cluster.waits_for("fifth", "QueueLimit"), "max of 4 gpu");
    assert_has(&allot.ask("why default/fifth"), "max of 4 gpu");
    assert_has(&allot.ask("why default/lost"), "its resource claim default/nothing does not exist");
    cluster.api.remove([pod("first", 1), pod("second", 1)]);
    assert_eq!(devices_of(&claim_of_pod(&cluster, "fifth")), ["n0/tpu"]);
    eventually(|| claim(&cluster, "shared"), |shared| devices_of(shared).is_empty());
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_gang_with_claims_from_a_template_evicts_once_and_waits_for_the_devices() {
    const SIZE: usize = 72;
    let cluster = Cluster::start();
    let controllers = cluster.start_controllers(&format!("{CONTROLLERS} --kube-api-qps 1000"));
    let config = json!({"scheduling": {"preemption_delay": "1s"}});
    let release = Release::install(&cluster, "allot", json!({"config": config}));
    let names = Vec::from_iter((0..SIZE / 8).map(|index| format!("n{index}")));
    cluster.api.create(names.iter().flat_map(|name| [node(name, 16), gpus(name, &["H100"; 8])]));
    cluster.api.create([
        node("small", 16),
        gpus("small", &["T4"]),
        device_class(NVIDIA),
        template("large", of_model("H100", 1)),
        template("small", of_model("T4", 1)),
        object("scheduling.k8s.io/v1", "PriorityClass", "urgent").with(json!({"value": 10})),
    ]);
    let allot = release.lead(&cluster);
    let residents = [("victim", "large"), ("bystander", "small")];
    cluster.api.create(residents.map(|(name, template)| from_template(pod(name, 1), template)));
    let held = claim_of_pod(&cluster, "victim");
    cluster.node_of("bystander");

    let member = from_template(pod("member", 1), "large").in_gang("train", SIZE);
    let member = member.spec(json!({"priorityClassName": "urgent", "restartPolicy": "Never"}));
    let route = "/api/v1/namespaces/default/pods?dryRun=All";
    eventually(|| cluster.api.call(Method::POST, route, &member).err(), Option::is_none);
    let pods =
        json!({"metadata": {"labels": member["metadata"]["labels"]}, "spec": member["spec"]});
    let job = json!({"parallelism": SIZE, "completions": SIZE, "template": pods});
    cluster.api.create([object("batch/v1", "Job", "train").within("default").spec(job)]);
    assert_has(&cluster.event("victim", "Preempted"), "for default/train");

    // With the controller away, the victim's claim keeps its device past a change of leader.
    drop(controllers);
    cluster.api.remove([pod("victim", 1)]);
    let members = || cluster.api.list("/api/v1/namespaces/default/pods?labelSelector=allot/gang");
    let waits = |pod: &Value| pod["status"].to_string().contains("to give up a device");
    let bound =
        |pods: &[Value]| pods.iter().filter(|it| it["spec"]["nodeName"].is_string()).count();
    assert_eq!(bound(&eventually(members, |pods| pods.iter().any(waits))), 0);
    allot.stop();
    let _allot = release.lead(&cluster);
    assert_eq!(devices_of(&cluster.api.get(&path(&held))), devices_of(&held));
    assert_eq!(bound(&members()), 0);

    let _controllers = cluster.start_controllers(CONTROLLERS);
    eventually(|| bound(&members()), |bound| *bound == SIZE);
    let mut devices = Vec::from_iter(cluster.api.list(CLAIMS).iter().flat_map(devices_of));
    assert_eq!(devices.len(), SIZE + 1);
    devices.sort();
    devices.dedup();
    assert_eq!(devices.len(), SIZE + 1);
    assert!(cluster.pod("bystander")["metadata"]["deletionTimestamp"].is_null());
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_tenants_claims_neither_stop_a_leader_nor_lose_their_finalizer() {
    let cluster = Cluster::start();
    let _controllers =
        cluster.start_controllers("clusterrole-aggregation,resourceclaim-controller");
    let chosen = json!({"matchLabels": {"kubernetes.io/metadata.name": "default"}});
    let values = json!({"admission": {"namespaceSelector": chosen}});
    let release = Release::install(&cluster, "allot", values);
    cluster.kubectl("-n default create rolebinding ann --clusterrole edit --user ann");
    cluster.api.create([node("n0", 8), gpus("n0", &["T4"; 4]), device_class(NVIDIA)]);
    // The harness cannot read these either.
    let create_odd = |name: &str, odd: &[u8]| {
        let setting = json!({"opaque": {"driver": NVIDIA, "parameters": {"odd": "ODD"}}});
        let claim =
            device_claim(name, some_gpus(1)).spec(json!({"devices": {"config": [setting]}}));
        let text = claim.to_string();
        let (head, tail) = text.split_once("\"ODD\"").unwrap();
        let file = cluster.file(name);
        std::fs::write(&file, [head.as_bytes(), odd, tail.as_bytes()].concat()).unwrap();
        cluster.kubectl(&format!("create --raw {CLAIMS} -f {}", file.display()));
    };
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    create_odd("deep", deep.as_bytes());
    create_odd("bytes", b"\"\xff\"");
    let status = allocated("n0", &[0]);
    cluster.kubectl(&format!(
        "-n default patch resourceclaim deep --subresource status --type merge -p {status}"
    ));
    let _allot = release.lead(&cluster);
    create_odd("half", br#""\ud800""#);
    cluster.api.create([using(pod("odd", 1), "half")]);
    assert_has(&cluster.waits_for("odd", "Unsupported"), "too deep or malformed");
    cluster.api.create([device_claim("own", some_gpus(1)), using(pod("a", 1), "own")]);
    cluster.node_of("a");
    assert_eq!(devices_of(&claim(&cluster, "own")), ["n0/gpu-1"]);

    let (own, bare) = (format!("{CLAIMS}/own"), json!({"metadata": {"finalizers": null}}));
    let refusal = |part: &str, patch: &Value| {
        let path = format!("{own}{part}?dryRun=All");
        cluster.api.call_as("ann", Method::PATCH, &path, patch).err().unwrap_or_default()
    };
    eventually(|| refusal("", &bare), |refusal| refusal.contains("keeps its finalizer"));
    assert_eq!(refusal("", &json!({}).label("note", "x")), "");
    assert_has(&refusal("/status", &bare), "cannot patch resource");
    cluster.api.remove([pod("a", 1)]);
    eventually(|| claim(&cluster, "own"), |it| it["metadata"]["finalizers"].is_null());
}
