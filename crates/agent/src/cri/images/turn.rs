//! Lets one task of a node pull an image, while the others that need it wait and hear how it goes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::shelf::is_taken;

/// A place in the line for one image's name. Dropping it, or dying, lets the next task pull.
pub(crate) struct Turn(File);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Notes {
    /// When the registry was last asked what the name means.
    asked: Option<SystemTime>,
    setback: Option<(SystemTime, Setback)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Setback {
    /// The pull will be tried again.
    Delay(String),
    Defeat(String),
}

impl Turn {
    pub(super) fn new(file: File) -> Self {
        Self(file)
    }

    pub(crate) fn try_take(&self) -> io::Result<bool> {
        is_taken(self.0.try_lock())
    }

    pub(crate) fn was_asked_within(&self, span: Duration) -> bool {
        self.read().asked.is_some_and(|time| time.elapsed().is_ok_and(|since| since < span))
    }

    pub(crate) fn was_asked_since(&self, start: SystemTime) -> bool {
        self.read().asked.is_some_and(|time| time >= start)
    }

    pub(crate) fn setback_since(&self, start: SystemTime) -> Option<Setback> {
        self.read().setback.filter(|(time, _)| *time >= start).map(|(_, setback)| setback)
    }

    pub(crate) fn note_asked(&self) -> io::Result<()> {
        self.write(&Notes { asked: Some(SystemTime::now()), setback: None })
    }

    pub(crate) fn note_setback(&self, setback: Setback) -> io::Result<()> {
        self.write(&Notes { setback: Some((SystemTime::now(), setback)), ..self.read() })
    }

    /// Notes that are missing or half written cost at most one pull more.
    fn read(&self) -> Notes {
        let (mut reader, mut line) = (BufReader::new(&self.0), String::new());
        let _ = reader.rewind().and_then(|()| reader.read_line(&mut line));
        serde_json::from_str(&line).unwrap_or_default()
    }

    fn write(&self, notes: &Notes) -> io::Result<()> {
        self.0.write_all_at(format!("{}\n", serde_json::to_string(notes)?).as_bytes(), 0)
    }
}
