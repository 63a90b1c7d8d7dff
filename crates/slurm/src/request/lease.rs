//! A job that `salloc` or `srun` makes, and that lasts as long as that command does.

use std::pin::pin;
use std::time::Duration;

use allot_client::Client;
use allot_model::api::{Explanation, JobSummary};
use allot_model::{JobId, JobSpec, JobState};
use tokio::time::{sleep, timeout};

use super::{Caller, Request};
use crate::allocation::Allocation;
use crate::fault::{Fault, Result};
use crate::link::Link;
use crate::node::holder;
use crate::plan::Plan;
use crate::signals::Signals;
use crate::syntax::{Options, values};
use crate::view::{Jobs, Reference};
use crate::way::Way;
use crate::{roles, say};

/// The user is told of the wait only if the job takes longer than this to start.
const SILENT_TIME: Duration = Duration::from_millis(500);
const RELEASE_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Lease<'a> {
    client: &'a Client,
    pub(crate) allocation: Allocation,
}

impl<'a> Lease<'a> {
    /// Waits until the job runs. Unless it `is_tethered`, it outlives this command.
    pub(crate) async fn take(
        caller: &'a Caller,
        options: &Options,
        name: &str,
        is_tethered: bool,
        signals: &mut Signals,
    ) -> Result<Self> {
        let (client, command) = (&caller.client, roles::holder_command(is_tethered));
        let patience = options.read("immediate", values::seconds_or_one)?.unwrap_or(Duration::MAX);
        let job =
            JobSpec { name: Some(name.into()), command, restart: false, ..JobSpec::default() };
        let plan = Plan { is_interactive: true, ..Plan::default() };
        let id = Request::new(caller, options, job, plan).await?.send(client).await?[0];
        let is_quiet = options.has("quiet");
        let granted = tokio::select! {
            granted = timeout(patience, until_granted(client, id, is_quiet)) => {
                granted.unwrap_or(Err(Fault::new("Unable to allocate resources: Requested nodes are busy")))
            }
            _ = signals.next_fatal() => Err(Fault::new(format_args!("Job allocation {id} has been revoked"))),
        };
        if granted.is_err() {
            cancel(client, id).await;
        }
        Ok(Self { client, allocation: granted? })
    }

    /// Keeps the job while `work` goes on, and then ends it with the status that `work` gives.
    /// `on_loss` is called if the job ends first.
    pub(crate) async fn keep_during(
        &self,
        work: impl Future<Output = Result<u8>>,
        on_loss: impl FnOnce(),
    ) -> Result<u8> {
        let (link, attempt) = (Link::new(), self.allocation.attempt);
        let way = Way { client: self.client, attempt, socket: holder::SOCKET, starts_step: false };
        let (mut tether, mut work) = (pin!(way.through_server(&link)), pin!(work));
        let worked = tokio::select! {
            worked = &mut work => worked,
            _ = &mut tether => {
                on_loss();
                return work.await;
            }
        };
        link.push(&holder::Release { status: *worked.as_ref().unwrap_or(&1) });
        // The next command in a script expects the job to be gone.
        let released = async {
            tokio::select! {
                _ = tether => until_over(self.client, attempt.job).await,
                over = until_over(self.client, attempt.job) => over,
            }
        };
        if !timeout(RELEASE_PATIENCE, released).await.is_ok_and(|over| over.is_ok()) {
            cancel(self.client, attempt.job).await;
        }
        worked
    }
}

async fn until_granted(client: &Client, id: JobId, is_quiet: bool) -> Result<Allocation> {
    let mut granted = pin!(watch_start(client, id));
    tokio::select! {
        granted = &mut granted => return granted,
        () = sleep(SILENT_TIME), if !is_quiet => {}
    }
    say::note(format_args!("job {id} queued and waiting for resources"));
    let why = client.get::<Explanation>(&format!("/jobs/{id}/why")).await;
    if let Some(reason) = why.iter().flat_map(|it| &it.why.reasons).next() {
        say::note(&reason.message);
    }
    let allocation = granted.await?;
    say::note(format_args!("job {id} has been allocated resources"));
    Ok(allocation)
}

async fn watch_start(client: &Client, id: JobId) -> Result<Allocation> {
    let mut changes = client.watch(vec![id]);
    loop {
        let job: JobSummary = changes.next().await?;
        if job.state.is_final() {
            let cause = job.message.map(|message| format!(": {message}")).unwrap_or_default();
            return Err(Fault::new(format_args!("Job allocation {id} has been revoked{cause}")));
        } else if job.state == JobState::Running {
            let jobs = Jobs::named(client, &[Reference::to(id)], false).await?;
            if let Some(allocation) = jobs.elements().find_map(|element| Allocation::of(&element)) {
                return Ok(allocation);
            }
        }
    }
}

/// Waits until the job has ended and its processes are gone.
pub(crate) async fn until_over(client: &Client, id: JobId) -> Result<()> {
    let mut changes = client.watch(vec![id]);
    loop {
        let JobSummary { state, counts, .. } = changes.next().await?;
        if state.is_final() && counts.running == 0 {
            return Ok(());
        }
    }
}

async fn cancel(client: &Client, id: JobId) {
    if let Err(failure) = client.tell(&format!("/jobs/{id}/cancel"), &()).await {
        say::warning(format_args!("job {id} may not have ended: {failure}"));
    }
}
