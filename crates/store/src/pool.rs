//! Connections to either database, and how long each may keep the server waiting.
//!
//! sqlx's `Any` driver takes nothing but a URL, and no URL makes it leave out the start-up
//! parameter that PgBouncer refuses. So only its rows are used.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use sqlx::any::AnyRow;
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, Database, PgPool, Postgres, Sqlite, SqlitePool};

use crate::Error;
use crate::sql::Sql;

/// How long a statement waits for another program's lock. The database enforces it, so that no
/// statement which the server has given up on stays in the line.
pub(crate) const LOCK_WAIT: Duration = Duration::from_secs(5);
/// For each step of a transaction, not for all of it, so that a large one that moves is not cut off.
pub(crate) const ANSWER_WAIT: Duration = Duration::from_secs(15);
/// A step that carries data gets a second more for each so many bytes.
const SLOWEST_BYTES_PER_SECOND: usize = 1 << 20;
const CONNECTION_WAIT: Duration = Duration::from_secs(5);

/// All copies follow when it is pointed at another PostgreSQL server.
#[derive(Clone)]
pub(crate) struct Pool(Arc<RwLock<Connections>>);

#[derive(Clone)]
pub(crate) enum Connections {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

/// Is rolled back when dropped.
pub(crate) struct Transaction {
    connection: Connection,
    /// What its statements have carried so far, all of which the commit may have to flush.
    bytes: usize,
    /// For a step that carries no data.
    wait: Duration,
}

enum Connection {
    Sqlite(sqlx::Transaction<'static, Sqlite>),
    Postgres(sqlx::Transaction<'static, Postgres>),
}

impl Pool {
    pub(crate) fn new(connections: Connections) -> Self {
        Self(Arc::new(RwLock::new(connections)))
    }

    pub(crate) fn replace(&self, connections: Connections) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = connections;
    }

    /// A query may rightly take long, so on PostgreSQL only closing the pool cuts it short.
    pub(crate) async fn fetch(&self, sql: Sql) -> Result<Vec<AnyRow>, Error> {
        match self.connections() {
            Connections::Sqlite(pool) => plain(&sql.for_sqlite().fetch_all(&pool).await?),
            Connections::Postgres(pool) => {
                let rows = sql.for_postgres().fetch_all(&pool);
                plain(&pool.close_event().do_until(rows).await??)
            }
        }
    }

    pub(crate) async fn begin(&self) -> Result<Transaction, Error> {
        let begin = async {
            match self.connections() {
                // A transaction that reads first would fail at its first write, and not wait for
                // the lock.
                Connections::Sqlite(pool) => {
                    pool.begin_with("BEGIN IMMEDIATE").await.map(Connection::Sqlite)
                }
                Connections::Postgres(pool) => pool.begin().await.map(Connection::Postgres),
            }
        };
        let connection = in_time(ANSWER_WAIT, begin).await?;
        Ok(Transaction { connection, bytes: 0, wait: ANSWER_WAIT })
    }

    pub(crate) fn is_closed(&self) -> bool {
        match self.connections() {
            Connections::Sqlite(pool) => pool.is_closed(),
            Connections::Postgres(pool) => pool.is_closed(),
        }
    }

    /// Waits for the connections that are in use.
    pub(crate) async fn close(&self) {
        match self.connections() {
            Connections::Sqlite(pool) => pool.close().await,
            Connections::Postgres(pool) => pool.close().await,
        }
    }

    /// Closes a pool of PostgreSQL's without waiting, since its server may never answer again.
    pub(crate) fn abandon(&self) {
        if let Connections::Postgres(pool) = self.connections() {
            // The call marks it closed. Only the farewell to its connections must be awaited.
            drop(pool.close());
            tokio::spawn(async move { tokio::time::timeout(CONNECTION_WAIT, pool.close()).await });
        }
    }

    fn connections(&self) -> Connections {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Transaction {
    pub(crate) fn is_embedded(&self) -> bool {
        matches!(self.connection, Connection::Sqlite(_))
    }

    /// Gives the number of rows that it changed.
    pub(crate) async fn execute(&mut self, sql: Sql) -> Result<u64, Error> {
        let wait = self.charge(&sql);
        Ok(match &mut self.connection {
            Connection::Sqlite(open) => {
                in_time(wait, sql.for_sqlite().execute(&mut **open)).await?.rows_affected()
            }
            Connection::Postgres(open) => {
                in_time(wait, sql.for_postgres().execute(&mut **open)).await?.rows_affected()
            }
        })
    }

    pub(crate) async fn fetch(&mut self, sql: Sql) -> Result<Vec<AnyRow>, Error> {
        let wait = self.charge(&sql);
        match &mut self.connection {
            Connection::Sqlite(open) => {
                plain(&in_time(wait, sql.for_sqlite().fetch_all(&mut **open)).await?)
            }
            Connection::Postgres(open) => {
                plain(&in_time(wait, sql.for_postgres().fetch_all(&mut **open)).await?)
            }
        }
    }

    /// Runs several statements and lifts all time limits, as migrating a large store needs.
    pub(crate) async fn run_script(&mut self, script: String) -> Result<(), Error> {
        self.wait = Duration::MAX;
        let script = sqlx::raw_sql(AssertSqlSafe(script));
        Ok(match &mut self.connection {
            Connection::Sqlite(open) => script.execute(&mut **open).await.map(drop),
            Connection::Postgres(open) => script.execute(&mut **open).await.map(drop),
        }?)
    }

    pub(crate) async fn commit(self) -> Result<(), Error> {
        let wait = self.wait_for(self.bytes);
        match self.connection {
            Connection::Sqlite(open) => in_time(wait, open.commit()).await,
            Connection::Postgres(open) => in_time(wait, open.commit()).await,
        }
    }

    /// Counts a statement's data, and gives the time that it may take.
    fn charge(&mut self, sql: &Sql) -> Duration {
        self.bytes += sql.bytes();
        self.wait_for(sql.bytes())
    }

    fn wait_for(&self, bytes: usize) -> Duration {
        self.wait.saturating_add(Duration::from_secs((bytes / SLOWEST_BYTES_PER_SECOND) as u64))
    }
}

pub(crate) fn options<D: Database>(size: u32) -> PoolOptions<D> {
    PoolOptions::new().max_connections(size).acquire_timeout(CONNECTION_WAIT)
}

pub(crate) async fn in_time<T, E: Into<Error>>(
    wait: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Error> {
    tokio::time::timeout(wait, work).await.map_err(|_| Error::Silent(wait))?.map_err(Into::into)
}

fn plain<R>(rows: &[R]) -> Result<Vec<AnyRow>, Error>
where
    AnyRow: for<'row> TryFrom<&'row R, Error = sqlx::Error>,
{
    rows.iter().map(|row| Ok(AnyRow::try_from(row)?)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_step_that_hangs_is_given_up_and_one_with_much_data_gets_longer() {
        for (mebibytes, expected) in [(0, 10), (1, 1010)] {
            let pool = options::<Sqlite>(1).connect("sqlite::memory:").await.unwrap();
            // Stops SQLite's thread amid the first long statement, as a frozen disk would.
            let (_thaw, frozen) = std::sync::mpsc::channel::<()>();
            let mut connection = pool.acquire().await.unwrap();
            let freeze = move || frozen.recv().is_ok();
            connection.lock_handle().await.unwrap().set_progress_handler(10_000, freeze);
            drop(connection);

            let mut transaction = Pool::new(Connections::Sqlite(pool)).begin().await.unwrap();
            transaction.wait = Duration::from_millis(10);
            let long =
                Sql::new("WITH RECURSIVE ones(n) AS (VALUES (1) UNION ALL SELECT n FROM ones)")
                    .bind("SELECT count(*) FROM ones WHERE n <>", &*"x".repeat(mebibytes << 20));
            let outcome = transaction.fetch(long).await;
            assert!(matches!(outcome, Err(Error::Silent(wait)) if wait.as_millis() == expected));
        }
    }
}
