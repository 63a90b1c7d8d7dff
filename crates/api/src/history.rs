//! Use and backlog over the last day, sampled into memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use allot_model::api::{History, HistoryFilter, QueueHistory};
use allot_model::{CPU, GPU, MEMORY, Name, QueueStatus, Span, Time, queue_path};
use axum::extract::State;
use axum::{Extension, Json};

use crate::readings::{Age, in_units, is_active, shallowest};
use crate::request::Query;
use crate::{Context, Failure, Person, View};

const INTERVAL: Duration = Duration::from_secs(5);
/// Where a sample takes long, the pause is this many times as long.
const REST: u32 = 20;
const HOUR: Span = Span::from_seconds(3600);
const DAY: Span = Span::from_seconds(24 * 3600);
/// Between samples that are older than an hour.
const COARSE_INTERVAL: Span = Span::from_seconds(120);
const MAX_ROWS: usize = 512;
/// As many as can be told apart by colour.
const NAMED_QUEUES: usize = 7;

#[derive(Default)]
pub(crate) struct Samples(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    last_day: VecDeque<Arc<Sample>>,
    last_hour: VecDeque<Arc<Sample>>,
}

struct Sample {
    time: Time,
    rows: Vec<Row>,
}

struct Row {
    queue: Name,
    partition: Name,
    figures: Figures,
}

/// CPUs, GPUs, memory and waiting tasks.
type Figures = [f32; 4];

/// Samples for as long as the routes exist.
pub(crate) async fn record<B: View>(backend: Weak<B>, context: Weak<Context>) {
    loop {
        let began = Instant::now();
        match backend.upgrade().zip(context.upgrade()) {
            Some((backend, context)) => {
                if let Ok(queues) = context.readings.queues(&*backend, Age::Recent).await {
                    context.samples.add(Sample::new(backend.now(), &queues));
                }
            }
            None => return,
        }
        tokio::time::sleep((began.elapsed() * REST).clamp(INTERVAL, COARSE_INTERVAL.into())).await;
    }
}

pub(crate) async fn get_history<B: View>(
    State(backend): State<Arc<B>>,
    Extension(context): Extension<Arc<Context>>,
    _: Person,
    Query(filter): Query<HistoryFilter>,
) -> Result<Json<History>, Failure> {
    let queues = context.readings.queues(&*backend, Age::Recent).await?;
    Ok(Json(context.samples.history(Sample::new(backend.now(), &queues), &filter)))
}

impl Sample {
    fn new(time: Time, queues: &[QueueStatus]) -> Self {
        let row = |queue: &QueueStatus| {
            let used = |resource| in_units(resource, queue.used.get(resource).unwrap_or(0)) as f32;
            let figures = [used(CPU), used(GPU), used(MEMORY), queue.waiting_tasks as f32];
            Row { queue: queue.name.clone(), partition: queue.partition.clone(), figures }
        };
        let active = queues.iter().filter(|queue| is_active(queue));
        Self { time, rows: shallowest(active, MAX_ROWS).into_iter().map(row).collect() }
    }
}

impl Samples {
    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, sample: Sample) {
        let (Kept { last_day, last_hour }, now) = (&mut *self.kept(), sample.time);
        let sample = Arc::new(sample);
        if last_day.back().is_none_or(|last| now - last.time >= COARSE_INTERVAL) {
            last_day.push_back(sample.clone());
        }
        last_hour.push_back(sample);
        last_day.retain(|sample| now - sample.time <= DAY);
        last_hour.retain(|sample| now - sample.time <= HOUR);
    }

    fn history(&self, latest: Sample, filter: &HistoryFilter) -> History {
        let (span, now) = (filter.span.unwrap_or(HOUR), latest.time);
        let is_wanted = |sample: &&Arc<Sample>| sample.time < now && now - sample.time <= span;
        let mut samples: Vec<_> = {
            let kept = self.kept();
            // Until the coarse samples reach further back, the fine ones show more.
            let is_old = |sample: &Arc<Sample>| now - sample.time > HOUR;
            let is_coarse = span > HOUR && kept.last_day.front().is_some_and(is_old);
            let tier = if is_coarse { &kept.last_day } else { &kept.last_hour };
            tier.iter().filter(is_wanted).cloned().collect()
        };
        samples.push(Arc::new(latest));

        let parent = filter.queue.as_deref().filter(|queue| *queue != "root").map(queue_path);
        let mut lines = BTreeMap::<&Name, Vec<Figures>>::new();
        for (index, sample) in samples.iter().enumerate() {
            for Row { queue, partition, figures } in &sample.rows {
                if queue.rsplit_once('.').map(|(parent, _)| parent) == parent
                    && filter.partition.as_deref().is_none_or(|wanted| *wanted == **partition)
                {
                    let line = lines.entry(queue).or_insert_with(|| vec![[0.0; 4]; samples.len()]);
                    add(&mut line[index], figures);
                }
            }
        }
        History {
            times: samples.iter().map(|sample| sample.time).collect(),
            queues: busiest(lines),
        }
    }
}

/// A queue is as busy as its largest part of any figure.
fn busiest(lines: BTreeMap<&Name, Vec<Figures>>) -> Vec<QueueHistory> {
    let whole = sum(lines.values().flatten());
    let part = |line: &[Figures]| {
        let parts = sum(line).into_iter().zip(whole).map(|(own, whole)| own / whole);
        parts.fold(0.0, f32::max)
    };
    let mut lines: Vec<_> =
        lines.into_iter().map(|(name, line)| (part(&line), name, line)).collect();
    lines.sort_by(|left, right| right.0.total_cmp(&left.0));
    let rest = lines.split_off(NAMED_QUEUES.min(lines.len()));
    lines.sort_by_key(|(_, name, _)| *name);
    let others = rest.into_iter().map(|(.., line)| line).reduce(|mut others, line| {
        others.iter_mut().zip(&line).for_each(|(sum, figures)| add(sum, figures));
        others
    });
    let named = lines.into_iter().map(|(_, name, line)| (Some(name.clone()), line));
    let columns = |(name, line): (_, Vec<Figures>)| {
        let [cpu, gpu, memory, waiting_tasks] =
            std::array::from_fn(|column| line.iter().map(|figures| figures[column]).collect());
        QueueHistory { name, cpu, gpu, memory, waiting_tasks }
    };
    named.chain(others.map(|line| (None, line))).map(columns).collect()
}

fn add(sum: &mut Figures, term: &Figures) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += term);
}

fn sum<'a>(terms: impl IntoIterator<Item = &'a Figures>) -> Figures {
    let mut sum = Figures::default();
    terms.into_iter().for_each(|term| add(&mut sum, term));
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(seconds: u64, cpus: &[(&str, &str, f32)]) -> Sample {
        let row = |&(queue, partition, cpu): &(&str, &str, f32)| Row {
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
        samples.add(sample(0, &[("a", "default", 1.0), ("a", "gpu", 2.0), ("a.x", "gpu", 2.0)]));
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
        (0..end).step_by(20).for_each(|seconds| samples.add(sample(seconds, &[])));
        let count = |span: &str| {
            let filter = HistoryFilter { span: span.parse().ok(), ..HistoryFilter::default() };
            samples.history(sample(end, &[]), &filter).times.len()
        };
        assert_eq!([count("1m"), count("1h"), count("1d"), count("9d")], [4, 181, 721, 721]);
    }
}
