//! The Fair Scheduler's placement policy.

use std::collections::BTreeMap;

use allot_model::{DEFAULT, Obstacle, PlacementRule, QueueConfig, QueuePattern};

use crate::config::draft::{Draft, find, rejection, rule};
use crate::config::entry::{Entry, join};
use crate::config::hadoop::{FIRST_GROUP, FLAG, alias, denial, unless_default};
use crate::config::names::Names;
use crate::config::notes::Notes;

const REQUESTED: &str = "$requested";

/// A `<rule>` that gives a queue.
struct Written {
    /// Our pattern for what it adds to its parent's path.
    name: String,
    create: bool,
    /// The rule inside it, which gives the parent.
    parent: Option<Box<Written>>,
}

pub(super) fn take(file: &mut Entry, draft: &mut Draft, names: &Names, notes: &mut Notes) {
    let mut policy = file.take("queuePlacementPolicy").unwrap_or_default();
    let entries = policy.take_all(|key| key == "rule");
    notes.rest(&mut policy, &[]);
    if entries.is_empty() {
        let effect = "there is none, so as by default in yarn-site.xml, a job creates the queue \
            that it names, or else one for its user";
        notes.general("queuePlacementPolicy", effect);
        let specified = Written { name: REQUESTED.to_owned(), create: true, parent: None };
        for own in specified.rules(&draft.root, names).unwrap_or_default() {
            draft.add_rule(Some(own), &policy);
        }
        return draft.add_rule(rule("$user", true), &policy);
    }

    let count = entries.len();
    for (index, entry) in entries.into_iter().enumerate() {
        let (place, is_last) = (entry.about("rule"), index + 1 == count);
        if entry.get("name").is_some_and(|name| name.text.trim() == "reject") {
            draft.add_rule(Some(rejection(&[])), &place);
            continue;
        }
        let Some(written) = Written::read(entry, names, notes) else { continue };
        if written.always_decides() != is_last {
            let effect = "YARN 3.4 starts only if the last rule, and no other, always decides";
            notes.add(&place, effect);
        }
        let Some(rules) = written.rules(&draft.root, names) else {
            notes.add(&place, "gives no queue that exists or may be made, so it is left out");
            continue;
        };
        for mut own in rules {
            if is_last {
                own.reject_if.clear();
            }
            draft.add_rule(Some(own), &place);
        }
    }
    if !draft.rules.iter().any(|(rule, _)| rule.create) {
        drop_templates(&mut draft.root);
    }
}

impl Written {
    fn read(mut entry: Entry, names: &Names, notes: &mut Notes) -> Option<Self> {
        let kind = entry.take_text("name").unwrap_or_default();
        // To YARN, any word but `true` is false.
        let flag = entry.take("create").filter(|flag| !flag.text.is_empty());
        let mut create = flag.is_none() || notes.read(&flag, FLAG) == Some(true);
        let name = match kind.as_str() {
            "specified" => REQUESTED.to_owned(),
            "user" => "$user".to_owned(),
            "nestedUserQueue" if entry.get("rule").is_some() => "$user".to_owned(),
            "primaryGroup" => "$primary_group".to_owned(),
            "secondaryGroupExistingQueue" => {
                let effect = "tries the primary group too, as YARN 3.4 does; \
                    `$secondary_group` would pass over it";
                notes.add(&entry.about(&kind), effect);
                create = false;
                "$group".to_owned()
            }
            "default" => {
                let queue = entry.take_text("queue");
                names.path_of(queue.as_deref().unwrap_or(DEFAULT), QueuePattern::name_for)
            }
            _ => {
                notes.add(&entry, format!("{kind:?} is not a known rule here, so it is left out"));
                return None;
            }
        };
        let mut parent = None;
        if !matches!(kind.as_str(), "specified" | "default")
            && let Some(inner) = entry.take("rule")
        {
            parent = Some(Box::new(Self::read(inner, names, notes)?));
        }
        if parent.as_ref().is_some_and(|parent| parent.name == "$group") {
            notes.add(&entry, FIRST_GROUP);
        }
        notes.rest(&mut entry, &[]);
        Some(Self { name, create, parent })
    }

    fn path(&self) -> String {
        join(&self.parent.as_deref().map(Self::path).unwrap_or_default(), &self.name)
    }

    fn always_decides(&self) -> bool {
        self.create
            && self.name != REQUESTED
            && self.parent.as_deref().is_none_or(Self::always_decides)
    }

    /// Ours that do the same. None if it could never give a queue.
    fn rules(&self, root: &QueueConfig, names: &Names) -> Option<Vec<PlacementRule>> {
        let path = self.path();
        let denial = Vec::from_iter(denial(root));
        if !path.contains('$') {
            let own = match find(root, &path) {
                Some(queue) if queue.is_parent() => return Some(vec![rejection(&[])]),
                None if !self.create => return None,
                queue => rule(&path, queue.is_none())?,
            };
            return Some(vec![PlacementRule { reject_if: denial, ..own }]);
        }
        let reject_if = [Obstacle::Parent].into_iter().chain(denial).collect();
        let mut own = PlacementRule { reject_if, ..rule(&path, self.create)? };
        if let Some(parent) = self.parent.as_deref().filter(|parent| self.create && !parent.create)
        {
            let parent = parent.path();
            if parent.contains('$') {
                own.create_under = parents_given_by(&parent.parse().ok()?, root);
            }
            if own.create_under.is_empty() && !find(root, &parent)?.is_parent() {
                return None;
            }
        }
        Some(match path.strip_prefix(REQUESTED) {
            Some("") => specified(own, root, names),
            Some(_) => vec![unless_default(own)],
            None => vec![own],
        })
    }
}

/// The rules for jobs that name their queue, around the one that gives `$requested`.
fn specified(mut own: PlacementRule, root: &QueueConfig, names: &Names) -> Vec<PlacementRule> {
    let mut rules = Vec::new();
    for path in names.changed() {
        let Some(alias) = alias(path, names) else { continue };
        rules.push(if find(root, path).is_some_and(QueueConfig::is_parent) {
            PlacementRule { requested: alias.requested, ..rejection(&[]) }
        } else {
            PlacementRule { reject_if: Vec::from_iter(denial(root)), ..alias }
        });
    }
    if own.create {
        // It decides for every such job, also for one whose queue cannot be made.
        own.reject_if.clear();
        rules.extend([own, rejection(&["*"])].map(unless_default));
    } else {
        rules.push(unless_default(own));
    }
    rules
}

/// The listed parents that a pattern may give, each with room for one level beneath it.
fn parents_given_by(pattern: &QueuePattern, root: &QueueConfig) -> BTreeMap<String, usize> {
    let mut parents = BTreeMap::new();
    let mut left = vec![(String::new(), root)];
    while let Some((above, queue)) = left.pop() {
        for child in queue.queues.iter().filter(|child| child.is_parent()) {
            let path = join(&above, &child.name);
            if pattern.could_give(&path) {
                parents.insert(path.clone(), 1);
            }
            left.push((path, child));
        }
    }
    parents
}

/// A parent with no children keeps its own, or it would be a leaf.
fn drop_templates(queue: &mut QueueConfig) {
    if !queue.queues.is_empty() {
        queue.template = None;
    }
    queue.queues.iter_mut().for_each(drop_templates);
}
