//! Opens a store, and keeps the way to it.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use crate::embedded::Embedded;
use crate::location::Location;
use crate::opened::{Opened, Origin};
use crate::pool::Pool;
use crate::postgres::Hosts;
use crate::sql::{Sql, json};
use crate::survey::Survey;
use crate::{Certificate, Error};

#[derive(Clone)]
pub struct Store {
    pub(crate) readers: Pool,
    /// A pool of their own, so that no crowd of readers holds up a commit.
    pub(crate) writers: Pool,
    /// How this server left the store. Whoever writes holds it, so it always fits the last commit.
    pub(crate) expected: Arc<Mutex<Survey>>,
    database: Arc<Database>,
    origin: Origin,
}

enum Database {
    Embedded(Box<Embedded>),
    Postgres(Hosts),
}

impl Store {
    /// `location` is a path, `sqlite://PATH` or `postgres://…`. Creates and migrates as needed.
    pub async fn open(location: &str) -> Result<Self, Error> {
        let (database, Opened { readers, writers, origin }) = match Location::parse(location)? {
            Location::Embedded(path) => {
                let (embedded, opened) = Embedded::open(&path).await?;
                (Database::Embedded(Box::new(embedded)), opened)
            }
            Location::Postgres(url) => {
                let hosts = Hosts::parse(url)?;
                let opened = hosts.open().await?;
                (Database::Postgres(hosts), opened)
            }
        };
        Ok(Self { readers, writers, expected: Arc::default(), database: database.into(), origin })
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// Only one server can use it, so no other will take over.
    pub fn is_embedded(&self) -> bool {
        self.embedded().is_some()
    }

    pub async fn certificate_or(&self, offer: &Certificate) -> Result<Certificate, Error> {
        self.first_offered("certificate", offer).await
    }

    pub async fn session_key_or(&self, offer: &[u8; 32]) -> Result<[u8; 32], Error> {
        self.first_offered("session_key", offer).await
    }

    /// The first that any server offered. It is written once, and so needs no lease.
    async fn first_offered<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        offer: &T,
    ) -> Result<T, Error> {
        let keep = "ON CONFLICT (name) DO UPDATE SET record = settings.record RETURNING record";
        let insert = Sql::new("INSERT INTO settings VALUES").list([name.into(), json(offer)?]);
        let kept = insert.push(keep).record(&self.writers).await?;
        kept.ok_or(Error::Database(sqlx::Error::RowNotFound))
    }

    /// Closes every copy of this handle. Another server may then open the store.
    pub async fn close(&self) {
        self.readers.close().await;
        self.writers.close().await;
        if let Some(embedded) = self.embedded() {
            embedded.close().await;
        }
    }

    /// Gives up the connections to a PostgreSQL server, which may no longer be the primary.
    pub(crate) fn disconnect(&self) {
        self.readers.abandon();
        self.writers.abandon();
    }

    /// Looks for the primary anew, if the last one was given up.
    pub(crate) async fn reconnect(&self) -> Result<(), Error> {
        if let Database::Postgres(hosts) = &*self.database
            && self.writers.is_closed()
        {
            let primary = hosts.find_primary().await?;
            self.readers.replace(primary.readers());
            self.writers.replace(primary.writers());
        }
        Ok(())
    }

    /// Fails unless a restart would find all that has been written to an embedded store.
    pub(crate) async fn check_files(&self) -> Result<(), Error> {
        match self.embedded() {
            Some(embedded) => embedded.check().await,
            None => Ok(()),
        }
    }

    pub(crate) fn embedded(&self) -> Option<&Embedded> {
        match &*self.database {
            Database::Embedded(embedded) => Some(embedded),
            Database::Postgres(_) => None,
        }
    }
}
