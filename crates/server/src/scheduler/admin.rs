//! What admins ask of the scheduler.

use std::sync::Arc;

use allot_api::{NodeCommand, Person};
use allot_engine::Input;
use allot_model::api::{Concern, Error, ErrorCode, NewDrain, NewToken, Token};
use allot_model::protocol::Order;
use allot_model::{Config, ConfigDryRun, Name, QueueStatus, Span, UserStatus, no_such};
use allot_store::{ActionRecord, Digest, DrainRecord, TokenDetails, TokenRecord, UserRecord};

use super::health::Health;
use super::{Effect, Scheduler, ending, refusal};

impl Scheduler {
    pub(crate) fn configure(&mut self, config: Config) -> Result<(), Error> {
        self.input(Input::Configure(&config)).map_err(refusal)?;
        self.config = Arc::new(config.clone());
        self.round.changes.config = Some(config);
        Ok(())
    }

    /// Gives the work to be done, on a copy of the engine and away from the scheduler's thread.
    pub(crate) fn dry_run_config(
        &self,
        config: Config,
    ) -> impl FnOnce() -> Result<ConfigDryRun, Error> + use<> {
        let (engine, now) = (self.engine.clone(), self.now);
        move || engine.dry_run_config(now, &config).map_err(refusal)
    }

    pub(crate) fn queues(&self) -> Vec<QueueStatus> {
        self.engine.queues(self.now)
    }

    pub(crate) fn user_statuses(&self) -> Vec<UserStatus> {
        self.engine.users(self.now)
    }

    /// Room that is wasted, and waits that another setting would shorten.
    pub(crate) fn waste(&mut self) -> Vec<Concern> {
        [self.idle_gpus(), self.engine.concerns(self.now)].concat()
    }

    pub(crate) fn change_node(
        &mut self,
        by: &Person,
        name: &Name,
        command: NodeCommand,
    ) -> Result<(), Error> {
        let Some(node) = self.nodes.get_mut(name) else { return Err(self.no_such_node(name)) };
        let action = match command {
            NodeCommand::Drain(NewDrain { reason }) => {
                let action = match &reason {
                    Some(reason) => format!("drained node {name}: {reason}"),
                    None => format!("drained node {name}"),
                };
                // A script that drains every node must not erase why one of them is out.
                if reason.is_some() || node.record.drain.is_none() {
                    let (user, time) = (by.user.clone(), self.now);
                    node.record.drain = Some(DrainRecord { user, time, reason });
                }
                node.record.draining = true;
                action
            }
            NodeCommand::Resume => {
                (node.record.draining, node.record.drain) = (false, None);
                node.health = Health::default();
                format!("resumed node {name}")
            }
            NodeCommand::Set(change) => {
                let action = format!("set node {name} to {}", serde_json::json!(change));
                node.record.change.merge(change);
                action
            }
            NodeCommand::Remove => {
                self.remove_node(by, name);
                format!("removed node {name}")
            }
        };
        self.recall_ranges_on(name);
        self.announce(name);
        self.save_node(name);
        self.audit(by, action);
        Ok(())
    }

    pub(crate) fn issue_token(&mut self, request: NewToken, digest: Digest) -> Token {
        let changes = &mut self.round.changes;
        changes.counters.last_token += 1;
        let NewToken { role, user, groups, expires_in } = request;
        let (id, expires) = (changes.counters.last_token, expires_in.map(|span| self.now + span));
        let details = TokenDetails { id, role, user, groups, created: self.now, expires };
        changes.tokens.insert(id, Some(TokenRecord { details: details.clone(), digest }));
        details.into()
    }

    pub(crate) fn revoke_token(&mut self, id: u64) {
        self.round.changes.tokens.insert(id, None);
    }

    pub(crate) fn set_user(&mut self, by: &Person, name: Name, groups: Vec<Name>) {
        self.audit(by, format!("set the groups of {name} to [{}]", groups.join(", ")));
        self.round
            .changes
            .users
            .insert(name.clone(), UserRecord { name, groups, is_removed: false });
    }

    pub(crate) fn remove_user(&mut self, by: &Person, name: Name, tokens: &[u64]) {
        self.audit(by, format!("removed the user {name}"));
        tokens.iter().for_each(|token| self.revoke_token(*token));
        let record = UserRecord { name: name.clone(), groups: Vec::new(), is_removed: true };
        self.round.changes.users.insert(name, record);
    }

    pub(crate) fn audit(&mut self, by: &Person, action: String) {
        tracing::info!(user = &*by.user, token = by.token, action, "an admin has acted");
        self.note_action(by.user.clone(), by.token, action);
    }

    pub(super) fn note_action(&mut self, user: Name, token: u64, action: String) {
        let changes = &mut self.round.changes;
        changes.counters.last_action += 1;
        let id = changes.counters.last_action;
        changes.actions.push(ActionRecord { id, time: self.now, user, token, action });
    }

    /// Its tasks are lost, and end now if the node can be told.
    fn remove_node(&mut self, by: &Person, name: &Name) {
        let attempts = self.nodes.get(name).map(|node| node.attempts.clone());
        for attempt in attempts.into_iter().flatten() {
            self.order(name, ending::order_to_stop(attempt, None, Span::ZERO));
        }
        let reason = format!("{} has removed node {name} from the cluster", by.user);
        self.order(name, Order::Refuse { reason, retry: false, end_tasks: true });
        // The engine is told before the node is forgotten, since each lost task of a range gets an
        // attempt on this node.
        self.inform(Input::NodeRemove { node: name });
        self.withdraw_measures(name);
        self.nodes.remove(name);
        self.round.effects.push(Effect::Presence(name.clone(), None));
    }

    pub(super) fn no_such_node(&self, name: &str) -> Error {
        Error::new(ErrorCode::NotFound, no_such("node", name, self.nodes.keys().map(|it| &**it)))
    }
}
