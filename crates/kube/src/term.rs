//! One term as leader: the watches, the writes, and the thread that decides.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant, SystemTime};

use allot_api::Metrics;
use allot_model::Time;
use kube::Client;
use tokio::task::JoinSet;

use crate::backend::Backend;
use crate::object::{Change, Kind};
use crate::scheduler::{News, Scheduler, Settings};
use crate::watch::watch;
use crate::write::Outbox;

/// A pod that has ended takes no room, and to this watch it is gone.
const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
/// After so many messages the scheduler has its turn, however many more there are.
const MESSAGES_PER_STEP: usize = 10_000;

pub(crate) enum Message {
    News(News),
    Question(Box<dyn FnOnce(&mut Scheduler) + Send>),
}

/// Ends only if something has failed. Dropping it stops all writes.
pub(crate) async fn run(client: &Client, settings: &Settings, backend: &Backend) {
    let (inbox, messages) = channel();
    let mut term = Term { client, inbox: Arc::new(inbox), tasks: JoinSet::new() };
    term.watch("/api/v1/pods", Some(UNFINISHED), News::Pods);
    term.watch("/api/v1/nodes", None, News::Nodes);
    term.watch("/api/v1/namespaces", None, News::Namespaces);
    term.watch("/api/v1/persistentvolumeclaims", None, News::Claims);
    term.watch("/api/v1/persistentvolumes", None, News::Volumes);
    term.watch("/apis/storage.k8s.io/v1/storageclasses", None, News::StorageClasses);
    term.watch("/apis/storage.k8s.io/v1/csinodes", None, News::CsiNodes);
    term.watch("/apis/policy/v1/poddisruptionbudgets", None, News::Budgets);
    term.watch("/apis/scheduling.k8s.io/v1/priorityclasses", None, News::PriorityClasses);
    term.watch("/apis/scheduling.x-k8s.io/v1alpha1/podgroups", None, News::PodGroups);

    let (mut config, tell) = (backend.config.clone(), term.teller());
    term.tasks.spawn(async move {
        config.mark_changed();
        while config.changed().await.is_ok() {
            let latest = config.borrow_and_update().clone();
            if let Some(latest) = latest {
                tell(News::Config(latest));
            }
        }
    });
    let tell = term.teller();
    let (outbox, writing) =
        Outbox::new(client.clone(), settings.name.clone(), move |write, outcome| {
            tell(News::Written(Box::new(write), outcome));
        });
    term.tasks.spawn(writing);

    backend.metrics.forget_reservations();
    let (metrics, scheduler_inbox) = (backend.metrics.clone(), backend.scheduler_inbox.clone());
    let (scheduler, inbox) =
        (Scheduler::new(settings.clone(), metrics.clone()), Arc::downgrade(&term.inbox));
    let open = move || _ = scheduler_inbox.send_replace(inbox.clone());
    std::thread::spawn(move || decide(scheduler, &messages, &outbox, &metrics, open));
    term.tasks.join_next().await;
}

struct Term<'a> {
    client: &'a Client,
    /// The thread ends when this and the tasks are dropped.
    inbox: Arc<Sender<Message>>,
    tasks: JoinSet<()>,
}

impl Term<'_> {
    fn teller(&self) -> impl Fn(News) + Send + Sync + use<> {
        let inbox = Sender::clone(&self.inbox);
        move |news| _ = inbox.send(Message::News(news))
    }

    fn watch<K: Kind>(&mut self, path: &str, fields: Option<&str>, news: fn(Change<K>) -> News) {
        let (client, fields, tell) =
            (self.client.clone(), fields.map(str::to_owned), self.teller());
        self.tasks.spawn(watch(client, path.to_owned(), fields, move |change| tell(news(change))));
    }
}

/// Calls `open` once every list has come.
fn decide(
    mut scheduler: Scheduler,
    messages: &Receiver<Message>,
    outbox: &Outbox,
    metrics: &Metrics,
    open: impl FnOnce(),
) {
    let (epoch, begun) = (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), Instant::now());
    let now = || Time::from_milliseconds((epoch + begun.elapsed()).as_millis() as u64);
    let mut open = Some(open);
    loop {
        let idle = (scheduler.next_deadline().unwrap_or(Time::NEVER) - now()).milliseconds();
        let first = match messages.recv_timeout(Duration::from_millis(idle)) {
            Err(RecvTimeoutError::Disconnected) => return,
            message => message.ok(),
        };
        scheduler.set_time(now());
        let mut questions = Vec::new();
        for message in first.into_iter().chain(messages.try_iter()).take(MESSAGES_PER_STEP) {
            match message {
                Message::News(news) => scheduler.handle(news),
                Message::Question(question) => questions.push(question),
            }
        }
        let step_begun = Instant::now();
        for write in scheduler.step() {
            outbox.send(write);
        }
        metrics.round(step_begun.elapsed());
        for question in questions {
            question(&mut scheduler);
        }
        if let Some(open) = open.take_if(|_| scheduler.is_ready()) {
            tracing::info!("has read the cluster, and schedules");
            open();
        }
    }
}
