//! A task's own terminal or stdin. Clients attach to it one at a time, and it outlasts each.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use allot_model::api::channel::{AttachQuery, Control, Frame, MAX_SILENCE, Opened, Size, Stream};
use allot_model::protocol;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::input::{Input, Source};
use super::screen::Screen;
use super::user::User;
use super::{ConditionReport, Launch, Trace, Visits};
use crate::line::{Incoming, Line, Outgoing};

/// How long a terminal's command waits for the first client, so that it starts at the right size.
const CLIENT_WAIT: Duration = Duration::from_secs(5);
/// A client keeps its stdin until it hears that so much more has been taken.
const TAKEN_STEP: u64 = 64 << 10;

pub(super) struct Console {
    source: Source,
    input: Mutex<Input>,
    taken: AtomicU64,
    screen: watch::Sender<Screen>,
    /// What each client is told first.
    opened: Opened,
    detached_limit: Duration,
}

impl Console {
    pub(super) async fn open(
        wanted: protocol::Console,
        launch: &Launch,
        trace: &Trace,
        user: &User,
    ) -> io::Result<Arc<Self>> {
        let (source, input) = match &trace.container {
            _ if wanted.is_terminal => Source::terminal(user)?,
            Some(container) => Source::fifo(&container.shared_memory, user).await?,
            None => Source::pipe(user)?,
        };
        let (attempt, node) = (launch.start.attempt.attempt, launch.settings.node.clone());
        Ok(Arc::new(Self {
            source,
            input: Mutex::new(input),
            taken: AtomicU64::new(0),
            screen: watch::Sender::default(),
            opened: Opened { attempt, node, ..Opened::default() },
            detached_limit: wanted.detached_limit.into(),
        }))
    }

    pub(super) fn source(&self) -> &Source {
        &self.source
    }

    /// Only a terminal's output goes to the client this way. Other output it reads from the log.
    pub(super) fn screen(&self) -> Option<watch::Sender<Screen>> {
        self.source.as_terminal().map(|_| self.screen.clone())
    }

    pub(super) async fn await_first_client(&self) {
        if let Some(mut screen) = self.screen().map(|screen| screen.subscribe()) {
            let _ = timeout(CLIENT_WAIT, screen.wait_for(Screen::is_attached)).await;
        }
    }

    /// Runs beside the command.
    pub(super) async fn host(
        self: &Arc<Self>,
        mut visits: Visits<AttachQuery>,
        condition: &ConditionReport,
    ) -> Infallible {
        let admitting = async {
            while let Some((query, line)) = visits.recv().await {
                tokio::spawn(self.clone().serve(query, line));
            }
        };
        let watching = async {
            let mut screen = self.screen.subscribe();
            while screen.wait_for(|screen| !screen.is_attached()).await.is_ok()
                && timeout(self.detached_limit, screen.wait_for(Screen::is_attached)).await.is_ok()
            {
            }
            condition.send_modify(|condition| condition.is_abandoned = true);
        };
        tokio::join!(admitting, watching);
        std::future::pending().await
    }

    /// Its client is still sent the rest of the output.
    pub(super) fn close(&self) {
        self.screen.send_modify(|screen| screen.is_over = true);
    }

    async fn serve(self: Arc<Self>, query: AttachQuery, Line { incoming, mut outgoing }: Line) {
        let seen =
            query.offset.filter(|_| query.attempt.is_none_or(|own| own == self.opened.attempt));
        let (mut visit, mut offset) = (0, 0);
        self.resize(Size::of(query.rows, query.columns));
        self.screen.send_modify(|screen| (visit, offset) = screen.attach(seen));
        let conversation = async {
            // The client before lets go once it sees that it has been replaced.
            let mut input = self.input.lock().await;
            let taken = self.taken.load(Ordering::Relaxed);
            outgoing
                .tell(&Control::Opened(Opened { offset, taken, ..self.opened.clone() }))
                .await?;
            tokio::select! {
                () = self.take_input(incoming, &mut input) => Ok(()),
                shown = self.show(visit, taken, &mut outgoing) => shown,
            }
        };
        let mut screen = self.screen.subscribe();
        let is_replaced = tokio::select! {
            biased;
            _ = screen.wait_for(|screen| screen.has_replaced(visit)) => true,
            _ = conversation => false,
        };
        self.screen.send_modify(|screen| screen.detach(visit));
        if is_replaced {
            let last_word = Control::failed("another client has attached in this one's place");
            let _ = timeout(MAX_SILENCE.into(), outgoing.tell(&last_word)).await;
        }
    }

    /// Returns when the client hangs up.
    async fn take_input(&self, mut incoming: Incoming, input: &mut Input) {
        input.open().await;
        while let Some(message) = incoming.next().await {
            match Frame::read(&message) {
                Frame::Data(_, mut data) => {
                    while !data.is_empty() {
                        let count = input.write(data).await;
                        self.taken.fetch_add(count as u64, Ordering::Relaxed);
                        data = &data[count..];
                    }
                    // Only to wake `show`, which tells the client.
                    self.screen.send_modify(|_| {});
                }
                Frame::Control(Control::Resize(size)) => self.resize(Some(size)),
                Frame::Control(Control::End) => input.end().await,
                Frame::Control(_) => {}
            }
        }
    }

    async fn show(&self, visit: u64, mut told: u64, outgoing: &mut Outgoing) -> io::Result<()> {
        let (mut changes, taken) = (self.screen.subscribe(), || self.taken.load(Ordering::Relaxed));
        loop {
            let has_news = |screen: &Screen| {
                screen.has_unsent() || screen.is_over || taken() >= told + TAKEN_STEP
            };
            if timeout(MAX_SILENCE.into(), changes.wait_for(has_news)).await.is_err() {
                // Shows a client that is gone, even while the task reads none of its input.
                outgoing.tell(&Control::Alive).await?;
            }
            let (mut chunk, mut is_over) = (Vec::new(), false);
            self.screen.send_modify(|screen| {
                if !screen.has_replaced(visit) {
                    (chunk, is_over) = (screen.take_unsent(), screen.is_over);
                }
            });
            if is_over && chunk.is_empty() {
                return outgoing.tell(&Control::Closed).await;
            }
            outgoing.data(Stream::Stdout, &chunk).await?;
            if taken() >= told + TAKEN_STEP {
                told = taken();
                outgoing.tell(&Control::Taken { bytes: told }).await?;
            }
        }
    }

    fn resize(&self, size: Option<Size>) {
        if let Some((terminal, size)) = self.source.as_terminal().zip(size) {
            terminal.resize(size);
        }
    }
}
