//! The attempts that a tail of a job's output chooses from.

use allot_model::JobId;
use allot_store::AttemptRecord;
use serde_json::{Value, json};

use crate::place::Place;

/// An attempt of job 1 as format 1 left it, which is without the column `ended`.
fn row(task: u32, state: &str) -> String {
    let fate = if state == "running" { Value::Null } else { state.into() };
    let details = json!({"task": task, "attempt": 1, "node": "n", "gpus": [], "state": state,
        "started": 1});
    let record = json!({"details": details, "sequence": task + 1, "fate": fate, "failures": 0});
    let [unfinished, failed] =
        ["running", "failed"].map(|it| if it == state { "1" } else { "NULL" });
    format!("(1, {task}, 1, {}, '{record}', {unfinished}, {failed})", task + 1)
}

fn tasks(attempts: &[AttemptRecord]) -> Vec<u32> {
    attempts.iter().map(|attempt| attempt.details.task).collect()
}

#[tokio::test]
async fn early_attempts_of_a_long_job_are_found_and_old_rows_do_not_count_as_running() {
    let place = Place::new().await;
    let store = place.open().await.unwrap();
    let state = |task| match task {
        1 | 2 | 1500 => "running",
        3 => "failed",
        _ => "succeeded",
    };
    let rows = Vec::from_iter((0..2000).map(|task| row(task, state(task)))).join(",");
    let columns = "job, task, attempt, sequence, record, unfinished, failed";
    place.execute(&format!("INSERT INTO attempts ({columns}) VALUES {rows}")).await;
    place.execute("UPDATE attempts SET ended = 5 WHERE task = 1200").await;

    let latest = store.latest(JobId(1), None, 0, 2).await.unwrap();
    assert_eq!(tasks(&latest.failed), [3]);
    assert_eq!(tasks(&latest.running), [1, 2]);
    assert_eq!(tasks(&latest.ended), [1200, 1999]);
    assert_eq!((latest.is_partial, latest.last), (true, 2000));

    let later = store.latest(JobId(1), None, 1400, 2).await.unwrap();
    assert_eq!((tasks(&later.running), later.is_partial), (vec![1500], false));
    let first = store.latest(JobId(1), Some(0), 0, 2).await.unwrap();
    assert_eq!((tasks(&first.ended), first.is_partial), (vec![0], false));
}
