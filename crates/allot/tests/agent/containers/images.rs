//! Pulling and removing images, against a real containerd and a registry that the test plays.

use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, SystemTime};

use allot_model::AttemptId;
use allot_model::protocol::{Exit, Interruption, Start};
use serde_json::json;

use super::contained;
use crate::harness::containerd::{ContainerNode, Containerd};
use crate::harness::registry::Registry;
use crate::harness::{Node, wait_for};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// An image whose variable `FROM` is `content`.
fn publish(registry: &Registry, tag: &str, content: &str) -> String {
    registry.publish(tag, json!({"Env": [format!("FROM={content}")]}))
}

fn task_in(node: &mut Node, image: &str) -> Start {
    Start { image: Some(image.into()), ..contained(node, "echo $FROM") }
}

fn output_in(node: &mut Node, image: &str) -> String {
    let task = task_in(node, image);
    node.output_of(task)
}

fn first_words_of(node: &mut Node, attempt: AttemptId) -> String {
    let chunks = node.server.page(attempt, 0).chunks;
    String::from_utf8(chunks.into_iter().flat_map(|chunk| chunk.data).collect()).unwrap()
}

fn has(containerd: &Containerd, image: &str) -> bool {
    containerd.ctr(&["images", "list", "--quiet"]).lines().any(|name| name == image)
}

