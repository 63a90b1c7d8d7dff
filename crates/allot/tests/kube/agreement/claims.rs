//! The same for generated resource claims, and what their allocations then say.
//!
//! An allocation outlives its pod. So each case has a node of its own for each scheduler.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::verdicts;
use super::world::{is_one_in, one_of};
use crate::harness::device_objects::*;
use crate::harness::objects::{Edit, HOST, namespace, node, pod};
use crate::harness::{Cluster, Release, path};

const CASES: usize = 200;
const CARDS: &str = "net.example.com";
const SCHEDULERS: [&str; 2] = ["default-scheduler", "allot"];

const EXPRESSIONS: [&str; 8] = [
    "device.attributes['gpu.nvidia.com'].productName == 'H100'",
    "device.attributes['gpu.nvidia.com'].productName.lowerAscii().matches('^t[0-9]$')",
    "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('80Gi')) >= 0",
    "device.capacity['gpu.nvidia.com'].memory.isLessThan(quantity('16Gi').add(1))",
    "device.attributes['gpu.nvidia.com'].cudaComputeCapability.isGreaterThan(semver('8.0.0'))",
    "cel.bind(bus, device.attributes['resource.kubernetes.io'], bus.pcieRoot in ['pci0', 'pci2'])",
    "!has(device.attributes['other.example.com'].flag)",
    "device.attributes['gpu.nvidia.com'].?cooling.orValue('air') == 'air'",
];

/// Each has to occur in an allocation or a message, or the generator has lost its reach.
const SEEN: [&str; 9] = [
    "main/first",
    "main/second",
    "adminAccess",
    "FromClass",
    "FromClaim",
    "matchExpressions",
    "without devices for its request",
    "without devices for all its requests",
    "devices for its claims in use",
];

#[test]
#[ignore = "needs Kubernetes"]
fn both_agree_on_whether_claims_fit_a_node_and_on_what_they_get() {
    let seed = std::env::var("ALLOT_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let cluster = Cluster::start();
    let for_admins = namespace("lab").label("resource.kubernetes.io/admin-access", "true");
    let class = device_class(NVIDIA).spec(json!({"config": [setting("class")]}));
    cluster.api.create([for_admins, class, device_class(CARDS)]);
    let generate = |(case, scheduler)| {
        let mut random = Rng::with_seed(seed << 32 | case as u64);
        objects_of(&format!("{scheduler}{case}"), scheduler, &mut random)
    };
    let cases = (0..CASES).flat_map(|case| SCHEDULERS.map(|scheduler| (case, scheduler)));
    let objects = Vec::from_iter(cases.flat_map(generate));
    cluster.api.create(objects.iter().cloned());
    for taken in objects.iter().filter(|object| object["status"]["allocation"].is_object()) {
        cluster.api.patch(&(path(taken) + "/status"), json!({"status": taken["status"]}));
    }
    let _theirs = cluster.start_kube_scheduler();
    let _ours = Release::install(&cluster, "allot", json!({})).lead(&cluster);

    let verdicts = SCHEDULERS.map(|scheduler| verdicts(&cluster, scheduler, CASES));
    let claims = cluster.api.list("/apis/resource.k8s.io/v1/resourceclaims");
    let claims = BTreeMap::from_iter(claims.iter().map(|it| (it["metadata"]["name"].as_str(), it)));
    let (mut fits, mut seen) = (0, BTreeMap::from(SEEN.map(|words| (words, 0))));
    for case in 0..CASES {
        let [theirs, ours] = [0, 1].map(|side| {
            let name = format!("{}{case}", SCHEDULERS[side]);
            let claim = claims[&Some(&*name)];
            verdicts[side][&name].as_ref().map(|_| outline(claim, &name))
        });
        let objects = json!(generate((case, "allot")));
        assert_eq!(theirs.as_ref().ok(), ours.as_ref().ok(), "{theirs:?}\n{ours:?}\n{objects}");
        fits += usize::from(ours.is_ok());
        for (words, count) in &mut seen {
            *count += usize::from(format!("{ours:?}").contains(words));
        }
    }
    println!("seed {seed}: {fits} of {CASES} pods fit; {seen:?}");
    assert!((CASES / 5..CASES * 4 / 5).contains(&fits));
    assert!(seen.values().all(|count| *count > 0));
}

/// A claim's allocation, but for the name of its case and which of several like devices it has.
fn outline(claim: &Value, name: &str) -> String {
    let mut allocation = claim["status"]["allocation"].clone();
    for result in allocation["devices"]["results"].as_array_mut().unwrap() {
        result["device"].take();
    }
    allocation.to_string().replace(name, "NAME")
}

fn setting(by: &str) -> Value {
    json!({"opaque": {"driver": NVIDIA, "parameters": {"by": by}}})
}

/// A node with devices, and a pod for it with a claim. All three have this name.
fn objects_of(name: &str, scheduler: &str, random: &mut Rng) -> Vec<Value> {
    let models = Vec::from_iter((0..random.usize(1..=6)).map(|_| one_of(random, ["H100", "T4"])));
    let mut own = gpus(name, &models);
    let mut objects = vec![node(name, 4)];
    match random.u32(..8) {
        0 => {
            let stale = json!({"metadata": {"name": format!("{name}-stale")}});
            objects.push(gpus(name, &["H100"; 8]).with(stale));
            own["spec"]["pool"]["generation"] = json!(2);
        }
        1 => own["spec"]["pool"]["resourceSliceCount"] = json!(2),
        2 | 3 => {
            let term =
                json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [name]}]});
            own =
                own.spec(json!({"nodeName": null, "nodeSelector": {"nodeSelectorTerms": [term]}}));
        }
        _ => {}
    }
    let root = json!({"string": one_of(random, ["pci0", "pci1"])});
    objects.extend([
        own,
        slice(name, CARDS, [json!({"name": "eth", "attributes": {PCIE_ROOT: root}})]),
    ]);
    if random.bool() {
        let taken = allocated(name, &[random.usize(..models.len())]);
        objects.push(device_claim(&format!("{name}-taken"), some_gpus(1)).with(taken));
    }
    let spec = json!({"schedulerName": scheduler, "nodeSelector": {HOST: name}});
    let probe = using(pod(name, 1), name).label("probe", "").spec(spec);
    objects.extend([claim_of(name, devices(random)), probe].map(|object| object.within("lab")));
    objects
}

