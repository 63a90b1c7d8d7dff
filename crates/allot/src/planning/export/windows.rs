//! Turns the cluster's windows into a scenario's.

use std::collections::BTreeSet;

use allot_model::{Config, MAX_WINDOWS, Name, Time, Window};
use serde_json::json;

use super::line;

/// Leaves room for a number within the longest name.
const MAX_STEM_BYTES: usize = 200;

/// Leaves out the queues that have been removed since, as a scenario with them would be refused.
pub(super) fn within(config: &Config, mut window: Window) -> Window {
    window.queues.retain(|path| config.provides_for(path));
    window
}

/// A line for each of `windows`, which are earliest first, that had not ended at `start`.
///
/// A scenario may name only its own `nodes`, and may use a window's name only once.
pub(super) fn lines(windows: Vec<Window>, start: Time, nodes: &BTreeSet<&Name>) -> Vec<String> {
    let (mut taken, mut lines) = (BTreeSet::new(), Vec::new());
    for mut window in windows.into_iter().filter(|window| window.until > start) {
        window.nodes.retain(|node| nodes.contains(node));
        if window.nodes.is_empty() && window.selector.is_empty() || lines.len() == MAX_WINDOWS {
            continue;
        }
        let (mut name, mut number) = (window.name.to_string(), 1);
        while !taken.insert(name.clone()) {
            number += 1;
            let stem = &window.name[..window.name.floor_char_boundary(MAX_STEM_BYTES)];
            name = format!("{stem}.{number}");
        }
        let created = window.created.take().filter(|created| *created > start);
        let mut keys = json!(window);
        if let Some(created) = created {
            keys["created"] = json!(created - start);
        }
        keys["name"] = json!(name);
        keys["from"] = json!(window.from.max(start) - start);
        keys["until"] = json!(window.until - start);
        lines.push(line(keys));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_is_gone_is_left_out() {
        let window = json!({"name": "w", "from": 1, "until": 5, "queues": ["default", "gone"]});
        let window = within(&Config::default(), serde_json::from_value(window).unwrap());
        assert_eq!(window.queues, ["default"]);
    }

    #[test]
    fn they_are_cut_to_the_scenarios_time_and_nodes_and_each_gets_a_name_of_its_own() {
        let windows = json!([
            {"name": "w", "nodes": ["n"], "from": 1, "until": 5},
            {"name": "w", "nodes": ["n", "gone"], "created": 7, "from": 8, "until": 12},
            {"name": "x", "nodes": ["gone"], "from": 11, "until": 12},
            {"name": "w", "nodes": ["n"], "created": 11, "from": 13, "until": 14, "queues": ["a"]},
        ]);
        let (start, node) = (Time::from_milliseconds(10_000), Name::from("n"));
        let expected = [
            r#"{"from":"0s","name":"w","nodes":["n"],"until":"2s"}"#,
            r#"{"created":"1s","from":"3s","name":"w.2","nodes":["n"],"queues":["a"],"until":"4s"}"#,
        ];
        assert_eq!(
            lines(serde_json::from_value(windows).unwrap(), start, &[&node].into()),
            expected
        );
    }
}
