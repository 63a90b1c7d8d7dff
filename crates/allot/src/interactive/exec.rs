//! `allot exec`

use std::process::ExitCode;

use allot_client::terminal::{self, Borrowed};
use allot_client::{Channel, Client, FromTask};
use allot_model::api::channel::{Control, ExecQuery, Frame, Stream};
use allot_model::printable;
use miette::{IntoDiagnostic, Result, bail};
use tokio::io::{stderr, stdout};

use crate::following::which::Which;
use crate::interactive::console::input::{Fed, Input};
use crate::terminal::print;
use crate::terminal::signals::Signals;

/// In bytes. The command goes into a URL, where each byte may take three, and a URL holds 64 KiB.
const LONGEST_COMMAND: usize = 16 << 10;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An id, or a name that only one unfinished job has
    job: Which,
    /// The task to run it in [default: the lowest that runs]
    #[arg(long, value_name = "N")]
    task: Option<u32>,
    /// Pass stdin on to the command
    #[arg(long)]
    stdin: bool,
    /// Give the command a terminal, and pass stdin on to that
    #[arg(long)]
    tty: bool,
    /// The program to run, and its arguments
    #[arg(trailing_var_arg = true, required = true)]
    command: Vec<String>,
}

pub(crate) async fn run(
    Arguments { job, task, stdin, tty, command }: Arguments,
) -> Result<ExitCode> {
    let client = Client::default();
    let route = format!("/jobs/{}/exec", job.find_only(&client).await?);
    let (command, terminal) =
        (serde_json::to_string(&command).into_diagnostic()?, tty.then(terminal::kind));
    if command.len() > LONGEST_COMMAND {
        let help = "pass a long script as stdin: allot exec JOB --stdin -- sh < script";
        bail!(
            help = help,
            "the command has {} bytes, and may have {LONGEST_COMMAND}",
            command.len()
        );
    }
    let (rows, columns) = terminal::size().map(|size| (size.rows, size.columns)).unzip();
    let query = ExecQuery { command, task, stdin, keep: false, terminal, rows, columns };
    let Channel { mut to_task, mut from_task } = client.channel(&route, &query).await?;

    let signals = Signals::listen_as_terminal()?;
    let mut input = if stdin || tty { Input::from_stdin(tty) } else { Input::none() };
    let _terminal = Borrowed::if_wanted(tty)?;
    // Leaving closes the channel, which hangs the command up.
    tokio::select! {
           status = show(&mut from_task) => status,
           fed = input.feed(&mut to_task, None) => {
    let Fed::Detached = fed?;
    bail!("you have detached, which hangs the command up")
    }
           () = signals.first() => Ok(signals.status().unwrap_or(ExitCode::FAILURE)),
       }
}

pub(crate) async fn show(from_task: &mut FromTask) -> Result<ExitCode> {
    loop {
        if let Some(status) = heed(&from_task.next().await?).await? {
            return Ok(status);
        }
    }
}

/// Gives the command's status, if that is what the message tells.
pub(crate) async fn heed(message: &[u8]) -> Result<Option<ExitCode>> {
    match Frame::read(message) {
        Frame::Data(Stream::Stderr, data) => print::bytes(stderr(), data).await?,
        Frame::Data(_, data) => print::bytes(stdout(), data).await?,
        Frame::Control(Control::Exited { status }) => {
            return Ok(Some(u8::try_from(status).unwrap_or(1).into()));
        }
        Frame::Control(Control::Closed) => bail!("the task has ended"),
        Frame::Control(Control::Failed { message }) => bail!("{}", printable(message)),
        Frame::Control(_) => {}
    }
    Ok(None)
}
