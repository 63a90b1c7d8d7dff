//! Follows a step's tasks on all its nodes, until the last has ended.

mod cutting;
mod endings;

use std::io;
use std::pin::pin;
use std::time::Duration;

use allot_model::api::StepOutcome;
use allot_model::{Signal, Span};
use futures_util::future::join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use self::cutting::{LONG_GRACE, SHORT_GRACE};
use self::endings::Endings;
use super::streams::Sinks;
use crate::fault::{Fault, Result};
use crate::link::Link;
use crate::node::messages::{Ending, Launch, Order, Pairs, Port, Report};
use crate::signals::Signals;
use crate::way::Way;

/// How long a daemon gets to hear that its last word has arrived.
const FAREWELL_TIME: Duration = Duration::from_secs(1);

/// When a step is ended early.
#[derive(Clone, Copy)]
pub(super) struct Strictness {
    pub(super) kills_on_bad_exit: bool,
    pub(super) after_first_end: Option<Duration>,
    pub(super) time_limit: Option<Span>,
    pub(super) quits_on_interrupt: bool,
}

pub(super) struct Following<'a> {
    nodes: Vec<Node<'a>>,
    sinks: Sinks,
    strictness: Strictness,
    progress: watch::Sender<Progress>,
}

struct Node<'a> {
    name: String,
    way: Way<'a>,
    link: Link,
    tasks: usize,
    reads_input: bool,
}

#[derive(Default)]
struct Progress {
    /// The worst ending of a task, among those that came before the step `is_decided`.
    ending: Option<Ending>,
    /// The step is being killed for an ending that is known, so later ones say nothing.
    is_decided: bool,
    /// The signal for which `srun` is ending the step.
    ended_by: Option<Ending>,
    is_terminating: bool,
    /// A node has said that it is stopping the whole job.
    is_job_stopping: bool,
    cpu_time: Span,
    peak_memory: u64,
    fault: Option<Fault>,
    /// By node: whether it is over, and whether it has yet to take the last of stdin.
    is_over: Vec<bool>,
    is_feeding: Vec<bool>,
    at_barrier: (usize, Pairs),
}

