//! Where a store is.

use std::path::PathBuf;

use crate::Error;

pub(crate) enum Location<'text> {
    Embedded(PathBuf),
    /// What follows `postgres://`.
    Postgres(&'text str),
}

impl<'text> Location<'text> {
    pub(crate) fn parse(text: &'text str) -> Result<Self, Error> {
        let path = match text.split_once("://") {
            Some(("postgres" | "postgresql", rest)) => return Ok(Self::Postgres(rest)),
            Some(("sqlite", path)) => path,
            Some((scheme, _)) => return Err(Error::Scheme(scheme.to_owned())),
            None => text.strip_prefix("sqlite:").unwrap_or(text),
        };
        std::path::absolute(path).map(Self::Embedded).map_err(Error::at(path.as_ref()))
    }
}
