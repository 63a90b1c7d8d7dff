//! Use and backlog over the last day.

mod lines;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use allot_model::api::{Error, History, HistoryFilter};
use allot_model::{CPU, GPU, MEMORY, QueueStatus, Sample, SampleRow, Span};
use axum::extract::State;
use axum::{Extension, Json};

use crate::readings::{Age, in_units, is_active, shallowest};
use crate::request::Query;
use crate::{Context, Failure, Person, View};

const INTERVAL: Duration = Duration::from_secs(5);
/// The pause after a slow sample is this many times as long as the sample took.
const REST: u32 = 20;
/// Between the samples that last for a day.
const LASTING_INTERVAL: Span = Span::from_seconds(120);
const MAX_ROWS: usize = 512;

/// A leader's samples. It collects those that earlier leaders stored, oldest first.
#[derive(Default)]
pub struct Samples(Mutex<Kept>);

/// Each list ascends in time.
#[derive(Default)]
struct Kept {
    lasting: VecDeque<Arc<Sample>>,
    recent: VecDeque<Arc<Sample>>,
}

/// Samples for as long as the routes exist.
pub(crate) async fn record<B: View>(backend: Weak<B>, context: Weak<Context>) {
    while let Some((backend, context)) = backend.upgrade().zip(context.upgrade()) {
        let began = Instant::now();
        let taken = take_sample(&*backend, &context).await;
        let pause = (began.elapsed() * REST).clamp(INTERVAL, LASTING_INTERVAL.into());
        if let Ok(sample) = taken.map(Arc::new)
            && let Ok(samples) = backend.samples().await
        {
            let is_lasting = samples.add(sample.clone());
            if let Err(error) = backend.keep_sample(&sample, is_lasting).await {
                tracing::debug!(%error, "a sample of the overview's history is not stored");
            }
        }
        drop((backend, context));
        tokio::time::sleep(pause).await;
    }
}

pub(crate) async fn get_history<B: View>(
    State(backend): State<Arc<B>>,
    Extension(context): Extension<Arc<Context>>,
    _: Person,
    Query(filter): Query<HistoryFilter>,
) -> Result<Json<History>, Failure> {
    let latest = take_sample(&*backend, &context).await?;
    Ok(Json(backend.samples().await?.history(latest, &filter)))
}

async fn take_sample(backend: &impl View, context: &Context) -> Result<Sample, Error> {
    let row = |queue: &QueueStatus| {
        let used = |resource| in_units(resource, queue.used.get(resource).unwrap_or(0)) as f32;
        let figures = [used(CPU), used(GPU), used(MEMORY), queue.waiting_tasks as f32];
        SampleRow { queue: queue.name.clone(), partition: queue.partition.clone(), figures }
    };
    let queues = context.readings.queues(backend, Age::Recent).await?;
    let active = shallowest(queues.iter().filter(|queue| is_active(queue)), MAX_ROWS);
    Ok(Sample { time: backend.now(), rows: active.into_iter().map(row).collect() })
}

impl Samples {
    /// For a driver with little room: the lasting samples and the latest, with at most so many
    /// rows in all.
    pub fn abridged(&self, most_rows: usize) -> Vec<Sample> {
        let Kept { lasting, recent } = &*self.kept();
        let latest = recent.back().filter(|latest| lasting.back() != Some(latest));
        let rows = most_rows / (lasting.len() + 1);
        let abridge = |sample: &Arc<Sample>| Sample {
            time: sample.time,
            rows: sample.rows.iter().take(rows).cloned().collect(),
        };
        lasting.iter().chain(latest).map(abridge).collect()
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether it is one of those that last for a day.
    fn add(&self, sample: Arc<Sample>) -> bool {
        let (Kept { lasting, recent }, now) = (&mut *self.kept(), sample.time);
        // A kept sample that is later than this one is from a time when the date was wrong.
        lasting.retain(|old| old.time < now && now - old.time <= Sample::SOME_KEPT_FOR);
        recent.retain(|old| old.time < now && now - old.time <= Sample::ALL_KEPT_FOR);
        let is_lasting = lasting.back().is_none_or(|last| now - last.time >= LASTING_INTERVAL);
        if is_lasting {
            lasting.push_back(sample.clone());
        }
        recent.push_back(sample);
        is_lasting
    }

    fn history(&self, latest: Sample, filter: &HistoryFilter) -> History {
        let (span, now) = (filter.span.unwrap_or(Sample::ALL_KEPT_FOR), latest.time);
        let is_wanted = |sample: &&Arc<Sample>| sample.time < now && now - sample.time <= span;
        let mut samples: Vec<_> = {
            let Kept { lasting, recent } = &*self.kept();
            // Until the lasting samples reach further back, the recent ones show more.
            let is_old = |sample: &Arc<Sample>| now - sample.time > Sample::ALL_KEPT_FOR;
            let is_long = span > Sample::ALL_KEPT_FOR && lasting.front().is_some_and(is_old);
            (if is_long { lasting } else { recent }).iter().filter(is_wanted).cloned().collect()
        };
        samples.push(Arc::new(latest));
        lines::draw(&samples, filter)
    }
}

impl FromIterator<Sample> for Samples {
    fn from_iter<I: IntoIterator<Item = Sample>>(stored: I) -> Self {
        let samples = Self::default();
        for sample in stored {
            samples.add(Arc::new(sample));
        }
        samples
    }
}

#[cfg(test)]
mod tests {
    use allot_model::Time;
    use allot_model::api::QueueHistory;

