//! Statements that both databases accept.

use allot_model::{JobId, Search, Time, queue_path};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::AnyRow;
use sqlx::postgres::PgArguments;
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{AssertSqlSafe, Database, Encode, Postgres, Row, Sqlite, Type};

use crate::Error;
use crate::pool::{Pool, Transaction};

/// Each number of rows makes a statement of its own to prepare and to cache.
const ROWS_PER_STATEMENT: usize = 64;
/// Each script also has to be prepared and cached, and only small ones come often enough to repay
/// that.
const VALUES_PER_SCRIPT: usize = 100;
/// PostgreSQL takes a transaction for idle while a statement is on its way, and soon ends it.
const BYTES_PER_STATEMENT: usize = 1 << 20;
/// Each replacement nests a call of `replace`, and the databases limit that. No name has enough
/// letters to need more.
const MAX_REPLACEMENTS: usize = 256;

pub(crate) enum Value {
    Number(Option<i64>),
    Real(f64),
    Text(Option<String>),
}

/// A statement under construction. Its text is all static, so no input can become SQL.
///
/// sqlx's own builder writes `?` for a connection of either kind, which PostgreSQL refuses.
#[derive(Default)]
pub(crate) struct Sql {
    /// With a `?` for each value.
    text: String,
    values: Vec<Value>,
    /// The length of all the texts in `values`.
    bytes: usize,
}

impl Sql {
    pub(crate) fn new(text: &'static str) -> Self {
        Self { text: text.to_owned(), ..Self::default() }
    }

    pub(crate) fn push(mut self, text: &'static str) -> Self {
        self.text.push(' ');
        self.text.push_str(text);
        self
    }

    /// Adds `text` and then `value` as a parameter.
    pub(crate) fn bind(mut self, text: &'static str, value: impl Into<Value>) -> Self {
        let value = value.into();
        if let Value::Text(Some(text)) = &value {
            self.bytes += text.len();
        }
        self.values.push(value);
        self.push(text).push("?")
    }

    /// As [`bind`](Self::bind), if there is a value.
    pub(crate) fn bind_some(self, text: &'static str, value: Option<impl Into<Value>>) -> Self {
        match value {
            Some(value) => self.bind(text, value),
            None => self,
        }
    }

    /// Keeps to the rows of `queue` and of those under it.
    pub(crate) fn and_under(self, queue: Option<&str>) -> Self {
        let Some(queue) = queue.filter(|queue| *queue != "root") else { return self };
        let prefix = format!("{}.", queue_path(queue));
        self.bind("AND substr(queue || '.', 1, length(", &*prefix).bind(")) =", &*prefix)
    }

    /// Keeps to the rows in whose `column` a [`Search`] finds `part`.
    ///
    /// `lower` knows only ASCII in SQLite, and in PostgreSQL what its locale knows.
    pub(crate) fn and_finds(self, column: &'static str, part: Option<&str>) -> Self {
        let Some(search) = part.filter(|part| !part.is_empty()).map(Search::new) else {
            return self;
        };
        let mut replacements = search.replacements();
        replacements.truncate(MAX_REPLACEMENTS);
        let folded = |sql: Self| {
            let opened = replacements.iter().fold(sql, |sql, _| sql.push("replace("));
            let name = opened.push("lower(").push(column).push(")");
            replacements.iter().fold(name, |sql, (letter, folded)| {
                sql.bind(",", &*letter.to_string()).bind(",", &*folded.to_string()).push(")")
            })
        };
        // Neither database has the other's way to find a part, and LIKE has wildcards.
        folded(folded(self.push("AND replace(")).bind(",", search.folded()).push(", '') <>"))
    }

    /// Adds `(a, b, …)`. There must be at least one value.
    pub(crate) fn list(self, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        let separators = std::iter::once("(").chain(std::iter::repeat(","));
        separators.zip(values).fold(self, |sql, (text, value)| sql.bind(text, value)).push(")")
    }

    /// Gives the number of rows that it changed.
    pub(crate) async fn execute(self, transaction: &mut Transaction) -> Result<u64, Error> {
        transaction.execute(self).await
    }

    pub(crate) async fn rows(self, pool: &Pool) -> Result<Vec<AnyRow>, Error> {
        pool.fetch(self).await
    }

    /// The JSON in the first column of each row.
    pub(crate) async fn records<T: DeserializeOwned>(self, pool: &Pool) -> Result<Vec<T>, Error> {
        self.rows(pool).await?.iter().map(|row| record(row, 0)).collect()
    }

