//! Installing as a platform's engineers do: with `--wait`, on GKE, and behind a proxy.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread::spawn;

use reqwest::Method;
use serde_json::json;

use crate::harness::objects::{Edit, node, pod};
use crate::harness::{Cluster, Process, REPOSITORY, Release, assert_has, eventually, path};

/// As GKE has it: a pod of a system class needs a quota for that class.
fn cluster_like_gke() -> Cluster {
    let classes = ["system-cluster-critical", "system-node-critical"];
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": classes});
    let quotas = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{"resource": "pods", "matchScopes": [scope]}],
    });
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "ResourceQuota", "configuration": quotas}],
    });
    Cluster::with_flags("--admission-control-config-file admission", &[("admission", admission)])
}

#[test]
#[ignore = "needs Kubernetes"]
fn helm_waits_for_two_replicas_and_either_gives_the_leaders_answers() {
    let cluster = cluster_like_gke();
    let _controllers = cluster.start_controllers("deployment,replicaset,resourcequota");
    let critical = pod("critical", 1).spec(json!({"priorityClassName": "system-cluster-critical"}));
    let refusal = cluster.api.call(Method::POST, "/api/v1/namespaces/default/pods", &critical);
    assert_has(&refusal.unwrap_err(), "insufficient quota to match these scopes");

    let mut helm = cluster.command("helm install --wait --create-namespace -n allot allot");
    let helm = Process::start(helm.arg(format!("{REPOSITORY}/charts/allot")));
    let pods = || cluster.api.list("/api/v1/namespaces/allot/pods");
    let pods = eventually(pods, |pods| pods.len() == 2);

    // The test is their kubelet.
    let container = &pods[0]["spec"]["containers"][0];
    let mut release = Release::installed(&cluster, "allot");
    release.variables.push("ALLOT_TOKEN=shared".to_owned());
    for variable in container["env"].as_array().unwrap() {
        if variable["valueFrom"]["fieldRef"]["fieldPath"] == "status.podIP" {
            release.variables.push(format!("{}=127.0.0.1", variable["name"].as_str().unwrap()));
        }
    }
    let [leader, standby] = [release.lead(&cluster), release.start(&cluster)];
    standby.logs("stands by");
    let probe = container["readinessProbe"]["httpGet"]["path"].as_str().unwrap();
    for (replica, pod) in [&leader, &standby].into_iter().zip(&pods) {
        eventually(|| replica.fetch(&cluster, probe), |(status, _)| *status == 200);
        let pod = pod.clone().with(json!({"apiVersion": "v1", "kind": "Pod"}));
        let ready =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        cluster.api.patch(&format!("{}/status", path(&pod)), json!({"status": ready}));
    }
    helm.finish().succeeded();

    cluster.api.create([node("n0", 1), pod("a", 2)]);
    cluster.waits_for("a", "Unschedulable");
    assert_has(&standby.ask("jobs"), "default/a");
    assert_eq!([&leader, &standby].map(|it| it.fetch(&cluster, "/healthz").0), [200, 503]);
    assert_eq!([&leader, &standby].map(|it| it.metric(&cluster, "allot_leader")), [1.0, 0.0]);
    assert!(!standby.fetch(&cluster, "/metrics").1.contains("allot_nodes{"));

    leader.stop();
    standby.logs("has read the cluster");
    let successor = release.start(&cluster);
    successor.logs("stands by");
    assert_has(&successor.ask("jobs"), "default/a");
}

#[test]
#[ignore = "needs Kubernetes"]
fn values_that_an_upgrade_leaves_unset_have_their_defaults() {
    let render = |values: &str| {
        let mut helm = std::process::Command::new("helm");
        helm.args(["template", &format!("{REPOSITORY}/charts/allot"), "--set"]);
        crate::harness::run(helm.arg(format!("tokenSecret=own,{values}")))
    };
    let added =
        "otherSchedulerNames windows autoscaler disruptionBudgetTimeout admission priorityLevel";
    let unset = Vec::from_iter(added.split(' ').map(|name| format!("{name}=null")));
    assert_eq!(render(&unset.join(",")), render("replicas=2"));
    assert!(!render("priorityLevel=").contains("FlowSchema"));
}

/// Tunnels to `target` and to nothing else. Gives its URL, and the first line of each request.
fn proxy(target: &str) -> (String, Receiver<String>) {
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), target.to_owned());
    let (url, (tell, asked)) = (format!("http://{}", listener.local_addr().unwrap()), channel());
    spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let (Some(first), Ok(mut server)) = (head.first(), TcpStream::connect(&target)) else {
                continue;
            };
            _ = tell.send(first.clone());
            _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
            let (mut up, mut down) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            spawn(move || copy(&mut client, &mut up));
            spawn(move || copy(&mut server, &mut down));
        }
    });
    (url, asked)
}

#[test]
#[ignore = "needs Kubernetes"]
fn https_proxy_is_used_unless_no_proxy_names_the_api_server() {
    let cluster = Cluster::start();
    let mut release = Release::install(&cluster, "allot", json!({}));
    let target = cluster.api.url.trim_start_matches("https://");
    let (url, asked) = proxy(target);
    cluster.api.create([node("n0", 2)]);
    for (name, no_proxy) in [("direct", "127.0.0.0/8"), ("proxied", ".example")] {
        let names = ["NO_PROXY", "no_proxy"];
        release.variables = Vec::from(names.map(|variable| format!("{variable}={no_proxy}")));
        release.variables.push(format!("HTTPS_PROXY={url}"));
        let allot = release.lead(&cluster);
        cluster.api.create([pod(name, 1)]);
        cluster.node_of(name);
        allot.stop();
        let expected = (name == "proxied").then(|| format!("CONNECT {target} HTTP/1.1"));
        assert_eq!(asked.try_recv().ok(), expected);
    }
}
