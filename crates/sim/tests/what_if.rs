//! Replays under other configurations, nodes and loads, and the figures that compare them.
#![cfg(test)]

use allot_import::Source;
use allot_model::{Time, YamlFile};
use allot_sim::{Cluster, Grid, Simulation, Summary, Timeline, Workload};
use serde_json::{Value, json};

fn read(nodes: &[&str], text: &str) -> Result<Workload, String> {
    let (mut cluster, source) = (Cluster::default(), Source::read("f", text.as_bytes()).unwrap());
    let added = nodes.iter().try_for_each(|given| cluster.add(given));
    added
        .and_then(|()| Workload::read_for(cluster, &source, None))
        .map_err(|error| error.to_string())
}

fn run(workload: &Workload) -> (Summary, Timeline) {
    let mut simulation = Simulation::charted(workload).unwrap();
    while simulation.step(Time::NEVER).unwrap().is_some() {}
    let (summary, timeline) = simulation.results(Time::NEVER);
    (summary, timeline.unwrap())
}

/// One figure of each queue, by the queue's name.
fn by_queue(workload: &Workload, pointer: &str) -> Value {
    let queues = run(workload).0.queues.into_iter();
    queues.map(|queue| (queue.name.to_string(), json!(queue).pointer(pointer).cloned())).collect()
}

fn configure(workload: &mut Workload, config: &str) {
    workload.configure(YamlFile::read("config", config.as_bytes()).unwrap().config().unwrap());
}

const CONTEST: &str = "\
config:
  scheduling: {preemption_delay: 20, grace_period: 10}
  queues: [{name: owner, guaranteed: 50%}, {name: guest}]
jobs:
  - {name: hog, queue: guest, tasks: 2, resources: {cpu: 2}, runtime: 100}
  - {name: claimant, at: 10, queue: owner, tasks: 2, resources: {cpu: 2}, runtime: 15}
";

#[test]
fn a_queue_is_below_its_guarantee_only_until_it_has_it_and_evictions_lose_work() {
    let workload = read(&["cpu=4"], CONTEST).unwrap();
    // The claimant's second task waits on, but by then its queue has its half.
    assert_eq!(by_queue(&workload, "/below_guarantee"), json!({"guest": null, "owner": 30.0}));
    assert_eq!(by_queue(&workload, "/work_lost/cpu"), json!({"guest": 80.0, "owner": 0.0}));
}

#[test]
fn a_leaf_is_judged_by_its_template_or_else_by_the_guarantee_above_it() {
    let jobs = "jobs:
      - {queue: guest, resources: {cpu: 4}, runtime: 100}
      - {at: 10, queue: team.a, runtime: 5}
      - {at: 40, queue: team.b, runtime: 5}";
    let mut workload = read(&["cpu=4"], jobs).unwrap();
    for team in ["guaranteed: {cpu: 2}, template: {}", "template: {guaranteed: {cpu: 1}}"] {
        let rules = "root: {preempt_for: []}\nplacement_rules: [{queue: $requested, create: true}]";
        configure(&mut workload, &format!("{rules}\nqueues: [{{name: team, {team}}}]"));
        let expected = json!({"guest": null, "team.a": 90.0, "team.b": 60.0});
        assert_eq!(by_queue(&workload, "/below_guarantee"), expected, "{team}");
    }
}

#[test]
fn a_guarantee_counts_only_while_the_configuration_has_it() {
    let events = "events: [{at: 15, config: {queues: [{name: owner}, {name: guest}]}}]";
    let workload = read(&["cpu=4"], &format!("{CONTEST}{events}")).unwrap();
    assert_eq!(by_queue(&workload, "/below_guarantee")["owner"], 5.0);
}

#[test]
fn the_timeline_adds_up_to_the_work_done_and_the_time_waited() {
    let (summary, timeline) = run(&read(&["cpu=4"], CONTEST).unwrap());
    let grid = Grid::covering(summary.start, summary.end);
    let seconds = |series: &allot_sim::Series| {
        let sum: f64 = series.means(grid, grid.length()).iter().sum();
        (sum * grid.step().milliseconds() as f64 / 1e3).round()
    };
    let owner = &timeline.queues["owner"];
    assert_eq!((seconds(&owner.used["cpu"]), seconds(&owner.waiting)), (60_000.0, 30.0 + 45.0));
    assert_eq!(owner.guaranteed.to_string(), "cpu=2");
    let (jobs, waits) = &timeline.sizes["cpu"][&4];
    assert_eq!((*jobs, waits.max), (2, 30.0));
}

#[test]
fn tasks_take_their_runtimes_in_turn_and_a_wait_counts_from_the_last_dependency() {
    let jobs = "jobs:
      - {name: first, tasks: 3, runtime: [10s, 1m]}
      - {name: second, after: [first], runtime: 20}";
    let (summary, _) = run(&read(&["cpu=4"], jobs).unwrap());
    assert_eq!(json!(summary.end), 80);
    assert_eq!(summary.overall.utilisation["cpu"], 100.0 / 320.0);
    assert_eq!(summary.overall.wait.unwrap().max, 0.0);
    let error = read(&["cpu=4"], "jobs: [{runtime: [1, 2]}]").unwrap_err();
    assert!(error.contains("jobs[0].runtime: lists more runtimes than"), "{error}");
}

