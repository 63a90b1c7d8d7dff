//! The pod sandbox in which a slot's containers run.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::messages::{
    LinuxPodSandboxConfig, LinuxSandboxSecurityContext, ListPodSandboxRequest, NamespaceMode,
    NamespaceOption, PodSandbox, PodSandboxConfig, PodSandboxFilter, PodSandboxMetadata,
    RemovePodSandboxRequest, RunPodSandboxRequest, StopPodSandboxRequest,
};
use super::{ATTEMPT_LABEL, Result, Runtime, label};
use crate::ContainerOptions;

const NODE_LABEL: &str = "allot.node";
const SLOT_LABEL: &str = "allot.slot";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sandbox {
    /// The runtime's name for it. Empty until it runs.
    id: String,
    /// The node's identity.
    node: String,
    slot: u32,
    /// The one attempt that it is made for, in a slot that keeps none warm.
    #[serde(skip)]
    attempt: Option<String>,
    pub(crate) logs: PathBuf,
    pub(crate) options: ContainerOptions,
}

impl Sandbox {
    pub(super) fn new(node: &str, slot: u32, logs: PathBuf, options: ContainerOptions) -> Self {
        Self { id: String::new(), node: node.to_owned(), slot, attempt: None, logs, options }
    }

    pub(crate) fn is_running(&self) -> bool {
        !self.id.is_empty()
    }

    /// `name` is what [`Runtime::remove_sandbox_of`] finds it by.
    pub(crate) fn for_attempt(&self, name: &str) -> Self {
        Self { attempt: Some(name.to_owned()), ..self.clone() }
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    pub(super) fn config(&self) -> PodSandboxConfig {
        let mut labels = label(NODE_LABEL, &self.node);
        labels.insert(SLOT_LABEL.into(), self.slot.to_string());
        let mut uid = format!("{}-{}", self.node, self.slot);
        if let Some(attempt) = &self.attempt {
            labels.insert(ATTEMPT_LABEL.into(), attempt.clone());
            uid.clone_from(attempt);
        }
        let name = format!("slot-{}", self.slot);
        let namespace_options = Some(NamespaceOption { network: NamespaceMode::Node.into() });
        PodSandboxConfig {
            metadata: Some(PodSandboxMetadata { name, uid, namespace: "allot".into() }),
            log_directory: self.logs.to_string_lossy().into_owned(),
            labels,
            linux: Some(LinuxPodSandboxConfig {
                cgroup_parent: self.options.cgroup_parent.clone().unwrap_or_default(),
                security_context: Some(LinuxSandboxSecurityContext { namespace_options }),
            }),
        }
    }
}

impl Runtime {
    pub(crate) async fn run_sandbox(&self, sandbox: Sandbox) -> anyhow::Result<Sandbox> {
        match self.call(RunPodSandboxRequest { config: Some(sandbox.config()) }).await {
            Ok(answer) => Ok(Sandbox { id: answer.pod_sandbox_id, ..sandbox }),
            Err(failure)
                if ["slice", "systemd"].iter().any(|word| failure.message().contains(word)) =>
            {
                let parent = sandbox.options.cgroup_parent.as_deref().unwrap_or_default();
                Err(anyhow::Error::new(failure).context(format!(
                    "no sandbox starts under the cgroup `{parent}`; --cri-cgroup must name a slice \
                     if the runtime's cgroup driver is systemd, and a path if not"
                )))
            }
            Err(failure) => Err(failure.into()),
        }
    }

    /// The slot and id of each sandbox that this node has made.
    pub(super) async fn sandboxes(&self, node: &str) -> Result<Vec<(u32, String)>> {
        let place = |pod: PodSandbox| Some((pod.labels.get(SLOT_LABEL)?.parse().ok()?, pod.id));
        let pods = self.sandboxes_with(label(NODE_LABEL, node)).await?;
        Ok(pods.into_iter().filter_map(place).collect())
    }

    pub(crate) async fn remove_sandbox_of(&self, attempt: &str) -> Result<()> {
        for pod in self.sandboxes_with(label(ATTEMPT_LABEL, attempt)).await? {
            self.remove_sandbox(&pod.id).await?;
        }
        Ok(())
    }

    pub(super) async fn remove_sandbox(&self, id: &str) -> Result<()> {
        self.call(StopPodSandboxRequest { pod_sandbox_id: id.into() }).await?;
        self.call(RemovePodSandboxRequest { pod_sandbox_id: id.into() }).await.map(drop)
    }

    async fn sandboxes_with(&self, labels: HashMap<String, String>) -> Result<Vec<PodSandbox>> {
        let filter = Some(PodSandboxFilter { label_selector: labels });
        Ok(self.call(ListPodSandboxRequest { filter }).await?.items)
    }
}
