//! Brings slots up, a few at a time. One that fails is tried again and holds up no other.

use std::sync::Arc;

use allot_model::Span;
use anyhow::{Result, anyhow};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, timeout};

use super::{Event, Events};
use crate::cri::{Sandbox, Steward};
use crate::machine::Machine;
use crate::waiting::Pauses;
use crate::{Options, SlotOptions, shell};

pub(crate) struct Preparer {
    machine: Arc<Machine>,
    options: SlotOptions,
    containers: Option<Steward>,
    /// Slots that an earlier agent used. Their sandboxes may hold a task.
    inherited: Vec<u32>,
    environment: OnceCell<()>,
    turns: Semaphore,
}

impl Preparer {
    pub(crate) fn new(
        options: &Options,
        machine: Arc<Machine>,
        inherited: Vec<u32>,
    ) -> Result<Self> {
        let start = |containers| Steward::start(containers, &machine.folder);
        let containers = options.containers.clone().map(start).transpose()?;
        Ok(Self {
            machine,
            options: options.slots.clone(),
            containers,
            inherited,
            environment: OnceCell::new(),
            turns: Semaphore::new(options.slots.concurrency.max(1) as usize),
        })
    }

    /// Returns when the slot is ready.
    pub(crate) async fn bring_up(self: Arc<Self>, slot: u32, events: Events) {
        let mut pauses = Pauses::repairing();
        loop {
            match self.take_turn(slot).await {
                Ok(prepared) => return events.emit(slot, prepared),
                Err(error) => events.emit(slot, Event::NotPrepared(format!("{error:#}"))),
            }
            pauses.wait().await;
        }
    }

    async fn take_turn(&self, slot: u32) -> Result<Event> {
        let _turn = self.turns.acquire().await?;
        let prepare = async {
            self.environment.get_or_try_init(|| self.prepare_environment()).await?;
            let began = Instant::now();
            let sandbox = self.prepare_slot(slot).await?.map(Arc::new);
            Ok(Event::Prepared(sandbox, Span::from_duration(began.elapsed())))
        };
        let limit = Span::from_duration(self.options.timeout);
        timeout(limit.into(), prepare).await.map_err(|_| anyhow!("not ready within {limit}"))?
    }

    /// What all slots share. It is done once, by whichever comes first.
    async fn prepare_environment(&self) -> Result<()> {
        let Some(steward) = &self.containers else { return Ok(()) };
        steward.check().await?;
        steward.log_findings().await;
        let is_surplus = |slot| slot >= self.machine.slots && !self.inherited.contains(&slot);
        self.remove_sandboxes(is_surplus).await
    }

    pub(crate) async fn check_runtime(&self) -> Result<()> {
        if let Some(steward) = &self.containers {
            steward.check().await?;
        }
        Ok(())
    }

    async fn prepare_slot(&self, slot: u32) -> Result<Option<Sandbox>> {
        if let Some(command) = &self.options.setup {
            self.run_setup(command, slot).await?;
        }
        let Some(steward) = &self.containers else { return Ok(None) };
        self.remove_sandboxes(|other| other == slot).await?;
        steward.prepare(slot).await.map(Some)
    }

    pub(crate) async fn remove_sandboxes(&self, chosen: impl Fn(u32) -> bool) -> Result<()> {
        let Some(steward) = &self.containers else { return Ok(()) };
        steward.remove_sandboxes(chosen, self.options.concurrency as usize).await
    }

    async fn run_setup(&self, command: &str, slot: u32) -> Result<()> {
        let variables =
            [("ALLOT_SLOT", &*slot.to_string()), ("ALLOT_NODE", &self.machine.spec.name)];
        shell::run("--slot-setup", command, &variables).await
    }
}
