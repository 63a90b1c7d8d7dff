//! Imports a file with the binary, and runs scenarios under the result.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::NamedTempFile;

/// Room for 100 tasks of one CPU and 1 GiB.
pub(crate) const HUNDRED: &str = "{name: n, count: 10, resources: {cpu: 10, memory: 10Gi}}";

/// Those who are in groups.
const USERS: &str = "{name: sam, groups: [staff, ops]}, {name: olga, groups: [ops, dev]}";

pub(crate) struct Imported {
    pub(crate) yaml: String,
    /// With the file's name shortened to `F`.
    pub(crate) notes: String,
    file: NamedTempFile,
}

pub(crate) fn saved(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(contents.as_ref()).unwrap();
    file
}

/// Whether it succeeded, its stdout and its stderr.
fn allot(command: &[&str], file: &NamedTempFile, flags: &[&str]) -> (bool, String, String) {
    let mut allot = Command::new(env!("CARGO_BIN_EXE_allot"));
    let Output { status, stdout, stderr } =
        allot.args(command).arg(file.path()).args(flags).output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap().replace(file.path().to_str().unwrap(), "F");
    (status.success(), String::from_utf8(stdout).unwrap(), stderr)
}

/// Imports a file, and checks the result.
pub(crate) fn import(contents: impl AsRef<[u8]>) -> Imported {
    let (succeeded, yaml, notes) = allot(&["config", "import"], &saved(contents), &[]);
    assert!(succeeded, "{notes}");
    checked(yaml, notes)
}

/// As [`import`], for several files with their names.
pub(crate) fn import_all(files: &[(&str, &str)]) -> Imported {
    let (folder, mut allot) =
        (tempfile::tempdir().unwrap(), Command::new(env!("CARGO_BIN_EXE_allot")));
    allot.args(["config", "import"]).current_dir(&folder);
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
        allot.arg(name);
    }
    let Output { status, stdout, stderr } = allot.output().unwrap();
    let notes = String::from_utf8(stderr).unwrap();
    assert!(status.success(), "{notes}");
    checked(String::from_utf8(stdout).unwrap(), notes)
}

fn checked(yaml: String, notes: String) -> Imported {
    let file = saved(&yaml);
    let (is_valid, _, error) = allot(&["config", "check"], &file, &[]);
    assert!(is_valid, "{yaml}\n{error}");
    Imported { yaml, notes, file }
}

/// The error for a file that must be refused, on one line.
pub(crate) fn refusal(contents: impl AsRef<[u8]>, flags: &[&str]) -> String {
    let (succeeded, yaml, error) = allot(&["config", "import"], &saved(contents), flags);
    assert!(!succeeded && yaml.is_empty(), "{yaml}");
    error.split_whitespace().filter(|word| *word != "│").collect::<Vec<_>>().join(" ")
}

impl Imported {
    fn simulate(&self, nodes: &str, jobs: &[String], output: &[&str]) -> String {
        let jobs = jobs.join(", ");
        let scenario = format!("nodes: [{nodes}]\nusers: [{USERS}]\njobs: [{jobs}]");
        self.replay(&scenario, output)
    }

    /// What the simulator prints for the first 20 minutes of a scenario or a log.
    pub(crate) fn replay(&self, workload: &str, flags: &[&str]) -> String {
        let flags = [&["--config", self.file.path().to_str().unwrap(), "--until", "20m"], flags];
        let (succeeded, stdout, error) = allot(&["sim"], &saved(workload), &flags.concat());
        assert!(succeeded, "{error}");
        stdout
    }

    /// How many tasks each job runs after 20 minutes. A job is given by some of its keys, and
    /// has more endless tasks of one CPU and 1 GiB than any cluster here can hold.
    pub(crate) fn divide<const N: usize>(&self, nodes: &str, jobs: [&str; N]) -> [i64; N] {
        let job = |(index, keys)| {
            format!("{{name: j{index}, tasks: 300, resources: {{cpu: 1, memory: 1Gi}}, {keys}}}")
        };
        let jobs: Vec<_> = jobs.into_iter().enumerate().map(job).collect();
        let mut running = BTreeMap::<String, i64>::new();
        for line in self.simulate(nodes, &jobs, &["--events", "-"]).lines() {
            let event: Value = serde_json::from_str(line).unwrap();
            *running.entry(event["job"].as_str().unwrap().to_owned()).or_default() +=
                match event["event"].as_str().unwrap() {
                    "started" => 1,
                    "evicted" | "timed_out" => -1,
                    "rejected" => panic!("{line}\n{}", self.yaml),
                    _ => 0,
                };
        }
        std::array::from_fn(|index| running[&format!("j{index}")])
    }

    /// The queue that a job with these keys reaches, unless it is rejected.
    pub(crate) fn queue_of(&self, keys: &str) -> Option<String> {
        let summary = self.simulate(HUNDRED, &[format!("{{{keys}}}")], &["--json"]);
        let summary: Value = serde_json::from_str(&summary).unwrap();
        let used = summary["queues"].as_array().unwrap().iter().rfind(|queue| queue["jobs"] == 1);
        used.map(|queue| queue["name"].as_str().unwrap().to_owned())
    }

    #[track_caller]
    pub(crate) fn assert_routes(&self, routes: &[(&str, Option<&str>)]) {
        for (keys, queue) in routes {
            assert_eq!(self.queue_of(keys).as_deref(), *queue, "{keys}\n{}", self.yaml);
        }
    }

    /// Each of `parts` is in the configuration or in a note.
    #[track_caller]
    pub(crate) fn assert_says(&self, parts: &[&str]) {
        let all = format!("{}{}", self.yaml, self.notes);
        for part in parts {
            assert!(all.contains(part), "{part}\n{all}");
        }
    }
}
