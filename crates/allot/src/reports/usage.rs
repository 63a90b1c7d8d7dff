//! `allot usage`

mod rows;
mod standing;

use std::collections::BTreeMap;

use allot_client::Client;
use allot_model::Time;
use allot_model::api::UsageFilter;
use miette::{IntoDiagnostic, Result};

use self::rows::{Row, add_up, as_csv, table};
use self::standing::Standing;
use crate::terminal::print::{self, BadUsage, Format};
use crate::terminal::{budgets, moment, records, words};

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
    /// Add columns to the CSV for the hours that were used, and those that were measured
    #[arg(long, requires = "csv")]
    used: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Key {
    Queue,
    User,
}

pub(crate) async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { since, until, queue, user, by, csv, used, format } = arguments;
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
        return print::line(as_csv(keys, &rows, used).into_diagnostic()?.trim_end());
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
