//! Windows. One that has ended is kept as long as events are, so that a replay can have it.

use std::collections::BTreeMap;

use allot_model::{Name, Time, Window};
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::changes::removed;
use crate::sql::{Sql, insert, json, number};
use crate::{Damage, Error, Store, Subject};

pub(crate) fn statements(
    windows: &BTreeMap<(Name, Time), Option<Window>>,
) -> Result<Vec<Sql>, Error> {
    let row = |window @ Window { name, from, until, .. }: &Window| {
        Ok([(&**name).into(), (*from).into(), (*until).into(), json(window)?])
    };
    let update = "ON CONFLICT (name, opens) DO UPDATE SET \
        closes = excluded.closes, record = excluded.record";
    let mut statements = insert("INSERT INTO windows", windows.values().flatten(), row, update)?;
    statements.extend(removed(windows).map(|(name, from)| row_of(Sql::new("DELETE"), name, *from)));
    Ok(statements)
}

pub(crate) fn row_of(statement: Sql, name: &str, from: Time) -> Sql {
    statement.bind("FROM windows WHERE name =", name).bind("AND opens =", from)
}

impl Store {
    /// Also those that have ended, earliest first.
    pub async fn windows(&self) -> Result<Vec<Result<Window, Damage>>, Error> {
        let query = Sql::new("SELECT record, name, opens FROM windows ORDER BY opens, name");
        let read = |row: &AnyRow| {
            let (name, from) =
                (row.try_get::<&str, _>(1)?, Time::from_milliseconds(number(row, 2)?));
            Ok(Subject::Window(name.into(), from).read(row.try_get(0)?))
        };
        query.rows(&self.readers).await?.iter().map(read).collect()
    }
}
