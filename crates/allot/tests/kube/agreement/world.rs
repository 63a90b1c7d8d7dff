//! Generated nodes, volumes and pods.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::harness::objects::{Edit, claim, local_volume, namespace, node, object, pod};

const NODES: usize = 4;
const CLAIMS: usize = 3;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const ZONE: &str = "topology.kubernetes.io/zone";

/// A few nodes with their own namespaces and topology keys, so that no other cell bears on them.
///
/// A probe is held to the cell by a taint and to one node by an extended resource, since a node
/// selector would change which nodes count toward a spread.
pub(super) struct Cell(pub(super) usize);

pub(super) fn one_of<const N: usize>(random: &mut Rng, choices: [&'static str; N]) -> &'static str {
    choices[random.usize(..N)]
}

pub(super) fn is_one_in(random: &mut Rng, cases: u32) -> bool {
    random.u32(..cases) == 0
}

/// Mostly nothing.
fn some(random: &mut Rng, one_in: u32, mut make: impl FnMut(&mut Rng) -> Value) -> Vec<Value> {
    let count = if is_one_in(random, one_in) { 1 + usize::from(is_one_in(random, 4)) } else { 0 };
    (0..count).map(|_| make(random)).collect()
}

pub(super) fn runtime_class() -> Value {
    let fields =
        json!({"handler": "heavy", "overhead": {"podFixed": {"cpu": "750m", "memory": "1Gi"}}});
    object("node.k8s.io/v1", "RuntimeClass", "heavy").with(fields)
}

impl Cell {
    fn name(&self, part: impl std::fmt::Display) -> String {
        format!("c{}-{part}", self.0)
    }

    fn node(&self, index: usize) -> String {
        self.name(format_args!("n{index}"))
    }

    pub(super) fn namespaces(&self) -> [Value; 2] {
        ["a", "b"].map(|team| namespace(&self.name(team)).label("team", team))
    }

    pub(super) fn nodes(&self, random: &mut Rng) -> Vec<Value> {
        let make = |index| {
            let mut node = node(&self.node(index), random.u32(3..9))
                .label(&self.name("host"), &self.node(index));
            for (key, values) in [
                (&*self.name("zone"), ["x", "y"]),
                (ZONE, ["x", "y"]),
                ("disk", ["ssd", "hdd"]),
                ("generation", ["3", "10"]),
            ] {
                if !is_one_in(random, 6) {
                    node = node.label(key, one_of(random, values));
                }
            }
            let mut taints =
                vec![json!({"key": "cell", "value": self.name("only"), "effect": "NoSchedule"})];
            if is_one_in(random, 5) {
                let effect = one_of(random, ["NoSchedule", "NoExecute", "PreferNoSchedule"]);
                taints.push(
                    json!({"key": "team", "value": one_of(random, ["a", "b"]), "effect": effect}),
                );
            }
            let room = json!({
                "memory": one_of(random, ["6Gi", "8G", "16Gi"]),
                "pods": one_of(random, ["3", "110", "110", "110"]),
                "nvidia.com/gpu": one_of(random, ["0", "1", "4"]),
                format!("example.com/node{index}"): "1",
            });
            node.spec(json!({"taints": taints, "unschedulable": is_one_in(random, 20)}))
                .with(json!({"status": {"capacity": room, "allocatable": room}}))
        };
        (0..NODES).map(make).collect()
    }

    /// Claims that are bound: to a node's volume, to a zone's, and for one pod at a time.
    pub(super) fn storage(&self, random: &mut Rng) -> Vec<Value> {
        let pair = |index: usize| {
            let name = self.name(format_args!("v{index}"));
            let mode = if index == 2 { "ReadWriteOncePod" } else { "ReadWriteOnce" };
            let local = local_volume(&name, "", &self.node(random.usize(..NODES)));
            let shared = json!({"local": null, "nodeAffinity": null, "csi": {"driver": "d", "volumeHandle": name}});
            let volume = match index {
                0 => local,
                1 => local.spec(shared).label(ZONE, one_of(random, ["x", "y", "x__y"])),
                _ => local.spec(shared),
            };
            let claim = claim(&name, "").within(&self.name("a"));
            let claim = claim
                .spec(json!({"volumeName": name}))
                .annotate("pv.kubernetes.io/bind-completed", "yes");
            [volume, claim].map(|object| object.spec(json!({"accessModes": [mode]})))
        };
        (0..CLAIMS).flat_map(pair).collect()
    }

    /// They are put on their nodes unchecked, so some nodes are over full.
    pub(super) fn residents(&self, random: &mut Rng) -> Vec<Value> {
        let make = |index| {
            let pod = self.pod(random, &self.name(format_args!("resident{index}")));
            let scheduler = one_of(random, ["allot", "other"]);
            pod.spec(
                json!({"schedulerName": scheduler, "nodeName": self.node(random.usize(..NODES))}),
            )
        };
        (0..6).map(make).collect()
    }

    pub(super) fn probe(&self, random: &mut Rng) -> Value {
        let mut probe = self.pod(random, &self.name("probe")).label("probe", "");
        let seat = json!({format!("example.com/node{}", random.usize(..NODES)): "1"});
        let pin = json!({"name": "pin", "image": "work", "resources": {"limits": seat}});
        probe["spec"]["containers"].as_array_mut().unwrap().push(pin);
        let mut tolerations = some(random, 2, toleration);
        tolerations.push(json!({"key": "cell", "value": self.name("only")}));
        let terms = some(random, 5, |random| self.node_term(random));
        let node_affinity =
            (!terms.is_empty()).then(|| json!({REQUIRED: {"nodeSelectorTerms": terms}}));
        let near = some(random, 6, |random| self.pod_term(random));
        let mut spread = some(random, 3, |random| self.spread(random));
        spread.dedup_by_key(|spread| spread["topologyKey"].clone());
        probe.spec(json!({
            "tolerations": tolerations,
            "nodeSelector": is_one_in(random, 10).then(|| json!({"disk": "ssd"})),
            "affinity": {"nodeAffinity": node_affinity, "podAffinity": {REQUIRED: near}},
            "topologySpreadConstraints": spread,
        }))
    }

    fn pod(&self, random: &mut Rng, name: &str) -> Value {
        let mut made = 0;
        let mut container = |random: &mut Rng| {
            made += 1;
            container(random).with(json!({"name": format!("container{made}")}))
        };
        let containers = [container(random)];
        let init_containers = some(random, 4, |random| {
            container(random).with(json!({"restartPolicy": random.bool().then_some("Always")}))
        });
        let apart = some(random, 5, |random| self.pod_term(random));
        let team = one_of(random, ["a", "a", "b"]);
        let mut pod = pod(name, 0).within(&self.name(team)).spec(json!({
            "containers": containers,
            "initContainers": init_containers,
            "resources": is_one_in(random, 20).then(|| json!({"requests": {"cpu": "4500m"}})),
            "runtimeClassName": is_one_in(random, 8).then_some("heavy"),
            "affinity": {"podAntiAffinity": {REQUIRED: apart}},
        }));
        if team == "a" && is_one_in(random, 4) {
            pod = pod.mounting(&self.name(format_args!("v{}", random.usize(..CLAIMS))));
        }
        pod.label("app", one_of(random, ["web", "db"])).label("version", one_of(random, ["1", "2"]))
    }

    fn topology_key(&self, random: &mut Rng) -> String {
        self.name(one_of(random, ["host", "zone"]))
    }

    fn node_term(&self, random: &mut Rng) -> Value {
        let operator = one_of(random, ["In", "NotIn"]);
        let expression = match random.u32(..4) {
            0 => json!({"key": "disk", "operator": operator, "values": ["ssd"]}),
            1 => json!({"key": "disk", "operator": one_of(random, ["Exists", "DoesNotExist"])}),
            2 => {
                json!({"key": "generation", "operator": one_of(random, ["Gt", "Lt"]), "values": ["3"]})
            }
            _ => {
                let names = [self.node(random.usize(..NODES))];
                return json!({"matchFields": [{"key": "metadata.name", "operator": operator, "values": names}]});
            }
        };
        json!({"matchExpressions": [expression]})
    }

    fn pod_term(&self, random: &mut Rng) -> Value {
        let term =
            json!({"labelSelector": selector(random), "topologyKey": self.topology_key(random)});
        term.with(match random.u32(..8) {
            0 => json!({"namespaces": [self.name("b")]}),
            1 => json!({"namespaceSelector": {}}),
            2 => json!({"namespaceSelector": {"matchLabels": {"team": "a"}}}),
            3 => json!({one_of(random, ["matchLabelKeys", "mismatchLabelKeys"]): ["version"]}),
            _ => json!({}),
        })
    }

    fn spread(&self, random: &mut Rng) -> Value {
        let is_hard = !is_one_in(random, 8);
        json!({
            "labelSelector": selector(random),
            "topologyKey": self.topology_key(random),
            "maxSkew": 1 + u32::from(is_one_in(random, 5)),
            "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "minDomains": (is_hard && is_one_in(random, 4)).then_some(3),
            "nodeAffinityPolicy": one_of(random, ["Honor", "Ignore"]),
            "nodeTaintsPolicy": one_of(random, ["Honor", "Ignore"]),
            "matchLabelKeys": is_one_in(random, 5).then_some(["version"]),
        })
    }
}

fn container(random: &mut Rng) -> Value {
    let requests = json!({
        "cpu": one_of(random, ["0", "250m", "1", "1500m"]),
        "memory": one_of(random, ["0", "512Mi", "1G", "3Gi"]),
    });
    let limits = is_one_in(random, 10).then(|| json!({"nvidia.com/gpu": "1"}));
    let port = is_one_in(random, 4).then(|| {
        let (protocol, address) =
            (one_of(random, ["TCP", "TCP", "UDP"]), one_of(random, ["", "10.0.0.1", "10.0.0.2"]));
        json!({"containerPort": 80, "hostPort": 80, "protocol": protocol, "hostIP": address})
    });
    json!({"image": "work", "resources": {"requests": requests, "limits": limits}, "ports": Vec::from_iter(port)})
}

fn selector(random: &mut Rng) -> Value {
    let app = one_of(random, ["web", "db"]);
    match random.u32(..6) {
        0 => json!({}),
        1 => json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]}),
        2 => json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": [app]}]}),
        _ => json!({"matchLabels": {"app": app}}),
    }
}

fn toleration(random: &mut Rng) -> Value {
    match random.u32(..5) {
        0 => json!({"key": "team", "operator": "Exists"}),
        1 => json!({"operator": "Exists", "effect": "NoExecute"}),
        2 => json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
        3 => json!({"key": "team", "value": "a", "effect": "NoSchedule"}),
        _ => json!({"key": "team", "value": one_of(random, ["a", "b"])}),
    }
}
