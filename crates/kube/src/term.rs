//! One term as leader: the watches, the writes, and the thread that decides.

mod archive;

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant, SystemTime};

use allot_api::Metrics;
use allot_model::Time;
use kube::Client;
use tokio::task::JoinSet;

use self::archive::Archive;
use crate::Error;
use crate::backend::Backend;
use crate::config::{Current, Windows};
use crate::lease::{Freshness, Tenure};
use crate::object::{Change, Kind};
use crate::past::Past;
use crate::scheduler::{Message, News, Scheduler, Settings};
use crate::watch::watch;
use crate::write::{Outbox, Target};

/// After so many messages the scheduler has its turn, however many more there are.
const MESSAGES_PER_STEP: usize = 10_000;

/// What each term begins with.
pub(crate) struct Replica {
    pub(crate) client: Client,
    pub(crate) settings: Settings,
    pub(crate) backend: Arc<Backend>,
    pub(crate) windows: Current<Windows>,
    pub(crate) freshness: Freshness,
}

/// Ends at `stop`, or if something has failed. Dropping it stops all writes.
pub(crate) async fn run(
    replica: &Replica,
    tenure: Tenure,
    mut stop: impl Future<Output = ()> + Unpin,
) -> Result<(), Error> {
    let mut archive =
        Archive::new(&replica.client, &replica.backend, &replica.settings.name, tenure);
    let mut past = tokio::select! {
        past = archive.recall() => past,
        () = &mut stop => return Ok(()),
    };
    loop {
        let mut term = begin(replica, past);
        past = tokio::select! {
            past = archive.keep() => past,
            _ = term.tasks.join_next() => return Err(Error::Failed),
            () = &mut stop => {
                archive.close().await;
                return Ok(());
            }
        };
        tracing::info!("has found the past, and begins again with it");
    }
}

fn begin(
    Replica { client, settings, backend, windows, freshness }: &Replica,
    past: Past,
) -> Term<'_> {
    let (inbox, messages) = channel();
    let mut term = Term { client, inbox: Arc::new(inbox), tasks: JoinSet::new() };
    // Finished pods too: a watch that left them out would show each as it was before it finished.
    term.watch("/api/v1/pods", News::Pods);
    term.watch("/api/v1/nodes", News::Nodes);
    term.watch("/api/v1/namespaces", News::Namespaces);
    term.watch("/api/v1/persistentvolumeclaims", News::Claims);
    term.watch("/api/v1/persistentvolumes", News::Volumes);
    term.watch("/apis/storage.k8s.io/v1/storageclasses", News::StorageClasses);
    term.watch("/apis/storage.k8s.io/v1/csinodes", News::CsiNodes);
    term.watch("/apis/policy/v1/poddisruptionbudgets", News::Budgets);
    term.watch("/apis/scheduling.k8s.io/v1/priorityclasses", News::PriorityClasses);
    term.watch("/apis/scheduling.x-k8s.io/v1alpha1/podgroups", News::PodGroups);
    term.watch("/apis/scheduling.sigs.k8s.io/v1alpha1/podgroups", News::OlderPodGroups);
    term.watch("/apis/scheduling.volcano.sh/v1beta1/podgroups", News::VolcanoGroups);
    term.watch("/apis/leaderworkerset.x-k8s.io/v1/leaderworkersets", News::LeaderWorkerSets);
    term.watch("/apis/batch/v1/jobs", News::BatchJobs);
    term.watch("/apis/resource.k8s.io/v1/resourceslices", News::Slices);
    term.watch("/apis/resource.k8s.io/v1/deviceclasses", News::DeviceClasses);
    term.watch("/apis/resource.k8s.io/v1/resourceclaims", News::DeviceClaims);
    term.tasks.spawn(relay(backend.config.clone(), windows.clone(), term.teller()));

    let (tell, tell_of_errand) = (term.teller(), term.teller());
    let (outbox, writing) = Outbox::new(
        client.clone(),
        settings.name.clone(),
        freshness.clone(),
        backend.metrics.clone(),
        move |write, outcome| {
            tell(News::Written(Box::new(write), outcome));
        },
        move |subject, outcome| tell_of_errand(News::Ran(subject, outcome)),
    );
    term.tasks.spawn(writing);
    let (windows, lease) = (windows.clone(), Target::named(client, &settings.name));
    // Windows from a file have no object of their own.
    let subject = move || match windows.borrow().as_ref().and_then(|it| it.source.clone()) {
        Some(map) => ("ConfigMap", map),
        None => ("Lease", lease.clone()),
    };

    backend.metrics.forget_reservations();
    let (metrics, scheduler_inbox) = (backend.metrics.clone(), backend.scheduler_inbox.clone());
    let (scheduler, inbox) =
        (Scheduler::new(settings.clone(), metrics.clone(), past), Arc::downgrade(&term.inbox));
    let open = move || _ = scheduler_inbox.send_replace(inbox.clone());
    std::thread::spawn(move || decide(scheduler, &messages, &outbox, &metrics, subject, open));
    term
}

/// Windows are told before the configuration that came with them, with which scheduling begins.
async fn relay(mut config: Current, mut windows: Current<Windows>, tell: impl Fn(News)) {
    config.mark_changed();
    loop {
        let (changed, is_config) = tokio::select! {
            changed = config.changed() => (changed, true),
            changed = windows.changed() => (changed, false),
        };
        if changed.is_err() {
            return;
        }
        let latest = if is_config { config.borrow_and_update().clone() } else { None };
        tell(News::Windows(windows.borrow_and_update().as_ref().map(|it| it.list.clone())));
        if let Some(latest) = latest {
            tell(News::Config(latest));
        }
    }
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

    fn watch<K: Kind>(&mut self, path: &str, news: fn(Change<K>) -> News) {
        let (client, tell) = (self.client.clone(), self.teller());
        self.tasks.spawn(watch(client, path.to_owned(), None, move |change| tell(news(change))));
    }
}

/// Calls `open` once every list has come. `subject` is the object that a window's Event is about.
fn decide(
    mut scheduler: Scheduler,
    messages: &Receiver<Message>,
    outbox: &Outbox,
    metrics: &Metrics,
    subject: impl Fn() -> (&'static str, Target),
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
        for errand in scheduler.take_errands() {
            outbox.run(errand);
        }
        for notice in scheduler.take_notices() {
            let (kind, about) = subject();
            outbox.announce(kind, about, notice);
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
