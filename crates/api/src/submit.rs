//! The routes that take new jobs, and what they refuse before a driver sees it.

use std::sync::Arc;

use allot_model::api::{Environment, Submit, Submitted};
use allot_model::{DryRun, Invalid, JobSpec};
use axum::Json;
use axum::extract::State;

use crate::access::{Actor, beyond_a_task};
use crate::rate_limit::RateLimit;
use crate::request::Body;
use crate::vintage::Vintage;
use crate::{BodySize, Control, Failure, Person};

const MAX_JOBS: usize = 10_000;
/// Each costs the scheduler a whole plan.
const MAX_DRY_RUNS: usize = 100;
const MAX_KEY_BYTES: usize = 128;
const MAX_WORKDIR_BYTES: usize = 4096;
/// For one job, and for the environment. Linux passes little more than both to a process.
const MAX_PART_BYTES: usize = 1 << 20;

pub(crate) async fn submit_jobs<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    size: BodySize,
    Body(request): Body<Submit>,
) -> Result<Json<Submitted>, Failure> {
    let request = checked(&person, request, size, MAX_JOBS).await?;

    Ok(Json(backend.submit(person, request, size).await?))
}

pub(crate) async fn dry_run_jobs<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    rate: RateLimit,
    vintage: Vintage,
    size: BodySize,
    Body(request): Body<Submit>,
) -> Result<Json<Vec<DryRun>>, Failure> {
    let request = checked(&person, request, size, MAX_DRY_RUNS).await?;
    rate.admit(&person, request.jobs.len() as u32).await?;

    Ok(Json(vintage.suit(backend.dry_run(person, request).await?)))
}

async fn checked(
    by: &Person,
    request: Submit,
    size: BodySize,
    most: usize,
) -> Result<Submit, Failure> {
    if by.task.is_some_and(|task| !task.may_submit) {
        return Err(beyond_a_task().into());
    }
    Ok(size.work(move || check(&request, most).map(|()| request)).await??)
}

fn check(request: &Submit, most: usize) -> Result<(), Invalid> {
    if !(1..=most).contains(&request.jobs.len()) {
        return Err(Invalid::new(format!("a request has from 1 to {most} jobs")).at("jobs"));
    }
    let is_key = |key: &String| {
        (1..=MAX_KEY_BYTES).contains(&key.len()) && key.bytes().all(|byte| byte.is_ascii_graphic())
    };
    if !request.idempotency_key.iter().all(is_key) {
        let message = format!("must be from 1 to {MAX_KEY_BYTES} visible ASCII characters");
        return Err(Invalid::new(message).at("idempotency_key"));
    }
    if request.workdir.as_ref().is_some_and(|workdir| workdir.len() > MAX_WORKDIR_BYTES) {
        return Err(Invalid::new(format!("has over {MAX_WORKDIR_BYTES} bytes")).at("workdir"));
    }
    check_environment(&request.environment).map_err(|error| error.at("environment"))?;
    request.jobs.iter().enumerate().try_for_each(|(index, job)| {
        check_job(job).map_err(|error| error.at(format_args!("jobs[{index}]")))
    })
}

fn check_environment(environment: &Environment) -> Result<(), Invalid> {
    check_size(environment)?;
    let is_bad = |name: &String| name.is_empty() || name.contains(['=', '\0']);
    match environment.iter().find(|(name, value)| is_bad(name) || value.contains('\0')) {
        Some((name, _)) => Err(Invalid::new(format!("{name:?} cannot be given to a process"))),
        None => Ok(()),
    }
}

fn check_job(job: &JobSpec) -> Result<(), Invalid> {
    check_size(job)?;
    job.validate()?;
    check_environment(&job.env).map_err(|error| error.at("env"))?;
    let commands = || job.groups.iter().map(|group| &group.command);
    // With `first_only`, the other groups run nothing.
    let mut running = commands().take(if job.first_only { 1 } else { usize::MAX });
    let is_lacking =
        job.command.is_empty() && (job.groups.is_empty() || running.any(Vec::is_empty));
    if is_lacking && job.script.is_none() {
        Err(Invalid::new("a job needs a command to run").at("command"))
    } else if job.warn_before.zip(job.time_limit).is_some_and(|(warning, limit)| warning >= limit) {
        // Only here, since a stored job may have got a shorter limit from its queue or an update.
        Err(Invalid::new("must be shorter than the time limit").at("warn_before"))
    } else if commands()
        .chain([&job.command, &job.wrapper])
        .flatten()
        .any(|word| word.contains('\0'))
    {
        Err(Invalid::new("cannot hold a zero byte").at("command"))
    } else {
        Ok(())
    }
}

fn check_size(part: &impl serde::Serialize) -> Result<(), Invalid> {
    match serde_json::to_vec(part) {
        Ok(json) if json.len() <= MAX_PART_BYTES => Ok(()),
        _ => Err(Invalid::new(format!("is larger than {} MiB", MAX_PART_BYTES >> 20))),
    }
}