fn devices(random: &mut Rng) -> Value {
    let main = match random.u32(..10) {
        0 => {
            let exactly = gpus_wanted(random, true).with(json!({"adminAccess": true}));
            return json!({"requests": [{"name": "main", "exactly": exactly}]});
        }
        1..=3 => {
            let named = |name| gpus_wanted(random, false).with(json!({"name": name}));
            json!({"name": "main", "firstAvailable": (["first", "second"].map(named))})
        }
        _ => json!({"name": "main", "exactly": gpus_wanted(random, true)}),
    };
    let mut requests = vec![main];
    match random.u32(..4) {
        0 => requests.push(json!({"name": "more", "exactly": gpus_wanted(random, false)})),
        1 => requests.push(json!({"name": "more", "exactly": {"deviceClassName": CARDS}})),
        _ => {}
    }
    let scopes = [json!([]), json!([]), json!(["main"]), json!(["main/second"])];
    let scopes = &scopes[..if requests[0]["exactly"].is_null() { 4 } else { 3 }];
    let sometimes = |random: &mut Rng, fields: Value| {
        let scoped = fields.with(json!({"requests": random.choice(scopes)}));
        Vec::from_iter(is_one_in(random, 3).then_some(scoped))
    };
    let attribute = one_of(random, [PCIE_ROOT, PCIE_ROOT, "gpu.nvidia.com/productName"]);
    json!({
        "requests": requests,
        "constraints": sometimes(random, json!({"matchAttribute": attribute})),
        "config": sometimes(random, setting("claim")),
    })
}

fn gpus_wanted(random: &mut Rng, may_be_all: bool) -> Value {
    let wanted = match may_be_all && is_one_in(random, 5) {
        true => all_gpus(),
        false => some_gpus([1, 1, 2, 2, 3][random.usize(..5)]),
    };
    if random.bool() { wanted.with(selectors(one_of(random, EXPRESSIONS))) } else { wanted }
}
