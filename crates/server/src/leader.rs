//! Begins a term whenever the lease is free, for as long as the server runs.

use std::sync::Arc;
use std::time::Duration;

use allot_api::Metrics;
use allot_model::api::{NewToken, Role};
use allot_model::{Config, Name, Span};
use allot_store::{Digest, Store};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::term::{SHUTTING_DOWN, Term};
use crate::{Error, Options, clock, secret};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// A store that does not answer must not hold up a shutdown.
const STORE_WAIT: Duration = Duration::from_secs(5);
const STANDING_BY: &str = "this server stands by while another leads";

/// The current term, or why there is none.
pub(crate) type CurrentTerm = Result<Arc<Term>, String>;

pub(crate) struct Leader {
    store: Store,
    retention: Span,
    notify: Option<Arc<str>>,
    metrics: Arc<Metrics>,
    stop: CancellationToken,
    current_term: watch::Sender<CurrentTerm>,
    /// What the first term has yet to store.
    first: Option<FirstTerm>,
}

#[derive(Clone)]
struct FirstTerm {
    admin: Option<(Name, Digest)>,
    /// The configuration as it was at the start, and what is to replace it.
    config: Option<(Config, Config)>,
}

impl Leader {
    /// Also gives the admin token's secret.
    pub(crate) async fn new(
        store: Store,
        options: Options,
        metrics: Arc<Metrics>,
        stop: CancellationToken,
    ) -> Result<(Self, String), Error> {
        let (token, admin) = match options.admin_token.as_deref().map(allot_tls::secret) {
            Some(token) if is_admin_token(&store, token, &options.admin).await? => {
                (token.to_owned(), None)
            }
            _ => {
                let token = secret::generate();
                let digest = secret::digest(&token);
                (token, Some((options.admin, digest)))
            }
        };
        let found = store.config().await?.ok().filter(|found| found.validate().is_ok());
        let config = options.config.map(|new| (found.unwrap_or_else(Config::closed), new));
        let current_term = watch::Sender::new(Err(STANDING_BY.to_owned()));
        let first = Some(FirstTerm { admin, config });
        Ok((
            Self {
                store,
                retention: options.retention,
                notify: options.notify.as_deref().map(Arc::from),
                metrics,
                stop,
                current_term,
                first,
            },
            token,
        ))
    }

    pub(crate) fn current_term(&self) -> watch::Receiver<CurrentTerm> {
        self.current_term.subscribe()
    }

    /// `None` while another server leads.
    pub(crate) async fn try_lead(&mut self) -> Result<Option<Arc<Term>>, Error> {
        let Some(lease) = self.store.lease(clock::system_time()).await? else {
            self.stand_down(STANDING_BY.to_owned());
            return Ok(None);
        };
        let (store, metrics) = (self.store.clone(), self.metrics.clone());
        let term = Term::begin(
            store,
            lease,
            metrics,
            self.retention,
            self.notify.clone(),
            self.stop.clone(),
        )
        .await?;
        if let Some(first) = self.first.clone() {
            first.store(&term).await.inspect_err(|error| term.end(error))?;
            self.first = None;
        }
        tracing::debug!(epoch = term.lease.epoch(), "leading");
        self.current_term.send_modify(|current_term| *current_term = Ok(term.clone()));
        Ok(Some(term))
    }

    pub(crate) async fn run(mut self, term: Option<Arc<Term>>) {
        self.stop.clone().run_until_cancelled(self.lead_always(term)).await;
        if let Ok(term) = self.current_term.send_replace(Err(SHUTTING_DOWN.to_owned())) {
            term.lease.release().await;
        }
        if timeout(STORE_WAIT, self.store.close()).await.is_err() {
            tracing::warn!("the store was still in use at shutdown");
        }
    }

    async fn lead_always(&mut self, mut term: Option<Arc<Term>>) {
        loop {
            if let Some(term) = term {
                let cause = term.scheduler.ended().await.message;
                if self.stop.is_cancelled() {
                    return;
                }
                self.stand_down(cause);
                term.lease.release().await;
            }
            sleep(RETRY_INTERVAL).await;
            term = self.try_lead().await.unwrap_or_else(|error| {
                self.stand_down(error.to_string());
                None
            });
            if term.is_some() {
                tracing::info!("this server now leads");
            }
        }
    }

    fn stand_down(&self, cause: String) {
        if self.current_term.send_replace(Err(cause.clone())).err().as_ref() != Some(&cause) {
            tracing::warn!(cause, "not serving");
        }
    }
}

impl FirstTerm {
    async fn store(self, term: &Term) -> Result<(), Error> {
        let config = self.config.filter(|(found, _)| *found == *term.config());
        let mut admin = self.admin;
        // An earlier try may have been stored, though it seemed to fail.
        if let Some((_, digest)) = &admin
            && term.store.token_with_secret(digest).await?.is_some()
        {
            admin = None;
        }
        let stored = term.scheduler.decide(move |scheduler| {
            if let Some((user, digest)) = admin {
                let (role, groups) = (Role::Admin, Vec::new());
                let token = NewToken { role, user: Some(user), groups, expires_in: None };
                scheduler.issue_token(token, digest);
            }
            config.map_or(Ok(()), |(_, config)| scheduler.configure(config))
        });
        stored.await.map_err(|error| Error::Scheduler(error.to_string()))
    }
}

async fn is_admin_token(store: &Store, token: &str, admin: &Name) -> Result<bool, Error> {
    let found = match store.token_with_secret(&secret::digest(token)).await {
        Err(allot_store::Error::Record(_)) => None,
        found => found?,
    };
    Ok(found.map(|token| token.details).is_some_and(|token| {
        token.role == Role::Admin && token.user.as_ref() == Some(admin) && token.expires.is_none()
    }))
}
