//! Slurm's accounting records, as `sacct` prints them with or without `--parsable2`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use allot_model::{FileError, JobSpec, Name, Resources, Span, Time};

use super::table::{self, Row};
use super::{Arrival, Log, NOBODY, gang};
use crate::Source;

mod columns;
mod cut;
mod plain;
mod request;
pub(crate) mod values;

pub(super) const COMMAND: &str = "sacct --parsable2 --allusers --allocations --starttime now-30days \
    --format \
    JobID,User,Group,Account,Partition,QOS,Submit,Eligible,Start,Elapsed,State,Timelimit,AllocTRES";

/// The columns that become a job's tags, each under its name in lower case.
const TAGS: [&str; 4] = ["Account", "Partition", "QOS", "Cluster"];

/// The columns that a job fills and its steps leave blank.
const ONLY_OF_JOBS: [&str; 7] =
    ["User", "UID", "Group", "Partition", "QOS", "Timelimit", "TimelimitRaw"];

/// What like jobs have in common: their tags, node count, resources and time limit.
type Kind = ([Option<String>; TAGS.len()], u64, Resources, Option<Span>);

struct Reader<'a> {
    log: &'a mut Log,
    specs: HashMap<Kind, Arc<JobSpec>>,
    /// Each job's cluster, id and submit time. Reports on adjoining periods share jobs.
    seen: HashSet<(Option<String>, Name, Time)>,
}

pub(super) fn recognises(source: &Source) -> bool {
    plain::recognises(source) || columns::recognises(source)
}

pub(super) fn read(source: &Source, log: &mut Log) -> Result<(), FileError> {
    log.tenants = Some("$tag(account)");
    let mut reader = Reader { log, specs: HashMap::new(), seen: HashSet::new() };
    if plain::recognises(source) {
        plain::read(source, &mut reader)?;
    } else {
        read_separated(source, &mut reader)?;
    }
    log.start_at_zero();
    Ok(())
}

fn read_separated(source: &Source, reader: &mut Reader<'_>) -> Result<(), FileError> {
    let (table, text) = (columns::table(source)?, table::text(source));
    for record in columns::whole_records(&table, &text) {
        let row = columns::align(&table, record.cells).and_then(|cells| table.row(cells));
        row.and_then(|row| reader.read(&row, record.line))
            .map_err(|cause| source.error_at(record.line, cause))?;
    }
    Ok(())
}

impl Reader<'_> {
    fn read(&mut self, row: &Row<'_>, line: usize) -> Result<(), String> {
        let ids = ["JobID", "JobIDRaw"].into_iter().filter_map(|id| Some((id, row.text(id)?)));
        let (id, written) = ids.min_by_key(|(_, id)| is_cut(id)).ok_or("JobID is empty")?;
        if written.starts_with(|c: char| c.is_ascii_digit()) && is_step(row, written)? {
            self.log.skip(line, "a step of a job");
            return Ok(());
        }
        let submitted = row.require("Submit", values::time)?.ok_or("Submit is unknown")?;
        let Some(runtime) = runtime(row)? else {
            self.log.skip(line, "never started");
            return Ok(());
        };
        let user = row.text("User").or(row.text("UID")).unwrap_or(NOBODY);
        let mut groups = Vec::from_iter(row.text("Group").into_iter().chain(row.text("Account")));
        groups.dedup();
        let job = Arrival {
            name: Name::default(),
            // Until it was eligible it was held, or waited for other jobs.
            at: row.parse("Eligible", values::time)?.flatten().unwrap_or(submitted).max(submitted),
            user: user.into(),
            groups: groups.into_iter().map(Name::from).collect(),
            is_admin: false,
            stops_after: None,
            runtimes: [runtime].into(),
            spec: self.spec(row)?,
        };
        if is_cut(written) {
            // The tasks of an array then look alike, so none can be told to repeat another.
            return self.log.add(line, Arrival { name: written.into(), ..job }).map(drop);
        }
        let (cluster, before) = (row.text("Cluster").map(str::to_owned), self.seen.len());
        for name in row.require(id, values::job_names)? {
            if self.seen.insert((cluster.clone(), name.clone(), submitted)) {
                self.log.add(line, Arrival { name, ..job.clone() })?;
            }
        }
        if self.seen.len() == before {
            self.log.skip(line, "repeats an earlier row");
        }
        Ok(())
    }

    fn spec(&mut self, row: &Row<'_>) -> Result<Arc<JobSpec>, String> {
        let (nodes, total) = request::read(row)?;
        let limit = match row.parse("Timelimit", values::limit)? {
            Some(limit) => limit,
            None => row.parse("TimelimitRaw", values::limit_in_minutes)?.flatten(),
        };
        let kind = (TAGS.map(|column| row.text(column).map(str::to_owned)), nodes, total, limit);
        let spec = self.specs.entry(kind).or_insert_with_key(|(tags, nodes, total, limit)| {
            let [account, partition, ..] = tags.clone();
            let tag =
                |(key, value): (&&str, &Option<String>)| Some((key.to_lowercase(), value.clone()?));
            Arc::new(JobSpec {
                queue: account,
                partition,
                tags: TAGS.iter().zip(tags).filter_map(tag).collect(),
                time_limit: limit.filter(|limit| *limit > Span::ZERO),
                ..gang(*nodes, total)
            })
        });
        Ok(Arc::clone(spec))
    }
}

fn is_cut(id: &str) -> bool {
    id.ends_with('+')
}

fn is_step(row: &Row<'_>, id: &str) -> Result<bool, String> {
    if values::is_step(id) || !is_cut(id) {
        return Ok(values::is_step(id));
    }
    // The dot may have been cut off.
    if ONLY_OF_JOBS.iter().any(|column| row.has(column)) {
        return Ok(ONLY_OF_JOBS.iter().all(|column| row.text(column).is_none()));
    }
    Err(format!("sacct cut JobID short, so {id:?} may be a job or a step; {}", cut::ADVICE))
}

/// Absent if the job never started. `Elapsed` goes first, since times leap with daylight saving.
fn runtime(row: &Row<'_>) -> Result<Option<Span>, String> {
    let is =
        |column, word: &str| row.text(column).is_some_and(|text| text.eq_ignore_ascii_case(word));
    let start = row.parse("Start", values::time)?;
    if start == Some(None) || is("NodeList", "None assigned") || is("State", "PENDING") {
        return Ok(None);
    }
    let seconds = row.parse("ElapsedRaw", super::whole_number)?.map(Span::from_seconds);
    let runtime = match seconds {
        Some(runtime) => Some(runtime),
        None => row.parse("Elapsed", values::duration)?,
    };
    let between =
        || Ok::<_, String>(row.parse("End", values::time)?.flatten().zip(start.flatten()));
    let runtime = match runtime {
        Some(runtime) => runtime,
        None => between()?
            .map(|(end, start)| end - start)
            .ok_or("the job has no Elapsed and no End; add Elapsed to the --format of sacct")?,
    };
    // Older versions give a job that was cancelled in the queue its end as a start.
    let state = row.text("State").unwrap_or_default().to_uppercase();
    Ok((runtime > Span::ZERO || !state.starts_with("CANCELLED")).then_some(runtime))
}
