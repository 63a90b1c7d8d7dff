//! Queue mappings, as a list or as JSON.

use allot_model::{DEFAULT, People, PlacementRule, Who};

use super::creation::Creation;
use super::targets::Targets;
use crate::config::access::who;
use crate::config::draft::{Draft, rejection};
use crate::config::entry::{Entry, Fault, join};
use crate::config::hadoop::{FIRST_GROUP, FLAG, denial, unless_default};
use crate::config::notes::Notes;
use crate::config::yaml;

const BY_JOB_NAME: &str = "yarn.scheduler.queue-placement-rules.app-name";
/// Each use of the default queue becomes a rule for each of them.
const MAX_DEFAULTS: usize = 100;

/// Whom a mapping applies to.
#[derive(Clone, Default, PartialEq)]
struct Filter {
    who: Option<Who>,
    job: Option<String>,
}

/// What becomes of a job whose target is no leaf, and cannot be made.
#[derive(Clone, Copy)]
enum Fallback {
    Skip,
    Reject,
    PlaceDefault,
}

#[derive(Clone)]
struct Mapping {
    filter: Filter,
    /// In YARN's words.
    target: String,
    create: bool,
    fallback: Fallback,
}

struct Mapper<'a> {
    draft: &'a mut Draft,
    targets: &'a Targets,
    notes: &'a mut Notes,
    /// What `%default` stands for, and for whom. A later one wins.
    defaults: Vec<(Filter, String)>,
}

pub(super) fn take(
    global: &mut Entry,
    draft: &mut Draft,
    targets: &Targets,
    notes: &mut Notes,
) -> Result<(), Fault> {
    let overrides = notes.take(global, "queue-mappings-override.enable", FLAG) == Some(true);
    let is_json = global.take_text("mapping-rule-format").is_some_and(|format| format == "json");
    let lists = [global.take("queue-mappings"), global.take(BY_JOB_NAME)];
    let (lists, json) =
        (lists.into_iter().flatten().collect(), Vec::from_iter(global.take("mapping-rule-json")));
    let (used, unused): (Vec<_>, _) = if is_json { (json, lists) } else { (lists, json) };
    for own in &unused {
        notes.add(own, "had no effect under this `mapping-rule-format`");
    }
    if targets.has_loose_names() {
        let effect = "a job may leave `root.` out of its queue's path; YARN refused that, and \
            took a queue's own name only if no other queue had it";
        notes.general("queue names", effect);
    }

    let place = used.first().cloned().unwrap_or_default();
    let mut requested = targets.requested(Creation::levels_for_jobs);
    requested.push(rejection(&["*"]));
    if !overrides {
        let is_mapped = used.iter().any(|own| !own.text.trim().is_empty());
        for rule in requested.drain(..) {
            let rule = if is_mapped { unless_default(rule) } else { rule };
            draft.add_rule(Some(rule), &place);
        }
    }
    let defaults = vec![(Filter::default(), format!("root.{DEFAULT}"))];
    let mut mapper = Mapper { draft, targets, notes, defaults };
    for own in &used {
        if is_json {
            mapper.add_json(own)?;
        } else {
            mapper.add_list(own);
        }
    }
    let default = targets.mapped(DEFAULT, false).into_iter().filter(|own| targets.is_certain(own));
    for rule in requested.into_iter().chain(default) {
        draft.add_rule(Some(rule), &place);
    }
    Ok(())
}

