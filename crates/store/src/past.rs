//! Recent use and spending: one row for each entry of the engine's past.

use std::collections::BTreeMap;

use allot_model::{PastUse, Span, Time};
use sqlx::Row;

use crate::sql::{Sql, insert, json};
use crate::usage::{MAX_INDEXED_PATH, stand_in};
use crate::{Damage, Error, Lease, Store, Subject};

/// Longer than the longest period of a budget, which is a year.
const KEPT_FOR: Span = Span::from_seconds(400 * 86_400);

pub(crate) fn statements(past: &BTreeMap<String, PastUse>) -> Result<Vec<Sql>, Error> {
    let row = |(key, entry): (&String, &PastUse)| {
        let hash = (key.len() > MAX_INDEXED_PATH).then(|| stand_in(key));
        Ok([hash.as_deref().unwrap_or(key).into(), entry.time.into(), json(entry)?])
    };
    let update = "ON CONFLICT (name) DO UPDATE SET time = excluded.time, record = excluded.record";
    insert("INSERT INTO past", past, row, update)
}

impl Store {
    pub(crate) async fn past(&self) -> Result<Vec<Result<PastUse, Damage>>, Error> {
        let rows =
            Sql::new("SELECT record, name FROM past ORDER BY name").rows(&self.readers).await?;
        let read =
            |row: &sqlx::any::AnyRow| Ok(Subject::Past(row.try_get(1)?).read(row.try_get(0)?));
        rows.iter().map(read).collect()
    }
}

impl Lease {
    /// Deletes the entries that have long stood still. It reads them all, so call it seldom.
    pub async fn forget_old_past(&self, now: Time) -> Result<(), Error> {
        let delete = Sql::new("DELETE FROM past").bind("WHERE time <", now - KEPT_FOR);
        self.begin().await?.finish(vec![delete], None).await
    }
}
