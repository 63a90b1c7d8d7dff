//! What the scheduler sends to an agent.

use std::ops::Range;
use std::sync::Arc;

use allot_model::protocol::{Console, Order, Rooms, Start, Stopping};
use allot_model::{
    AttemptId, Audience, CPU, DEFAULT_DETACHED_LIMIT, Name, Resources, Signal, Span, WHOLE,
};
use allot_store::{Launch, PackedLaunch};

use crate::peers::PeerList;

pub(crate) enum Outgoing {
    Order(Order),
    Start(Assignment),
}

/// A [`Start`] that shares its large parts, so that the scheduler's thread copies none of them.
pub(crate) struct Assignment {
    pub(crate) attempt: AttemptId,
    pub(crate) tasks: u32,
    /// Its queue and partition.
    pub(crate) route: (Name, Name),
    pub(crate) launch: PackedLaunch,
    pub(crate) gpus: Vec<u16>,
    pub(crate) grace: Span,
    pub(crate) peers: Option<Arc<PeerList>>,
    pub(crate) stamp: Option<u64>,
    pub(crate) followers: Range<u32>,
}

impl Assignment {
    pub(crate) fn into_start<G>(
        self,
        Launch { user, spec, only, .. }: Launch,
        environment: u64,
        gang: Option<G>,
    ) -> Start<G> {
        let group = spec.groups.get(spec.group_of(self.attempt.task).0);
        let command = group.map(|group| &group.command).filter(|command| !command.is_empty());
        let resources = group.map(|group| &group.resources).filter(|asked| !asked.is_empty());
        let detached_limit = spec.detached_limit.unwrap_or(DEFAULT_DETACHED_LIMIT);
        let console =
            spec.is_interactive().then_some(Console { is_terminal: spec.tty, detached_limit });
        let warn_to = spec.warn_to.unwrap_or(Audience::main_or_all(spec.signal_main_only));
        let stopping = Stopping {
            signal: spec.stop_signal.unwrap_or(Signal::TERM),
            warn_before: spec.warn_before,
            main_only: spec.signal_main_only,
            warning: spec.warn_signal.map(|signal| (signal, warn_to)),
        };
        let room = |(tasks, asked): (u32, &Resources)| Rooms {
            tasks,
            cpu: asked.get(CPU).unwrap_or(WHOLE),
        };
        Start {
            attempt: self.attempt,
            // A retry's tasks must take the same share of the work as they did at first.
            tasks: if only.is_some() { spec.task_count() } else { self.tasks },
            rooms: spec.demands().filter(|_| spec.first_only).map(room).collect(),
            stopping: Some(stopping).filter(|own| *own != Stopping::default()),
            group: group.map(|group| group.name.clone()),
            user,
            command: command.unwrap_or(&spec.command).clone(),
            environment: Some(environment),
            env: spec.env,
            workdir: spec.workdir,
            image: spec.image,
            output: spec.output,
            errors: spec.errors,
            script: spec.script,
            wrapper: spec.wrapper,
            queue: Some(self.route.0),
            partition: Some(self.route.1),
            resources: resources.unwrap_or(&spec.resources).clone(),
            gpus: self.gpus,
            time_limit: spec.time_limit,
            grace: self.grace,
            on_disconnect: spec.on_disconnect,
            gang,
            stamp: self.stamp,
            followers: self.followers,
            console,
            token: None,
        }
    }
}

impl From<Order> for Outgoing {
    fn from(order: Order) -> Self {
        Self::Order(order)
    }
}
