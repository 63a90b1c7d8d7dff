//! The lists of pods and of nodes of Alibaba's 2023 GPU trace.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use allot_model::{
    CPU, FileError, GPU, JobSpec, MEMORY, NodeSpec, Resources, Selector, Span, Time, WHOLE,
};

use super::table::{self, Row, Table};
use super::{Arrival, Log, NOBODY, node, whole_number};
use crate::{MEBIBYTE, Source};

const COLUMNS: &[&str] = &[
    "sn",
    "name",
    "cpu_milli",
    "memory_mib",
    "gpu",
    "model",
    "num_gpu",
    "gpu_milli",
    "gpu_spec",
    "qos",
    "creation_time",
    "scheduled_time",
    "deletion_time",
];
/// The label that holds a node's GPU model.
const MODEL: &str = "model";

fn find(source: &Source) -> Option<Table> {
    let table = Table::find(source, COLUMNS, 3)?;
    (table.has("cpu_milli") || table.has("memory_mib")).then_some(table)
}

pub(super) fn recognises(source: &Source) -> bool {
    find(source).is_some()
}

pub(super) fn lists_nodes(source: &Source) -> bool {
    find(source).is_some_and(|table| table.has("sn") || table.has("gpu"))
}

/// Calls `read` with each row and its line, once the table is known to have the `needed` columns.
fn each_row(
    source: &Source,
    needed: &[&str],
    mut read: impl FnMut(&Table, &Row<'_>, usize) -> Result<(), String>,
) -> Result<(), FileError> {
    let table = find(source).ok_or_else(|| source.error("has no header"))?;
    if let Some(column) = needed.iter().find(|column| !table.has(column)) {
        let cause = format!("the column `{column}` is missing; it takes {}", needed.join(", "));
        return Err(source.error_at(table.header_line(), cause));
    }
    table.records(&table::text(source)).try_for_each(|record| {
        let read = table.row(record.cells).and_then(|row| read(&table, &row, record.line));
        read.map_err(|cause| source.error_at(record.line, cause))
    })
}

pub(super) fn read_nodes(source: &Source) -> Result<Vec<(usize, NodeSpec)>, FileError> {
    let mut nodes = Vec::new();
    each_row(source, &["sn", "cpu_milli", "memory_mib", "gpu"], |_, row, line| {
        let resources = resources(row, row.require("gpu", whole_number)? * WHOLE)?;
        let mut node = node(row.text("sn").ok_or("sn is empty")?, resources);
        if let Some(model) = row.text("model") {
            node.labels.insert(MODEL.to_owned(), model.to_owned());
        }
        nodes.push((line, node));
        Ok(())
    })?;
    Ok(nodes)
}

pub(super) fn read(source: &Source, log: &mut Log) -> Result<(), FileError> {
    let mut specs = HashMap::new();
    let needed = ["name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"];
    each_row(source, &needed, |table, row, line| {
        let (at, runtime) = if table.has("creation_time") {
            times(row)?
        } else {
            log.note("The pods have no times, so one comes each second and none leaves.");
            (Time::ZERO + Span::from_seconds(log.jobs.len() as u64), None)
        };
        let kind = (resources(row, gpus(row)?)?, models(row), row.text("qos").map(str::to_owned));
        let spec = specs.entry(kind).or_insert_with_key(|(resources, selector, qos)| {
            Arc::new(JobSpec {
                queue: qos.clone(),
                tags: qos.iter().map(|qos| ("qos".to_owned(), qos.clone())).collect(),
                resources: resources.clone(),
                selector: selector.clone(),
                ..JobSpec::default()
            })
        });
        let pod = Arrival {
            name: row.text("name").ok_or("name is empty")?.into(),
            at,
            user: NOBODY.into(),
            groups: Arc::default(),
            is_admin: false,
            stops_after: None,
            runtimes: runtime.into_iter().collect(),
            spec: Arc::clone(spec),
        };
        log.add(line, pod).map(drop)
    })
}

/// When a pod comes and how long it runs. One that was never scheduled would have run all its life.
fn times(row: &Row<'_>) -> Result<(Time, Option<Span>), String> {
    let time = |text: &str| Ok(Time::ZERO + Span::from_seconds(whole_number(text)?));
    let created = row.require("creation_time", time)?;
    let started = row.parse("scheduled_time", time)?.unwrap_or(created);
    Ok((created, row.parse("deletion_time", time)?.map(|deleted| deleted - started)))
}

fn gpus(row: &Row<'_>) -> Result<u64, String> {
    match (row.require("num_gpu", whole_number)?, row.require("gpu_milli", whole_number)?) {
        (0, _) => Ok(0),
        (1, share @ 1..WHOLE) => Ok(share),
        (count, WHOLE) => Ok(count * WHOLE),
        (count, share) => Err(format!(
            "gpu_milli is {share} and num_gpu is {count}, but a pod has from 1 to 999 thousandths \
             of one GPU, or 1000 of each"
        )),
    }
}

fn resources(row: &Row<'_>, gpus: u64) -> Result<Resources, String> {
    let cpu = (CPU, row.require("cpu_milli", whole_number)?);
    let memory = (MEMORY, row.require("memory_mib", whole_number)? * MEBIBYTE);
    Ok([cpu, memory].into_iter().chain((gpus > 0).then_some((GPU, gpus))).collect())
}

fn models(row: &Row<'_>) -> Selector {
    // The trace's own description shows `nan` for a pod that takes any.
    let listed = row.text("gpu_spec").filter(|text| !text.eq_ignore_ascii_case("nan"));
    let models: BTreeSet<_> = listed.into_iter().flat_map(|text| text.split('|')).collect();
    let mut selector = Selector::default();
    for model in models {
        selector.allow(MODEL, model.trim());
    }
    selector
}
