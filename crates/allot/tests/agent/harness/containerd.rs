//! A containerd of the test's own, with all its state in one folder.

use std::fs::{self, File};
use std::process::{Child, Command};

use nix::sys::signal::Signal::SIGTERM;
use procfs::process::Process;
use tempfile::TempDir;

use super::registry::containerd_config;
use super::{Node, eventually};

pub(crate) struct Containerd {
    folder: TempDir,
    daemon: Option<Child>,
    /// Shell that changes what it sees of the machine.
    mounts: Option<String>,
}

/// A node with a runtime. The node goes first, while its sandboxes can still be removed.
pub(crate) struct ContainerNode {
    pub(crate) node: Node,
    pub(crate) containerd: Containerd,
}

impl ContainerNode {
    pub(crate) fn with(flags: &[&str]) -> Self {
        let mut both = Self::unlaunched(flags);
        both.containerd.start();
        both.node.launch();
        both.node.server.welcome();
        both
    }

    /// Containers see the node's folder as `/work`.
    pub(crate) fn unlaunched(flags: &[&str]) -> Self {
        let containerd = Containerd::configure();
        let mut node = Node::unlaunched(flags);
        let mount = format!("{}:/work", node.folder.path().display());
        let (socket, cgroup) = (containerd.socket(), containerd.cgroup());
        let more = ["--allow-root", "--cri", &socket, "--cri-cgroup", &cgroup, "--mount", &mount];
        node.flags.extend(more.map(String::from));
        Self { node, containerd }
    }
}

impl Drop for ContainerNode {
    fn drop(&mut self) {
        if self.node.agent.is_some() {
            self.node.end_agent(SIGTERM);
        }
    }
}

impl Containerd {
    fn configure() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config.toml"), containerd_config(folder.path())).unwrap();
        Self { folder, daemon: None, mounts: None }
    }

    /// Adds to the options of its default runtime, before it starts.
    pub(crate) fn set_option(&self, option: &str) {
        let path = self.folder.path().join("config.toml");
        let config = fs::read_to_string(&path).unwrap();
        fs::write(path, config.replace("options = {", &format!("options = {{ {option},"))).unwrap();
    }

    /// From its next start, it runs as [`after_mounting`] says.
    pub(crate) fn mount(&mut self, script: &str) {
        self.mounts = Some(script.to_owned());
    }

    pub(crate) fn start(&mut self) {
        let log = File::create(self.folder.path().join("log")).unwrap();
        let mut command = match &self.mounts {
            Some(script) => after_mounting(script, "containerd"),
            None => Command::new("containerd"),
        };
        command.args(["--config", "config.toml"]).current_dir(&self.folder).stderr(log);
        self.daemon = Some(command.spawn().expect("containerd is installed"));
        let log = || fs::read_to_string(self.folder.path().join("log")).unwrap();
        eventually("containerd is up", || log().contains("Start streaming server").then_some(()));
    }

    /// Containers run on without it.
    pub(crate) fn kill(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
    }

    /// The ids of its containers, sandboxes included.
    pub(crate) fn containers(&self) -> Vec<String> {
        self.ctr(&["containers", "list", "--quiet"]).lines().map(String::from).collect()
    }

    pub(crate) fn ctr(&self, arguments: &[&str]) -> String {
        let mut command = Command::new("ctr");
        command.args(["--address", &self.socket(), "--namespace", "k8s.io"]).args(arguments);
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    }

    fn socket(&self) -> String {
        format!("{}/socket", self.folder.path().display())
    }

    /// A relative one, which lands under containerd's own.
    fn cgroup(&self) -> String {
        format!("allot-test{}", self.folder.path().file_name().unwrap().display())
    }
}

/// Runs a program in a mount namespace of its own, once `script` has run there.
pub(crate) fn after_mounting(script: &str, program: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", &format!("{script}\nexec \"$@\""), "sh", program]);
    command
}

impl Drop for Containerd {
    fn drop(&mut self) {
        if self.daemon.is_some() {
            for id in self.containers() {
                self.ctr(&["tasks", "delete", "--force", &id]);
            }
        }
        self.kill();
        let hierarchies = fs::read_dir("/sys/fs/cgroup").unwrap().flatten().map(|each| each.path());
        let own = Process::myself().unwrap().cgroups().unwrap().0;
        for hierarchy in hierarchies.chain(["/sys/fs/cgroup".into()]) {
            for cgroup in &own {
                let _ = fs::remove_dir(hierarchy.join(&cgroup.pathname[1..]).join(self.cgroup()));
            }
        }
    }
}
