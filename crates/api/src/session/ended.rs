//! The sessions that were signed out of before they expired.

use std::collections::{BTreeSet, HashMap};

use allot_model::Time;
use ring::aead::NONCE_LEN;
use ring::digest::{SHA256, digest};

use super::Contents;

/// Past this, the owner's oldest sessions end too, so that nobody can fill the server's memory.
pub(super) const MAX_PER_OWNER: usize = 256;

/// By the digest of their owner.
#[derive(Default)]
pub(super) struct Ended(HashMap<Vec<u8>, OfOwner>);

#[derive(Default)]
struct OfOwner {
    /// Every session that expires by then has ended.
    up_to: Time,
    /// The expiry and nonce of each later one that has.
    later: BTreeSet<(Time, [u8; NONCE_LEN])>,
}

impl Ended {
    pub(super) fn add(&mut self, session: &Contents, now: Time) {
        self.0.retain(|_, own| own.later.last().is_some_and(|(expires, _)| now < *expires));
        let own = self.0.entry(key(session)).or_default();
        own.later.insert((session.expires, session.nonce));
        if own.later.len() > MAX_PER_OWNER
            && let Some((expires, _)) = own.later.pop_first()
        {
            own.up_to = expires;
        }
    }

    pub(super) fn has(&self, session: &Contents) -> bool {
        self.0.get(&key(session)).is_some_and(|own| {
            session.expires <= own.up_to || own.later.contains(&(session.expires, session.nonce))
        })
    }
}

fn key(session: &Contents) -> Vec<u8> {
    digest(&SHA256, session.owner.as_bytes()).as_ref().to_vec()
}
