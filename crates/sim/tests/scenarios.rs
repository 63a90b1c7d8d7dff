//! How the simulator plays nodes and users, and what it makes of a run.
#![cfg(test)]

use allot_import::Source;
use allot_model::{ReasonCode, Time, YamlFile};
use allot_sim::{Simulation, Workload};
use serde_json::{Value, json};

const ONE_NODE: &str = "nodes: [{name: n, resources: {cpu: 4}}]\n";

fn read(text: &str) -> Result<Workload, String> {
    let source = Source::read("f", text.as_bytes()).unwrap();
    Workload::read(&source, None).map_err(|error| error.to_string())
}

/// Runs up to `until`, and gives each event but those about holds as `time event job`.
fn run(workload: &Workload, until: Time) -> (Simulation<'_>, Vec<String>) {
    let (mut simulation, mut lines) = (Simulation::new(workload).unwrap(), Vec::new());
    while let Some(events) = simulation.step(until).unwrap() {
        for event in events.iter().map(|event| json!(event)) {
            let [kind, job] = ["event", "job"].map(|key| event[key].as_str().unwrap());
            if !["submitted", "reserved", "claimed", "released"].contains(&kind) {
                lines.push(format!("{} {kind} {job}", event["time"]));
            }
        }
    }
    (simulation, lines)
}

fn events(text: &str) -> String {
    run(&read(text).unwrap(), Time::NEVER).1.join(", ")
}

fn summary(workload: &Workload, until: Time) -> Value {
    json!(run(workload, until).0.summary(until))
}

fn seconds(seconds: u64) -> Time {
    Time::from_milliseconds(seconds * 1000)
}

#[test]
fn a_task_ends_at_its_runtime_or_else_at_its_limit() {
    let jobs = "jobs:
      - {name: instant, runtime: 0, resources: {cpu: 4}}
      - {name: exact, runtime: 10, time_limit: 10}
      - {name: slow, runtime: 21, time_limit: 20}
      - {name: endless}";
    assert_eq!(
        events(&format!("{ONE_NODE}{jobs}")),
        "0 started instant, 0 finished instant, 0 started exact, 0 started slow, \
         0 started endless, 10 finished exact, 20 timed_out slow"
    );
}

#[test]
fn in_one_instant_tasks_end_then_events_apply_then_jobs_arrive() {
    let rest = "\
jobs: [{name: late, at: 10, runtime: 1}, {name: early, runtime: 10}, {name: doomed, runtime: 99}]
events: [{at: 10, cancel: late}, {at: 10, cancel: early}, {at: 10, cancel: doomed}]";
    assert_eq!(
        events(&format!("{ONE_NODE}{rest}")),
        "0 started early, 0 started doomed, 10 finished early, 10 cancelled doomed, \
         10 started late, 11 finished late"
    );
}

#[test]
fn a_node_that_returns_prepares_its_slots_again() {
    let text = "\
nodes: [{name: n, resources: {cpu: 4}, slots: 2, slot_init: 10}]
jobs: [{name: work, repeat: 2, every: 1, runtime: 50}]
events: [{at: 15, node_down: n}, {at: 16, node_down: n},
         {at: 30, node_up: n}, {at: 35, node_up: n}]";
    assert_eq!(
        events(text),
        "10 started work-0, 15 lost work-0, 40 started work-0, 50 started work-1, \
         90 finished work-0, 100 finished work-1"
    );
}

const EVICTION: &str = "\
config:
  scheduling: {preemption_delay: 0, grace_period: 10}
  queues: [{name: owner, guaranteed: {cpu: 4}}, {name: guest}]
nodes: [{name: n, count: 2, resources: {cpu: 2}}]
jobs:
  - {name: claimant, at: 5, queue: owner, resources: {cpu: 2}, runtime: 1}
  - {name: victim, queue: guest, gang: true, tasks: 2, resources: {cpu: 2}, runtime: RUNTIME}
";

#[test]
fn a_victim_takes_its_whole_grace_period_unless_it_finishes() {
    let slow = events(&EVICTION.replace("RUNTIME", "16"));
    assert!(slow.contains("15 evicted victim, 15 started claimant"), "{slow}");
    assert!(slow.ends_with("32 finished victim"), "{slow}");
    let quick = events(&EVICTION.replace("RUNTIME", "15"));
    assert!(quick.contains("15 finished victim, 15 started claimant"), "{quick}");
}

