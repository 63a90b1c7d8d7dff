//! Slurm's ways to write a moment: `now+2hours`, `teatime`, `4:30PM`, `01/31/27-14:00` or
//! `2027-01-31T14:00`. They are in this machine's time zone.

use allot_model::{Span, Time, When};
use jiff::civil::{self, Date};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

use super::values::number;

const NAMED_HOURS: [(&str, i8); 4] = [("midnight", 0), ("noon", 12), ("fika", 15), ("teatime", 16)];
const UNITS: [(&str, u64); 5] =
    [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];

/// For a start. A time of day is the next such.
pub(crate) fn begin(text: &str) -> Result<When, String> {
    let lower = text.to_lowercase();
    if let Some(later) = lower.strip_prefix("now").filter(|rest| !rest.starts_with('-')) {
        return offset(later.trim_start_matches('+')).map(When::In);
    }
    match date_and_clock(&lower).ok_or_else(|| refusal(text))? {
        (None, clock) => Ok(When::TimeOfDay(clock)),
        (Some(date), clock) => Ok(When::Date(date.to_datetime(clock))),
    }
}

/// For a look back. A time of day is today's.
pub(crate) fn past(text: &str, now: Time) -> Result<Time, String> {
    let lower = text.to_lowercase();
    if let Some(earlier) = lower.strip_prefix("now-") {
        return Ok(now - offset(earlier)?);
    }
    let when = match begin(text)? {
        When::TimeOfDay(clock) => When::Date(today().to_datetime(clock)),
        other => other,
    };
    when.in_zone(now, &TimeZone::system()).and_then(|it| it.time(now)).map_err(|_| refusal(text))
}

fn refusal(text: &str) -> String {
    format!("{text:?} is not a time such as now+2hours, 16:00 or 2027-01-31T14:00")
}

/// A bare number is seconds.
fn offset(text: &str) -> Result<Span, String> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let found = UNITS.into_iter().find(|(name, _)| name.starts_with(unit));
    let (_, seconds) = found.ok_or_else(|| format!("{unit:?} is no unit of time"))?;
    Ok(Span::from_seconds(if text.is_empty() { 0 } else { u64::from(number(digits)?) * seconds }))
}

fn date_and_clock(text: &str) -> Option<(Option<Date>, civil::Time)> {
    if let Some(clock) = clock(text) {
        return Some((None, clock));
    }
    let splits = text.match_indices(['t', ' ', '-']).map(|(at, _)| (&text[..at], &text[at + 1..]));
    let both = |(day, time)| Some((Some(date(day)?), clock(time)?));
    splits.filter_map(both).next().or_else(|| Some((Some(date(text)?), civil::Time::midnight())))
}

fn date(text: &str) -> Option<Date> {
    let with_year = format!("{text} {}", today().year());
    let whole = ["%Y-%m-%d", "%m/%d/%y", "%m.%d.%y", "%m%d%y"].map(|form| (form, text));
    let short = ["%m/%d %Y", "%m.%d %Y", "%m%d %Y"].map(|form| (form, &*with_year));
    match text {
        "today" => Some(today()),
        "tomorrow" => today().tomorrow().ok(),
        // Without a separator, a month and a day have two digits each.
        _ if text.len() < 4 && text.bytes().all(|it| it.is_ascii_digit()) => None,
        _ => short.into_iter().chain(whole).find_map(|(form, it)| Date::strptime(form, it).ok()),
    }
}

fn clock(text: &str) -> Option<civil::Time> {
    let named = NAMED_HOURS.into_iter().find(|(name, _)| *name == text);
    let (text, forms) = (text.replace(' ', ""), ["%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p"]);
    let written = || forms.into_iter().find_map(|form| civil::Time::strptime(form, &text).ok());
    named.map(|(_, hour)| civil::time(hour, 0, 0, 0)).or_else(written)
}

fn today() -> Date {
    Zoned::new(Timestamp::now(), TimeZone::system()).date()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_read_in_each_of_slurms_forms() {
        for (written, meant) in [
            ("now+90", "90s"),
            ("NOW+2hours", "2h"),
            ("4:30PM", "16:30"),
            ("teatime", "16:00"),
            ("01/20/30", "2030-01-20"),
            ("012030", "2030-01-20"),
            ("01/20/30-12:00", "2030-01-20T12:00"),
            ("2030-01-20T07:05:09", "2030-01-20T07:05:09"),
        ] {
            assert_eq!(begin(written), Ok(meant.parse().unwrap()), "{written}");
        }
        for written in ["90", "soon", "now+1fortnight", "13/40/30", ""] {
            assert!(begin(written).is_err(), "{written}");
        }
    }
}
