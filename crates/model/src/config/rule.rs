//! Placement rules, which choose a job's queue.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};

use super::{QUEUE_SIGNS, queue_path};
use crate::name::check_word;
use crate::scalar::deserialize_from_text;
use crate::{Invalid, JobSpec, Name, People, nearest};

/// The first rule that applies to a job, and that gives a queue it may use, decides.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PlacementRule {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueuePattern>,
    /// A queue that the configuration lacks is made on demand.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub create: bool,
    /// If any are listed, it makes queues only under these parents, at most so many levels down.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub create_under: BTreeMap<String, usize>,
    /// What makes it refuse the job, where the next rule would otherwise be tried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reject_if: Vec<Obstacle>,
    /// In place of `queue`: the job is refused.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reject: bool,
    /// It applies only to these people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<People>,
    #[serde(skip_serializing_if = "People::is_empty")]
    pub except: People,
    /// If any are listed, it applies only to jobs with these names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<String>,
    /// If any are listed, it applies only to jobs that ask for one of these queues. `*` is any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requested: Vec<String>,
    /// It does not apply to jobs whose queue is spelled exactly as one of these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unless_requested: Vec<String>,
}

/// Why the queue that a rule gives cannot take a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    /// It is not a leaf.
    Parent,
    /// The user may not submit there.
    Closed,
}

/// A dotted path in which a part may be a variable, as in `users.$user`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct QueuePattern {
    written: String,
    parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Part {
    Fixed(String),
    Requested,
    RequestedLeaf,
    User,
    Group,
    PrimaryGroup,
    SecondaryGroup,
    Job,
    Tag(String),
}

const VARIABLES: [(&str, Part); 7] = [
    ("$requested", Part::Requested),
    ("$requested_leaf", Part::RequestedLeaf),
    ("$user", Part::User),
    ("$group", Part::Group),
    ("$primary_group", Part::PrimaryGroup),
    ("$secondary_group", Part::SecondaryGroup),
    ("$job", Part::Job),
];

/// What a rule knows of a job.
#[derive(Debug, Clone, Copy)]
pub struct Applicant<'a> {
    pub user: &'a str,
    /// The primary one first.
    pub groups: &'a [Name],
    pub spec: &'a JobSpec,
    /// The path of the one leaf whose own name the job gave as its queue, if there is just one.
    pub requested_leaf: Option<&'a str>,
}

impl PlacementRule {
    pub fn applies_to(&self, applicant: Applicant<'_>) -> bool {
        let Applicant { user, groups, spec, .. } = applicant;
        let is_listed = |queue: &String| {
            self.requested.iter().any(|own| own == "*" || queue_path(own) == queue_path(queue))
        };
        self.only.as_ref().is_none_or(|only| only.include(user, groups))
            && !self.except.include(user, groups)
            && (self.jobs.is_empty()
                || spec.name.as_ref().is_some_and(|name| self.jobs.contains(name)))
            && (self.requested.is_empty() || spec.queue.as_ref().is_some_and(is_listed))
            && !spec.queue.as_ref().is_some_and(|queue| self.unless_requested.contains(queue))
    }

    /// Whether it may make `path`, whose nearest configured queue is `above`. The root is `root`.
    pub fn may_create(&self, path: &str, above: &str) -> bool {
        let depth_above = if above == "root" { 0 } else { above.split('.').count() };
        let levels = path.split('.').count().saturating_sub(depth_above);
        let allows = |(own, most): (&String, &usize)| queue_path(own) == above && levels <= *most;
        self.create && (self.create_under.is_empty() || self.create_under.iter().any(allows))
    }

    pub(super) fn validate(&self) -> Result<(), Invalid> {
        match (&self.queue, self.reject) {
            (None, false) => Err(Invalid::new("a rule needs a `queue`, or `reject: true`")),
            (Some(_), true) => Err(Invalid::new("a rule has a `queue` or `reject`, not both")),
            _ if !self.create && !self.create_under.is_empty() => {
                Err(Invalid::new("needs `create: true`").at("create_under"))
            }
            _ => Ok(()),
        }
    }
}

