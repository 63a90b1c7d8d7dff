//! What a tenant with the stock `edit` role can do, without the chart's policies and with them.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::objects::{Edit, namespace, node, object, pod};
use crate::harness::{Cluster, Process, REPOSITORY, Release, assert_has, eventually};

const MUTATING: &str = "--feature-gates MutatingAdmissionPolicy=true \
    --runtime-config admissionregistration.k8s.io/v1beta1=true";

fn values(admission: Value) -> Value {
    let chosen = json!({"namespaceSelector": {"matchLabels": {"allot/tenant": "true"}}});
    json!({"admission": chosen.with(admission)})
}

/// One request, as a dry run.
struct Request {
    method: &'static str,
    /// What follows the namespace in its path.
    path: String,
    body: Value,
}

impl Request {
    fn create(pod: Value) -> Self {
        Self { method: "POST", path: "pods".to_owned(), body: pod }
    }

    fn patch(pod: &str, patch: Value) -> Self {
        Self { method: "PATCH", path: format!("pods/{pod}"), body: patch }
    }

    fn resize(cpu: &str) -> Self {
        let container = json!({"name": "main", "resources": {"requests": {"cpu": cpu}}});
        Self::patch("running/resize", json!({"spec": {"containers": [container]}}))
    }

    fn send(&self, cluster: &Cluster, user: &str, namespace: &str) -> Result<Value, String> {
        let group = if self.path == "daemonsets" { "apis/apps/v1" } else { "api/v1" };
        let path = format!("/{group}/namespaces/{namespace}/{}?dryRun=All", self.path);
        let body = self.body.clone().within(namespace);
        cluster.api.call_as(user, self.method.parse().unwrap(), &path, &body)
    }
}

/// Each with the words of its refusal.
fn holes() -> Vec<(Request, String)> {
    let new = |patch: Value| Request::create(pod("new", 1).with(patch));
    let with_spec = |spec: Value| new(json!({"spec": spec}));
    let owned = json!({}).controlled_by("DaemonSet", "forged");
    let mirror = json!({"spec": {"nodeName": "n0"}}).annotate("kubernetes.io/config.mirror", "x");
    let labels = json!({"app": "daemon"});
    let daemons = object("apps/v1", "DaemonSet", "own").spec(json!({
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod("", 1)["spec"]},
    }));
    let for_a_year = json!({"gracePeriodSeconds": 31_536_000, "dryRun": ["All"]});
    let eviction =
        object("policy/v1", "Eviction", "running").with(json!({"deleteOptions": for_a_year}));
    let request = |method, path: &str, body| Request { method, path: path.to_owned(), body };
    let others = [
        (with_spec(json!({"schedulerName": "other"})), "write `schedulerName: allot`"),
        (with_spec(json!({"nodeName": "n0"})), "nodeName would pass the queue by"),
        (new(mirror), "nodeName would pass the queue by"),
        (with_spec(json!({"priorityClassName": "system-node-critical"})), "system priority class"),
        (with_spec(json!({"terminationGracePeriodSeconds": 601})), "600 at most"),
        (new(json!({}).annotate("allot/next-in-gang", "x")), "only allot writes"),
        (new(owned.clone()), "DaemonSet's pod"),
        (Request::patch("running", owned), "DaemonSet's pod"),
        (request("POST", "daemonsets", daemons), "DaemonSet's pod"),
        (
            Request::patch("running", json!({"metadata": {"labels": {"allot/application": null}}})),
            "allot/application cannot change",
        ),
        (
            Request::patch("gated", json!({}).annotate("allot/on-trial", "true")),
            "allot/on-trial cannot",
        ),
        (Request::resize("1500m"), "could pass its queue's max"),
        (request("DELETE", "pods/running", for_a_year), "600 seconds at most"),
        (request("POST", "pods/running/eviction", eviction), "600 seconds at most"),
    ];
    let mut holes = Vec::from(others.map(|(request, words)| (request, words.to_owned())));
    for key in KEYS {
        for patch in [json!({}).label(key, "x"), json!({}).annotate(key, "x")] {
            holes.push((Request::patch("running", patch), format!("{key} cannot change")));
        }
    }
    holes
}

const KEYS: &[&str] = &[
    "allot/queue",
    "allot/user",
    "allot/partition",
    "allot/application",
    "allot/gang",
    "allot/preemptible",
    "allot/restart",
    "allot/on-trial",
    "yunikorn.apache.org/queue",
    "yunikorn.apache.org/allow-preemption",
    "queue",
    "applicationId",
    "spark-app-selector",
    "scheduling.x-k8s.io/pod-group",
    "scheduling.k8s.io/group-name",
    "volcano.sh/queue-name",
    "kai.scheduler/queue",
    "kueue.x-k8s.io/queue-name",
    "kueue.x-k8s.io/pod-group-name",
    "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset.sigs.k8s.io/group-index",
];

