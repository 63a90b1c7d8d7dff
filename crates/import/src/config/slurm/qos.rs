//! Slurm's qualities of service. A job of ours has none, so their limits go to those who may use
//! them: the loosest of all that they may choose from, lest a job be refused that Slurm took.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use allot_model::Span;

use super::keys::LIMITS;
use super::limits::Limits;
use super::policy::Policy;
use super::values::{TIME_LIMIT, looser, words};
use crate::config::entry::{Entry, Fault};
use crate::config::notes::Notes;

const USUAL: &str = "normal";
const MAX_QOS: usize = 1000;
const KEPT: [&str; 5] =
    ["MaxTRESPerUser", "MaxJobsPU", "MaxTRESPerAccount", "MaxJobsPA", "MaxWall"];

#[derive(Clone, Default)]
pub(super) struct Qos {
    pub(super) per_user: Limits,
    pub(super) per_account: Limits,
    pub(super) wall: Option<Span>,
}

/// The QOS that an association may use.
#[derive(Clone)]
pub(super) struct Choice {
    names: BTreeSet<String>,
    default: Option<String>,
}

#[derive(Default)]
pub(super) struct Catalogue {
    /// Each with the places of the limits that it has.
    all: BTreeMap<String, (Qos, Vec<Entry>)>,
    used: BTreeSet<String>,
    /// Those that somebody may avoid by choosing another.
    avoidable: BTreeSet<String>,
}

impl Choice {
    pub(super) fn usual() -> Rc<Self> {
        Rc::new(Self { names: [USUAL.to_owned()].into(), default: None })
    }

    /// That of an association under one with this choice.
    pub(super) fn take(self: &Rc<Self>, association: &mut Entry) -> Result<Rc<Self>, Fault> {
        let mut choice = Rc::clone(self);
        for list in association.take_all(|key| matches!(key, "QOS" | "QOS+" | "QOS-")) {
            let names = &mut Rc::make_mut(&mut choice).names;
            if list.key == "QOS" && words(&list).any(|word| !word.starts_with(['+', '-'])) {
                names.clear();
            }
            for word in words(&list) {
                let name = word.trim_start_matches(['+', '-']);
                if list.key == "QOS-" || word.starts_with('-') {
                    names.remove(name);
                } else {
                    names.insert(name.to_owned());
                }
            }
            if names.len() > MAX_QOS {
                return Err(list.fault(format!("an association has at most {MAX_QOS} QOS")));
            }
        }
        if let Some(name) = association.take_text("DefaultQOS") {
            Rc::make_mut(&mut choice).default = Some(name.to_lowercase());
        }
        Ok(choice)
    }
}

impl Catalogue {
    pub(super) fn read(
        lines: Vec<Entry>,
        policy: &Policy,
        notes: &mut Notes,
    ) -> Result<Self, Fault> {
        let mut catalogue = Self::default();
        for mut line in lines {
            line.queue = Some(format!("QOS {}", line.text).into());
            let places = KEPT.iter().filter(|key| line.get(key).is_some());
            let places = places.map(|key| line.about(key)).collect();
            let qos = Qos {
                per_user: Limits::take(&mut line, ["MaxTRESPerUser", "MaxJobsPU"], policy, notes),
                per_account: Limits::take(
                    &mut line,
                    ["MaxTRESPerAccount", "MaxJobsPA"],
                    policy,
                    notes,
                ),
                wall: notes.take(&mut line, "MaxWall", TIME_LIMIT).flatten(),
            };
            for limit in line.take_all(|key| ["GrpTRES", "GrpTRESMins", "GrpJobs"].contains(&key)) {
                let effect = "nothing counts a QOS's jobs across queues; give them a queue of \
                    their own with this limit";
                notes.add(&limit, effect);
            }
            notes.rest(&mut line, LIMITS);
            if catalogue.all.insert(line.text.clone(), (qos, places)).is_some() {
                return Err(line.fault(format!("the QOS {:?} is listed twice", line.text)));
            }
        }
        Ok(catalogue)
    }

    /// One that the dump lacks has no limits.
    pub(super) fn get(&mut self, name: &str) -> Qos {
        if !self.used.contains(name) {
            self.used.insert(name.to_owned());
        }
        self.all.get(name).map(|(qos, _)| qos.clone()).unwrap_or_default()
    }

    /// The loosest limits of a choice. `wall` is the association's, which a QOS's own overrides.
    pub(super) fn loosest(&mut self, choice: &Choice, wall: Option<Span>) -> Qos {
        let mut loosest: Option<Qos> = None;
        for name in &choice.names {
            if choice.names.len() > 1 && !self.avoidable.contains(name) {
                self.avoidable.insert(name.clone());
            }
            let own = self.get(name);
            let own = Qos { wall: own.wall.or(wall), ..own };
            loosest = Some(match loosest {
                Some(other) => Qos {
                    per_user: own.per_user.or(&other.per_user),
                    per_account: own.per_account.or(&other.per_account),
                    wall: looser(own.wall, other.wall),
                },
                None => own,
            });
        }
        loosest.unwrap_or(Qos { wall, ..Qos::default() })
    }

    /// The limit on the time of a job that names no QOS.
    pub(super) fn usual_wall(&self, choice: &Choice, wall: Option<Span>) -> Option<Span> {
        let only = choice.names.first().filter(|_| choice.names.len() == 1);
        let name = choice.default.as_ref().or(only).map_or(USUAL, String::as_str);
        self.all.get(name).and_then(|(qos, _)| qos.wall).or(wall)
    }

    pub(super) fn note_losses(&self, notes: &mut Notes) {
        for (name, (_, places)) in &self.all {
            let effect = match (self.used.contains(name), self.avoidable.contains(name)) {
                (false, _) => "no account, user or partition has this QOS, so it is left out",
                (_, true) => {
                    "a job has no QOS, so those who may choose among several have the loosest \
                     limits of them"
                }
                _ => continue,
            };
            places.iter().for_each(|place| notes.add(place, effect));
        }
        let missing =
            self.used.iter().filter(|name| *name != USUAL && !self.all.contains_key(*name));
        let missing = Vec::from_iter(missing.map(String::as_str)).join(", ");
        if !missing.is_empty() {
            let effect = "no line of a dump defines these, as older versions of Slurm write none, \
                so their limits are left out";
            notes.general("QOS", format!("{effect}: {missing}"));
        }
    }
}
