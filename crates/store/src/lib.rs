//! What a server keeps, in SQLite or PostgreSQL. Internal to allot.
//!
//! Anyone may read through a [`Store`]. Only the holder of its [`Lease`] writes, and it writes
//! [`Changes`]: many decisions in one transaction. Both databases run the same SQL.

mod backup;
mod changes;
mod damage;
mod embedded;
mod events;
mod history;
mod lease;
mod location;
mod measures;
mod open;
mod opened;
mod past;
mod pool;
mod postgres;
mod read;
mod record;
mod restore;
mod retention;
mod schema;
mod sql;
mod steps;
mod survey;
mod tail;
mod usage;
mod windows;

pub use self::steps::StepChanges;
pub use backup::backup;
pub use changes::Changes;
pub use damage::{Damage, Subject};
pub use lease::Lease;
pub use measures::SeriesChanges;
pub use open::Store;
pub use opened::Origin;
pub use record::{
    Accepted, AcceptedJob, ActionRecord, AttemptDetails, AttemptRecord, Certificate, Counters,
    Digest, DrainRecord, EvictionRecord, IdleStop, JobRecord, Launch, NodeRecord, Notice,
    PackedLaunch, Peaks, Receipt, Series, Stop, StoredClaim, StoredFate, Summary, Tally,
    TaskRanges, TokenDetails, TokenRecord, UserRecord,
};
pub use restore::{Foundation, Unsettled};
pub use tail::Latest;
pub use usage::{Holding, MeasuredUse, Stretch, UsageSteps};

use crate::pool::LOCK_WAIT;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Database(sqlx::Error),
    #[error("a stored record cannot be read: {0}")]
    Record(serde_json::Error),
    #[error("{}: {cause}", path.display())]
    File { path: std::path::PathBuf, cause: std::io::Error },
    #[error("a store is the path of a file, sqlite://PATH or postgres://…, not {0}://…")]
    Scheme(String),
    #[error("its URL is not valid: {0}")]
    Url(String),
    #[error("{}", .0.join("; "))]
    NoPrimary(Vec<String>),
    #[error("the database's encoding is {0}, which cannot hold every name; make one with UTF8")]
    Encoding(String),
    #[error("it was written by allot {0}, which is newer than this one; upgrade allot")]
    TooNew(String),
    #[error("it has been replaced by an older version's; restart the server to migrate it")]
    TooOld,
    #[error("another server is using it")]
    InUse,
    #[error("this server no longer leads")]
    Deposed,
    #[error("it is in PostgreSQL; copy it with pg_dump")]
    NotEmbedded,
    #[error("it has not answered for {} s", .0.as_secs())]
    Silent(std::time::Duration),
    #[error("timed out after {} s behind a lock that another program holds", LOCK_WAIT.as_secs())]
    Locked,
    #[error("{} is empty; restore a backup, or delete the file to begin anew", .0.display())]
    EmptyFile(std::path::PathBuf),
    #[error("{} has been {how}; restore a backup if need be, and restart", path.display())]
    LostFile { path: std::path::PathBuf, how: &'static str },
    #[error("a table has been dropped ({0}); restore a backup")]
    DroppedTable(String),
    #[error("its table `{0}` has been emptied; restore a backup")]
    EmptiedTable(&'static str),
    #[error("it has gone back to an earlier state, and lacks this server's last commit")]
    Reverted,
}

impl Error {
    fn at(path: &std::path::Path) -> impl FnOnce(std::io::Error) -> Self + use<> {
        let path = path.to_owned();
        move |cause| Self::File { path, cause }
    }
}

fn describe(error: &sqlx::Error) -> String {
    match error {
        sqlx::Error::Database(error) => error.message().to_owned(),
        sqlx::Error::PoolClosed => "this server has disconnected from it".to_owned(),
        sqlx::Error::PoolTimedOut => "no connection to it has answered in time".to_owned(),
        error => error.to_string(),
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        const SQLITE_BUSY: &str = "5";
        const POSTGRES_LOCK_NOT_AVAILABLE: &str = "55P03";
        const POSTGRES_UNDEFINED_TABLE: &str = "42P01";

        let Some(refusal) = error.as_database_error() else { return Self::Database(error) };
        let (code, message) = (refusal.code().unwrap_or_default(), refusal.message());
        if code == SQLITE_BUSY || code == POSTGRES_LOCK_NOT_AVAILABLE {
            Self::Locked
        } else if code == POSTGRES_UNDEFINED_TABLE || message.starts_with("no such table") {
            Self::DroppedTable(message.to_owned())
        } else {
            Self::Database(error)
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Record(error)
    }
}
