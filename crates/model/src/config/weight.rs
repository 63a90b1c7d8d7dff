//! A queue's weight.

use std::str::FromStr;

use serde::{Serialize, Serializer};

use crate::Invalid;
use crate::decimal::{self, Decimal};
use crate::scalar::deserialize_from_text;

/// A queue's weight among its siblings, from 0.001 to 1,000,000.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Weight(u32);

impl Weight {
    pub fn thousandths(self) -> u32 {
        self.0
    }
}

impl Default for Weight {
    fn default() -> Self {
        Self(1000)
    }
}

impl FromStr for Weight {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Decimal::split(text.trim())
            .filter(|(_, rest)| rest.is_empty())
            .and_then(|(number, _)| number.scale(1000, 1))
            .filter(|(thousandths, _)| (1..=1_000_000_000).contains(thousandths))
            .map(|(thousandths, _)| Self(thousandths as u32))
            .ok_or_else(|| Invalid::new(format!("{text:?} is not a weight from 0.001 to 1000000")))
    }
}

impl std::fmt::Display for Weight {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(&decimal::format(self.0.into(), 3))
    }
}

impl Serialize for Weight {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        decimal::serialize_thousandths(self.0.into(), serializer)
    }
}

deserialize_from_text!(Weight, "a weight such as 1 or 2.5");
