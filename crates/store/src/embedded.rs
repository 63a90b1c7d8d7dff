//! A store in an SQLite file, which one server has to itself.

mod claim;
mod files;
mod log_index;

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Sqlite, SqliteConnection};
use tokio::sync::Mutex;

use self::claim::Claim;
use self::files::Files;
use crate::opened::{Opened, READERS};
use crate::pool::{self, ANSWER_WAIT, Connections, LOCK_WAIT, Pool, in_time};
use crate::{Error, Origin, schema};

const COPY_LOG: &str = "PRAGMA wal_checkpoint(PASSIVE)";
const COPY_AND_EMPTY_LOG: &str = "PRAGMA wal_checkpoint(TRUNCATE)";

/// Holds nothing once it is closed.
pub(crate) struct Embedded(Mutex<Option<Open>>);

/// The connection must be dropped first: closing any descriptor of a file takes away all the locks
/// that SQLite has on it in this process.
struct Open {
    /// Outlasts the pools' connections, so that SQLite neither deletes nor renews its log.
    anchor: SqliteConnection,
    files: Arc<Files>,
    claim: Claim,
}

impl Embedded {
    pub(crate) async fn open(path: &Path) -> Result<(Self, Opened), Error> {
        let claim = Claim::take(path)?;
        let emptied = || Error::EmptyFile(path.to_owned());
        // SQLite would delete the log of an empty file, and that may be all that is left.
        if claim.expects_store() && path.metadata().map_err(Error::at(path))?.len() == 0 {
            return Err(emptied());
        }
        let options = options(claim.real_path())
            .pragma("journal_mode", "WAL")
            .pragma("synchronous", "FULL")
            // In pages. Most are written again and again, and a checkpoint copies each only once.
            .pragma("wal_autocheckpoint", "4000")
            .pragma("journal_size_limit", "67108864")
            .pragma("cache_size", "-8192");
        let blame = |error| Error::at(path)(io::Error::other(Error::from(error)));
        let mut anchor = options.connect().await.map_err(blame)?;
        let pool = |size| {
            let pool = pool::options::<Sqlite>(size).test_before_acquire(false);
            Pool::new(Connections::Sqlite(pool.connect_lazy_with(options.clone())))
        };
        // Two writers would take turns and void each other's caches.
        let (readers, writers) = (pool(READERS), pool(1));

        let is_new = schema::migrate(&writers, claim.expects_store().then(emptied)).await?;
        sqlx::raw_sql(COPY_LOG).execute(&mut anchor).await?;
        let files = Arc::new(Files::open(path, claim.real_path())?);
        claim.note_store()?;
        let origin = match (is_new, claim.has_had_store()) {
            (false, _) => Origin::Existing,
            (true, false) => Origin::New,
            (true, true) => Origin::Replacement,
        };
        let open = Open { anchor, files, claim };
        Ok((Self(Mutex::new(Some(open))), Opened { readers, writers, origin }))
    }

    /// Fails unless a restart would find all that has been written.
    pub(crate) async fn check(&self) -> Result<(), Error> {
        let mut open = self.0.lock().await;
        in_time(ANSWER_WAIT, open.as_mut().ok_or(sqlx::Error::PoolClosed)?.check()).await
    }

    /// Copies the log into the database, so that losing the log of an idle server loses nothing.
    pub(crate) async fn settle(&self) -> Result<(), Error> {
        if let Some(Open { anchor, .. }) = &mut *self.0.lock().await {
            // If the disk is too full for that, the log still has it all.
            let _ = in_time(ANSWER_WAIT, sqlx::raw_sql(COPY_LOG).execute(anchor)).await;
        }
        self.check().await
    }

    /// The pools must be closed before.
    pub(crate) async fn close(&self) {
        let Some(mut open) = self.0.lock().await.take() else { return };
        let _ = open.check().await;
        if open.files.are_damaged() {
            // The connection is leaked, since on closing SQLite would mix what is left of the log
            // into the database.
            std::mem::forget(open.anchor);
        } else {
            let _ = open.anchor.close().await;
        }
        open.claim.release();
    }
}

impl Open {
    async fn check(&mut self) -> Result<(), Error> {
        let files = self.files.clone();
        // A disk that hangs must not take a thread of the runtime with it.
        let checked = tokio::task::spawn_blocking(move || files.check()).await;
        let checked = checked.map_err(|error| sqlx::Error::Io(error.into()))?;
        if matches!(checked, Err(Error::LostFile { .. })) && !self.files.are_damaged() {
            // The files are whole, and open still. This saves the commits in a deleted log, and
            // keeps a log that is left behind from being applied to another database.
            let _ = sqlx::raw_sql(COPY_AND_EMPTY_LOG).execute(&mut self.anchor).await;
        }
        checked
    }
}

pub(crate) fn options(path: &Path) -> SqliteConnectOptions {
    SqliteConnectOptions::new().filename(path).busy_timeout(LOCK_WAIT).disable_statement_logging()
}

/// A store holds its users' environments, and so their secrets.
pub(crate) fn private() -> OpenOptions {
    let mut options = File::options();
    options.write(true).mode(0o600);
    options
}
