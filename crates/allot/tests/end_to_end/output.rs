//! Output is whole, or else it is said not to be.

use std::io::Write;
use std::net::TcpStream;

use allot_model::JobState;
use procfs::process::all_processes;

use crate::harness::{Cluster, eventually};

#[test]
fn an_expired_log_is_not_taken_for_a_silent_one() {
    let mut cluster = Cluster::new("{}");
    cluster.join("n0", "--log-retention 1s");
    let (silent, talking) = (cluster.submit("", "true"), cluster.submit("", "echo hello"));
    cluster.until(silent, JobState::Succeeded);
    cluster.until(talking, JobState::Succeeded);
    eventually(|| cluster.attempt(&format!("logs {talking}")), |read| read.stdout.is_empty())
        .failed(1, "its output was removed under the --log-retention of 1s on n0");
    assert_eq!(cluster.allot(&format!("logs {silent}")), "");
}

#[test]
fn many_tasks_that_print_at_once_are_followed_whole() {
    let cluster = Cluster::with_cpus(8, "{}");
    let printed = cluster.allot("run --quiet --tasks 16 -- seq 100000");
    let sum: u64 = printed.lines().map(|line| line.parse::<u64>().unwrap()).sum();
    assert_eq!(sum, 16 * 5_000_050_000);
}

#[test]
fn streams_that_nobody_reads_hold_little_memory_and_hold_up_no_reader() {
    const STREAMS: u64 = 300;
    let cluster = Cluster::with_cpus(1, "{}");
    let job = cluster.submit("", "yes | head -c 4000000");
    cluster.until(job, JobState::Succeeded);
    let peaks = || {
        let is_ours = |folder| folder == cluster.path(".").canonicalize().unwrap();
        let ours =
            all_processes().unwrap().flatten().filter(|process| process.cwd().is_ok_and(is_ours));
        ours.filter_map(|process| process.status().ok()?.vmhwm).sum::<u64>()
    };
    let before = peaks();

    let token = cluster.read("home/token");
    let request = format!(
        "GET /api/v1/jobs/{job}/logs HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {}\r\n\r\n",
        token.trim()
    );
    let open = |_| {
        let mut stream = TcpStream::connect(&cluster.address).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    };
    let streams: Vec<_> = (0..STREAMS).map(open).collect();
    for stream in &streams {
        eventually(|| stream.peek(&mut [0; 4096]).unwrap(), |bytes| *bytes == 4096);
    }
    assert_eq!(cluster.allot(&format!("logs {job}")).len(), 4_000_000);
    let kibibytes_each = (peaks() - before) / STREAMS;
    assert!(kibibytes_each < 512, "{kibibytes_each}");
}
