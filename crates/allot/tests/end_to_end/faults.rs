//! Work runs while servers, agents and PostgreSQL fail. `.ci/faults` lays the network and runs it.
//!
//! The seed chooses the faults and the jobs. Their timing against each other is the machine's.

mod checks;
mod diary;
mod machine;
mod typist;

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use allot_model::JobId;
use allot_model::api::{Job, JobSummary, QueueUsage};
use fastrand::Rng;

use self::diary::Diary;
use self::machine::{Fault, Machine};
use crate::harness::{Process, User, eventually};

const SERVERS: u8 = 2;
const AGENTS: u8 = 3;
const CPUS: usize = 2;
/// Long faults outlast both this and the leader's lease.
const CONFIG: &str = "
scheduling: {node_timeout: 7s, preemption_delay: 500ms, grace_period: 1s}
queues:
  - {name: a, guaranteed: 50%, preempt_for: [guarantee, priority]}
  - {name: b, guaranteed: 50%, preempt_for: [guarantee, priority]}
";
const OF_ANY_MACHINE: [Fault; 5] =
    [Fault::Kill, Fault::Pause, Fault::CutOff, Fault::DateAhead, Fault::DateBehind];
const MOST_UNFINISHED: usize = 8;

/// The test's own client, which knows every server.
struct Client {
    user: User,
    servers: String,
    token: String,
}

#[test]
#[ignore = "needs .ci/faults"]
fn no_job_is_lost_repeated_or_overcommitted() {
    let mut random = Rng::with_seed(variable("ALLOT_TEST_SEED").parse().unwrap());
    let (began, (client, mut machines)) = (Instant::now(), start_cluster());
    let faults_are_over = AtomicBool::new(false);
    let mut for_jobs = random.fork();
    let (acknowledged, shells) = std::thread::scope(|scope| {
        let submitter = scope.spawn(|| submit_until(&client, &faults_are_over, &mut for_jobs));
        let typist = scope.spawn(|| typist::type_until(&client, &faults_are_over));
        let inflicted = scope.spawn(|| inflict(&mut machines, &mut random)).join();
        faults_are_over.store(true, Ordering::Relaxed);
        println!("faults: {:?}", inflicted.unwrap());
        (submitter.join().unwrap(), typist.join().unwrap())
    });

    let unfinished = || client.read::<Vec<JobSummary>>("jobs").map(|jobs| jobs.len());
    eventually(unfinished, |count| *count == Some(0));
    let diary = Diary::read(&client.user.read(diary::FILE));
    let jobs: Vec<JobSummary> = eventually(|| client.read("jobs --all"), Option::is_some).unwrap();
    let by_name: BTreeMap<_, _> = jobs.iter().map(|job| (&*job.name, job.id)).collect();
    assert_eq!(by_name.len(), jobs.len(), "a repeated submission made a second job");
    for (name, id) in &acknowledged {
        assert_eq!(by_name.get(name.as_str()), Some(id), "an acknowledged job was lost");
    }
    let (mut gangs, mut evictions, mut lacking) = (0, 0, 0);
    for JobSummary { id, .. } in jobs.iter().filter(|job| !job.name.starts_with("shell")) {
        let job: Job = eventually(|| client.read(&format!("job {id}")), Option::is_some).unwrap();
        checks::each_task_finished_once(&job, &diary);
        if job.spec.gang {
            checks::a_gang_started_together(&job);
            gangs += 1;
        }
        let logs = client.start(&format!("logs {id}")).finish();
        lacking += u32::from(!checks::output_is_whole_or_said_not_to_be(&job, &logs, &diary));
        evictions += job.attempts.iter().filter(|attempt| attempt.eviction.is_some()).count();
    }
    assert!(diary.most_at_once_on_a_node() <= CPUS, "a node was overcommitted");
    assert!(gangs > 0 && evictions > 0, "{gangs} gangs and {evictions} evictions show too little");
    let (followers, lines) = (diary.followers(), typist::check(&client.user.read("typed")));
    assert!(
        followers > 0 && lines > 0,
        "{followers} tasks in ranges and {lines} typed lines show too little"
    );

    // A wrong date would show as years. A node that was given up is charged less than it ran.
    let usage: Vec<QueueUsage> = eventually(|| client.read("usage"), Option::is_some).unwrap();
    let charged: f64 = usage.iter().map(|row| row.cpu_hours).sum();
    let most = began.elapsed().as_secs_f64() / 3600.0 * f64::from(AGENTS) * CPUS as f64;
    assert!((diary.cpu_hours() / 2.0..most).contains(&charged), "{charged} CPU hours of {most}");

    let tasks: u32 = jobs.iter().map(|job| job.tasks).sum();
    println!("{} jobs, {tasks} tasks, {} attempts", jobs.len(), diary.attempts());
    println!("{gangs} gangs, {evictions} evictions, {lacking} jobs that lack output");
    println!("{followers} tasks followed another in a range; {shells} shells got {lines} lines");
}

