//! Follows a step's tasks on all its nodes, until the last has ended.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::time::Duration;

use allot_client::terminal;
use allot_model::api::StepOutcome;
use allot_model::{Signal, Span, TaskSet};
use futures_util::future::join_all;
use nix::sys::signal::Signal as Caught;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::signals::Signals;
use super::streams::Sinks;
use crate::fault::{Fault, Result};
use crate::link::{Link, Way};
use crate::node::messages::{Ending, Launch, Order, Pairs, Port, Report};
use crate::say;

/// How long a daemon gets to hear that its last word has arrived.
const FAREWELL_TIME: Duration = Duration::from_secs(1);
/// A second Ctrl-C within this time goes to the tasks.
const INSISTING_TIME: Duration = Duration::from_secs(1);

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
    /// The worst, of those that count.
    ending: Option<Ending>,
    /// The step is being killed for an ending that is known, so later ones say nothing.
    is_decided: bool,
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
            tokio::join!(
                self.feed(input),
                self.heed(signals),
                self.limit_time(),
                self.limit_stragglers()
            )
        };
        tokio::select! {
            _ = join_all((0..self.nodes.len()).map(|place| self.attend(place))) => {}
            _ = beside => {}
        }
        let Progress { ending, cpu_time, peak_memory, fault, .. } =
            self.progress.send_replace(Progress::default());
        let ending = ending.unwrap_or(Ending::Code(0));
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
        let (mut hearing, mut endings) = (pin!(self.hear(place)), None);
        let connected = tokio::select! {
            connected = &mut connecting => connected,
            heard = &mut hearing => {
                endings = Some(heard);
                timeout(FAREWELL_TIME, connecting).await.unwrap_or(Ok(()))
            }
        };
        let endings = match endings {
            Some(endings) => endings,
            None => hearing.await,
        };
        self.progress.send_modify(|progress| progress.is_over[place] = true);
        if self.progress.borrow().fault.is_none() {
            tell_of(&node.name, &endings);
        }
        if endings.values().map(TaskSet::len).sum::<u32>() < node.tasks as u32 {
            let cause = connected
                .err()
                .unwrap_or("its tasks are gone, and how they ended is unknown".into());
            self.fail(Fault::new(format_args!("{}: {cause}", node.name)));
        }
    }

    /// Gives the node's ranks by how they have ended.
    async fn hear(&self, place: usize) -> BTreeMap<Ending, TaskSet> {
        let mut endings: BTreeMap<_, TaskSet> = BTreeMap::new();
        while let Some(report) = self.nodes[place].link.next().await {
            match report {
                Report::Output(stream, data) => {
                    if let Err(fault) = self.sinks.write(stream, &data).await {
                        self.fail(fault);
                    }
                }
                Report::Taken => self.progress.send_modify(|it| it.is_feeding[place] = false),
                Report::Ended { rank, ending } => {
                    let ranks = endings.entry(ending).or_default();
                    *ranks = ranks.union(&TaskSet::from(rank..rank + 1));
                    self.note(ending);
                    if ending.status() != 0 && self.strictness.kills_on_bad_exit {
                        self.give_up();
                    }
                }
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
        endings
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
            self.order(&Order::Terminate);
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

    /// It never returns.
    async fn heed(&self, signals: &mut Signals) {
        let mut last_interrupt: Option<Instant> = None;
        loop {
            match signals.next().await {
                Caught::SIGWINCH => {
                    if let Some(size) = terminal::size() {
                        self.order(&Order::Resize(size));
                    }
                }
                Caught::SIGINT => {
                    let last = last_interrupt.replace(Instant::now());
                    let insists = last.is_some_and(|last| last.elapsed() < INSISTING_TIME);
                    if insists || self.strictness.quits_on_interrupt {
                        self.order(&Order::Signal(Signal::INT));
                    } else {
                        say::note("interrupt (one more within 1 sec to abort)");
                    }
                    if insists {
                        self.order(&Order::Terminate);
                    }
                }
                Caught::SIGTERM | Caught::SIGHUP | Caught::SIGQUIT => self.order(&Order::Terminate),
                other => {
                    if let Ok(signal) = other.as_str().parse() {
                        self.order(&Order::Signal(signal));
                    }
                }
            }
        }
    }

    async fn limit_time(&self) {
        let Some(limit) = self.strictness.time_limit else { return };
        sleep(limit.into()).await;
        say::error(format_args!("the step is stopped, at its time limit of {limit}"));
        self.order(&Order::Terminate);
    }

    async fn limit_stragglers(&self) {
        let Some(patience) = self.strictness.after_first_end else { return };
        self.until(|progress| progress.ending.is_some()).await;
        sleep(patience).await;
        say::error(format_args!("First task exited {}s ago", patience.as_secs()));
        self.order(&Order::Signal(Signal::KILL));
    }

    async fn until(&self, holds: impl FnMut(&Progress) -> bool) {
        // It fails only without a sender, and this has one.
        let _ = self.progress.subscribe().wait_for(holds).await;
    }
}

fn tell_of(node: &str, endings: &BTreeMap<Ending, TaskSet>) {
    for (ending, ranks) in endings {
        let how = match *ending {
            Ending::Code(0) => continue,
            Ending::Code(code) => format!("Exited with exit code {code}"),
            Ending::Signal(number) => match Caught::try_from(i32::from(number)) {
                Ok(Caught::SIGKILL) => "Killed".to_owned(),
                Ok(Caught::SIGTERM) => "Terminated".to_owned(),
                Ok(Caught::SIGSEGV) => "Segmentation fault".to_owned(),
                Ok(signal) => format!("Ended by {signal}"),
                Err(_) => format!("Ended by signal {number}"),
            },
        };
        let noun = if ranks.len() == 1 { "task" } else { "tasks" };
        say::error(format_args!("{node}: {noun} {ranks}: {how}"));
    }
}
