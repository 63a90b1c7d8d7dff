//! What the package's services rely on. `.ci/machine` tests those under systemd.

use std::os::unix::net::UnixDatagram;

use allot_model::{Backfill, Config, Fairness, Order};

use crate::harness::{Cluster, Process, User, assert_has, eventually, own_host};

fn serve(admin: &User, flags: &str) -> Process {
    let server = admin.start(&format!("server --listen {}:0 {flags}", own_host()));
    eventually(|| admin.attempt("queues"), |outcome| outcome.status == Some(0));
    server
}

fn first_queue(admin: &User) -> String {
    admin.json::<Config>("config show").queues[0].name.to_string()
}

#[test]
fn a_first_configuration_never_undoes_an_applied_one() {
    let (admin, flags) = (User::new(), "--first-config first.yaml");
    admin.write("first.yaml", "queues: [{name: first}]");
    admin.write("applied.yaml", "queues: [{name: applied}]");
    let server = serve(&admin, flags);
    assert_eq!(first_queue(&admin), "first");
    admin.allot("config apply applied.yaml");
    drop(server);

    // As when a backup is restored on a new machine.
    for file in ["home/token", "home/address"] {
        std::fs::remove_file(admin.path(file)).unwrap();
    }
    let server = serve(&admin, flags);
    assert_eq!(first_queue(&admin), "applied");
    drop(server);

    admin.write("first.yaml", "queues: [{a slip");
    let _server = serve(&admin, flags);
    assert_eq!(first_queue(&admin), "applied");
}

#[test]
fn a_first_configuration_leaves_a_cluster_that_has_run_under_the_defaults_alone() {
    let admin = User::new();
    admin.allot("config init first.yaml");
    let server = serve(&admin, "");
    admin.submit("", "true");
    drop(server);
    for file in ["home/token", "home/address"] {
        std::fs::remove_file(admin.path(file)).unwrap();
    }
    let _server = serve(&admin, "--first-config first.yaml");
    assert_eq!(admin.json::<Config>("config show"), Config::default());
}

#[test]
fn the_starting_file_is_valid_with_and_without_its_examples_and_replaces_no_file() {
    let admin = User::new();
    admin.allot("config init cluster.yaml");
    let text = admin.read("cluster.yaml");
    assert_eq!(admin.allot("config init"), text);
    let Config { scheduling, root, queues, .. } = admin.json("config check cluster.yaml");
    assert_eq!((scheduling.backfill, scheduling.fairness), (Backfill::Evictable, Fairness::Past));
    assert_eq!(
        (root.share_among_users, queues.len(), queues[0].order),
        (Some(true), 1, Order::Short)
    );

    let uncomment = |line: &str| match line.trim_start().strip_prefix('#') {
        Some(rest) if !rest.is_empty() && !rest.starts_with(' ') => line.replacen('#', "", 1),
        _ => line.to_owned(),
    };
    let edited = Vec::from_iter(text.lines().map(uncomment)).join("\n");
    admin.write("cluster.yaml", &edited);
    let checked = admin.attempt("config check cluster.yaml");
    assert_eq!(checked.stderr, "");
    assert_has(&checked.succeeded(), "is valid: 4 queues");

    admin.attempt("config init cluster.yaml").failed(1, "cluster.yaml exists");
    assert_eq!(admin.read("cluster.yaml"), edited);
    admin.attempt("config init no/folder.yaml").failed(1, "cannot create no/folder.yaml");
}

#[test]
fn a_server_tells_systemd_once_clients_can_find_it() {
    let admin = User::new();
    let systemd = UnixDatagram::bind(admin.path("notify")).unwrap();
    systemd.set_nonblocking(true).unwrap();
    let mut command = admin.command("server");
    command.env("NOTIFY_SOCKET", admin.path("notify"));
    let _server = Process::start(command.env("ALLOT_LISTEN", format!("{}:0", own_host())));
    let mut message = [0; 64];
    eventually(|| systemd.recv(&mut message), Result::is_ok).unwrap();
    assert!(message.starts_with(b"READY=1"));
    admin.allot("queues");
}

#[test]
fn join_finds_a_mistake_before_it_touches_the_machine() {
    let cluster = Cluster::new("");
    let users_token = cluster.allot("token create --user ada");
    let join = |rest: &str| User::new().attempt(&format!("join {} {rest}", cluster.address));
    join("allot_wrong").failed(1, "sudo allot token create --agent");
    join(&users_token).failed(1, "a user's token cannot join a node");
    join("allot_wrong --lable a=b").failed(2, "'--lable'");
    join("allot_wrong --no-cgroups").failed(2, "cannot be used with");
    User::new().attempt(&format!("join {}:1 allot_wrong", own_host())).failed(1, "firewall");
}

#[test]
fn each_command_that_help_shows_has_a_manual_page() {
    let user = User::new();
    user.allot("manual .");
    assert_has(&user.read("allot.1"), r"allot\-submit(1)");
    assert_has(&user.read("allot-submit.1"), r"\-\-time\-limit");
    assert_has(&user.read("allot-token-create.1"), "# Let machines join\n\\fBallot token create");
    assert!(!user.path("allot-keep.1").exists() && !user.path("allot-help.1").exists());
}
