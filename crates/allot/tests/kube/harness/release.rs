//! The chart, installed. The test runs its Deployment's command line as its service account.

use std::process::Command;

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, from_value, json};
use tempfile::TempDir;

use super::{ALLOT, Cluster, Process, REPOSITORY, eventually, run};

pub(crate) struct Release {
    pub(crate) program: String,
    pub(crate) arguments: Vec<String>,
    /// Each as `NAME=VALUE`.
    pub(crate) variables: Vec<String>,
}

/// One replica. It is killed with SIGKILL when dropped.
pub(crate) struct Scheduler {
    pub(crate) process: Process,
    home: TempDir,
}

impl Release {
    /// As the release `allot`.
    pub(crate) fn install(cluster: &Cluster, namespace: &str, values: Value) -> Self {
        cluster.write("values", values);
        let line = format!("helm install --create-namespace -n {namespace} --values values allot");
        run(cluster.command(&line).arg(format!("{REPOSITORY}/charts/allot")));
        Self::installed(cluster, namespace)
    }

    pub(crate) fn installed(cluster: &Cluster, namespace: &str) -> Self {
        let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/allot");
        let spec = cluster.api.get(&path)["spec"]["template"]["spec"].take();
        let account = spec["serviceAccountName"].as_str().unwrap();
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let issued = cluster.api.call(Method::POST, &path, &json!({"spec": {}})).unwrap();
        cluster.write_kubeconfig("account", issued["status"]["token"].as_str().unwrap(), namespace);
        let mut arguments: Vec<String> = from_value(spec["containers"][0]["args"].clone()).unwrap();
        arguments.retain(|argument| !argument.starts_with("--listen="));
        Self { program: ALLOT.to_owned(), arguments, variables: Vec::new() }
    }

    pub(crate) fn start(&self, cluster: &Cluster) -> Scheduler {
        self.start_at(cluster, "127.0.0.1:0")
    }

    /// Stops the leader, and returns once another schedules at its address.
    pub(crate) fn succeed(&self, cluster: &Cluster, leader: Scheduler) -> Scheduler {
        let address = leader.address().replace("http://", "");
        leader.stop();
        let scheduler = self.start_at(cluster, &address);
        scheduler.logs("has read the cluster");
        scheduler
    }

    pub(crate) fn start_at(&self, cluster: &Cluster, address: &str) -> Scheduler {
        let home = tempfile::tempdir().unwrap();
        let mut command = cluster.command("env");
        command.args(&self.variables).arg(&self.program).args(&self.arguments).args([
            "--listen",
            address,
            "--kubeconfig=account",
        ]);
        Scheduler { process: Process::start(command.env("ALLOT_HOME", home.path())), home }
    }

    /// Returns once the replica schedules.
    pub(crate) fn lead(&self, cluster: &Cluster) -> Scheduler {
        let scheduler = self.start(cluster);
        scheduler.logs("has read the cluster");
        scheduler
    }
}

impl Scheduler {
    /// Waits until it has.
    #[track_caller]
    pub(crate) fn logs(&self, words: &str) {
        eventually(|| self.process.stderr(), |log| log.contains(words));
    }

    pub(crate) fn kill(self) {
        self.process.signal(Signal::SIGKILL);
        assert_eq!(self.process.finish().status, None);
    }

    /// A clean stop.
    pub(crate) fn stop(self) {
        self.process.signal(Signal::SIGTERM);
        self.process.finish().succeeded();
    }

    /// What a command such as `why default/a` prints.
    #[track_caller]
    pub(crate) fn ask(&self, line: &str) -> String {
        run(&mut self.command(line))
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        self.command_of(ALLOT, line)
    }

    pub(crate) fn command_of(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(program);
        command.args(line.split(' ')).env("ALLOT_HOME", self.home.path());
        command
    }

    /// The value of a series such as `allot_leader{version="1"}`, by how it begins.
    #[track_caller]
    pub(crate) fn metric(&self, cluster: &Cluster, series: &str) -> f64 {
        let metrics = self.fetch(cluster, "/metrics").1;
        let line = metrics.lines().find(|line| line.starts_with(series)).unwrap();
        line.rsplit(' ').next().unwrap().parse().unwrap()
    }

    fn address(&self) -> String {
        std::fs::read_to_string(self.home.path().join("address")).unwrap().trim().to_owned()
    }

    /// A command of somebody who has only the address and this token.
    pub(crate) fn command_as(&self, token: &str, line: &str) -> Command {
        let mut command = Command::new(ALLOT);
        command.args(line.split(' ')).env("ALLOT_HOME", self.home.path().join("none"));
        command.env("ALLOT_SERVER", self.address()).env("ALLOT_TOKEN", token);
        command
    }

    /// Trades the code of a link for a session, as the page does.
    pub(crate) fn sign_in(&self, cluster: &Cluster, code: &str) -> String {
        let url = format!("{}/api/v1/sessions", self.address());
        cluster.api.post_to(&url, &json!({"code": code}))["token"].as_str().unwrap().to_owned()
    }

    pub(crate) fn fetch_as(&self, cluster: &Cluster, token: &str, path: &str) -> (u16, String) {
        cluster.api.fetch(&format!("{}{path}", self.address()), token)
    }

    /// The status and the body.
    pub(crate) fn fetch(&self, cluster: &Cluster, path: &str) -> (u16, String) {
        let read = |name| std::fs::read_to_string(self.home.path().join(name)).unwrap();
        cluster.api.fetch(&format!("{}{path}", read("address").trim()), read("token").trim())
    }
}
