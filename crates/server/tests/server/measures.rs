//! What nodes measure of their tasks: now, over time, and as hours of use.

use allot_model::api::{
    Attempt, ErrorCode, Gauge, JobMeasures, JobSummary, Measured, Overview, QueueMeasured,
    QueueUsage,
};
use allot_model::protocol::{
    AttemptMeasure, Ended, Exit, GpuMeasure, Hello, Interruption, Measures, Report, Usage,
};
use allot_model::{AttemptId, Capability, JobId, JobState, Span};
use serde_json::{Value, json};

use crate::agent::{Agent, ended, hello};
use crate::cluster::{Cluster, eventually};
use crate::monitoring::until_metric;
use crate::restarts::count;

const GIB: u64 = 1 << 30;
const MINUTE: u64 = 60;
/// Within a test, such a report is neither stale nor stored.
pub(crate) const SELDOM: Span = Span::from_seconds(600);
/// And such a one is soon both.
const OFTEN: Span = Span::from_milliseconds(1);

pub(crate) fn node(name: &str, running: &[AttemptId]) -> Hello {
    let mut hello = Hello { running: running.to_vec(), ..hello(name, 4) };
    hello.node.resources.set("gpu", 2000);
    hello.node.resources.set("memory", 64 * GIB);
    hello
}

fn gpu_tasks(tasks: u32) -> Value {
    json!({"tasks": tasks, "resources": {"cpu": 2, "gpu": 1, "memory": "4Gi"}})
}

/// The times are totals, in seconds.
pub(crate) fn look(attempt: AttemptId, times: [u64; 3], memory: u64) -> AttemptMeasure {
    let [ran_for, cpu_time, gpu_time] = times.map(Span::from_seconds);
    let usage = Usage {
        cpu_time,
        peak_memory: 2 * memory,
        gpu_time: Some(gpu_time),
        peak_gpu_memory: Some(GIB),
        peak_working_memory: Some(memory),
        working_gpus: Some(1),
        ..Usage::default()
    };
    AttemptMeasure { attempt, ran_for, memory, usage, gpu_memory: Some(GIB), gpus_idle_for: None }
}

pub(crate) fn last_look(look: AttemptMeasure) -> Ended {
    Ended { usage: look.usage, ran_for: Some(look.ran_for), ..ended(look.attempt, Exit::Code(0)) }
}

/// Returns once the scheduler has it.
pub(crate) async fn report(agent: &mut Agent, interval: Span, attempts: &[AttemptMeasure]) {
    let gpu =
        |gpu| GpuMeasure { gpu, busy_percent: Some(250), memory: Some(GIB), total_memory: None };
    let measures = Measures { interval, attempts: attempts.to_vec(), gpus: vec![gpu(1), gpu(9)] };
    agent.report(Report::Measures(measures)).await;
    agent.is_idle().await;
}

pub(crate) async fn two_starts(agent: &mut Agent) -> [AttemptId; 2] {
    let mut attempts = [agent.started().await.attempt, agent.started().await.attempt];
    attempts.sort();
    attempts
}

pub(crate) async fn over_time(cluster: &Cluster, job: JobId, query: &str) -> JobMeasures {
    cluster.get(&format!("/jobs/{job}/measures?{query}")).await.unwrap()
}

async fn until_stored(cluster: &Cluster, rows: &str, expected: i64) {
    eventually(async || (count(cluster, rows).await == expected).then_some(())).await;
}

/// The CPU and GPU minutes that have been busy.
async fn busy_minutes(cluster: &Cluster) -> [f64; 2] {
    let usage: Vec<QueueUsage> = cluster.list("/usage").await;
    let both = [usage[0].measured_cpu_hours, usage[0].measured_gpu_hours];
    both.map(|hours| (hours.unwrap_or_default().busy * 60.0).round())
}

