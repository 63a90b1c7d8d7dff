//! Slurm's commands, as allot answers them and as Slurm does.

use std::process::Command;

use tempfile::TempDir;

use crate::cluster::Cluster;
use crate::{Result, command, has_slurm, middle, report, time};

const SUBMIT: &str = "--quiet --output /dev/null --wrap true";
const QUEUE_LENGTHS: [usize; 3] = [100, 1000, 10_000];
const RUNS: usize = 21;

pub(crate) fn commands() -> Result<()> {
    if !has_slurm() {
        return Ok(());
    }
    let (cluster, links) = (Cluster::start()?, TempDir::new()?);
    time(cluster.allot("slurm install").arg(links.path()))?;
    let both = |name: &str, arguments: &str| {
        [
            cluster.command(&links.path().join(name).to_string_lossy(), arguments),
            command(name, arguments),
        ]
    };
    compare("srun true", 5 * RUNS, both("srun", "true"))?;

    // With the node taken, every later job waits.
    for mut sbatch in both("sbatch", "--exclusive --output /dev/null --wrap") {
        time(sbatch.arg("sleep 3600"))?;
    }
    let mut waiting = 0;
    for length in QUEUE_LENGTHS {
        compare(&format!("sbatch, up to {length} jobs"), length - waiting, both("sbatch", SUBMIT))?;
        compare(&format!("squeue of {length} jobs"), RUNS, both("squeue", "--noheader"))?;
        waiting = length;
    }
    compare("squeue --long of them", RUNS, both("squeue", "--long"))?;
    compare("squeue of their memory", RUNS, both("squeue", "--format %i,%m"))?;
    let one = format!("--noheader --jobs {}", waiting / 2);
    compare("squeue of one among them", 5 * RUNS, both("squeue", &one))?;
    for state in ["PENDING", "RUNNING"] {
        for mut scancel in both("scancel", &format!("--state {state}")) {
            time(&mut scancel)?;
        }
    }
    // Slurm's node does not shut down while a job is ending.
    while !command("squeue", "--noheader").output()?.stdout.is_empty() {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    Ok(())
}

/// The two take turns, since a shared machine's speed drifts.
fn compare(what: &str, runs: usize, [mut ours, mut theirs]: [Command; 2]) -> Result<()> {
    let turns = (0..runs).map(|_| Ok((time(&mut ours)?, time(&mut theirs)?)));
    let (ours, theirs) = turns.collect::<Result<_>>()?;
    let (ours, theirs) = (middle(ours), middle(theirs));
    report(&format!("slurm: {what}: allot"), ours * 1e3, "ms");
    report(&format!("slurm: {what}: Slurm"), theirs * 1e3, "ms");
    report(&format!("slurm: {what}: ratio"), ours / theirs, "times");
    Ok(())
}
