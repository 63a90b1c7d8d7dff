//! `allot rsh HOST COMMAND…`, by which `mpirun` starts its daemons in the other tasks of its gang.

use std::process::ExitCode;
use std::time::Duration;

use allot_client::home::Contact;
use allot_client::{Channel, Client, Failure, FromTask};
use allot_model::api::ErrorCode;
use allot_model::api::channel::{Control, ExecQuery, Frame};
use allot_model::{TASK_HOST_PREFIX, printable};
use miette::{Context, IntoDiagnostic, Result, miette};
use tokio::time::{sleep, timeout};

use crate::interactive::exec;

/// A daemon that cannot start says so at once. After this it is left to itself, so that a running
/// program depends on neither the server nor a channel.
const WATCH_TIME: Duration = Duration::from_secs(5);
const SERVER_PATIENCE: Duration = Duration::from_secs(600);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    host: String,
    /// Joined by spaces, for a shell to read
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, required = true)]
    command: Vec<String>,
}

pub(crate) async fn run(Arguments { host, command }: Arguments) -> Result<ExitCode> {
    let outside = || miette!("this works only inside a task of a gang");
    let (job, hosts) = (std::env::var("ALLOT_JOB").ok())
        .zip(std::env::var_os("ALLOT_HOST_FILE"))
        .ok_or_else(outside)?;
    let client = Client::of_any(Contact::of_task()?.ok_or_else(outside)?);
    let hosts =
        std::fs::read_to_string(hosts).into_diagnostic().context("cannot read the gang's hosts")?;
    let numbered = host.strip_prefix(TASK_HOST_PREFIX).and_then(|number| number.parse().ok());
    let task = numbered
        .or_else(|| hosts.lines().zip(0..).find(|(own, _)| *own == host).map(|(_, task)| task));
    let task = task.ok_or_else(|| miette!("job {job} has no task on {}", printable(&host)))?;

    let command = serde_json::json!(["/bin/sh", "-c", command.join(" ")]).to_string();
    let query = ExecQuery { command, task: Some(task), keep: true, ..ExecQuery::default() };
    let route = format!("/jobs/{job}/exec");
    let Channel { to_task: _open, mut from_task } = loop {
        match client.persist(SERVER_PATIENCE, async || client.channel(&route, &query).await).await {
            // A large gang has more tasks than a user has channels.
            Err(Failure::Refused(error)) if error.code == ErrorCode::LimitReached => {}
            opened => {
                let mut channel = opened?;
                if has_started(&mut channel.from_task).await? {
                    break channel;
                }
            }
        }
        sleep(RETRY_PAUSE).await;
    };
    match timeout(WATCH_TIME, exec::show(&mut from_task)).await {
        Ok(Err(error)) if error.is::<Failure>() => Ok(ExitCode::SUCCESS),
        Ok(ended) => ended,
        Err(_) => Ok(ExitCode::SUCCESS),
    }
}

/// `false` if the node closed the channel at once, as it does while the task waits for its slot.
async fn has_started(from_task: &mut FromTask) -> Result<bool> {
    loop {
        let message = from_task.next().await?;
        match Frame::read(&message) {
            Frame::Control(Control::Alive) => {}
            Frame::Control(Control::Closed) => return Ok(false),
            _ => return exec::heed(&message).await.map(|_| true),
        }
    }
}
