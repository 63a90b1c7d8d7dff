//! Kubernetes objects as JSON, for the stories here and for the tests on a real cluster.

use serde_json::{Value, json};

pub(crate) const HOST: &str = "kubernetes.io/hostname";

pub(crate) trait Edit: Sized {
    /// Merges objects, and replaces all else.
    fn with(self, patch: Value) -> Value;

    fn spec(self, patch: Value) -> Value {
        self.with(json!({"spec": patch}))
    }

    fn label(self, key: &str, value: &str) -> Value {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    fn annotate(self, key: &str, value: &str) -> Value {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    fn within(self, namespace: &str) -> Value {
        self.with(json!({"metadata": {"namespace": namespace}}))
    }

    fn in_gang(self, gang: &str, size: usize) -> Value {
        self.label("allot/gang", gang).label("allot/gang-size", &size.to_string())
    }

    /// Its controller's name is also its uid.
    fn controlled_by(self, kind: &str, name: &str) -> Value {
        let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true});
        self.with(json!({"metadata": {"ownerReferences": [owner]}}))
    }

    fn mounting(self, claim: &str) -> Value {
        self.spec(
            json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]}),
        )
    }
}

impl Edit for Value {
    fn with(mut self, patch: Value) -> Value {
        let Value::Object(entries) = patch else { return patch };
        if !self.is_object() {
            self = json!({});
        }
        for (key, value) in entries {
            self[&key] = self[&key].take().with(value);
        }
        self
    }
}

pub(crate) fn object(version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}})
}

pub(crate) fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name)
}

pub(crate) fn node(name: &str, cpu: u32) -> Value {
    let room = json!({"cpu": cpu.to_string(), "memory": "256Gi", "pods": "110"});
    let conditions = json!([{"type": "Ready", "status": "True"}]);
    let status = json!({"capacity": room, "allocatable": room, "conditions": conditions});
    object("v1", "Node", name).label(HOST, name).with(json!({"status": status}))
}

pub(crate) fn pod(name: &str, cpu: u32) -> Value {
    let resources = json!({"requests": {"cpu": cpu.to_string()}});
    let containers = json!([{"name": "main", "image": "work", "resources": resources}]);
    let spec = json!({"schedulerName": "allot", "containers": containers});
    object("v1", "Pod", name).within("default").spec(spec)
}

/// A pod that the ReplicaSet `set` would replace.
pub(crate) fn replica(name: &str, cpu: u32) -> Value {
    pod(name, cpu).controlled_by("ReplicaSet", "set")
}

/// A disruption budget for the pods whose `app` is its name.
pub(crate) fn budget(app: &str) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": app}}, "minAvailable": 1});
    object("policy/v1", "PodDisruptionBudget", app).within("default").spec(spec)
}

pub(crate) fn pod_group(name: &str, size: u32) -> Value {
    let group = object("scheduling.x-k8s.io/v1alpha1", "PodGroup", name);
    group.within("default").spec(json!({"minMember": size}))
}

pub(crate) fn waiting_class(name: &str, provisioner: &str) -> Value {
    let fields = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
    object("storage.k8s.io/v1", "StorageClass", name).with(fields)
}

pub(crate) fn claim(name: &str, class: &str) -> Value {
    object("v1", "PersistentVolumeClaim", name).within("default").spec(json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }))
}

pub(crate) fn local_volume(name: &str, class: &str, node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]});
    object("v1", "PersistentVolume", name).spec(json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }))
}

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// A pod's preferred node affinity, from weights and terms such as `zone In a`.
pub(crate) fn preferring(terms: &[(u32, &str)]) -> Value {
    let terms = terms.iter().map(|(weight, term)| {
        let words = Vec::from_iter(term.split(' '));
        let wanted = json!({"key": words[0], "operator": words[1], "values": words[2..]});
        json!({"weight": weight, "preference": {"matchExpressions": [wanted]}})
    });
    json!({"affinity": {"nodeAffinity": {PREFERRED: Vec::from_iter(terms)}}})
}

/// A pod's preferred `podAffinity` or `podAntiAffinity`.
pub(crate) fn keeping(kind: &str, app: &str, label: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": label});
    json!({"affinity": {kind: {PREFERRED: [{"weight": 100, "podAffinityTerm": term}]}}})
}

pub(crate) fn soft_spread(app: &str, label: &str) -> Value {
    json!({"topologySpreadConstraints": [{
        "labelSelector": {"matchLabels": {"app": app}},
        "topologyKey": label,
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
    }]})
}

/// A patch for a node.
pub(crate) fn soft_taint() -> Value {
    json!({"spec": {"taints": [{"key": "spare", "effect": "PreferNoSchedule"}]}})
}
