//! What will differ from the original. Like notes are told once, with all their places.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;

use allot_model::printable;

use super::entry::{Entry, Shape};
use super::files::Files;

const PLACES_SHOWN: usize = 6;
const CHARACTERS_QUOTED: usize = 160;

/// Keys that are not carried over, each with what differs for it. A key may begin or end with `*`.
pub(super) type Effects = [(&'static str, &'static str)];
/// The effect of a key that has no bearing on scheduling.
pub(super) const NO_BEARING: &str = "";

/// One difference from the original. It displays as one line that is safe for a terminal.
#[derive(Debug, Clone)]
pub struct Note {
    file: String,
    key: String,
    effect: String,
    places: Vec<(usize, String)>,
}

/// A line, and the queue that it belongs to.
type Place = (usize, Option<Rc<str>>);

#[derive(Default)]
pub(super) struct Notes(BTreeMap<(String, String), BTreeSet<Place>>);

impl Notes {
    pub(super) fn add(&mut self, entry: &Entry, effect: impl Into<String>) {
        let places = self.0.entry((entry.key.clone(), effect.into())).or_default();
        places.insert((entry.line, entry.queue.clone()));
    }

    /// For what follows from a default, and so has no line.
    pub(super) fn general(&mut self, subject: &str, effect: impl Into<String>) {
        self.0.entry((subject.to_owned(), effect.into())).or_default();
    }

    /// The entry's value, if it has one. A value that is not what `kind` reads is noted.
    pub(super) fn read<'a, T>(
        &mut self,
        entry: impl Into<Option<&'a Entry>>,
        kind: Kind<T>,
    ) -> Option<T> {
        let entry = entry.into()?;
        let text = entry.text.trim();
        if text.is_empty() && entry.children.is_empty() {
            return None;
        }
        let value = (kind.parse)(text).filter(|_| entry.children.is_empty());
        if value.is_none() {
            self.unreadable(entry, kind.expected);
        }
        value
    }

    /// Takes `key` out of `parent`, and reads it.
    pub(super) fn take<T>(&mut self, parent: &mut Entry, key: &str, kind: Kind<T>) -> Option<T> {
        self.read(&parent.take(key), kind)
    }

    pub(super) fn unreadable(&mut self, entry: &Entry, expected: &str) {
        let value = match entry.shape {
            Shape::List | Shape::Map => "its value".to_owned(),
            _ => format!("{:?}", shortened(entry.text.trim())),
        };
        self.add(entry, format!("{value} is not {expected}, so it is left out"));
    }

    /// Notes every child that has not been taken.
    pub(super) fn rest(&mut self, parent: &mut Entry, effects: &Effects) {
        for entry in parent.take_all(|_| true) {
            let fits = |pattern: &str| match (pattern.strip_suffix('*'), pattern.strip_prefix('*'))
            {
                (Some(start), _) => entry.key.starts_with(start),
                (_, Some(end)) => entry.key.ends_with(end),
                _ => entry.key == pattern,
            };
            match effects.iter().find(|(pattern, _)| fits(pattern)) {
                _ if entry.is_overridden => self.add(&entry, "another value takes its place"),
                Some((_, NO_BEARING)) => {}
                Some((_, effect)) => self.add(&entry, *effect),
                None => self.add(&entry, "is not a known setting here, so it is left out"),
            }
        }
    }

    pub(super) fn finish(self, files: &Files) -> Vec<Note> {
        let place = |(line, queue): &Place| match queue.as_deref() {
            Some("") => (files.locate(*line).1, "root".to_owned()),
            path => (files.locate(*line).1, path.unwrap_or_default().to_owned()),
        };
        let file = |places: &[Place]| files.locate(places.first().map_or(0, |(line, _)| *line)).0;
        let mut notes = Vec::new();
        for ((key, effect), places) in self.0 {
            let places = Vec::from_iter(places);
            let is_same_file = |(one, _): &Place, (other, _): &Place| {
                files.locate(*one).0 == files.locate(*other).0
            };
            let general = places.is_empty().then_some(&places[..]);
            for places in places.chunk_by(is_same_file).chain(general) {
                let note = Note {
                    file: file(places).to_owned(),
                    key: key.clone(),
                    effect: effect.clone(),
                    places: places.iter().map(place).collect(),
                };
                notes.push((places.first().map(|(line, _)| *line), note));
            }
        }
        notes.sort_by_key(|(line, _)| *line);
        notes.into_iter().map(|(_, note)| note).collect()
    }
}

/// A kind of value: what a note calls it, and how it is read.
pub(super) struct Kind<T> {
    pub(super) expected: &'static str,
    pub(super) parse: fn(&str) -> Option<T>,
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(CHARACTERS_QUOTED) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

impl fmt::Display for Note {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, key, effect, places } = self;
        let Some(((line, queue), others)) = places.split_first() else {
            return formatter.write_str(&printable(format_args!("{file}: {key}: {effect}")));
        };
        let within = if queue.is_empty() { "" } else { " in " };
        let mut text = format!("{file}:{line}: {}{within}{queue}: {effect}", shortened(key));
        let place = |(line, queue): &(usize, String)| match queue.as_str() {
            "" => format!("line {line}"),
            _ => format!("{queue} at line {line}"),
        };
        let mut shown: Vec<_> = others.iter().take(PLACES_SHOWN).map(place).collect();
        if others.len() > shown.len() {
            shown.push(format!("and {} more", others.len() - shown.len()));
        }
        if !shown.is_empty() {
            text += &format!(" (also {})", shown.join(", "));
        }
        formatter.write_str(&printable(text))
    }
}