#[test]
fn rules_see_the_groups_of_users_and_the_names_of_jobs() {
    let scenario = "\
config:
  placement_rules: [{queue: nightly, jobs: [backup]}, {queue: $group}, {queue: closed}]
  queues: [{name: nightly}, {name: vision}, {name: closed, submitters: []}]
users: [{name: ann, groups: [staff, vision]}, {name: root, admin: true}]
jobs: [{user: ann}, {user: root}, {user: eve}, {user: eve, name: 'backup#7'}]";
    let workload = read(&["cpu=4"], scenario).unwrap();
    assert_eq!(by_queue(&workload, "/jobs"), json!({"closed": 1, "nightly": 1, "vision": 1}));
}

#[test]
fn a_logs_accounts_reach_queues_by_name_or_by_the_rules() {
    let log = "JobID|User|Account|QOS|Submit|Elapsed|NCPUS
        1|ann|bio|high|1700000000|01:00|1
        2|bo|chem.org|low|1700000000|01:00|1";
    let mut workload = read(&["cpu=4"], log).unwrap();
    assert_eq!(by_queue(&workload, "/jobs"), json!({"bio": 1, "chem_dot_org": 1}));
    let science = "{name: science, queues: [{name: bio}]}";
    for (config, expected) in [
        (format!("queues: [{science}]"), json!({"science.bio": 1, "chem.org": 0})),
        (
            format!("queues: [{science}, {{name: default}}]"),
            json!({"science.bio": 1, "default": 1}),
        ),
        (
            "placement_rules: [{queue: $tag(qos).$user, create: true}]".to_owned(),
            json!({"high.ann": 1, "low.bo": 1}),
        ),
    ] {
        configure(&mut workload, &config);
        assert_eq!(by_queue(&workload, "/jobs"), expected, "{config}");
    }
}

#[test]
fn a_log_without_tenants_has_one_queue_until_a_configuration_names_its_own() {
    let mut workload =
        read(&[], "; MaxProcs: 4\n1 0 -1 9 1 -1 -1 1 9 -1 1 1 1 1 7 1 -1 -1").unwrap();
    assert_eq!(by_queue(&workload, "/jobs"), json!({"default": 1}));
    configure(&mut workload, "queues: [{name: default}, {name: '7'}]");
    assert_eq!(by_queue(&workload, "/jobs"), json!({"7": 1}));
}

#[test]
fn load_draws_arrivals_and_events_together_and_leaves_runtimes() {
    let scenario = "jobs: [{at: 100, runtime: 500}, {name: late, at: 300}]
events: [{at: 1700, cancel: late}]";
    let mut workload = read(&["cpu=4"], scenario).unwrap();
    workload.compress("2".parse().unwrap());
    assert_eq!(json!(Vec::from_iter(workload.jobs().iter().map(|job| job.at))), json!([100, 200]));
    let (summary, _) = run(&workload);
    assert_eq!((json!(summary.end), summary.overall.utilisation["cpu"]), (json!(900), 0.375));
}

#[test]
fn load_never_draws_a_cancellation_ahead_of_its_job() {
    let scenario = "jobs: [{name: brief}]\nevents: [{at: 1ms, cancel: brief}]";
    let mut workload = read(&["cpu=4"], scenario).unwrap();
    workload.compress("10".parse().unwrap());
    assert_eq!(run(&workload).0.overall.cancelled, 1);
}

#[test]
fn a_few_words_describe_a_cluster() {
    let jobs = "jobs:
      - {partition: gpu, selector: {model: T4}, tasks: 5, resources: {gpu: 1}, runtime: 10}
      - {tasks: 3, runtime: 10}";
    let nodes = ["2 x cpu=8, gpu=2, partition=gpu, label:model=T4", "1×cpu=1", "cpu=2"];
    assert_eq!(json!(run(&read(&nodes, jobs).unwrap()).0.end), 20);
    for (words, expected) in [
        ("16", "there is no such file, and a description goes like"),
        ("16 cpu=4", "an `x` follows the count"),
        ("0 x cpu=4", "there is no node in it"),
        ("99999999999999999999 x cpu=4", "a cluster has at most 200000 nodes"),
        ("cpus=4", "unknown resource `cpus`; did you mean `cpu`?"),
    ] {
        let error = read(&[words], jobs).unwrap_err();
        assert!(error.starts_with(&format!("--nodes {words}: {expected}")), "{error}");
    }
}

