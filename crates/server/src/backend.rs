//! Answers the API's routes from the current term.

mod control;
mod view;

use std::hash::RandomState;
use std::sync::Arc;

use allot_api::SessionKey;
use allot_model::api::{Error, ErrorCode};
use rustls::pki_types::CertificateDer;
use tokio::sync::{Mutex, watch};

use crate::leader::CurrentTerm;
use crate::logins::Logins;
use crate::streams::Streams;
use crate::task_tokens::TaskTokens;
use crate::term::Term;

/// A request that shares its lock with another waits for that one's commit.
const KEY_LOCKS: usize = 8192;

pub(crate) struct Backend {
    current_term: watch::Receiver<CurrentTerm>,
    /// The certificate whose fingerprint new tokens carry.
    pin: Option<CertificateDer<'static>>,
    task_tokens: TaskTokens,
    logins: Logins,
    streams: Streams,
    /// Each idempotency key hashes to one.
    key_locks: Vec<Arc<Mutex<()>>>,
    hasher: RandomState,
}

impl Backend {
    pub(crate) fn new(
        current_term: watch::Receiver<CurrentTerm>,
        pin: Option<CertificateDer<'static>>,
        key: &SessionKey,
    ) -> Self {
        Self {
            current_term,
            pin,
            task_tokens: TaskTokens::new(key),
            logins: Logins::new(key),
            streams: Streams::new(),
            key_locks: (0..KEY_LOCKS).map(|_| Arc::default()).collect(),
            hasher: RandomState::new(),
        }
    }

    pub(crate) fn term(&self) -> Result<Arc<Term>, Error> {
        self.current_term
            .borrow()
            .clone()
            .map_err(|cause| Error::new(ErrorCode::Unavailable, cause))
    }

    pub(crate) fn task_tokens(&self) -> &TaskTokens {
        &self.task_tokens
    }
}