#[test]
#[ignore = "needs Kubernetes"]
fn the_policies_close_what_the_edit_role_leaves_open() {
    let cluster = Cluster::with_flags(MUTATING, &[]);
    let _controllers = cluster.start_controllers("clusterrole-aggregation,job");
    let admission = json!({"setSchedulerName": true, "exemptUsers": ["bob"]});
    let values = values(admission).with(json!({"otherSchedulerNames": ["volcano"]}));
    let _allot = Release::install(&cluster, "allot", values).lead(&cluster);
    let closed = namespace("closed").label("allot/tenant", "true");
    cluster.api.create([node("n0", 8), namespace("open"), closed]);
    // `edit` lacks the right to resize, but a cluster may add it in this way.
    let resize = json!({"apiGroups": [""], "resources": ["pods/resize"], "verbs": ["patch"]});
    let resize = object("rbac.authorization.k8s.io/v1", "ClusterRole", "resize")
        .label("rbac.authorization.k8s.io/aggregate-to-edit", "true")
        .with(json!({"rules": [resize]}));
    cluster.api.create([resize]);
    for name in ["open", "closed"] {
        cluster.kubectl(&format!(
            "-n {name} create rolebinding ann --clusterrole edit --user ann --user bob"
        ));
        let running =
            pod("running", 1).label("allot/application", "a").spec(json!({"nodeName": "n0"}));
        let gated = pod("gated", 1).spec(json!({"schedulingGates": [{"name": "wait"}]}));
        for pod in [running, gated] {
            let pods = format!("/api/v1/namespaces/{name}/pods");
            eventually(
                || cluster.api.call_as("bob", Method::POST, &pods, &pod.clone().within(name)).err(),
                Option::is_none,
            );
        }
    }

    for (request, words) in holes() {
        eventually(|| request.send(&cluster, "ann", "open").err(), Option::is_none);
        let refusal = || request.send(&cluster, "ann", "closed").err().unwrap_or_default();
        eventually(refusal, |refusal| refusal.contains(&words));
    }
    let (exempt, _) = holes().remove(0);
    exempt.send(&cluster, "bob", "closed").unwrap();
    let deletion = json!({"gracePeriodSeconds": 600, "dryRun": ["All"]});
    for harmless in [
        Request::create(pod("new", 1).label("allot/queue", "closed").in_gang("pair", 2)),
        Request::patch("running", json!({}).label("queued", "x").annotate("my.allot/note", "x")),
        Request::patch("gated", json!({}).label("allot/queue", "x")),
        Request::create(pod("new", 1).spec(json!({"schedulerName": "volcano"}))),
        Request::resize("500m"),
        Request { method: "DELETE", path: "pods/running".to_owned(), body: deletion },
    ] {
        harmless.send(&cluster, "ann", "closed").unwrap();
    }

    let plain = pod("plain", 1).spec(json!({"schedulerName": null, "restartPolicy": "Never"}));
    let named = |namespace| {
        let made = Request::create(plain.clone()).send(&cluster, "ann", namespace);
        made.unwrap_or_default()["spec"]["schedulerName"].take()
    };
    eventually(|| named("closed"), |name| name == "allot");
    assert_eq!(named("open"), "default-scheduler");

    // A controller makes these pods, under its own name.
    let job = |name: &str, spec: Value| {
        let template = json!({"spec": plain["spec"].clone().with(spec)});
        object("batch/v1", "Job", name).within("closed").spec(json!({"template": template}))
    };
    for job in [job("pinned", json!({"nodeName": "n0"})), job("fair", json!({}))] {
        let jobs = "/apis/batch/v1/namespaces/closed/jobs";
        cluster.api.call_as("ann", Method::POST, jobs, &job).unwrap();
    }
    assert_has(&cluster.event("pinned", "FailedCreate"), "nodeName would pass the queue by");
    let fair = || cluster.api.list("/api/v1/namespaces/closed/pods?labelSelector=job-name=fair");
    eventually(fair, |pods| pods.iter().any(|pod| pod["spec"]["nodeName"] == "n0"));
}

#[test]
#[ignore = "needs Kubernetes"]
fn the_chart_says_what_a_policy_lacks() {
    for (values, words) in [
        (values(json!({"setSchedulerName": true})), "--feature-gates=MutatingAdmissionPolicy=true"),
        (json!({"admission": {"setSchedulerName": true}}), "needs admission.namespaceSelector"),
        (json!({"admission": {"namespaceSelector": {"team": "a"}}}), "takes `matchLabels`"),
    ] {
        let mut helm = std::process::Command::new("helm");
        helm.args(["template", &format!("{REPOSITORY}/charts/allot"), "--set-json"]);
        helm.arg(format!("admission={}", values["admission"]));
        Process::start(&mut helm).finish().failed(1, words);
    }
}