#[test]
fn a_victim_stops_as_soon_as_its_job_says_but_never_later_than_it_must() {
    let quick = events(&EVICTION.replace("RUNTIME", "16, stops_after: 2"));
    assert!(quick.contains("7 evicted victim, 7 started claimant"), "{quick}");
    let slow = events(&EVICTION.replace("RUNTIME", "16, stops_after: 1h"));
    assert!(slow.contains("15 evicted victim, 15 started claimant"), "{slow}");
}

#[test]
fn a_window_counts_from_when_it_was_created() {
    let with = |created: &str| {
        let window = format!("{{name: w, nodes: [n], {created}from: 100, until: 200}}");
        events(&format!("{ONE_NODE}windows: [{window}]\njobs: [{{name: a, runtime: 150}}]"))
    };
    let rest = "200 started a, 350 finished a";
    assert_eq!(with(""), format!("0 started a, 70 evicting a, 100 evicted a, {rest}"));
    let late = with("created: 100, ");
    assert_eq!(late, format!("0 started a, 100 evicting a, 130 evicted a, {rest}"));
}

#[test]
fn a_victim_stops_at_once_if_it_is_cancelled_or_its_gang_loses_a_node() {
    for event in ["cancel: victim", "node_down: n-0", "node_down: n-1"] {
        let text = format!("{}events: [{{at: 7, {event}}}]", EVICTION.replace("RUNTIME", "99"));
        let events = events(&text);
        assert!(events.contains("7 started claimant") && !events.contains("evicted"), "{events}");
    }
}

#[test]
fn a_job_is_cancelled_if_one_that_it_runs_after_cannot_succeed() {
    let jobs = "jobs:
      - {name: before, after: [astray]}
      - {name: astray, at: 1, queue: nowhere}
      - {name: behind, at: 2, after: [astray]}
      - {name: patient, after: [good], runtime: 1}
      - {name: good, at: 3, runtime: 1}
      - {name: late, at: 9, after: [good], runtime: 1}";
    assert_eq!(
        events(&format!("{ONE_NODE}{jobs}")),
        "1 rejected astray, 1 cancelled before, 2 cancelled behind, 3 started good, \
         4 finished good, 4 started patient, 5 finished patient, 9 started late, 10 finished late"
    );
}

#[test]
fn a_run_ends_although_a_reservation_would_return_for_ever() {
    let jobs = "jobs:
      - {name: endless, resources: {cpu: 2}}
      - {name: large, at: 1, resources: {cpu: 4}}
      - {name: small, at: 60, runtime: 5}";
    let summary = summary(&read(&format!("{ONE_NODE}{jobs}")).unwrap(), Time::NEVER);
    assert_eq!((&summary["succeeded"], &summary["unfinished"]), (&json!(1), &json!(2)));
}

const TWO_QUEUES: &str = "\
config: {queues: [{name: a}, {name: b}]}
nodes: [{name: n, resources: {cpu: 4}}]
jobs:
  - {name: first, at: 100, queue: a, resources: {cpu: 4}, runtime: 60}
  - {name: second, at: 120, queue: b, tasks: 2, runtime: 40}
  - {name: astray, at: 120, queue: c, repeat: 2}
";

#[test]
fn the_summary_has_waits_slowdown_and_utilisation() {
    let summary = summary(&read(TWO_QUEUES).unwrap(), Time::NEVER);
    assert_eq!((&summary["start"], &summary["end"]), (&json!(100), &json!(200)));
    assert_eq!(summary["wait"], json!({"mean": 20.0, "median": 0.0, "p95": 40.0, "max": 40.0}));
    assert_eq!(summary["mean_bounded_slowdown"], 1.5);
    assert_eq!(summary["utilisation"], json!({"cpu": 0.8}));
    assert_eq!(summary["queues"][1]["name"], "b");
    assert_eq!(summary["queues"][1]["utilisation"], json!({"cpu": 0.2}));
    assert_eq!(summary["rejected"][0]["jobs"], 2);
}

#[test]
fn a_run_that_is_cut_short_counts_the_work_so_far_and_says_why_jobs_wait() {
    let workload = read(TWO_QUEUES).unwrap();
    let summary = summary(&workload, seconds(140));
    assert_eq!((&summary["end"], &summary["unfinished"]), (&json!(140), &json!(2)));
    assert_eq!(summary["utilisation"], json!({"cpu": 1.0}));
    let why = run(&workload, seconds(140)).0.why(seconds(140), workload.find("second").unwrap());
    assert_eq!(why.reasons[0].code, ReasonCode::InsufficientResources);
}

