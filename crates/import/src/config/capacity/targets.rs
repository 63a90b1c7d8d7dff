//! Finds the queues that a mapping or a job may name, and those that it may make.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{PlacementRule, QueuePattern};

use super::creation::Creation;
use super::queue::Queue;
use crate::config::draft::rule;
use crate::config::entry::join;
use crate::config::hadoop::{alias, unless_default};
use crate::config::names::Names;

const VARIABLES: [(&str, &str); 5] = [
    ("%user", "$user"),
    ("%primary_group", "$primary_group"),
    ("%secondary_group", "$secondary_group"),
    ("%application", "$job"),
    ("%specified", "$requested"),
];

/// The file's queues, by our paths.
pub(super) struct Targets {
    names: Names,
    /// Without the root.
    is_leaf: BTreeMap<String, bool>,
    creators: BTreeMap<String, Creation>,
}

impl Targets {
    pub(super) fn of(root: &Queue, names: Names) -> Self {
        let (mut is_leaf, mut creators) = (BTreeMap::new(), BTreeMap::new());
        let mut left = vec![root];
        while let Some(queue) = left.pop() {
            if let Some(creation) = queue.creation {
                creators.insert(queue.place.path().to_owned(), creation);
            }
            for child in &queue.children {
                is_leaf.insert(child.place.path().to_owned(), child.is_leaf());
                left.push(child);
            }
        }
        Self { names, is_leaf, creators }
    }

    /// Whether this rule gives a listed leaf, whatever the job.
    pub(super) fn is_certain(&self, rule: &PlacementRule) -> bool {
        let path = rule.queue.as_ref().and_then(QueuePattern::fixed);
        rule.requested.is_empty() && path.is_some_and(|path| self.is_leaf.get(path) == Some(&true))
    }

    /// Whether a job can reach a queue by a name that YARN would have refused.
    pub(super) fn has_loose_names(&self) -> bool {
        self.is_leaf.keys().any(|path| path.contains('.'))
            || self.creators.values().any(|own| own.levels_for_jobs() > 0)
    }

    /// The rules that give the queue that a job names. A leaf's own name is enough.
    pub(super) fn requested(&self, levels: fn(Creation) -> usize) -> Vec<PlacementRule> {
        let mut rules = Vec::new();
        for path in self.names.changed().filter(|path| self.is_leaf.get(*path) == Some(&true)) {
            let Some(mut own) = alias(path, &self.names) else { continue };
            if path.contains('.') {
                own.requested.push(format!("root.{}", self.written_name(path)));
            }
            rules.push(own);
        }
        if self.is_leaf.iter().any(|(path, is_leaf)| *is_leaf && path.contains('.')) {
            rules.extend(rule("$requested_leaf", false));
        }
        let creators = self.creators.iter().map(|(path, own)| (path.as_str(), levels(*own)));
        rules.extend(creating("$requested", creators));
        rules
    }

    /// The rules that give a mapping's target, whose first part is the own name of a listed queue
    /// at any depth. There are none if it could never give a leaf.
    pub(super) fn mapped(&self, target: &str, create: bool) -> Vec<PlacementRule> {
        let levels: fn(Creation) -> usize =
            if create { Creation::levels_for_mappings } else { |_| 0 };
        let (first, rest) = target.split_once('.').unwrap_or((target, ""));
        let rules = if target == "%specified" {
            self.requested(levels)
        } else if first == "root" {
            Vec::from_iter(self.rule_for(&self.pattern(target), 0, levels))
        } else if VARIABLES.iter().any(|(variable, _)| *variable == first) {
            let fitting = self.is_leaf.iter().filter(|(_, is_leaf)| **is_leaf == rest.is_empty());
            let parents: BTreeSet<_> = fitting.map(|(path, _)| parent_of(path)).collect();
            let under = |parent| {
                self.rule_for(&join(parent, &self.pattern(target)), depth(parent) + 1, levels)
            };
            parents.into_iter().rev().filter_map(under).collect()
        } else {
            let path = self.named(first).map(|path| join(self.names.written(path), rest));
            Vec::from_iter(path.and_then(|path| self.rule_for(&self.pattern(&path), 0, levels)))
        };
        if target.contains("%specified") {
            rules.into_iter().map(unless_default).collect()
        } else {
            rules
        }
    }

    fn written_name<'a>(&'a self, path: &'a str) -> &'a str {
        let written = self.names.written(path);
        written.rsplit('.').next().unwrap_or(written)
    }

    /// The one queue with this name, or among several the one under the root.
    fn named(&self, name: &str) -> Option<&str> {
        let paths = self.is_leaf.keys().map(String::as_str);
        let namesakes: Vec<_> = paths.filter(|path| self.written_name(path) == name).collect();
        match namesakes[..] {
            [only] => Some(only),
            _ => namesakes.into_iter().find(|path| depth(path) == 1),
        }
    }

    fn pattern(&self, written: &str) -> String {
        self.names.path_of(written, |part| match VARIABLES.iter().find(|(own, _)| *own == part) {
            Some((_, ours)) => (*ours).to_owned(),
            None => QueuePattern::name_for(part),
        })
    }

    /// A rule that makes what is missing of `pattern`, but never one of its first `listed` parts.
    fn rule_for(
        &self,
        pattern: &str,
        listed: usize,
        levels: fn(Creation) -> usize,
    ) -> Option<PlacementRule> {
        let parts: Vec<_> = pattern.split('.').collect();
        // A secondary group counts only if it has a queue.
        let group = parts.iter().position(|part| *part == "$secondary_group");
        let listed = listed.max(group.map_or(0, |index| index + 1));
        let has_any_length = parts.contains(&"$requested");
        let could_make = |&(path, levels): &(&str, usize)| {
            let mut pairs = path.split('.').take(depth(path)).zip(&parts);
            let fits = pairs.all(|(name, part)| name == *part || part.starts_with('$'));
            let reaches = (1..=levels).contains(&parts.len().saturating_sub(depth(path)));
            depth(path) >= listed && (has_any_length || fits && reaches)
        };
        let creators = self.creators.iter().map(|(path, own)| (path.as_str(), levels(*own)));
        let mut creators = creators.filter(could_make);
        if has_any_length || parent_of(pattern).contains('$') {
            return creating(pattern, creators);
        }
        let mut above = pattern;
        while !above.is_empty() && !self.is_leaf.contains_key(above) {
            above = parent_of(above);
        }
        let create = creators.any(|(path, _)| path == above);
        let is_futile =
            !create && !pattern.contains('$') && self.is_leaf.get(pattern) != Some(&true);
        if is_futile { None } else { rule(pattern, create) }
    }
}

/// A rule that makes queues only under these parents, each with how many levels it allows.
fn creating<'a>(
    pattern: &str,
    parents: impl Iterator<Item = (&'a str, usize)>,
) -> Option<PlacementRule> {
    let name = |path: &str| if path.is_empty() { "root" } else { path }.to_owned();
    let parents = parents.filter(|(_, levels)| *levels > 0);
    let create_under: BTreeMap<_, _> = parents.map(|(path, levels)| (name(path), levels)).collect();
    let own = rule(pattern, !create_under.is_empty())?;
    Some(PlacementRule { create_under, ..own })
}

fn parent_of(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}

fn depth(path: &str) -> usize {
    path.split_terminator('.').count()
}
