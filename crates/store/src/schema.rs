//! Brings a store's tables up to this version.

use sqlx::Row;
use sqlx::any::AnyRow;

use crate::Error;
use crate::pool::Pool;
use crate::sql::Sql;

/// A store at version N has had the first N. A released one never changes.
const MIGRATIONS: [&str; 2] =
    [include_str!("../migrations/1.sql"), include_str!("../migrations/2.sql")];

/// Waits for another server's migration, however long that takes. The number is any that no other
/// program on the same database locks: "allot" in ASCII.
const MIGRATION_LOCK: &str =
    "SET LOCAL lock_timeout = 0; SELECT 1 FROM pg_advisory_xact_lock(418464231284)";

const SQLITE_HAS_VERSIONS: &str = "SELECT 1 FROM sqlite_schema WHERE name = 'versions'";
const POSTGRES_HAS_VERSIONS: &str =
    "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'versions'";
const VERSIONS: &str = "CREATE TABLE versions (version BIGINT PRIMARY KEY, allot TEXT NOT NULL)";
const LATEST: &str = "SELECT version, allot FROM versions ORDER BY version DESC LIMIT 1";

/// If the database holds no store, this fails with `if_blank`, or without one makes the store and
/// gives `true`.
pub(crate) async fn migrate(pool: &Pool, if_blank: Option<Error>) -> Result<bool, Error> {
    let mut transaction = pool.begin().await?;
    let embedded = transaction.is_embedded();
    if !embedded {
        transaction.run_script(MIGRATION_LOCK.to_owned()).await?;
    }
    let has_versions = if embedded { SQLITE_HAS_VERSIONS } else { POSTGRES_HAS_VERSIONS };
    let is_blank = transaction.fetch(Sql::new(has_versions)).await?.is_empty();
    let version = if !is_blank {
        known_version(&transaction.fetch(Sql::new(LATEST)).await?)?
    } else if let Some(error) = if_blank {
        return Err(error);
    } else {
        Sql::new(VERSIONS).execute(&mut transaction).await?;
        0
    };
    for (version, migration) in (1u64..).zip(MIGRATIONS).skip(version) {
        // SQLite's INTEGER has 64 bits, and only by that name is a key the table's own order.
        let migration = migration.replace("BIGINT", if embedded { "INTEGER" } else { "BIGINT" });
        transaction.run_script(migration).await?;
        // A leader of the older version must not write to the new tables.
        Sql::new("UPDATE cluster SET epoch = epoch + 1").execute(&mut transaction).await?;
        Sql::new("INSERT INTO versions VALUES")
            .bind("(", version)
            .bind(",", env!("CARGO_PKG_VERSION"))
            .push(")")
            .execute(&mut transaction)
            .await?;
    }
    transaction.commit().await?;
    Ok(is_blank)
}

/// Another server may have migrated a shared store since this one opened it, and an operator may
/// have restored an older one.
pub(crate) async fn check(pool: &Pool) -> Result<(), Error> {
    match known_version(&Sql::new(LATEST).rows(pool).await?)? {
        version if version < MIGRATIONS.len() => Err(Error::TooOld),
        _ => Ok(()),
    }
}

fn known_version(latest: &[AnyRow]) -> Result<usize, Error> {
    let latest = latest.first().ok_or(Error::EmptiedTable("versions"))?;
    match usize::try_from(latest.try_get::<i64, _>(0)?) {
        Ok(version) if version <= MIGRATIONS.len() => Ok(version),
        _ => Err(Error::TooNew(latest.try_get(1)?)),
    }
}
