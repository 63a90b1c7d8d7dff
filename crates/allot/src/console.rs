//! Joins our stdin, and our terminal if there is one, to a job's own, for as long as the job lasts.

pub(crate) mod input;
pub(crate) mod terminal;

use std::cell::RefCell;
use std::time::Duration;

use allot_model::api::channel::{AttachQuery, Control, Frame, Opened};
use allot_model::api::{ErrorCode, Explanation, JobSummary, LogFilter, LogLine, OutputStream};
use allot_model::{JobId, printable};
use miette::{Result, bail};
use reqwest::Method;
use tokio::time::sleep;

use self::input::{Fed, Input, Unconfirmed};
use self::terminal::Borrowed;
use crate::client::{Channel, Client, Failure, FromTask, Stream};
use crate::print;
use crate::relay::{Manner, Origin, Relay};

const SHORT_PAUSE: Duration = Duration::from_millis(20);
const LONG_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Console<'a> {
    client: &'a Client,
    job: JobId,
    is_terminal: bool,
    quiet: bool,
    input: Input,
    unconfirmed: RefCell<Unconfirmed>,
    view: View,
}

/// What has been shown of the job's terminal.
struct View {
    relay: Relay,
    /// The attempt that was last attached to, and how much of its output has been shown.
    place: Option<(u32, u64)>,
    /// Its node has said that this was all.
    is_whole: bool,
}

pub(crate) enum Parting {
    JobIsOver,
    /// The user has typed the escape.
    Detached,
}

/// Why a channel is over.
enum Break {
    Closed,
    Broken,
    Detached,
}

impl<'a> Console<'a> {
    pub(crate) fn new(client: &'a Client, job: JobId, is_terminal: bool, quiet: bool) -> Self {
        let view = View { relay: Relay::new(Manner::default()), place: None, is_whole: false };
        let (input, unconfirmed) = (Input::from_stdin(is_terminal), RefCell::default());
        Self { client, job, is_terminal, quiet, input, unconfirmed, view }
    }

    pub(crate) fn has_attached(&self) -> bool {
        self.view.place.is_some()
    }

    pub(crate) async fn attend(&mut self) -> Result<Parting> {
        while let Some(channel) = self.attach().await? {
            match self.converse(channel).await? {
                Break::Detached => return Ok(Parting::Detached),
                Break::Broken if self.is_terminal => {
                    self.note(format_args!(
                        "lost the connection to job {}; trying again",
                        self.job
                    ));
                }
                Break::Broken | Break::Closed => {}
            }
            sleep(SHORT_PAUSE).await;
        }
        if self.is_terminal && !self.view.is_whole {
            self.show_rest().await?;
        }
        Ok(Parting::JobIsOver)
    }

    /// Waits for a task to run, and says why that takes long. `None` once the job is over.
    async fn attach(&mut self) -> Result<Option<Channel>> {
        let (mut pause, mut last_reason) = (SHORT_PAUSE, None);
        loop {
            let (size, (attempt, offset)) = (terminal::size(), self.view.place.unzip());
            let (rows, columns) = size.map(|size| (size.rows, size.columns)).unzip();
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
            // Without a terminal, `run` explains the wait.
            if let Some(reason) =
                why.reasons.first().filter(|_| self.is_terminal && pause == LONG_PAUSE)
                && last_reason.replace(reason.code) != Some(reason.code)
            {
                self.note(format_args!("job {} waits: {}", self.job, reason.message));
            }
            sleep(pause).await;
            pause = LONG_PAUSE.min(pause * 2);
        }
    }

