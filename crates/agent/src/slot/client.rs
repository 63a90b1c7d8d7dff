//! The agent's side of one keeper. It starts the keeper when there is need, lets it go when the
//! slot falls idle, and replaces it if it dies.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use allot_model::api::channel::Control;
use allot_model::protocol::Exit;
use allot_model::{AttemptId, Capabilities, Capability};
use anyhow::{Context, Result, bail, ensure};
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;
use tracing::warn;

use super::{Event, Events};
use crate::keeper::message::{Channel, Command, Notice};
use crate::keeper::nursery::Nursery;
use crate::line::Line;
use crate::machine::Machine;
use crate::task;
use crate::waiting::Pauses;

/// Long enough to serve a stream of short tasks. After it an idle slot costs no process.
const IDLE_TIME: Duration = Duration::from_secs(3);

pub(crate) struct Client {
    slot: u32,
    machine: Arc<Machine>,
    nursery: Arc<Nursery>,
    events: Events,
    /// Commands that no keeper has taken yet.
    unsent: VecDeque<Command>,
    running: Option<AttemptId>,
    /// Those of the keeper that answered last.
    capabilities: Capabilities,
    pauses: Pauses,
}

impl Client {
    pub(crate) fn new(
        slot: u32,
        machine: Arc<Machine>,
        nursery: Arc<Nursery>,
        events: Events,
    ) -> Self {
        let (unsent, pauses) = (VecDeque::new(), Pauses::repairing());
        let (running, capabilities) = (None, Capabilities::NONE);
        Self { slot, machine, nursery, events, unsent, running, capabilities, pauses }
    }

    /// With `in_use`, it first asks what an earlier agent left in the slot.
    pub(crate) async fn serve(mut self, mut commands: UnboundedReceiver<Command>, in_use: bool) {
        let mut must_reach = in_use;
        loop {
            if !must_reach {
                let Some(command) = commands.recv().await else { return };
                self.unsent.push_back(command);
            }
            must_reach = match self.reach().await {
                Ok(keeper) => self.converse(keeper, &mut commands).await.is_err(),
                Err(error) => {
                    self.give_up_start(&format!("{error:#}"));
                    true
                }
            };
            if must_reach {
                self.pauses.wait().await;
            }
        }
    }

    async fn reach(&mut self) -> Result<Channel> {
        let socket = self.machine.folder.socket(self.slot);
        if let Ok(stream) = UnixStream::connect(&socket).await {
            // A keeper that is on its way out hangs up instead.
            if let Ok(keeper) = self.hear_greeting(stream).await {
                return Ok(keeper);
            }
        }
        self.nursery.start_keeper(self.slot).await.context("cannot start a keeper")?;
        let stream =
            UnixStream::connect(&socket).await.context("the slot's keeper did not start")?;
        self.hear_greeting(stream).await.context("the slot's keeper did not start")
    }

    async fn hear_greeting(&mut self, stream: UnixStream) -> Result<Channel> {
        let mut keeper = Channel::new(stream);
        let Notice::Greeting { running, mut ended, capabilities, grant, has_followers } =
            keeper.receive().await??
        else {
            bail!("it sent no greeting");
        };
        self.capabilities = capabilities;
        if capabilities != Capabilities::NONE {
            keeper.send(&Command::Welcome { capabilities: Capabilities::BUILT_IN }).await?;
        }
        if let Some(sent) = self.running.filter(|sent| running != Some(*sent))
            && !ended.iter().any(|ended| ended.attempt == sent)
        {
            ended.push(task::ended(sent, Exit::Lost("its keeper died before starting it".into())));
        }
        self.running = running;
        for end in ended {
            self.emit(Event::Ended(end));
        }
        self.emit(Event::Reached { running, grant, has_followers });
        Ok(keeper)
    }

    /// Returns when the slot is idle, or with an error when another keeper is needed.
    async fn converse(
        &mut self,
        mut keeper: Channel,
        commands: &mut UnboundedReceiver<Command>,
    ) -> Result<()> {
        loop {
            while let Some(command) = self.unsent.front() {
                // An old keeper gets no new attempt. It has no task, so hanging up makes it exit.
                let is_able = self.capabilities.covers(Capabilities::BUILT_IN);
                ensure!(is_able || !matches!(command, Command::Run { .. }), "it is out of date");
                if let Command::Open { socket, .. } = command
                    && !self.capabilities.has(Capability::Channels)
                {
                    let cause = "the task began before its node was upgraded, so it has no way in";
                    if let Ok(line) = Line::connect(self.machine.folder.beside_slots(socket)).await
                    {
                        line.end_with(Control::failed(cause)).await;
                    }
                    self.unsent.pop_front();
                    continue;
                }
                if matches!(command, Command::Signal { .. } | Command::Limit { .. })
                    && !self.capabilities.has(Capability::Control)
                {
                    warn!(
                        slot = self.slot,
                        "an order is skipped: its task began before the upgrade"
                    );
                    self.unsent.pop_front();
                    continue;
                }
                keeper.queue(command)?;
                // A range's ends are forgotten together, and losing that costs nothing.
                if self.unsent.len() == 1 || !matches!(command, Command::Forget { .. }) {
                    keeper.flush().await?;
                }
                if let Some(Command::Run { launch, .. }) = self.unsent.pop_front() {
                    self.running = Some(launch.start.attempt);
                }
            }
            tokio::select! {
                notice = keeper.receive() => match notice.inspect_err(|_| warn!(slot = self.slot, "a keeper has died"))? {
                    Ok(notice) => self.take(notice),
                    Err(error) => warn!(slot = self.slot, %error, "a keeper's notice is skipped"),
                },
                Some(command) = commands.recv() => {
                    self.unsent.push_back(command);
                    self.unsent.extend(std::iter::from_fn(|| commands.try_recv().ok()));
                }
                () = sleep(IDLE_TIME), if self.running.is_none() => return Ok(()),
            }
        }
    }

    fn take(&mut self, notice: Notice) {
        match notice {
            Notice::Ended(ended) => {
                if self.running == Some(ended.attempt) {
                    self.running = ended.successor();
                }
                self.pauses = Pauses::repairing();
                self.emit(Event::Ended(ended));
            }
            Notice::Condition { attempt, condition, tally } => {
                self.emit(Event::Condition(attempt, condition, tally))
            }
            Notice::Returned(attempt) => self.emit(Event::Returned(attempt)),
            Notice::Greeting { .. } => {}
        }
    }

    /// An attempt that did reach a keeper stays charged until another has swept up after it.
    fn give_up_start(&mut self, cause: &str) {
        self.emit(Event::Unreachable(cause.to_owned()));
        for command in std::mem::take(&mut self.unsent) {
            match command {
                Command::Run { launch, .. } => {
                    let fault = Exit::NodeFault(cause.to_owned());
                    self.emit(Event::Ended(task::ended(launch.start.attempt, fault)));
                }
                other => self.unsent.push_back(other),
            }
        }
    }

    fn emit(&self, event: Event) {
        self.events.emit(self.slot, event);
    }
}
