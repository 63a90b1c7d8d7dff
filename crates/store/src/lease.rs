//! The right to write, which one server holds at a time.
//!
//! Each holder has a higher epoch than the last, and a transaction commits only if the store still
//! has its epoch. Safety rests on that alone. The clock only decides when another may take over.

mod writing;

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use allot_model::Time;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::pool::{ANSWER_WAIT, in_time};
use crate::sql::Sql;
use crate::survey::Survey;
use crate::{Error, Store, schema};

const LENGTH: Duration = Duration::from_secs(5);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// The database's own clock, so that the servers' need not agree.
const NOW: &str = "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)";

pub struct Lease {
    store: Store,
    epoch: u64,
    /// No later than the store's `leased_until`, since it counts from before the request was sent.
    held_until: Mutex<Instant>,
}

impl Store {
    /// `None` while another server holds the lease. Gives up on a store that does not answer.
    pub async fn lease(&self, now: Time) -> Result<Option<Lease>, Error> {
        self.reconnect().await?;
        in_time(ANSWER_WAIT, self.take_lease(now)).await.inspect_err(|_| self.disconnect())
    }

    async fn take_lease(&self, now: Time) -> Result<Option<Lease>, Error> {
        let mut expected = self.expected.lock().await;
        self.check_files().await?;
        schema::check(&self.writers).await?;
        let found = self.survey().await?;
        // Rows are compared only within one epoch, since a server that has led since may have had
        // reason to empty a table.
        if found.epoch() == expected.epoch() {
            found.check_rows(&expected)?;
        }

        let held_until = Mutex::new(Instant::now() + LENGTH);
        // Keeping up with the time makes the epoch rise even when an old backup is restored.
        let mut take = Sql::new("UPDATE cluster SET epoch = CASE")
            .bind("WHEN epoch <", now)
            .bind("THEN", now)
            .push("ELSE epoch + 1 END");
        if !self.is_embedded() {
            take = extend(take.push(",")).push("WHERE leased_until <").push(NOW);
        }
        let Some(epoch) = take.push("RETURNING epoch").number(&self.writers).await? else {
            return Ok(None);
        };
        // A migration deposes whoever leads, but not one who takes the lease just after it.
        schema::check(&self.writers).await?;
        // Survey again, since the last holder could still commit until the epoch rose.
        *expected = self.survey().await?;
        Ok(Some(Lease { store: self.clone(), epoch, held_until }))
    }

    async fn survey(&self) -> Result<Survey, Error> {
        Survey::read(&in_time(ANSWER_WAIT, Survey::query().rows(&self.writers)).await?)
    }
}

impl Lease {
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether it is certain that no other server has taken over.
    pub fn is_held(&self) -> bool {
        self.store.is_embedded() || Instant::now() < *self.held_until()
    }

    /// Renews the lease, and returns only when it is lost. Reads that hang then fail.
    pub async fn keep(&self) -> Error {
        if self.store.is_embedded() {
            return std::future::pending().await;
        }
        let mut trouble = Error::Silent(LENGTH);
        let cause = loop {
            let deadline = *self.held_until();
            let renewal = async {
                sleep(RENEWAL_INTERVAL).await;
                let sent = Instant::now();
                self.update(extend(Sql::new("UPDATE cluster SET"))).await.map(|()| sent)
            };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(sent)) => {
                    (*self.held_until(), trouble) = (sent + LENGTH, Error::Silent(LENGTH));
                }
                Ok(Err(Error::Deposed)) => break Error::Deposed,
                Ok(Err(error)) => trouble = error,
                Err(_) => break trouble,
            }
        };
        self.store.disconnect();
        cause
    }

    /// Lets another server take over at once. If the store is away, the lease just runs out.
    pub async fn release(&self) {
        *self.held_until() = Instant::now();
        if !self.store.is_embedded() {
            let release = self.update(Sql::new("UPDATE cluster SET leased_until = 0"));
            let _ = timeout(RENEWAL_INTERVAL, release).await;
            self.store.disconnect();
        }
    }

    async fn update(&self, update: Sql) -> Result<(), Error> {
        let update = update.bind("WHERE epoch =", self.epoch).push("RETURNING epoch");
        if update.number(&self.store.writers).await?.is_none() {
            // The row may have been deleted rather than taken over. The survey then fails, and says
            // so.
            self.store.survey().await?;
            return Err(Error::Deposed);
        }
        Ok(())
    }

    fn held_until(&self) -> std::sync::MutexGuard<'_, Instant> {
        self.held_until.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn extend(update: Sql) -> Sql {
    update.push("leased_until =").push(NOW).bind("+", LENGTH.as_secs() * 1000)
}
