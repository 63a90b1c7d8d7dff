//! How much of a node a pod takes.

use serde::Deserialize;

use super::ending::ContainerState;
use super::{Port, Quantities};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    name: String,
    resources: Requests,
    restart_policy: String,
    pub(super) ports: Vec<Port>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Requests {
    pub(super) requests: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    name: String,
    resources: Option<Requests>,
    allocated_resources: Quantities,
    pub(super) state: ContainerState,
}

/// All that goes into a pod's request.
pub(super) struct Parts<'a> {
    pub(super) containers: &'a [Container],
    pub(super) init_containers: &'a [Container],
    pub(super) statuses: &'a [ContainerStatus],
    /// The node has refused a new size, so the spec's does not count.
    pub(super) is_resize_refused: bool,
    pub(super) of_whole_pod: &'a Quantities,
    pub(super) overhead: &'a Quantities,
}

impl Container {
    pub(super) fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl Parts<'_> {
    pub(super) fn total(&self) -> Quantities {
        // Each init container runs beside the sidecars that come before it.
        let (mut total, mut while_starting) = (Quantities::new(), Quantities::new());
        for container in self.init_containers {
            if container.is_sidecar() {
                add(&mut total, &self.of_running(container));
            } else {
                let mut together = total.clone();
                add(&mut together, &container.resources.requests);
                raise(&mut while_starting, &together);
            }
        }
        for container in self.containers {
            add(&mut total, &self.of_running(container));
        }
        raise(&mut total, &while_starting);
        total.extend(self.of_whole_pod.clone());
        add(&mut total, self.overhead);
        total
    }

    /// While it is being resized, a container takes the larger of its two sizes.
    fn of_running(&self, container: &Container) -> Quantities {
        let mut request = container.resources.requests.clone();
        if let Some(status) = self.statuses.iter().find(|status| status.name == container.name)
            && let Some(actual) = &status.resources
        {
            if self.is_resize_refused {
                request.clear();
            }
            raise(&mut request, &actual.requests);
            raise(&mut request, &status.allocated_resources);
        }
        request
    }
}

fn add(total: &mut Quantities, more: &Quantities) {
    for (name, amount) in more {
        let own = total.entry(name.clone()).or_default();
        own.0 = own.0.saturating_add(amount.0);
    }
}

fn raise(total: &mut Quantities, least: &Quantities) {
    for (name, amount) in least {
        let own = total.entry(name.clone()).or_default();
        *own = (*own).max(*amount);
    }
}
