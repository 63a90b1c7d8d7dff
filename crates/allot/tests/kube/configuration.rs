//! A typo, a restart, a dry run, and no queues at all.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::objects::{Edit, node, object, pod};
use crate::harness::{Cluster, Process, Release, assert_has, eventually, run};

const MAP: &str = "/api/v1/namespaces/allot/configmaps/allot";
const COPY: &str = "/api/v1/namespaces/allot/configmaps/allot-last-config";
const INVALID: &str = "allot_kube_config_invalid{part=\"configuration\"}";

fn set(cluster: &Cluster, text: &str) {
    cluster.api.patch(MAP, json!({"data": {"allot.yaml": text}}));
}

#[track_caller]
fn await_copy(cluster: &Cluster, words: &str) {
    let copy = || cluster.api.call(Method::GET, COPY, &Value::Null).unwrap_or_default();
    eventually(copy, |copy| copy["data"].to_string().contains(words));
}

#[test]
#[ignore = "needs Kubernetes"]
fn the_last_valid_configuration_outlives_a_restart_and_pods_return_to_their_queue() {
    let cluster = Cluster::start();
    let config = json!({"queues": [{"name": "lab", "max": {"cpu": 2}}]});
    let release = Release::install(&cluster, "allot", json!({"config": config}));
    let allot = release.lead(&cluster);
    let in_lab = |name| pod(name, 1).label("allot/queue", "lab");
    cluster.api.create([node("n0", 9), in_lab("a")]);
    cluster.node_of("a");
    await_copy(&cluster, "lab");
    assert_eq!(allot.metric(&cluster, INVALID), 0.0);
    set(&cluster, "queues: [{name: lab, maks: 9}]");
    allot.stop();

    let allot = release.lead(&cluster);
    cluster.api.create([in_lab("b")]);
    cluster.node_of("b");
    cluster.api.create([in_lab("c")]);
    cluster.waits_for("c", "QueueLimit");
    assert_eq!(allot.metric(&cluster, INVALID), 1.0);
    assert_has(&allot.fetch(&cluster, "/api/v1/overview").1, "the last valid configuration stays");

    let printed = cluster.kubectl("-n allot get configmap allot -o yaml");
    let on_file = |line: &str, text: &str| {
        cluster.write("map.yaml", text);
        Process::start(allot.command(line).arg(cluster.file("map.yaml"))).finish()
    };
    on_file("config check", &printed).failed(1, "unknown key `maks`");
    let mended = printed.replace("maks: 9", "max: {cpu: 3}");
    assert_has(&on_file("config check", &mended).succeeded(), "valid for `allot kube`: 1 queue");
    let changes = on_file("config apply --dry-run", &mended).succeeded();
    assert_has(&changes, "queue lab: max");
    assert_has(&changes, "would start 1 task");
    on_file("config apply", &mended).failed(1, "takes its configuration from its ConfigMap");

    set(&cluster, "queues: [{name: other}]");
    await_copy(&cluster, "other");
    assert_eq!(allot.metric(&cluster, INVALID), 0.0);
    allot.stop();
    let allot = release.lead(&cluster);
    assert_eq!(allot.ask("jobs").matches("@recovery").count(), 2);
    set(&cluster, &config.to_string());
    eventually(|| allot.ask("jobs"), |jobs| !jobs.contains("@recovery"));
    cluster.waits_for("c", "QueueLimit");
}

#[test]
#[ignore = "needs Kubernetes"]
fn no_queues_mean_yunikorns_default_unless_there_have_been_some() {
    let cluster = Cluster::start();
    let release = Release::install(&cluster, "allot", json!({"configMap": "yunikorn-configs"}));
    let allot = release.lead(&cluster);
    cluster.api.create([node("n0", 9), pod("a", 1)]);
    cluster.node_of("a");
    await_copy(&cluster, "placementrules");
    allot.stop();

    let map = object("v1", "ConfigMap", "yunikorn-configs").within("allot");
    cluster.api.create([map.clone().with(json!({"data": {"log.level": "INFO"}}))]);
    let allot = release.lead(&cluster);
    assert_eq!(allot.metric(&cluster, INVALID), 0.0);
    let queues = "partitions: [{name: default, queues: [{name: root, submitacl: '*', \
        queues: [{name: default, resources: {max: {vcore: 1}}}]}]}]";
    cluster.write("queues.yaml", queues);
    run(&mut cluster.command("gzip queues.yaml"));
    let checked = run(allot.command("config check").arg(cluster.file("queues.yaml.gz")));
    assert_has(&checked, "is valid for `allot kube`");
    cluster.api.remove([map.clone()]);
    cluster.kubectl("-n allot create configmap yunikorn-configs --from-file queues.yaml.gz");
    eventually(|| cluster.api.get(COPY), |copy| copy["data"].is_null());
    allot.stop();

    cluster.api.remove([map]);
    let allot = release.lead(&cluster);
    assert_has(&cluster.event("yunikorn-configs", "InvalidConfiguration"), "does not exist");
    assert_eq!(allot.metric(&cluster, INVALID), 1.0);
    cluster.api.create([pod("b", 1)]);
    cluster.waits_for("b", "QueueLimit");
}
