//! Exporting a cluster's history, and replaying it.

use allot_model::api::JobSummary;
use allot_model::{JobId, JobState, Period, printable_json};
use serde_json::{Value, json};

use crate::harness::{Cluster, assert_has};

fn replayed_events(cluster: &Cluster) -> Vec<String> {
    cluster.write("history.yaml", &cluster.allot("export"));
    let event = |line: &str| {
        let event: Value = serde_json::from_str(line).unwrap();
        let [kind, job] = ["event", "job"].map(|key| event[key].as_str().unwrap().to_owned());
        (kind != "submitted").then(|| format!("{kind} {job}"))
    };
    cluster.allot("sim history.yaml --events -").lines().filter_map(event).collect()
}

#[test]
fn the_replay_runs_jobs_in_their_order_and_ends_them_as_they_ended() {
    let cluster = Cluster::with_cpus(1, "");
    let [_, _, slow] = cluster.submit_file(
        "- {name: train, after: [prepare], tasks: 2, command: [echo, secret], env: {KEY: secret}}\n\
         - {name: prepare, command: ['true']}\n\
         - {name: slow, after: [train], time_limit: 1s, command: [sh, hold, never]}",
    );
    cluster.until(slow, JobState::Failed);
    let vast = cluster.submit("--cpu 64 --name 'a: \"b\"'", "true");
    cluster.allot(&format!("cancel {vast}"));

    let mut events = replayed_events(&cluster);
    assert!(events.contains(&"cancelled a: \"b\"#4".to_owned()), "{events:?}");
    events.retain(|event| !event.starts_with("cancelled"));
    let expected = "started prepare#2, finished prepare#2, started train#1, finished train#1, \
                    started train#1, finished train#1, started slow#3, timed_out slow#3";
    assert_eq!(events.join(", "), expected);
    assert!(!cluster.read("history.yaml").contains("secret"));
}

#[test]
fn listed_tasks_finish_in_the_replay_and_held_jobs_do_not_start() {
    let cluster = Cluster::with_cpus(2, "");
    cluster.submit("--held", "true");
    cluster.submit("--not-before 1h", "true");
    cluster.until(cluster.submit("--indexes 101,103", "true"), JobState::Succeeded);
    cluster.write("history.yaml", &cluster.allot("export"));
    let events = cluster.allot("sim history.yaml --events -");
    assert_eq!(["\"started\"", "\"finished\""].map(|it| events.matches(it).count()), [2, 2]);
}

#[test]
fn a_task_that_was_cut_short_does_not_finish_in_the_replay() {
    let cluster = Cluster::with_cpus(
        1,
        "queues: [{name: default}, {name: owner, guaranteed: 100%, preemption_delay: 0s}]",
    );
    cluster.until_running(cluster.submit("--name borrower", "sh hold never"), 1);
    cluster.until(cluster.submit("--name owner --queue owner", "true"), JobState::Succeeded);

    let events = replayed_events(&cluster).join(", ");
    assert_has(&events, "evicting borrower#1");
    assert_has(&events, "cancelled borrower#1");
    assert!(!events.contains("finished borrower#1"), "{events}");
}

/// When the job started in the replay and on the cluster, both in Unix seconds.
fn replayed_and_real_start(cluster: &Cluster, job: JobId) -> [f64; 2] {
    let history = cluster.allot("export");
    let origin = history.lines().next().and_then(|line| line.rsplit(' ').next()).unwrap();
    let origin: f64 = origin.trim_end_matches('.').parse().unwrap();
    cluster.write("history.yaml", &history);
    let JobSummary { name, started, .. } = cluster.job(job).summary;
    let events = cluster.allot("sim history.yaml --events -");
    let mut events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let start = events.find(|it| it["event"] == "started" && it["job"] == format!("{name}#{job}"));
    [origin + start.unwrap()["time"].as_f64().unwrap(), json!(started).as_f64().unwrap()]
}

#[test]
fn a_victim_is_gone_as_soon_in_the_replay_as_it_was() {
    let cluster = Cluster::with_cpus(
        1,
        "{scheduling: {grace_period: 1h}, queues: [\
         {name: default}, {name: owner, guaranteed: 100%, preemption_delay: 0s}]}",
    );
    cluster.submit("", "echo >begun; sh hold never");
    cluster.until_written("begun");
    let owner = cluster.submit("--queue owner", "true");
    cluster.until(owner, JobState::Succeeded);
    let [replayed, real] = replayed_and_real_start(&cluster, owner);
    // The server hears of an end a moment after its node has seen it.
    assert!((replayed - real).abs() < 10.0, "{replayed}, and not {real}");
}

