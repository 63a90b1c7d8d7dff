//! How things are written for Slurm.

pub(crate) mod directives;
mod grammar;
pub(crate) mod hosts;
pub(crate) mod moments;
mod options;
pub(crate) mod pattern;
mod pbs;
pub(crate) mod values;

use std::fmt;

pub(crate) use self::grammar::{Grammar, Standing};
pub(crate) use self::options::{Given, Options};

/// Where an option was written. Each kind overrides those before it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin {
    /// Of a script, from 1.
    Line(usize),
    Variable(&'static str),
    Flag,
}

/// A fault or a warning.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{origin}{message}")]
pub struct Remark {
    pub(crate) origin: Origin,
    pub(crate) message: String,
}

impl Origin {
    pub(crate) fn remark(&self, message: impl fmt::Display) -> Remark {
        Remark { origin: self.clone(), message: message.to_string() }
    }

    /// Unlike with `>`, one line does not override another.
    pub(crate) fn overrides(&self, other: &Self) -> bool {
        self > other && std::mem::discriminant(self) != std::mem::discriminant(other)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(formatter, "line {number}: "),
            Self::Variable(name) => write!(formatter, "{name}: "),
            Self::Flag => Ok(()),
        }
    }
}
