//! What Prometheus reads. A driver reports what happens, and the gauges come from its [`View`].

mod fairness;
mod gauges;
mod kube;
mod measures;
mod reservations;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use allot_model::api::{Error, ErrorCode};
use allot_model::{CPU, Event, EventKind, EvictionReason, GPU, Span};
use axum::Extension;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus::core::Collector;
use prometheus::{
    CounterVec, Histogram, HistogramOpts, HistogramVec, IntCounter, Opts, Registry, TEXT_FORMAT,
    TextEncoder,
};

pub use self::kube::KubeMetrics;
use self::reservations::Reservations;
use crate::readings::{Age, in_units};
use crate::{Context, Failure, Person, View};

/// So many queues get a label of their own. Later ones share a name that no queue can have.
const MAX_QUEUES: usize = 256;
const OTHER_QUEUES: &str = "(other)";

const BRIEF: &[f64] = &[0.0001, 0.0005, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0];
const LONG: &[f64] =
    &[0.01, 0.1, 1.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 43_200.0, 86_400.0];

const REASONS: [(EvictionReason, &str); 6] = [
    (EvictionReason::Guarantee, "guarantee"),
    (EvictionReason::FairShare, "fair_share"),
    (EvictionReason::Priority, "priority"),
    (EvictionReason::Reclaim, "reclaim"),
    (EvictionReason::Backfill, "backfill"),
    (EvictionReason::Window, "window"),
];

pub struct Metrics {
    registry: Registry,
    /// Those that have a label of their own.
    queues: Mutex<HashSet<Box<str>>>,
    waits: HistogramVec,
    ends: CounterVec,
    evictions: CounterVec,
    lost_work: CounterVec,
    trials: IntCounter,
    rounds: Histogram,
    held_by_changes: Histogram,
    held_by_reads: Histogram,
    cycles: Histogram,
    slot_starts: Histogram,
    commits: Histogram,
    set_aside: IntCounter,
    disagreements: IntCounter,
    reservations: Mutex<Reservations>,
    kube: OnceLock<KubeMetrics>,
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        let counter = |name, help, labels| {
            register(&registry, CounterVec::new(Opts::new(name, help), labels))
        };
        let count = |name: &str, help: &str| register(&registry, IntCounter::new(name, help));
        let options =
            |name, help, buckets: &[f64]| HistogramOpts::new(name, help).buckets(buckets.into());
        let histogram = |name, help, buckets| {
            register(&registry, Histogram::with_opts(options(name, help, buckets)))
        };
        let waits =
            options("allot_task_wait_seconds", "From submission to a task's first start.", LONG);
        let held = options(
            "allot_scheduler_held_seconds",
            "The scheduler's thread, held at a stretch.",
            BRIEF,
        );
        let held = register(&registry, HistogramVec::new(held, &["by"]));
        let metrics = Self {
            queues: Mutex::default(),
            waits: register(&registry, HistogramVec::new(waits, &["queue"])),
            ends: counter("allot_attempts_ended_total", "Attempts that have ended.", &["event"]),
            evictions: counter(
                "allot_evictions_total",
                "Tasks evicted, by the victim's queue.",
                &["queue", "reason"],
            ),
            lost_work: counter(
                "allot_evicted_work_seconds_total",
                "CPU and GPU seconds that evicted attempts had held.",
                &["queue", "resource"],
            ),
            trials: count("allot_trials_started_total", "Attempts that began in reserved room."),
            rounds: histogram("allot_scheduling_round_seconds", "One round of the engine.", BRIEF),
            held_by_changes: held.with_label_values(&["changes"]),
            held_by_reads: held.with_label_values(&["reads"]),
            cycles: histogram(
                "allot_scheduler_cycle_seconds",
                "Changes, reads and a round, while later changes wait.",
                BRIEF,
            ),
            slot_starts: histogram("allot_slot_start_seconds", "Bringing a slot up.", LONG),
            commits: histogram("allot_store_commit_seconds", "One commit to the store.", BRIEF),
            set_aside: count(
                "allot_records_set_aside_total",
                "Stored records that were of no use.",
            ),
            disagreements: count(
                "allot_disagreements_total",
                "Times that the server and its engine were found to disagree.",
            ),
            reservations: Mutex::new(Reservations::new(&registry)),
            kube: OnceLock::new(),
            registry: registry.clone(),
        };
        // A rate misses the first rise of a series that did not begin at zero.
        for event in ["finished", "failed", "timed_out", "lost", "evicted"] {
            metrics.ends.with_label_values(&[event]);
        }
        metrics
    }
}

impl Metrics {
    /// The engine has scheduled for this long.
    pub fn round(&self, took: Duration) {
        self.rounds.observe(took.as_secs_f64());
    }

    /// Changes or scheduling have held the scheduler's thread for this long without a break.
    pub fn held_by_changes(&self, took: Duration) {
        self.held_by_changes.observe(took.as_secs_f64());
    }

    pub fn held_by_reads(&self, took: Duration) {
        self.held_by_reads.observe(took.as_secs_f64());
    }

    /// The scheduler has taken no further changes for this long.
    pub fn cycled(&self, took: Duration) {
        self.cycles.observe(took.as_secs_f64());
    }

