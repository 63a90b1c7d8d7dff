//! Follows a ConfigMap as it changes, goes or comes.

use allot_model::FileError;
use kube::Client;
use tokio::sync::{mpsc, watch};

use super::Parsed;
use super::Windows;
use super::last_valid::{LastValid, Recalled};
use super::publisher::{Faults, Publisher};
use super::queues::{NO_KEY, Queues};
use crate::lease::Freshness;
use crate::object::{Change, ConfigMap, Table};
use crate::write::{Event, Target, post_event};

/// YuniKorn runs without this ConfigMap. Any other that is missing has more likely been misnamed.
pub(super) const OPTIONAL: &str = "yunikorn-configs";

pub(super) struct Follower {
    client: Client,
    name: String,
    scheduler: String,
    config: Publisher<Parsed>,
    windows: Publisher<Windows>,
    copy: LastValid,
    /// What the configuration in force was read from.
    in_force: watch::Sender<Option<Queues>>,
}

impl Follower {
    pub(super) fn new(
        client: &Client,
        name: String,
        scheduler: &str,
        config: Publisher<Parsed>,
        windows: Publisher<Windows>,
    ) -> Self {
        let (copy, in_force) = (LastValid::new(client, scheduler), watch::Sender::new(None));
        let (client, scheduler) = (client.clone(), scheduler.to_owned());
        Self { client, name, scheduler, config, windows, copy, in_force }
    }

    pub(super) async fn run(self, lease: Freshness, faults: Faults) {
        let (tell, versions) = mpsc::unbounded_channel();
        let (mut maps, mut is_first) = (Table::new(), true);
        let on_change = move |change: Change<ConfigMap>| {
            let is_news = !change.apply(&mut maps).is_empty();
            if std::mem::take(&mut is_first) || is_news {
                _ = tell.send(maps.values().next().cloned());
            }
        };
        let path = format!("/api/v1/namespaces/{}/configmaps", self.client.default_namespace());
        let fields = Some(format!("metadata.name={}", self.name));
        tokio::join!(
            self.copy.clone().keep(self.in_force.subscribe(), lease, faults),
            crate::watch::watch(self.client.clone(), path, fields, on_change),
            self.take_each(versions),
        );
    }

    /// If a version still waits for the saved copy when the next comes, it is dropped for that one.
    async fn take_each(&self, mut versions: mpsc::UnboundedReceiver<Option<ConfigMap>>) {
        let mut next = versions.recv().await;
        while let Some(version) = next {
            next = tokio::select! {
                biased;
                () = self.take(version.as_ref()) => versions.recv().await,
                newer = versions.recv() => newer,
            };
        }
    }

    async fn take(&self, map: Option<&ConfigMap>) {
        // Scheduling begins with the configuration, so the windows have to be there by then.
        match map.map(Windows::of) {
            Some(Ok(windows)) => self.windows.accept(windows),
            Some(Err(error)) => self.announce(map, "InvalidWindows", self.windows.refuse(error)),
            None => {}
        }
        if let Err(error) = self.take_queues(map).await {
            self.announce(map, "InvalidConfiguration", self.config.refuse(error));
        }
    }

    async fn take_queues(&self, map: Option<&ConfigMap>) -> Result<(), FileError> {
        let name = format!("ConfigMap {}/{}", self.client.default_namespace(), self.name);
        let (error, is_blank) = match map.map(|map| Queues::of(&name, map)) {
            Some(Ok(Some(queues))) => match self.adopt(queues) {
                Ok(()) => return Ok(()),
                Err(error) => (error, false),
            },
            Some(Ok(None)) => (FileError::new(&name, NO_KEY), true),
            Some(Err(error)) => (error, false),
            None => (FileError::new(&name, "does not exist"), self.name == OPTIONAL),
        };
        // The default has no quotas, so it must never take the place of queues that had some.
        if self.fall_back().await && is_blank {
            tracing::info!("{error}, so each namespace has a queue, as in YuniKorn");
            return self.adopt(Queues::yunikorns_default());
        }
        Err(error)
    }

    /// Takes up the saved copy if no configuration is in force. Returns true if it is certain that
    /// no queues have ever been given.
    async fn fall_back(&self) -> bool {
        if self.in_force.borrow().is_none() {
            match self.copy.recall().await {
                Recalled::Nothing => return true,
                Recalled::Unknown => {}
                Recalled::Found(queues) => {
                    if let Err(error) = self.adopt(queues) {
                        tracing::error!("ConfigMap {}: {error}", self.copy.name());
                    }
                }
            }
        }
        *self.in_force.borrow() == Some(Queues::yunikorns_default())
    }

    fn adopt(&self, queues: Queues) -> Result<(), FileError> {
        let source = queues.source("")?;
        self.config.accept(super::parse(&source.name, &source.bytes)?);
        self.in_force.send_replace(Some(queues));
        Ok(())
    }

    fn announce(&self, map: Option<&ConfigMap>, reason: &'static str, message: String) {
        let about = match map {
            Some(map) => Target::of(&map.metadata),
            None => Target::named(&self.client, &self.name),
        };
        let (client, by) = (self.client.clone(), self.scheduler.clone());
        let event = Event { is_warning: true, reason, message };
        tokio::spawn(async move { post_event(&client, &by, "ConfigMap", &about, event).await });
    }
}
