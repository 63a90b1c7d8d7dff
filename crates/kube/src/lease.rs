//! Leader election, by a Lease that has the scheduler's name.

use std::net::SocketAddr;
use std::time::Duration;

use allot_model::Span;
use k8s_openapi::api::coordination::v1::{Lease as Record, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub(crate) struct Lease {
    api: Api<Record>,
    name: String,
    /// It ends in `@ADDRESS` if this replica advertises one.
    identity: String,
    duration: Duration,
    /// Another replica's record, and since when it has been unchanged by our clock. Its own clock
    /// is not trusted.
    seen: Option<(LeaseSpec, Instant)>,
    /// When the last successful renewal was begun.
    renewed: Instant,
    /// When the next one will be overdue.
    fresh_until: watch::Sender<Instant>,
    /// Present while another replica holds the lease.
    leader: watch::Sender<Option<Leader>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Leader {
    pub(crate) address: Option<SocketAddr>,
}

/// Lets writes make way for a renewal that is overdue.
#[derive(Clone)]
pub(crate) struct Freshness(watch::Receiver<Instant>);

impl From<watch::Receiver<Instant>> for Freshness {
    fn from(fresh_until: watch::Receiver<Instant>) -> Self {
        Self(fresh_until)
    }
}

impl Freshness {
    pub(crate) async fn wait(&self) {
        _ = self.0.clone().wait_for(|until| Instant::now() < *until).await;
    }
}

/// Lets a term ask whether the lease is still its own.
pub(crate) struct Tenure {
    api: Api<Record>,
    name: String,
    identity: String,
}

impl Tenure {
    pub(crate) async fn is_current(&self) -> kube::Result<bool> {
        let holder = self.api.get(&self.name).await?.spec.and_then(|spec| spec.holder_identity);
        Ok(holder.as_ref() == Some(&self.identity))
    }
}

impl Lease {
    pub(crate) fn new(
        client: &Client,
        name: &str,
        duration: Span,
        address: Option<SocketAddr>,
    ) -> Self {
        let at = address.map(|address| format!("@{address}")).unwrap_or_default();
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| name.to_owned());
        Self {
            api: Api::default_namespaced(client.clone()),
            name: name.to_owned(),
            identity: format!("{host}_{}{at}", uuid::Uuid::new_v4()),
            duration: Duration::from_secs(duration.milliseconds().div_ceil(1000).max(1)),
            seen: None,
            renewed: Instant::now(),
            fresh_until: watch::Sender::new(Instant::now()),
            leader: watch::Sender::new(None),
        }
    }

    pub(crate) fn tenure(&self) -> Tenure {
        Tenure { api: self.api.clone(), name: self.name.clone(), identity: self.identity.clone() }
    }

    pub(crate) fn freshness(&self) -> Freshness {
        self.fresh_until.subscribe().into()
    }

    pub(crate) fn leader(&self) -> watch::Receiver<Option<Leader>> {
        self.leader.subscribe()
    }

    fn pause(&self) -> Duration {
        self.duration / 8
    }

    /// A leader stops a third of the duration before any other would take over.
    fn patience(&self) -> Duration {
        self.duration * 2 / 3
    }

    pub(crate) async fn acquire(&mut self) {
        while timeout(self.patience(), self.try_to_take()).await != Ok(Some(true)) {
            sleep(self.pause()).await;
        }
        tracing::info!("leads, as {}", self.identity);
    }

    /// Ends when it can no longer be sure of the lease.
    pub(crate) async fn hold(&mut self) {
        let mut pause = self.pause();
        loop {
            let deadline = self.renewed + self.patience();
            let renewal = async {
                sleep(pause).await;
                self.try_to_take().await
            };
            pause = match timeout_at(deadline, renewal).await {
                Ok(Some(true)) => self.pause(),
                // Several tries have to fit in the time for which writes make way.
                Ok(None) => self.pause() / 2,
                Ok(Some(false)) | Err(_) => return,
            };
        }
    }

    /// `None` if the API server has not said.
    async fn try_to_take(&mut self) -> Option<bool> {
        let taken = self.take().await;
        taken.inspect_err(|error| tracing::warn!("Lease {}: {error}", self.name)).ok()
    }

    async fn take(&mut self) -> kube::Result<bool> {
        let begun = Instant::now();
        let mut record = self.api.get_opt(&self.name).await?.unwrap_or_default();
        let spec = record.spec.get_or_insert_default();
        let now = Some(MicroTime(Timestamp::now()));
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            let leader = self.is_held(spec).then(|| Leader { address: address_of(spec) });
            self.leader.send_replace(leader);
            if leader.is_some() {
                return Ok(false);
            }
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
            (spec.holder_identity, spec.acquire_time) = (Some(self.identity.clone()), now.clone());
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.duration.as_secs().try_into().unwrap_or(i32::MAX));
        // Both fail if another replica has written meanwhile.
        match record.metadata.name.replace(self.name.clone()) {
            Some(_) => self.api.replace(&self.name, &PostParams::default(), &record).await?,
            None => self.api.create(&PostParams::default(), &record).await?,
        };
        self.renewed = begun;
        self.fresh_until.send_replace(begun + self.patience() / 2);
        Ok(true)
    }

    fn is_held(&mut self, spec: &LeaseSpec) -> bool {
        let Some(holder) = spec.holder_identity.as_ref().filter(|name| !name.is_empty()) else {
            return false;
        };
        if self.seen.as_ref().is_none_or(|(seen, _)| seen.holder_identity != spec.holder_identity) {
            tracing::info!("stands by while {holder:?} leads");
        }
        self.seen.take_if(|(seen, _)| seen != spec);
        let (_, since) = self.seen.get_or_insert_with(|| (spec.clone(), Instant::now()));
        since.elapsed().as_secs() < spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into()
    }

    /// Lets another take over at once. If that fails, the lease runs out.
    pub(crate) async fn release(&self) {
        let release = async {
            let mut record = self.api.get(&self.name).await.ok()?;
            record.spec.as_mut()?.holder_identity.take_if(|holder| *holder == self.identity)?;
            self.api.replace(&self.name, &PostParams::default(), &record).await.ok()
        };
        _ = timeout(self.pause(), release).await;
    }
}

fn address_of(spec: &LeaseSpec) -> Option<SocketAddr> {
    spec.holder_identity.as_ref()?.rsplit_once('@')?.1.parse().ok()
}
