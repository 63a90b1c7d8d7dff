//! The process that looks after one slot's task, whether or not there is an agent.
//!
//! It starts in the folder of slots, with its listening socket as stdin and the agent already in
//! line. It serves one agent at a time, and exits when it has neither an agent nor a task.

pub(crate) mod client;
pub(crate) mod deadline;
mod detach;
mod ledger;
pub(crate) mod message;
#[cfg(test)]
mod recorded;

use std::fmt::Display;
use std::future::pending;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use allot_model::protocol::{Ended, Exit, Interruption, Unreadable};
use allot_model::{AttemptId, Capabilities, Capability, OnDisconnect};
use anyhow::{Context, Result};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use self::deadline::{Deadlines, Demand, Window};
use self::ledger::Ledger;
use self::message::{Channel, Command, Notice};
use crate::folder::{ledger_name, socket_name};
use crate::grant::Grant;
use crate::task::{self, Condition, Launch, Orders, Trace};

/// The grace of a task whose machine, or whose short-lived cluster, is going away.
pub(crate) const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// The whole life of a keeper process. Call it before any thread is started.
pub fn keep(slot: u32) -> ExitCode {
    let serve = || {
        let listener = detach::detach().context("only an agent can start a keeper")?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async { Keeper::open(slot, listener).await?.serve().await })
    };
    serve().map_or_else(
        |error: anyhow::Error| {
            complain(format_args!("{error:#}"));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// The agent that started this keeper logs the line, if it is still there.
pub(crate) fn complain(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

struct Keeper {
    slot: u32,
    listener: UnixListener,
    ledger: Ledger,
    agent: Option<Channel>,
    agent_capabilities: Capabilities,
    running: Option<Running>,
}

struct Running {
    attempt: AttemptId,
    work: JoinHandle<Ended>,
    demand: watch::Sender<Demand>,
    grant: watch::Sender<Grant>,
    condition: watch::Receiver<Condition>,
    deadlines: Deadlines,
    needs_server: bool,
    needs_agent: bool,
}

impl Keeper {
    async fn open(slot: u32, listener: std::os::unix::net::UnixListener) -> Result<Self> {
        let ledger = Ledger::open(ledger_name(slot)).context("cannot open the slot's ledger")?;
        let running = ledger.running().cloned().map(|trace| {
            let (demand, _) = watch::channel(Demand::Run);
            Running::new(trace.attempt, demand, |condition| task::sweep(trace, condition))
        });
        let listener = UnixListener::from_std(listener)?;
        let (agent, agent_capabilities) = (None, Capabilities::NONE);
        let mut keeper = Self { slot, listener, ledger, agent, agent_capabilities, running };
        let (first, _) = keeper.listener.accept().await?;
        keeper.greet(Channel::new(first)).await;
        Ok(keeper)
    }

    async fn serve(mut self) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        while self.agent.is_some() || self.running.is_some() || !self.ledger.is_safe() {
            let has_agent = self.agent.is_some();
            tokio::select! {
                notice = or_never(self.running.as_mut().map(Running::watch)) => match notice? {
                    Notice::Ended(ended) => self.end(ended).await,
                    condition if self.agent_capabilities.has(Capability::Conditions) => {
                        self.tell(condition).await;
                    }
                    _ => {}
                },
                command = or_never(self.agent.as_mut().map(Channel::receive)) => match command {
                    Ok(Ok(command)) => self.obey(command).await,
                    Ok(Err(unreadable)) => self.refuse(unreadable).await,
                    Err(_) => self.lose_agent(),
                },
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
        let running = self.running.as_ref().map(|running| running.attempt);
        let (ended, capabilities) = (self.ledger.ended().to_vec(), Capabilities::BUILT_IN);
        let grant = self.running.as_ref().map(|running| running.grant.borrow().clone());
        let grant = grant.unwrap_or_default();
        self.tell(Notice::Greeting { running, ended, capabilities, grant }).await;
    }

    /// An agent that has died shows when its channel is next read.
    async fn tell(&mut self, notice: Notice) {
        if let Some(agent) = &mut self.agent {
            let _ = agent.send(&notice).await;
        }
    }

    fn lose_agent(&mut self) {
        self.agent = None;
        if let Some(running) = self.running.as_mut().filter(|running| running.needs_agent) {
            running.stop(Interruption::Disconnected, SHUTDOWN_GRACE);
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
        match (command, &mut self.running) {
            (Command::Welcome { capabilities }, running) => {
                self.agent_capabilities = capabilities;
                if let Some(running) = running {
                    running.condition.mark_changed();
                }
            }
            (Command::Run { launch, lease }, None) => self.start(*launch, lease).await,
            (Command::Run { launch, .. }, Some(_)) => {
                let fault = Exit::NodeFault(format!("slot {} is still busy", self.slot));
                self.tell(Notice::Ended(task::ended(launch.start.attempt, fault))).await;
            }
            (Command::Stop { attempt, why, grace }, Some(running))
                if running.attempt == attempt =>
            {
                running.stop(why, grace);
            }
            (Command::Renew { lease }, Some(running)) if running.needs_server => {
                running.deadlines.set(Interruption::Disconnected, lease, deadline::now());
            }
            (Command::Move { attempt, cpus }, Some(running)) if running.attempt == attempt => {
                running.grant.send_modify(|grant| grant.cpus = Some(cpus));
            }
            (Command::Stop { .. } | Command::Renew { .. } | Command::Move { .. }, _) => {}
            (Command::Forget { attempt }, _) => self.ledger.forget(attempt),
        }
    }

    async fn start(&mut self, launch: Launch, lease: Window) {
        let (start, now) = (&launch.start, deadline::now());
        let trace = Trace::plan(&launch);
        if let Err(error) = self.ledger.begin(trace.clone()) {
            let fault = Exit::NodeFault(format!("cannot write the slot's ledger: {error}"));
            return self.end(task::ended(start.attempt, fault)).await;
        }
        let mut deadlines = Deadlines::default();
        if let Some(limit) = start.time_limit {
            let window = Window::new(now + limit.into(), start.grace.into());
            deadlines.set(Interruption::TimedOut, window, now);
        }
        let needs_server = start.on_disconnect == OnDisconnect::Stop;
        if needs_server {
            deadlines.set(Interruption::Disconnected, lease, now);
        }
        let needs_agent = launch.settings.ephemeral;
        let (demand, demands) = watch::channel(deadlines.demand(now));
        let (attempt, (grant, grants)) = (start.attempt, watch::channel(launch.grant.clone()));
        let work = |condition| task::run(launch, trace, Orders { demands, grants }, condition);
        let running = Running::new(attempt, demand, work);
        self.running = Some(Running { grant, deadlines, needs_server, needs_agent, ..running });
    }

    async fn end(&mut self, ended: Ended) {
        self.running = None;
        self.ledger.end(ended.clone());
        self.tell(Notice::Ended(ended)).await;
    }
}

impl Running {
    fn new<Work: Future<Output = Ended> + Send + 'static>(
        attempt: AttemptId,
        demand: watch::Sender<Demand>,
        work: impl FnOnce(watch::Sender<Condition>) -> Work,
    ) -> Self {
        let (report, condition) = watch::channel(Condition::default());
        let (work, deadlines) = (tokio::spawn(work(report)), Deadlines::default());
        Self {
            attempt,
            work,
            demand,
            grant: watch::Sender::default(),
            condition,
            deadlines,
            needs_server: false,
            needs_agent: false,
        }
    }

    fn stop(&mut self, why: Interruption, grace: Duration) {
        let now = deadline::now();
        self.deadlines.set(why, Window::new(now, grace), now);
    }

    /// Passes on each deadline as it comes, until there is news of the attempt.
    async fn watch(&mut self) -> Result<Notice> {
        loop {
            let now = deadline::now();
            let due = self.deadlines.demand(now);
            self.demand.send_if_modified(|demand| std::mem::replace(demand, due) != due);
            let pause = self.deadlines.next(now).map(|next| tokio::time::sleep(next - now));
            tokio::select! {
                ended = &mut self.work => return Ok(Notice::Ended(ended?)),
                Ok(()) = self.condition.changed() => {
                    let condition = self.condition.borrow().clone();
                    return Ok(Notice::Condition { attempt: self.attempt, condition });
                }
                () = or_never(pause) => {}
            }
        }
    }
}

pub(crate) async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
