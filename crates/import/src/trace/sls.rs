//! The traces of YARN's Scheduler Load Simulator: JSON objects, one after another.
//!
//! Containers that are asked for together become the tasks of one job. So a MapReduce job becomes
//! one for its maps and one, after it, for its reduces.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_model::{
    CPU, FileError, GroupSpec, JobReference, JobSpec, MEMORY, Resources, Span, Time, WHOLE,
};

use super::{Arrival, Log, of_groups};
use crate::{MEBIBYTE, Source};

mod nodes;
mod object;

pub(super) use nodes::read_nodes;
use object::{Object, objects, opens_with};

/// In all the trace, less the copies of whole jobs.
const MAX_CONTAINERS: u64 = 50_000_000;
/// A trace that begins later than this has calendar times.
const CALENDAR: Time = Time::from_milliseconds(100_000_000_000);

/// Keys that only the other inputs of that simulator have, and what to do about each.
const OTHER_INPUTS: [(&str, &str); 2] = [
    ("mapTasks", "is a Rumen trace; convert it with Hadoop's rumen2sls.sh"),
    ("job_classes", "is a SYNTH recipe for random jobs; only traces of jobs can be replayed"),
];

/// Whether they are reduces, and how long after the job's start they are asked for.
type Stage = (bool, Span);

/// Like containers. Lower priorities go first.
struct Batch {
    priority: u64,
    resources: Resources,
    count: u64,
    runtime: Span,
}

pub(super) fn recognises(source: &Source) -> bool {
    let keys = ["job.start.ms", "job.tasks", "job.queue.name", "num.nodes", "am.type"];
    opens_with(source, &keys) || opens_with(source, &OTHER_INPUTS.map(|(key, _)| key))
}

pub(super) fn lists_nodes(source: &Source) -> bool {
    opens_with(source, &["rack"]) && opens_with(source, &["node"]) && !recognises(source)
}

pub(super) fn read(source: &Source, log: &mut Log) -> Result<(), FileError> {
    if let Some((_, advice)) = OTHER_INPUTS.iter().find(|(key, _)| opens_with(source, &[key])) {
        return Err(source.error(advice));
    }
    log.tenants = Some("$requested");
    log.note("Application masters are not replayed, and no container prefers its host.");
    let (mut cluster, mut containers) = (nodes::Implied::default(), 0);
    for (number, entry) in objects(source).enumerate() {
        let (line, object) = entry?;
        let read = if object.has("num.nodes") || object.has("num.racks") {
            cluster.read_size(&object)
        } else {
            let stages = stages(&object, &mut cluster, &mut containers);
            stages.and_then(|stages| add_copies(&object, number, stages, line, log))
        };
        read.map_err(|cause| source.error_at(line, cause))?;
    }
    if log.nodes.is_empty() {
        log.nodes = cluster.nodes();
    }
    if log.jobs.iter().all(|(_, job)| job.at > CALENDAR) {
        log.start_at_zero();
    }
    Ok(())
}

fn stages(
    job: &Object,
    cluster: &mut nodes::Implied,
    containers: &mut u64,
) -> Result<BTreeMap<Stage, Vec<Batch>>, String> {
    let mut stages = BTreeMap::<Stage, Vec<Batch>>::new();
    for (index, task) in job.list("job.tasks")?.iter().enumerate() {
        let (stage, batch) = batch(task).map_err(|cause| format!("job.tasks[{index}]: {cause}"))?;
        if let Some(host) = task.text("container.host") {
            cluster.add_host(host);
        }
        *containers += batch.count;
        if *containers > MAX_CONTAINERS {
            return Err(format!("a trace has at most {MAX_CONTAINERS} containers"));
        } else if batch.count > 0 {
            stages.entry(stage).or_default().push(batch);
        }
    }
    Ok(stages)
}