#[tokio::test]
async fn a_look_shows_on_its_attempt_job_node_partition_and_queue_while_it_is_current() {
    let queues = json!([{"name": "lab", "queues": [{"name": "vision"}]}]);
    let cluster = Cluster::with_config(json!({"queues": queues})).await;
    let (mut agent, welcome) = Agent::try_join(&cluster, node("n1", &[])).await.unwrap();
    assert!(welcome.capabilities.has(Capability::Measures));
    let mut job = gpu_tasks(2);
    job["queue"] = json!("lab.vision");
    let id = cluster.submit(job).await;
    let [working, idle] = two_starts(&mut agent).await;
    let mut stranger = Agent::join(&cluster, node("n2", &[])).await;
    report(&mut stranger, SELDOM, &[look(working, [10, 10, 10], GIB)]).await;
    assert_eq!(cluster.job(id).await.summary.measured, None);

    let mut watch = cluster.watch(&[id]).await;
    watch.next::<JobSummary>().await.unwrap();
    let idling = |ran_for| AttemptMeasure {
        gpus_idle_for: Some(Span::from_seconds(ran_for)),
        ..look(idle, [ran_for, 0, 0], GIB)
    };
    report(&mut agent, SELDOM, &[look(working, [10, 1, 1], GIB), idling(10)]).await;
    report(&mut agent, SELDOM, &[look(working, [20, 16, 9], 2 * GIB), idling(20)]).await;
    let both = Measured {
        tasks: 2,
        cpu: Gauge { busy: 1500, held: 4000 },
        memory: Gauge { busy: 3 * GIB, held: 8 * GIB },
        gpu: Some(Gauge { busy: 800, held: 2000 }),
        gpu_memory: Some(2 * GIB),
        gpu_memory_held: None,
        gpus_idle_for: None,
    };
    let (job, own_node) = (cluster.job(id).await, cluster.nodes().await.remove(0));
    let listed = cluster.list::<JobSummary>("/jobs").await.remove(0);
    let overview: Overview = cluster.get("/overview").await.unwrap();
    let queue = cluster.list::<QueueMeasured>("/queues/measures").await.remove(0);
    let sums = [job.summary.measured, listed.measured, own_node.measured, Some(queue.measured)];
    assert_eq!((sums, overview.partitions[0].measured), ([Some(both); 4], Some(both)));
    let Attempt { cpu_time, peak_memory, .. } = job.attempts[0];
    assert_eq!((cpu_time, peak_memory), (Some(Span::from_seconds(16)), Some(4 * GIB)));
    assert_eq!(job.attempts[1].measured.unwrap().gpus_idle_for, Some(Span::from_seconds(20)));
    assert_eq!(Vec::from_iter(own_node.gpus.iter().map(|it| it.busy_percent)), [None, Some(100)]);
    let labels = r#"depth="1",partition="default",queue="lab""#;
    for line in [
        format!(r#"allot_queue_measured_busy{{{labels},resource="gpu"}} 0.8"#),
        format!(r#"allot_queue_measured_held{{{labels},resource="cpu"}} 4"#),
        format!("allot_queue_idle_gpus{{{labels}}} 1"),
        format!("allot_queue_longest_gpu_idle_seconds{{{labels}}} 20"),
    ] {
        until_metric(&cluster, &line).await;
    }
    until_stored(&cluster, "attempts WHERE record LIKE '%tally%'", 0).await;

    // The watch has had nothing to tell until this end, after which only the idle task counts.
    agent.end(last_look(look(working, [21, 17, 10], 2 * GIB))).await;
    assert_eq!(watch.next::<JobSummary>().await.unwrap().counts.succeeded, 1);
    let job = cluster.job(id).await;
    assert_eq!(job.summary.measured, job.attempts[1].measured);
    assert_eq!(job.attempts[0].gpu_time, Some(Span::from_seconds(10)));

    let absurd = look(idle, [1 << 34; 3], u64::MAX / 2);
    report(&mut agent, SELDOM, &[absurd]).await;
    let Measured { cpu, memory, gpu, .. } = cluster.job(id).await.summary.measured.unwrap();
    assert_eq!((cpu.busy, memory.busy, gpu.unwrap().busy), (16_384_000, 1 << 50, 1000));

    // A report replaces the last, is soon stale, and does not outlive its connection.
    report(&mut agent, SELDOM, &[]).await;
    assert_eq!(cluster.job(id).await.attempts[1].cpu_time, None);
    let is_gone = async || cluster.nodes().await[0].gpus[1].memory.is_none().then_some(());
    report(&mut agent, OFTEN, &[idling(30)]).await;
    eventually(is_gone).await;
    assert_eq!(cluster.job(id).await.summary.measured, None);
    report(&mut agent, SELDOM, &[idling(40)]).await;
    drop(agent);
    eventually(is_gone).await;
    assert_eq!(cluster.list::<QueueMeasured>("/queues/measures").await, []);
}

#[tokio::test]
async fn use_over_time_outlives_the_server_and_the_tasks_but_not_the_job() {
    let mut cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, node("n1", &[])).await;
    let brief = cluster.submit(json!({})).await;
    let attempt = agent.started().await.attempt;
    agent.end(last_look(look(attempt, [1, 1, 0], GIB))).await;
    assert_eq!(over_time(&cluster, brief, "").await.times, []);

    let id = cluster.submit(gpu_tasks(2)).await;
    let [first, second] = two_starts(&mut agent).await;
    let looks = [look(first, [10, 5, 10], GIB), look(second, [10, 10, 0], 3 * GIB)];
    report(&mut agent, OFTEN, &looks).await;
    until_stored(&cluster, "measures", 3).await;
    cluster.replace_server().await;
    let early = over_time(&cluster, id, "").await;
    assert_eq!((early.cpu.busy[0], early.cpu.held[0]), (Some(1.5), Some(4.0)));
    assert_eq!(early.gpu.unwrap().busy[0], Some(1.0));
    assert_eq!(over_time(&cluster, id, "task=1").await.memory.busy[0], Some(3.0 * GIB as f32));
    let refusal = cluster.get::<Value>(&format!("/jobs/{id}/measures?task=2")).await.unwrap_err();
    assert_eq!(refusal.code, ErrorCode::Invalid);

    let mut agent = Agent::join(&cluster, node("n1", &[first, second])).await;
    report(&mut agent, SELDOM, &[look(first, [20, 25, 10], GIB)]).await;
    let shows_both = async |query| {
        let measures = over_time(&cluster, id, query).await;
        (measures.times[0] == early.times[0] && measures.cpu.busy.contains(&Some(2.0)))
            .then_some(())
    };
    eventually(async || shows_both("").await).await;
    agent.end(last_look(look(first, [30, 26, 10], GIB))).await;
    agent.end(last_look(look(second, [30, 10, 0], GIB))).await;
    assert_eq!([shows_both("").await, shows_both("task=0").await], [Some(()); 2]);
    let peaks = r#""cpu":2000,"memory":3221225472,"memory_with_cache":6442450944,"working_gpus":1,"gpu_memory":1073741824,"#;
    let job = format!(r#"jobs WHERE record LIKE '%{peaks}"measured_milliseconds":60000}}%'"#);
    until_stored(&cluster, &job, 1).await;

    let alone = cluster.submit(json!({})).await;
    let attempt = agent.started().await.attempt;
    report(&mut agent, SELDOM, &[look(attempt, [4, 1, 1], GIB)]).await;
    let measures = over_time(&cluster, alone, "task=0").await;
    assert_eq!((measures.cpu.busy[0], measures.gpu), (Some(0.25), None));
    agent.exit(attempt, 0).await;
    until_stored(&cluster, &format!("measures WHERE job IN ({brief}, {alone})"), 1).await;

    cluster.restart_with(|options| options.retention = Span::from_milliseconds(1)).await;
    until_stored(&cluster, "measures", 0).await;
    assert_eq!(busy_minutes(&cluster).await[0], 1.0);
}

#[tokio::test]
async fn busy_hours_are_counted_once_across_restarts_losses_and_adoptions() {
    let mut cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, node("n1", &[])).await;
    let id = cluster.submit(gpu_tasks(1)).await;
    let attempt = agent.started().await.attempt;
    let unmeasured = eventually(async || cluster.list::<QueueUsage>("/usage").await.pop()).await;
    assert_eq!((unmeasured.measured_cpu_hours, unmeasured.measured_gpu_hours), (None, None));

    let after = |minutes: u64| look(attempt, [2, 3, 1].map(|rate| rate * minutes * MINUTE), GIB);
    report(&mut agent, OFTEN, &[after(1)]).await;
    until_stored(&cluster, "attempts WHERE record LIKE '%tally%'", 1).await;
    report(&mut agent, SELDOM, &[after(2)]).await;
    assert_eq!(busy_minutes(&cluster).await, [6.0, 2.0]);

    // The second look is lost with the server, and the third makes up for it.
    cluster.replace_server().await;
    assert_eq!(busy_minutes(&cluster).await, [3.0, 1.0]);
    cluster.lose_all_nodes().await;
    let mut agent = Agent::join(&cluster, node("n1", &[attempt])).await;
    report(&mut agent, SELDOM, &[after(3)]).await;
    assert_eq!(busy_minutes(&cluster).await, [9.0, 3.0]);
    agent.end(last_look(after(4))).await;
    cluster.until(id, JobState::Succeeded).await;
    let [all] = &cluster.list::<QueueUsage>("/usage").await[..] else { panic!() };
    assert_eq!(all.measured_cpu_hours.unwrap().held, all.cpu_hours);
    assert_eq!(all.measured_gpu_hours.unwrap().held, all.gpu_hours);

    // A task too short for a look counts by its end. Nobody saw its GPU, so that is no waste.
    cluster.submit(gpu_tasks(1)).await;
    let mut end = last_look(look(agent.started().await.attempt, [MINUTE, MINUTE, 0], GIB));
    end.usage.gpu_time = None;
    agent.end(end).await;
    cluster.restart().await;
    assert_eq!(busy_minutes(&cluster).await, [13.0, 4.0]);
    let later = cluster.list::<QueueUsage>("/usage").await.remove(0);
    assert_eq!(later.measured_gpu_hours, all.measured_gpu_hours);
}

#[tokio::test]
async fn gpu_hours_that_an_absent_agent_did_not_see_are_not_counted_as_measured() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, node("n1", &[])).await;
    let id = cluster.submit(gpu_tasks(1)).await;
    let attempt = agent.started().await.attempt;
    // Hours are rounded, so there must be enough of them to take a part of.
    let is_enough = |usage: &QueueUsage| usage.gpu_hours > 1e-4;
    eventually(async || cluster.list("/usage").await.pop().filter(is_enough)).await;
    let mut end = last_look(look(attempt, [40, 10, 10], GIB));
    end.usage.gpus_seen_for = Some(Span::from_seconds(10));
    agent.end(end).await;
    cluster.until(id, JobState::Succeeded).await;
    let usage = cluster.list::<QueueUsage>("/usage").await.remove(0);
    let part = usage.measured_gpu_hours.unwrap().held / usage.gpu_hours;
    assert!((part - 0.25).abs() < 0.01, "{usage:?}");
}

