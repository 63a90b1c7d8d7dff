//! What a pod's status says of its end.

use allot_model::Time;
use serde::Deserialize;

use super::pod::RawCondition;
use super::request::ContainerStatus;

/// The most bytes that are kept of a text that the pod's owner or its kubelet has written.
const MAX_CAUSE: usize = 256;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Ending {
    /// Absent for a pod that is only marked for disruption.
    pub(crate) finish: Option<Finish>,
    /// What its `DisruptionTarget` condition says.
    pub(crate) disruption: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Finish {
    pub(crate) has_succeeded: bool,
    /// When its last container stopped.
    pub(crate) time: Option<Time>,
    /// That of the first container that failed.
    pub(crate) exit_code: Option<i32>,
    /// The pod's own, such as `DeadlineExceeded`, or else that container's, such as `OOMKilled`.
    pub(crate) reason: String,
    pub(crate) message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ContainerState {
    terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
    reason: String,
    #[serde(deserialize_with = "super::time")]
    finished_at: Option<Time>,
}

/// The parts of a pod's status that tell how it has ended.
pub(super) struct Signs<'a> {
    pub(super) phase: &'a str,
    pub(super) reason: &'a str,
    pub(super) message: &'a str,
    pub(super) conditions: &'a [RawCondition],
    /// Init containers come last, since a sidecar is killed whenever its pod ends.
    pub(super) containers: &'a [ContainerStatus],
}

impl Signs<'_> {
    pub(super) fn ending(&self) -> Option<Box<Ending>> {
        let is_mark = |it: &&RawCondition| it.kind == "DisruptionTarget" && it.status == "True";
        let disruption = self.conditions.iter().find(is_mark).map(|mark| cut(&mark.message));
        let finish = matches!(self.phase, "Succeeded" | "Failed").then(|| self.finish());
        (finish.is_some() || disruption.is_some()).then(|| Box::new(Ending { finish, disruption }))
    }

    fn finish(&self) -> Finish {
        let has_succeeded = self.phase == "Succeeded";
        let stopped = || self.containers.iter().filter_map(|it| it.state.terminated.as_ref());
        let failed = stopped().find(|container| !has_succeeded && container.exit_code != 0);
        let reason = failed.filter(|_| self.reason.is_empty()).map_or(self.reason, |it| &it.reason);
        Finish {
            has_succeeded,
            time: stopped().filter_map(|container| container.finished_at).max(),
            exit_code: if has_succeeded { Some(0) } else { failed.map(|it| it.exit_code) },
            reason: cut(reason),
            message: cut(self.message),
        }
    }
}

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_CAUSE)].trim().to_owned()
}
