//! Our names for YARN's queues, whose own may hold any character.

use std::collections::{BTreeMap, BTreeSet};

use super::entry::{Entry, Fault, join};
use super::notes::Notes;
use super::values::{name_queue, usable_name};

/// The queues whose path here is not the file's. Each map is the other's inverse.
#[derive(Default)]
pub(super) struct Names {
    ours: BTreeMap<String, String>,
    written: BTreeMap<String, String>,
}

impl Names {
    /// Gives each of a parent's children a name that no sibling has, in place of the written one.
    pub(super) fn give(
        &mut self,
        parent: &Entry,
        children: &mut [(String, Entry)],
        notes: &mut Notes,
    ) -> Result<(), Fault> {
        // A name that allot takes is kept, even if a sibling before it would be renamed to it.
        let mut taken: BTreeSet<_> = children.iter().map(|(name, _)| name.clone()).collect();
        let mut number = 1;
        for (name, entry) in children {
            let usable = usable_name(name, parent);
            let mut free = usable.clone();
            while free != *name && !taken.insert(free.clone()) {
                number += 1;
                free = format!("{usable}_{number}");
            }
            let written = std::mem::replace(name, name_queue(entry, parent, &free, notes)?);
            if written != *name {
                let effect = format!("the queue is renamed, as allot cannot take {written:?}");
                notes.add(&entry.about("name"), effect);
            }
            let written = join(self.written(parent.path()), &written);
            if written != entry.path() {
                self.ours.insert(written.clone(), entry.path().to_owned());
                self.written.insert(entry.path().to_owned(), written);
            }
        }
        Ok(())
    }

    /// The file's spelling of one of our paths, without its `root`.
    pub(super) fn written<'a>(&'a self, path: &'a str) -> &'a str {
        self.written.get(path).map_or(path, String::as_str)
    }

    /// Our paths that are not the file's.
    pub(super) fn changed(&self) -> impl Iterator<Item = &str> {
        self.written.keys().map(String::as_str)
    }

    /// Our path for a written one. `other` translates each part that is not a renamed queue's.
    pub(super) fn path_of(&self, written: &str, other: fn(&str) -> String) -> String {
        let (mut theirs, mut ours) = (String::new(), String::new());
        let parts = written.split('.').map(str::trim).enumerate();
        for (_, part) in parts.filter(|part| *part != (0, "root")) {
            theirs = join(&theirs, part);
            ours = self.ours.get(&theirs).cloned().unwrap_or_else(|| join(&ours, &other(part)));
        }
        ours
    }
}
