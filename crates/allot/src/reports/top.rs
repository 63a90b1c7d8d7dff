//! `allot top`

mod holders;
mod screen;

use std::io::{self, IsTerminal};
use std::time::Duration;

use allot_client::{Client, Failure};
use allot_model::api::{
    JobFilter, JobSummary, Overview, Page, Paging, PartitionStatus, QueueMeasured,
};
use allot_model::{QueueStatus, Span, printable};
use miette::Result;
use tokio::time::sleep;

use self::holders::Holders;
use self::screen::{Input, Screen};
use crate::following::jobs;
use crate::reports::queues;
use crate::terminal::print::{self, Table};
use crate::terminal::signals::Signals;
use crate::terminal::{meters, moment, words};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// More than the tallest terminal shows.
const MOST_JOBS: u32 = 200;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The time between updates
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    interval: Span,
    /// Print it once [default: unless stdout is a terminal]
    #[arg(long)]
    once: bool,
}

struct Cluster {
    overview: Overview,
    queues: Vec<QueueStatus>,
    jobs: Page<JobSummary>,
    measures: Vec<QueueMeasured>,
}

pub(crate) async fn run(Arguments { interval, once }: Arguments) -> Result<()> {
    let client = Client::default();
    let mut cluster = Cluster::read(&client).await?;
    let mut holders = Holders::default();
    holders.update(&cluster.measures);
    if once || !io::stdout().is_terminal() {
        return print::line(cluster.lines(&holders, usize::MAX).join("\n"));
    }
    let (signals, mut screen) = (Signals::listen()?, Screen::enter().map_err(print::write_error)?);
    let mut trouble = String::new();
    loop {
        let update = async {
            sleep(SHORTEST_INTERVAL.max(interval.into())).await;
            Cluster::read(&client).await
        };
        let status = format!("allot  {}  q leaves  {trouble}", moment::show(cluster.overview.time));
        screen
            .draw(&status, |height| cluster.lines(&holders, height))
            .map_err(print::write_error)?;
        tokio::select! {
            () = signals.first() => return Ok(()),
            input = screen.input() => if input == Input::Leave {
                return Ok(());
            },
            update = update => match update {
                Ok(update) => {
                    holders.update(&update.measures);
                    (cluster, trouble) = (update, String::new());
                }
                Err(failure) => trouble = printable(failure),
            },
        }
    }
}

impl Cluster {
    async fn read(client: &Client) -> Result<Self, Failure> {
        let filter = JobFilter { limit: Some(MOST_JOBS), ..JobFilter::default() };
        let (overview, queues) = (client.get("/overview").await?, queues::list(client).await?);
        let measures = client.list_if_served("/queues/measures", &Paging::default()).await?;
        Ok(Self { overview, queues, jobs: client.query("/jobs", &filter).await?, measures })
    }

    /// Each part may take half of the height that those above it have left.
    fn lines(&self, holders: &Holders, height: usize) -> Vec<String> {
        let Overview { partitions, attention, .. } = &self.overview;
        let is_active = |queue: &&QueueStatus| queue.running_tasks + queue.waiting_tasks > 0;
        let queues = match self.queues.len() > height / 3 {
            true => self.queues.iter().filter(is_active).cloned().collect(),
            false => self.queues.clone(),
        };
        let concerns =
            attention.iter().map(|concern| printable(format_args!("! {}", concern.message)));
        let mut lines = Vec::new();
        for part in [
            partition_table(partitions).to_string(),
            Vec::from_iter(concerns).join("\n"),
            queues::table(&queues, partitions).to_string(),
            holders.table().map(|table| table.to_string()).unwrap_or_default(),
        ] {
            let room = height.saturating_sub(lines.len()) / 2;
            lines.extend(fit(&part, room, false));
            if !part.is_empty() {
                lines.push(String::new());
            }
        }
        let jobs = jobs::table(&self.jobs.items).to_string();
        lines.extend(fit(&jobs, height.saturating_sub(lines.len()), self.jobs.next.is_some()));
        lines
    }
}

fn fit(text: &str, room: usize, is_cut: bool) -> Vec<String> {
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    if is_cut || lines.len() > room {
        lines.truncate(room.saturating_sub(1));
        lines.push("…".to_owned());
    }
    lines
}

fn partition_table(partitions: &[PartitionStatus]) -> Table {
    let mut table = Table::new(&["PARTITION", "NODES", ">RUNNING", ">WAITING", "IN USE"]);
    for partition in partitions {
        let nodes = words::tally(&[
            (partition.nodes_up.into(), "up"),
            (partition.nodes_draining.into(), "draining"),
            (partition.nodes_down.into(), "down"),
        ]);
        let load = |(resource, whole): (&str, u64)| {
            let held = words::amount(resource, partition.used.get(resource).unwrap_or(0));
            let load = format!("{resource} {held}/{}", words::amount(resource, whole));
            let mut gauges = partition.measured.iter().flat_map(meters::gauges);
            match gauges.find(|(name, _)| *name == resource).and_then(|(_, gauge)| gauge) {
                Some(gauge) => format!("{load} ({} busy)", meters::figure(resource, gauge.busy)),
                None => load,
            }
        };
        let loads =
            words::list(partition.capacity.iter().filter(|(_, whole)| *whole > 0).map(load));
        let loads = match &partition.other_schedulers {
            Some(others) => format!("{loads}; {}", words::other_use(others)),
            None => loads,
        };
        table.row(&[
            &partition.name,
            &nodes,
            &partition.running_tasks,
            &partition.waiting_tasks,
            &loads,
        ]);
    }
    table
}
