//! The guides, followed as they are written. The one for YuniKorn is with the tests of `allot kube`.

mod links;
mod reader;

use std::process::Command;

use nix::unistd::{Uid, User};

use self::reader::{Guide, Shell};
use crate::harness::{Cluster, Outcome, Terminal};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The nodes run everybody's tasks as whoever runs the test, since Ada has no account here.
fn two_nodes(config: &str) -> Cluster {
    let mut cluster = Cluster::new(config);
    let me = User::from_uid(Uid::current()).unwrap().unwrap().name;
    let flags = "--resources cpu=8,memory=32Gi,gpu=2 --slots 4 --measure-every 200ms";
    for name in ["n1", "n2"] {
        cluster.join(name, &format!("{flags} --run-as {me}"));
    }
    cluster
}

fn shell_of_ada(cluster: &Cluster) -> Shell {
    let token = cluster.allot("token create --user ada --group vision");
    cluster.write("site.yaml", "");
    let mut template = cluster.command("");
    template.env("ALLOT_TOKEN", token.trim()).env("ALLOT_SLURM_SITE", cluster.path("site.yaml"));
    Shell::new(template, "ada")
}

/// What `allot shell` has opened on `n1`.
struct ShellOnNode(Terminal);

impl ShellOnNode {
    const PROMPT: &str = "n1$ ";

    fn open(shell: &Shell, line: &str) -> (Self, Outcome) {
        let line = format!("SHELL=/bin/sh PS1='{}' {line}", Self::PROMPT);
        let mut terminal = Terminal::start(&mut shell.command(&line));
        let outcome = Self::seen(&terminal.expect(Self::PROMPT), Some(0));
        (Self(terminal), outcome)
    }

    fn enter(&mut self, line: &str) -> Outcome {
        self.0.ask(line, "\n");
        match line {
            "exit" => Self::seen("", self.0.finish()),
            _ => Self::seen(&self.0.expect(Self::PROMPT), Some(0)),
        }
    }

    fn seen(screen: &str, status: Option<i32>) -> Outcome {
        let stdout = console::strip_ansi_codes(screen).into_owned();
        Outcome { status, stdout, stderr: String::new() }
    }
}

#[test]
fn a_researchers_first_day() {
    let cluster = two_nodes(
        "queues: [{name: speech, guaranteed: {gpu: 2}}, {name: vision, guaranteed: {gpu: 2}}]",
    );
    let (ada, mut on_node) = (shell_of_ada(&cluster), None::<ShellOnNode>);
    let guide = Guide::read(include_str!("../../../../docs/guides/first-day.md"));
    guide.follow(|prompt, line| match prompt {
        "n1" => on_node.as_mut().unwrap().enter(line),
        _ if line.starts_with("allot shell") => {
            let (opened, outcome) = ShellOnNode::open(&ada, line);
            on_node = Some(opened);
            outcome
        }
        _ => ada.enter(line),
    });
}

#[test]
fn moving_from_slurm() {
    let cluster = two_nodes("");
    let (admin, ada) = (Shell::new(cluster.command(""), "admin"), shell_of_ada(&cluster));
    Guide::read(include_str!("../../../../docs/guides/from-slurm.md"))
        .cannot_run("sacctmgr dump", "it asks the reader's Slurm; the page has a sample")
        .cannot_run("sacct --parsable2", "it asks the reader's Slurm; the page has a sample")
        .follow(|prompt, line| if prompt == "ada" { &ada } else { &admin }.enter(line));
}

#[test]
#[ignore = "needs the guests of .ci/machine"]
fn setting_up_a_labs_cluster() {
    let mut token = String::new();
    Guide::read(include_str!("../../../../docs/guides/lab.md")).follow(|guest, line| {
        let mut typing = Command::new(format!("{CHECKOUT}/.ci/machine.d/type"));
        // An emulated machine may take longer than a `Process` is given. The script has its own limit.
        let output = typing.args([guest, &line.replace("TOKEN", &token)]).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        if let Some((_, rest)) = stdout.split_once("allot join head:7420 ") {
            rest.lines().next().unwrap().clone_into(&mut token);
        }
        Outcome { status: output.status.code(), stdout, stderr }
    });
}
