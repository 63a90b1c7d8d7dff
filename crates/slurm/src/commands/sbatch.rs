//! `sbatch`

use std::path::Path;

use allot_model::{CPU, JobId, JobSpec, WHOLE, read_script};

use crate::fault::{Fault, Result};
use crate::plan::Plan;
use crate::request::{self, Caller, Request, lease};
use crate::say;
use crate::syntax::{Options, directives, hosts};
use crate::view::{Jobs, Reference, State, words};

pub(super) async fn run(
    caller: Caller,
    mut options: Options,
    mut words: Vec<String>,
) -> Result<u8> {
    let path = (!words.is_empty()).then(|| words.remove(0));
    let (name, script) = match (options.text("wrap"), &path) {
        (Some(_), Some(_)) => {
            return Err(Fault::new("Script arguments not permitted with --wrap option"));
        }
        (Some(line), None) => ("wrap".to_owned(), format!("#!/bin/sh\n{line}\n")),
        (None, path) => read(path.as_deref(), &mut options)?,
    };
    request::judge(&options)?;
    let job =
        JobSpec { name: Some(name), script: Some(script), command: words, ..JobSpec::default() };
    let origin = path.and_then(|path| std::path::absolute(path).ok());
    let plan = Plan { script: origin.map(|path| path.display().to_string()), ..Plan::default() };
    let request = Request::new(&caller, &options, job, plan).await?;
    if options.has("test-only") {
        return foretell(&caller, request).await;
    }

    let ids = request.send(&caller.client).await?;
    let cluster = options.has("clusters").then(|| caller.site.cluster());
    match (ids[0], options.has("parsable"), cluster) {
        (id, true, None) => say::line(id)?,
        (id, true, Some(cluster)) => say::line(format_args!("{id};{cluster}"))?,
        _ if options.has("quiet") => {}
        (id, false, None) => say::line(format_args!("Submitted batch job {id}"))?,
        (id, false, Some(cluster)) => {
            say::line(format_args!("Submitted batch job {id} on cluster {cluster}"))?
        }
    }
    if !options.has("wait") {
        // Exiting here skips the client's destructors, which would add a thirtieth to the command's
        // time.
        std::process::exit(0);
    }
    wait(&caller, ids).await
}

/// Gives the job's usual name and its script, and adds the script's directives to `options`.
fn read(path: Option<&str>, options: &mut Options) -> Result<(String, String)> {
    // Slurm also looks for the script where a shell would.
    let search = |name: &str| crate::install::first_in(&std::env::var("PATH").ok()?, name);
    let elsewhere = path.filter(|path| !Path::new(path).exists()).and_then(search);
    let file = elsewhere.or(path.map(Into::into));
    let (name, script) = read_script(&file.unwrap_or("-".into()))?;
    if !script.starts_with("#!") {
        return Err(Fault::new(format_args!(
            "{name} does not look like a batch script. The first line must start with #! followed \
             by the path to an interpreter, as in #!/bin/sh"
        )));
    }
    let mut warnings = directives::read(&script, options)?;
    if !options.has("ignore-pbs") {
        warnings.extend(directives::read_pbs(&script, options)?);
    }
    warnings.iter().for_each(say::warning);
    if let Some(given) = options.get("wrap") {
        return Err(given.remark("cannot stand in a script").into());
    }
    let file_name = path.and_then(|path| Path::new(path).file_name()?.to_str());
    Ok((file_name.unwrap_or("sbatch").to_owned(), script))
}

async fn foretell(caller: &Caller, request: Request) -> Result<u8> {
    let (job, run) = request.dry_run(&caller.client).await?;
    let cpus: u64 = job
        .demands()
        .map(|(rooms, it)| u64::from(rooms) * it.get(CPU).unwrap_or(WHOLE) / WHOLE)
        .sum();
    let (nodes, partition) =
        (hosts::compress(run.starts.iter().map(|it| &*it.node)), run.partition);
    match run.why.reasons.first().filter(|_| nodes.is_empty()) {
        Some(reason) => say::note(format_args!("the job would wait: {}", reason.message)),
        None => say::note(format_args!(
            "Job to start at {} using {cpus} processors on nodes {nodes} in partition {partition}",
            words::moment(Some(words::now()), "")
        )),
    }
    Ok(0)
}

/// Gives the highest status of the job's elements, or 1 for one that has none.
async fn wait(caller: &Caller, ids: Vec<JobId>) -> Result<u8> {
    for id in &ids {
        lease::until_over(&caller.client, *id).await?;
    }
    let (client, array) = (&caller.client, [Reference::to(ids[0])]);
    let jobs = Jobs::named(client, &array, true).await?;
    let statuses = jobs.elements().map(|element| match (element.state(), element.exit()) {
        (State::Completed, _) => 0,
        (_, (code, _)) => (code as u8).max(1),
    });
    Ok(statuses.max().unwrap_or(1))
}
