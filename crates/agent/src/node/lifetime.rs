//! How a node settles in, and how it shuts down.

use std::time::Duration;

use allot_model::protocol::Interruption;
use tokio::time::timeout;
use tracing::warn;

use super::Node;
use crate::keeper::SHUTDOWN_GRACE;

/// How long a keeper or a task that hangs may hold up the agent's start or end.
const PATIENCE: Duration = Duration::from_secs(10);
const SANDBOX_REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

impl Node {
    /// Learns what an earlier agent left running, which the first hello must list.
    pub(crate) async fn settle(&mut self) {
        if !self.step_while(|node| node.unknown_slots > 0).await {
            warn!("joining although some slots' keepers have not answered");
        }
    }

    /// Leaves busy slots as they are, unless tasks are to end with the agent.
    pub(crate) async fn close(mut self) {
        if self.machine.settings.ephemeral {
            self.end_tasks().await;
        }
        self.drop_unstarted();
        self.preparations.shutdown().await;
        let is_idle = |index| self.slots.get(&index).is_none_or(|slot| !slot.may_be_busy());
        let removal = timeout(SANDBOX_REMOVAL_TIMEOUT, self.preparer.remove_sandboxes(is_idle));
        if let Err(error) = removal.await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            warn!(error = format!("{error:#}"), "idle sandboxes are left for the next agent");
        }
        self.keepers.shutdown().await;
    }

    pub(crate) async fn end_tasks(&mut self) {
        self.drop_unstarted();
        for attempt in self.attempts.keys().copied().collect::<Vec<_>>() {
            self.stop(attempt, Interruption::Disconnected, SHUTDOWN_GRACE, Default::default());
        }
        if !self.step_while(|node| !node.attempts.is_empty()).await {
            warn!(tasks = self.attempts.len(), "tasks have been killed and are not yet gone");
        }
    }

    fn drop_unstarted(&mut self) {
        self.waiting.clear();
        self.attempts.retain(|_, attempt| attempt.slot.is_some());
    }

    /// Returns whether the condition ceased in time.
    async fn step_while(&mut self, condition: impl Fn(&Self) -> bool) -> bool {
        let steps = async {
            while condition(self) {
                self.step().await;
            }
        };
        timeout(PATIENCE, steps).await.is_ok()
    }
}
