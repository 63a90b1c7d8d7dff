//! Today's server and agents take over a cluster that a release left on disk.
//!
//! `fixtures/recorder/work.sh` says what is in it. The release itself took over the same cluster,
//! and today's answers must be its answers: on opening the store, and when all work has ended.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use nix::unistd::Uid;
use serde_json::Value;

use super::database::{self, Database};
use super::question::{Caller, Exchange};
use super::recorded;
use crate::harness::{Process, User, eventually, own_host};

#[test]
fn a_cluster_stored_in_sqlite_opens_whole_and_finishes_its_work() {
    for fixture in recorded::of_each_release("sqlite") {
        take_over(fixture, Database::Sqlite);
    }
}

#[test]
#[ignore = "needs .ci/upgrade"]
fn a_cluster_stored_in_postgres_opens_whole_and_finishes_its_work() {
    for fixture in recorded::of_each_release("postgres") {
        take_over(fixture, Database::Postgres);
    }
}

fn take_over(fixture: PathBuf, database: Database) {
    let cluster = Stored::load(fixture, database);
    // The first server migrates the store, and the second has only what the first left.
    let server = cluster.serve();
    cluster.assert_answers("opened.jsonl");
    server.signal(Signal::SIGTERM);
    server.finish().succeeded();
    let _server = cluster.serve();
    cluster.assert_answers("opened.jsonl");

    let nodes = fs::read_dir(cluster.fixture.join("nodes")).unwrap();
    let _agents: Vec<_> = nodes.map(|node| cluster.boot(&node.unwrap().path())).collect();
    cluster.until_none("jobs", |_| true);
    cluster.until_none("nodes", |node| node["running_tasks"] != 0);
    cluster.assert_answers("finished.jsonl");
}

struct Stored {
    fixture: PathBuf,
    store: String,
    address: String,
    /// By their holders' names.
    tokens: BTreeMap<String, String>,
    shell: User,
}

impl Stored {
    fn load(fixture: PathBuf, database: Database) -> Self {
        let read = |name| fs::read_to_string(fixture.join(name)).unwrap();
        let shell = User::new();
        let store = database.create(&shell);
        database::execute(&store, read("store.sql"));
        let tokens = serde_json::from_str(&read("tokens.json")).unwrap();
        Self { fixture, store, address: format!("{}:17420", own_host()), tokens, shell }
    }

    fn caller(&self, user: &str) -> Caller<'_> {
        Caller { shell: &self.shell, server: &self.address, token: &self.tokens[user] }
    }

    /// The recorded jobs are past the usual retention.
    fn serve(&self) -> Process {
        let line = format!("server --listen {} --retention 36500d", self.address);
        let server = Process::start(self.shell.command(&line).env("ALLOT_STORE", &self.store));
        let try_once = || (self.caller("root").start("queues").finish().status, server.stderr());
        eventually(try_once, |(status, _)| *status == Some(0));
        server
    }

    /// A node that has been a member gets no valid token, so only its credential can let it in.
    fn boot(&self, node: &Path) -> Process {
        let name = node.file_name().unwrap().to_str().unwrap();
        let is_member = node.join("credential").exists();
        if is_member {
            restore(node, &self.shell.path("home/nodes").join(name));
        }
        let flags = fs::read_to_string(node.join("flags")).unwrap();
        let tasks = format!(
            "--no-cgroups --allow-root --log-retention 36500d --run-as {}",
            Uid::effective()
        );
        let line = format!("agent --name {name} --host {name} {tasks} {flags}");
        let agent = self.caller(if is_member { "revoked" } else { "agent" }).start(&line);
        let is_ready = |node: &Value| node["name"] == name && node["ready_slots"] == node["slots"];
        eventually(|| self.list("nodes"), |nodes| nodes.iter().any(is_ready));
        agent
    }

    fn list(&self, line: &str) -> Vec<Value> {
        serde_json::from_value(self.caller("root").json(line)).unwrap()
    }

    #[track_caller]
    fn until_none(&self, line: &str, is_busy: impl Fn(&Value) -> bool) {
        eventually(|| self.list(line), |items| !items.iter().any(&is_busy));
    }

    #[track_caller]
    fn assert_answers(&self, name: &str) {
        let path = self.fixture.join(name);
        let repeat = |line: &String| {
            let exchange: Exchange = serde_json::from_str(line).unwrap();
            exchange.repeat(&self.caller(&exchange.user))
        };
        let changes: Vec<_> = recorded::lines(&path).iter().flat_map(repeat).collect();
        assert!(changes.is_empty(), "against {}:\n{}", path.display(), changes.join("\n"));
    }
}

/// Makes an agent's folder as it was when its machine went down.
fn restore(kept: &Path, state: &Path) {
    fs::create_dir_all(state.join("slots")).unwrap();
    for name in ["identity", "credential"] {
        fs::copy(kept.join(name), state.join(name)).unwrap();
    }
    for entry in fs::read_dir(kept.join("slots")).unwrap().map(Result::unwrap) {
        let copy = state.join("slots").join(entry.file_name());
        if copy.extension().is_some_and(|extension| extension == "socket") {
            drop(UnixListener::bind(copy).unwrap());
        } else {
            fs::copy(entry.path(), copy).unwrap();
        }
    }
    let mut tar = Command::new("tar");
    Process::start(tar.arg("-xzof").arg(kept.join("logs.tar.gz")).arg("-C").arg(state))
        .finish()
        .succeeded();
}
