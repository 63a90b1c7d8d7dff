//! Servers, agents and clients, each of the last release or of today.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{Outcome, Process, User, eventually, own_host};
use crate::upgrade::database::Database;

pub(super) const NODES: usize = 2;
/// A failover on a very busy machine must take less than three quarters of this.
pub(super) const NODE_TIMEOUT: &str = "100s";

/// How the release's servers and agents log a message that they cannot read. They then connect
/// again, which could hide the fault.
const MISUNDERSTANDINGS: [&str; 5] =
    ["unknown order", "unknown variant", "missing field", "invalid type", "not text"];

#[derive(Debug, Clone, Copy)]
pub(super) enum Version {
    Release,
    Today,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    /// Number 0 leads at first.
    Server(usize),
    /// Of the node `n0` or `n1`.
    Agent(usize),
}

pub(super) struct Cluster {
    running: BTreeMap<Part, Process>,
    pub(super) database: Database,
    store: String,
    server_flags: String,
    addresses: Vec<String>,
    admin_token: String,
    agent_token: String,
    /// Tasks run in this user's folder.
    pub(super) shell: User,
}

/// The admin, with one version's command line.
pub(super) struct Client<'a> {
    pub(super) cluster: &'a Cluster,
    version: Version,
}

impl Cluster {
    pub(super) fn of_release(database: Database, server_flags: &str) -> Self {
        let servers = if database == Database::Postgres { 2 } else { 1 };
        let shell = User::new();
        let mut cluster = Self {
            running: BTreeMap::new(),
            database,
            store: database.create(&shell),
            server_flags: server_flags.to_owned(),
            addresses: (0..servers).map(|_| format!("{}:17420", own_host())).collect(),
            admin_token: String::new(),
            agent_token: String::new(),
            shell,
        };
        for index in 0..servers {
            cluster.start(Part::Server(index), Version::Release);
        }
        cluster.admin_token = cluster.shell.until_written("server-0/token");
        let config = format!("scheduling: {{node_timeout: {NODE_TIMEOUT}, grace_period: 20s}}");
        cluster.shell.write("config.yaml", &config);
        cluster.client(Version::Release).allot("config apply config.yaml");
        cluster.agent_token = cluster.client(Version::Release).allot("token create --agent");
        for index in 0..NODES {
            cluster.start(Part::Agent(index), Version::Release);
        }
        cluster.until_whole();
        cluster
    }

    pub(super) fn client(&self, version: Version) -> Client<'_> {
        Client { cluster: self, version }
    }

    pub(super) fn start(&mut self, part: Part, version: Version) {
        let process = match part {
            Part::Server(index) => self.start_server(index, version),
            Part::Agent(index) => {
                let size = "--resources cpu=32,licence=1 --slots 20";
                self.client(version)
                    .start_agent(&format!("--name n{index} --label at=n{index} {size}"))
            }
        };
        self.running.insert(part, process);
    }

    fn start_server(&self, index: usize, version: Version) -> Process {
        let line = format!("server --listen {} {}", self.addresses[index], self.server_flags);
        let mut command = self.shell.command_of(&version.binary(), &line);
        let home = self.shell.path(&format!("server-{index}"));
        let server =
            Process::start(command.env("ALLOT_HOME", home).env("ALLOT_STORE", &self.store));
        eventually(|| server.stderr(), |notes| notes.contains("listens on"));
        server
    }

    pub(super) fn stop(&mut self, part: Part) {
        let process = self.running.remove(&part).unwrap();
        process.signal(Signal::SIGTERM);
        let Outcome { status, stderr, .. } = process.finish();
        assert_eq!(status, Some(0), "{part:?} did not last until it was stopped:\n{stderr}");
        let is_puzzled = MISUNDERSTANDINGS.iter().any(|words| stderr.contains(words));
        assert!(!is_puzzled, "{part:?} could not read a message:\n{stderr}");
    }

    /// Waits until a server leads for good, and every node has reported to it.
    pub(super) fn until_whole(&self) {
        let client = self.client(Version::Release);
        // A leader whose store has been migrated still answers reads until it next tries to write.
        eventually(|| client.attempt("node resume n0"), |outcome| outcome.status == Some(0));
        let is_ready =
            |node: &&Value| node["connected"] == true && node["ready_slots"] == node["slots"];
        let count_ready = |nodes: &Outcome| {
            let nodes: Vec<Value> = serde_json::from_str(&nodes.stdout).unwrap_or_default();
            nodes.iter().filter(is_ready).count()
        };
        eventually(|| client.attempt("nodes --json"), |nodes| count_ready(nodes) == NODES);
    }

    pub(super) fn shut_down(mut self) {
        while let Some(&part) = self.running.keys().next_back() {
            self.stop(part);
        }
    }
}

impl Version {
    fn binary(self) -> PathBuf {
        match self {
            Self::Release => {
                std::env::var_os("ALLOT_TEST_RELEASE").expect("run .ci/upgrade").into()
            }
            Self::Today => env!("CARGO_BIN_EXE_allot").into(),
        }
    }
}

impl Client<'_> {
    fn command(&self, token: &str, line: &str) -> Command {
        let Cluster { shell, addresses, store, .. } = self.cluster;
        let mut command = shell.command_of(&self.version.binary(), line);
        command.env("ALLOT_SERVER", addresses.join(",")).env("ALLOT_TOKEN", token);
        command.env("ALLOT_STORE", store);
        command
    }

    pub(super) fn start_with(&self, token: &str, line: &str) -> Process {
        Process::start(&mut self.command(token, line))
    }

    pub(super) fn start_agent(&self, flags: &str) -> Process {
        self.start_with(&self.cluster.agent_token, &format!("agent --allow-root {flags}"))
    }

    pub(super) fn start(&self, line: &str) -> Process {
        self.start_with(&self.cluster.admin_token, line)
    }

    #[track_caller]
    pub(super) fn attempt(&self, line: &str) -> Outcome {
        self.start(line).finish()
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    pub(super) fn allot(&self, line: &str) -> String {
        let outcome = self.attempt(line);
        assert_eq!(outcome.status, Some(0), "`{line}` of {:?}: {outcome:#?}", self.version);
        outcome.stdout
    }

    /// Untyped, since today's types need not read what the release prints.
    #[track_caller]
    pub(super) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.allot(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub(super) fn submit(&self, name: &str, flags: &str, script: &str) {
        let script = shlex::try_quote(script).unwrap();
        self.allot(&format!("submit --name {name} {flags} -- sh -c {script}"));
    }

    /// Waits until the job is over, which must be in `state`, and gives it.
    #[track_caller]
    pub(super) fn until(&self, name: &str, state: &str) -> Value {
        let waited = self.attempt(&format!("wait {name}"));
        let job = self.json(&format!("job {name}"));
        assert_eq!(job["state"], state, "{job:#}");
        assert_eq!(waited.status, Some((state != "succeeded").into()), "{waited:#?}");
        job
    }
}