    pub(crate) async fn record<T: DeserializeOwned>(self, pool: &Pool) -> Result<Option<T>, Error> {
        Ok(self.records(pool).await?.pop())
    }

    /// The first column of the only row, if there is one.
    pub(crate) async fn number(self, pool: &Pool) -> Result<Option<u64>, Error> {
        self.rows(pool).await?.pop().map(|row| number(&row, 0)).transpose()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// SQLite takes numbered parameters too, but finds each by a scan.
    pub(crate) fn for_sqlite(self) -> Query<'static, Sqlite, SqliteArguments> {
        self.build()
    }

    pub(crate) fn for_postgres(self) -> Query<'static, Postgres, PgArguments> {
        let pieces = self.text.split_inclusive('?').zip(1..);
        let text = pieces.map(|(piece, number)| piece.replace('?', &format!("${number}")));
        Self { text: text.collect(), ..self }.build()
    }

    fn build<D: Database>(self) -> Query<'static, D, D::Arguments>
    where
        Option<i64>: Encode<'static, D> + Type<D>,
        f64: Encode<'static, D> + Type<D>,
        Option<String>: Encode<'static, D> + Type<D>,
    {
        let query = sqlx::query(AssertSqlSafe(self.text));
        self.values.into_iter().fold(query, |query, value| match value {
            Value::Number(number) => query.bind(number),
            Value::Real(real) => query.bind(real),
            Value::Text(text) => query.bind(text),
        })
    }
}

/// Runs statements in order, and gives the rows that they return.
///
/// A few go to SQLite's thread as one script, since a trip there and back costs more than each.
pub(crate) async fn run_all(
    mut statements: Vec<Sql>,
    transaction: &mut Transaction,
) -> Result<Vec<AnyRow>, Error> {
    let values: usize = statements.iter().map(|statement| statement.values.len()).sum();
    if transaction.is_embedded() && values <= VALUES_PER_SCRIPT {
        let mut script = Sql::default();
        for Sql { text, values, bytes } in statements {
            script.text.extend([&text, ";"]);
            script.values.extend(values);
            script.bytes += bytes;
        }
        statements = vec![script];
    }
    let mut rows = Vec::new();
    for statement in statements {
        rows.extend(transaction.fetch(statement).await?);
    }
    Ok(rows)
}

/// `head VALUES (…), (…) tail`, as often as it takes to hold a row for each record.
pub(crate) fn insert<T, const COLUMNS: usize>(
    head: &'static str,
    records: impl IntoIterator<Item = T>,
    row: impl FnMut(T) -> Result<[Value; COLUMNS], Error>,
    tail: &'static str,
) -> Result<Vec<Sql>, Error> {
    let (mut rows, mut statements) = (records.into_iter().map(row), Vec::new());
    while let Some(first) = rows.next() {
        let mut sql = Sql::new(head).push("VALUES").list(first?);
        while sql.values.len() < ROWS_PER_STATEMENT * COLUMNS
            && sql.bytes < BYTES_PER_STATEMENT
            && let Some(row) = rows.next()
        {
            sql = sql.push(",").list(row?);
        }
        statements.push(sql.push(tail));
    }
    Ok(statements)
}

pub(crate) fn json(record: &impl Serialize) -> Result<Value, Error> {
    Ok(Value::Text(Some(serde_json::to_string(record)?)))
}

pub(crate) fn record<T: DeserializeOwned>(row: &AnyRow, column: usize) -> Result<T, Error> {
    Ok(serde_json::from_str(row.try_get(column)?)?)
}

pub(crate) fn number(row: &AnyRow, column: usize) -> Result<u64, Error> {
    Ok(row.try_get::<i64, _>(column)?.unsigned_abs())
}

/// SQL has no unsigned numbers. No stored one is near the limit, so a larger one matches nothing.
impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Number(Some(number.try_into().unwrap_or(i64::MAX)))
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        u64::from(number).into()
    }
}

impl From<JobId> for Value {
    fn from(id: JobId) -> Self {
        id.0.into()
    }
}

impl From<Option<Time>> for Value {
    fn from(time: Option<Time>) -> Self {
        time.map_or(Self::Number(None), Self::from)
    }
}

impl From<Time> for Value {
    fn from(time: Time) -> Self {
        time.milliseconds().into()
    }
}

impl From<Option<&str>> for Value {
    fn from(text: Option<&str>) -> Self {
        // PostgreSQL refuses a zero byte. No stored name has one, so it still matches nothing.
        Self::Text(text.map(|text| text.replace('\0', "\u{1}")))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Some(text).into()
    }
}
