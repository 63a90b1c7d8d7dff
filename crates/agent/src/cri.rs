//! Calls to a container runtime, and what the agent keeps in it: sandboxes and images.

pub(crate) mod credentials;
mod examination;
pub(crate) mod gpus;
pub(crate) mod images;
pub(crate) mod kernel;
pub(crate) mod messages;
mod profile;
pub(crate) mod reference;
mod sandbox;
mod steward;

use std::collections::HashMap;
use std::path::Path;

use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

pub(crate) use self::examination::{ContainerFinding, examine_containers};
use self::messages::{
    Call, ContainerConfig, ContainerFilter, ContainerMetadata, ContainerStats,
    ContainerStatsRequest, ContainerStatus, ContainerStatusRequest, CreateContainerRequest,
    ExecRequest, LinuxContainerResources, ListContainersRequest, RemoveContainerRequest,
    ReopenContainerLogRequest, StartContainerRequest, StopContainerRequest,
    UpdateContainerResourcesRequest,
};
pub(crate) use self::sandbox::Sandbox;
pub(crate) use self::steward::Steward;
use crate::cpus::Cpus;

const ATTEMPT_LABEL: &str = "allot.attempt";

/// Connects on first use, and again whenever it has to.
#[derive(Clone)]
pub(crate) struct Runtime(Channel);

#[derive(Debug, thiserror::Error)]
#[error("{method}: {}", status.message())]
pub(crate) struct Failure {
    method: &'static str,
    status: Status,
}

type Result<T, E = Failure> = std::result::Result<T, E>;

impl Runtime {
    pub(crate) fn at(socket: &Path) -> anyhow::Result<Self> {
        let endpoint = Endpoint::try_from(format!("unix://{}", socket.display()))?;
        Ok(Self(endpoint.connect_lazy()))
    }

    /// `name` is what [`Self::remove_containers`] finds it by.
    pub(crate) async fn create_container(
        &self,
        sandbox: &Sandbox,
        name: &str,
        config: ContainerConfig,
    ) -> Result<String> {
        let metadata = Some(ContainerMetadata { name: name.into() });
        let labels = label(ATTEMPT_LABEL, name);
        let request = CreateContainerRequest {
            pod_sandbox_id: sandbox.id().into(),
            config: Some(ContainerConfig { metadata, labels, ..config }),
            sandbox_config: Some(sandbox.config()),
        };
        Ok(self.call(request).await?.container_id)
    }

    pub(crate) async fn start_container(&self, id: &str) -> Result<()> {
        self.call(StartContainerRequest { container_id: id.into() }).await.map(drop)
    }

    /// Returns once the container has exited. With no grace there is no SIGTERM.
    pub(crate) async fn stop_container(&self, id: &str, grace_seconds: i64) -> Result<()> {
        let request = StopContainerRequest { container_id: id.into(), timeout: grace_seconds };
        self.call(request).await.map(drop)
    }

    /// Its other limits stay as they are.
    pub(crate) async fn pin_container(&self, id: &str, cpus: &Cpus) -> Result<()> {
        let linux = LinuxContainerResources { cpuset_cpus: cpus.to_string(), ..Default::default() };
        let request =
            UpdateContainerResourcesRequest { container_id: id.into(), linux: Some(linux) };
        self.call(request).await.map(drop)
    }

    pub(crate) async fn status(&self, id: &str) -> Result<ContainerStatus> {
        let answer = self.call(ContainerStatusRequest { container_id: id.into() }).await?;
        Ok(answer.status.unwrap_or_default())
    }

    pub(crate) async fn stats(&self, id: &str) -> Result<ContainerStats> {
        let answer = self.call(ContainerStatsRequest { container_id: id.into() }).await?;
        Ok(answer.stats.unwrap_or_default())
    }

    /// Gives the address at which the command can be started.
    pub(crate) async fn prepare_exec(&self, request: ExecRequest) -> Result<String> {
        Ok(self.call(request).await?.url)
    }

    pub(crate) async fn reopen_log(&self, id: &str) -> Result<()> {
        self.call(ReopenContainerLogRequest { container_id: id.into() }).await.map(drop)
    }

    /// Kills those that still run.
    pub(crate) async fn remove_containers(&self, name: &str) -> Result<()> {
        let filter = Some(ContainerFilter { label_selector: label(ATTEMPT_LABEL, name) });
        for container in self.call(ListContainersRequest { filter }).await?.containers {
            self.call(RemoveContainerRequest { container_id: container.id }).await?;
        }
        Ok(())
    }

    async fn call<C: Call>(&self, request: C) -> Result<C::Answer> {
        let fail = |status| Failure { method: C::PATH.trim_start_matches("/runtime.v1."), status };
        let path = C::PATH.try_into();
        let path = path.map_err(|error| fail(Status::internal(format!("{error}"))))?;
        let mut client = Grpc::new(self.0.clone());
        client.ready().await.map_err(|error| fail(Status::unavailable(error.to_string())))?;
        let answer = client.unary(Request::new(request), path, ProstCodec::default()).await;
        answer.map(tonic::Response::into_inner).map_err(fail)
    }
}

impl Failure {
    pub(crate) fn message(&self) -> &str {
        self.status.message()
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.status.code() == Code::NotFound
    }

    /// The call did not get through, so it says nothing about what was asked for.
    pub(crate) fn is_unanswered(&self) -> bool {
        self.status.code() == Code::Unavailable || std::error::Error::source(&self.status).is_some()
    }
}

fn label(key: &str, value: &str) -> HashMap<String, String> {
    HashMap::from([(key.to_owned(), value.to_owned())])
}