fn batch(task: &Object) -> Result<(Stage, Batch), String> {
    const NO_RESOURCES: [&str; 9] = [
        "host",
        "start.ms",
        "end.ms",
        "duration.ms",
        "priority",
        "type",
        "request.delay",
        "allocation.id",
        "execution.type",
    ];
    let between = task.span("container.start.ms")?.zip(task.span("container.end.ms")?);
    let between = between.map(|(start, end)| (Time::ZERO + end) - (Time::ZERO + start));
    let runtime = task.span("container.duration.ms")?.or(task.span("duration.ms")?).or(between);
    let mut resources = Resources::from_iter([(CPU, WHOLE), (MEMORY, 1024 * MEBIBYTE)]);
    task.read_resources("container.", &NO_RESOURCES, &mut resources)?;
    let batch = Batch {
        priority: task.number("container.priority")?.unwrap_or(20),
        resources,
        count: task.number("count")?.unwrap_or(1),
        runtime: runtime.ok_or("it needs `container.duration.ms`, or a start and an end")?,
    };
    let is_reduce =
        task.text("container.type").is_some_and(|kind| kind.eq_ignore_ascii_case("reduce"));
    Ok(((is_reduce, task.span("container.request.delay")?.unwrap_or_default()), batch))
}

fn add_copies(
    job: &Object,
    number: usize,
    stages: BTreeMap<Stage, Vec<Batch>>,
    line: usize,
    log: &mut Log,
) -> Result<(), String> {
    let start =
        Time::ZERO + job.span("job.start.ms")?.ok_or("the key `job.start.ms` is missing")?;
    let id = job.text("job.id").unwrap_or_else(|| format!("job{number}"));
    let stage = |((is_reduce, delay), batches): (Stage, Vec<Batch>)| {
        let (spec, runtimes) = tasks(batches);
        let spec = JobSpec {
            queue: job.text("job.queue.name"),
            partition: job.text("job.label.expression"),
            ..spec
        };
        let role = if is_reduce { ".reduce" } else { "" };
        let late = if delay > Span::ZERO { format!("+{delay}") } else { String::new() };
        let arrival = Arrival {
            name: format!("{role}{late}").into(),
            at: start + delay,
            user: job.text("job.user").as_deref().unwrap_or("default").into(),
            groups: Arc::default(),
            is_admin: false,
            stops_after: None,
            runtimes,
            spec: Arc::new(spec),
        };
        (is_reduce, arrival)
    };
    let stages: Vec<_> = stages.into_iter().map(stage).collect();
    if stages.is_empty() {
        log.skip(line, "no containers");
        return Ok(());
    }
    let copies = job.number("job.count")?.unwrap_or(1).max(1);
    log.check_room(copies.saturating_mul(stages.len() as u64))?;
    for copy in 0..copies {
        let id = if copies > 1 { format!("{id}-{copy}") } else { id.clone() };
        let mut maps = Vec::new();
        for (is_reduce, stage) in &stages {
            let mut stage = Arrival { name: format!("{id}{}", stage.name).into(), ..stage.clone() };
            if *is_reduce {
                Arc::make_mut(&mut stage.spec).after.clone_from(&maps);
            }
            let name = log.add(line, stage)?;
            if !is_reduce {
                maps.push(JobReference(name.to_string()));
            }
        }
    }
    Ok(())
}

/// A group for each size of container, and the runtimes of all in the order of their groups.
fn tasks(mut batches: Vec<Batch>) -> (JobSpec, Arc<[Span]>) {
    batches.sort_by_key(|batch| batch.priority);
    let (mut places, mut sizes) = (BTreeMap::new(), Vec::<(&Resources, Vec<Span>)>::new());
    for batch in &batches {
        let place = *places.entry(&batch.resources).or_insert(sizes.len());
        if place == sizes.len() {
            sizes.push((&batch.resources, Vec::new()));
        }
        sizes[place].1.extend(std::iter::repeat_n(batch.runtime, batch.count as usize));
    }
    let group = |(index, (resources, runtimes)): (usize, &(&Resources, Vec<Span>))| GroupSpec {
        name: format!("size-{index}"),
        tasks: runtimes.len() as u32,
        resources: Resources::clone(resources),
        command: Vec::new(),
    };
    let spec = of_groups(sizes.iter().enumerate().map(group).collect());
    (spec, sizes.into_iter().flat_map(|(_, runtimes)| runtimes).collect())
}
