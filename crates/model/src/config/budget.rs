//! How many hours a queue or a user may spend in a period of the calendar.

use std::fmt;
use std::str::FromStr;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::decimal::{self, Decimal};
use crate::scalar::deserialize_from_text;
use crate::{Invalid, Time};

const MAX_HOURS: u64 = 1_000_000_000;

/// Tasks spend what they hold, whether or not they keep it busy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_hours: Option<Hours>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_hours: Option<Hours>,
    pub per: Period,
}

/// By the calendar in UTC. A week begins on Monday.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    Day,
    Week,
    Month,
    Quarter,
    Year,
}

/// Hours of one CPU or GPU, in thousandths.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hours(u64);

impl Budget {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        match self.cpu_hours.or(self.gpu_hours) {
            Some(_) => Ok(()),
            None => Err(Invalid::new("a budget needs `cpu_hours`, `gpu_hours` or both")),
        }
    }
}

impl Period {
    pub const ALL: [Self; 5] = [Self::Day, Self::Week, Self::Month, Self::Quarter, Self::Year];

    /// When the period that `time` lies in began.
    pub fn start(self, time: Time) -> Time {
        self.first_day(time).and_then(midnight).unwrap_or(time)
    }

    /// When the one after it begins.
    pub fn end(self, time: Time) -> Time {
        let length = match self {
            Self::Day => 1.day(),
            Self::Week => 1.week(),
            Self::Month => 1.month(),
            Self::Quarter => 3.months(),
            Self::Year => 1.year(),
        };
        let next = self.first_day(time).and_then(|day| midnight(day.checked_add(length).ok()?));
        next.unwrap_or(Time::NEVER)
    }

    /// `None` past the year 9999, where the calendar ends.
    fn first_day(self, time: Time) -> Option<Date> {
        let instant = Timestamp::from_millisecond(time.milliseconds().try_into().ok()?).ok()?;
        let day = Offset::UTC.to_datetime(instant).date();
        match self {
            Self::Day => Some(day),
            Self::Week => day.checked_sub(day.weekday().to_monday_zero_offset().days()).ok(),
            Self::Month => Some(day.first_of_month()),
            Self::Quarter => Date::new(day.year(), (day.month() - 1) / 3 * 3 + 1, 1).ok(),
            Self::Year => Some(day.first_of_year()),
        }
    }
}

fn midnight(day: Date) -> Option<Time> {
    let milliseconds = Offset::UTC.to_timestamp(day.at(0, 0, 0, 0)).ok()?.as_millisecond();
    Some(Time::from_milliseconds(milliseconds.max(0).unsigned_abs()))
}

impl fmt::Display for Period {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Quarter => "quarter",
            Self::Year => "year",
        })
    }
}

impl Hours {
    /// At most a billion hours.
    pub fn from_thousandths(thousandths: u64) -> Self {
        Self(thousandths.min(MAX_HOURS * 1000))
    }

    pub fn thousandths(self) -> u64 {
        self.0
    }
}

impl FromStr for Hours {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Decimal::split(text.trim())
            .filter(|(_, rest)| rest.is_empty())
            .and_then(|(number, _)| number.scale(1000, 1))
            .filter(|(thousandths, _)| *thousandths <= MAX_HOURS * 1000)
            .map(|(thousandths, _)| Self(thousandths))
            .ok_or_else(|| {
                Invalid::new(format!("{text:?} is not a number of hours from 0 to {MAX_HOURS}"))
            })
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&decimal::format(self.0, 3))
    }
}

impl Serialize for Hours {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        decimal::serialize_thousandths(self.0, serializer)
    }
}

deserialize_from_text!(Hours, "a number of hours, such as 2000");

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Time {
        Time::from_milliseconds(text.parse::<Timestamp>().unwrap().as_millisecond() as u64)
    }

    #[test]
    fn periods_follow_the_calendar() {
        let leap_day = time("2028-02-29T23:59:59Z");
        let days = [
            ("2028-02-29", "2028-03-01"),
            ("2028-02-28", "2028-03-06"),
            ("2028-02-01", "2028-03-01"),
            ("2028-01-01", "2028-04-01"),
            ("2028-01-01", "2029-01-01"),
        ];
        for (period, (first, next)) in Period::ALL.into_iter().zip(days) {
            let [start, end] = [first, next].map(|day| time(&format!("{day}T00:00Z")));
            assert_eq!((period.start(leap_day), period.end(leap_day)), (start, end), "{period}");
            assert_eq!(period.start(end), end, "{period}");
        }
        assert_eq!(Period::Week.start(Time::ZERO), Time::ZERO);
        assert_eq!(Period::Day.end(Time::NEVER), Time::NEVER);
    }
}