impl QueuePattern {
    /// What a variable's value becomes in a path.
    pub fn name_for(value: &str) -> String {
        let is_bad = |c: char| !c.is_alphanumeric() && c != '-' && !QUEUE_SIGNS.contains(c);
        value.replace('.', "_dot_").replace(is_bad, "_")
    }

    /// The paths that it gives for a job: none if a variable has no value, and one for each group.
    pub fn paths<'a>(&'a self, applicant: Applicant<'a>) -> impl Iterator<Item = String> + 'a {
        let by_group =
            self.parts.iter().any(|part| matches!(part, Part::Group | Part::SecondaryGroup));
        let turns = if by_group { applicant.groups.len() } else { 1 };
        (0..turns).filter_map(move |turn| self.path(applicant, turn))
    }

    fn path(&self, applicant: Applicant<'_>, turn: usize) -> Option<String> {
        let Applicant { user, groups, spec, requested_leaf } = applicant;
        let mut words: Vec<String> = Vec::new();
        for part in &self.parts {
            let value: &str = match part {
                Part::Fixed(word) => word,
                Part::Requested => spec.queue.as_ref()?,
                Part::RequestedLeaf => requested_leaf?,
                Part::User => user,
                Part::Group => groups.get(turn)?,
                Part::PrimaryGroup => groups.first()?,
                Part::SecondaryGroup => groups.get(turn + 1)?,
                Part::Job => spec.name.as_ref()?,
                Part::Tag(key) => spec.tags.get(key)?,
            };
            match (part, value.strip_prefix("root.")) {
                (Part::Requested | Part::Tag(_), Some(whole)) => words = vec![whole.to_owned()],
                (Part::Requested | Part::RequestedLeaf, _) => words.push(value.to_owned()),
                _ => words.push(Self::name_for(value)),
            }
        }
        Some(words.join("."))
    }

    /// Whether some job could get this path from it.
    pub fn could_give(&self, path: &str) -> bool {
        self.could_reach(path)
            && (self.has_any_depth() || self.parts.len() == path.split('.').count())
    }

    /// Whether some job could get this path from it, or one beneath.
    pub(super) fn could_reach(&self, path: &str) -> bool {
        let fits = |(part, word): (&Part, &str)| !matches!(part, Part::Fixed(own) if own != word);
        self.has_any_depth()
            || self.parts.len() >= path.split('.').count()
                && self.parts.iter().zip(path.split('.')).all(fits)
    }

    fn has_any_depth(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Requested | Part::Tag(_)))
    }

    /// Its one path, if it has no variable.
    pub fn fixed(&self) -> Option<&str> {
        let is_fixed = self.parts.iter().all(|part| matches!(part, Part::Fixed(_)));
        is_fixed.then(|| queue_path(&self.written))
    }
}

impl FromStr for QueuePattern {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        // A tag's key may hold dots.
        let mut in_tag = false;
        let words = queue_path(text).split(|c| {
            in_tag = c == '(' || in_tag && c != ')';
            c == '.' && !in_tag
        });
        Ok(Self { written: text.to_owned(), parts: words.map(part).collect::<Result<_, _>>()? })
    }
}

fn part(word: &str) -> Result<Part, Invalid> {
    if let Some(key) = word.strip_prefix("$tag(").and_then(|rest| rest.strip_suffix(')')) {
        return Ok(Part::Tag(key.to_owned()));
    } else if !word.starts_with('$') {
        return check_word(word, QUEUE_SIGNS).map(|()| Part::Fixed(word.to_owned()));
    }
    let known = VARIABLES.into_iter().find(|(name, _)| *name == word);
    known.map(|(_, part)| part).ok_or_else(|| {
        let names = || VARIABLES.map(|(name, _)| name).into_iter().chain(["$tag(KEY)"]);
        Invalid::new(match nearest(word, names()) {
            Some(name) => format!("unknown variable `{word}`; did you mean `{name}`?"),
            None => {
                format!("unknown variable `{word}`; use {}", Vec::from_iter(names()).join(", "))
            }
        })
    })
}

impl Serialize for QueuePattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.written)
    }
}

deserialize_from_text!(QueuePattern, "a queue's path, such as research.vision or users.$user");
