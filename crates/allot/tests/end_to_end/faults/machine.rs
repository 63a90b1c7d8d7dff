//! A server or an agent in a network namespace of its own, plugged into the bridge `switch`.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::harness::{Process, User};

const YEAR: i64 = 365 * 24 * 3600;
const DISK_BYTES: usize = 16 << 20;

pub(super) struct Machine {
    process: Option<Process>,
    line: String,
    variables: Vec<(String, String)>,
    /// Of its namespace, and of its port on the bridge.
    name: String,
    pub(super) host: String,
    pub(super) user: User,
    /// Their folders stay, since their tasks outlive them. Only the last may be running.
    clones: Vec<(User, Option<Process>)>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fault {
    Kill,
    Pause,
    /// Packets vanish, and neither side is told.
    CutOff,
    DateAhead,
    DateBehind,
    /// The one that holds its state and logs.
    FullDisk,
    /// A second agent runs on a copy of its state.
    Clone,
}

impl Machine {
    pub(super) fn new(index: u8, line: &str, variables: &[(&str, &str)]) -> Self {
        let (name, host) = (format!("machine{index}"), format!("10.77.0.{}", 10 + index));
        run(&format!("ip netns add {name}"));
        run(&format!(
            "ip link add name {name} master switch up type veth peer name eth0 netns {name}"
        ));
        run(&format!("ip -n {name} address add {host}/24 dev eth0"));
        run(&format!("ip -n {name} link set eth0 up"));

        let user = User::new();
        let path = |name| user.path(name).display().to_string();
        user.write("date.c", include_str!("date.c"));
        run(&format!("cc -shared -fPIC -o {} {}", path("date.so"), path("date.c")));
        fs::create_dir(path("home")).unwrap();
        run(&format!("mount -t tmpfs -o size={DISK_BYTES},mode=700 tmpfs {}", path("home")));

        let (shim, shift) = (path("date.so"), path("shift"));
        let own = [("LD_PRELOAD", &*shim), ("DATE_SHIFT", &*shift)];
        let variables =
            own.iter().chain(variables).map(|(name, value)| (name.to_string(), value.to_string()));
        let (line, variables) = (line.to_owned(), variables.collect());
        Self { process: None, line, variables, name, host, user, clones: Vec::new() }
    }

    pub(super) fn start(&mut self) {
        self.process = None;
        self.process = Some(self.start_as(&self.user));
    }

    fn start_as(&self, user: &User) -> Process {
        let allot = user.command(&self.line);
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/run/netns/{}", self.name)).arg(allot.get_program());
        command.args(allot.get_args()).current_dir(user.path(".")).env_clear();
        command.envs(allot.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Process::start(command.envs(self.variables.iter().cloned()))
    }

    pub(super) fn suffer(&mut self, fault: Fault) {
        let shift =
            |seconds: i64| std::os::unix::fs::symlink(seconds.to_string(), self.user.path("shift"));
        match fault {
            Fault::Kill => self.process = None,
            Fault::Pause => self.process.as_ref().unwrap().signal(Signal::SIGSTOP),
            Fault::CutOff => run(&format!("ip link set dev {} nomaster", self.name)),
            Fault::DateAhead => shift(2 * YEAR).unwrap(),
            Fault::DateBehind => shift(-2 * YEAR).unwrap(),
            Fault::FullDisk => {
                fs::write(self.user.path("home/filler"), vec![0; DISK_BYTES]).unwrap_err();
            }
            Fault::Clone => {
                let clone = User::new();
                // Files come and go while they are copied, so its status says nothing.
                Command::new("cp")
                    .arg("-a")
                    .args([self.user.path("home"), clone.path("home")])
                    .output()
                    .unwrap();
                let process = self.start_as(&clone);
                self.clones.push((clone, Some(process)));
            }
        }
    }

    pub(super) fn mend(&mut self, fault: Fault) {
        match fault {
            Fault::Kill => self.start(),
            Fault::Pause => self.process.as_ref().unwrap().signal(Signal::SIGCONT),
            Fault::CutOff => run(&format!("ip link set dev {} master switch", self.name)),
            Fault::DateAhead | Fault::DateBehind => {
                fs::remove_file(self.user.path("shift")).unwrap()
            }
            Fault::FullDisk => fs::remove_file(self.user.path("home/filler")).unwrap(),
            Fault::Clone => {
                self.clones.last_mut().unwrap().1 = None;
                // If the clone reached a new leader first, it was the original that had to exit.
                self.start();
            }
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.process = None;
        let _ = Command::new("umount").arg("--lazy").arg(self.user.path("home")).status();
    }
}

fn run(line: &str) {
    let (program, arguments) = line.split_once(' ').unwrap();
    assert!(Command::new(program).args(arguments.split(' ')).status().unwrap().success(), "{line}");
}