impl<'a> Following<'a> {
    pub(super) fn new(
        launches: Vec<(Way<'a>, Launch)>,
        sinks: Sinks,
        strictness: Strictness,
    ) -> Self {
        let node = |(way, launch): (Way<'a>, Launch)| {
            let (name, tasks, link) = (launch.node.clone(), launch.tasks.len(), Link::new());
            let reads_input = launch.tasks.iter().any(|task| task.input == Port::Srun);
            link.push(&Order::Launch(Box::new(launch)));
            Node { name, way, link, tasks, reads_input }
        };
        let (is_over, is_feeding) = (vec![false; launches.len()], vec![false; launches.len()]);
        let progress = watch::Sender::new(Progress { is_over, is_feeding, ..Progress::default() });
        Self { nodes: launches.into_iter().map(node).collect(), sinks, strictness, progress }
    }

    /// Gives how the tasks have fared, and any fault of `srun`'s own.
    pub(super) async fn run(
        self,
        input: Option<mpsc::Receiver<io::Result<Vec<u8>>>>,
        signals: &mut Signals,
    ) -> (StepOutcome, Result<u8>) {
        let beside = async {
            tokio::join!(self.feed(input), self.limit_time(), self.limit_stragglers());
            std::future::pending().await
        };
        tokio::select! {
            _ = join_all((0..self.nodes.len()).map(|place| self.attend(place))) => {}
            () = self.heed(signals) => {}
            () = beside => {}
        }
        let Progress { ending, ended_by, cpu_time, peak_memory, fault, .. } =
            self.progress.send_replace(Progress::default());
        let ending = ending.filter(|it| it.status() != 0).or(ended_by).unwrap_or(Ending::Code(0));
        let (exit_code, signal) = match ending {
            Ending::Code(0) if fault.is_some() => (1, 0),
            Ending::Code(code) => (code, 0),
            Ending::Signal(signal) => (0, signal),
        };
        (
            StepOutcome { exit_code, signal, cpu_time, peak_memory },
            fault.map_or(Ok(ending.status()), Err),
        )
    }

    async fn attend(&self, place: usize) {
        let node = &self.nodes[place];
        let mut connecting = pin!(async {
            let connected = node.way.connect(&node.link).await;
            node.link.close();
            connected
        });
        let (mut hearing, mut ended) = (pin!(self.hear(place)), None);
        let connected = tokio::select! {
            connected = &mut connecting => connected,
            heard = &mut hearing => {
                ended = Some(heard);
                timeout(FAREWELL_TIME, connecting).await.unwrap_or(Ok(()))
            }
        };
        let ended = match ended {
            Some(ended) => ended,
            None => hearing.await,
        };
        self.progress.send_modify(|progress| progress.is_over[place] = true);
        if ended < node.tasks {
            let cause = connected
                .err()
                .unwrap_or("its tasks are gone, and how they ended is unknown".into());
            self.fail(Fault::new(format_args!("{}: {cause}", node.name)));
        }
    }

    /// Gives how many of the node's tasks are known to have ended.
    async fn hear(&self, place: usize) -> usize {
        let (node, mut endings) = (&self.nodes[place], Endings::default());
        loop {
            let report = tokio::select! {
                report = node.link.next() => report,
                () = endings.tell_when_due(&node.name) => continue,
            };
            let Some(report) = report else { break };
            match report {
                Report::Output(stream, data) => {
                    if let Err(fault) = self.sinks.write(stream, &data).await {
                        self.fail(fault);
                    }
                }
                Report::Taken => self.progress.send_modify(|it| it.is_feeding[place] = false),
                Report::Ended { rank, ending } => {
                    endings.add(rank, ending, self.progress.borrow().fault.is_none());
                    self.note(ending);
                    if ending.status() != 0 && self.strictness.kills_on_bad_exit {
                        self.terminate(LONG_GRACE);
                    }
                }
                Report::Stopping => self.progress.send_modify(|it| it.is_job_stopping = true),
                Report::Barrier(pairs) => self.arrive_at_barrier(pairs),
                Report::Aborted(status) => {
                    self.note(Ending::Code(status.unwrap_or(0)));
                    self.give_up();
                }
                Report::Done { cpu_time, peak_memory } => {
                    self.progress.send_modify(|progress| {
                        let sum = progress.cpu_time.milliseconds() + cpu_time.milliseconds();
                        progress.cpu_time = Span::from_milliseconds(sum);
                        progress.peak_memory = progress.peak_memory.max(peak_memory);
                    });
                    break;
                }
            }
        }
        endings.tell(&node.name);
        endings.count()
    }

    fn note(&self, ending: Ending) {
        self.progress.send_modify(|progress| {
            let is_worse = progress.ending.is_none_or(|worst| ending.status() > worst.status());
            if is_worse && !progress.is_decided {
                progress.ending = Some(ending);
            }
        });
    }

    fn give_up(&self) {
        if !self.progress.borrow().is_decided {
            self.progress.send_modify(|progress| progress.is_decided = true);
            self.order(&Order::Signal(Signal::KILL));
        }
    }

    fn fail(&self, fault: Fault) {
        if self.progress.borrow().fault.is_none() {
            self.progress.send_modify(|progress| progress.fault = Some(fault));
            self.terminate(SHORT_GRACE);
        }
    }

    fn terminate(&self, grace: Span) {
        if !self.progress.borrow().is_terminating {
            self.progress.send_modify(|progress| progress.is_terminating = true);
            self.order(&Order::Terminate(grace));
        }
    }

    fn order(&self, order: &Order) {
        self.nodes.iter().for_each(|node| node.link.push(order));
    }

    fn arrive_at_barrier(&self, pairs: Pairs) {
        self.progress.send_modify(|Progress { at_barrier: (nodes, all), .. }| {
            all.extend(pairs);
            *nodes = (*nodes + 1) % self.nodes.len();
            if *nodes == 0 {
                self.order(&Order::Barrier(std::mem::take(all)));
            }
        });
    }

    /// It reads no faster than the slowest task.
    async fn feed(&self, input: Option<mpsc::Receiver<io::Result<Vec<u8>>>>) {
        let Some(mut chunks) = input else { return };
        while let Some(chunk) = chunks.recv().await {
            let chunk = match chunk {
                Ok(chunk) => Order::Input(chunk),
                // As under `nohup`, which leaves a stdin that cannot be read.
                Err(error) if error.raw_os_error() == Some(nix::libc::EBADF) => {
                    Order::Input(Vec::new())
                }
                Err(error) => return self.fail(Fault::of("cannot read stdin")(error)),
            };
            self.progress.send_modify(|progress| {
                for (place, node) in self.nodes.iter().enumerate() {
                    progress.is_feeding[place] = node.reads_input && !progress.is_over[place];
                    if progress.is_feeding[place] {
                        node.link.push(&chunk);
                    }
                }
            });
            self.until(|it| {
                it.is_feeding.iter().zip(&it.is_over).all(|(feeds, over)| !feeds || *over)
            })
            .await;
        }
    }

    async fn until(&self, holds: impl FnMut(&Progress) -> bool) {
        // Waiting fails only if the sender is gone, and `self` holds the sender.
        let _ = self.progress.subscribe().wait_for(holds).await;
    }
}