#[test]
fn a_log_is_backfilled_as_easy_would() {
    let log = "; MaxProcs: 4
        1 0 -1 100 3 -1 -1 3 100 -1 1 1 1 1 1 1 -1 -1
        2 1 -1  10 4 -1 -1 4  10 -1 1 1 1 1 1 1 -1 -1
        3 2 -1  50 1 -1 -1 1 200 -1 1 1 1 1 1 1 -1 -1
        4 3 -1  50 1 -1 -1 1  60 -1 1 1 1 1 1 1 -1 -1";
    let config = YamlFile::read("easy", &b"scheduling: {reservation_delay: 0s}"[..]).unwrap();
    let source = Source::read("log", log.as_bytes()).unwrap();
    let workload = Workload::read(&source, Some(config.config().unwrap())).unwrap();
    let mut starts = run(&workload, Time::NEVER).1;
    starts.retain(|line| line.contains("started"));
    assert_eq!(starts, ["0 started 1", "3 started 4", "100 started 2", "110 started 3"]);
}

#[test]
fn a_bad_scenario_is_refused_at_its_line() {
    for (rest, expected) in [
        ("jobs:\n- name: a\n  runtim: 5", "f:4:3: unknown key `runtim`; did you mean `runtime`?"),
        ("jobs:\n- name: a\n  task: 5", "f:4:3: unknown key `task`; did you mean `tasks`?"),
        ("jobs:\n- {at: soon}", "f:3:8: \"soon\" is not a duration"),
        ("jobs:\n- {tasks: 0}", "f:3:4: jobs[0].tasks: a job has from 1"),
        ("jobs:\n- {every: 5}", "f:3:4: jobs[0].every: needs `repeat`"),
        ("jobs:\n- {repeat: 4000000000}", "f:3:4: jobs[0].repeat: a scenario has at most"),
        ("jobs:\n- {name: a, repeat: 2}\n- name: a-1", "f:4:3: jobs[1].name: two jobs are named"),
        ("jobs:\n- {name: load, after: [laod]}", "f:3:24: jobs[0].after[0]: there is no job"),
        ("events:\n- {at: 1, node_up: m}", "f:3:11: events[0].node_up: there is no node `m`"),
        ("windows:\n- {name: w, nodes: [m], from: 1, until: 2}", "f:3:13: windows[0].nodes: there"),
        ("windows:\n- {name: w, nodes: [n], from: 2, until: 2}", "f:3:34: windows[0].until: must"),
        ("events:\n- {at: 1}", "f:3:3: events[0]: an event has exactly one of"),
        ("config:\n  queues: [{name: a.b}]", "f:3:13: config.queues[0].name: the name"),
    ] {
        let error = read(&format!("{ONE_NODE}{rest}")).unwrap_err();
        assert!(error.starts_with(expected), "{rest:?}: {error}");
    }
    assert_eq!(read("").unwrap_err(), "f: is empty");
    assert!(read("jobs: []").unwrap_err().contains("nodes: some are needed"));
    assert!(read("a,b,c\n1,2,3").unwrap_err().starts_with("f: is neither a scenario nor a log"));
    let error = read("nodes: [{name: n, resources: {}, slot_init: 1}]").unwrap_err();
    assert!(error.starts_with("f:1:34: nodes[0].slot_init: needs `slots`"), "{error}");
}

#[test]
fn a_window_is_only_for_queues_that_can_exist() {
    let with = |queue: &str, rest: &str| {
        let window = format!("{{name: w, nodes: [n], from: 1, until: 2, queues: [{queue}]}}");
        read(&format!("{ONE_NODE}windows: [{window}]\n{rest}")).map(drop)
    };
    let tree = "config: {queues: [{name: lab, queues: [{name: course}]}, {name: t, template: {}}]}";
    let rule = "config: {placement_rules: [{queue: users.$user, create: true}]}";
    let later = "events: [{at: 1, config: {queues: [{name: new}]}}]";
    for (queue, rest) in [
        ("default", ""),
        ("lab", tree),
        ("root.lab.course", tree),
        ("t.any", tree),
        ("users", rule),
        ("users.ann", rule),
        ("new", later),
    ] {
        assert_eq!(with(queue, rest), Ok(()));
    }
    for (queue, rest, cause) in [
        ("nope", "", "windows[0].queues: there is no queue `nope`"),
        ("lab.corse", tree, "did you mean `lab.course`?"),
        ("user.ann", rule, "there is no queue `user.ann`"),
    ] {
        let error = with(queue, rest).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
