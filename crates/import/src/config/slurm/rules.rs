//! What a dump says of users whatever the account: where their jobs go, and what they administer.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use allot_model::{Obstacle, People, PlacementRule};

use super::dump::{Dump, ROOT};
use super::values::words;
use crate::config::access::who;
use crate::config::draft::{Draft, rejection, rule};
use crate::config::entry::Entry;
use crate::config::notes::Notes;

/// A configuration has at most 10,000 rules, and a few others are needed too.
const MAX_RULES_FOR_ACCOUNTS: usize = 9990;

#[derive(Default)]
pub(super) struct Roles {
    /// Of each account, its admins.
    admins: BTreeMap<String, BTreeSet<String>>,
    /// Of each user, the default account and where it is said.
    defaults: BTreeMap<String, Entry>,
}

impl Roles {
    /// A dump repeats these on each line of a user.
    pub(super) fn take(dump: &mut Dump, notes: &mut Notes) -> Self {
        let (mut roles, mut firsts, mut coordinated) =
            (Self::default(), BTreeMap::new(), Vec::new());
        for (account, user) in dump.users_mut() {
            let first = || Entry { text: account.to_owned(), ..user.about("DefaultAccount") };
            firsts.entry(user.text.clone()).or_insert_with(first);
            if let Some(default) = user.take("DefaultAccount").filter(|own| !own.text.is_empty()) {
                let default = Entry { text: default.text.to_lowercase(), ..default };
                roles.defaults.entry(user.text.clone()).or_insert(default);
            }
            if let Some(list) = user.take("Coordinator") {
                coordinated.push((user.text.clone(), list));
            }
            let Some(level) = user.take("AdminLevel") else { continue };
            match level.text.to_lowercase().as_str() {
                "none" | "" => {}
                "administrator" | "admin" | "operator" | "superuser" => {
                    roles.admins.entry(ROOT.to_owned()).or_default().insert(user.text.clone());
                    let effect = "is an admin of all queues' jobs; the cluster itself takes an \
                        admin's token";
                    notes.add(&level, effect);
                }
                _ => notes.unreadable(&level, "None, Operator or Administrator"),
            }
        }
        for (user, first) in firsts {
            roles.defaults.entry(user).or_insert(first);
        }
        for (user, list) in coordinated {
            for account in words(&list) {
                if !dump.has(&account) {
                    notes.add(&list, format!("the dump has no account {account:?}"));
                }
                roles.admins.entry(account).or_default().insert(user.clone());
            }
        }
        roles
    }

    pub(super) fn admins_of(&self, account: &str) -> People {
        people(self.admins.get(account).into_iter().flatten())
    }

    /// `leaves` has the path for each account that takes jobs, and `open` that for everybody else.
    pub(super) fn add_rules(
        &self,
        leaves: &BTreeMap<String, String>,
        open: Option<&str>,
        draft: &mut Draft,
        notes: &mut Notes,
    ) {
        let nowhere = Entry::default();
        let mut room = MAX_RULES_FOR_ACCOUNTS;
        // Slurm refuses an account that is not the user's only where it enforces associations.
        let reject_if = if open.is_none() { vec![Obstacle::Closed] } else { Vec::new() };
        let is_renamed = |(name, path): &(&String, &String)| path.rsplit('.').next() != Some(name);
        for (name, path) in leaves.iter().filter(is_renamed).take(room) {
            let (requested, reject_if) = (vec![name.clone()], reject_if.clone());
            let own = rule(path, false).map(|own| PlacementRule { requested, reject_if, ..own });
            draft.add_rule(own, &nowhere);
            room -= 1;
        }
        if !leaves.is_empty() {
            draft.add_rule(rule("$requested_leaf", false), &nowhere);
            draft.add_rule(rule("$requested", false), &nowhere);
        }
        if open.is_none() {
            draft.add_rule(Some(rejection(&["*"])), &nowhere);
        }

        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        for (user, default) in &self.defaults {
            match leaves.get(&default.text) {
                Some(path) => by_path.entry(path).or_default().push(user),
                None => notes.add(
                    default,
                    "is no account with users here, so the user's jobs must name one",
                ),
            }
        }
        let mut by_path = Vec::from_iter(by_path);
        if by_path.len() > room {
            by_path.sort_by_key(|(_, users)| Reverse(users.len()));
            for user in by_path.drain(room..).flat_map(|(_, users)| users) {
                let effect =
                    "there is no room for more rules, so the user's jobs must name an account";
                notes.add(&self.defaults[user], effect);
            }
        }
        for (path, users) in by_path {
            let only = Some(people(users)).filter(|only| !only.is_empty());
            let own = rule(path, false).filter(|_| only.is_some());
            draft.add_rule(own.map(|own| PlacementRule { only, ..own }), &nowhere);
        }
        draft.add_rule(open.and_then(|path| rule(path, false)), &nowhere);
    }
}

fn people<'a>(names: impl IntoIterator<Item = &'a String>) -> People {
    let names = names.into_iter().filter(|name| *name != "*");
    People(names.filter_map(|name| who(name, false)).collect())
}
