//! Values that the flags of several commands take.

use std::path::Path;
use std::str::FromStr;

use allot_client::home;
use allot_model::{Invalid, Selector, Span};

/// A time limit that remembers whether it had a unit, since to Slurm a bare number is minutes.
#[derive(Clone, Copy)]
pub(crate) struct TimeLimit {
    pub(crate) span: Span,
    is_bare: bool,
}

impl TimeLimit {
    pub(crate) fn habit(self) -> Option<String> {
        let number = self.span.milliseconds() as f64 / 1000.0;
        self.is_bare.then(|| {
            format!("a time limit of {number} is {number} seconds, where Slurm reads minutes; write {number}s or {number}m")
        })
    }
}

impl FromStr for TimeLimit {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(Self { span: text.parse()?, is_bare: !text.contains(char::is_alphabetic) })
    }
}

/// Reads `KEY=VALUE`.
pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}

pub(crate) fn selector(pairs: &[(String, String)]) -> Option<Selector> {
    let mut selector = Selector::default();
    for (label, value) in pairs {
        selector.allow(label, value);
    }
    (!selector.is_empty()).then_some(selector)
}

/// What `--store` says, or else the file in `home`.
pub(crate) fn store_address(home: &Path, store: Option<String>) -> String {
    store.unwrap_or_else(|| home.join(home::STORE_FILE).to_string_lossy().into_owned())
}
