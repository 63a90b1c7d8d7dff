//! Joins our stdin, and our terminal if there is one, to a job's own, for as long as the job lasts.

mod door;
pub(crate) mod input;

use std::cell::RefCell;

use allot_client::terminal::Borrowed;
use allot_client::{Channel, Client, FromTask, Stream};
use allot_model::api::channel::{Control, Frame, Opened};
use allot_model::api::{LogFilter, LogLine, OutputStream};
use allot_model::{JobId, printable};
use miette::{Report, Result, bail, miette};
use reqwest::Method;
use tokio::io::stdout;
use tokio::time::sleep;

use self::door::{Door, SHORT_PAUSE};
use self::input::{Fed, Input, Unconfirmed};
use crate::following::cancel;
use crate::terminal::print;
use crate::terminal::relay::{Manner, Origin, Relay};

const TO_DETACH: &str = "to detach, type Enter, ~ and d";

pub(crate) struct Console<'a> {
    door: Door<'a>,
    input: Input,
    unconfirmed: RefCell<Unconfirmed>,
    view: View,
}

/// What has been shown of the job's terminal.
#[derive(Default)]
struct View {
    /// The attempt that was last attached to, and how much of its output has been shown.
    place: Option<(u32, u64)>,
    /// The job's node has said that there is no more output.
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
        let (door, input) =
            (Door { client, job, is_terminal, quiet }, Input::from_stdin(is_terminal));
        Self { door, input, unconfirmed: RefCell::default(), view: View::default() }
    }

    pub(crate) fn has_attached(&self) -> bool {
        self.view.place.is_some()
    }

    pub(crate) async fn attend(&mut self) -> Result<Parting> {
        // The terminal stays borrowed while a channel is broken, so that keys mean the same
        // throughout.
        let mut terminal = None;
        loop {
            let opened = tokio::select! {
                opened = self.door.open(self.view.place) => opened?,
                kept = self.input.keep(&self.unconfirmed), if terminal.is_some() => {
                    return kept.map(|Fed::Detached| Parting::Detached);
                }
            };
            let Some(channel) = opened else { break };
            match self.converse(channel, &mut terminal).await? {
                Break::Detached => return Ok(Parting::Detached),
                Break::Closed => terminal = None,
                Break::Broken => {
                    let Door { client, job, .. } = self.door;
                    client.disconnect();
                    if terminal.is_some() {
                        self.door.note(format_args!(
                            "lost the connection to job {job}, and trying again; {TO_DETACH}"
                        ));
                    }
                }
            }
            sleep(SHORT_PAUSE).await;
        }
        if self.door.is_terminal && !self.view.is_whole {
            self.show_rest().await?;
        }
        Ok(Parting::JobIsOver)
    }

    async fn converse(
        &mut self,
        Channel { mut to_task, mut from_task }: Channel,
        terminal: &mut Option<Borrowed>,
    ) -> Result<Break> {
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
        if terminal.is_none() {
            *terminal = Borrowed::if_wanted(self.door.is_terminal)?;
        }
        let fed = tokio::select! {
            fed = self.input.feed(&mut to_task, Some(&self.unconfirmed)) => fed,
            shown = self.view.show(&mut from_task, &self.unconfirmed) => return shown,
        };
        match fed {
            Ok(Fed::Detached) => Ok(Break::Detached),
            Err(error) if self.door.is_terminal => Err(error),
            Err(error) => self.give_up(error).await,
        }
    }

    async fn greet(&mut self, Opened { attempt, node, offset, taken }: &Opened) -> Result<()> {
        let job = self.door.job;
        match self.view.place {
            Some((last, shown)) if last == *attempt => {
                if shown < *offset {
                    print::note(format_args!("some output is skipped; `allot logs {job}` has it"));
                }
                self.unconfirmed.get_mut().confirm(*taken);
            }
            Some(_) if self.input.has_given_data_for_good() => {
                return self
                    .give_up(miette!("it began again, and stdin cannot be read twice"))
                    .await;
            }
            earlier => {
                if earlier.is_some() {
                    self.door.note(format_args!("job {job} has begun again, as attempt {attempt}"));
                }
                if self.input.is_typed() {
                    self.door.note(format_args!("job {job} is on {node}; {TO_DETACH}"));
                }
                self.unconfirmed = RefCell::new(Unconfirmed::from(*taken));
            }
        }
        self.view = View { place: Some((*attempt, *offset)), is_whole: false };
        Ok(())
    }

    /// A task that got only part of its stdin must not go on as if that were all.
    async fn give_up<T>(&self, cause: Report) -> Result<T> {
        cancel::insist(self.door.client, &[self.door.job]).await?;
        Err(cause.wrap_err(format!("job {} is cancelled", self.door.job)))
    }

    /// The task has ended while no channel was open, so the rest of its output is in its log.
    async fn show_rest(&self) -> Result<()> {
        let (route, filter) = (
            format!("/jobs/{}/logs", self.door.job),
            LogFilter { follow: true, ..LogFilter::default() },
        );
        let mut lines =
            Stream::new(self.door.client, Method::GET, route, |request| request.query(&filter));
        let ((first, shown), mut relay) =
            (self.view.place.unwrap_or_default(), Relay::new(Manner::default()));
        relay.pass(Origin { task: 0, attempt: first, stream: OutputStream::Stdout }, shown, &[])?;
        loop {
            match lines.next().await? {
                LogLine::Output { task, attempt, stream, offset, data, .. } if attempt >= first => {
                    relay.pass(Origin { task, attempt, stream }, offset, &data)?;
                }
                LogLine::Missing { message, .. } => print::note(format_args!("warning: {message}")),
                LogLine::Output { .. } | LogLine::Cut => {}
                LogLine::End => return Ok(()),
            }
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
                (Frame::Data(_, data), Some((_, shown))) => {
                    print::bytes(stdout(), data).await?;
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
