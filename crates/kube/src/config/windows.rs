//! Windows, as an administrator declares them.

use std::collections::BTreeSet;

use allot_model::{FileError, Invalid, MAX_WINDOWS, Name, Selector, Time, When, Window, YamlFile};
use serde::Deserialize;

use super::publisher::Document;
use crate::object::ConfigMap;
use crate::write::Target;

pub(super) const KEY: &str = "windows";
/// A Unix time in 2001. Whoever writes a smaller number means seconds from now.
const EARLIEST: Time = Time::from_milliseconds(1_000_000_000_000);

#[derive(Debug)]
pub(crate) struct Windows {
    /// Each is valid, and has a name of its own.
    pub(crate) list: Vec<Window>,
    /// Their ConfigMap.
    pub(crate) source: Option<Target>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a window with `name`, `nodes`, `from` and `until`")]
struct Written {
    name: Name,
    #[serde(default)]
    nodes: BTreeSet<Name>,
    #[serde(default)]
    selector: Selector,
    from: When,
    until: When,
    #[serde(default)]
    queues: Vec<String>,
}

impl Windows {
    pub(super) fn of(map: &ConfigMap) -> Result<Self, FileError> {
        let text = map.data.get(KEY).map_or("", String::as_str);
        Ok(Self { source: Some(Target::of(&map.metadata)), ..Self::parse(KEY, text.as_bytes())? })
    }
}

impl Document for Windows {
    const NAME: &str = "windows";
    const STAYS: &str = "the last valid windows stay";
    const LACKS: &str = "the windows that the last leader had stay";

    fn parse(name: &str, bytes: &[u8]) -> Result<Self, FileError> {
        let file = YamlFile::read(name, bytes)?;
        let written: Vec<Written> = file.parse()?.unwrap_or_default();
        if written.len() > MAX_WINDOWS {
            return Err(FileError::new(name, format_args!("has more than {MAX_WINDOWS} windows")));
        }
        let mut list = Vec::new();
        for (index, written) in written.into_iter().enumerate() {
            let window = written.resolve(&list);
            list.push(window.map_err(|invalid| file.locate(&invalid.at(format!("[{index}]"))))?);
        }
        Ok(Self { list, source: None })
    }
}

impl Written {
    fn resolve(self, earlier: &[Window]) -> Result<Window, Invalid> {
        let Self { name, nodes, selector, from, until, queues } = self;
        if earlier.iter().any(|other| other.name == name) {
            return Err(Invalid::new(format!("there is already a window `{name}`")).at("name"));
        }
        let (from, until) = (fixed(from, "from")?, fixed(until, "until")?);
        let window = Window { name, nodes, selector, from, until, queues, created: None };
        window.validate().map(|()| window)
    }
}

/// Accepts only a fixed time. Any other form would mean another time to each replica that reads it.
fn fixed(when: When, key: &str) -> Result<Time, Invalid> {
    match when {
        When::At(time) if time >= EARLIEST => Ok(time),
        _ => Err(Invalid::new(format!(
            "{when} is not a date with a time zone; write it like 2027-01-31T14:00Z"
        ))
        .at(key)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPAIR: &str =
        "- {name: repair, nodes: [n0], from: 2027-01-31T14:00Z, until: 2027-01-31T17:00+01:00}\n";

    #[test]
    fn dates_are_read_with_their_zones_and_an_empty_file_has_no_window() {
        let read = |text: &str| Windows::parse(KEY, text.as_bytes()).unwrap().list;
        let window = read(REPAIR).remove(0);
        assert_eq!(window.from, Time::from_milliseconds(1_801_404_000_000));
        assert_eq!((window.until - window.from).to_string(), "2h");
        assert_eq!(read(""), []);
    }

    #[test]
    fn a_bad_entry_is_named_with_its_place() {
        for (good, bad, words) in [
            ("other", "repair", "already a window `repair`"),
            ("2027-01-31T14:00Z", "2h", "from: 2h is not a date with a time zone"),
            ("2027-01-31T14:00Z", "3600", "from: 3600 is not a date"),
            ("14:00Z", "14:00", "is not a date with a time zone"),
            ("T17", "T13", "until: must be after `from`"),
            ("nodes: [n0], ", "", "either `nodes` or a `selector`"),
            ("nodes", "node", "unknown key `node`"),
        ] {
            let text = REPAIR.to_owned() + &REPAIR.replace("repair", "other").replace(good, bad);
            let error = Windows::parse(KEY, text.as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with("windows:2:") && error.contains(words), "{error}");
        }
    }
}
