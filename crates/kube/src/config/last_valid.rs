//! Keeps a copy of the last valid configuration, for a replica that starts while there is a typo.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::publisher::Faults;
use super::queues::Queues;
use crate::lease::Freshness;

const TIMEOUT: Duration = Duration::from_secs(10);
const BETWEEN_TRIES: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct LastValid {
    client: Client,
    name: String,
}

pub(super) enum Recalled {
    Found(Queues),
    /// There has never been a valid configuration.
    Nothing,
    /// There may have been one, but asking again would not help.
    Unknown,
}

impl LastValid {
    pub(super) fn new(client: &Client, scheduler: &str) -> Self {
        Self { client: client.clone(), name: format!("{scheduler}-last-config") }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// Waits until the API server has answered.
    pub(super) async fn recall(&self) -> Recalled {
        let path = format!("/api/v1/namespaces/{}/configmaps", self.client.default_namespace());
        loop {
            let cause = match timeout(TIMEOUT, self.get(&path)).await {
                Ok(Ok(map)) => {
                    let queues = Queues::of(&self.name, &map).ok().flatten();
                    return queues.map_or(Recalled::Unknown, Recalled::Found);
                }
                Ok(Err(kube::Error::Api(status))) if status.code == 404 => {
                    return Recalled::Nothing;
                }
                Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                    return Recalled::Unknown;
                }
                Ok(Err(error)) => error.to_string(),
                Err(elapsed) => elapsed.to_string(),
            };
            tracing::warn!("cannot read ConfigMap {}: {cause}", self.name);
            sleep(BETWEEN_TRIES).await;
        }
    }

    async fn get(&self, path: &str) -> kube::Result<crate::object::ConfigMap> {
        let request = kube::core::Request::new(path).get(&self.name, &Default::default());
        self.client.request(request.map_err(kube::Error::BuildRequest)?).await
    }

    /// Saves each version, but only while this replica leads: another's may be the older.
    pub(super) async fn keep(
        self,
        mut versions: watch::Receiver<Option<Queues>>,
        lease: Freshness,
        faults: Faults,
    ) {
        while versions.changed().await.is_ok() {
            lease.wait().await;
            let Some(queues) = versions.borrow_and_update().clone() else { continue };
            let fault = self.save(&queues).await.err().map(|cause| {
                format!(
                    "a restart with a bad configuration would stop scheduling, since the last valid one cannot be kept in ConfigMap {}: {cause}",
                    self.name
                )
            });
            let is_news = faults.set("copy", fault.clone());
            let Some(fault) = fault else { continue };
            if is_news {
                tracing::warn!("{}", allot_model::printable(&fault));
            }
            sleep(BETWEEN_TRIES).await;
            versions.mark_changed();
        }
    }

    /// Unlike a POST, an apply has the name in its path, so RBAC can limit it to that.
    async fn save(&self, queues: &Queues) -> Result<(), String> {
        let api = Api::<ConfigMap>::default_namespaced(self.client.clone());
        let (options, map) =
            (PatchParams::apply("allot").force(), Patch::Apply(queues.to_config_map(&self.name)));
        match timeout(TIMEOUT, api.patch(&self.name, &options, &map)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(kube::Error::Api(status))) => Err(status.message),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err("the API server did not answer".to_owned()),
        }
    }
}