#[test]
fn a_window_holds_work_as_long_in_the_replay_and_budgets_keep_their_days() {
    let config = "queues: [{name: default, order: short, budget: {cpu_hours: 9, per: day}}]";
    let cluster = Cluster::with_cpus(1, config);
    cluster.allot("window create repair --node n0 --from now --for 1h");
    let held = cluster.submit("", "true");
    cluster.allot("window delete repair");
    cluster.until(held, JobState::Succeeded);
    let [replayed, real] = replayed_and_real_start(&cluster, held);
    let windows: Value = cluster.json("window list --all");
    let deleted = windows[0]["until"].as_f64().unwrap();
    assert!(
        (replayed - deleted).abs() < 0.0005 && deleted <= real,
        "{replayed}, {deleted}, {real}"
    );

    let history = cluster.read("history.yaml");
    assert_has(&history, "order: short");
    let submitted = cluster.job(held).summary.submitted;
    assert_has(&history, &format!("is Unix time {}.", json!(Period::Day.start(submitted))));
}

#[test]
fn users_keep_their_groups_so_that_other_rules_can_be_tried() {
    let cluster = Cluster::with_cpus(1, "queues: [{name: default, submitters: [ann]}]");
    let token = cluster.allot("token create --user ann --group vision");
    let mut submit = cluster.command("submit -- true");
    assert!(submit.env("ALLOT_TOKEN", token.trim()).output().unwrap().status.success());
    cluster.until_running(cluster.submit("", "sh hold never"), 1);

    cluster.write("history.yaml", &cluster.allot("export --since 1d"));
    cluster.write("today.yaml", &cluster.allot("config show"));
    cluster
        .write("teams.yaml", "placement_rules: [{queue: $group, create: true}, {queue: default}]");
    let compared: Value = cluster.json("sim history.yaml --config today.yaml --config teams.yaml");
    let queues = |run: &Value| -> Value {
        let queues = run["queues"].as_array().unwrap().iter();
        queues.map(|queue| (queue["name"].as_str().unwrap(), queue["succeeded"].clone())).collect()
    };
    assert_eq!(queues(&compared["runs"][0]), json!({"default": 1}));
    assert_eq!(queues(&compared["runs"][1]), json!({"default": 0, "vision": 1}));
}

#[test]
fn a_cluster_with_no_jobs_or_no_nodes_says_so() {
    let cluster = Cluster::new("");
    cluster.attempt("export").failed(1, "there is no job to export");
    cluster.submit("", "true");
    cluster.attempt("export --since 0s").failed(1, "after --since");
    cluster.write("history.yaml", &cluster.allot("export"));
    assert_has(&cluster.allot("sim history.yaml"), "no nodes; give some with --nodes");
    assert_has(&cluster.allot("sim history.yaml --nodes cpu=1"), "1 job in");
}

#[test]
fn any_text_that_a_job_may_hold_is_read_back() {
    let cluster = Cluster::with_cpus(1, "");
    let names = [
        "a|JobID|Submit|Elapsed|NCPUS|b",
        "a,name,cpu_milli,memory_mib,b",
        "~",
        "null",
        "<<",
        "007",
        "1e3",
        "*a &b !c: #d",
        "twin",
        "twin",
        "twin#1",
        "a\u{202e}\u{2028}\u{feff}\u{ffff}\u{1f980}",
        &"é".repeat(126),
    ];
    let odd = ["", "\0\x1b\x7f\u{85}\u{9b}\n\t"];
    let job = |name: &&str| {
        let texts = Vec::from_iter(odd.iter().chain(&names));
        let prefer: Value = texts.iter().map(|text| (**text, json!([text]))).collect();
        let tags: Value = names.iter().map(|name| (*name, *name)).collect();
        json!({"name": name, "command": ["true"], "tags": tags, "tolerate": texts, "prefer": prefer})
    };
    let jobs = Value::from_iter(names.iter().map(job));
    let ids: [_; 13] = cluster.submit_file(&printable_json(&jobs.to_string()));
    for id in ids {
        cluster.until(id, JobState::Succeeded);
    }

    cluster.submit(&format!("--selector {}=x", "long".repeat(300)), "true");

    let events = replayed_events(&cluster);
    for (name, id) in names.iter().zip(ids) {
        let expected = format!("finished {}#{id}", &name[..name.len().min(200)]);
        assert!(events.contains(&expected), "{expected} is not in {events:?}");
    }
}

#[test]
fn scaled_jobs_are_replayed_and_those_of_queues_and_nodes_that_are_gone_are_accounted_for() {
    let mut cluster = Cluster::with_cpus(2, "queues: [{name: default}, {name: old}]");
    cluster.join("n1", "--resources cpu=1 --partition spare --slots 1");
    for flags in ["--queue old", "--partition spare"] {
        cluster.until(cluster.submit(flags, "true"), JobState::Succeeded);
    }
    let scaled = cluster.submit("--tasks 4", "sh hold gate");
    cluster.until_running(scaled, 2);
    cluster.allot(&format!("scale {scaled} 1"));
    cluster.open("gate");
    cluster.until(scaled, JobState::Succeeded);
    cluster.write("new.yaml", "queues: [{name: default}]");
    cluster.allot("config apply new.yaml");
    cluster.allot("node remove n1");

    cluster.write("history.yaml", &cluster.allot("export"));
    let summary = cluster.allot("sim history.yaml");
    for expected in ["1 succeeded", "unknown queue `old`", "unknown partition `spare`"] {
        assert_has(&summary, expected);
    }
}
