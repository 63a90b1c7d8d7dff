//! What may befall an embedded store's files while it is in use.

use std::fs::{self, File};

use allot_model::Time;
use allot_store::{Lease, Store};

use crate::place::{Place, assert_says, last_number, numbered};

const DATABASE: &str = "home/store.db";
const LOG: &str = "home/store.db-wal";

type Harm = fn(&Place);

/// With commit 1 in `copy.db`, 2 in the database and 3 in its log.
async fn in_use() -> (Place, Store, Lease) {
    let place = Place::embedded();
    let (store, lease) = place.lead().await;
    lease.commit(&numbered(1)).await.unwrap();
    place.back_up("copy.db").await.unwrap();
    lease.commit(&numbered(2)).await.unwrap();
    place.execute("PRAGMA wal_checkpoint(TRUNCATE)").await;
    lease.commit(&numbered(3)).await.unwrap();
    (place, store, lease)
}

fn length(place: &Place, name: &str) -> u64 {
    place.path(name).metadata().unwrap().len()
}

fn resize(place: &Place, name: &str, length: u64) {
    File::options().write(true).open(place.path(name)).unwrap().set_len(length).unwrap();
}

fn remove(place: &Place, name: &str) {
    fs::remove_file(place.path(name)).unwrap();
}

fn rename(place: &Place, from: &str, to: &str) {
    fs::rename(place.path(from), place.path(to)).unwrap();
}

fn halve_and_pad(place: &Place, name: &str) {
    let before = length(place, name);
    resize(place, name, before / 2);
    resize(place, name, before);
}

#[tokio::test]
async fn no_commit_succeeds_once_a_file_is_lost() {
    let harms: [(Harm, &str); 11] = [
        (|place| fs::remove_dir_all(place.path("home")).unwrap(), "db has been deleted or moved"),
        (|place| rename(place, "home", "away"), "db has been deleted or moved"),
        (|place| remove(place, DATABASE), "db has been deleted or moved"),
        (|place| remove(place, LOG), "db-wal has been deleted or moved"),
        (|place| rename(place, "copy.db", DATABASE), "db has been replaced"),
        (|place| resize(place, DATABASE, 0), "db has been emptied"),
        (|place| resize(place, DATABASE, length(place, DATABASE) / 2), "db has been emptied"),
        (
            |place| drop(fs::copy(place.path("copy.db"), place.path(DATABASE))),
            "db has been emptied",
        ),
        (|place| resize(place, LOG, 0), "db-wal has been emptied"),
        (|place| resize(place, LOG, length(place, LOG) - 1), "db-wal has been emptied"),
        (|place| halve_and_pad(place, LOG), "db-wal has been emptied"),
    ];
    for (harm, cause) in harms {
        let (place, store, lease) = in_use().await;
        harm(&place);
        assert_says(lease.commit(&numbered(4)).await, cause);
        assert_says(store.lease(Time::ZERO).await, cause);
        store.close().await;
    }
}

#[tokio::test]
async fn a_deleted_log_is_noticed_with_no_commit_and_what_it_held_is_saved_at_once() {
    let (place, _store, lease) = in_use().await;
    remove(&place, LOG);
    assert_says::<()>(Err(lease.watch().await), "db-wal has been deleted");
    fs::copy(place.path(DATABASE), place.path("after_a_crash.db")).unwrap();
    assert_eq!(last_number(&place.open_by("after_a_crash.db").await.unwrap()).await, 3);
}

#[tokio::test]
async fn an_idle_server_keeps_nothing_in_its_log_alone() {
    let (place, _store, lease) = in_use().await;
    let before = length(&place, DATABASE);
    let copied = async {
        while length(&place, DATABASE) == before {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        error = lease.watch() => panic!("{error}"),
        copied = tokio::time::timeout(std::time::Duration::from_secs(60), copied) => copied.unwrap(),
    }
    // The database only grows when the log is copied to it, which must not look like harm.
    lease.commit(&numbered(4)).await.unwrap();
}

#[tokio::test]
async fn a_restart_finds_a_whole_store_after_its_log_was_cut_or_a_backup_was_moved_over_it() {
    let harms: [(Harm, u64); 2] =
        [(|place| halve_and_pad(place, LOG), 2), (|place| rename(place, "copy.db", DATABASE), 1)];
    for (harm, expected) in harms {
        let (place, store, _lease) = in_use().await;
        harm(&place);
        store.close().await;
        // Under other names, since this process may still have the damaged files open.
        fs::copy(place.path(DATABASE), place.path("next.db")).unwrap();
        fs::copy(place.path(LOG), place.path("next.db-wal")).unwrap();
        let next = place.open_by("next.db").await.unwrap();
        assert_eq!(last_number(&next).await, expected);
        assert!(next.environment(&expected.to_string()).await.unwrap().is_some());
    }
}

#[tokio::test]
async fn a_folder_that_is_put_back_is_used_again() {
    let (place, store, lease) = in_use().await;
    rename(&place, "home", "away");
    assert_says(lease.commit(&numbered(4)).await, "deleted or moved");
    rename(&place, "away", "home");
    store.lease(Time::ZERO).await.unwrap().unwrap().commit(&numbered(5)).await.unwrap();
    store.close().await;
    assert_eq!(last_number(&place.open().await.unwrap()).await, 5);
}

#[tokio::test]
async fn maintenance_through_sqlite_is_no_loss() {
    let (place, store, lease) = in_use().await;
    let chores = [
        "PRAGMA wal_checkpoint(PASSIVE)",
        "PRAGMA wal_checkpoint(RESTART)",
        "DELETE FROM environments WHERE digest <> '1'; VACUUM",
        "PRAGMA wal_checkpoint(TRUNCATE)",
    ];
    let maintain = async {
        for chore in chores.iter().cycle().take(40) {
            place.execute(chore).await;
        }
    };
    let commit = async {
        for number in 4..400 {
            lease.commit(&numbered(number)).await.unwrap();
        }
    };
    tokio::join!(maintain, commit);
    assert_eq!(last_number(&store).await, 399);
}
