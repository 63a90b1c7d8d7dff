//! The guide for those who come from YuniKorn, followed as it is written.

#[path = "../end_to_end/guides/reader.rs"]
mod reader;

use serde_json::json;

use self::reader::{Guide, Shell};
use crate::harness::objects::{Edit, namespace, node, object, pod};
use crate::harness::{Cluster, REPOSITORY, Release};

const PAGE: &str = include_str!("../../../../docs/guides/from-yunikorn.md");

/// The objects of a cluster on which YuniKorn has been at work. YuniKorn itself does not run.
fn left_by_yunikorn() -> Cluster {
    let cluster = Cluster::start();
    cluster.api.create(["yunikorn", "analytics", "research"].map(namespace));
    cluster.kubectl("-n yunikorn create deployment yunikorn-scheduler --image yunikorn");
    let queues = PAGE.split("```").find_map(|block| block.strip_prefix("yaml\n")).unwrap();
    let map = object("v1", "ConfigMap", "yunikorn-configs").within("yunikorn");
    let of_yunikorn = |name, cpu| pod(name, cpu).spec(json!({"schedulerName": "yunikorn"}));
    let report = of_yunikorn("report", 4)
        .within("analytics")
        .label("queue", "root.analytics")
        .annotate("yunikorn.apache.org/user.info", r#"{"user": "bob", "groups": ["analysts"]}"#)
        .spec(json!({"nodeName": "n1"}));
    cluster.api.create([
        map.with(json!({"data": {"queues.yaml": queues}})),
        node("n1", 8),
        node("n2", 8),
        report,
        of_yunikorn("tg-search-worker-x7k2p", 2).within("research"),
    ]);
    cluster
}

/// Runs what the chart's Deployment would, where the guide's `port-forward` would lead to it.
fn stand_in_for_the_kubelet(cluster: &Cluster, shell: &Shell) -> impl Sized + use<> {
    let deployment = cluster.api.get("/apis/apps/v1/namespaces/yunikorn/deployments/allot");
    // YuniKorn's admission controller sends all other pods to the scheduler that has just stopped.
    assert_eq!(deployment["spec"]["template"]["metadata"]["labels"]["app"], "yunikorn");
    let token = "kubectl -n yunikorn get secret allot -o jsonpath={.data.token} | base64 -d";
    let mut release = Release::installed(cluster, "yunikorn");
    release.variables.push(format!("ALLOT_TOKEN={}", shell.enter(token).succeeded()));
    let scheduler = release.start_at(cluster, "127.0.0.1:8420");
    scheduler.logs("has read the cluster");
    scheduler
}

#[test]
#[ignore = "needs Kubernetes"]
fn moving_from_yunikorn() {
    let cluster = left_by_yunikorn();
    std::os::unix::fs::symlink(format!("{REPOSITORY}/charts"), cluster.file("charts")).unwrap();
    let (shell, mut scheduler) = (Shell::new(cluster.command("bash"), "admin"), None);
    Guide::read(PAGE)
        .cannot_run("docker build", "there is neither Docker nor a registry")
        .cannot_run("kubectl -n yunikorn port-forward", "no kubelet runs the chart's pods")
        .follow(|_, line| {
            let outcome = shell.enter(line);
            if line.starts_with("helm install") && outcome.status == Some(0) {
                scheduler = Some(stand_in_for_the_kubelet(&cluster, &shell));
            } else if line.starts_with("helm uninstall") {
                scheduler = None;
            }
            outcome
        });
}
