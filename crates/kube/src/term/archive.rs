//! Keeps the past in a ConfigMap, where only the leader can write it.
//!
//! A leader first stamps the object, which gives it a new version, and then makes sure that the
//! Lease is still its own. Each save is conditional on the version before. So once a successor has
//! stamped it, no save of an earlier leader can succeed, however late it comes.

use std::mem::{replace, take};
use std::time::Duration;

use allot_api::View;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::backend::Backend;
use crate::lease::Tenure;
use crate::past::{Packed, Past};
use crate::write::{Event, Target, post_event};

const KEY: &str = "past.json.gz";
const STAMP: &str = "allot/stamp";
/// Between saves, and longer for a large one, since etcd keeps every version for minutes.
const PAUSE: Duration = Duration::from_secs(5);
const BYTES_PER_SECOND: u64 = 20_000;
const TIMEOUT: Duration = Duration::from_secs(5);
/// Scheduling waits for so many attempts to read it.
const FIRST_TRIES: u32 = 3;
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

pub(crate) struct Archive<'a> {
    client: &'a Client,
    backend: &'a Backend,
    scheduler: &'a str,
    tenure: Tenure,
    name: String,
    /// What the next save is conditional on. Absent: the object has to be stamped first.
    version: Option<String>,
    /// Whether the stored past has been read. Until then, a save would wipe out what the scheduler
    /// does not know.
    is_read: bool,
    /// The scheduler has handed over something that is not stored yet.
    is_behind: bool,
    /// Why the stored past was of no use.
    damage: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("allot lacks the rights to create and patch it, which the chart gives")]
    Forbidden,
    #[error("{0}")]
    Other(String),
}

impl<'a> Archive<'a> {
    pub(crate) fn new(
        client: &'a Client,
        backend: &'a Backend,
        scheduler: &'a str,
        tenure: Tenure,
    ) -> Self {
        let name = format!("{scheduler}-past");
        backend.past_fault.send_replace(None);
        Self {
            client,
            backend,
            scheduler,
            tenure,
            name,
            version: None,
            is_read: false,
            is_behind: true,
            damage: None,
        }
    }

    /// What the last leader left, or nothing if that cannot be had now.
    pub(crate) async fn recall(&mut self) -> Past {
        for tried in 1.. {
            match self.read().await {
                Ok(past) => return past.unwrap_or_default(),
                Err(Failure::Other(_)) if tried < FIRST_TRIES => sleep(BETWEEN_TRIES).await,
                Err(failure) => {
                    self.report_failure(&failure);
                    break;
                }
            }
        }
        Past::default()
    }

    /// Saves for ever. It ends only if it finds a past that `recall` could not read, with which
    /// scheduling has to begin again.
    pub(crate) async fn keep(&mut self) -> Past {
        let mut pause = PAUSE;
        loop {
            sleep(pause).await;
            if self.is_read {
                pause = PAUSE.max(Duration::from_secs(self.save().await / BYTES_PER_SECOND));
                continue;
            }
            match self.read().await {
                Ok(Some(past)) => return past,
                Ok(None) => {}
                Err(failure) => self.report_failure(&failure),
            }
        }
    }

    /// Saves once more at a clean stop, but holds that up only briefly.
    pub(crate) async fn close(&mut self) {
        if self.is_read && timeout(TIMEOUT, self.save()).await.is_err() {
            tracing::warn!("had no time to save the past in ConfigMap {}", self.name);
        }
    }

    async fn read(&mut self) -> Result<Option<Past>, Failure> {
        let packed = self.stamp().await?.binary_data.unwrap_or_default().remove(KEY);
        self.is_read = true;
        let afresh = "so recent use and budgets begin with the pods that run, and usage begins now";
        let past = match packed.map(|packed| Past::unpack(&packed.0)) {
            Some(Ok(mut past)) => {
                self.backend.history.restore(take(&mut past.samples));
                Some(past)
            }
            Some(Err(error)) => {
                self.damage =
                    Some(format!("ConfigMap {} was damaged ({error}), {afresh}", self.name));
                None
            }
            None => {
                self.announce(
                    "PastMissing",
                    format!("ConfigMap {} holds no past, {afresh}", self.name),
                );
                None
            }
        };
        self.report(None);
        Ok(past)
    }

