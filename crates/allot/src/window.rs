//! `allot window`

use allot_client::{Client, Failure};
use allot_model::api::{NewWindow, WindowFilter, WindowStatus};
use allot_model::{Invalid, Name, Span, When, Window, WindowedJob};
use jiff::tz::TimeZone;
use miette::{IntoDiagnostic, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;

use crate::job_flags::{pair, selector};
use crate::print::{self, Format, Table};
use crate::{moment, words};

/// More would bury the rest. `--json` has them all.
const MOST_JOBS_SHOWN: usize = 20;
const MOST_NAMES_IN_A_CELL: usize = 4;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Keep nodes for a span of time, and name the work that is in the way
    Create(Box<Creation>),
    /// List the windows that have not ended
    List {
        /// Also those that have
        #[arg(short, long)]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
    /// End a window now, or call it off
    Delete {
        /// As `window list` has it
        name: String,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("nodes").required(true))]
pub(crate) struct Creation {
    /// A word to know it by, such as repair
    name: Name,
    /// These nodes
    #[arg(long, group = "nodes", value_delimiter = ',', num_args = 1..)]
    node: Vec<Name>,
    /// The nodes with this label, also those that get it later
    #[arg(long, group = "nodes", value_name = "KEY=VALUE", value_parser = pair)]
    selector: Vec<(String, String)>,
    /// When it opens: now, 2h (from now), 18:00, 2027-01-31 or '2027-01-31 14:00'
    #[arg(long, value_name = "WHEN", value_parser = opening)]
    from: When,
    /// How long it lasts, such as 90m or 2d
    #[arg(long = "for", value_name = "SPAN")]
    length: Span,
    /// It is for these queues and those under them [default: for nobody]
    #[arg(short, long, value_delimiter = ',', num_args = 1..)]
    queue: Vec<String>,
    /// Make nothing, and say what it would do
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(command: Command) -> Result<()> {
    let client = Client::default();
    match command {
        Command::Create(creation) => create(&client, *creation).await,
        Command::List { all, format } => {
            let windows = list(&client, all).await?;
            format.print(&windows, || print::line(table(&windows)))
        }
        Command::Delete { name } => {
            let route = format!("/windows/{}", utf8_percent_encode(&name, NON_ALPHANUMERIC));
            client.send(Method::DELETE, &route, |request| request).await?;
            print::note(format_args!("window {name} is deleted"));
            Ok(())
        }
    }
}

/// Earliest first. With `all`, also those that have ended.
pub(crate) async fn list(client: &Client, all: bool) -> Result<Vec<WindowStatus>, Failure> {
    client.list_if_served("/windows", &WindowFilter { all, ..WindowFilter::default() }).await
}

/// `opens in 2h`
pub(crate) fn phase(window: &Window) -> String {
    match words::now() {
        now if now < window.from => format!("opens in {}", words::span(window.from - now)),
        now if now < window.until => format!("ends in {}", words::span(window.until - now)),
        _ => format!("ended {}", words::ago(window.until)),
    }
}

fn opening(text: &str) -> Result<When, Invalid> {
    if text.trim() == "now" { Ok(When::In(Span::ZERO)) } else { text.parse() }
}

async fn create(client: &Client, creation: Creation) -> Result<()> {
    let Creation { name, node, selector: labels, from, length, queue, dry_run, format } = creation;
    let request = NewWindow {
        name,
        nodes: node.into_iter().collect(),
        selector: selector(&labels).unwrap_or_default(),
        from: from.in_zone(words::now(), &TimeZone::system()).into_diagnostic()?,
        length,
        queues: queue,
        dry_run,
    };
    let status: WindowStatus = client.post("/windows", &request).await?;
    if status.effect.nodes == 0 {
        print::note(format_args!("warning: no node has {} now", status.window.selector));
    }
    format.print(&status, || describe(&status, dry_run).iter().try_for_each(print::text))
}

fn describe(WindowStatus { window, effect }: &WindowStatus, is_dry_run: bool) -> Vec<String> {
    let (keeps, will) = if is_dry_run { ("would keep", "would") } else { ("keeps", "will") };
    let (nodes, whom) = (words::count(effect.nodes, "node"), whom(window));
    let (name, [from, until]) = (&window.name, [window.from, window.until].map(moment::show));
    let mut lines =
        vec![format!("window {name} {keeps} {nodes} for {whom}, from {from} until {until}")];
    for (heading, jobs) in [
        (format!("it {will} evict these, unless they end first:"), &effect.evicts),
        (format!("it cannot move these, which {will} run on into it:"), &effect.cannot_move),
    ] {
        if !jobs.is_empty() {
            lines.push(heading);
        }
        lines.extend(jobs.iter().take(MOST_JOBS_SHOWN).map(|it| {
            let WindowedJob { job, user, queue, tasks } = it;
            format!("  {} of job {job}, of {user} in {queue}", words::count(*tasks, "task"))
        }));
        if jobs.len() > MOST_JOBS_SHOWN {
            let more = jobs.len() - MOST_JOBS_SHOWN;
            lines.push(format!("  and {more} more; see them with --json"));
        }
    }
    if effect.evicts.is_empty() && effect.cannot_move.is_empty() {
        lines.push("nothing that runs now is in its way".to_owned());
    }
    lines
}

fn whom(window: &Window) -> String {
    if window.queues.is_empty() { "nobody".to_owned() } else { few(window.queues.iter()) }
}

fn few(names: impl ExactSizeIterator<Item = impl std::fmt::Display>) -> String {
    let more = names.len().saturating_sub(MOST_NAMES_IN_A_CELL);
    let first = words::list(names.take(MOST_NAMES_IN_A_CELL));
    if more == 0 { first } else { format!("{first} and {more} more") }
}

fn table(windows: &[WindowStatus]) -> Table {
    let mut table = Table::new(&[
        "WINDOW",
        "STATE",
        "FROM",
        "UNTIL",
        "NODES",
        "FOR",
        "EVICTS JOBS",
        "CANNOT MOVE",
    ]);
    for WindowStatus { window, effect } in windows {
        let nodes = match window.selector.is_empty() {
            true => few(window.nodes.iter()),
            false => window.selector.to_string(),
        };
        let jobs = |jobs: &[WindowedJob]| few(jobs.iter().map(|it| it.job));
        table.row(&[
            &window.name,
            &phase(window),
            &moment::show(window.from),
            &moment::show(window.until),
            &nodes,
            &whom(window),
            &jobs(&effect.evicts),
            &jobs(&effect.cannot_move),
        ]);
    }
    table
}
