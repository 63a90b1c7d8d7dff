//! How a client gets a channel to a job's terminal or stdin, and what it says meanwhile.

use std::time::Duration;

use allot_client::terminal;
use allot_client::{Channel, Client, Failure};
use allot_model::JobId;
use allot_model::api::channel::AttachQuery;
use allot_model::api::{ErrorCode, Explanation};
use backon::{BackoffBuilder, ExponentialBuilder};
use miette::Result;
use tokio::time::sleep;

use crate::terminal::print;

pub(super) const SHORT_PAUSE: Duration = Duration::from_millis(20);
const LONG_PAUSE: Duration = Duration::from_secs(1);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(SHORT_PAUSE)
    .with_max_delay(LONG_PAUSE)
    .without_max_times();

pub(super) struct Door<'a> {
    pub(super) client: &'a Client,
    pub(super) job: JobId,
    pub(super) is_terminal: bool,
    pub(super) quiet: bool,
}

impl Door<'_> {
    /// Waits for a task to run, and says why that takes long. `None` once the job is over.
    /// `place` is an attempt, and how much of its output has been shown.
    pub(super) async fn open(&self, place: Option<(u32, u64)>) -> Result<Option<Channel>> {
        let (attempt, offset) = place.unzip();
        let (mut pauses, mut last_reason) = (PAUSES.build(), None);
        loop {
            let (rows, columns) = terminal::size().map(|size| (size.rows, size.columns)).unzip();
            let query = AttachQuery { attempt, offset, rows, columns };
            match self.client.channel(&format!("/jobs/{}/attach", self.job), &query).await {
                Ok(channel) => return Ok(Some(channel)),
                Err(Failure::Refused(error)) if error.code == ErrorCode::Conflict => {}
                Err(failure) if failure.may_pass() => {}
                Err(failure) => return Err(failure.into()),
            }
            let Explanation { state, why, .. } = self.explanation().await?;
            if state.is_final() {
                return Ok(None);
            }
            let pause = pauses.next().unwrap_or(LONG_PAUSE);
            // Without a terminal, `run` explains the wait.
            if let Some(reason) =
                why.reasons.first().filter(|_| self.is_terminal && pause == LONG_PAUSE)
                && last_reason.replace(reason.code) != Some(reason.code)
            {
                self.note(format_args!("job {} waits: {}", self.job, reason.message));
            }
            sleep(pause).await;
        }
    }

    pub(super) fn note(&self, text: impl std::fmt::Display) {
        if !self.quiet {
            print::note(text);
        }
    }

    async fn explanation(&self) -> Result<Explanation, Failure> {
        let route = format!("/jobs/{}/why", self.job);
        self.client.persist(Duration::MAX, async || self.client.get(&route).await).await
    }
}
