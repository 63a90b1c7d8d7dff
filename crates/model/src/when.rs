//! A time to come, as people write it.

use std::fmt;
use std::str::FromStr;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use serde::{Serialize, Serializer};

use crate::scalar::deserialize_from_text;
use crate::{Invalid, Span, Time};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum When {
    /// A bare number of seconds, or a date and time with an offset.
    At(Time),
    /// A duration with its unit.
    In(Span),
    /// This and the next need a time zone, which only the submitter's machine knows.
    Date(civil::DateTime),
    TimeOfDay(civil::Time),
}

impl When {
    /// A time in 2001. A bare number below it is read as seconds from now.
    pub const LEAST_UNIX_TIME: Time = Time::from_milliseconds(1_000_000_000_000);

    /// The same time in a form that needs no zone. A time of day is the next such after `now`.
    pub fn in_zone(self, now: Time, zone: &TimeZone) -> Result<Self, Invalid> {
        let next = |time| {
            let now = Timestamp::from_millisecond(now.milliseconds() as i64)?;
            let today = zone.to_datetime(now);
            let day = if time > today.time() { today } else { today.tomorrow()? };
            zone.to_timestamp(day.date().to_datetime(time))
        };
        let found = match self {
            Self::At(time) if time < Self::LEAST_UNIX_TIME => {
                return Ok(Self::In(time - Time::ZERO));
            }
            Self::At(_) | Self::In(_) => return Ok(self),
            Self::Date(date) => zone.to_timestamp(date),
            Self::TimeOfDay(time) => next(time),
        };
        found.map(Self::at).map_err(|error| Invalid::new(error.to_string()))
    }

    /// A duration counts from `origin`.
    pub fn time(self, origin: Time) -> Result<Time, Invalid> {
        match self {
            Self::At(time) => Ok(time),
            Self::In(span) => Ok(origin + span),
            Self::Date(_) | Self::TimeOfDay(_) => Err(Invalid::new(format!(
                "{self} has no time zone; write a duration, or a time like 2027-01-31T14:00Z"
            ))),
        }
    }

    fn at(timestamp: Timestamp) -> Self {
        Self::At(Time::from_milliseconds(timestamp.as_millisecond().try_into().unwrap_or(0)))
    }
}

impl FromStr for When {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        // A time of day needs two digits for its hour.
        let time_of_day = || text.parse().or_else(|_| format!("0{text}").parse());
        match text.parse::<Span>() {
            Ok(span) if text.ends_with(char::is_alphabetic) => Ok(Self::In(span)),
            Ok(span) => Ok(Self::At(Time::ZERO + span)),
            Err(_) => (text.parse().map(Self::at))
                .or_else(|_| text.parse().map(Self::Date))
                .or_else(|_| time_of_day().map(Self::TimeOfDay))
                .map_err(|_| {
                    let forms = "2h (from now), 18:00, 2027-01-31 or '2027-01-31 14:00'";
                    Invalid::new(format!("{text:?} is not a time; write it like {forms}"))
                }),
        }
    }
}

impl fmt::Display for When {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(time) => write!(formatter, "{}", time.milliseconds() / 1000),
            Self::In(span) => span.fmt(formatter),
            Self::Date(date) => date.fmt(formatter),
            Self::TimeOfDay(time) => time.fmt(formatter),
        }
    }
}

impl Serialize for When {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::At(time) => time.serialize(serializer),
            _ => serializer.collect_str(self),
        }
    }
}

deserialize_from_text!(When, "a time such as 2h, 18:00 or 2027-01-31T14:00");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_means_the_time_that_a_person_would_expect() {
        // Noon on 1 January 2027, two hours east of Greenwich.
        let (now, zone) = (1_798_797_600, TimeZone::fixed(jiff::tz::offset(2)));
        let origin = Time::ZERO + Span::from_seconds(now);
        for (written, hours) in [
            ("2h", 2),
            ("3600", 1),
            ("18:00", 6),
            ("8:00", 20),
            ("12:00", 24),
            ("2027-01-02", 12),
            ("2027-01-01 15:00", 3),
            ("2027-01-01T15:00Z", 5),
            ("1798801200", 1),
        ] {
            let when = written.parse::<When>().unwrap().in_zone(origin, &zone).unwrap();
            assert_eq!(
                when.time(origin),
                Ok(origin + Span::from_seconds(hours * 3600)),
                "{written}"
            );
        }
        assert!("18:00".parse::<When>().unwrap().time(origin).is_err());
        assert!("01/02/2027".parse::<When>().is_err());
    }
}
