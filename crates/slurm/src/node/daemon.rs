//! A step's daemon, which runs one node's tasks for `srun`.

use std::cell::Cell;
use std::io::stdin;
use std::os::fd::AsFd;

use allot_model::api::OutputStream;
use allot_model::{Signal, Span};
use futures_util::future::join_all;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::net::{UnixDatagram, UnixListener};
use tokio::sync::mpsc;

use super::door::{self, Sockets};
use super::messages::{Launch, Order, Report};
use super::pmi::Exchange;
use super::relay::{Relay, Wanted};
use super::tasks::{self, Family, Started, Terminal};
use crate::fault::{Fault, Result};
use crate::link::Link;

struct Daemon {
    link: Link,
    is_near: Cell<bool>,
    relay: Relay,
    to_relay: mpsc::UnboundedSender<Wanted>,
}

/// Its stdin is the socket that it listens at.
pub(super) async fn run(socket: &str) -> Result<u8> {
    door::outlast_signals();
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).map_err(Fault::new)?;
    let listener = std::os::unix::net::UnixListener::from(stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let (listener, sockets) = (UnixListener::from_std(listener)?, Sockets::open()?);
    let signals = UnixDatagram::bind(sockets.path(&signal_socket(socket)))?;

    let ((to_relay, wanted), (is_near, relay)) = (mpsc::unbounded_channel(), Default::default());
    let daemon = Daemon { link: Link::new(), is_near, relay, to_relay };
    tokio::select! {
        // A stop is noted before the ends that it causes.
        biased;
        _ = daemon.relay.run(wanted, &daemon.link) => {}
        () = daemon.work() => {}
        () = door::attend(&listener, &daemon.link, || daemon.is_near.get()) => {}
        () = pass_on(&signals) => {}
    }
    tasks::kill_all().await;
    for name in [socket, &signal_socket(socket)] {
        let _ = std::fs::remove_file(sockets.path(name));
    }
    Ok(0)
}

/// Has the daemon at `socket` signal its tasks. One that has ended has none.
pub(super) fn signal(socket: &str, signal: &str) -> Result<u8> {
    let (sender, sockets) = (std::os::unix::net::UnixDatagram::unbound()?, Sockets::open()?);
    let _ = sender.send_to(signal.as_bytes(), sockets.path(&signal_socket(socket)));
    Ok(0)
}

fn signal_socket(socket: &str) -> String {
    format!("{socket}.signals")
}

async fn pass_on(signals: &UnixDatagram) {
    let mut name = [0; 16];
    loop {
        let length = signals.recv(&mut name).await.unwrap_or(0);
        if let Ok(signal) = String::from_utf8_lossy(&name[..length]).parse() {
            tasks::signal_all(signal);
        }
    }
}

impl Daemon {
    async fn work(&self) {
        let Some(Order::Launch(launch)) = self.link.next().await else { return };
        self.is_near.set(launch.is_near);
        if let Err(error) = self.run_tasks(&launch).await {
            let complaint = format!("srun: error: {}: {error}\n", launch.node);
            self.link.push(&Report::Output(OutputStream::Stderr, complaint.into()));
        }
        self.link.push(&usage());
        // A job that is stopping must not keep its room for an `srun` that may be dead.
        let is_in_vain = async {
            self.relay.until_terminated().await;
            self.link.until_down().await;
        };
        // Orders that nobody reads would keep the link from seeing what comes after them.
        let discarding = async { while self.link.next::<Order>().await.is_some() {} };
        tokio::select! {
            () = self.link.until_confirmed() => {}
            () = discarding => {}
            () = is_in_vain => {}
        }
    }

    async fn run_tasks(&self, launch: &Launch) -> std::io::Result<()> {
        let Started { family, inputs, outputs, exchanges, terminal } =
            tasks::start(launch, &self.link)?;
        let exchange =
            launch.world.clone().map(|it| Exchange::new(&self.link, it, launch.tasks.len()));
        let pumping = join_all(outputs.into_iter().map(|output| output.pump(&self.link)));
        let serving = async {
            if let Some(exchange) = &exchange {
                join_all(exchanges.into_iter().map(|(rank, it)| exchange.serve(rank, it))).await;
            }
            std::future::pending().await
        };
        let (chunks, to_feed) = mpsc::unbounded_channel();
        tokio::select! {
            // A task's last request to its exchange is heard before its end is judged.
            biased;
            () = serving => {}
            _ = async { tokio::join!(pumping, self.supervise(family, exchange.as_ref())) } => {}
            () = self.obey(chunks, exchange.as_ref(), terminal.as_ref()) => {}
            () = self.feed(to_feed, inputs) => {}
        }
        Ok(())
    }

    /// What the tasks leave behind ends with the last of them.
    async fn supervise(&self, mut family: Family, exchange: Option<&Exchange<'_>>) {
        while let Some((rank, ending)) = family.next_end().await {
            self.link.push(&Report::Ended { rank, ending });
            if exchange.is_some_and(|exchange| exchange.is_missed(rank)) && ending.status() != 0 {
                self.link.push(&Report::Aborted(None));
            }
        }
        // The children of a shell that the job's stop has killed may be saving their work.
        if self.relay.has_just_had(Signal::TERM) {
            family.until_all_gone().await;
        }
        tasks::kill_all().await;
    }

    async fn obey(
        &self,
        chunks: mpsc::UnboundedSender<Vec<u8>>,
        exchange: Option<&Exchange<'_>>,
        terminal: Option<&Terminal>,
    ) {
        while let Some(order) = self.link.next().await {
            match (order, exchange, terminal) {
                (Order::Input(data), ..) => _ = chunks.send(data),
                (Order::Signal(signal), ..) => tasks::signal_all(signal),
                (Order::PassOn(signal), ..) => _ = self.to_relay.send(Wanted::Signal(signal)),
                (Order::Terminate(grace), ..) => _ = self.to_relay.send(Wanted::Termination(grace)),
                (Order::Barrier(pairs), Some(exchange), _) => exchange.pass_barrier(pairs),
                (Order::Resize(size), _, Some(terminal)) => terminal.resize(size),
                (Order::Launch(_) | Order::Barrier(_) | Order::Resize(_), ..) => {}
            }
        }
    }

    async fn feed(
        &self,
        mut chunks: mpsc::UnboundedReceiver<Vec<u8>>,
        mut inputs: Vec<pipe::Sender>,
    ) {
        while let Some(chunk) = chunks.recv().await {
            if chunk.is_empty() {
                inputs.clear();
            }
            // It fails for a task that has closed its stdin.
            join_all(inputs.iter_mut().map(|input| input.write_all(&chunk))).await;
            self.link.push(&Report::Taken);
        }
    }
}

fn usage() -> Report {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).ok();
    let time = usage.map_or(0, |it| (it.user_time() + it.system_time()).num_milliseconds());
    let peak_memory = usage.map_or(0, |it| it.max_rss() as u64 * 1024);
    Report::Done { cpu_time: Span::from_milliseconds(time as u64), peak_memory }
}
