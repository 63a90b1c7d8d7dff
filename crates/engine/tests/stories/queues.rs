//! Placement rules, queues on demand, limits for users and groups, and trying a configuration.

use allot_engine::{Input, Outcome, Rejection, Running, Steps, Submission};
use allot_model::{AttemptId, JobId, JobSpec, ReasonCode, Span};
use serde_json::{Value, from_value, json};

use crate::cluster::{Cluster, NOTHING};

fn cluster(config: Value) -> Cluster {
    Cluster::new(config, 1, json!({"cpu": 8}))
}

fn queue_names(cluster: &Cluster) -> Vec<String> {
    cluster.engine.queues(cluster.now).iter().map(|queue| queue.name.to_string()).collect()
}

/// The leaf that takes a job, or why none does.
fn destination(config: &Value, job: Value) -> Result<String, String> {
    let mut cluster = cluster(config.clone());
    cluster.offer("job", job).map_err(|rejection| rejection.to_string())?;
    cluster.settle();
    let busy = cluster
        .engine
        .queues(cluster.now)
        .into_iter()
        .rfind(|queue| queue.used.get("cpu") > Some(0));
    Ok(busy.unwrap().name.to_string())
}

fn running(cluster: &Cluster, name: &str) -> u32 {
    cluster.engine.task_counts(cluster.id(name)).unwrap().running
}

#[test]
fn the_first_rule_that_gives_an_open_leaf_decides() {
    let config = json!({
        "placement_rules": [
            {"reject": true, "only": ["group:suspended"]},
            {"queue": "$requested"},
            {"queue": "teams.$group"},
            {"queue": "projects.$tag(project)", "create": true},
            {"queue": "users.$user", "create": true, "except": ["/ci-.*/"]},
        ],
        "queues": [
            {"name": "teams", "queues": [{"name": "vision"}, {"name": "speech", "submitters": ["bo"]}]},
            {"name": "projects", "template": {}},
            {"name": "users", "template": {}},
        ],
    });
    let to = |job| destination(&config, job);
    assert_eq!(to(json!({"queue": "root.teams.vision"})).unwrap(), "teams.vision");
    assert_eq!(to(json!({"in": ["staff", "speech", "vision"]})).unwrap(), "teams.vision");
    assert_eq!(to(json!({"user": "bo", "in": ["speech", "vision"]})).unwrap(), "teams.speech");
    assert_eq!(to(json!({"tags": {"project": "moon"}})).unwrap(), "projects.moon");
    assert_eq!(to(json!({"user": "a.b", "queue": "nowhere"})).unwrap(), "users.a_dot_b");
    let suspended = to(json!({"in": ["suspended"], "queue": "teams.vision"})).unwrap_err();
    assert!(suspended.contains("a placement rule rejects"), "{suspended}");
    let misspelt = to(json!({"user": "ci-7", "queue": "teams.visoin"})).unwrap_err();
    assert!(misspelt.contains("`teams.vision`"), "{misspelt}");
}

#[test]
fn a_rule_may_refuse_what_the_next_would_have_taken() {
    let to = |reject_if: &[&str], queue: &str| {
        let config = json!({
            "placement_rules": [{"queue": "$requested", "reject_if": reject_if}, {"queue": "rest"}],
            "queues": [
                {"name": "rest"},
                {"name": "lab", "template": {}},
                {"name": "shut", "submitters": []},
            ],
        });
        destination(&config, json!({"queue": queue}))
    };
    assert!(to(&["parent"], "lab").unwrap_err().contains("jobs go to leaves"));
    assert!(to(&["closed"], "shut").unwrap_err().contains("not among the submitters"));
    assert_eq!(to(&["parent"], "shut").unwrap(), "rest");
    assert_eq!(to(&["closed"], "lab").unwrap(), "rest");
    assert_eq!(to(&["parent", "closed"], "unknown").unwrap(), "rest");
}

#[test]
fn a_rule_creates_only_where_it_may_and_passes_over_the_names_that_it_lists() {
    let config = json!({
        "placement_rules": [
            {"queue": "$requested", "create": true, "create_under": {"root": 1, "lab": 2},
             "unless_requested": ["any"]},
            {"queue": "rest"},
        ],
        "queues": [{"name": "rest"}, {"name": "lab", "queues": [{"name": "bio", "template": {}}]}],
    });
    let to = |queue: &str| destination(&config, json!({"queue": queue})).unwrap();
    assert_eq!(["a", "lab.a.b", "root.any"].map(to), ["a", "lab.a.b", "any"]);
    assert_eq!(["a.b", "lab.a.b.c", "lab.bio.a", "any"].map(to), ["rest"; 4]);
}

