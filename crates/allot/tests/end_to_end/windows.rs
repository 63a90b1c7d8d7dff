//! `allot window`, and what its victims and trials are shown as.

use allot_model::api::WindowStatus;
use allot_model::{JobState, ReasonCode};

use crate::harness::{Cluster, assert_has};

#[test]
fn a_window_names_what_is_in_its_way_and_then_clears_its_node() {
    let cluster = Cluster::with_cpus(2, "queues: [{name: default}, {name: course}]");
    let victim = cluster.submit("", "sh hold end");
    let [fixed] = cluster.submit_file("{command: [sh, hold, end], restart: false}");
    cluster.until_running(victim, 1);
    cluster.until_running(fixed, 1);
    let create = "window create lab --node n0 --from now --for 1h --queue course";
    let plan = cluster.allot(&format!("{create} --dry-run"));
    assert_has(&plan, "window lab would keep 1 node for course, from ");
    assert_has(&plan, "it would evict these, unless they end first:\n  1 task of job 1, of ");
    assert_has(&plan, "it cannot move these, which would run on into it:\n  1 task of job 2, of ");
    assert_eq!(cluster.json::<Vec<WindowStatus>>("window list"), []);

    assert_eq!(cluster.json::<WindowStatus>(create).effect.evicts[0].job, victim);
    cluster.until_blocked(victim, ReasonCode::Window);
    for command in ["job", "why"] {
        assert_has(
            &cluster.allot(&format!("{command} {victim}")),
            "by window lab, to clear its node",
        );
    }
    assert_has(&cluster.allot("nodes"), "window lab ends in 5");
    assert_has(&cluster.allot("window list"), "ends in 5");
    cluster.until(cluster.submit("--queue course", "true"), JobState::Succeeded);

    cluster.attempt("window delete lob").failed(1, "did you mean `lab`?");
    cluster.allot("window delete lab");
    cluster.until_running(victim, 1);
    assert_has(&cluster.allot("window list --all"), "ended ");
}

#[test]
fn a_notice_names_the_window() {
    let mut cluster = Cluster::with_flags("", "--notify 'cat >> notices'");
    cluster.join("n0", "--resources cpu=1 --slots 2");
    cluster.until_running(cluster.submit("--notify evicted", "sh hold never"), 1);
    cluster.allot("window create repair --node n0 --from now --until 1h");
    assert_has(&cluster.until_written("notices"), "evicted, to clear its node for window repair");
}

#[test]
fn a_wrong_window_is_refused() {
    let cluster = Cluster::with_cpus(1, "");
    for (flags, status, cause) in [
        ("--from now --for 1h", 2, "--node"),
        ("--node n0 --selector a=b --from now --for 1h", 2, "cannot be used with"),
        ("--node n0 --from soon --for 1h", 2, "is not a time"),
        ("--node n0 --from 18 --for 2h", 2, "2h (from now), 18:00"),
        ("--node n0 --from 18:00 --for 2", 2, "like 90m, 2h or 2d"),
        ("--node n0 --from now --until 20", 2, "a bare number"),
        ("--node n0 --from now", 2, "--until"),
        ("--node n0 --from now --for 1h --until 2h", 2, "cannot be used with"),
        ("--node n0 --from 2h --until 1h", 1, "must be after"),
        ("--node n00 --from now --for 1h", 1, "did you mean `n0`?"),
        ("--node n0 --from 2020-01-01 --for 1h", 1, "ended already"),
    ] {
        cluster.attempt(&format!("window create repair {flags}")).failed(status, cause);
    }
    cluster.attempt("window create --from 1h --for 1h --node n0 repair").failed(2, "put it first");
}

#[test]
fn a_job_shows_that_it_is_on_trial() {
    let cluster = Cluster::with_cpus(2, "scheduling: {backfill: evictable, reservation_delay: 0s}");
    cluster.until_running(cluster.submit("", "sh hold first"), 1);
    let large = cluster.submit("--cpu 2", "true");
    let trial = cluster.submit("", "sh hold never");
    cluster.until_running(trial, 1);
    assert_has(&cluster.allot(&format!("job {trial}")), "on trial: evicted if");
    cluster.open("first");
    cluster.until(large, JobState::Succeeded);
    assert_has(&cluster.allot(&format!("why {trial}")), "to take back room that was lent on trial");
}
