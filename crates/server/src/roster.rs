//! The stored tokens and users, kept at hand since every request shows a token.

use std::collections::{BTreeMap, HashMap};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use allot_api::{Caller, Person, Sight};
use allot_model::api::{Role, Token, User};
use allot_model::{Name, Time};
use allot_store::{Digest, TokenRecord, UserRecord};

use crate::logins::Claim;

#[derive(Default)]
pub(crate) struct Roster(RwLock<Entries>);

#[derive(Default)]
struct Entries {
    tokens: BTreeMap<u64, Token>,
    ids: HashMap<Digest, u64>,
    users: BTreeMap<Name, UserRecord>,
}

impl Roster {
    pub(crate) fn new(tokens: Vec<TokenRecord>, users: Vec<UserRecord>) -> Self {
        let roster = Self::default();
        roster.apply(
            tokens.into_iter().map(|token| (token.details.id, Some(token))).collect(),
            users,
        );
        roster
    }

    /// Follows a commit. `None` is a token that was revoked.
    pub(crate) fn apply(&self, tokens: BTreeMap<u64, Option<TokenRecord>>, users: Vec<UserRecord>) {
        if tokens.is_empty() && users.is_empty() {
            return;
        }
        let entries = &mut *self.0.write().unwrap_or_else(PoisonError::into_inner);
        entries.tokens.retain(|id, _| !tokens.contains_key(id));
        entries.ids.retain(|_, id| !tokens.contains_key(id));
        for TokenRecord { details, digest } in tokens.into_values().flatten() {
            entries.ids.insert(digest, details.id);
            entries.tokens.insert(details.id, details.into());
        }
        entries.users.extend(users.into_iter().map(|user| (user.name.clone(), user)));
    }

    /// `None` if no such token is stored. The error is for its bearer to read.
    pub(crate) fn bearer(
        &self,
        digest: &Digest,
        now: Time,
    ) -> Option<Result<Caller, &'static str>> {
        let entries = self.entries();
        let token = entries.tokens.get(entries.ids.get(digest)?)?;
        Some(Ok(match (token.role, &token.user) {
            _ if has_expired(token, now) => return Some(Err("this token has expired")),
            (Role::Login, _) => Caller::LoginMachine(token.id),
            (Role::Agent, _) | (_, None) => Caller::Agent,
            (role, Some(user)) => Caller::Person(Person {
                sight: Sight::Everything,
                token: token.id,
                user: user.clone(),
                groups: entries.groups_set_for(user).unwrap_or(&token.groups).to_vec(),
                is_admin: role == Role::Admin,
                task: None,
            }),
        }))
    }

    pub(crate) fn logged_in(&self, claim: Claim, now: Time) -> Result<Person, &'static str> {
        let (entries, Claim { user, mut groups, voucher, expires }) = (self.entries(), claim);
        if expires <= now {
            return Err("this login has expired");
        } else if entries.tokens.get(&voucher).is_none_or(|token| has_expired(token, now)) {
            return Err("the token of the machine that vouched for you is no longer valid");
        } else if entries.users.get(&user).is_some_and(|record| record.is_removed) {
            return Err("an admin has removed you from this cluster");
        }
        for group in entries.groups_set_for(&user).unwrap_or_default() {
            if !groups.contains(group) {
                groups.push(group.clone());
            }
        }
        Ok(Person {
            token: voucher,
            user,
            groups,
            is_admin: false,
            task: None,
            sight: Sight::Everything,
        })
    }

    /// A removed user's tasks run on, but must not submit jobs that would go on doing so for ever.
    pub(crate) fn restrict_task(&self, mut task: Person) -> Person {
        let entries = self.entries();
        let is_removed = entries.users.get(&task.user).is_some_and(|record| record.is_removed)
            && entries.tokens.values().all(|token| token.user.as_ref() != Some(&task.user));
        if let Some(rights) = task.task.as_mut().filter(|_| is_removed) {
            rights.may_submit = false;
        }
        task
    }

    /// In the order of their names.
    pub(crate) fn users(&self) -> Vec<User> {
        let (entries, mut users) = (self.entries(), BTreeMap::<Name, User>::new());
        for token in entries.tokens.values() {
            let Some(name) = &token.user else { continue };
            let user = users.entry(name.clone()).or_default();
            user.tokens.push(token.id);
            user.admin |= token.role == Role::Admin;
            let new = Vec::from_iter(token.groups.iter().filter(|it| !user.groups.contains(it)));
            user.groups.extend(new.into_iter().cloned());
        }
        for UserRecord { name, groups, is_removed } in entries.users.values() {
            let user = users.entry(name.clone()).or_default();
            user.removed = *is_removed;
            if !is_removed {
                user.groups.clone_from(groups);
            }
        }
        users.into_iter().map(|(name, user)| User { name, ..user }).collect()
    }

    fn entries(&self) -> RwLockReadGuard<'_, Entries> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entries {
    fn groups_set_for(&self, user: &str) -> Option<&[Name]> {
        self.users.get(user).filter(|record| !record.is_removed).map(|record| &record.groups[..])
    }
}

fn has_expired(token: &Token, now: Time) -> bool {
    token.expires.is_some_and(|expires| expires <= now)
}
