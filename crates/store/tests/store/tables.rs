//! Tables that another program empties, drops, puts back or locks.

use allot_model::{PastFigures, PastUse, Time};
use allot_store::{Changes, Error};
use sqlx::Connection;

use crate::place::{Place, assert_says, last_number, numbered};

#[tokio::test]
async fn an_emptied_or_dropped_table_stops_commits_and_new_terms() {
    for (harm, cause) in [
        ("DELETE FROM cluster", "its table `cluster` has been emptied"),
        ("DELETE FROM versions", "its table `versions` has been emptied"),
        ("DELETE FROM environments", "its table `environments` has been emptied"),
        ("DROP TABLE attempts", "a table has been dropped"),
    ] {
        let place = Place::new().await;
        let (store, lease) = place.lead().await;
        lease.commit(&numbered(1)).await.unwrap();
        place.execute(harm).await;
        assert_says(lease.commit(&numbered(2)).await, cause);
        assert_says::<()>(Err(lease.watch().await), cause);
        lease.release().await;
        assert_says(store.lease(Time::ZERO).await, cause);
    }
}

#[tokio::test]
async fn a_start_on_emptied_tables_is_refused() {
    let place = Place::new().await;
    place.open().await.unwrap().close().await;
    place.execute("DELETE FROM cluster; DELETE FROM versions").await;
    assert_says(place.open().await, "has been emptied; restore a backup");
}

#[tokio::test]
#[ignore = "needs .ci/postgres"]
async fn a_server_that_a_migration_overtakes_gets_no_lease() {
    let place = Place::new().await;
    let (store, mut newer) = (place.open().await.unwrap(), place.connect().await);
    let migration =
        "BEGIN; UPDATE cluster SET epoch = epoch + 1; INSERT INTO versions VALUES (99, '9.9.9')";
    sqlx::raw_sql(migration).execute(&mut newer).await.unwrap();
    let finish = async {
        let blocked =
            "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        while place.count(blocked).await == 0 {}
        sqlx::raw_sql("COMMIT").execute(&mut newer).await.unwrap();
    };
    assert_says(tokio::join!(store.lease(Time::ZERO), finish).0, "9.9.9");
}

#[tokio::test]
async fn the_first_release_cannot_take_the_lease_of_a_migrated_store() {
    let place = Place::new().await;
    place.open().await.unwrap().close().await;
    let take = sqlx::raw_sql("UPDATE cluster SET epoch = epoch + 1, lease_until = 1");
    let refusal = take.execute(&mut place.connect().await).await.unwrap_err();
    assert!(refusal.to_string().contains("lease_until"), "{refusal}");
}

#[tokio::test]
async fn retention_may_empty_a_table() {
    let place = Place::new().await;
    let (_store, lease) = place.lead().await;
    lease.commit(&numbered(1)).await.unwrap();
    while lease.forget(Time::ZERO).await.unwrap() {}
    assert_eq!(place.count("environments").await, 0);
    lease.commit(&numbered(2)).await.unwrap();
}

#[tokio::test]
async fn an_entry_of_the_past_replaces_its_last_however_long_its_path_is() {
    let place = Place::new().await;
    let (store, lease) = place.lead().await;
    // PostgreSQL would compress a path that repeats itself until it fits an index.
    let queue = String::from_iter(
        (1..250u64).map(|it| format!("{:x}", it.wrapping_mul(0x9e37_79b9_7f4a_7c15))),
    );
    for spent in [1, 2] {
        let figures = PastFigures::Spent { cpu: [spent; 5], gpu: [0; 5] };
        let entry = PastUse { queue: queue.as_str().into(), user: None, time: Time::ZERO, figures };
        let past = [(entry.key(), entry.clone())].into();
        lease.commit(&Changes { past, ..numbered(spent) }).await.unwrap();
        assert_eq!(store.foundation().await.unwrap().past, [entry]);
    }
}

/// As when a standby that lagged is promoted.
#[tokio::test]
async fn a_store_that_has_lost_its_last_commit_needs_a_new_term() {
    let place = Place::new().await;
    let (store, lease) = place.lead().await;
    lease.commit(&numbered(1)).await.unwrap();
    place.execute("CREATE TABLE earlier AS SELECT counters FROM cluster").await;
    lease.commit(&numbered(2)).await.unwrap();
    place.execute("UPDATE cluster SET counters = (SELECT counters FROM earlier)").await;
    assert!(matches!(lease.commit(&numbered(3)).await, Err(Error::Reverted)));

    lease.release().await;
    place.execute("UPDATE cluster SET leased_until = 0").await;
    let lease = store.lease(Time::ZERO).await.unwrap().unwrap();
    assert_eq!(last_number(&store).await, 1);
    lease.commit(&numbered(3)).await.unwrap();
}

#[tokio::test]
async fn behind_a_held_lock_a_commit_and_a_sweep_give_up() {
    let held_up = async |is_sweep| {
        let place = Place::new().await;
        let (_store, lease) = place.lead().await;
        let mut other = place.connect().await;
        let lock = match place.is_embedded() {
            true => "BEGIN IMMEDIATE",
            false => "BEGIN; LOCK TABLE environments IN EXCLUSIVE MODE",
        };
        sqlx::raw_sql(lock).execute(&mut other).await.unwrap();
        let outcome = match is_sweep {
            true => lease.forget(Time::ZERO).await.map(drop),
            false => lease.commit(&numbered(1)).await,
        };
        assert_says(outcome, "timed out after 5 s behind a lock");
        other.close().await.unwrap();
        lease.commit(&numbered(1)).await.unwrap();
    };
    tokio::join!(held_up(false), held_up(true));
}

#[tokio::test]
async fn a_large_commit_with_zero_bytes_in_its_texts_is_stored_whole() {
    let place = Place::new().await;
    let (store, lease) = place.lead().await;
    let environment = || [("A\0".to_owned(), format!("{}\0", "x".repeat(700_000)))].into();
    let environments = (0..40).map(|index| (index.to_string().into(), environment())).collect();
    lease.commit(&Changes { environments, ..Changes::default() }).await.unwrap();
    assert_eq!(place.count("environments").await, 40);
    assert_eq!(store.environment("39").await.unwrap(), Some(environment()));
    assert_eq!(store.environment("\0").await.unwrap(), None);
}