impl Mapper<'_> {
    fn add_list(&mut self, list: &Entry) {
        for item in list.text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let parts: Vec<_> = item.split(':').map(str::trim).collect();
            let (filter, target) = match (list.key == BY_JOB_NAME, &parts[..]) {
                (false, &["u", name, target]) if name != "*" => (Filter::of("user", name), target),
                (false, &["g", name, target]) => (Filter::of("group", name), target),
                (true, &[name, target]) => (Filter::of("application", name), target),
                _ => (None, ""),
            };
            let Some(filter) = filter else {
                let item = Entry { text: item.to_owned(), ..list.about(&list.key) };
                self.notes.unreadable(&item, "a mapping such as u:alice:research");
                continue;
            };
            let (target, fallback) = (target.to_owned(), Fallback::PlaceDefault);
            self.add(Mapping { filter, target, create: true, fallback }, list);
        }
    }

    fn add_json(&mut self, json: &Entry) -> Result<(), Fault> {
        let mut document = yaml::read(&json.text, &|_| json.line)?.pop().unwrap_or_default();
        for written in document.take_list("rules")? {
            self.add_json_rule(written.into_map()?, json)?;
        }
        self.notes.rest(&mut document, &[]);
        Ok(())
    }

    fn add_json_rule(&mut self, mut written: Entry, json: &Entry) -> Result<(), Fault> {
        let mut text = |key: &str| written.take_text(key).unwrap_or_default();
        let filter = Filter::of(&text("type"), &text("matches"));
        let (policy, parent, value) = (text("policy"), text("parentQueue"), text("value"));
        let custom = text("customPlacement");
        let fallback = match text("fallbackResult").as_str() {
            "placeDefault" => Fallback::PlaceDefault,
            "reject" => Fallback::Reject,
            _ => Fallback::Skip,
        };
        let create = self.notes.take(&mut written, "create", FLAG).unwrap_or(true);
        self.notes.rest(&mut written, &[]);
        if !value.is_empty() && policy != "setDefaultQueue" {
            self.notes.add(json, "`value` had no effect but with `setDefaultQueue`");
        }
        let target = match policy.as_str() {
            "specified" => Some("%specified".to_owned()),
            "defaultQueue" => Some("%default".to_owned()),
            "custom" => Some(custom),
            "user" => Some(join(&parent, "%user")),
            "applicationName" => Some(join(&parent, "%application")),
            "primaryGroup" => Some(join(&parent, "%primary_group")),
            "secondaryGroup" => Some(join(&parent, "%secondary_group")),
            "primaryGroupUser" => Some(join(&parent, "%primary_group.%user")),
            "secondaryGroupUser" => Some(join(&parent, "%secondary_group.%user")),
            _ => None,
        };
        match (filter, target, policy.as_str()) {
            (Some(filter), Some(target), _) => {
                let create = create && policy != "defaultQueue";
                self.add(Mapping { filter, target, create, fallback }, json);
            }
            (Some(filter), _, "reject") => {
                self.draft.add_rule(Some(filter.on(rejection(&[]))), json)
            }
            (Some(filter), _, "setDefaultQueue") => self.set_default(filter, value, json)?,
            _ => self
                .notes
                .add(json, "a rule with no known `type`, `matches` or `policy` is left out"),
        }
        Ok(())
    }

    fn set_default(&mut self, filter: Filter, target: String, place: &Entry) -> Result<(), Fault> {
        if filter == Filter::default() {
            self.defaults.clear();
        } else if self.defaults.len() >= MAX_DEFAULTS {
            return Err(place.fault(format!("there are more than {MAX_DEFAULTS} default queues")));
        }
        self.defaults.push((filter, target));
        Ok(())
    }

    fn add(&mut self, mapping: Mapping, place: &Entry) {
        let Some(rest) = mapping.target.strip_prefix("%default") else {
            return self.add_rules(mapping, place);
        };
        for (own, default) in self.defaults.clone().into_iter().rev() {
            match mapping.filter.and(&own) {
                Some(filter) => {
                    self.add_rules(Mapping { filter, target: default + rest, ..mapping }, place);
                }
                None => {
                    let effect = "a `setDefaultQueue` for some users or jobs does not hold in a \
                        later rule for others, even for one that both match";
                    self.notes.add(place, effect);
                }
            }
        }
    }

    fn add_rules(&mut self, mapping: Mapping, place: &Entry) {
        let Mapping { filter, target, create, fallback } = mapping;
        let mut rules = self.targets.mapped(&target, create);
        if target.contains(".%secondary_group") && !target.starts_with("root.") {
            let effect = "never gave a queue, as YARN finds a group's only by its whole path";
            self.notes.add(place, format!("{target:?} {effect}"));
            rules.clear();
        } else if rules.is_empty() {
            self.notes.add(
                place,
                format!("{target:?} is no leaf and cannot be made, so no job goes there"),
            );
        } else if target.contains("%secondary_group") {
            self.notes.add(place, FIRST_GROUP);
        }
        let is_certain = rules.iter().any(|rule| self.targets.is_certain(rule));
        for mut rule in rules {
            rule.reject_if.extend(denial(&self.draft.root));
            self.draft.add_rule(Some(filter.on(rule)), place);
        }
        match fallback {
            _ if is_certain => {}
            Fallback::Skip => {}
            Fallback::Reject => self.draft.add_rule(Some(filter.on(rejection(&[]))), place),
            Fallback::PlaceDefault => {
                let (target, fallback) = ("%default".to_owned(), Fallback::Reject);
                self.add(Mapping { filter, target, create: false, fallback }, place);
            }
        }
    }
}

impl Filter {
    fn of(kind: &str, matches: &str) -> Option<Self> {
        match (kind, matches) {
            (_, "") | ("group", "*") => None,
            ("user", "*" | "%user") | ("application", "%application") => Some(Self::default()),
            ("application", name) => Some(Self { who: None, job: Some(name.to_owned()) }),
            ("user" | "group", name) => {
                Some(Self { who: Some(who(name, kind == "group")?), job: None })
            }
            _ => None,
        }
    }

    /// The jobs that pass both. None if no one rule of ours can say that.
    fn and(&self, other: &Self) -> Option<Self> {
        fn both<T: Clone + PartialEq>(one: &Option<T>, other: &Option<T>) -> Option<Option<T>> {
            match (one, other) {
                (Some(one), Some(other)) if one != other => None,
                _ => Some(one.clone().or(other.clone())),
            }
        }
        Some(Self { who: both(&self.who, &other.who)?, job: both(&self.job, &other.job)? })
    }

    fn on(&self, rule: PlacementRule) -> PlacementRule {
        let only = self.who.clone().map(|who| People(vec![who]));
        PlacementRule { only, jobs: Vec::from_iter(self.job.clone()), ..rule }
    }
}
