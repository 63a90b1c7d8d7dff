//! A pod that needs the same kind of node as a member of a gang.

use allot_model::{CPU, DEFAULT, GPU, Resources, WHOLE};
use serde_json::{Value, json};

use crate::object::{LabelSelector, NVIDIA_GPU, Term};
use crate::rules::Profile;
use crate::scheduler::Settings;
use crate::scheduler::jobs::Job;
use crate::scheduler::task_list::Group;

/// The same for the placeholders of members that are alike.
const KIND: &str = "allot/placeholder";
const GANG: &str = "allot/placeholder-for";
const HOST: &str = "kubernetes.io/hostname";

pub(super) fn scheduler_name(settings: &Settings) -> String {
    format!("{}-placeholder", settings.name)
}

/// It meets the `restricted` standard of pod security.
pub(super) fn of(settings: &Settings, job: &Job, group: &Group, kind: &str) -> Value {
    let (profile, amounts) = (&group.class_ref.profile, amounts(&group.request));
    let mut spec = json!({
        "schedulerName": scheduler_name(settings),
        "automountServiceAccountToken": false,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": "placeholder",
            "image": "registry.k8s.io/pause:3.10",
            "resources": {"requests": amounts, "limits": amounts},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
    });
    profile.constraints.write_node_rules(&mut spec);
    write_rules_among_members(&mut spec, profile, kind);
    if &*job.route.partition != DEFAULT {
        spec["nodeSelector"][&settings.partition_label] = json!(job.route.partition);
    }
    // Kubernetes then deletes it with allot's own pod, as when the chart is uninstalled.
    let owner = |(name, uid): &(String, String)| json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": true});
    let metadata = json!({
        "namespace": settings.namespace,
        "labels": {KIND: kind},
        "annotations": {GANG: job.name},
        "ownerReferences": Vec::from_iter(settings.own_pod.iter().map(owner)),
    });
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

fn amounts(request: &Resources) -> Value {
    let written = request.iter().map(|(name, amount)| match name {
        CPU => (CPU, format!("{}m", amount * 1000 / WHOLE)),
        GPU => (NVIDIA_GPU, amount.div_ceil(WHOLE).to_string()),
        _ => (name, amount.to_string()),
    });
    written.collect()
}

/// Members that keep apart or together need other nodes than their sum would. A placeholder has none
/// of the tenant's labels, so these rules are put in terms of its kind.
fn write_rules_among_members(spec: &mut Value, profile: &Profile, kind: &str) {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let own = &profile.constraints;
    let alike =
        |key: &str| json!({"labelSelector": {"matchLabels": {KIND: kind}}, "topologyKey": key});
    let selects_it = |selector: &Option<LabelSelector>| {
        selector.as_ref().is_some_and(|selector| profile.is_selected_by(selector))
    };
    let among_members = |terms: &[Term]| {
        let terms = terms.iter().filter(|term| selects_it(&term.label_selector));
        Vec::from_iter(terms.map(|term| alike(&term.topology_key)))
    };
    let mut apart = among_members(&own.anti_affinity);
    if !own.ports.is_empty() {
        apart.push(alike(HOST));
    }
    spec["affinity"]["podAffinity"][REQUIRED] = json!(among_members(&own.affinity));
    spec["affinity"]["podAntiAffinity"][REQUIRED] = json!(apart);
    let spread = own.spread.iter().filter(|it| selects_it(&it.label_selector)).map(|spread| {
        let mut written = alike(&spread.topology_key);
        written["maxSkew"] = json!(spread.max_skew);
        written["whenUnsatisfiable"] = json!("DoNotSchedule");
        written
    });
    spec["topologySpreadConstraints"] = spread.collect();
}
