//! The engine's speed and size. `docs/performance.md` describes each piece of work.
//!
//! `cargo bench -p allot-engine [-- NAME…]`

// The engine may not read a clock, but its benchmark has to.
#![allow(clippy::disallowed_types)]

mod cluster;
mod mixed;

use std::error::Error;
use std::process::Command;
use std::time::{Duration, Instant};

use allot_engine::{Decision, Input, Outcome, Steps};
use allot_model::{JobId, Span};
use cluster::{Cluster, job};
use mixed::{Churn, Mixed, Variant};
use serde_json::{from_value, json};

/// The same as the binary's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    type Work = fn() -> Result<()>;
    // Memory goes first, while the process has freed none that it could use again.
    let all: [(&str, Work); 7] = [
        ("blocked", blocked),
        ("like", like),
        ("mixed", || mixed(Variant::Plain)),
        ("unlike", || mixed(Variant::Unlike)),
        ("contended", contended),
        ("everything", everything),
        ("eviction", eviction),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, work) in all {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            work()?;
        }
    }
    Ok(())
}

fn report(what: &str, figure: f64, unit: &str) {
    let decimals = if figure < 100.0 { 2 } else { 0 };
    println!("{what:<48}{figure:>12.decimals$} {unit}");
}

fn percentile(times: &mut [Duration], percent: usize) -> f64 {
    times.sort_unstable();
    times[(times.len() - 1) * percent / 100].as_secs_f64()
}

/// A million jobs wait on a full cluster, and nothing happens that could help them.
fn blocked() -> Result<()> {
    let resident = || -> Result<u64> {
        Ok(procfs::process::Process::myself()?.statm()?.resident * procfs::page_size())
    };
    let mut mixed = Mixed::full(5000, Variant::Plain)?;
    let before = resident()?;
    mixed.add_waiting(1_000_000)?;
    let mut cluster = mixed.cluster;
    cluster.schedule();
    report("blocked: memory per waiting job", (resident()? - before) as f64 / 1e6, "bytes");
    let rounds = (0..10_000).map(|_| {
        cluster.now = cluster.now + Span::from_milliseconds(1);
        let began = Instant::now();
        cluster.schedule();
        began.elapsed()
    });
    report("blocked: p99 round", percentile(&mut Vec::from_iter(rounds), 99) * 1e6, "µs");
    Ok(())
}

/// YuniKorn's benchmark: one application in each of two queues, timed from after submission.
fn like_rate(nodes: usize) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..21 {
        let mut cluster = Cluster::new(json!({"queues": [{"name": "a"}, {"name": "b"}]}))?;
        for _ in 0..nodes {
            cluster.add_node(json!({"resources": {"cpu": 3, "memory": "30Gi"}}))?;
        }
        cluster.schedule();
        for queue in ["a", "b"] {
            let resources = json!({"cpu": 1, "memory": "10Gi"});
            cluster
                .submit(&job(json!({"queue": queue, "tasks": nodes, "resources": resources}))?)?;
        }
        let began = Instant::now();
        let started = cluster.schedule().len();
        times.push(began.elapsed() / u32::try_from(started)?);
    }
    Ok(1.0 / percentile(&mut times, 50))
}

fn like() -> Result<()> {
    let ours = like_rate(5000)?;
    report("like: placements", ours, "per second");
    report("like: cost at 50000 over cost at 5000", ours / like_rate(50_000)?, "times");
    // `bench/run` builds this driver.
    if let Some(driver) = std::env::var_os("YUNIKORN") {
        let run = |_| -> Result<f64> {
            Ok(String::from_utf8(Command::new(&driver).output()?.stdout)?.trim().parse()?)
        };
        let theirs = (0..3).map(run).try_fold(0.0, |best, rate| rate.map(|rate| rate.max(best)))?;
        report("like: yunikorn-core's placements", theirs, "per second");
        report("like: allot over yunikorn-core", ours / theirs, "times");
    }
    Ok(())
}

fn run(nodes: usize, variant: Variant) -> Result<(Cluster, Churn)> {
    let mut mixed = Mixed::full(nodes, variant)?;
    mixed.add_waiting(nodes * 20)?;
    // Reservations and claims begin only after their delays.
    mixed.churn(Span::from_seconds(60))?;
    let churn = mixed.churn(Span::from_seconds(180))?;
    Ok((mixed.cluster, churn))
}