    async fn converse(&mut self, Channel { mut to_task, mut from_task }: Channel) -> Result<Break> {
        let opened = loop {
            let Ok(message) = from_task.next().await else { return Ok(Break::Broken) };
            match Frame::read(&message) {
                Frame::Control(Control::Opened(opened)) => break opened,
                Frame::Control(Control::Closed) => return Ok(Break::Closed),
                Frame::Control(Control::Failed { message }) => bail!("{}", printable(message)),
                _ => {}
            }
        };
        self.greet(&opened).await?;
        let _terminal = Borrowed::if_wanted(self.is_terminal)?;
        tokio::select! {
            fed = self.input.feed(&mut to_task, Some(&self.unconfirmed)) => match fed? {
                Fed::Detached => Ok(Break::Detached),
            },
            shown = self.view.show(&mut from_task, &self.unconfirmed) => shown,
        }
    }

    async fn greet(&mut self, Opened { attempt, node, offset, taken }: &Opened) -> Result<()> {
        match self.view.place {
            Some((last, shown)) if last == *attempt => {
                if shown < *offset {
                    print::note(format_args!(
                        "some output is skipped; `allot logs {}` has it",
                        self.job
                    ));
                }
                self.unconfirmed.get_mut().confirm(*taken);
            }
            Some(_) if self.input.has_given_data_for_good() => {
                let _: JobSummary =
                    self.client.post(&format!("/jobs/{}/cancel", self.job), &()).await?;
                bail!(
                    "job {} began again, and is cancelled since its stdin cannot be read twice",
                    self.job
                );
            }
            earlier => {
                if earlier.is_some() {
                    self.note(format_args!(
                        "job {} has begun again, as attempt {attempt}",
                        self.job
                    ));
                }
                if self.input.is_typed() {
                    let job = self.job;
                    self.note(format_args!(
                        "job {job} is on {node}; to detach, type Enter, ~ and d"
                    ));
                }
                self.unconfirmed = RefCell::new(Unconfirmed::from(*taken));
            }
        }
        (self.view.place, self.view.is_whole) = (Some((*attempt, *offset)), false);
        Ok(())
    }

    /// The task has ended while no channel was open, so the rest of its output is in its log.
    async fn show_rest(&mut self) -> Result<()> {
        let (route, filter) =
            (format!("/jobs/{}/logs", self.job), LogFilter { task: None, follow: true });
        let mut lines =
            Stream::new(self.client, Method::GET, route, |request| request.query(&filter));
        let first = self.view.place.map_or(0, |(attempt, _)| attempt);
        loop {
            match lines.next().await? {
                LogLine::Output { task, attempt, stream, offset, data } if attempt >= first => {
                    self.view.relay.pass(Origin { task, attempt, stream }, offset, &data)?;
                }
                LogLine::Missing { message, .. } => print::note(format_args!("warning: {message}")),
                LogLine::Output { .. } => {}
                LogLine::End => return Ok(()),
            }
        }
    }

    async fn explanation(&self) -> Result<Explanation, Failure> {
        let route = format!("/jobs/{}/why", self.job);
        self.client.persist(Duration::MAX, async || self.client.get(&route).await).await
    }

    fn note(&self, text: impl std::fmt::Display) {
        if !self.quiet {
            print::note(text);
        }
    }
}

impl View {
    async fn show(
        &mut self,
        from_task: &mut FromTask,
        unconfirmed: &RefCell<Unconfirmed>,
    ) -> Result<Break> {
        while let Ok(message) = from_task.next().await {
            match (Frame::read(&message), &mut self.place) {
                (Frame::Data(_, data), Some((attempt, shown))) => {
                    let origin =
                        Origin { task: 0, attempt: *attempt, stream: OutputStream::Stdout };
                    self.relay.pass(origin, *shown, data)?;
                    *shown += data.len() as u64;
                }
                (Frame::Control(Control::Taken { bytes }), _) => {
                    unconfirmed.borrow_mut().confirm(bytes)
                }
                (Frame::Control(Control::Closed), _) => {
                    self.is_whole = true;
                    return Ok(Break::Closed);
                }
                (Frame::Control(Control::Failed { message }), _) => bail!("{}", printable(message)),
                _ => {}
            }
        }
        Ok(Break::Broken)
    }
}
