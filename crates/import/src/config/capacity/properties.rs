//! Sorts Hadoop's flat list of properties by queue.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::entry::{Entry, Fault, join};
use crate::config::names::Names;
use crate::config::notes::{Effects, NO_BEARING, Notes};

const PREFIX: &str = "yarn.scheduler.capacity.";

const IN_A_PROPERTY: &Effects = &[
    ("description", NO_BEARING),
    ("source", NO_BEARING),
    ("tag", NO_BEARING),
    // Ambari's additions.
    ("display-name", NO_BEARING),
    ("value-attributes", NO_BEARING),
    ("depends-on", NO_BEARING),
    ("on-ambari-upgrade", NO_BEARING),
];
const AT_THE_TOP: &Effects = &[
    ("include", "no other file is read, so its properties are missing"),
    ("supports_*", NO_BEARING),
];

pub(super) struct Properties {
    /// Those that belong to no queue.
    pub(super) global: Entry,
    pub(super) root: Written,
    pub(super) names: Names,
}

/// A queue, whose entry has its properties without their prefix.
pub(super) struct Written {
    pub(super) name: String,
    pub(super) entry: Entry,
    pub(super) children: Vec<Written>,
}

type ByName = BTreeMap<String, Entry>;

impl Properties {
    pub(super) fn of(mut file: Entry, notes: &mut Notes) -> Result<Self, Fault> {
        let (mut all, mut finals) = (ByName::new(), BTreeSet::new());
        let mut has_own = false;
        for mut property in file.take_all(|key| key == "property") {
            let name = property.take_text("name");
            let name = name.ok_or_else(|| property.fault("this property has no <name>"))?;
            has_own |= name.starts_with(PREFIX);
            let key = name.strip_prefix(PREFIX).unwrap_or(&name).to_owned();
            let value = property.take("value").unwrap_or_default();
            let is_final = property.take_text("final").is_some_and(|text| text == "true");
            notes.rest(&mut property, IN_A_PROPERTY);
            let entry = Entry { key: key.clone(), line: property.line, ..value };
            // To Hadoop an empty value is no value, but a lone space is one.
            if entry.text.is_empty() && entry.children.is_empty() {
                continue;
            }
            let loser =
                if finals.contains(&key) { Some(entry) } else { all.insert(key.clone(), entry) };
            if let Some(loser) = loser {
                notes.add(&loser, "another value takes its place");
            }
            if is_final {
                finals.insert(key);
            }
        }
        notes.rest(&mut file, AT_THE_TOP);
        if !has_own {
            return Err(file.fault(format!("there is no property that begins with `{PREFIX}`")));
        } else if !all.contains_key("root.queues") {
            notes.general("root.queues", "is not in the file, so the only queue is `default`");
        }
        let entry = Entry { queue: Some("".into()), ..file.about("queues") };
        let mut names = Names::default();
        let root = gather(String::new(), entry, &mut all, &mut names, notes)?;
        Ok(Self {
            global: Entry { children: all.into_values().collect(), ..Entry::default() },
            root,
            names,
        })
    }
}

/// Takes the properties of the queue that `entry` belongs to.
fn gather(
    name: String,
    mut entry: Entry,
    all: &mut ByName,
    names: &mut Names,
    notes: &mut Notes,
) -> Result<Written, Fault> {
    let prefix = format!("{}.", join("root", names.written(entry.path())));
    let list = all.remove(&format!("{prefix}queues")).unwrap_or_default();
    let mut seen = BTreeSet::new();
    let listed =
        list.text.split(',').map(str::trim).filter(|own| !own.is_empty() && seen.insert(*own));
    let mut listed: Vec<_> = listed.map(|own| (own.to_owned(), list.about("queues"))).collect();
    names.give(&entry, &mut listed, notes)?;
    let children = listed.into_iter().map(|(name, child)| gather(name, child, all, names, notes));
    let children = children.collect::<Result<_, _>>()?;
    // The children have taken theirs. What is left under a queue's key is a stray queue's.
    let own = all.range(prefix.clone()..).map(|(key, _)| key);
    let own = own.map_while(|key| key.strip_prefix(&prefix)).filter(|key| !is_stray(key));
    for key in own.map(str::to_owned).collect::<Vec<_>>() {
        if let Some(property) = all.remove(&format!("{prefix}{key}")) {
            entry.children.push(Entry { key, ..property });
        }
    }
    entry.line = entry.get("capacity").map_or(entry.line, |capacity| capacity.line);
    Ok(Written { name, entry, children })
}

/// Whether a key's first part is a queue's name, and not one of the keys that have parts.
fn is_stray(key: &str) -> bool {
    const WITH_PARTS: [&str; 8] = [
        "accessible-node-labels",
        "user-settings",
        "ordering-policy",
        "intra-queue-preemption",
        "auto-create-child-queue",
        "auto-queue-creation-v2",
        "leaf-queue-template",
        "multi-node-sorting",
    ];
    key.split_once('.').is_some_and(|(first, _)| !WITH_PARTS.contains(&first) && first != "*")
}