#[tokio::test]
async fn use_stays_with_the_queue_that_a_job_leaves_and_its_peaks_with_the_job() {
    let queues = json!([{"name": "default"}, {"name": "later"}]);
    let cluster = Cluster::with_config(json!({"queues": queues})).await;
    let mut agent = Agent::join(&cluster, node("n1", &[])).await;
    let id = cluster.submit(gpu_tasks(2)).await;
    let [long, brief] = two_starts(&mut agent).await;
    eventually(async || cluster.list::<QueueUsage>("/usage").await.pop()).await;
    report(&mut agent, SELDOM, &[look(long, [MINUTE, 2 * MINUTE, 0], GIB)]).await;
    let change = json!({"change": {"update": {"queue": "later"}}, "jobs": [id]});
    let changed: Value = cluster.post("/jobs/change", change).await.unwrap();
    assert_eq!(changed["jobs"][0]["queue"], "later", "{changed}");
    report(&mut agent, SELDOM, &[look(long, [2 * MINUTE, 3 * MINUTE, 0], GIB)]).await;
    assert_eq!(busy_minutes(&cluster).await, [2.0, 0.0]);
    assert_eq!(&*cluster.list::<QueueMeasured>("/queues/measures").await[0].queue, "later");

    // No look has seen this one's working memory, so its whole peak counts.
    let mut end = last_look(look(brief, [1, 0, 0], 2 * GIB));
    end.usage.peak_working_memory = None;
    agent.end(Ended { interruption: Some(Interruption::OutOfMemory { limit: None }), ..end }).await;
    let peaks = r#"'%"cpu":2000,"memory":4294967296,%"ran_out_of_memory":true%'"#;
    until_stored(&cluster, &format!("jobs WHERE record LIKE {peaks}"), 1).await;
}