#[test]
fn a_queue_on_demand_has_its_template_and_goes_with_its_last_job() {
    let config = |cpu: u32| {
        json!({
            "placement_rules": [{"queue": "users.$user", "create": true}],
            "queues": [{"name": "users", "template": {"max": {"cpu": cpu}}}],
        })
    };
    let mut cluster = cluster(config(2));
    cluster.submit("a", json!({"user": "ann", "tasks": 3}));
    cluster.submit("b", json!({"user": "bo"}));
    assert_eq!(queue_names(&cluster), ["users", "users.ann", "users.bo"]);
    assert_eq!((running(&cluster, "a"), cluster.code("a")), (2, ReasonCode::QueueMax));
    cluster.configure(config(3));
    assert_eq!(running(&cluster, "a"), 3);
    cluster.end("b", 0, Outcome::Succeeded);
    assert_eq!(queue_names(&cluster), ["users", "users.ann"]);
    cluster.submit("again", json!({"user": "bo", "tasks": 4}));
    assert_eq!(running(&cluster, "again"), 3);
}

#[test]
fn queues_on_demand_share_alike_and_take_their_guarantee_back() {
    let config = json!({
        "scheduling": {"preemption_delay": "1s"},
        "placement_rules": [{"queue": "$user", "create": true}],
        "root": {"template": {"guaranteed": {"cpu": 2}}},
    });
    let mut cluster = cluster(config);
    cluster.submit("early", json!({"user": "ann", "tasks": 8}));
    cluster.submit("late", json!({"user": "bo", "tasks": 8}));
    cluster.events();
    cluster.wait("2s");
    let events = cluster.events();
    assert_eq!(events.iter().filter(|line| line.starts_with("evicting early")).count(), 2);
}

#[test]
fn a_named_user_has_their_own_limit_and_a_group_shares_one() {
    let limits = json!({"ann": {"max": {"cpu": 3}}, "group:interns": {"max": {"cpu": 1}}});
    let queue = json!({"name": "default", "user_max": {"cpu": 2}, "limits": limits});
    let mut cluster = cluster(json!({"queues": [queue]}));
    cluster.submit("ann", json!({"user": "ann", "tasks": 5}));
    cluster.submit("bo", json!({"user": "bo", "tasks": 5}));
    cluster.submit("cy", json!({"user": "cy", "in": ["interns"]}));
    cluster.submit("di", json!({"user": "di", "in": ["interns"]}));
    assert_eq!(["ann", "bo", "cy", "di"].map(|name| running(&cluster, name)), [3, 2, 1, 0]);
    assert!(cluster.why("di").reasons[0].message.contains("interns"));
    cluster.end("cy", 0, Outcome::Succeeded);
    assert_eq!(running(&cluster, "di"), 1);
}

#[test]
fn running_jobs_are_counted_for_each_user_and_an_application_is_one() {
    let mut cluster = cluster(json!({"root": {"user_max_running_jobs": 1}}));
    cluster.submit("driver", json!({"user": "ann", "application": "etl"}));
    cluster.submit("other", json!({"user": "ann"}));
    cluster.submit("executor", json!({"user": "ann", "application": "etl"}));
    cluster.submit("bo", json!({"user": "bo"}));
    let started = ["started driver/0 n0", "started executor/0 n0", "started bo/0 n0"];
    assert_eq!(cluster.events(), started);
    assert_eq!(cluster.code("other"), ReasonCode::MaxRunningJobs);
    cluster.end("driver", 0, Outcome::Succeeded);
    assert_eq!(running(&cluster, "other"), 0);
    cluster.end("executor", 0, Outcome::Succeeded);
    assert_eq!(running(&cluster, "other"), 1);
}

