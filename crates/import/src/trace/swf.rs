//! The Standard Workload Format of the Parallel Workloads Archive.
//!
//! Lines that start with `;` are the header. Every other line is a job: 18 numbers, with -1 for
//! unknown. Unless nodes are given, the machine becomes one node, and each job one task.

use std::collections::HashMap;
use std::sync::Arc;

use allot_model::{CPU, FileError, JobSpec, Name, NodeSpec, Resources, Span, Time, WHOLE};

use super::{Arrival, Log, NOBODY, gang, node};
use crate::Source;

const FIELDS: usize = 18;
/// Keeps every product of a field and a unit far inside 64 bits.
const MAX_VALUE: f64 = 1e12;

/// Whether the file's name or its first line marks it as such a log.
pub(super) fn recognises(source: &Source) -> bool {
    let name = source.name.to_lowercase();
    name.trim_end_matches(".gz").ends_with(".swf")
        || matches!(source.lines().next(), Some((_, [b';' | b'0'..=b'9', ..])))
}

pub(super) fn read(source: &Source, log: &mut Log) -> Result<(), FileError> {
    let mut rows = Vec::new();
    for (line, text) in source.lines().filter(|(_, text)| !text.starts_with(b";")) {
        let row = Row::parse(&String::from_utf8_lossy(text));
        match row.map_err(|cause| source.error_at(line, cause))? {
            Ok(row) => rows.push((line, row)),
            Err(reason) => log.skip(line, reason),
        }
    }
    if log.nodes.is_empty() && !rows.is_empty() {
        let advice = "does not give the machine's size; add a line such as `; MaxProcs: 128`, \
                      or give it as in `--nodes cpu=128`";
        let processors = processors(source).ok_or_else(|| source.error(advice))?;
        log.nodes.push(node("machine", cpus(processors)));
    }
    rows.sort_by_key(|(_, row)| (row.submitted, row.number));
    let (per_task, mut specs) = (processors_per_task(&log.nodes), HashMap::new());
    for (line, row) in rows {
        let kind = (row.processors, row.time_limit, row.queue, row.partition);
        let spec = specs.entry(kind).or_insert_with(|| Arc::new(row.spec(per_task)));
        log.add(line, row.arrival(spec)).map_err(|cause| source.error_at(line, cause))?;
    }
    Ok(())
}

/// The header gives `MaxProcs` only where it differs from `MaxNodes`.
fn processors(source: &Source) -> Option<u64> {
    let header = |wanted: &str| {
        source.lines().find_map(|(_, line)| {
            let (key, value) = str::from_utf8(line.strip_prefix(b";")?).ok()?.split_once(':')?;
            let size = value.split_whitespace().next()?.parse::<u32>().ok()?;
            (key.trim().eq_ignore_ascii_case(wanted) && size > 0).then_some(size.into())
        })
    };
    header("MaxProcs").or_else(|| header("MaxNodes"))
}

fn cpus(processors: u64) -> Resources {
    Resources::from_iter([(CPU, processors * WHOLE)])
}

/// A job's processors may lie anywhere, so it is cut into tasks that any node can run.
fn processors_per_task(nodes: &[NodeSpec]) -> u64 {
    let sizes = nodes.iter().filter_map(|node| Some(node.resources.get(CPU)? / WHOLE));
    sizes.filter(|size| *size > 0).min().unwrap_or(u64::MAX)
}

struct Row {
    number: u64,
    submitted: Time,
    runtime: Span,
    processors: u64,
    time_limit: Option<Span>,
    user: Option<u64>,
    group: Option<u64>,
    queue: Option<u64>,
    partition: Option<u64>,
}

/// A job, or why its row cannot be replayed.
type Usable = Result<Row, &'static str>;

impl Row {
    fn parse(text: &str) -> Result<Usable, String> {
        let mut words = text.split_whitespace();
        let firsts: [_; FIELDS] = std::array::from_fn(|_| words.next());
        let count = firsts.iter().flatten().count() + words.count();
        if count != FIELDS {
            return Err(format!(
                "a job is {FIELDS} numbers with spaces between them, but this line has {count} \
                 fields; a comment starts with `;`"
            ));
        }
        let mut fields = [None; FIELDS];
        for (index, word) in firsts.into_iter().flatten().enumerate() {
            let refuse = |cause| format!("field {} {cause}: {word:?}", index + 1);
            fields[index] = match word.parse::<f64>() {
                Ok(value) if value.abs() <= MAX_VALUE => (value >= 0.0).then_some(value),
                Ok(_) => return Err(refuse("is out of range")),
                Err(_) => return Err(refuse("is not a number")),
            };
        }
        Ok(Self::from_fields(&fields))
    }

    fn from_fields(fields: &[Option<f64>; FIELDS]) -> Usable {
        // The format numbers its fields from 1.
        let whole = |field: usize| fields[field - 1].map(|value| value.ceil() as u64);
        let span = |field: usize| {
            fields[field - 1].map(|seconds| Span::from_milliseconds((seconds * 1e3).round() as u64))
        };
        let size = |field| whole(field).filter(|processors| *processors > 0);
        if matches!(whole(11), Some(2..=4)) {
            return Err("a part of a job that has its own row");
        }
        Ok(Self {
            number: whole(1).ok_or("no job number")?,
            submitted: Time::ZERO + span(2).ok_or("no submit time")?,
            runtime: span(4).ok_or("no run time")?,
            processors: size(8).or(size(5)).ok_or("no processor count")?,
            time_limit: span(9).filter(|limit| *limit > Span::ZERO),
            user: whole(12),
            group: whole(13),
            queue: whole(15),
            partition: whole(16),
        })
    }

    fn spec(&self, per_task: u64) -> JobSpec {
        let partition = self.partition.map(|number| ("partition".to_owned(), number.to_string()));
        JobSpec {
            queue: self.queue.map(|queue| queue.to_string()),
            tags: partition.into_iter().collect(),
            time_limit: self.time_limit,
            ..gang(self.processors.div_ceil(per_task), &cpus(self.processors))
        }
    }

    fn arrival(&self, spec: &Arc<JobSpec>) -> Arrival {
        let name = |number: u64| Name::from(number.to_string());
        Arrival {
            name: name(self.number),
            at: self.submitted,
            user: self.user.map_or_else(|| NOBODY.into(), name),
            groups: self.group.map(name).into_iter().collect(),
            is_admin: false,
            stops_after: None,
            runtimes: [self.runtime].into(),
            spec: Arc::clone(spec),
        }
    }
}
