//! `allot usage`

mod standing;

use std::collections::BTreeMap;
use std::fmt::Display;

use allot_client::Client;
use allot_model::api::{QueueUsage, UsageFilter};
use allot_model::{Name, Time, printable};
use miette::{IntoDiagnostic, Result};
use serde::Serialize;

use self::standing::Standing;
use crate::reports::budgets::{self, Owned};
use crate::reports::records;
use crate::terminal::print::{self, BadUsage, Format, Table};
use crate::terminal::{moment, words};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// From this long ago, or from this month, date or time
    #[arg(long, value_name = "WHEN", default_value = "30d", value_parser = moment::parse)]
    since: Time,
    /// Up to then; a month or date means its start [default: now]
    #[arg(long, value_name = "WHEN", value_parser = moment::parse)]
    until: Option<Time>,
    /// Only this queue and those under it
    #[arg(short, long)]
    queue: Option<String>,
    /// Only this user
    #[arg(short, long)]
    user: Option<String>,
    /// Add up by this alone [default: by queue and user]
    #[arg(long)]
    by: Option<Key>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Key {
    Queue,
    User,
}

#[derive(Default, Serialize)]
struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<Name>,
    cpu_hours: f64,
    gpu_hours: f64,
    /// These two are of now, whatever the period.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    recent_use: BTreeMap<Name, f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    budgets: Vec<Owned>,
}

pub(crate) async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { since, until, queue, user, by, csv, format } = arguments;
    if until.is_some_and(|until| until <= since) {
        let message = format!("--until must be after --since, which is {}", moment::show(since));
        return Err(BadUsage(message).into());
    }
    let filter = UsageFilter { since: Some(since), until, queue, user, ..UsageFilter::default() };
    let client = Client::default();
    let mut rows = add_up(client.list("/usage", &filter).await?, by);
    records::note_lack("usage", Some(since), records::begin(&client).await.map(|it| it.usage));
    let keys: &[_] = match by {
        Some(Key::Queue) => &["queue"],
        Some(Key::User) => &["user"],
        None => &["queue", "user"],
    };
    if csv {
        return print::line(as_csv(keys, &rows).into_diagnostic()?.trim_end());
    }
    let standing = Standing::fetch(&client).await?;
    for row in &mut rows {
        row.recent_use = standing.recent_use(row.queue.as_ref(), row.user.as_ref());
        row.budgets = standing.budgets(row.queue.as_ref(), row.user.as_ref());
    }
    format.print(&rows, || {
        let (since, until) = filter.period(words::now());
        print::note(format_args!("from {} to {}", moment::show(since), moment::show(until)));
        if rows.is_empty() && (filter.queue.is_some() || filter.user.is_some()) {
            print::note("no use matches; without --queue and --user, it lists all");
        }
        print::line(table(keys, &rows))?;
        print_budgets(&rows)
    })
}

fn print_budgets(rows: &[Row]) -> Result<()> {
    let all = rows.iter().flat_map(|row| &row.budgets);
    let distinct = BTreeMap::from_iter(all.map(|budget| ((&budget.queue, &budget.user), budget)));
    if distinct.is_empty() {
        return Ok(());
    }
    print::line(format_args!("\n{}", budgets::table(distinct.into_values())))
}

fn add_up(usage: Vec<QueueUsage>, by: Option<Key>) -> Vec<Row> {
    let mut sums = BTreeMap::<_, (f64, f64)>::new();
    for QueueUsage { queue, user, cpu_hours, gpu_hours, .. } in usage {
        let key =
            ((by != Some(Key::User)).then_some(queue), (by != Some(Key::Queue)).then_some(user));
        let (cpu, gpu) = sums.entry(key).or_default();
        (*cpu, *gpu) = (*cpu + cpu_hours, *gpu + gpu_hours);
    }
    let row = |((queue, user), (cpu_hours, gpu_hours))| Row {
        queue,
        user,
        cpu_hours,
        gpu_hours,
        ..Row::default()
    };
    sums.into_iter().map(row).collect()
}

fn table(keys: &[&str], rows: &[Row]) -> Table {
    let keys: Vec<_> = keys.iter().map(|key| key.to_uppercase()).collect();
    let mut headings = Vec::from_iter(keys.iter().map(String::as_str));
    headings.extend([">CPU HOURS", ">GPU HOURS"]);
    if rows.iter().any(|row| !row.recent_use.is_empty()) {
        headings.push(">RECENT");
    }
    let mut table = Table::new(&headings);
    let mut add = |mut cells: Vec<String>, hours: [f64; 2], recent_use: String| {
        cells.extend(hours.map(words::hours).into_iter().chain([recent_use]));
        cells.truncate(headings.len());
        table.row(&Vec::from_iter(cells.iter().map(|cell| cell as &dyn Display)));
    };
    for row in rows {
        let names = row.names().map(str::to_owned).collect();
        add(names, [row.cpu_hours, row.gpu_hours], words::recent_use(&row.recent_use));
    }
    if rows.len() > 1 {
        let total = |hours: fn(&Row) -> f64| rows.iter().map(hours).sum();
        add(
            ["total", ""].map(str::to_owned)[..keys.len()].into(),
            [total(|row| row.cpu_hours), total(|row| row.gpu_hours)],
            String::new(),
        );
    }
    table
}

fn as_csv(keys: &[&str], rows: &[Row]) -> csv::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record([keys, &["cpu_hours", "gpu_hours"]].concat())?;
    for row in rows {
        // A spreadsheet would take such a name for a formula.
        let as_text = |name: &str| match name.starts_with(['=', '+', '-', '@']) {
            true => format!("'{}", printable(name)),
            false => printable(name),
        };
        let hours = [row.cpu_hours, row.gpu_hours].map(|hours| format!("{hours:.6}"));
        writer.write_record(row.names().map(as_text).chain(hours))?;
    }
    writer.flush()?;
    Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
}

impl Row {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.queue.as_deref().into_iter().chain(self.user.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_adds_up_and_keeps_names_from_being_formulas() {
        let usage = |queue: &str, user: &str| QueueUsage {
            measured_cpu_hours: None,
            measured_gpu_hours: None,
            queue: queue.into(),
            user: user.into(),
            cpu_hours: 1.5,
            gpu_hours: 0.0,
        };
        let rows = add_up(
            vec![usage("a", "@ada"), usage("b", "@ada"), usage("b", "bob")],
            Some(Key::User),
        );
        let expected = "user,cpu_hours,gpu_hours\n'@ada,3.000000,0.000000\nbob,1.500000,0.000000\n";
        assert_eq!(as_csv(&["user"], &rows).unwrap(), expected);
    }
}
