//! The users of one account: who they are, their shares and their limits.

use std::collections::BTreeMap;
use std::rc::Rc;

use allot_model::{Budget, Party, PartyLimits, People, QueueConfig, Quota, Span, Who};

use super::keys::LIMITS;
use super::limits::{Limits, take_budget};
use super::policy::Policy;
use super::qos::{Catalogue, Choice};
use super::values::{JOBS, TIME_LIMIT, looser};
use crate::config::access::{user, who};
use crate::config::entry::{Entry, Fault};
use crate::config::notes::{Kind, Notes};

/// How a dump writes `Fairshare=parent`.
const OF_PARENT: &str = "2147483647";

/// None stands for `parent`.
const SHARES: Kind<Option<f64>> = Kind {
    expected: "a whole number or `parent`",
    parse: |text| match text.to_lowercase().as_str() {
        "parent" | OF_PARENT => Some(None),
        "-1" => Some(Some(1.0)),
        text => text.parse::<u32>().ok().map(|shares| Some(shares.into())),
    },
};

/// What an association passes on to those beneath it, unless they have their own.
#[derive(Clone)]
pub(super) struct Inherited {
    pub(super) jobs: Option<u32>,
    /// Its `MaxSubmitJobs` is 0.
    pub(super) is_suspended: bool,
    pub(super) wall: Option<Span>,
    pub(super) choice: Rc<Choice>,
}

struct Member {
    party: Party,
    who: Who,
    place: Entry,
    shares: Option<f64>,
    limits: Limits,
    budget: Option<Budget>,
    /// What their QOS allow them in all accounts together.
    by_qos: Limits,
    wall: Option<Span>,
    is_suspended: bool,
}

pub(super) struct Members(Vec<Member>);

pub(super) fn take_shares(association: &mut Entry, notes: &mut Notes) -> Option<f64> {
    notes.take(association, "Fairshare", SHARES).unwrap_or(Some(1.0))
}

/// Whether the cap on submitted jobs under `key` is 0, if there is a cap. Any other number stays
/// in the association, and so gets the note that it is left out.
pub(super) fn take_suspension(association: &mut Entry, key: &str) -> Option<bool> {
    let cap = (JOBS.parse)(association.get(key)?.text.trim()).flatten()?;
    if cap == 0 {
        association.take(key);
    }
    Some(cap == 0)
}

impl Inherited {
    pub(super) fn take(&self, association: &mut Entry, notes: &mut Notes) -> Result<Self, Fault> {
        Ok(Self {
            jobs: notes.take(association, "MaxJobs", JOBS).flatten().or(self.jobs),
            is_suspended: take_suspension(association, "MaxSubmitJobs")
                .unwrap_or(self.is_suspended),
            wall: notes.take(association, "MaxWall", TIME_LIMIT).flatten().or(self.wall),
            choice: self.choice.take(association)?,
        })
    }
}

