//! Instants and spans, in whole milliseconds.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Serialize, Serializer};

use crate::Invalid;
use crate::decimal::{self, Decimal};
use crate::scalar::deserialize_from_text;

/// Unix time on a live cluster; time since the start in a simulation. Written as seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(u64);

/// A length of time. Written as `250ms`, `1h30m` or bare seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(u64);

const UNITS: [(&str, u64); 5] =
    [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
const MAX_YEARS: u64 = 1000;

impl Time {
    pub const ZERO: Self = Self(0);
    /// Later than anything that happens.
    pub const NEVER: Self = Self(u64::MAX);

    pub const fn from_milliseconds(milliseconds: u64) -> Self {
        Self(milliseconds)
    }

    pub const fn milliseconds(self) -> u64 {
        self.0
    }
}

impl Span {
    pub const ZERO: Self = Self(0);

    pub const fn from_milliseconds(milliseconds: u64) -> Self {
        Self(milliseconds)
    }

    pub const fn from_seconds(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    /// Rounds down to whole milliseconds.
    pub const fn from_duration(duration: Duration) -> Self {
        Self(duration.as_millis() as u64)
    }

    pub const fn milliseconds(self) -> u64 {
        self.0
    }
}

impl Add<Span> for Time {
    type Output = Time;

    fn add(self, span: Span) -> Time {
        Time(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Time {
    type Output = Time;

    /// No earlier than [`Time::ZERO`].
    fn sub(self, span: Span) -> Time {
        Time(self.0.saturating_sub(span.0))
    }
}

impl Sub for Span {
    type Output = Span;

    /// Zero if `other` is longer.
    fn sub(self, other: Span) -> Span {
        Span(self.0.saturating_sub(other.0))
    }
}

impl Sub for Time {
    type Output = Span;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Time) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_millis(span.0)
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let malformed =
            || Invalid::new(format!("{text:?} is not a duration; write it like 90s, 1h30m or 2d"));
        let too_long = || Invalid::new(format!("{text:?} is more than {MAX_YEARS} years"));
        let lower = text.trim().to_lowercase();
        let mut rest = lower.as_str();
        let mut total = 0u64;
        loop {
            let is_first = rest.len() == lower.len();
            let (number, after) = Decimal::split(rest).ok_or_else(malformed)?;
            let after = after.trim_start();
            let (unit, after) =
                after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
            let size = match UNITS.iter().find(|(name, _)| *name == unit) {
                Some((_, size)) => *size,
                None if is_first && unit.is_empty() && after.is_empty() => 1000,
                None => return Err(malformed()),
            };
            let (part, _) = number.scale(size.into(), 1).ok_or_else(too_long)?;
            total = total.saturating_add(part);
            rest = after.trim_start();
            if total > MAX_YEARS * 365 * UNITS[0].1 {
                return Err(too_long());
            } else if rest.is_empty() {
                return Ok(Self(total));
            }
        }
    }
}

impl FromStr for Time {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(Time::ZERO + text.parse::<Span>()?)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        let mut rest = self.0;
        for (name, size) in UNITS {
            if rest >= size {
                text += &format!("{}{name}", rest / size);
                rest %= size;
            }
        }
        formatter.pad(if text.is_empty() { "0s" } else { &text })
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        decimal::serialize_thousandths(self.0, serializer)
    }
}

deserialize_from_text!(Span, "a duration such as 90s or 1h30m");
deserialize_from_text!(Time, "a time such as 90 or 1h30m");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_spelling_of_a_duration() {
        for (text, milliseconds) in [
            ("250ms", 250),
            ("90", 90_000),
            ("0.001", 1),
            ("1h30m", 5_400_000),
            ("1H 30M", 5_400_000),
            ("1.5h", 5_400_000),
            ("2d", 172_800_000),
        ] {
            assert_eq!(text.parse(), Ok(Span(milliseconds)), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_duration() {
        for text in ["", "-1s", "1h30", "soon", "1.2.3s", "10:00", "400000d", "1y"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_written_time_reads_back_the_same() {
        let time = Time(1_798_227_444_123);
        assert_eq!(serde_json::to_string(&time).unwrap(), "1798227444.123");
        assert_eq!(serde_json::from_str::<Time>("1798227444.123").unwrap(), time);
        assert_eq!(Span(5_400_250).to_string(), "1h30m250ms");
    }
}
