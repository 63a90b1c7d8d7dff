//! Turns samples into a chart's lines.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_model::api::{History, HistoryFilter, QueueHistory};
use allot_model::{Name, Sample, SampleRow, queue_path};

/// As many as can be told apart by colour.
pub(super) const NAMED_QUEUES: usize = 7;

/// As in a [`SampleRow`].
type Figures = [f32; 4];

pub(super) fn draw(samples: &[Arc<Sample>], filter: &HistoryFilter) -> History {
    let parent = filter.queue.as_deref().filter(|queue| *queue != "root").map(queue_path);
    let mut lines = BTreeMap::<&Name, Vec<Figures>>::new();
    for (index, sample) in samples.iter().enumerate() {
        for SampleRow { queue, partition, figures } in &sample.rows {
            if queue.rsplit_once('.').map(|(parent, _)| parent) == parent
                && filter.partition.as_deref().is_none_or(|wanted| *wanted == **partition)
            {
                let line = lines.entry(queue).or_insert_with(|| vec![[0.0; 4]; samples.len()]);
                add(&mut line[index], figures);
            }
        }
    }
    History { times: samples.iter().map(|sample| sample.time).collect(), queues: busiest(lines) }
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
    for (sum, term) in sum.iter_mut().zip(term) {
        *sum += term;
    }
}

fn sum<'a>(terms: impl IntoIterator<Item = &'a Figures>) -> Figures {
    let mut sum = Figures::default();
    for term in terms {
        add(&mut sum, term);
    }
    sum
}
