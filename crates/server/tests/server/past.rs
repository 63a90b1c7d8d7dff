//! Recent use and budgets.

use allot_model::protocol::Hello;
use allot_model::{Allowance, QueueStatus, ReasonCode, Span, UserStatus};
use serde_json::{Value, json};

use crate::agent::{Agent, hello};
use crate::cluster::{Client, Cluster, eventually};
use crate::monitoring::until_metric;
use crate::restarts::{count, execute};

/// A task with all these spends an hour in a second.
const CPUS: u32 = 3600;

fn whole_node(queue: &str) -> Value {
    json!({"queue": queue, "resources": {"cpu": CPUS}})
}

async fn queue(client: &Client, name: &str) -> QueueStatus {
    let queues: Vec<QueueStatus> = client.list("/queues").await;
    queues.into_iter().find(|queue| *queue.name == *name).unwrap()
}

async fn hours(client: &Client, name: &str) -> Allowance {
    queue(client, name).await.budget.unwrap().cpu_hours.unwrap()
}

/// Waits until the store knows that nothing runs.
async fn until_stored(cluster: &Cluster) {
    let with_share = r#"past WHERE record LIKE '%"share":1%'"#;
    eventually(async || (count(cluster, with_share).await == 0).then_some(())).await;
}

#[tokio::test]
async fn recent_use_outlives_its_server_and_still_breaks_a_tie() {
    let queues = json!([{"name": "a", "share_among_users": true}, {"name": "b"}]);
    let config = json!({"scheduling": {"usage_half_life": "1h"}, "queues": queues});
    let mut cluster = Cluster::with_config(config).await;
    let mut agent = Agent::join(&cluster, hello("n1", CPUS)).await;
    cluster.submit(whole_node("a")).await;
    let attempt = agent.started().await.attempt;
    eventually(async || (queue(&cluster, "a").await.recent_use > 1e-5).then_some(())).await;
    // It ends within a second of its start, so nothing but the passing of time gets that stored.
    agent.exit(attempt, 0).await;
    until_stored(&cluster).await;
    let before = queue(&cluster, "a").await.recent_use;

    cluster.replace_server().await;
    let users: Vec<UserStatus> = cluster.list("/queues/users").await;
    for after in [queue(&cluster, "a").await.recent_use, users[0].recent_use["default"]] {
        assert!(before * 0.9 < after && after <= before, "{before} became {after}");
    }
    let jobs = cluster.try_submit(json!([whole_node("a"), whole_node("b")])).await.unwrap();
    assert_eq!(Agent::join(&cluster, hello("n1", CPUS)).await.started().await.attempt.job, jobs[1]);
}

#[tokio::test]
async fn a_place_that_rests_on_learnt_run_times_outlives_its_server() {
    let config = json!({"queues": [{"name": "default", "order": "short"}]});
    let mut cluster = Cluster::with_config(config).await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    cluster.submit(json!({"time_limit": "2m"})).await;
    let running = agent.started().await.attempt;
    // Nothing has been learnt yet, so each is expected to need all its time.
    cluster.submit(json!({"time_limit": "1m"})).await;
    cluster.submit(json!({"time_limit": "30s"})).await;
    agent.exit(running, 0).await;
    let running = agent.started().await.attempt;
    let learnt = cluster.try_submit(json!([{"time_limit": "1h"}])).await.unwrap()[0];

    cluster.replace_server().await;
    let mut agent = Agent::join(&cluster, Hello { running: vec![running], ..hello("n1", 1) }).await;
    agent.exit(running, 0).await;
    assert_eq!(agent.started().await.attempt.job, learnt);
}

#[tokio::test]
async fn a_spent_budget_outlives_its_server_and_counts_what_ran_meanwhile_once() {
    let budget = json!({"cpu_hours": 0.05, "per": "year"});
    let queues = json!([{"name": "a", "budget": budget, "user_budget": budget}]);
    let mut cluster = Cluster::with_config(json!({"queues": queues})).await;
    let mut agent = Agent::join(&cluster, hello("n1", CPUS)).await;
    let first = cluster.submit(whole_node("a")).await;
    let attempt = agent.started().await.attempt;
    eventually(async || (hours(&cluster, "a").await.left == 0.0).then_some(())).await;

    cluster.replace_server().await;
    let back = Hello { running: vec![attempt], ..hello("n1", CPUS) };
    Agent::join(&cluster, back).await.exit(attempt, 0).await;
    until_stored(&cluster).await;
    cluster.replace_server().await;
    let ended = cluster.job(first).await.attempts.remove(0);
    let ran = ended.ended.unwrap() - ended.started;
    let users: Vec<UserStatus> = cluster.list("/queues/users").await;
    for hours in [hours(&cluster, "a").await, users[0].budget.as_ref().unwrap().cpu_hours.unwrap()]
    {
        assert_eq!(Span::from_milliseconds((hours.spent * 1000.0).round() as u64), ran);
    }

    let second = cluster.submit(whole_node("a")).await;
    assert!(Agent::join(&cluster, hello("n1", CPUS)).await.is_idle().await);
    assert_eq!(cluster.job(second).await.summary.reason, Some(ReasonCode::Budget));
    let worded = cluster.of_first_release().job(second).await.summary.reason;
    assert_eq!(worded, Some(ReasonCode::QueueMax));
    until_metric(&cluster, r#"allot_queue_budget_left_seconds{queue="a",resource="cpu"} 0"#).await;
}

#[tokio::test]
async fn the_metrics_name_users_only_to_the_bearer_of_a_token() {
    let budget = json!({"cpu_hours": 100, "per": "year"});
    let cluster = Cluster::with_config(json!({"root": {"user_budget": budget}})).await;
    let ada = cluster.user("ada").await;
    ada.submit(json!({})).await;
    Agent::join(&cluster, hello("n1", 1)).await.run_one().await;
    let scrape = async |token: &str| {
        let request = cluster.http.get(format!("{}/metrics", cluster.url)).bearer_auth(token);
        request.send().await.unwrap().text().await.unwrap()
    };
    let line = r#"allot_user_budget_seconds{queue="root",resource="cpu",user="ada"} 360000"#;
    assert!(scrape(&ada.token).await.contains(line));
    let public = scrape("allot_guess").await;
    assert!(public.contains("allot_queue_recent_use") && !public.contains("\"ada\""), "{public}");
}

#[tokio::test]
async fn an_unreadable_entry_is_set_aside_and_a_very_old_one_is_deleted() {
    let mut cluster = Cluster::start().await;
    cluster.stop().await;
    execute(&cluster, "INSERT INTO past VALUES ('spent a ', 0, 'rubbish')").await;
    let old = r#"INSERT INTO past VALUES ('recent default b ', 0, '{"queue": "b", "time": 0,
        "figures": {"recent": {"partition": "default", "mean": 0.5, "share": 0}}}')"#;
    execute(&cluster, old).await;
    cluster.restart_with(|options| options.retention = Span::from_milliseconds(1)).await;
    let attention = cluster.attention().await;
    assert!(
        attention[0].starts_with("set aside the record of past use `spent a`"),
        "{attention:?}"
    );
    eventually(async || (count(&cluster, "past").await == 0).then_some(())).await;
    assert_eq!(count(&cluster, "set_aside").await, 1);
}
