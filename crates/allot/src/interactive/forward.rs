//! `allot forward`

use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::process::ExitCode;
use std::str::FromStr;

use allot_client::{Channel, Client, Failure, FromTask, ToTask};
use allot_model::api::Job;
use allot_model::api::channel::{CHUNK_BYTES, Control, ForwardQuery, Frame};
use allot_model::{JobId, printable};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use miette::{Context, IntoDiagnostic, Result, bail};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};

use crate::following::wait;
use crate::following::which::Which;
use crate::terminal::{print, words};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An id, or a name that only one unfinished job has
    job: Which,
    /// The task on whose node the port is [default: the lowest that runs]
    #[arg(long, value_name = "N")]
    task: Option<u32>,
    /// The port there, and the one to use here if that differs; a LOCAL of 0 takes any that is free
    #[arg(value_name = "[LOCAL:]PORT")]
    ports: Ports,
}

#[derive(Clone, Copy)]
struct Ports {
    local: u16,
    remote: NonZeroU16,
}

pub(crate) async fn run(Arguments { job, task, ports }: Arguments) -> Result<ExitCode> {
    let client = Client::default();
    let id = job.find_only(&client).await?;
    let job @ Job { summary, .. } = &client.get::<Job>(&format!("/jobs/{id}")).await?;
    if summary.state.is_final() {
        bail!("{}", printable(words::verdict(summary)));
    } else if let Some(task) = task.filter(|task| !job.has_task(*task)) {
        if let Some(indexes) = &job.indexes {
            bail!("job {id} has no task {task}; its tasks are {indexes}");
        }
        bail!("job {id} has {}, numbered from 0", words::count(summary.tasks, "task"));
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, ports.local)).await.into_diagnostic();
    let listener = listener
        .with_context(|| format!("cannot listen on port {}; name another as LOCAL", ports.local))?;
    print::line(listener.local_addr().into_diagnostic()?)?;
    print::note(format_args!(
        "that leads to port {} of job {id}, until it is over or you press Ctrl-C",
        ports.remote
    ));
    let query = ForwardQuery { port: ports.remote.get(), task };
    let jobs = [id];
    tokio::select! {
        refusal = serve(&client, id, &query, listener) => refusal,
        ended = wait::until_over(&client, &jobs, |_| {}) => {
            ended?.iter().map(words::verdict).for_each(print::note);
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// A connection that fails costs only itself, unless every other would be refused too.
async fn serve(
    client: &Client,
    job: JobId,
    query: &ForwardQuery,
    listener: TcpListener,
) -> Result<ExitCode> {
    let (route, mut connections) = (format!("/jobs/{job}/forward"), FuturesUnordered::new());
    let carry = async |stream| pass(client.channel(&route, query).await?, stream).await;
    loop {
        tokio::select! {
            accepted = listener.accept() => connections.push(carry(accepted.into_diagnostic()?.0)),
            Some(outcome) = connections.next() => match outcome {
                Err(report) if report.downcast_ref().is_some_and(Failure::is_denial) => return Err(report),
                Err(report) => print::note(format_args!("warning: {report}")),
                Ok(()) => {}
            },
        }
    }
}

async fn pass(Channel { to_task, from_task }: Channel, mut stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true).into_diagnostic()?;
    let (reading, writing) = stream.split();
    tokio::select! {
        () = send(reading, to_task) => Ok(()),
        received = receive(from_task, writing) => received,
    }
}

/// Returns only if the local program has reset its connection.
async fn send(mut local: ReadHalf<'_>, mut to_task: ToTask) {
    let mut buffer = Vec::with_capacity(CHUNK_BYTES);
    while let Ok(count) = local.read_buf(&mut buffer).await {
        if count == 0 {
            to_task.tell(&Control::End).await;
            return std::future::pending().await;
        }
        to_task.data(&buffer).await;
        buffer.clear();
    }
}

async fn receive(mut from_task: FromTask, mut local: WriteHalf<'_>) -> Result<()> {
    loop {
        let written = match Frame::read(&from_task.next().await?) {
            Frame::Data(_, data) => local.write_all(data).await,
            Frame::Control(Control::End) => local.shutdown().await,
            Frame::Control(Control::Closed) => return Ok(()),
            Frame::Control(Control::Failed { message }) => bail!("{}", printable(message)),
            Frame::Control(_) => Ok(()),
        };
        // A browser closes connections that it has no more use for, which is no fault.
        if written.is_err() {
            return Ok(());
        }
    }
}

impl FromStr for Ports {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (local, remote) = text.split_once(':').unwrap_or((text, text));
        let ports = local.parse().ok().zip(remote.parse().ok());
        let (local, remote) = ports.ok_or("write a port such as 8888, or two such as 9000:8888")?;
        Ok(Self { local, remote })
    }
}
