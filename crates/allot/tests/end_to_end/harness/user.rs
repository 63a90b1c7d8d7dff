//! Somebody at a shell, with a working folder and an `ALLOT_HOME` of their own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use allot_model::api::{Job, Node};
use allot_model::{JobId, JobState, ReasonCode};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use super::eventually;
use super::process::{Outcome, Process};

/// Also ends once the folder is gone, so that a failed test leaves no task behind.
const HOLD: &str = r#"while [ -e hold ] && [ ! -e "$1" ]; do sleep 0.1; done"#;

pub(crate) struct User {
    folder: TempDir,
}

impl User {
    pub(crate) fn new() -> Self {
        let user = Self { folder: TempDir::new().unwrap() };
        user.write("hold", HOLD);
        user
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Empty if there is no such file.
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Lets every `sh hold GATE` end.
    pub(crate) fn open(&self, gate: &str) {
        self.write(gate, "");
    }

    /// `allot` with the arguments in `line`, which are quoted as for a shell.
    pub(crate) fn command(&self, line: &str) -> Command {
        self.command_of(env!("CARGO_BIN_EXE_allot").as_ref(), line)
    }

    /// The same with another build of `allot`.
    pub(crate) fn command_of(&self, binary: &Path, line: &str) -> Command {
        let mut command = Command::new(binary);
        command.args(shlex::split(line).unwrap()).current_dir(&self.folder).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("ALLOT_HOME", self.path("home"));
        command
    }

    pub(crate) fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(line))
    }

    #[track_caller]
    pub(crate) fn attempt(&self, line: &str) -> Outcome {
        self.start(line).finish()
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    pub(crate) fn allot(&self, line: &str) -> String {
        self.attempt(line).succeeded()
    }

    #[track_caller]
    pub(crate) fn json<T: DeserializeOwned>(&self, line: &str) -> T {
        serde_json::from_str(&self.allot(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub(crate) fn submit(&self, flags: &str, script: &str) -> JobId {
        let script = shlex::try_quote(script).unwrap();
        self.allot(&format!("submit {flags} -- sh -c {script}")).parse().unwrap()
    }

    #[track_caller]
    pub(crate) fn submit_file<const JOBS: usize>(&self, yaml: &str) -> [JobId; JOBS] {
        self.write("jobs.yaml", yaml);
        let ids = self.allot("submit -f jobs.yaml");
        Vec::from_iter(ids.lines().map(|id| id.parse().unwrap())).try_into().unwrap()
    }

    #[track_caller]
    pub(crate) fn job(&self, job: JobId) -> Job {
        self.json(&format!("job {job}"))
    }

    pub(crate) fn node(&self, name: &str) -> Option<Node> {
        self.json::<Vec<Node>>("nodes").into_iter().find(|node| *node.status.spec.name == *name)
    }

    #[track_caller]
    pub(crate) fn until_running(&self, job: JobId, tasks: u32) -> Job {
        eventually(|| self.job(job), |job| job.summary.counts.running == tasks)
    }

    #[track_caller]
    pub(crate) fn until_blocked(&self, job: JobId, reason: ReasonCode) -> Job {
        eventually(|| self.job(job), |job| job.summary.reason == Some(reason))
    }

    /// Waits until the job is over, which must be in `state`.
    #[track_caller]
    pub(crate) fn until(&self, job: JobId, state: JobState) -> Job {
        let waited = self.attempt(&format!("wait {job}"));
        let job = self.job(job);
        assert_eq!(job.summary.state, state, "{job:#?}");
        assert_eq!(waited.status, Some((state != JobState::Succeeded).into()));
        job
    }

    #[track_caller]
    pub(crate) fn until_written(&self, name: &str) -> String {
        eventually(|| self.read(name), |text| text.ends_with('\n'))
    }
}
