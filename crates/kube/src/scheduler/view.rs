//! Answers the routes about the cluster as a whole.

use allot_api::{Belongings, Sight};
use allot_model::api::{Concern, Node, QueueUsage, UsageFilter, WindowStatus};
use allot_model::{Name, NodeState, QueueStatus, UserStatus};

use super::Scheduler;
use super::nodes::Usage;

impl Scheduler {
    /// Sorted by name.
    pub(crate) fn namespaces(&self) -> Vec<Name> {
        self.rules.lock().namespaces.keys().cloned().collect()
    }

    pub(crate) fn belongings(&self, sight: &Sight) -> Belongings {
        let users = self.records().usage().users(sight).cloned().collect();
        let mut own = Belongings { users, ..Belongings::default() };
        for (id, job) in self.jobs.iter().filter(|(_, job)| sight.covers_job(&job.name)) {
            own.jobs.insert(self.shown_id(*id));
            own.users.insert(job.user.clone());
        }
        own
    }

    pub(crate) fn usage(&self, sight: &Sight, filter: &UsageFilter) -> Vec<QueueUsage> {
        self.records().usage().report(sight, filter, self.now)
    }

    pub(crate) fn queues(&self) -> Vec<QueueStatus> {
        self.engine.queues(self.now)
    }

    pub(crate) fn user_statuses(&self) -> Vec<UserStatus> {
        self.engine.users(self.now)
    }

    pub(crate) fn windows(&self) -> Vec<WindowStatus> {
        let windows = self.engine.windows(self.now).cloned().map(|window| {
            let mut effect = self.engine.window_effect(&window);
            for work in effect.evicts.iter_mut().chain(&mut effect.cannot_move) {
                work.job = self.shown_id(work.job);
            }
            WindowStatus { effect, window }
        });
        windows.collect()
    }

    pub(crate) fn advice(&mut self) -> Vec<Concern> {
        let mut concerns = self.engine.concerns(self.now);
        for concern in &mut concerns {
            concern.message = self.with_shown_ids(&concern.message);
            concern.job = concern.job.map(|job| self.shown_id(job));
        }
        concerns
    }

    /// Taints and cordons are the rules' matter, so the engine does not show them.
    pub(crate) fn nodes(&self) -> Vec<Node> {
        let (statuses, rules) = (self.engine.nodes(), self.rules.lock());
        let nodes = statuses.into_iter().filter_map(|mut status| {
            let node = rules.nodes.get(&status.spec.name)?;
            status.spec.taints = node.own_taints().iter().map(|taint| taint.key.clone()).collect();
            status.state = match (node.is_ready, node.is_cordoned) {
                (false, _) => NodeState::Down,
                (true, true) => NodeState::Draining,
                (true, false) => NodeState::Up,
            };
            for job in status.reserved_for.iter_mut().chain(&mut status.claimed_for) {
                *job = self.shown_id(*job);
            }
            let other_schedulers = self.foreign.get(&status.spec.name).map(Usage::shown);
            let (problems, version, capabilities, drain) = Default::default();
            let (connected, notes, unenforced) = (node.is_ready, Vec::new(), Vec::new());
            Some(Node {
                status,
                connected,
                problems,
                notes,
                unenforced,
                version,
                capabilities,
                drain,
                other_schedulers,
                down_since: node.unready_since,
                measured: None,
                gpus: Vec::new(),
            })
        });
        nodes.collect()
    }
}
