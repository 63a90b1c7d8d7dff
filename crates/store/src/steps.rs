//! The steps that jobs report. They are only kept and listed, so a server restores none.

use std::collections::BTreeMap;

use allot_model::api::{Step, StepId, StepOutcome};
use allot_model::{JobId, Name, Span, TaskSet, Time};
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;

use crate::sql::{Sql, insert, json, number, record};
use crate::{Error, Store};

#[derive(Debug, Default)]
pub struct StepChanges {
    begun: BTreeMap<(JobId, StepId), Beginning>,
    ended: BTreeMap<(JobId, StepId), Ending>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Beginning {
    name: Name,
    rooms: TaskSet,
    processes: u32,
    cpus: u32,
    time: Time,
}

#[derive(Debug, Serialize, Deserialize)]
struct Ending {
    time: Time,
    exit_code: u8,
    signal: u8,
    cpu_time: Span,
    peak_memory: u64,
}

impl StepChanges {
    pub fn begin(&mut self, job: JobId, step: Step) {
        let Step { id, name, rooms, processes, cpus, started, .. } = step;
        self.begun.insert((job, id), Beginning { name, rooms, processes, cpus, time: started });
    }

    pub fn end(&mut self, job: JobId, step: StepId, time: Time, outcome: StepOutcome) {
        let StepOutcome { exit_code, signal, cpu_time, peak_memory } = outcome;
        self.ended.insert((job, step), Ending { time, exit_code, signal, cpu_time, peak_memory });
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.begun.is_empty() && self.ended.is_empty()
    }

    pub(crate) fn statements(&self) -> Result<Vec<Sql>, Error> {
        let row = |((job, id), step): (&(JobId, StepId), &Beginning)| {
            Ok([(*job).into(), id.task.into(), id.attempt.into(), id.number.into(), json(step)?])
        };
        let head = "INSERT INTO steps (job, task, attempt, number, record)";
        let mut statements = insert(head, &self.begun, row, "ON CONFLICT DO NOTHING")?;
        for ((job, id), ending) in &self.ended {
            statements.push(
                Sql::new("UPDATE steps")
                    .bind("SET ending =", json(ending)?)
                    .bind("WHERE ending IS NULL AND job =", *job)
                    .push("AND (task, attempt, number) =")
                    .list([id.task, id.attempt, id.number]),
            );
        }
        Ok(statements)
    }
}

impl Store {
    /// In the order of their ids.
    pub async fn steps(&self, job: JobId, after: StepId, limit: u32) -> Result<Vec<Step>, Error> {
        let query = Sql::new("SELECT task, attempt, number, record, COALESCE(ending, 'null')")
            .bind("FROM steps WHERE job =", job)
            .push("AND (task, attempt, number) >")
            .list([after.task, after.attempt, after.number])
            .bind("ORDER BY task, attempt, number LIMIT", limit);
        query.rows(&self.readers).await?.iter().map(read).collect()
    }
}

fn read(row: &AnyRow) -> Result<Step, Error> {
    let part = |column| number(row, column).map(|part| part as u32);
    let id = StepId { task: part(0)?, attempt: part(1)?, number: part(2)? };
    let Beginning { name, rooms, processes, cpus, time: started } = record(row, 3)?;
    let split = |Ending { time, exit_code, signal, cpu_time, peak_memory }| {
        (time, StepOutcome { exit_code, signal, cpu_time, peak_memory })
    };
    let (ended, outcome) = record::<Option<Ending>>(row, 4)?.map(split).unzip();
    Ok(Step { id, name, rooms, processes, cpus, started, ended, outcome })
}
