//! `allot window`

use allot_client::{Client, Failure};
use allot_model::api::{NewWindow, WindowFilter, WindowStatus};
use allot_model::{Invalid, Name, Span, Time, When, Window, WindowedJob};
use clap::error::ErrorKind;
use jiff::tz::TimeZone;
use miette::{IntoDiagnostic, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;

use crate::terminal::print::{self, Format, Table};
use crate::terminal::values::{pair, selector};
use crate::terminal::{moment, words};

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
#[command(group = clap::ArgGroup::new("end").required(true))]
#[command(override_usage = "allot window create <NAME> <--node <NODE>...|--selector <KEY=VALUE>> \
    --from <WHEN> <--for <SPAN>|--until <WHEN>> [OPTIONS]")]
pub(crate) struct Creation {
    /// A word to know it by, such as repair. It is needed, and goes before the flags
    // Optional only so that `create` can say why it is missing from `--node n1 repair`.
    name: Option<Name>,
    /// These nodes
    #[arg(long, group = "nodes", value_delimiter = ',', num_args = 1..)]
    node: Vec<Name>,
    /// The nodes with this label, also those that get it later
    #[arg(long, group = "nodes", value_name = "KEY=VALUE", value_parser = pair)]
    selector: Vec<(String, String)>,
    /// When it opens: now, 2h (from now), 18:00, 2027-01-31 or '2027-01-31 14:00'
    #[arg(long, value_name = "WHEN", value_parser = parse_when)]
    from: When,
    /// How long it lasts, such as 90m or 2d
    #[arg(long = "for", group = "end", value_name = "SPAN", value_parser = parse_length)]
    length: Option<Span>,
    /// When it ends, written as for --from. A time of day is the first such after it opens
    #[arg(long, group = "end", value_name = "WHEN", value_parser = parse_when)]
    until: Option<When>,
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

/// The seconds that a number with no unit would stand for, unless it is 0. Whoever types `18` more
/// likely means 18:00, and a window that opened in 18 seconds would evict at once.
fn bare_seconds(text: &str) -> Option<Span> {
    let has_unit = text.trim().ends_with(char::is_alphabetic);
    text.parse().ok().filter(|span| !has_unit && *span != Span::ZERO)
}

fn parse_when(text: &str) -> Result<When, Invalid> {
    if text.trim() == "now" {
        Ok(When::In(Span::ZERO))
    } else if bare_seconds(text).is_some_and(|span| Time::ZERO + span < When::LEAST_UNIX_TIME) {
        Err(Invalid::new(
            "a bare number is ambiguous; write it like now, 2h (from now), 18:00, 2027-01-31 or \
             '2027-01-31 14:00'",
        ))
    } else {
        text.parse()
    }
}

fn parse_length(text: &str) -> Result<Span, Invalid> {
    match bare_seconds(text) {
        Some(_) => Err(Invalid::new("a bare number is ambiguous; write it like 90m, 2h or 2d")),
        None => text.parse(),
    }
}

fn length_between(from: When, until: When, now: Time, zone: &TimeZone) -> Result<Span, Invalid> {
    let opens = from.in_zone(now, zone)?.time(now)?;
    let ends = until.in_zone(opens, zone)?.time(now)?;
    if ends <= opens {
        let [opens, ends] = [opens, ends].map(moment::show);
        return Err(Invalid::new(format!("--until ({ends}) must be after --from ({opens})")));
    }
    Ok(ends - opens)
}

async fn create(client: &Client, creation: Creation) -> Result<()> {
    let Creation { name, node, selector: labels, from, length, until, queue, dry_run, format } =
        creation;
    let Some(name) = name else {
        let message = "the window has no name. --node and --queue take every word that follows \
            them, so put it first: allot window create NAME --node …\n";
        clap::Error::raw(ErrorKind::MissingRequiredArgument, message).exit()
    };
    let (now, zone) = (words::now(), TimeZone::system());
    let length = match until {
        Some(until) => length_between(from, until, now, &zone).into_diagnostic()?,
        None => length.unwrap_or_default(),
    };
    let request = NewWindow {
        name,
        nodes: node.into_iter().collect(),
        selector: selector(&labels).unwrap_or_default(),
        from: from.in_zone(now, &zone).into_diagnostic()?,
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
    words::few(names, MOST_NAMES_IN_A_CELL)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn until_gives_the_length_from_the_opening() {
        // Noon on 1 January 2027.
        let now = Time::ZERO + Span::from_seconds(1_798_804_800);
        for (from, until, expected) in [
            ("now", "18:00", Some("6h")),
            ("0", "1798808400", Some("1h")),
            ("22:00", "06:00", Some("8h")),
            ("2027-01-31 14:00", "18:00", Some("4h")),
            ("1h", "3h", Some("2h")),
            ("3h", "1h", None),
        ] {
            let [from, until] = [from, until].map(|text| parse_when(text).unwrap());
            let length = length_between(from, until, now, &TimeZone::UTC).ok();
            assert_eq!(length.map(|it| it.to_string()).as_deref(), expected, "{from} {until}");
        }
    }
}
