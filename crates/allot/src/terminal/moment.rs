//! Moments as people type and read them, in this machine's time zone.

use allot_model::{Invalid, Span, Time};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::terminal::words;

/// Reads `7d` as that long ago, or a month, a date, or a date with a time and perhaps an offset.
pub(crate) fn parse(text: &str) -> Result<Time, Invalid> {
    parse_at(text.trim(), words::now(), &TimeZone::system())
}

fn parse_at(text: &str, now: Time, zone: &TimeZone) -> Result<Time, Invalid> {
    let local = |text: &str| zone.to_timestamp(text.parse::<DateTime>()?);
    let dated = text.parse().or_else(|_| local(text)).or_else(|_| local(&format!("{text}-01")));
    let milliseconds = match (dated, text.parse::<Span>()) {
        (Ok(timestamp), _) => timestamp.as_millisecond().try_into().unwrap_or(0),
        // Only a duration with a unit counts, since a bare number could as well be a year or Unix
        // time.
        (_, Ok(ago)) if text.ends_with(char::is_alphabetic) => {
            now.milliseconds().saturating_sub(ago.milliseconds())
        }
        _ => {
            return Err(Invalid::new(
                "write it like 7d (ago), 2026-01, 2026-01-31 or '2026-01-31 14:00'",
            ));
        }
    };
    Ok(Time::from_milliseconds(milliseconds))
}

/// `2026-01-31 14:00:05`
pub(crate) fn show(time: Time) -> String {
    let timestamp =
        time.milliseconds().try_into().ok().and_then(|ms| Timestamp::from_millisecond(ms).ok());
    words::or_dash(timestamp.map(|at| at.to_zoned(TimeZone::system()).strftime("%F %T")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_spans_and_dates_and_refuses_what_is_ambiguous() {
        let (now, zone) = ("40d".parse().unwrap(), TimeZone::fixed(jiff::tz::offset(2)));
        let read =
            |text| parse_at(text, now, &zone).ok().map(|time| (time - Time::ZERO).to_string());
        for (text, since_1970) in [
            ("7d", "33d"),
            ("100d", "0s"),
            ("1970-02", "30d22h"),
            ("1970-01-02", "22h"),
            ("19700102", "22h"),
            ("1970-01-02 14:00", "1d12h"),
            ("1970-01-02T14:00:00Z", "1d14h"),
        ] {
            assert_eq!(read(text).as_deref(), Some(since_1970), "{text}");
        }
        for text in ["2026", "1798227444", "01/02/2026", "2026-13-01", "yesterday", ""] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
