//! A live cluster of this machine, beside its peers. `docs/performance.md` has the method.
//!
//! `[bench/slurm] cargo bench -p allot --bench live [-- NAME…]`
//!
//! `HYPERQUEUE` may name a Python that has that package.

mod channels;
mod cluster;
mod slurm;
mod submissions;

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use cluster::Cluster;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const TASKS: u32 = 10_000;
/// Slurm would take minutes over as many, and its rate does not depend on the number.
const SLURM_TASKS: u32 = 1000;
const SLURM_POLL: Duration = Duration::from_millis(250);

fn main() -> Result<()> {
    type Work = fn() -> Result<()>;
    let all: [(&str, Work); 6] = [
        ("start", start),
        ("latency", latency),
        ("tasks", tasks),
        ("submissions", submissions),
        ("channels", channels),
        ("slurm", slurm::commands),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, work) in all {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            work()?;
        }
    }
    Ok(())
}

/// From `allot up` on an empty folder until the first `allot run` has returned.
fn start() -> Result<()> {
    let once = || {
        let began = Instant::now();
        let cluster = Cluster::start()?;
        time(&mut cluster.allot("run -- true"))?;
        Ok(began.elapsed().as_secs_f64())
    };
    report("start: from `allot up` to the first task done", median(21, once)? * 1e3, "ms");
    Ok(())
}

fn latency() -> Result<()> {
    let cluster = Cluster::start()?;
    let ours = median(101, || time(&mut cluster.allot("run -- true")))?;
    report("latency: allot run -- true", ours * 1e3, "ms");
    if has_slurm() {
        let theirs = median(101, || time(&mut command("srun", "true")))?;
        report("latency: srun true", theirs * 1e3, "ms");
        report("latency: allot over srun", ours / theirs, "times");
    }
    Ok(())
}

/// One `/bin/true` on each CPU at a time.
fn tasks() -> Result<()> {
    let cpus = std::thread::available_parallelism()?;
    let pipeline = format!("seq {TASKS} | xargs -P {cpus} -n 1 /bin/true");
    let cluster = Cluster::start()?;
    let submit_and_wait = || {
        let began = Instant::now();
        let id = cluster.allot(&format!("submit --tasks {TASKS} -- /bin/true")).output()?.stdout;
        time(cluster.allot("wait").arg(String::from_utf8(id)?.trim()))?;
        Ok(began.elapsed().as_secs_f64())
    };
    let (ours, floor) = in_turns(submit_and_wait, || time(command("sh", "-c").arg(&pipeline)))?;
    report("tasks: allot submit and wait", ours, "s");
    report("tasks: xargs", floor, "s");
    report("tasks: allot over xargs", ours / floor, "times");

    if let Ok(python) = std::env::var("HYPERQUEUE") {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../bench/hyperqueue");
        let once = || {
            let printed = command(script, &format!("{python} {TASKS}")).output()?.stdout;
            let printed = String::from_utf8(printed)?;
            let seconds = printed.lines().find_map(|line| line.strip_prefix("seconds "));
            Ok(seconds.ok_or("HyperQueue has not finished")?.parse()?)
        };
        let theirs = median(3, once)?;
        report("tasks: HyperQueue", theirs, "s");
        report("tasks: allot over HyperQueue", ours / theirs, "times");
    }
    if has_slurm() {
        let rate = slurm_rate()?;
        report("tasks: Slurm", rate, "per second");
        report("tasks: allot's rate over Slurm's", f64::from(TASKS) / ours / rate, "times");
    }
    Ok(())
}

fn slurm_rate() -> Result<f64> {
    let began = Instant::now();
    let array = format!("--array 1-{SLURM_TASKS} --output /dev/null --wrap");
    time(command("sbatch", &array).arg("exec /bin/true"))?;
    // `sbatch --wait` looks too seldom.
    while !command("squeue", "--noheader").output()?.stdout.is_empty() {
        std::thread::sleep(SLURM_POLL);
    }
    Ok(f64::from(SLURM_TASKS) / began.elapsed().as_secs_f64())
}

fn submissions() -> Result<()> {
    for (jobs, what) in [(1, "one job"), (100, "100 jobs")] {
        let rate = median(3, || submissions::rate(&Cluster::start()?, jobs))?;
        report(&format!("submissions: {what} to a request"), rate, "jobs per second");
    }
    Ok(())
}

fn channels() -> Result<()> {
    let cluster = Cluster::start()?;
    // Until its node has joined, each job would get a warning.
    time(&mut cluster.allot("run -- true"))?;
    let echoes = channels::echoes(&cluster)?;
    report("channels: a key's echo, median", echoes[echoes.len() / 2] * 1e3, "ms");
    report("channels: a key's echo, 99th percentile", echoes[echoes.len() * 99 / 100] * 1e3, "ms");
    let [from, to, plain] = channels::rates(&cluster)?;
    report("channels: from a forwarded port", from / 1e6, "MB a second");
    report("channels: to a forwarded port", to / 1e6, "MB a second");
    report("channels: plain loopback", plain / 1e6, "MB a second");
    Ok(())
}

fn has_slurm() -> bool {
    std::env::var_os("SLURM_CONF").is_some()
}

fn command(program: &str, arguments: &str) -> Command {
    let mut command = Command::new(program);
    // Cargo's library path would slow down every start of a program.
    command.args(arguments.split(' ')).env_remove("LD_LIBRARY_PATH").stdin(Stdio::null());
    command
}

/// In seconds.
fn time(command: &mut Command) -> Result<f64> {
    let began = Instant::now();
    let output = command.output()?;
    if !output.status.success() {
        return Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(began.elapsed().as_secs_f64())
}

fn median(runs: usize, measure: impl Fn() -> Result<f64>) -> Result<f64> {
    Ok(middle((0..runs).map(|_| measure()).collect::<Result<_>>()?))
}

/// The medians of five runs each. The two take turns, since a shared machine's speed drifts.
fn in_turns(
    ours: impl Fn() -> Result<f64>,
    theirs: impl Fn() -> Result<f64>,
) -> Result<(f64, f64)> {
    let (ours, theirs) = (0..5).map(|_| Ok((ours()?, theirs()?))).collect::<Result<_>>()?;
    Ok((middle(ours), middle(theirs)))
}

fn middle(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn report(what: &str, figure: f64, unit: &str) {
    let decimals = if figure < 100.0 { 2 } else { 0 };
    println!("{what:<48}{figure:>12.decimals$} {unit}");
}
