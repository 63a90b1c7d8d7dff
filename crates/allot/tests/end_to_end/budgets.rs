//! Recent use, budgets and estimates, as the commands show them.

use allot_model::{JobState, ReasonCode, UserStatus};
use serde_json::Value;

use crate::harness::{Cluster, assert_has};

fn config(cpu_hours: u32) -> String {
    format!(
        "queues: [{{name: lab, budget: {{cpu_hours: {cpu_hours}, per: year}}, queues: [\
         {{name: vision, share_among_users: true, user_budget: {{gpu_hours: 40, per: week}}}}]}}]"
    )
}

#[test]
fn queues_and_usage_give_what_is_left_and_a_dry_run_says_what_a_new_budget_does() {
    let cluster = Cluster::with_cpus(1, &config(200));
    cluster.until(cluster.submit("--queue lab.vision", "true"), JobState::Succeeded);
    assert_has(&cluster.allot("queues"), "of 200 cpu hours this year");
    assert_has(&cluster.allot("queues --users"), "40.00 of 40 gpu hours this week");
    let users: Vec<UserStatus> = cluster.json("queues --users");
    assert!(users[0].recent_use["default"] > 0.0);

    assert_has(&cluster.allot("usage"), &format!("{} in lab.vision  week", users[0].user));
    let owners = |flags: &str| {
        let rows: Value = cluster.json(&format!("usage {flags}"));
        let budgets = rows[0]["budgets"].as_array().unwrap().iter();
        Vec::from_iter(budgets.map(|budget| budget["queue"].as_str().unwrap().to_owned())).join(" ")
    };
    assert_eq!(
        ["", "--by queue", "--by user"].map(owners),
        ["lab lab.vision", "lab", "lab.vision"]
    );

    cluster.write("new.yaml", &config(0));
    let expected = "queue lab: budget 200 cpu hours a year -> 0 cpu hours a year\n\
                    queue lab has spent its new budget already, until ";
    let shown = cluster.allot("config apply --dry-run new.yaml");
    assert!(shown.starts_with(expected) && shown.lines().count() == 2, "{shown}");
    cluster.allot("config apply new.yaml");
    cluster.until_blocked(cluster.submit("--queue lab.vision", "true"), ReasonCode::Budget);
}

#[test]
fn why_marks_an_estimate_as_one() {
    let cluster = Cluster::with_cpus(1, "");
    cluster.until(cluster.submit("", "true"), JobState::Succeeded);
    cluster.until_running(cluster.submit("", "sh hold never"), 1);
    let waiting = cluster.submit("", "true");
    assert_has(&cluster.allot(&format!("why {waiting}")), "(an estimate, and no promise)");
}
