//! The process that looks after one slot's task, whether or not there is an agent.
//!
//! It starts in the folder of slots, with its listening socket and an agent about to connect.
//! It serves one agent at a time, and exits when it has neither an agent nor a task.

mod detach;
mod ledger;
pub(crate) mod message;
pub(crate) mod nursery;
mod range;
#[cfg(test)]
mod recorded;
mod running;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use allot_model::api::channel::Control;
use allot_model::protocol::{Ended, Exit, Interruption, Unreadable};
use allot_model::{AttemptId, Capabilities, Capability};
use anyhow::{Context, Result};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until, timeout};

use self::ledger::Ledger;
use self::message::{Channel, Command, Notice};
use self::range::Range;
use self::running::{Progress, Running};
use crate::complaint::complain;
use crate::deadline::{self, Window};
use crate::folder::{ledger_name, socket_name};
use crate::line::Line;
use crate::task::{self, Allocation, Launch};
use crate::waiting::or_never;

/// How long an end within a range may wait for others, so that they share messages and a commit.
const BATCH_TIME: Duration = Duration::from_millis(100);
const AGENT_WAIT: Duration = Duration::from_secs(10);
/// The grace of a task whose machine, or whose short-lived cluster, is going away.
pub(crate) const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// The whole life of the nursery for a folder of `slots`, and of each keeper that is forked from it.
/// Call it before any thread is started.
pub fn keep(slots: &Path) -> ExitCode {
    let serve = || {
        let Some((slot, listener)) = nursery::serve(slots)? else { return Ok(()) };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_io_events_per_tick(16)
            .build()?;
        let served = runtime.block_on(async { Keeper::open(slot, listener).await?.serve().await });
        served.with_context(|| format!("slot {slot}"))
    };
    serve().map_or_else(
        |error: anyhow::Error| {
            complain(format_args!("{error:#}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

struct Keeper {
    slot: u32,
    listener: UnixListener,
    ledger: Ledger,
    agent: Option<Channel>,
    agent_capabilities: Capabilities,
    /// When the ends that are queued for the agent must be sent.
    batch_due: Option<Instant>,
    running: Option<Running>,
}

impl Keeper {
    async fn open(slot: u32, listener: std::os::unix::net::UnixListener) -> Result<Self> {
        let ledger = Ledger::open(ledger_name(slot)).context("cannot open the slot's ledger")?;
        let running = ledger.running().cloned().map(Running::sweep);
        let listener = UnixListener::from_std(listener)?;
        let (agent, agent_capabilities, batch_due) = (None, Capabilities::NONE, None);
        let mut keeper =
            Self { slot, listener, ledger, agent, agent_capabilities, batch_due, running };
        // The agent that asked for this keeper may have died since.
        if let Ok(accepted) = timeout(AGENT_WAIT, keeper.listener.accept()).await {
            keeper.greet(Channel::new(accepted?.0)).await;
        }
        Ok(keeper)
    }

    async fn serve(mut self) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        while self.agent.is_some() || self.running.is_some() || !self.ledger.is_safe() {
            let has_agent = self.agent.is_some();
            tokio::select! {
                progress = or_never(self.running.as_mut().map(Running::watch)) => self.take(progress?).await,
                command = or_never(self.agent.as_mut().map(Channel::receive)) => match command {
                    Ok(Ok(command)) => self.obey(command).await,
                    Ok(Err(unreadable)) => self.refuse(unreadable).await,
                    Err(_) => self.lose_agent(),
                },
                () = or_never(self.batch_due.map(sleep_until)) => self.flush().await,
                // Only after the last agent's final word, so that the greeting tells all.
                accepted = self.listener.accept(), if !has_agent => {
                    self.greet(Channel::new(accepted?.0)).await;
                }
                _ = terminate.recv() => match &mut self.running {
                    Some(running) => running.stop(Interruption::Disconnected, SHUTDOWN_GRACE),
                    None => break,
                },
            }
        }
        if self.ledger.is_empty() {
            let _ = std::fs::remove_file(socket_name(self.slot));
        }
        Ok(())
    }

    async fn greet(&mut self, agent: Channel) {
        (self.agent, self.agent_capabilities) = (Some(agent), Capabilities::NONE);
        let greeting = Notice::Greeting {
            running: self.running.as_ref().map(Running::attempt),
            ended: self.ledger.ended().to_vec(),
            capabilities: Capabilities::BUILT_IN,
            grant: self.running.as_ref().map(Running::grant).unwrap_or_default(),
            has_followers: self
                .running
                .as_mut()
                .is_some_and(|running| running.range().has_followers()),
        };
        self.tell(greeting).await;
    }

    async fn tell(&mut self, notice: Notice) {
        self.tell_soon(&notice);
        self.flush().await;
    }

    /// An agent that has died shows when its channel is next read.
    fn tell_soon(&mut self, notice: &Notice) {
        if let Some(agent) = &mut self.agent {
            let _ = agent.queue(notice);
            self.batch_due.get_or_insert_with(|| Instant::now() + BATCH_TIME);
        }
    }

    async fn flush(&mut self) {
        self.batch_due = None;
        if let Some(agent) = &mut self.agent {
            let _ = agent.flush().await;
        }
    }

    fn lose_agent(&mut self) {
        self.agent = None;
        if let Some(running) = &mut self.running {
            running.lose_agent();
        }
    }

    async fn refuse(&mut self, command: Unreadable) {
        complain(&command);
        if let Some(attempt) = command.part("/Run/launch/start/attempt") {
            let fault = Exit::NodeFault(command.to_string());
            self.tell(Notice::Ended(task::ended(attempt, fault))).await;
        }
    }

    async fn obey(&mut self, command: Command) {
        match command {
            Command::Welcome { capabilities } => {
                self.agent_capabilities = capabilities;
                if let Some(running) = &mut self.running {
                    running.meet_agent();
                }
            }
            Command::Run { launch, .. } if self.running.is_some() => {
                let fault = Exit::NodeFault(format!("slot {} is still busy", self.slot));
                self.tell(Notice::Ended(task::ended(launch.start.attempt, fault))).await;
            }
            Command::Run { launch, lease } => self.start(*launch, lease).await,
            Command::Signal { attempt, signal, audience } => {
                if let Some(running) = self.running.as_ref().filter(|it| it.attempt() == attempt) {
                    running.signal(signal, audience);
                }
            }
            Command::Limit { attempt, time_limit } => {
                if let Some(running) = self.running.as_mut().filter(|it| it.attempt() == attempt) {
                    running.limit(time_limit);
                }
            }
            Command::Stop { attempt, why, grace, reason } => {
                if let Some(running) = self.running_for(attempt) {
                    running.explain_stop(reason);
                    running.stop(why, grace);
                    self.give_back().await;
                }
            }
            Command::Recall { attempt } => {
                if self.running_for(attempt).is_some() {
                    self.give_back().await;
                }
            }
            Command::Renew { lease } => {
                if let Some(running) = &mut self.running {
                    running.renew(lease);
                }
            }
            Command::Move { attempt, cpus } => {
                if let Some(running) = self.running_for(attempt) {
                    running.move_to(cpus);
                }
            }
            Command::Open { attempt, socket, purpose } => {
                let Ok(line) = Line::connect(socket).await else { return };
                match self.running.as_ref().filter(|running| running.attempt() == attempt) {
                    Some(running) => running.admit(purpose, line).await,
                    None => line.end_with(Control::Closed).await,
                }
            }
            Command::Remember { attempt, tally } => {
                if let Some(running) = self.running.as_mut().filter(|it| it.attempt() == attempt) {
                    running.remember(tally);
                }
            }
            Command::Forget { attempt } => self.ledger.forget(attempt),
        }
    }

    /// What runs now, if that is the attempt or follows it in its range.
    fn running_for(&mut self, attempt: AttemptId) -> Option<&mut Running> {
        let running = self.running.as_mut()?;
        running.range().has_begun(attempt).then_some(running)
    }

    async fn start(&mut self, launch: Launch, lease: Window) {
        let (attempt, now) = (launch.start.attempt, deadline::now());
        // The lease may have run out on the way, as when the machine was paused. The server may
        // then have given the node up, and run the task elsewhere.
        if lease.has_closed(now) {
            let late =
                Exit::Lost("the order to start it came after the node had lost the server".into());
            return self.end(task::ended(attempt, late)).await;
        }
        let (range, allocation) = (Range::new(&launch.start, now), Allocation::plan(launch));
        if let Err(error) = self.ledger.begin(allocation.trace().clone()) {
            let fault = Exit::NodeFault(format!("cannot write the slot's ledger: {error}"));
            return self.end(task::ended(attempt, fault)).await;
        }
        self.running = Some(Running::start(allocation, range, lease));
    }

    async fn take(&mut self, progress: Progress) {
        match progress {
            Progress::Condition(condition, tally) => {
                if let Some(attempt) = self.running.as_ref().map(Running::attempt)
                    && self.agent_capabilities.has(Capability::Conditions)
                {
                    self.tell(Notice::Condition { attempt, condition, tally }).await;
                }
            }
            Progress::Overdue => self.give_back().await,
            Progress::Ended(ended, Some(allocation)) => self.go_on(ended, allocation).await,
            Progress::Ended(ended, None) => self.end(ended).await,
        }
    }

    /// Starts the next task of the range, or else lets the allocation go.
    async fn go_on(&mut self, ended: Ended, allocation: Box<Allocation>) {
        let Some(mut running) = self.running.take() else { return };
        let ended = Ended { follower: running.take_follower(), ..ended };
        if let Some(successor) = ended.successor()
            && allocation.make_ready_after(&ended)
            && self.ledger.follow(&ended).is_ok()
        {
            self.tell_soon(&Notice::Ended(ended));
            self.running = Some(running.hand_over(successor, allocation));
        } else {
            allocation.release();
            self.end(Ended { follower: None, ..ended }).await;
        }
    }

    async fn give_back(&mut self) {
        let Some(running) = &mut self.running else { return };
        let attempt = running.attempt();
        if running.range().give_back() {
            self.tell(Notice::Returned(attempt)).await;
        }
    }

    async fn end(&mut self, ended: Ended) {
        self.running = None;
        self.ledger.end(ended.clone());
        self.tell(Notice::Ended(ended)).await;
    }
}
