//! The lines of `allot job` that say what it uses.

use allot_model::api::{Course, Gauge, JobMeasures, Measured};
use allot_model::{CPU, GPU, MEMORY};
use miette::Result;

use super::field;
use crate::terminal::{meters, words};

const CHART_WIDTH: usize = 30;

/// `now` is absent once the job has ended.
pub(super) fn print(measures: &JobMeasures, now: Option<Measured>) -> Result<()> {
    let JobMeasures { times, cpu, memory, gpu, gpu_memory, .. } = measures;
    field("cpu use", line(CPU, cpu, now.map(|now| now.cpu)))?;
    field("memory use", line(MEMORY, memory, now.map(|now| now.memory)))?;
    field("gpu use", gpu.as_ref().and_then(|gpu| line(GPU, gpu, now.and_then(|now| now.gpu))))?;
    let size = now.and_then(|now| now.gpu_memory_held);
    let on_gpus = Course { busy: gpu_memory.clone(), held: vec![size.map(|size| size as f32)] };
    let gauge =
        now.and_then(|now| now.gpu_memory).map(|busy| Gauge { busy, held: size.unwrap_or(0) });
    field("gpu memory", line(MEMORY, &on_gpus, gauge))?;
    if let [first, .., last] = times[..] {
        let part = if measures.partial { ", of only some of its attempts" } else { "" };
        field("", Some(format_args!("the charts cover {}{part}", words::span(last - first))))?;
    }
    let limit = measures.max_gpu_idle_time;
    let end = limit.map(|limit| format!("; its queue ends a task at {limit}")).unwrap_or_default();
    field("warning", meters::idleness(now).map(|idleness| idleness + &end))?;
    measures.advice.iter().try_for_each(|advice| field("advice", Some(&advice.message)))
}

/// As in `▁▂▃▃  0.9 of 4 now, 0.8 of 4 on average`.
fn line(resource: &str, Course { busy, held }: &Course, now: Option<Gauge>) -> Option<String> {
    let in_amounts = |units| meters::from_units(resource, units);
    let mean = Gauge {
        busy: in_amounts(meters::mean(busy)?),
        held: meters::mean(held).map_or(0, in_amounts),
    };
    let top = held.iter().flatten().fold(0.0, |top, held| held.max(top));
    let now = now.map(|now| format!("{} now, ", meters::part(resource, now))).unwrap_or_default();
    let (chart, mean) = (meters::chart(busy, top, CHART_WIDTH), meters::part(resource, mean));
    // With nothing held, the chart is as tall as its own highest figure, which has to be told.
    let most = in_amounts(busy.iter().flatten().fold(0.0, |most, busy| busy.max(most)));
    let scale = if top > 0.0 {
        String::new()
    } else {
        format!("; a full bar is {}", meters::figure(resource, most))
    };
    Some(format!("{chart}  {now}{mean} on average{scale}"))
}
