//! `scontrol show`

use allot_model::api::JobFilter;
use allot_model::printable;

use super::{keyword, records};
use crate::commands::squeue::MIN_JOB_AGE;
use crate::fault::{Fault, Result};
use crate::request::{Caller, terms};
use crate::say;
use crate::syntax::hosts;
use crate::view::cluster::Cluster;
use crate::view::{Jobs, Reference, choice, words};

const ENTITIES: [&str; 12] = [
    "jobs",
    "jobid",
    "steps",
    "nodes",
    "nodename",
    "partitions",
    "partitionname",
    "config",
    "hostnames",
    "reservations",
    "hostlist",
    "hostlistsorted",
];

pub(super) async fn run(caller: &Caller, words: &[&str], is_one_line: bool) -> Result<u8> {
    let (entity, name) = match words {
        [entity] => entity.split_once('=').map_or((*entity, None), |(it, name)| (it, Some(name))),
        [entity, name] => (*entity, Some(*name)),
        _ => {
            return Err(Fault::new(
                "write `scontrol show job`, `node` or another, and at most one name",
            ));
        }
    };
    let Caller { client, site, .. } = caller;
    let all: Vec<Vec<String>> = match keyword(entity, &ENTITIES) {
        Some(kind @ ("hostnames" | "hostlist" | "hostlistsorted")) => {
            return show_hosts(kind, name);
        }
        Some("jobs" | "jobid") => {
            let jobs = jobs(caller, name).await?;
            let mut elements = Vec::from_iter(jobs.elements());
            elements.sort_by_key(|it| (it.array_id(), it.started().is_some()));
            if elements.is_empty() {
                return say::line("No jobs in the system").map(|()| 0);
            }
            elements.iter().map(|element| records::job(element, site)).collect()
        }
        Some("steps") => steps(caller, name).await?,
        Some("nodes" | "nodename") => {
            let cluster = Cluster::load(client).await?;
            let names = name.map(hosts::expand).transpose().map_err(Fault::new)?;
            let chosen = choose(&cluster.machines, names, |it| it.name(), "Node")?;
            chosen.into_iter().map(|machine| records::node(machine, site)).collect()
        }
        Some("partitions" | "partitionname") => {
            let cluster = Cluster::load(client).await?;
            let (all, names) = (cluster.partitions(site), name.map(|name| vec![name.to_owned()]));
            choose(&all, names, |it| it.name, "Partition")?
                .into_iter()
                .map(records::partition)
                .collect()
        }
        Some("config") => {
            return say::out(&records::config(&client.get("/config").await?, site)).map(|()| 0);
        }
        Some(_) => return say::line("No reservations in the system").map(|()| 0),
        None => return Err(Fault::new(format_args!("allot has no `scontrol show {entity}`"))),
    };
    let (between, end) = if is_one_line { (" ", "\n") } else { ("\n   ", "\n\n") };
    let text =
        |record: Vec<String>| Vec::from_iter(record.iter().map(printable)).join(between) + end;
    say::out(&String::from_iter(all.into_iter().map(text))).map(|()| 0)
}

async fn jobs(Caller { client, .. }: &Caller, name: Option<&str>) -> Result<Jobs> {
    let Some(name) = name else {
        let since = Some(words::now() - MIN_JOB_AGE);
        return Jobs::matching(client, JobFilter { since, ..JobFilter::default() }, true).await;
    };
    let jobs = Jobs::named(client, &choice::references([name])?, true).await?;
    if jobs.all().is_empty() { Err(Fault::new("Invalid job id specified")) } else { Ok(jobs) }
}

async fn steps(caller: &Caller, name: Option<&str>) -> Result<Vec<Vec<String>>> {
    let (mut jobs, references) = (jobs(caller, name).await?, choice::references(name)?);
    jobs.add_steps(&caller.client).await?;
    let mut all = Vec::new();
    for element in jobs.elements().filter(|it| it.running().next().is_some()) {
        for step in element.steps().iter().filter(|step| step.ended.is_none()) {
            if Reference::allow_step(&references, &element, &step.id.number.to_string()) {
                all.push(records::step(&element, step, &caller.site));
            }
        }
    }
    Ok(all)
}

/// All of them, unless there are `names`.
fn choose<'a, T>(
    all: &'a [T],
    names: Option<Vec<String>>,
    name_of: fn(&T) -> &str,
    kind: &str,
) -> Result<Vec<&'a T>> {
    let Some(names) = names else { return Ok(all.iter().collect()) };
    let find = |name: String| {
        all.iter()
            .find(|it| name_of(it) == name)
            .ok_or(Fault::new(format_args!("{kind} {name} not found")))
    };
    names.into_iter().map(find).collect()
}

/// Expands or compresses a list of hosts, which needs no server.
fn show_hosts(kind: &str, list: Option<&str>) -> Result<u8> {
    let own = std::env::var("SLURM_NODELIST").or_else(|_| std::env::var("SLURM_JOB_NODELIST")).ok();
    let list = list.map(String::from).or(own.filter(|_| kind == "hostnames"));
    let names = terms::nodes(&list.ok_or(Fault::new("host list is empty"))?)
        .map_err(Fault::of("Invalid hostlist"))?;
    let names = names.iter().map(String::as_str);
    match kind {
        "hostnames" => say::out(&String::from_iter(names.map(|name| printable(name) + "\n")))?,
        "hostlist" => say::line(hosts::compress(names))?,
        _ => {
            let mut names = Vec::from_iter(names);
            names.sort_by_key(|name| hosts::sort_key(name));
            say::line(hosts::compress(names))?
        }
    }
    Ok(0)
}
