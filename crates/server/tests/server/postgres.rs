//! Switchovers, PgBouncer and TLS, against programs that each test starts. `.ci/postgres` runs these.

mod programs;

use allot_model::JobId;
use allot_server::{Options, Server};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use self::programs::{Postgres, Program, free_port};
use crate::agent::{Agent, hello};
use crate::cluster::{Cluster, eventually};
use crate::stores::until_unhealthy;

async fn cluster_on(url: &str) -> Cluster {
    let mut cluster = Cluster::start().await;
    cluster.store = url.to_owned();
    cluster.restart().await;
    cluster
}

async fn refusal(url: &str) -> String {
    let error = Server::start(Options::new(url, "root")).await.err().unwrap().to_string();
    assert!(!error.contains(programs::PASSWORD), "{error}");
    error
}

/// Submits a job as soon as the server takes one, and expects that it has kept `earlier`.
async fn assert_goes_on(cluster: &Cluster, earlier: JobId) {
    let later = eventually(async || cluster.try_submit(json!([{}])).await.ok()).await[0];
    let ids = cluster.ids("all=true").await;
    assert!(ids.contains(&earlier) && ids.contains(&later), "{ids:?}");
}

#[tokio::test]
#[ignore = "needs .ci/postgres"]
async fn the_server_follows_a_switchover_past_an_old_primary_that_is_back_as_a_standby() {
    let mut first = Postgres::start(&[], "").await;
    let second = first.standby().await;
    let url = programs::url(&[free_port(), first.port(), second.port()]);
    let cluster = cluster_on(&format!("{url}?target_session_attrs=read-write")).await;
    let id = cluster.submit(json!({})).await;

    first.demote().await;
    until_unhealthy(&cluster, &format!(":{}: it is read-only", first.port())).await;
    second.execute("SELECT pg_promote()").await;
    assert_goes_on(&cluster, id).await;
    assert_eq!(Agent::join(&cluster, hello("n1", 1)).await.run_one().await.job, id);
}

#[tokio::test]
#[ignore = "needs .ci/postgres"]
async fn the_server_leaves_a_primary_that_is_frozen() {
    let first = Postgres::start(&[], "").await;
    let second = first.standby().await;
    first.execute("ALTER SYSTEM SET synchronous_standby_names = '*'").await;
    first.execute("SELECT pg_reload_conf()").await;
    let url = programs::url(&[first.port(), second.port()]);
    let cluster = cluster_on(&format!("{url}?connect_timeout=2")).await;
    let id = cluster.submit(json!({})).await;

    let _frozen = first.freeze();
    let error = cluster.try_submit(json!([{}])).await.unwrap_err();
    assert!(error.message.contains("it has not answered for"), "{error}");
    second.execute("SELECT pg_promote()").await;
    assert_goes_on(&cluster, id).await;
}

#[tokio::test]
#[ignore = "needs .ci/postgres"]
async fn the_server_works_through_pgbouncer_as_it_comes_and_follows_it_to_a_new_primary() {
    let mut first = Postgres::start(&[], "").await;
    let second = first.standby().await;
    let pooler = Program::pgbouncer(first.port()).await;
    let mut cluster = cluster_on(&programs::url(&[pooler.port()])).await;
    let id = cluster.submit(json!({})).await;
    // The next server gets the connections of this one.
    cluster.restart().await;
    assert_goes_on(&cluster, id).await;

    first.demote().await;
    until_unhealthy(&cluster, "it is read-only").await;
    second.execute("SELECT pg_promote()").await;
    pooler.point_at(second.port());
    assert_goes_on(&cluster, id).await;
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

#[tokio::test]
#[ignore = "needs .ci/postgres"]
async fn over_tls_the_authority_and_each_hosts_name_are_checked() {
    let (ours, theirs, key) =
        (authority("ours"), authority("theirs"), KeyPair::generate().unwrap());
    let names = CertificateParams::new(["db.example".to_owned()]).unwrap();
    let files = [
        ("server.crt", names.signed_by(&key, &ours).unwrap().pem()),
        ("server.key", key.serialize_pem()),
        ("ours.pem", ours.pem()),
        ("theirs.pem", theirs.pem()),
        ("pg_hba.conf", "hostssl all all samehost scram-sha-256".to_owned()),
    ];
    let postgres = Postgres::start(&files, "ssl = on").await;
    let plain = programs::url(&[postgres.port()]);
    let verified = |hosts: &str, roots| {
        let (address, roots) = (programs::host(), postgres.file(roots));
        let places = format!("host={hosts}&hostaddr={address},{address}");
        format!("{plain}?{places}&sslmode=verify-full&sslrootcert={}", roots.display())
    };

    for (url, cause) in [
        (format!("{plain}?sslmode=disable"), "no encryption"),
        (verified("db.example,db.example", "theirs.pem"), "UnknownIssuer"),
        (verified("a.example,b.example", "ours.pem"), "not valid for name \"b.example\""),
    ] {
        let refusal = refusal(&url).await;
        assert!(refusal.contains(cause), "{refusal}");
    }
    let cluster = cluster_on(&verified("a.example,db.example", "ours.pem")).await;
    let id = cluster.submit(json!({})).await;
    assert_eq!(Agent::join(&cluster, hello("n1", 1)).await.run_one().await.job, id);
}

#[tokio::test]
#[ignore = "needs .ci/postgres"]
async fn no_store_is_made_in_a_database_that_cannot_hold_every_name() {
    let postgres = Postgres::start(&[], "").await;
    postgres.execute("CREATE DATABASE narrow ENCODING LATIN1 TEMPLATE template0").await;
    let refusal = refusal(&format!("{}?dbname=narrow", programs::url(&[postgres.port()]))).await;
    assert!(refusal.contains("encoding is LATIN1"), "{refusal}");
}
