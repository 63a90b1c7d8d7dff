//! Copying the store, and starting from the copy.

use allot_model::api::JobSummary;
use nix::sys::signal::Signal;

use crate::harness::{Cluster, User, assert_has};

#[test]
fn a_backup_of_a_running_server_brings_its_jobs_to_another_machine() {
    let cluster = Cluster::new("{}");
    let saved = cluster.submit("", "true");
    cluster.allot("backup copy.db");
    cluster.attempt("backup copy.db").failed(1, "exists");
    cluster.submit("", "true");

    let elsewhere = User::new();
    std::fs::create_dir(elsewhere.path("home")).unwrap();
    std::fs::copy(cluster.path("copy.db"), elsewhere.path("home/allot.db")).unwrap();
    let _server = elsewhere.start("server --listen 127.0.0.1:0");
    elsewhere.until_written("home/address");
    let jobs: Vec<JobSummary> = elsewhere.json("jobs");
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| job.id)), [saved]);
}

#[test]
fn a_start_refuses_an_emptied_store_and_warns_of_a_missing_one() {
    const SERVER: &str = "server --listen 127.0.0.1:0";
    let admin = User::new();
    let log_of_one_run = || {
        let server = admin.start(SERVER);
        admin.until_written("home/address");
        server.signal(Signal::SIGTERM);
        server.finish().stderr
    };
    assert!(!log_of_one_run().contains("missing"));
    assert!(!log_of_one_run().contains("missing"));

    admin.write("home/allot.db", "");
    admin.attempt(SERVER).failed(1, "restore a backup");
    for lost in [&["allot.db"][..], &["allot.db", "allot.db.lock"], &["allot.db", "token"]] {
        for name in lost {
            std::fs::remove_file(admin.path("home").join(name)).unwrap();
        }
        assert_has(&log_of_one_run(), "the store of an earlier run is missing");
    }
}
