//! Whether a queue takes work that may not be evicted.

use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::Invalid;
use crate::scalar::deserialize_from_text;

/// Written `false`, `true` or `within_guarantee`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum NonPreemptible {
    /// Unless a queue above it takes such work.
    #[default]
    Refused,
    Allowed,
    /// It starts only while all such work of the queue stays within the queue's guarantee.
    WithinGuarantee,
}

impl NonPreemptible {
    pub fn is_refused(&self) -> bool {
        *self == Self::Refused
    }
}

impl FromStr for NonPreemptible {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().to_lowercase().as_str() {
            "false" => Ok(Self::Refused),
            "true" => Ok(Self::Allowed),
            "within_guarantee" => Ok(Self::WithinGuarantee),
            _ => Err(Invalid::new(format!("{text:?} is not true, false or within_guarantee"))),
        }
    }
}

impl Serialize for NonPreemptible {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::WithinGuarantee => serializer.serialize_str("within_guarantee"),
            _ => serializer.serialize_bool(*self == Self::Allowed),
        }
    }
}

deserialize_from_text!(NonPreemptible, "true, false or within_guarantee");
