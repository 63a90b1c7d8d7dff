//! The HTTP API's requests and answers.
//!
//! Routes are under [`PREFIX`], and `allot-api` lists them. Bodies are JSON. An answer that is not
//! 2xx is an [`ErrorBody`]. The comments on these types become the OpenAPI document's.

mod change;
pub mod channel;
mod cluster;
mod details;
mod jobs;
mod logs;
mod measures;
mod monitoring;
mod steps;
mod users;
mod windows;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::change::*;
pub use self::cluster::*;
pub use self::details::*;
pub use self::jobs::*;
pub use self::logs::*;
pub use self::measures::*;
pub use self::monitoring::*;
pub use self::steps::*;
pub use self::users::*;
pub use self::windows::*;
use crate::Invalid;

pub const PREFIX: &str = "/api/v1";
/// The most items on a page.
pub const MAX_PAGE: u32 = 1000;

/// The submitter's environment variables.
pub type Environment = BTreeMap<String, String>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub error: Error,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{}{message}", path.as_ref().map(|path| format!("{path}: ")).unwrap_or_default())]
pub struct Error {
    pub code: ErrorCode,
    pub message: String,
    /// Where in the request the fault is, as in `jobs[1].queue`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// 400
    Invalid,
    /// 401
    Unauthenticated,
    /// 403
    Forbidden,
    /// 404
    NotFound,
    /// 405
    MethodNotAllowed,
    /// 409
    Conflict,
    /// 413
    TooLarge,
    /// 429
    LimitReached,
    /// 503. The same request may succeed later, or at another server.
    Unavailable,
}

/// Part of a list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Give this as `page` to get the next part. Absent on the last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Paging {
    /// The `next` of the page before.
    pub page: Option<String>,
    /// The most items to give. Absent: 1000.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    pub limit: Option<u32>,
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), path: None }
    }
}

impl From<Invalid> for Error {
    fn from(Invalid { path, message }: Invalid) -> Self {
        Self { code: ErrorCode::Invalid, message, path: (!path.is_empty()).then_some(path) }
    }
}

/// Bytes in JSON, for `#[serde(with)]`.
pub mod base64_text {
    use base64::Engine;
    use base64::prelude::BASE64_STANDARD;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(data: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(data))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(from)?).map_err(D::Error::custom)
    }
}