fn start_cluster() -> (Client, Vec<Machine>) {
    let store = format!("{}/postgres", variable("ALLOT_TEST_POSTGRES"));
    let mut machines = Vec::new();
    for index in 0..SERVERS {
        let line = "server --listen 0.0.0.0:7420 --config config.yaml";
        let mut server = Machine::new(index, line, &[("ALLOT_STORE", &store)]);
        server.user.write("config.yaml", CONFIG);
        server.start();
        server.user.until_written("home/address");
        machines.push(server);
    }
    let servers: Vec<_> = machines.iter().map(|server| format!("{}:7420", server.host)).collect();
    let token = machines[0].user.read("home/token");
    let client = Client { user: User::new(), servers: servers.join(","), token };

    let joining = client.start("token create --agent").finish().succeeded();
    for index in SERVERS..SERVERS + AGENTS {
        let line = format!(
            "agent --name n{index} --resources cpu={CPUS} --allow-root --no-cgroups --scratch ."
        );
        let variables = [("ALLOT_SERVER", &*client.servers), ("ALLOT_TOKEN", &joining)];
        let mut agent = Machine::new(index, &line, &variables);
        agent.start();
        machines.push(agent);
    }
    (client, machines)
}

/// Gives the jobs whose ids were printed, by name.
fn submit_until(client: &Client, over: &AtomicBool, random: &mut Rng) -> BTreeMap<String, JobId> {
    client.user.write("task", diary::TASK);
    let mut acknowledged = BTreeMap::new();
    for number in (0..).take_while(|_| !over.load(Ordering::Relaxed)) {
        // If no server answers, a submission is all the more worth trying.
        let unfinished = || client.read::<Vec<JobSummary>>("jobs").map(|jobs| jobs.len());
        eventually(unfinished, |count| *count < Some(MOST_UNFINISHED));
        let mode = if random.bool() { "stop" } else { "continue" };
        let beats = [0, 2, 5, 20, 100][random.usize(..5)];
        // Tasks with no beats are short enough for ranges.
        let tasks = if beats == 0 { random.u32(20..100) } else { random.u32(1..=3) };
        let name = format!("{mode}-{number}");
        let (queue, priority, gang) =
            (["a", "b"][random.usize(..2)], random.u8(..2), beats > 0 && random.u8(..3) == 0);
        let keys = format!(
            "name: {name}, tasks: {tasks}, on_disconnect: {mode}, \
             queue: {queue}, priority: {priority}, gang: {gang}"
        );
        client.user.write("job.yaml", &format!("{{{keys}, command: [sh, task, '{beats}']}}"));
        if let Ok(id) = client.start("submit -f job.yaml").finish().stdout.parse() {
            acknowledged.insert(name, id);
        }
    }
    acknowledged
}

/// Faults overlap, but each machine has one at a time. All are mended by the end.
fn inflict(machines: &mut [Machine], random: &mut Rng) -> BTreeMap<String, u32> {
    let mut counts = BTreeMap::new();
    let mut open: BTreeMap<usize, (Instant, Fault)> = BTreeMap::new();
    let mut deck = Vec::new();
    for _ in 0..variable("ALLOT_TEST_FAULTS").parse().unwrap() {
        let next = Instant::now() + Duration::from_millis(random.u64(500..2500));
        mend_until(machines, &mut open, Some(next));
        if deck.is_empty() {
            deck = every_kind();
            random.shuffle(&mut deck);
        }
        let length =
            if random.u8(..4) == 0 { random.u64(7000..11_000) } else { random.u64(..2000) };
        let kind = if let Some((fault, victims)) = deck.pop().flatten() {
            let index = usize::from(random.u8(victims));
            let machine = &mut machines[index];
            let until = Instant::now() + Duration::from_millis(length);
            if let Some((_, earlier)) = open.insert(index, (until, fault)) {
                machine.mend(earlier);
            }
            machine.suffer(fault);
            format!("{fault:?} {}", if index < SERVERS.into() { "server" } else { "agent" })
        } else {
            let restart = variable("ALLOT_TEST_POSTGRES_RESTART");
            assert!(Command::new("sh").args(["-c", &restart]).status().unwrap().success());
            "Crash PostgreSQL".to_owned()
        };
        *counts.entry(kind).or_default() += 1;
    }
    mend_until(machines, &mut open, None);
    counts
}

/// Each fault with the machines that it may befall. `None` is a crash of PostgreSQL.
fn every_kind() -> Vec<Option<(Fault, Range<u8>)>> {
    let of_servers = OF_ANY_MACHINE.map(|fault| (fault, 0..SERVERS));
    let of_agents = OF_ANY_MACHINE.into_iter().chain([Fault::FullDisk, Fault::Clone]);
    let of_agents = of_agents.map(|fault| (fault, SERVERS..SERVERS + AGENTS));
    of_servers.into_iter().chain(of_agents).map(Some).chain([None, None]).collect()
}

/// These sleeps are the lengths of faults. Nothing is expected to happen within them.
fn mend_until(
    machines: &mut [Machine],
    open: &mut BTreeMap<usize, (Instant, Fault)>,
    end: Option<Instant>,
) {
    let sleep_until = |time: Instant| std::thread::sleep(time - Instant::now());
    while let Some((&index, &(due, fault))) = open.iter().min_by_key(|(_, (due, _))| *due)
        && end.is_none_or(|end| due < end)
    {
        sleep_until(due);
        machines[index].mend(fault);
        open.remove(&index);
    }
    end.into_iter().for_each(sleep_until);
}

impl Client {
    fn command(&self, line: &str) -> Command {
        let mut command = self.user.command(line);
        command.env("ALLOT_SERVER", &self.servers).env("ALLOT_TOKEN", &self.token);
        command
    }

    fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(line))
    }

    fn read<T: serde::de::DeserializeOwned>(&self, line: &str) -> Option<T> {
        serde_json::from_str(&self.start(&format!("{line} --json")).finish().stdout).ok()
    }
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run .ci/faults"))
}
