//! What a job or a task has used over time, in a bounded number of points.
//!
//! A point holds the means over one step of time. When the points run out, the step doubles and
//! each two become one. Steps begin at multiples of their length, so any two series can be joined.

use allot_model::api::{Course, JobMeasures, Measured};
use allot_model::{Time, WHOLE};
use serde::{Deserialize, Serialize};

const MOST_POINTS: u64 = 120;
const FIRST_STEP_MILLISECONDS: u64 = 1000;

/// The places of a point's figures.
const CPU_BUSY: usize = 0;
const CPU_HELD: usize = 1;
const MEMORY_BUSY: usize = 2;
const MEMORY_HELD: usize = 3;
const GPU_BUSY: usize = 4;
const GPU_HELD: usize = 5;
const GPU_MEMORY: usize = 6;
/// These two are 1 while GPUs, or their memory, are measured, and otherwise 0.
const GPU_SEEN: usize = 7;
const GPU_MEMORY_SEEN: usize = 8;
const FIGURES: usize = 9;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Series {
    since: Time,
    until: Time,
    /// The step is the first one, doubled so often.
    doublings: u8,
    /// How many points are complete. The first is the one that `since` falls into.
    closed: u8,
    /// For each of those, how many of its milliseconds were measured, and its means over them.
    covered: Column,
    means: [Column; FIGURES],
    /// The next point, which still grows.
    open: Point,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Point {
    milliseconds: f64,
    /// Each figure, times the milliseconds for which it held.
    sums: [f64; FIGURES],
}

/// Its last value stands for all later ones, so a figure that never changes is kept once.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Column(Vec<f32>);

impl Series {
    pub fn new(since: Time) -> Self {
        Self {
            since,
            until: since,
            doublings: 0,
            closed: 0,
            covered: Column::default(),
            means: Default::default(),
            open: Point::default(),
        }
    }

    pub fn since(&self) -> Time {
        self.since
    }

    /// Carries it on to `until`, with what was used all that time. `None` leaves a gap.
    pub fn extend(&mut self, until: Time, used: Option<Measured>) {
        let (mut from, until) = (self.until.milliseconds(), until.max(self.until).milliseconds());
        self.until = Time::from_milliseconds(until);
        let Some(used) = used.filter(|_| from < until) else { return };
        self.make_room(until - 1);
        while from < until {
            let end = until.min((from - from % self.step()).saturating_add(self.step()));
            self.add(from, Point::of(&used, end - from));
            from = end;
        }
    }

    /// Of series that follow one another. `None` if there are none.
    pub fn join(parts: &[Self]) -> Option<Self> {
        let mut joined = Self::new(parts.iter().map(Self::since).min()?);
        joined.doublings = parts.iter().map(|part| part.doublings).max()?;
        let mut points = Vec::from_iter(parts.iter().flat_map(Self::measured_points));
        points.sort_by_key(|(time, _)| *time);
        for (time, point) in points {
            joined.make_room(time);
            joined.add(time, point);
        }
        Some(joined)
    }

    /// In milliseconds, as are all plain times here.
    fn step(&self) -> u64 {
        FIRST_STEP_MILLISECONDS.saturating_mul(2u64.saturating_pow(self.doublings.into()))
    }

    fn index_of(&self, time: u64) -> u64 {
        (time / self.step()).saturating_sub(self.since.milliseconds() / self.step())
    }

    /// Doubles the step until there is a point for `time`.
    fn make_room(&mut self, time: u64) {
        while self.index_of(time) >= MOST_POINTS {
            let mut coarser =
                Self { until: self.until, doublings: self.doublings + 1, ..Self::new(self.since) };
            for (time, point) in self.measured_points() {
                coarser.add(time, point);
            }
            *self = coarser;
        }
    }

    /// There must be room for `time`, and nothing later may have been added.
    fn add(&mut self, time: u64, point: Point) {
        while u64::from(self.closed) < self.index_of(time) {
            self.close_point();
        }
        self.open.milliseconds += point.milliseconds;
        for (sum, term) in self.open.sums.iter_mut().zip(point.sums) {
            *sum += term;
        }
    }

    fn close_point(&mut self) {
        let (point, index) = (std::mem::take(&mut self.open), self.closed.into());
        self.covered.append(index, point.milliseconds as f32);
        for (figure, column) in self.means.iter_mut().enumerate() {
            if let Some(mean) = point.mean(figure) {
                column.append(index, mean);
            }
        }
        self.closed += 1;
    }

    /// Each with its start.
    fn points(&self) -> impl Iterator<Item = (u64, Point)> {
        let closed = (0..self.closed.into()).map(|index| {
            let milliseconds = f64::from(self.covered.get(index));
            let sums =
                self.means.each_ref().map(|means| f64::from(means.get(index)) * milliseconds);
            Point { milliseconds, sums }
        });
        let (step, since) = (self.step(), self.since.milliseconds());
        let starts = (since / step..).map(move |number| number.saturating_mul(step));
        starts.zip(closed.chain([self.open]))
    }

    fn measured_points(&self) -> impl Iterator<Item = (u64, Point)> {
        self.points().filter(|(_, point)| point.milliseconds > 0.0)
    }
}

impl From<Series> for JobMeasures {
    fn from(series: Series) -> Self {
        if series.measured_points().next().is_none() {
            return Self::default();
        }
        let (starts, points): (Vec<_>, Vec<_>) = series.points().unzip();
        let means = |figure| Vec::from_iter(points.iter().map(|point| point.mean(figure)));
        let course = |busy, held| Course { busy: means(busy), held: means(held) };
        let while_seen = |figure, seen| {
            let means = Vec::from_iter(points.iter().map(|point| point.mean_while(figure, seen)));
            Some(means).filter(|means| means.iter().any(Option::is_some))
        };
        let gpu = while_seen(GPU_BUSY, GPU_SEEN).zip(while_seen(GPU_HELD, GPU_SEEN));
        Self {
            times: starts.into_iter().map(Time::from_milliseconds).collect(),
            cpu: course(CPU_BUSY, CPU_HELD),
            memory: course(MEMORY_BUSY, MEMORY_HELD),
            gpu: gpu.map(|(busy, held)| Course { busy, held }),
            gpu_memory: while_seen(GPU_MEMORY, GPU_MEMORY_SEEN).unwrap_or_default(),
            ..Self::default()
        }
    }
}

impl Point {
    fn of(used: &Measured, milliseconds: u64) -> Self {
        let (gpu, whole) = (used.gpu.unwrap_or_default(), WHOLE as f64);
        let mut figures = [0.0; FIGURES];
        figures[CPU_BUSY] = used.cpu.busy as f64 / whole;
        figures[CPU_HELD] = used.cpu.held as f64 / whole;
        figures[MEMORY_BUSY] = used.memory.busy as f64;
        figures[MEMORY_HELD] = used.memory.held as f64;
        figures[GPU_BUSY] = gpu.busy as f64 / whole;
        figures[GPU_HELD] = gpu.held as f64 / whole;
        figures[GPU_MEMORY] = used.gpu_memory.unwrap_or(0) as f64;
        figures[GPU_SEEN] = used.gpu.is_some().into();
        figures[GPU_MEMORY_SEEN] = used.gpu_memory.is_some().into();
        let milliseconds = milliseconds as f64;
        Self { milliseconds, sums: figures.map(|figure| figure * milliseconds) }
    }

    fn mean(&self, figure: usize) -> Option<f32> {
        (self.milliseconds > 0.0).then(|| (self.sums[figure] / self.milliseconds) as f32)
    }

    /// Over only the time in which `seen` was 1.
    fn mean_while(&self, figure: usize, seen: usize) -> Option<f32> {
        (self.sums[seen] > 0.0).then(|| (self.sums[figure] / self.sums[seen]) as f32)
    }
}

impl Column {
    fn get(&self, index: usize) -> f32 {
        self.0.get(index).or(self.0.last()).copied().unwrap_or(0.0)
    }

    /// `index` must be beyond all that have been appended.
    fn append(&mut self, index: usize, value: f32) {
        let last = self.get(index);
        if value != last {
            self.0.resize(index, last);
            self.0.push(value);
        }
    }
}
