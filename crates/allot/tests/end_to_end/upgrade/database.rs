//! Makes stores without the help of any version of allot.

use sqlx::{AnyConnection, AssertSqlSafe, Connection};

use crate::harness::User;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Database {
    Sqlite,
    Postgres,
}

impl Database {
    /// A new and empty store, as `--store` takes it.
    pub(super) fn create(self, owner: &User) -> String {
        match self {
            Self::Sqlite => {
                owner.write("store.db", "");
                format!("sqlite://{}", owner.path("store.db").display())
            }
            Self::Postgres => {
                let server = std::env::var("ALLOT_TEST_POSTGRES").expect("run .ci/upgrade");
                let name = format!("upgrade_{}", fastrand::u64(..));
                execute(&format!("{server}/postgres"), format!("CREATE DATABASE {name}"));
                format!("{server}/{name}")
            }
        }
    }
}

pub(super) fn execute(store: &str, script: String) {
    sqlx::any::install_default_drivers();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut connection = AnyConnection::connect(store).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
    });
}
