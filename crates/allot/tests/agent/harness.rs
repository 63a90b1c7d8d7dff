//! One agent process, the folder that it and its tasks work in, and the server's end of the line.

mod channel;
pub(crate) mod containerd;
mod driver;
pub(crate) mod registry;
mod server;
mod stand_in;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use allot_model::protocol::{Ended, Exit, Order, Start};
use allot_model::{AttemptId, JobId, OnDisconnect, Span};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use procfs::process::{Process, all_processes};
use tempfile::TempDir;

pub(crate) use self::server::Server;

pub(crate) const TOKEN: &str = "the-agents-secret";
/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(5);

pub(crate) struct Node {
    pub(crate) server: Server,
    /// Tasks start here, and anybody may write to it.
    pub(crate) folder: TempDir,
    /// For the next [`Self::launch`].
    pub(crate) flags: Vec<String>,
    agent: Option<Child>,
    jobs: u64,
}

impl Node {
    /// An agent that runs this user's tasks, and has joined.
    pub(crate) fn with(flags: &[&str]) -> Self {
        let mut node = Self::unlaunched(&[flags, &["--allow-root"]].concat());
        node.launch();
        node.server.welcome();
        node
    }

    pub(crate) fn unlaunched(flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for path in [folder.path().to_owned(), folder.path().join("scratch")] {
            fs::create_dir_all(&path).unwrap();
            fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
        }
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        Self { server: Server::listen(), folder, flags, agent: None, jobs: 0 }
    }

    pub(crate) fn launch(&mut self) {
        self.launch_through(Command::new(env!("CARGO_BIN_EXE_allot")));
    }

    /// Needs root. The binary is copied, since the user may not be able to reach it.
    pub(crate) fn launch_as(&mut self, user: &User) {
        fs::copy(env!("CARGO_BIN_EXE_allot"), self.path("allot")).unwrap();
        // By way of a shell that waits out a "text file busy" caused by another test's fork.
        let mut command = Command::new("sh");
        command.args(["-c", r#"until ./allot -V; do :; done >/dev/null; exec ./allot "$@""#, "sh"]);
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        self.launch_through(command);
    }

    pub(crate) fn launch_through(&mut self, mut command: Command) {
        let log = File::options().append(true).create(true).open(self.path("agent.log")).unwrap();
        command.args(["agent", "--name", "n1", "--scratch", "scratch", "--server"]);
        command.arg(self.server.url()).args(&self.flags).current_dir(self.folder.path());
        command.env("ALLOT_HOME", self.path("home")).env("ALLOT_TOKEN", TOKEN);
        self.agent = Some(command.stdin(Stdio::null()).stderr(log).spawn().unwrap());
    }

    pub(crate) fn agent_id(&self) -> i32 {
        self.agent.as_ref().unwrap().id() as i32
    }

    /// Signals the agent, and waits for it to exit.
    pub(crate) fn end_agent(&mut self, signal: Signal) -> ExitStatus {
        kill(Pid::from_raw(self.agent_id()), signal).unwrap();
        self.server.hang_up();
        self.agent_status()
    }

    pub(crate) fn agent_status(&mut self) -> ExitStatus {
        let agent = self.agent.as_mut().unwrap();
        let status = eventually("the agent exits", || agent.try_wait().unwrap());
        self.agent = None;
        status
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn touch(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    /// The first task of a new job.
    pub(crate) fn task(&mut self, script: &str) -> Start {
        self.jobs += 1;
        let own = User::from_uid(Uid::effective()).unwrap();
        Start {
            wrapper: Vec::new(),
            queue: None,
            partition: None,
            attempt: AttemptId { job: JobId(self.jobs), task: 0, attempt: 1 },
            tasks: 1,
            group: None,
            user: own.map_or_else(|| Uid::effective().to_string(), |user| user.name).into(),
            command: ["sh", "-c", script].map(String::from).into(),
            environment: None,
            env: Default::default(),
            workdir: Some(self.folder.path().to_str().unwrap().into()),
            image: None,
            output: None,
            resources: Default::default(),
            gpus: Vec::new(),
            time_limit: None,
            grace: Span::ZERO,
            on_disconnect: OnDisconnect::Continue,
            gang: None,
            stamp: None,
            followers: 0..0,
            console: None,
            token: None,
            script: None,
            errors: None,
            stopping: None,
            rooms: Vec::new(),
        }
    }

    pub(crate) fn start(&mut self, script: &str) -> AttemptId {
        let task = self.task(script);
        self.server.start(task)
    }

    pub(crate) fn run(&mut self, task: Start) -> Ended {
        let attempt = self.server.start(task);
        self.server.end_of(attempt)
    }

    /// Runs a task that must succeed, and returns what it printed.
    pub(crate) fn output_of(&mut self, task: Start) -> String {
        let ended = self.run(task);
        let output = self.server.output(ended.attempt);
        assert_eq!((ended.exit, ended.interruption), (Exit::Code(0), None), "{output}");
        output
    }

    /// Runs a task that cannot start through its job's fault, and returns the message.
    pub(crate) fn fault_of(&mut self, task: Start) -> String {
        match self.run(task).exit {
            Exit::JobFault(message) => message,
            other => panic!("not the job's fault: {other:?}"),
        }
    }

    pub(crate) fn stop(&mut self, attempt: AttemptId, grace: &str) {
        self.server.send(Order::Stop {
            remark: None,
            is_eviction: false,
            attempt,
            grace: grace.parse().unwrap(),
        });
    }

    /// Answers heartbeats until `condition` holds.
    pub(crate) fn until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        eventually(what, || {
            self.server.attend();
            condition(self).then_some(())
        });
    }

    /// The process whose id a task writes to the file `name`.
    pub(crate) fn process(&mut self, name: &str) -> Process {
        self.until(name, |node| node.read(name).ends_with('\n'));
        Process::new(self.read(name).trim().parse().unwrap()).unwrap()
    }

    pub(crate) fn keepers(&self) -> Vec<Process> {
        let slots = self.folder.path().canonicalize().unwrap().join("home/nodes/n1/slots");
        let is_keeper = |process: &Process| process.cwd().is_ok_and(|folder| folder == slots);
        all_processes().unwrap().flatten().filter(is_keeper).collect()
    }

    pub(crate) fn scratch_folders(&self) -> usize {
        fs::read_dir(self.path("scratch")).unwrap().count()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(mut agent) = self.agent.take() {
            let _ = agent.kill().and_then(|()| agent.wait());
        }
        // A keeper answers SIGTERM by ending its task and clearing up.
        let deadline = Instant::now() + PATIENCE;
        while let Some(keeper) = self.keepers().pop().filter(|_| Instant::now() < deadline) {
            let _ = kill(Pid::from_raw(keeper.pid), Signal::SIGTERM);
            std::thread::sleep(POLL);
        }
        if std::thread::panicking() {
            eprintln!("the agent's log:\n{}", self.read("agent.log"));
        }
    }
}

pub(crate) fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Some(found) => return found,
            None => assert!(Instant::now() < deadline, "gave up waiting until {what}"),
        }
        std::thread::sleep(POLL);
    }
}

/// Shell that waits for the test to [`Node::touch`] a file.
pub(crate) fn wait_for(name: &str) -> String {
    format!("until [ -e {name} ]; do sleep 0.01; done")
}

pub(crate) fn nobody() -> User {
    User::from_name("nobody").unwrap().unwrap()
}
