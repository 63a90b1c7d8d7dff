//! Somewhere for one test's store.

use std::path::PathBuf;

use allot_model::Time;
use allot_store::{Changes, Counters, Error, Lease, Store};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tempfile::TempDir;

pub(crate) struct Place {
    folder: TempDir,
    location: String,
}

impl Place {
    pub(crate) async fn new() -> Self {
        let place = Self::embedded();
        let Ok(server) = std::env::var("ALLOT_TEST_POSTGRES") else { return place };
        let unique = place.folder.path().file_name().unwrap().to_string_lossy().to_lowercase();
        let name = format!("store_{}", unique.trim_start_matches('.'));
        let place = Self { location: format!("{server}/postgres"), ..place };
        place.execute(&format!("CREATE DATABASE {name}")).await;
        Self { location: format!("{server}/{name}"), ..place }
    }

    /// The store is `home/store.db`.
    pub(crate) fn embedded() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("home")).unwrap();
        Self { location: format!("sqlite://{}/home/store.db", folder.path().display()), folder }
    }

    pub(crate) fn is_embedded(&self) -> bool {
        self.location.starts_with("sqlite")
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) async fn open(&self) -> Result<Store, Error> {
        Store::open(&self.location).await
    }

    pub(crate) async fn open_by(&self, name: &str) -> Result<Store, Error> {
        Store::open(self.path(name).to_str().unwrap()).await
    }

    pub(crate) async fn lead(&self) -> (Store, Lease) {
        let store = self.open().await.unwrap();
        let lease = store.lease(Time::ZERO).await.unwrap().unwrap();
        (store, lease)
    }

    pub(crate) async fn back_up(&self, name: &str) -> Result<(), Error> {
        allot_store::backup(&self.location, &self.path(name)).await
    }

    /// As another program would.
    pub(crate) async fn connect(&self) -> AnyConnection {
        sqlx::any::install_default_drivers();
        let create = if self.is_embedded() { "?mode=rwc" } else { "" };
        AnyConnection::connect(&format!("{}{create}", self.location)).await.unwrap()
    }

    pub(crate) async fn execute(&self, script: &str) {
        let mut connection = self.connect().await;
        sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
    }

    pub(crate) async fn count(&self, table: &str) -> i64 {
        let count = sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {table}")));
        count.fetch_one(&mut self.connect().await).await.unwrap()
    }
}

/// A commit that adds a row of some kilobytes, and counts itself as the job `number`.
pub(crate) fn numbered(number: u64) -> Changes {
    let counters = Counters { last_job: number, ..Counters::default() };
    let mut changes = Changes { counters, ..Changes::default() };
    let environment = [("FILLER".to_owned(), "x".repeat(10_000))];
    changes.environments.insert(number.to_string().into(), environment.into());
    changes
}

pub(crate) async fn last_number(store: &Store) -> u64 {
    store.counters().await.unwrap().last_job
}

#[track_caller]
pub(crate) fn assert_says<T>(outcome: Result<T, Error>, cause: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("no error said {cause:?}")).to_string();
    assert!(error.contains(cause), "{cause:?} is not in {error:?}");
}
