//! A second server on an embedded store, and a start on one that is gone.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use allot_store::{Error, Origin};
use sqlx::Connection;

use crate::place::{Place, assert_says, last_number, numbered};

#[tokio::test]
async fn a_second_server_is_refused_by_every_name_of_the_file() {
    let place = Place::embedded();
    place.open().await.unwrap().close().await;
    symlink("home/store.db", place.path("link.db")).unwrap();
    symlink("home", place.path("folder")).unwrap();
    fs::hard_link(place.path("home/store.db"), place.path("hard.db")).unwrap();
    let names = ["home/store.db", "link.db", "folder/store.db", "hard.db"];
    for first in names {
        let store = place.open_by(first).await.unwrap();
        for second in names {
            assert!(matches!(place.open_by(second).await, Err(Error::InUse)), "{first}, {second}");
        }
        store.close().await;
    }

    let _store = place.open().await.unwrap();
    fs::remove_file(place.path("home/store.db.lock")).unwrap();
    assert!(matches!(place.open().await, Err(Error::InUse)));
}

#[tokio::test]
async fn a_server_that_locks_only_the_lock_file_excludes_and_is_excluded() {
    let place = Place::embedded();
    symlink("home/store.db", place.path("link.db")).unwrap();
    for lock in ["home/store.db.lock", "link.db.lock"] {
        let older = File::create(place.path(lock)).unwrap();
        older.try_lock().unwrap();
        assert!(matches!(place.open_by("link.db").await, Err(Error::InUse)), "{lock}");
        older.unlock().unwrap();

        let store = place.open_by("link.db").await.unwrap();
        assert!(older.try_lock().is_err(), "{lock}");
        store.close().await;
    }
}

#[tokio::test]
async fn a_hard_link_is_refused_while_sqlite_has_the_file_open_by_another_name() {
    let place = Place::embedded();
    place.open().await.unwrap().close().await;
    fs::hard_link(place.path("home/store.db"), place.path("hard.db")).unwrap();
    let mut older = place.connect().await;
    sqlx::raw_sql("SELECT * FROM cluster").execute(&mut older).await.unwrap();
    assert!(matches!(place.open_by("hard.db").await, Err(Error::InUse)));
    older.close().await.unwrap();
    place.open_by("hard.db").await.unwrap();
}

#[tokio::test]
async fn an_emptied_store_is_refused_until_it_is_restored_or_deleted() {
    let place = Place::embedded();
    let path = place.path("home/store.db");
    // A file that was made ready for the first start is no emptied store.
    File::create(&path).unwrap();
    let (store, lease) = place.lead().await;
    assert_eq!(store.origin(), Origin::New);
    lease.commit(&numbered(1)).await.unwrap();
    place.back_up("copy.db").await.unwrap();
    store.close().await;

    File::create(&path).unwrap();
    for _ in 0..2 {
        assert_says(place.open().await, "store.db is empty; restore a backup");
    }
    assert_says(place.back_up("nothing.db").await, "store.db is empty");
    place.execute("CREATE TABLE other (a); DROP TABLE other").await;
    assert_says(place.open().await, "store.db is empty; restore a backup");

    fs::copy(place.path("copy.db"), &path).unwrap();
    let store = place.open().await.unwrap();
    assert_eq!((store.origin(), last_number(&store).await), (Origin::Existing, 1));
    store.close().await;

    fs::remove_file(&path).unwrap();
    let store = place.open().await.unwrap();
    assert_eq!((store.origin(), last_number(&store).await), (Origin::Replacement, 0));
}