    /// Takes all the events of one batch of decisions.
    pub fn observe(&self, events: &[Event]) {
        for event in events {
            let name = match event.kind {
                EventKind::Finished { .. } => "finished",
                EventKind::Failed { .. } => "failed",
                EventKind::TimedOut { .. } => "timed_out",
                EventKind::Lost { .. } => "lost",
                EventKind::Evicted { .. } => "evicted",
                EventKind::Started { on_trial: true, .. } => {
                    self.trials.inc();
                    continue;
                }
                _ => continue,
            };
            self.ends.with_label_values(&[name]).inc();
        }
        self.reservations().observe(events);
    }

    /// A task has started for the first time.
    pub fn started(&self, queue: &str, waited: Span) {
        self.waits.with_label_values(&[self.label(queue)]).observe(seconds(waited));
    }

    /// A victim is gone. Its CPUs and GPUs are in thousandths.
    pub fn evicted(&self, queue: &str, reason: EvictionReason, cpu: u64, gpu: u64, ran: Span) {
        let queue = self.label(queue);
        for (_, name) in REASONS.iter().filter(|(each, _)| *each == reason) {
            self.evictions.with_label_values(&[queue, name]).inc();
        }
        for (resource, amount) in [(CPU, cpu), (GPU, gpu)] {
            let lost = in_units(resource, amount) * seconds(ran);
            self.lost_work.with_label_values(&[queue, resource]).inc_by(lost);
        }
    }

    pub fn slot_started(&self, took: Span) {
        self.slot_starts.observe(seconds(took));
    }

    pub fn committed(&self, took: Duration) {
        self.commits.observe(took.as_secs_f64());
    }

    pub fn set_aside(&self) {
        self.set_aside.inc();
    }

    pub fn disagreed(&self) {
        self.disagreements.inc();
    }

    /// Registers Kubernetes' metrics at the first call, so that other drivers do not show them.
    pub fn kube(&self) -> &KubeMetrics {
        self.kube.get_or_init(|| KubeMetrics::new(&self.registry))
    }

    /// The engine is gone, and its reservations with it.
    pub fn forget_reservations(&self) {
        self.reservations().forget();
    }

    fn reservations(&self) -> MutexGuard<'_, Reservations> {
        self.reservations.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn label<'a>(&self, queue: &'a str) -> &'a str {
        let mut queues = self.queues.lock().unwrap_or_else(PoisonError::into_inner);
        if queues.contains(queue) {
            return queue;
        } else if queues.len() == MAX_QUEUES {
            return OTHER_QUEUES;
        }
        queues.insert(queue.into());
        for (_, reason) in REASONS {
            self.evictions.with_label_values(&[queue, reason]);
        }
        for resource in [CPU, GPU] {
            self.lost_work.with_label_values(&[queue, resource]);
        }
        queue
    }
}

/// A server that does not lead has no gauges of the cluster to give, and still answers. Anybody
/// may scrape, so users' names are given only to a user who sees everything.
pub(crate) async fn expose<B: View>(
    State(backend): State<Arc<B>>,
    Extension(context): Extension<Arc<Context>>,
    bearer: Result<Person, Failure>,
) -> Result<impl IntoResponse, Failure> {
    let queues = context.readings.queues(&*backend, Age::Recent).await.ok();
    let nodes = context.readings.nodes(&*backend, Age::Recent).await.ok();
    let cluster = queues.as_deref().zip(nodes.as_deref()).filter(|_| backend.health().is_ok());
    context.metrics.reservations().set_gauges(backend.now());
    let mut families = gauges::of(cluster).gather();
    if let Some((queues, _)) = cluster {
        let users = match bearer {
            Ok(person) if !person.sight.is_limited() => {
                context.readings.users(&*backend, Age::Recent).await.unwrap_or_default()
            }
            _ => Arc::default(),
        };
        families.extend(fairness::of(queues, &users).gather());
        let readings = context.readings.measures(&*backend, Age::Recent).await.unwrap_or_default();
        families.extend(measures::of(queues, &readings).gather());
    }
    families.extend(context.metrics.registry.gather());
    let text = TextEncoder.encode_to_string(&families);
    let text = text.map_err(|error| Error::new(ErrorCode::Unavailable, error.to_string()))?;
    Ok(([(CONTENT_TYPE, format!("{TEXT_FORMAT}; charset=utf-8"))], text))
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<M>) -> M {
    let registered =
        made.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric));
    registered.expect("each metric has a valid name of its own")
}

fn seconds(span: Span) -> f64 {
    Duration::from(span).as_secs_f64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_past_the_limit_share_a_label() {
        let metrics = Metrics::default();
        for queue in (0..2 * MAX_QUEUES).chain([0]) {
            metrics.started(&queue.to_string(), Span::ZERO);
        }
        let count = |queue| metrics.waits.with_label_values(&[queue]).get_sample_count();
        assert_eq!((count("0"), count(OTHER_QUEUES)), (2, MAX_QUEUES as u64));
        assert_eq!(metrics.waits.collect()[0].get_metric().len(), MAX_QUEUES + 1);
    }
}
