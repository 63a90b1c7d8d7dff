//! What people see: signing in, ended jobs, events, usage and other schedulers' use.

use serde_json::{Value, from_str, json};

use crate::harness::objects::{Edit, namespace, node, pod};
use crate::harness::{Cluster, Process, Release, assert_has, eventually, path};

/// A token for allot, of a new service account with these rights.
fn token(cluster: &Cluster, namespace: &str, name: &str, binding: Option<&str>) -> String {
    cluster.kubectl(&format!("-n {namespace} create serviceaccount {name}"));
    if let Some(binding) = binding {
        cluster.kubectl(&format!("create clusterrole {name} --verb list --resource pods"));
        cluster.kubectl(&format!(
            "-n {namespace} create {binding} {name} --clusterrole {name} \
             --serviceaccount {namespace}:{name}"
        ));
        let account = format!("system:serviceaccount:{namespace}:{name}");
        let line = format!("kubectl -n {namespace} auth can-i list pods --as {account}");
        eventually(|| cluster.command(&line).output().unwrap().stdout, |answer| answer == b"yes\n");
    }
    cluster.kubectl(&format!("-n {namespace} create token {name} --audience allot")).trim().into()
}

/// As the kubelet would.
fn finish(cluster: &Cluster, pod: &Value, code: i32) {
    let state = json!({"terminated": {"exitCode": code, "reason": "Error"}});
    let container = json!({"name": "main", "image": "work", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    let phase = if code == 0 { "Succeeded" } else { "Failed" };
    let status = json!({"phase": phase, "containerStatuses": [container]});
    cluster.api.patch(&format!("{}/status", path(pod)), json!({"status": status}));
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_tenant_signs_in_and_learns_no_name_from_another_namespace() {
    let cluster = Cluster::start();
    let config = json!({
        "scheduling": {"preemption_delay": "0s"},
        "queues": [
            {"name": "default"},
            {"name": "owner", "guaranteed": {"cpu": 1}, "share_among_users": true},
        ],
    });
    let far = json!({"name": "far", "nodes": ["n0"], "from": "2100-01-01T00:00Z", "until": "2100-01-02T00:00Z"});
    let release = Release::install(&cluster, "allot", json!({"config": config, "windows": [far]}));
    cluster.api.create([namespace("secret"), node("n0", 1)]);
    let ann = token(&cluster, "default", "ann", Some("rolebinding"));
    let auditor = token(&cluster, "secret", "auditor", Some("clusterrolebinding"));
    let nobody = token(&cluster, "default", "nobody", None);
    let allot = release.lead(&cluster);
    let ask = |token: &str, line: &str| Process::start(&mut allot.command_as(token, line)).finish();

    let for_the_api_server = cluster.kubectl("create token ann");
    for bad in [for_the_api_server.trim(), "nonsense"] {
        ask(bad, "jobs").failed(1, "--audience allot");
    }
    ask(&nobody, "nodes").failed(1, "may list pods in no namespace");
    assert_has(&ask(&ann, "whoami").succeeded(), "sees the namespaces default\n");

    let follower = Process::start(&mut allot.command_as(&ann, "events --follow"));
    let movable = |pod: Value| pod.annotate("allot/restart", "true");
    cluster.api.create([movable(pod("mine", 1))]);
    cluster.node_of("mine");
    let claimant = movable(pod("secret-claimant", 1)).within("secret");
    let claimant = claimant.label("allot/queue", "owner");
    cluster.api.create([claimant, pod("secret-giant", 9).within("secret")]);
    assert_has(&cluster.event("mine", "Preempted"), "evicted for a job of queue `owner`");
    cluster.api.remove([pod("mine", 1)]);
    eventually(|| allot.ask("jobs --state running"), |jobs| jobs.contains("secret-claimant"));
    cluster.api.create([movable(pod("next", 1))]);
    assert!(!cluster.waits_for("next", "Unschedulable").contains("secret"));

    let events = eventually(|| follower.stdout(), |events| events.contains("default/next"));
    assert!(events.contains("evicting") && !events.contains("secret"), "{events}");
    assert_has(&ask(&ann, "why default/mine").succeeded(), "(another namespace's job)");
    assert_has(&allot.ask("why default/mine"), "(secret/secret-claimant)");

    let link = ask(&ann, "open").succeeded();
    let session = allot.sign_in(&cluster, link.trim().rsplit_once("code=").unwrap().1);
    let get =
        |token: &str, route: &str| allot.fetch_as(&cluster, token, &format!("/api/v1{route}"));
    let jobs: Value = from_str(&get(&auditor, "/jobs?all=true").1).unwrap();
    let id = |name: &str| {
        let job = jobs["items"].as_array().unwrap().iter().find(|job| job["name"] == name);
        job.unwrap()["id"].to_string()
    };
    let about = |id: &str| {
        ["/jobs/ID", "/jobs/ID/why", "/jobs/ID/attempts", "/events?job=ID"]
            .map(|it| it.replace("ID", id))
    };
    let lists = [
        "/jobs?all=true",
        "/jobs?search=giant",
        "/events",
        "/usage",
        "/queues/users",
        "/windows",
        "/overview",
    ];
    for route in about(&id("default/mine")).iter().map(String::as_str).chain(lists) {
        assert_has(&get(&auditor, route).1, "secret");
        for own in [&ann, &session] {
            let (status, body) = get(own, route);
            assert!(status == 200 && !body.contains("secret"), "{route}: {status} {body}");
        }
    }
    let hidden = id("secret/secret-claimant");
    for route in about(&hidden).into_iter().chain([format!("/jobs/{hidden}/measures")]) {
        assert_eq!([&ann, &auditor].map(|token| get(token, &route).0), [404, 200], "{route}");
    }
    for route in ["/nodes", "/queues", "/queues/measures", "/history"] {
        let (status, body) = get(&ann, route);
        assert!(status == 200 && !body.contains("secret"), "{route}: {status} {body}");
    }
    assert_eq!([&ann, &auditor].map(|token| get(token, "/config").0), [403, 200]);
    let names_users =
        |token: &String| allot.fetch_as(&cluster, token, "/metrics").1.contains("secret");
    assert_eq!([&ann, &auditor].map(names_users), [false, true]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn ended_jobs_events_and_usage_are_kept_and_other_schedulers_use_is_shown() {
    let cluster = Cluster::start();
    let release = Release::install(&cluster, "allot", json!({}));
    let allot = release.lead(&cluster);
    let foreign = pod("foreign", 3).spec(json!({"schedulerName": "other", "nodeName": "n0"}));
    let [good, bad, gone] = ["good", "bad", "gone"].map(|name| pod(name, 1));
    cluster.api.create([node("n0", 8), foreign, good.clone(), bad.clone(), gone.clone()]);
    let taken = "other schedulers take cpu=3 in 1 pod";
    for line in ["nodes", "top"] {
        eventually(|| allot.ask(line), |shown| shown.contains(taken) && shown.contains("3/5"));
    }
    let metric =
        r#"allot_partition_used_by_other_schedulers{partition="default",resource="cpu"} 3"#;
    eventually(|| allot.fetch(&cluster, "/metrics").1, |metrics| metrics.contains(metric));

    eventually(|| allot.ask("events"), |events| events.matches("\"started\"").count() == 3);
    finish(&cluster, &good, 0);
    finish(&cluster, &bad, 3);
    cluster.api.remove([gone]);
    eventually(|| allot.ask("jobs"), |jobs| !jobs.contains("default/"));
    assert_has(&allot.ask("why default/good"), "has succeeded");
    assert_has(&allot.ask("why default/bad"), "has failed: exited with status 3");
    assert_has(&allot.ask("why default/gone"), "was cancelled: it was deleted");
    let events = allot.ask("events --job default/bad");
    let kinds = events.lines().map(|line| from_str::<Value>(line).unwrap()["event"].take());
    assert_eq!(Vec::from_iter(kinds), ["submitted", "started", "failed"]);
    let hours =
        |usage: String| from_str::<Value>(&usage).unwrap()[0]["cpu_hours"].as_f64().unwrap();
    let used = hours(allot.ask("usage --json"));
    assert!(used > 0.0);

    let auditor = token(&cluster, "default", "auditor", Some("clusterrolebinding"));
    // A follower stays at one address, and its next leader has none of these events.
    let follower = Process::start(&mut allot.command_as(&auditor, "events --follow"));
    eventually(|| follower.stdout(), |events| events.contains("cancelled"));
    let allot = release.succeed(&cluster, allot);
    assert_eq!(hours(allot.ask("usage --json")), used);
    let ended = Process::start(&mut allot.command_as(&auditor, "jobs --all")).finish();
    assert_has(&ended.stderr, "the record of ended jobs begins at");
    assert_has(&ended.stdout, "exited with status 3");
    assert!(ended.stdout.contains("default/good") && !ended.stdout.contains("default/gone"));
    cluster.api.create([pod("later", 1)]);
    eventually(|| follower.stdout(), |events| events.contains("default/later"));
    assert_has(&follower.stderr(), "some events may be missing here");
}