#[test]
fn a_queue_gives_a_time_limit_and_caps_it() {
    let queues = json!([{"name": "short", "default_time_limit": "10m"}, {"name": "long"}]);
    let cluster = cluster(json!({"root": {"max_time_limit": "2h"}, "queues": queues}));
    let limit_of = |job| {
        let spec: JobSpec = from_value(job).unwrap();
        cluster.engine.check(Submission::new(JobId(0), "ann", &spec)).map(|terms| terms.time_limit)
    };
    let span = |text: &str| Ok(text.parse::<Span>().ok());
    assert_eq!(limit_of(json!({"queue": "short"})), span("10m"));
    assert_eq!(limit_of(json!({"queue": "short", "time_limit": "2h"})), span("2h"));
    assert_eq!(limit_of(json!({"queue": "long"})), span("2h"));
    let refusal = limit_of(json!({"queue": "long", "time_limit": "3h"})).unwrap_err();
    assert!(refusal.to_string().contains("2h"), "{refusal}");
}

#[test]
fn a_stopped_parent_takes_no_job_and_lets_its_waiting_ones_run() {
    let config = |stopped: bool| json!({"queues": [{"name": "old", "stopped": stopped, "queues": [{"name": "batch"}]}]});
    let mut cluster = cluster(config(false));
    let job = json!({"queue": "old.batch", "resources": {"cpu": 8}});
    cluster.submit("first", job.clone());
    cluster.submit("second", job.clone());
    cluster.configure(config(true));
    assert!(matches!(cluster.offer("third", job), Err(Rejection::Invalid(_))));
    cluster.end("first", 0, Outcome::Succeeded);
    assert_eq!(running(&cluster, "second"), 1);
}

#[test]
fn a_dry_run_of_a_configuration_foretells_what_applying_it_does() {
    let config = |a: Value, b: Value| json!({"queues": [a, b]});
    let mut cluster = cluster(config(json!({"name": "a"}), json!({"name": "b"})));
    cluster.submit("holder", json!({"queue": "a", "tasks": 8}));
    cluster.submit("wide", json!({"queue": "a", "resources": {"cpu": 7}}));
    cluster.submit("waiter", json!({"queue": "b", "tasks": 8}));
    cluster.events();
    let next = config(
        json!({"name": "a", "max": {"cpu": 6}}),
        json!({"name": "b", "guaranteed": {"cpu": 3}}),
    );
    let next = from_value(next).unwrap();
    let told = cluster.engine.clone().dry_run_config(cluster.now, &next).unwrap();
    cluster.settle();
    assert_eq!(cluster.events(), NOTHING);
    assert_eq!(told.queues.len(), 2);
    let starts: Vec<_> = told.starts.iter().map(|start| (start.job, start.tasks)).collect();
    assert_eq!(starts, [(cluster.id("waiter"), 3)]);
    let stranded: Vec<_> = told.stranded.iter().map(|stranded| stranded.job).collect();
    assert_eq!(stranded, [cluster.id("wide")]);

    cluster.tell(Input::Configure(&next));
    cluster.wait("1m");
    let mut evicted = cluster.events();
    evicted.retain(|line| line.starts_with("evicting"));
    evicted.sort();
    let foretold = told.evictions.iter().map(|victim| victim.task);
    let foretold = foretold.map(|task| format!("evicting holder/{task} n0 guarantee"));
    assert_eq!((evicted.len(), evicted), (3, foretold.collect()));
}

#[test]
fn a_job_whose_lost_attempt_is_adopted_counts_as_running_again() {
    let mut cluster = Cluster::new(json!({}), 1, json!({"cpu": 2}));
    cluster.submit("other", json!({}));
    cluster.submit("job", json!({"tasks": 2}));
    cluster.configure(json!({"queues": [{"name": "default", "max_running_jobs": 1}]}));
    cluster.end("job", 0, Outcome::Lost);
    cluster.node(json!({"name": "new", "resources": {"cpu": 1}}));
    assert_eq!(cluster.code("job"), ReasonCode::MaxRunningJobs);
    let attempt = AttemptId { job: cluster.id("job"), task: 0, attempt: 1 };
    let (node, gpus, started) = ("n0".into(), Default::default(), cluster.now);
    let running = Running {
        node,
        gpus,
        started,
        time_limit: None,
        on_trial: false,
        shield: None,
        won_for: None,
        stopping: None,
    };
    cluster.engine.handle(cluster.now, Input::Adopt { attempt, running }).unwrap();
    let decisions = cluster.engine.schedule(cluster.now, Steps::LIVE).decisions;
    assert_eq!(
        decisions.iter().flat_map(|it| it.started()).map(|it| &*it.node).collect::<Vec<_>>(),
        ["new"]
    );
}
