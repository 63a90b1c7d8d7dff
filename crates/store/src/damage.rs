//! Records that cannot be used. Each is copied to the table `set_aside`, and then deleted or
//! replaced.

use std::fmt;

use allot_model::{AttemptId, JobId, Name, Time};
use serde::de::DeserializeOwned;

use crate::sql::Sql;
use crate::windows;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    pub subject: Subject,
    pub cause: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subject {
    Counters,
    Config,
    Token(u64),
    Node(Name),
    Job(JobId),
    Launch(JobId),
    Attempt(AttemptId),
    /// By its name and opening.
    Window(Name, Time),
    /// By the name of its row.
    Past(String),
}

impl Damage {
    pub fn new(subject: Subject, cause: impl fmt::Display) -> Self {
        Self { subject, cause: cause.to_string() }
    }

    /// If the record has a stand-in, the caller writes that after these statements.
    pub(crate) fn statements(&self, time: Time) -> Vec<Sql> {
        let copy = Sql::new("INSERT INTO set_aside")
            .bind("SELECT", &*self.subject.to_string())
            .bind(",", time)
            .bind(",", &*self.cause);
        match &self.subject {
            Subject::Counters => vec![copy.push(", counters FROM cluster")],
            subject => vec![subject.row(copy.push(", record")), subject.row(Sql::new("DELETE"))],
        }
    }
}

impl Subject {
    pub(crate) fn read<T: DeserializeOwned>(self, record: &str) -> Result<T, Damage> {
        serde_json::from_str(record).map_err(|error| Damage::new(self, crate::Error::from(error)))
    }

    fn row(&self, statement: Sql) -> Sql {
        match self {
            Self::Counters => statement.push("FROM cluster"),
            Self::Config => statement.push("FROM settings WHERE name = 'config'"),
            Self::Token(id) => statement.bind("FROM tokens WHERE id =", *id),
            Self::Node(name) => statement.bind("FROM nodes WHERE name =", &**name),
            Self::Job(id) => statement.bind("FROM jobs WHERE id =", *id),
            Self::Launch(job) => statement.bind("FROM launches WHERE job =", *job),
            Self::Attempt(AttemptId { job, task, attempt }) => statement
                .bind("FROM attempts WHERE job =", *job)
                .bind("AND task =", *task)
                .bind("AND attempt =", *attempt),
            Self::Window(name, from) => windows::row_of(statement, name, *from),
            Self::Past(name) => statement.bind("FROM past WHERE name =", &**name),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Counters => write!(formatter, "the counters"),
            Self::Config => write!(formatter, "the configuration"),
            Self::Token(id) => write!(formatter, "token {id}"),
            Self::Node(name) => write!(formatter, "node {name}"),
            Self::Job(id) => write!(formatter, "job {id}"),
            Self::Launch(job) => write!(formatter, "the spec of job {job}"),
            Self::Attempt(AttemptId { job, task, attempt }) => {
                write!(formatter, "job {job}, task {task}, attempt {attempt}")
            }
            Self::Window(name, _) => write!(formatter, "window {name}"),
            Self::Past(name) => write!(formatter, "past use `{}`", name.trim_end()),
        }
    }
}
