//! A quick look over the tables, which shows whether anyone else has emptied or replaced them.

use sqlx::any::AnyRow;
use sqlx::{Row, ValueRef};

use crate::Error;
use crate::sql::{Sql, number};

/// Each table with the first column of an index, so that it takes one step to find a row.
const TABLES: [(&str, &str); 12] = [
    ("versions", "version"),
    ("settings", "name"),
    ("jobs", "id"),
    ("launches", "job"),
    ("environments", "digest"),
    ("attempts", "job"),
    ("receipts", "created"),
    ("nodes", "name"),
    ("tokens", "id"),
    ("actions", "id"),
    ("events", "last"),
    ("usage_steps", "quarter"),
];

#[derive(Default)]
pub(crate) struct Survey {
    epoch: u64,
    /// As stored. They hold the time of the last commit, and so tell it from those before.
    counters: Option<String>,
    has_rows: [bool; TABLES.len()],
}

impl Survey {
    pub(crate) fn query() -> Sql {
        Self::columns(Sql::new("SELECT")).push("FROM cluster")
    }

    /// Adds what [`read`](Self::read) needs to a statement on the table `cluster`.
    pub(crate) fn columns(statement: Sql) -> Sql {
        TABLES.iter().fold(statement.push("epoch, counters"), |statement, (table, key)| {
            statement.push(", (SELECT MAX(").push(key).push(") FROM").push(table).push(")")
        })
    }

    pub(crate) fn read(rows: &[AnyRow]) -> Result<Self, Error> {
        let row = rows.last().ok_or(Error::EmptiedTable("cluster"))?;
        let mut has_rows = [false; TABLES.len()];
        for (has_rows, column) in has_rows.iter_mut().zip(2..) {
            *has_rows = !row.try_get_raw(column)?.is_null();
        }
        Ok(Self { epoch: number(row, 0)?, counters: row.try_get(1)?, has_rows })
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(crate) fn has_same_commit(&self, other: &Self) -> bool {
        self.counters == other.counters
    }

    /// Fails if a table that had rows in `earlier` has none now.
    pub(crate) fn check_rows(&self, earlier: &Self) -> Result<(), Error> {
        match (0..TABLES.len()).find(|table| earlier.has_rows[*table] && !self.has_rows[*table]) {
            Some(table) => Err(Error::EmptiedTable(TABLES[table].0)),
            None => Ok(()),
        }
    }

    /// Stops expecting rows where `next` has none, for when it is unknown if `next` will be stored.
    pub(crate) fn allow_for(&mut self, next: &Self) {
        for (has_rows, will_have_rows) in self.has_rows.iter_mut().zip(next.has_rows) {
            *has_rows &= will_have_rows;
        }
    }
}
