//! Finds what releases left in the fixtures, and compares it with what today's code gives.
//!
//! The agent's own tests use this file too, for the messages that are private to that crate.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The keys of these objects are users' data, so one more of them is a change and not a new field.
const MAPS: [&str; 11] = [
    "env",
    "environment",
    "guaranteed",
    "labels",
    "max",
    "prefer",
    "resources",
    "selector",
    "tags",
    "used",
    "variables",
];

/// The file or folder `name` of each release.
pub(super) fn of_each_release(name: &str) -> Vec<PathBuf> {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../allot/tests/fixtures");
    let folders = fs::read_dir(fixtures).unwrap().map(|entry| entry.unwrap().path());
    let releases = folders.filter(|folder| folder.is_dir() && !folder.ends_with("recorder"));
    let paths: Vec<_> = releases.map(|release| release.join(name)).collect();
    assert!(!paths.is_empty(), "no release has been recorded");
    paths
}

pub(super) fn lines(path: &Path) -> Vec<String> {
    let lines: Vec<_> = fs::read_to_string(path).unwrap().lines().map(String::from).collect();
    assert!(!lines.is_empty(), "{} is empty", path.display());
    lines
}

/// Each recorded message must be read as a `T`, and written again with every value that it had.
pub(super) fn assert_messages_survive<T: DeserializeOwned + Serialize>(name: &str) {
    for path in of_each_release(name) {
        for line in lines(&path) {
            let read: T = serde_json::from_str(&line)
                .unwrap_or_else(|error| panic!("cannot read {line}: {error}"));
            let written = serde_json::to_value(read).unwrap();
            let changes = changes("", &serde_json::from_str(&line).unwrap(), &written);
            assert!(changes.is_empty(), "{line} has changed: {changes:#?}");
        }
    }
}

/// Where `now` lacks a value that `then` has, or gives another. New fields are no change.
pub(super) fn changes(path: &str, then: &Value, now: &Value) -> Vec<String> {
    let is_map = path.rsplit('.').next().is_some_and(|key| MAPS.contains(&key));
    match (then, now) {
        (Value::Object(then), Value::Object(now)) if !is_map || then.len() == now.len() => {
            let compare = |(key, value): (&String, &Value)| match now.get(key) {
                Some(now) => changes(&format!("{path}.{key}"), value, now),
                None => vec![format!("{path}.{key} was {value} and is gone")],
            };
            then.iter().flat_map(compare).collect()
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            let compare = |(index, (then, now))| changes(&format!("{path}[{index}]"), then, now);
            then.iter().zip(now).enumerate().flat_map(compare).collect()
        }
        // The recorder's jq writes 1.0 as 1.
        (Value::Number(then), Value::Number(now)) if then.as_f64() == now.as_f64() => Vec::new(),
        _ if then == now => Vec::new(),
        _ => vec![format!("{path} was {then} and is {now}")],
    }
}

#[test]
fn only_a_new_field_is_no_change() {
    use serde_json::json;

    let then = json!({"id": 1, "ended": null, "tasks": [{"node": "a"}], "labels": {}});
    let count = |key: &str, value: Option<Value>| {
        let mut now = then.as_object().unwrap().clone();
        now.remove(key);
        now.extend(value.map(|value| (key.to_owned(), value)));
        changes("", &then, &now.into()).len()
    };
    assert_eq!(count("tasks", Some(json!([{"node": "a", "new": true}]))), 0);
    assert_eq!(count("tasks", Some(json!([{"node": "b"}]))), 1);
    assert_eq!(count("tasks", Some(json!([{"node": "a"}, {"node": "a"}]))), 1);
    assert_eq!(count("labels", Some(json!({"rack": "r1"}))), 1);
    assert_eq!(count("id", Some(json!("1"))), 1);
    assert_eq!(count("ended", None), 1);
}