/// Makes it seem that much longer since each image was last used.
fn age_images(node: &Node, by: Duration) {
    for record in fs::read_dir(node.path("home/nodes/n1/images/pulled")).unwrap().flatten() {
        let used: SystemTime = record.metadata().unwrap().modified().unwrap();
        File::open(record.path()).unwrap().set_modified(used - by).unwrap();
    }
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn credentials_are_read_at_each_pull_and_written_nowhere() {
    let flags = ["--slots", "1", "--registry-auth", "config.json"];
    let ContainerNode { node, .. } = &mut ContainerNode::with(&flags);
    let registry = Registry::start();
    let image = publish(&registry, "1", "private");
    registry.require("YW5uOmh1bnRlcjI=");
    let log_in = |node: &Node, key: &str, password: &str| {
        let file = json!({"auths": {key: {"username": "ann", "password": password}}});
        fs::write(node.path("config.json"), file.to_string()).unwrap();
    };

    let task = task_in(node, &image);
    let exit = node.run(task).exit;
    let names_the_file = |cause: &str| cause.contains("--registry-auth") && cause.contains(".json");
    assert!(matches!(&exit, Exit::NodeFault(cause) if names_the_file(cause)), "{exit:?}");
    for (key, password) in [("elsewhere.example", "hunter2"), (&registry.address, "wrong")] {
        log_in(node, key, password);
        let task = task_in(node, &image);
        assert!(node.fault_of(task).starts_with("cannot pull the image"));
    }
    log_in(node, &registry.address, "hunter2");
    let task = contained(node, "echo $FROM; cat /proc/self/environ");
    assert!(node.output_of(Start { image: Some(image), ..task }).starts_with("private\n"));

    let mut search = Command::new("grep");
    search.args(["-rlE", "hunter2|YW5uOmh1bnRlcjI"]).current_dir(&node.folder);
    assert_eq!(String::from_utf8(search.output().unwrap().stdout).unwrap(), "config.json\n");
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn tasks_wait_out_a_busy_registry_together_and_pull_once() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "4"]);
    let registry = Registry::start();
    let image = publish(&registry, "1", "at last");
    registry.refuse_with(Some("429 Too Many Requests"));
    let [puller, others @ ..] = [(); 3].map(|()| {
        let task = task_in(node, &image);
        let attempt = node.server.start(task);
        let said = first_words_of(node, attempt);
        assert!(said.starts_with("allot: trying again in ") && said.contains("429"), "{said}");
        attempt
    });

    let task = Start { time_limit: "1s".parse().ok(), ..task_in(node, &image) };
    assert_eq!(node.run(task).interruption, Some(Interruption::TimedOut));
    node.stop(puller, "1h");
    assert_eq!(node.server.end_of(puller).interruption, Some(Interruption::Stopped));

    registry.refuse_with(None);
    for attempt in others {
        assert_eq!(node.server.end_of(attempt).exit, Exit::Code(0));
        assert!(node.server.output(attempt).ends_with("\nat last\n"));
    }
    assert_eq!(registry.pulls(), ["1"]);
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn when_patience_ends_all_that_waited_fail_and_a_later_task_tries_anew() {
    let flags = ["--slots", "2", "--pull-patience", "5s"];
    let ContainerNode { node, .. } = &mut ContainerNode::with(&flags);
    let registry = Registry::start();
    let image = publish(&registry, "1", "back");
    registry.refuse_with(Some("503 Service Unavailable"));
    node.until("the slots are ready", |node| node.server.slots.ready == 2);
    let [first, second] = [(); 2].map(|()| {
        let task = task_in(node, &image);
        let attempt = node.server.start(task);
        assert!(first_words_of(node, attempt).contains("503"));
        attempt
    });

    let exit = node.server.end_of(first).exit;
    assert!(matches!(&exit, Exit::JobFault(cause) if cause.contains("503")), "{exit:?}");
    registry.refuse_with(None);
    assert_eq!(node.server.end_of(second).exit, exit);
    assert_eq!(output_in(node, &image), "back\n");
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_moved_tag_is_pulled_again_only_when_the_operator_asks() {
    for (flags, expected) in [
        (&[][..], "old\n"),
        (&["--image-refresh", "1h"], "old\n"),
        (&["--image-refresh", "0s"], "new\n"),
    ] {
        let ContainerNode { node, .. } =
            &mut ContainerNode::with(&[flags, &["--slots", "1"]].concat());
        let registry = Registry::start();
        let image = publish(&registry, "latest", "old");
        assert_eq!(output_in(node, &image), "old\n");
        publish(&registry, "latest", "new");
        assert_eq!(output_in(node, &image), expected);

        registry.refuse_with(Some("503 Service Unavailable"));
        let output = output_in(node, &image);
        assert!(output.ends_with(expected), "{output}");
        assert_eq!(output.starts_with("allot: the node's copy is used"), expected == "new\n");
    }
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn an_old_image_is_removed_unless_it_is_in_use_or_somebody_elses() {
    let flags = ["--slots", "2", "--image-retention", "7d", "--image-disk-limit", "100"];
    let ContainerNode { node, containerd } = &mut ContainerNode::with(&flags);
    let registry = Registry::start();
    let [loaded, tagged, busy, old, recent] =
        ["loaded", "tagged", "busy", "old", "recent"].map(|tag| publish(&registry, tag, tag));
    containerd.ctr(&["images", "pull", "--plain-http", &loaded]);
    for image in [&loaded, &tagged, &recent] {
        output_in(node, image);
    }
    containerd.ctr(&["images", "tag", &tagged, "localhost/mine:1"]);
    let task = contained(node, &format!("echo begun; {}", wait_for("go")));
    let attempt = node.server.start(Start { image: Some(busy.clone()), ..task });
    assert_eq!(first_words_of(node, attempt), "begun\n");
    // It is looked at after the others that are as old, since it was used after them.
    output_in(node, &old);
    age_images(node, 4 * DAY);
    output_in(node, &recent);
    age_images(node, 4 * DAY);

    node.until("the old image goes", |_| !has(containerd, &old));
    for image in [&loaded, &tagged, &busy, &recent] {
        assert!(has(containerd, image), "{image}");
    }
    assert_eq!(output_in(node, &old), "old\n");
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_full_disk_costs_the_images_that_were_not_just_used() {
    let flags = ["--slots", "1", "--image-disk-limit", "0"];
    let ContainerNode { node, containerd } = &mut ContainerNode::with(&flags);
    let registry = Registry::start();
    let [idle, fresh] = ["idle", "fresh"].map(|tag| publish(&registry, tag, tag));
    output_in(node, &idle);
    age_images(node, Duration::from_secs(600));
    output_in(node, &fresh);

    node.until("the idle image goes", |_| !has(containerd, &idle));
    assert_eq!(output_in(node, &fresh), "fresh\n");
    assert_eq!(registry.pulls(), ["idle", "fresh"]);
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_user_for_whom_the_image_has_no_home_gets_the_scratch_folder() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "1"]);
    let registry = Registry::start();
    let plain = publish(&registry, "plain", "plain");
    let homely = registry.publish("homely", json!({"Env": ["HOME=/opt"]}));
    let mut home_in = |image: &str, env: &[(&str, &str)]| {
        let env = env.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let task = contained(node, "echo $HOME");
        node.output_of(Start { image: Some(image.into()), user: "nobody".into(), env, ..task })
    };
    assert_eq!(home_in(&plain, &[]), "/scratch\n");
    assert_eq!(home_in(&homely, &[]), "/opt\n");
    assert_eq!(home_in(&plain, &[("HOME", "/work")]), "/work\n");
}
