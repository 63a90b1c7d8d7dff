//! `srun`

use std::path::PathBuf;

use allot_client::Client;
use allot_client::home::Contact;

use crate::allocation::Allocation;
use crate::fault::{Fault, Result};
use crate::request::lease::Lease;
use crate::request::{self, Caller};
use crate::signals::Signals;
use crate::step::Step;
use crate::syntax::{Given, Options, Origin};
use crate::view::{Jobs, Reference};
use crate::{node, say};

/// A step within a job can do nothing with these.
const ONLY_FOR_JOBS: &str = "account begin clusters comment constraint cpus-per-gpu dependency hold \
    mail-type mincpus nice nodefile partition prefer priority qos signal wckey";

pub(super) async fn run(mut caller: Caller, options: Options, command: Vec<String>) -> Result<u8> {
    if options.text("mpi") == Some("list") {
        return say::out("MPI plugin types are...\n\tnone\n\tpmi2\n").map(|()| 0);
    } else if command.is_empty() {
        return Err(Fault::new("No command given to execute."));
    } else if command.iter().any(|word| word == ":") {
        return Err(Fault::new("allot has no heterogeneous jobs, whose parts a `:` separates"));
    }
    request::judge(&options)?;
    let Some((allocation, folder)) = find_job(&caller.client, &options).await? else {
        return run_as_job(&caller, &options, command).await;
    };
    for given in options.all().into_iter().filter(|given| given.origin == Origin::Flag) {
        if ONLY_FOR_JOBS.split_whitespace().any(|name| name == given.name) {
            say::warning(given.remark("is ignored within a job, which has its terms already"));
        } else if request::size::MEMORY_OPTIONS.contains(&given.name) && given.value != "0" {
            say::warning(given.remark("steps share all the memory that the job has on their node"));
        }
    }
    // A script's own token is for the job's cluster, whichever its user's files name.
    if node::own_attempt().is_some_and(|own| own.job == allocation.attempt.job)
        && let Ok(Some(contacts)) = Contact::of_task()
    {
        caller.client = Client::of_any(contacts);
    }
    let step = Step::new(&caller, &options, command, false)?;
    step.run_within(&allocation, folder.as_deref(), &mut Signals::listen()?).await
}

async fn run_as_job(caller: &Caller, options: &Options, command: Vec<String>) -> Result<u8> {
    let (step, mut signals) = (Step::new(caller, options, command, true)?, Signals::listen()?);
    let mut of_job = options.clone();
    of_job.retain(|given| !["input", "output", "error"].contains(&given.name));
    let lease = Lease::take(caller, &of_job, step.name(), true, &mut signals).await?;
    let id = lease.allocation.attempt.job;
    let on_loss =
        || say::note(format_args!("job {id} has been stopped; `allot job {id}` says why"));
    lease.keep_during(step.run_alone(&lease.allocation, &mut signals), on_loss).await
}

/// Also gives the folder through which its steps share it, if this machine has that.
async fn find_job(
    client: &Client,
    options: &Options,
) -> Result<Option<(Allocation, Option<PathBuf>)>> {
    // A script unsets the job's id to make a job of its own.
    let Some(given) = options.get("jobid") else { return Ok(None) };
    let reference: Reference = given.read(str::parse)?;
    let inherited =
        Allocation::inherited().filter(|(it, _)| Reference::to(it.ids().own) == reference);
    match inherited {
        Some((allocation, folder)) => Ok(Some((allocation, Some(folder)))),
        None => Ok(Some((look_up(client, reference, given).await?, None))),
    }
}

async fn look_up(client: &Client, reference: Reference, given: &Given) -> Result<Allocation> {
    let jobs = Jobs::named(client, std::slice::from_ref(&reference), false).await?;
    let mut running = jobs.elements().filter_map(|element| Allocation::of(&element));
    let cause = match (running.next(), running.next()) {
        (Some(allocation), None) => return Ok(allocation),
        (Some(_), Some(_)) => "is an array; name one element",
        (None, _) if jobs.all().is_empty() => "does not exist",
        (None, _) => "is not running",
    };
    Err(Fault::new(given.origin.remark(format_args!("job {reference} {cause}"))))
}