impl Members {
    pub(super) fn read(
        lines: Vec<Entry>,
        (account, above): (&Entry, &Inherited),
        policy: &Policy,
        catalogue: &mut Catalogue,
        notes: &mut Notes,
    ) -> Result<Self, Fault> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for line in lines {
            let line = Entry { queue: account.queue.clone(), ..line };
            by_name.entry(line.text.clone()).or_default().push(line);
        }
        let mut members = Vec::new();
        for (name, lines) in by_name {
            let mut line = association_that_counts(lines, notes);
            let Some(party) = user(&name, &line, notes) else { continue };
            let Some(who) = who(&name, false) else {
                notes.unreadable(&line, "a user's name");
                continue;
            };
            let own = above.take(&mut line, notes)?;
            let qos = catalogue.loosest(&own.choice, own.wall);
            let limits = Limits::take(&mut line, ["GrpTRES", "GrpJobs"], policy, notes);
            let limits = limits.and(&Limits::of_jobs(own.jobs)).and(&qos.per_user);
            let shares = take_shares(&mut line, notes);
            let budget = take_budget(&mut line, policy, notes);
            let is_suspended =
                take_suspension(&mut line, "GrpSubmitJobs") == Some(true) || own.is_suspended;
            notes.rest(&mut line, LIMITS);
            let (by_qos, wall) = (qos.per_user, qos.wall);
            members.push(Member {
                party,
                who,
                place: line,
                shares,
                limits,
                budget,
                by_qos,
                wall,
                is_suspended,
            });
        }
        let mut members = Self(members);
        if !members.are_suspended_with(above) {
            for member in members.0.iter_mut().filter(|member| member.is_suspended) {
                member.limits = Limits::of_jobs(Some(0)).and(&member.limits);
                let effect = "a user who could submit no job may run none; their jobs are \
                    accepted, and wait";
                notes.add(&member.place.about("User"), effect);
            }
        }
        Ok(members)
    }

    /// Whether their account is suspended, and none of them has a cap of their own that lifts that.
    pub(super) fn are_suspended_with(&self, account: &Inherited) -> bool {
        account.is_suspended && self.0.iter().all(|member| member.is_suspended)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Of all together. One who has their account's counts as 1.
    pub(super) fn shares(&self) -> f64 {
        self.0.iter().map(|member| member.shares.unwrap_or(1.0)).sum()
    }

    pub(super) fn limits_by_qos(&self) -> impl Iterator<Item = &Limits> {
        self.0.iter().map(|member| &member.by_qos)
    }

    /// The longest that a job of any may run, if there are any.
    pub(super) fn longest_wall(&self, notes: &mut Notes) -> Option<Option<Span>> {
        let longest = self.0.iter().map(|member| member.wall).reduce(looser)?;
        for member in self.0.iter().filter(|member| member.wall != longest) {
            let effect = "a queue has one time limit, the longest of any of its users";
            notes.add(&member.place.about("MaxWall"), effect);
        }
        Some(longest)
    }

    /// `usual` is for a user of this account who has no limits of their own.
    pub(super) fn configure(&self, leaf: &mut QueueConfig, usual: Limits, notes: &mut Notes) {
        leaf.submitters = Some(People(self.0.iter().map(|member| member.who.clone()).collect()));
        let usual = self.shared(|member| &member.limits).cloned().unwrap_or(usual);
        (leaf.user_max, leaf.user_max_running_jobs) = (usual.quota(), usual.jobs());
        leaf.user_budget = self.shared(|member| &member.budget).copied().flatten();
        for Member { party, limits, budget, .. } in &self.0 {
            let (max, jobs) = (limits.quota(), limits.jobs());
            let own = PartyLimits {
                max: (max != leaf.user_max).then(|| max.unwrap_or(Quota::Each(BTreeMap::new()))),
                max_running_jobs: (jobs != usual.jobs()).then(|| jobs.unwrap_or(u32::MAX)),
                budget: budget.filter(|_| leaf.user_budget.is_none()),
            };
            if own != PartyLimits::default() {
                leaf.limits.insert(party.clone(), own);
            }
        }
        match self.shared(|member| &member.shares) {
            // They all have their account's priority, and so their jobs go by age.
            Some(None) => leaf.share_among_users = Some(false),
            None if self.0.len() > 1 => {
                for member in self.0.iter().filter(|member| member.shares != Some(1.0)) {
                    notes.add(
                        &member.place.about("Fairshare"),
                        "the users of a queue weigh the same",
                    );
                }
            }
            _ => {}
        }
    }

    /// What all have in common, if they are several.
    fn shared<T: PartialEq>(&self, field: fn(&Member) -> &T) -> Option<&T> {
        let (first, others) = self.0.split_first().filter(|(_, others)| !others.is_empty())?;
        others.iter().all(|other| field(other) == field(first)).then(|| field(first))
    }
}

/// A user may have one more association for each partition, but has only one entry in a queue.
fn association_that_counts(mut lines: Vec<Entry>, notes: &mut Notes) -> Entry {
    let bare = lines.first().map(|first| first.about(&first.key)).unwrap_or_default();
    let general = lines.iter().rposition(|line| line.get("Partition").is_none());
    let only = (lines.len() == 1).then_some(0);
    let mut counted = general.or(only).map_or(bare, |place| lines.remove(place));
    if let Some(partition) = counted.take("Partition") {
        notes.add(&partition, "the user may use all partitions of the queue, under these limits");
    }
    for line in lines {
        let effect = "a user has the same rights in all partitions of a queue, so this \
            association's limits are left out";
        notes.add(&line, effect);
    }
    counted
}
