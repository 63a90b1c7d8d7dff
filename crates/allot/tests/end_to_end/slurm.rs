//! Slurm's commands. `.ci/slurm` compares them with the real ones, and runs the tools that call them.

mod arrays;
mod jobs;
mod site;
mod steps;
mod stopping;

use std::ops::{Deref, DerefMut};
use std::process::Command;

use crate::harness::{Cluster, Outcome, Process, eventually};

/// A cluster of two nodes, `n1` and `n2`, whose admin has the commands on their PATH.
struct Slurm(Cluster);

impl Slurm {
    const NODE: &str = "--resources cpu=2,memory=4Gi,gpu=2 --slots 3";

    fn new(config: &str) -> Self {
        let mut cluster = Cluster::new(config);
        for name in ["n1", "n2"] {
            cluster.join(name, Self::NODE);
        }
        cluster.allot("slurm install bin");
        cluster.write("site.yaml", "");
        Self(cluster)
    }

    fn shell(&self, line: &str) -> Command {
        let mut command = self.command_of("bash".as_ref(), "-c");
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command.arg(line).env("PATH", path).env("ALLOT_SLURM_SITE", self.path("site.yaml"));
        command
    }

    #[track_caller]
    fn try_out(&self, line: &str) -> Outcome {
        Process::start(&mut self.shell(line)).finish()
    }

    /// The stdout of a line that must succeed, without its last line end.
    #[track_caller]
    fn says(&self, line: &str) -> String {
        self.try_out(line).succeeded().trim_end().to_owned()
    }

    #[track_caller]
    fn until_it_says(&self, line: &str, expected: &str) {
        eventually(|| self.says(line), |said| said == expected);
    }

    /// Gives the job's id.
    #[track_caller]
    fn sbatch(&self, options: &str, script: &str) -> String {
        self.write("job.sh", &format!("#!/bin/bash\n{script}\n"));
        self.says(&format!("sbatch --parsable {options} job.sh"))
    }

    /// Runs a script to its end, and gives its stdout.
    #[track_caller]
    fn batch(&self, options: &str, script: &str) -> String {
        self.sbatch(&format!("--wait -o out -e err {options}"), script);
        self.read("out")
    }

    #[track_caller]
    fn until_states(&self, job: &str, expected: &str) {
        self.until_it_says(&format!("sacct -nXP -j {job} -o state | xargs"), expected);
    }
}

impl Deref for Slurm {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}

impl DerefMut for Slurm {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.0
    }
}