fn mixed(variant: Variant) -> Result<()> {
    let name = if variant == Variant::Plain { "mixed" } else { "unlike" };
    let mut rates = Vec::new();
    for nodes in [5000, 50_000] {
        let (cluster, mut churn) = run(nodes, variant)?;
        let what = |figure| format!("{name}, {nodes} nodes: {figure}");
        report(&what("placements"), churn.rate(), "per second");
        report(&what("p99 round"), percentile(&mut churn.rounds, 99) * 1e3, "ms");
        report(&what("CPUs in use"), cluster.percent_of_cpus_in_use(), "%");
        rates.push(churn.rate());
    }
    report(&format!("{name}: cost at 50000 over cost at 5000"), rates[0] / rates[1], "times");
    Ok(())
}

fn contended() -> Result<()> {
    let rate = contend("contended", Variant::Contended)?;
    let (_, plain) = run(50_000, Variant::Plain)?;
    report("contended: cost over Mixed", plain.rate() / rate, "times");
    Ok(())
}

fn everything() -> Result<()> {
    let rate = contend("everything", Variant::Everything)?;
    let (_, contended) = run(5000, Variant::Contended)?;
    report("everything: cost over Contended", contended.rate() / rate, "times");
    Ok(())
}

/// Returns the placements a second.
fn contend(name: &str, variant: Variant) -> Result<f64> {
    let (cluster, mut churn) = run(5000, variant)?;
    let what = |figure| format!("{name}: {figure}");
    report(&what("placements"), churn.rate(), "per second");
    let evictions = 100.0 * churn.evictions as f64 / churn.placements as f64;
    report(&what("evictions"), evictions, "for 100 placements");
    report(&what("longest round"), percentile(&mut churn.rounds, 100) * 1e3, "ms");
    report(&what("CPUs in use"), cluster.percent_of_cpus_in_use(), "%");
    single_steps(name, variant, cluster)?;
    Ok(churn.rate())
}

/// What a driver cannot break into steps.
fn single_steps(name: &str, variant: Variant, mut cluster: Cluster) -> Result<()> {
    fn time<T>(what: String, step: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let outcome = step();
        report(&what, began.elapsed().as_secs_f64() * 1e3, "ms");
        outcome
    }
    let (now, last) = (cluster.now, JobId(cluster.jobs - 1));
    let what = |step| format!("{name}: {step}");
    time(what("why the last job waits"), || cluster.engine.why(now, last));
    time(what("an estimate of its start"), || cluster.engine.estimated_start(now, last));
    time(what("what needs attention"), || cluster.engine.concerns(now));
    time(what("listing nodes"), || cluster.engine.nodes());
    time(what("a copy for a dry run"), || cluster.engine.clone());
    let config = from_value(mixed::config(5000, variant))?;
    time(what("a new configuration"), || cluster.tell(Input::Configure(&config)))
}

/// A queue takes its guarantee back from ten borrowers, one job of one to eight CPUs at a time.
fn eviction() -> Result<()> {
    let borrowers = (0..10).map(|index| json!({"name": format!("b{index}")}));
    let owner = json!({"name": "owner", "guaranteed": "50%", "preemption_delay": 0});
    let mut cluster = Cluster::new(json!({"queues": Vec::from_iter(borrowers.chain([owner]))}))?;
    for _ in 0..10_000 {
        cluster.add_node(json!({"resources": {"cpu": 30, "memory": "120Gi"}}))?;
    }
    for index in 0..3000 {
        let spec = json!({"queue": format!("b{}", index % 10), "tasks": 10, "priority": index % 3});
        for _ in 0..10 {
            cluster.submit(&job(spec.clone())?)?;
        }
        cluster.now = cluster.now + Span::from_seconds(1);
        cluster.schedule();
    }
    let mut plans = Vec::new();
    for index in 0..2000 {
        cluster.now = cluster.now + Span::from_seconds(1);
        let resources = json!({"cpu": 1 + index % 8});
        cluster.submit(&job(json!({"queue": "owner", "resources": resources}))?)?;
        let began = Instant::now();
        let batch = cluster.engine.schedule(cluster.now, Steps(u64::MAX));
        plans.push(began.elapsed());
        for decision in batch.decisions {
            if let Decision::Stop { attempt, .. } = decision {
                cluster.tell(Input::Ended { attempt, outcome: Outcome::Stopped })?;
            }
        }
        if cluster.schedule().is_empty() {
            return Err("a claimant did not start".into());
        }
    }
    report("eviction: p99 plan", percentile(&mut plans, 99) * 1e3, "ms");
    Ok(())
}
