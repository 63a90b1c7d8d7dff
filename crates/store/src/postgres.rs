//! A store in PostgreSQL: finds the server that takes writes, among those that the URL names.

mod url;

use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, Postgres};

use crate::opened::{Opened, READERS};
use crate::pool::{self, Connections, LOCK_WAIT, Pool, in_time};
use crate::{Error, Origin, schema};

/// One commits while the other renews the lease.
const WRITERS: u32 = 2;
/// The encodings that take any text. `SQL_ASCII` stores bytes as they come.
const FULL_ENCODINGS: [&str; 2] = ["UTF8", "SQL_ASCII"];

pub(crate) struct Hosts {
    /// In the order in which they are tried. There is at least one.
    candidates: Vec<PgConnectOptions>,
    /// For each of the candidates.
    connect_timeout: Duration,
}

pub(crate) struct Primary {
    options: PgConnectOptions,
    encoding: String,
}

impl Hosts {
    pub(crate) async fn open(&self) -> Result<Opened, Error> {
        let primary = self.find_primary().await?;
        let (readers, writers) = (Pool::new(primary.readers()), Pool::new(primary.writers()));
        let is_narrow = !FULL_ENCODINGS.contains(&&*primary.encoding);
        let narrow = || Error::Encoding(primary.encoding.clone());
        let is_new = schema::migrate(&writers, is_narrow.then(narrow)).await?;
        if is_narrow {
            tracing::warn!("{}", narrow());
        }
        Ok(Opened { readers, writers, origin: if is_new { Origin::New } else { Origin::Existing } })
    }

    /// Connects without a pool, which would try until its time is up and then not say what went
    /// wrong.
    pub(crate) async fn find_primary(&self) -> Result<Primary, Error> {
        let mut refusals = Vec::new();
        for options in &self.candidates {
            match in_time(self.connect_timeout, Primary::try_at(options)).await {
                Ok(primary) => return Ok(primary),
                Err(error) => refusals.push(format!("{}: {error}", address(options))),
            }
        }
        Err(Error::NoPrimary(refusals))
    }
}

impl Primary {
    async fn try_at(options: &PgConnectOptions) -> Result<Self, sqlx::Error> {
        let mut connection = options.connect().await?;
        let encoding = async {
            prepare(&mut connection).await?;
            sqlx::query_scalar("SHOW server_encoding").fetch_one(&mut connection).await
        };
        let encoding = encoding.await;
        // The answer is in, so a failure to say goodbye changes nothing.
        let _ = connection.close().await;
        Ok(Self { options: options.clone(), encoding: encoding? })
    }

    pub(crate) fn readers(&self) -> Connections {
        self.pool(READERS)
    }

    pub(crate) fn writers(&self) -> Connections {
        self.pool(WRITERS)
    }

    fn pool(&self, size: u32) -> Connections {
        let pool = pool::options::<Postgres>(size)
            .after_connect(|connection, _| Box::pin(prepare(connection)));
        Connections::Postgres(pool.connect_lazy_with(self.options.clone()))
    }
}

/// Refuses a standby, for readers too: its answers could lack what has been committed.
async fn prepare(connection: &mut PgConnection) -> Result<(), sqlx::Error> {
    let read_only = sqlx::query_scalar("SHOW transaction_read_only");
    let read_only: String = read_only.fetch_one(&mut *connection).await?;
    if read_only != "off" {
        return Err(sqlx::Error::InvalidArgument("it is read-only".to_owned()));
    }
    // A leader that is paused inside a transaction must lose its locks before it loses its lease.
    let settings = format!(
        "SET idle_in_transaction_session_timeout = '3s'; SET lock_timeout = {}",
        LOCK_WAIT.as_millis()
    );
    sqlx::raw_sql(AssertSqlSafe(settings)).execute(connection).await.map(drop)
}

fn address(options: &PgConnectOptions) -> String {
    let port = options.get_port();
    match options.get_socket() {
        Some(folder) => format!("{}:{port}", folder.display()),
        None => format!("{}:{port}", options.get_host()),
    }
}
