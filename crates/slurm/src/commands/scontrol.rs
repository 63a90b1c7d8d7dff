//! `scontrol`

mod records;
mod show;
mod update;

use allot_model::api::{Change, Job};

use super::changes::{self, Targets};
use crate::fault::{Fault, Result};
use crate::request::Caller;
use crate::say;
use crate::syntax::Standing::{Harmless, Honoured, Refused};
use crate::syntax::{Grammar, Options};
use crate::view::choice;
use crate::view::{Jobs, Listed, Reference, State};

pub(super) const GRAMMAR: Grammar = Grammar {
    command: "scontrol",
    lists: &[
        (Honoured, "a,all M,clusters|cluster= h,help hide local o,oneliner Q,quiet v,verbose"),
        (Harmless, "d,details"),
        (Refused, "federation F,future json sibling u,uid= yaml"),
    ],
    variables: "",
};

pub(super) const OPERANDS: &str = "COMMAND

Commands:
  show job|step|node|partition [NAME]
  show config
  show hostnames|hostlist|hostlistsorted [LIST]
  hold|release|requeue|requeuehold JOB…
  update JobId=JOB TimeLimit=|Priority=|Nice=|Account=|StartTime=|JobName=|Comment=|ArrayTaskThrottle=…
  update NodeName=LIST State=DRAIN|RESUME [Reason=TEXT]
  write batch_script JOB [FILE]
  ping";

pub(super) async fn run(caller: Caller, options: Options, words: Vec<String>) -> Result<u8> {
    options.read("clusters", |list| caller.site.check_clusters(list))?;
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let (verb, rest) =
        words.split_first().ok_or(Fault::new("name a command; `scontrol --help` lists them"))?;
    let verbs = [
        "show",
        "hold",
        "uhold",
        "release",
        "requeue",
        "requeuehold",
        "update",
        "write",
        "ping",
        "version",
    ];
    match keyword(verb, &verbs) {
        Some("show") => show::run(&caller, rest, options.has("oneliner")).await,
        Some("hold" | "uhold") => change(&caller, rest, &[Change::Hold]).await,
        Some("release") => change(&caller, rest, &[Change::Release]).await,
        Some("requeue") => change(&caller, rest, &[Change::Requeue]).await,
        Some("requeuehold") => change(&caller, rest, &[Change::Hold, Change::Requeue]).await,
        Some("update") => update::run(&caller, rest).await,
        Some("write") => write_script(&caller, rest).await,
        Some("ping") => {
            choice::identity(&caller.client).await?;
            say::line(format_args!("Slurmctld(primary) at {} is UP", caller.client.server().await?))
                .map(|()| 0)
        }
        Some(_) => say::line(super::VERSION).map(|()| 0),
        None => Err(Fault::new(format_args!(
            "allot has no `scontrol {verb}`; `scontrol --help` lists what it has"
        ))),
    }
}

/// The first of `known` that begins as written, in any case.
fn keyword<'a>(written: &str, known: &[&'a str]) -> Option<&'a str> {
    let written = written.to_lowercase();
    let fits = |word: &&str| written.len() > 1 && word.starts_with(&written);
    known.iter().copied().find(|word| *word == written).or(known.iter().copied().find(fits))
}

/// Each may have `JobId=` in front, or be `Name=…` for the user's jobs of that name.
async fn find(Caller { client, .. }: &Caller, words: &[&str]) -> Result<Jobs> {
    let mut references = Vec::new();
    for word in words {
        match word.split_once('=').map(|(key, value)| (key.to_lowercase(), value)) {
            Some((key, name)) if key.ends_with("name") => {
                let namesakes =
                    crate::request::dependencies::namesakes(client, Some(name.into())).await?;
                references.extend(namesakes.iter().map(|job| Reference::to(job.id)));
            }
            keyed => references.extend(choice::references([keyed.map_or(*word, |(_, ids)| ids)])?),
        }
    }
    let jobs = Jobs::named(client, &references, false).await?;
    let is_found =
        |reference: &&Reference| jobs.all().iter().any(|listed| listed.has_id(reference.job));
    match references.iter().find(|it| !is_found(it)) {
        Some(missing) => {
            Err(Fault::new(format_args!("Invalid job id specified for job {missing}")))
        }
        None if references.is_empty() => Err(Fault::new("Invalid job id specified")),
        None => Ok(jobs),
    }
}

async fn change(caller: &Caller, words: &[&str], all: &[Change]) -> Result<u8> {
    let (jobs, mut status) = (find(caller, words).await?, 0);
    if let Some(over) = jobs.all().iter().find(|listed| listed.details.job.state.is_final()) {
        let id = over.details.job.id;
        let hint = if all.contains(&Change::Requeue) {
            format!("; `allot retry {id}` runs it again")
        } else {
            String::new()
        };
        return Err(Fault::new(format_args!("Job has already finished for job {id}{hint}")));
    }
    let is_pending = jobs.elements().all(|element| element.state() == State::Pending);
    if is_pending && all.contains(&Change::Requeue) {
        return Err(Fault::new("Job is pending execution"));
    }
    let forbids = |listed: &&Listed| !listed.spec().restart && all.contains(&Change::Requeue);
    if let Some(listed) = jobs.all().iter().find(forbids) {
        let id = listed.details.job.id;
        return Err(Fault::new(format_args!(
            "Requested operation is presently disabled for job {id}"
        )));
    }
    let targets = Targets::of(jobs.elements(), false);
    for change in all {
        // Releasing what is not held is no fault.
        status |= changes::report(
            targets.change(&caller.client, change.clone()).await?,
            *change == Change::Release,
        );
    }
    Ok(status)
}

async fn write_script(caller: &Caller, words: &[&str]) -> Result<u8> {
    let (job, file) = match words {
        [what, job, file @ ..] if keyword(what, &["batch_script"]).is_some() => (job, file.first()),
        _ => return Err(Fault::new("allot has only `scontrol write batch_script JOB [FILE]`")),
    };
    let id = find(caller, &[job])
        .await?
        .all()
        .first()
        .map_or(allot_model::JobId(0), |it| it.details.job.id);
    let script = caller.client.get::<Job>(&format!("/jobs/{id}")).await?.spec.script;
    let script =
        script.ok_or(Fault::new(format_args!("job {id} has no script that you may read")))?;
    match file.map_or(format!("slurm-{id}.sh"), |file| (*file).to_owned()) {
        file if file == "-" => say::out(&script)?,
        file => {
            std::fs::write(&file, script).map_err(Fault::of(&file))?;
            say::line(format_args!("batch script for job {id} written to {file}"))?;
        }
    }
    Ok(0)
}