    /// Makes the object if there is none. Unlike a POST, an apply has the name in its path, so
    /// RBAC can limit it to that.
    async fn stamp(&mut self) -> Result<ConfigMap, Failure> {
        let annotations = json!({STAMP: uuid::Uuid::new_v4().to_string()});
        let metadata = json!({"name": self.name, "annotations": annotations});
        let stamp = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        let map =
            self.patch(PatchParams::apply("allot-stamp").force(), Patch::Apply(stamp)).await?;
        if !in_time(self.tenure.is_current()).await? {
            return Err(Failure::Other("another replica leads".to_owned()));
        }
        self.version.clone_from(&map.metadata.resource_version);
        Ok(map)
    }

    /// Returns how many bytes it has tried to write.
    async fn save(&mut self) -> u64 {
        let was_behind = replace(&mut self.is_behind, true) | self.backend.history.take_news();
        let asked = self.backend.ask(move |scheduler| {
            (scheduler.take_news_of_past() || was_behind).then(|| scheduler.past())
        });
        let (Ok(past), Ok(config)) = (asked.await, self.backend.config()) else { return 0 };
        let Some(past) = past else {
            self.is_behind = false;
            return 0;
        };
        let past = Past { samples: self.backend.history.to_store(), ..past };
        let packed = tokio::task::spawn_blocking(move || past.pack(&config)).await;
        let Packed { bytes, left_out } = match packed.unwrap_or_else(|error| Err(error.into())) {
            Ok(packed) => packed,
            Err(error) => {
                self.report_failure(&Failure::Other(error.to_string()));
                return 0;
            }
        };
        let bytes = ByteString(bytes);
        // The first try fails if anyone has edited or deleted the object.
        let mut outcome = self.write(&bytes).await;
        if outcome.is_err() {
            outcome = self.write(&bytes).await;
        }
        self.is_behind = outcome.is_err();
        match outcome {
            Err(failure) => self.report_failure(&failure),
            Ok(()) => self.report((left_out > 0).then(|| format!(
                "the past is too large for ConfigMap {}, so a new leader gets budgets and the largest recent uses first, and loses the rest",
                self.name
            ))),
        }
        bytes.0.len() as u64
    }

    async fn write(&mut self, bytes: &ByteString) -> Result<(), Failure> {
        if self.version.is_none() {
            self.stamp().await?;
        }
        let version =
            self.version.take().ok_or_else(|| Failure::Other("it has no version".to_owned()))?;
        let patch = json!({"metadata": {"resourceVersion": version}, "binaryData": {KEY: bytes}});
        self.version = self
            .patch(PatchParams::default(), Patch::Merge(patch))
            .await?
            .metadata
            .resource_version;
        Ok(())
    }

    async fn patch(
        &self,
        options: PatchParams,
        patch: Patch<serde_json::Value>,
    ) -> Result<ConfigMap, Failure> {
        in_time(Api::default_namespaced(self.client.clone()).patch(&self.name, &options, &patch))
            .await
    }

    fn report_failure(&self, failure: &Failure) {
        self.report(Some(format!(
            "recent use, budgets and usage will not outlive this leader, since they cannot be kept in ConfigMap {}: {failure}",
            self.name
        )));
    }

    /// A fault shows under "needs attention" while it lasts, and is announced once.
    fn report(&self, fault: Option<String>) {
        let fault = fault.or_else(|| self.damage.clone());
        if self.backend.past_fault.send_replace(fault.clone()) != fault
            && let Some(message) = fault
        {
            self.announce("PastNotKept", message);
        }
    }

    fn announce(&self, reason: &'static str, message: String) {
        tracing::warn!("{}", allot_model::printable(&message));
        let (client, by) = (self.client.clone(), self.scheduler.to_owned());
        let (about, event) =
            (Target::named(&client, &self.name), Event { is_warning: true, reason, message });
        tokio::spawn(async move { post_event(&client, &by, "ConfigMap", &about, event).await });
    }
}

async fn in_time<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    match timeout(TIMEOUT, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status)))
            if status.code == 403 && status.message.contains("cannot") =>
        {
            Err(Failure::Forbidden)
        }
        Ok(Err(error)) => Err(Failure::Other(error.to_string())),
        Err(_) => Err(Failure::Other("the API server did not answer".to_owned())),
    }
}