#[test]
fn jobs_that_name_no_partition_run_in_slurms_default_one_unless_their_queue_has_its_own() {
    let conf = "NodeName=c CPUs=8\nNodeName=g CPUs=8 Gres=gpu:1\n\
        PartitionName=batch Nodes=c Default=YES\nPartitionName=gpu Nodes=g";
    let node = |workload: &Workload| {
        let (mut simulation, mut nodes) = (Simulation::new(workload).unwrap(), Vec::new());
        while let Some(events) = simulation.step(Time::NEVER).unwrap() {
            let started = events.iter().map(|it| json!(it)).filter(|it| it["event"] == "started");
            nodes.extend(started.map(|event| event["node"].clone()));
        }
        nodes
    };
    let read = |text: &str| {
        let mut cluster = Cluster::default();
        cluster.add_listed(&Source::read("conf", conf.as_bytes()).unwrap()).unwrap();
        Workload::read_for(cluster, &Source::read("f", text.as_bytes()).unwrap(), None).unwrap()
    };
    assert_eq!(node(&read("jobs: [{at: 9, runtime: 1}]\nevents: [{at: 1, config: {}}]")), ["c"]);
    for text in [
        "JobID|Submit|Elapsed|NCPUS\n1|2025-03-01T08:00:00|00:10:00|1",
        "1 0 0 100 4 -1 -1 4 200 -1 1 1 1 -1 1 -1 -1 -1",
        "jobs: [{runtime: 1}]",
    ] {
        let mut workload = read(text);
        assert_eq!(node(&workload), ["c"], "{text}");
        configure(&mut workload, "queues: [{name: default}]");
        assert_eq!(node(&workload), ["c"], "{text}");
        let own = "partitions: [{name: gpu}]\nqueues: [{name: default, default_partition: gpu}]";
        configure(&mut workload, own);
        assert_eq!(node(&workload), ["g"], "{text}");
    }
}

#[test]
fn slurms_json_and_yaml_are_refused_with_what_to_give() {
    for text in [
        r#"{"meta": {"plugin": {"type": "openapi/dbv0.0.37"}}, "errors": [], "jobs": []}"#,
        r#"{"jobs": [{"account": "bio", "association": {"user": "ann"}, "job_id": 7, "tres": {"#,
        "jobs:\n- account: bio\n  job_id: 7\n  time:\n    submission: 1700000000",
    ] {
        let error = read(&["cpu=1"], text).unwrap_err();
        assert!(error.contains("--json") && error.contains("sacct --parsable2"), "{error}");
    }
    assert!(read(&["cpu=1"], "jobs: [{tags: {meta: a, slurm: b}}]").is_ok());
    assert!(read(&["cpu=1"], "jobs: [{job_id: 7}]").unwrap_err().contains("unknown key"));
}

#[test]
fn the_summary_says_what_kept_jobs_from_starting() {
    let reasons = |text: &str| {
        let stuck = run(&read(&["cpu=4"], text).unwrap()).0.never_started.into_iter();
        json!(Vec::from_iter(stuck.map(|it| (it.jobs, it.first_job, it.reason.code))))
    };
    let jobs = "jobs:
      - {name: next, after: [vast-0]}
      - {name: vast, repeat: 2, resources: {cpu: 8}}
      - {name: picky, selector: {rack: r1}}";
    let expected = json!([
        [1, "picky", "no_matching_node"],
        [2, "vast-0", "no_node_large_enough"],
        [1, "next", "dependency"]
    ]);
    assert_eq!(reasons(jobs), expected);
    let cancel = "events: [{at: 5, cancel: picky}]";
    assert_eq!(reasons(&format!("{jobs}\n{cancel}")), expected);
    // Once some job has run, one that was cancelled needs no excuse.
    let with_runner = reasons(&format!("{jobs}\n      - {{at: 9, runtime: 1}}\n{cancel}"));
    assert_eq!(with_runner, json!([expected[1], expected[2]]));
}

#[test]
fn a_parent_has_the_figures_of_all_under_it_and_a_queue_those_of_its_lost_jobs() {
    let scenario = "\
config:
  queues:
    - {name: lab, guaranteed: {cpu: 2}, queues: [{name: a, max: {cpu: 1}}, {name: b}]}
    - {name: lab-old}
jobs:
  - {queue: lab.a, repeat: 2, runtime: 10}
  - {queue: lab.a, resources: {cpu: 2}}
  - {queue: lab.b, resources: {cpu: 9}}
  - {queue: lab-old, runtime: 20, time_limit: 5}";
    let workload = read(&["cpu=4"], scenario).unwrap();
    for (figure, [a, b, old]) in
        [("/rejected_jobs", [1, 0, 0]), ("/never_started_jobs", [0, 1, 0]), ("/failed", [0, 0, 1])]
    {
        assert_eq!(by_queue(&workload, figure), json!({"lab.a": a, "lab.b": b, "lab-old": old}));
    }
    let (summary, timeline) = run(&workload);
    let [lab] = summary.parents.as_slice() else { panic!("{:?}", summary.parents) };
    let figures = &lab.figures;
    assert_eq!((&*lab.name, figures.jobs, figures.unsuccessful()), ("lab", 3, 2));
    assert_eq!(figures.wait.as_ref().map(|wait| wait.mean), Some(5.0));
    assert_eq!(figures.below_guarantee, summary.overall.below_guarantee);
    assert_eq!(timeline.queues["lab"].guaranteed.get("cpu"), Some(2000));
}
