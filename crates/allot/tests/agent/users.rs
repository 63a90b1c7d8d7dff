//! Whose rights a task has.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use allot_model::protocol::Start;

use crate::harness::{Node, nobody};

#[test]
fn a_user_whom_the_node_cannot_become_is_the_jobs_fault() {
    let mut node = Node::with(&[]);
    let task = Start { user: "no-such-user".into(), ..node.task("") };
    assert!(node.fault_of(task).starts_with("cannot run as `no-such-user`"));
}

#[test]
#[ignore = "needs root; .ci/agent runs it"]
fn a_root_agent_runs_a_task_as_its_submitter_and_never_as_root_unasked() {
    let mut node = Node::unlaunched(&[]);
    node.launch();
    node.server.welcome();
    let script =
        "id -un > /dev/stdout; id -G; touch $ALLOT_SCRATCH/own; ! ls home/nodes 2>/dev/null";
    let task = Start { user: "nobody".into(), ..node.task(script) };
    assert_eq!(node.output_of(task), format!("nobody\n{}\n", nobody().gid));

    let task = node.task("");
    assert!(node.fault_of(task).contains("--allow-root"));
}

#[test]
#[ignore = "needs root; .ci/agent runs it"]
fn the_folder_and_the_output_file_are_opened_with_the_users_rights() {
    let mut node = Node::with(&[]);
    fs::create_dir(node.path("private")).unwrap();
    fs::set_permissions(node.path("private"), Permissions::from_mode(0o770)).unwrap();
    let private = node.path("private").to_str().map(String::from);
    let mut task = || Start { user: "nobody".into(), ..node.task("echo text") };
    let (entering, writing, allowed) = (task(), task(), task());

    assert!(node.fault_of(Start { workdir: private, ..entering }).contains("Permission denied"));
    let output = Some("private/out".into());
    assert!(node.fault_of(Start { output, ..writing }).contains("Permission denied"));
    node.output_of(Start { output: Some("out".into()), ..allowed });
    assert_eq!(fs::metadata(node.path("out")).unwrap().uid(), nobody().uid.as_raw());
}

#[test]
#[ignore = "needs root; .ci/agent runs it"]
fn an_agent_that_is_not_root_runs_only_its_own_users_work_and_says_once_what_it_cannot_enforce() {
    let mut node = Node::unlaunched(&[]);
    node.launch_as(&nobody());
    node.server.welcome();

    let foreign = Start { user: "daemon".into(), ..node.task("") };
    assert!(node.fault_of(foreign).contains("--run-as"));
    let script = "cd $ALLOT_SCRATCH; mkdir -p a/b; chmod 0 a; setsid sleep 600 & id -un";
    let own = Start { user: "nobody".into(), ..node.task(script) };
    assert_eq!(node.output_of(own), "nobody\n");
    assert_eq!(node.scratch_folders(), 0);
    assert_eq!(node.read("agent.log").matches("limits are not enforced").count(), 1);
}

#[test]
#[ignore = "needs root; .ci/agent runs it"]
fn the_operator_may_have_everybody_run_as_one_user() {
    let mut node = Node::unlaunched(&["--run-as", "nobody"]);
    node.launch_as(&nobody());
    node.server.welcome();
    let task = Start { user: "alice".into(), ..node.task("id -un") };
    assert_eq!(node.output_of(task), "nobody\n");
}

#[test]
#[ignore = "needs root; .ci/agent runs it"]
fn no_hint_shows_a_user_what_is_in_a_place_that_is_closed_to_them() {
    let mut node = Node::with(&[]);
    let prepare =
        node.task("mkdir -m 700 closed; touch closed/secret; ln -s closed/secret shortcut");
    node.output_of(prepare);
    let task = Start { user: "nobody".into(), command: vec!["shortcut".into()], ..node.task("") };
    assert_eq!(node.fault_of(task), "command not found: shortcut");
}