    use super::lines::NAMED_QUEUES;
    use super::*;

    fn sample(seconds: u64, cpus: &[(&str, &str, f32)]) -> Sample {
        let row = |&(queue, partition, cpu): &(&str, &str, f32)| SampleRow {
            queue: queue.into(),
            partition: partition.into(),
            figures: [cpu, 0.0, 0.0, 0.0],
        };
        Sample {
            time: Time::ZERO + Span::from_seconds(seconds),
            rows: cpus.iter().map(row).collect(),
        }
    }

    fn cpus(history: History) -> Vec<(String, Vec<f32>)> {
        let line =
            |line: QueueHistory| (line.name.as_deref().unwrap_or("rest").to_owned(), line.cpu);
        history.queues.into_iter().map(line).collect()
    }

    #[test]
    fn it_gives_one_level_of_the_tree_in_one_partition_or_all() {
        let samples = Samples::default();
        let rows = [("a", "default", 1.0), ("a", "gpu", 2.0), ("a.x", "gpu", 2.0)];
        samples.add(sample(0, &rows).into());
        let ask = |filter| cpus(samples.history(sample(5, &[("b", "default", 4.0)]), &filter));
        let (all, own) = (HistoryFilter::default, |text: &str| Some(text.to_owned()));
        assert_eq!(ask(all()), [("a".into(), vec![3.0, 0.0]), ("b".into(), vec![0.0, 4.0])]);
        assert_eq!(
            ask(HistoryFilter { partition: own("gpu"), ..all() }),
            [("a".into(), vec![2.0, 0.0])]
        );
        assert_eq!(
            ask(HistoryFilter { queue: own("a"), ..all() }),
            [("a.x".into(), vec![2.0, 0.0])]
        );
    }

    #[test]
    fn the_least_busy_queues_share_a_line() {
        let names: Vec<_> = (1..=9).map(|cpus| cpus.to_string()).collect();
        let rows: Vec<_> =
            names.iter().map(|name| (&**name, "default", name.parse().unwrap())).collect();
        let lines = cpus(Samples::default().history(sample(0, &rows), &HistoryFilter::default()));
        assert_eq!((lines.len(), &*lines[0].0), (NAMED_QUEUES + 1, "3"));
        assert_eq!(lines[NAMED_QUEUES], ("rest".into(), vec![3.0]));
    }

    #[test]
    fn it_keeps_an_hour_closely_and_a_day_coarsely() {
        let (samples, end) = (Samples::default(), 30 * 3600);
        for seconds in (0..end).step_by(20) {
            samples.add(sample(seconds, &[]).into());
        }
        let count = |span: &str| {
            let filter = HistoryFilter { span: span.parse().ok(), ..HistoryFilter::default() };
            samples.history(sample(end, &[]), &filter).times.len()
        };
        assert_eq!([count("1m"), count("1h"), count("1d"), count("9d")], [4, 181, 721, 721]);
    }

    #[test]
    fn what_was_stored_gives_the_same_history_again() {
        let (samples, end) = (Samples::default(), 3 * 3600);
        let mut stored = Vec::new();
        for seconds in (0..end).step_by(7) {
            let taken = sample(seconds, &[("a", "default", seconds as f32)]);
            if samples.add(taken.clone().into()) || seconds >= end - 3600 {
                stored.push(taken);
            }
        }
        let restored = Samples::from_iter(stored);
        for span in ["1h", "1d"] {
            let filter = HistoryFilter { span: span.parse().ok(), ..HistoryFilter::default() };
            let [old, new] = [&samples, &restored].map(|it| it.history(sample(end, &[]), &filter));
            assert_eq!(old, new);
        }
    }

    #[test]
    fn an_abridged_history_keeps_the_first_rows_and_ends_with_the_latest_sample() {
        let rows = [("a", "default", 2.0), ("a.x", "default", 1.0), ("a.y", "default", 1.0)];
        let samples = Samples::from_iter([0, 60, 120, 180].map(|seconds| sample(seconds, &rows)));
        assert_eq!(samples.abridged(5), [0, 120, 180].map(|seconds| sample(seconds, &rows[..1])));
    }
}
