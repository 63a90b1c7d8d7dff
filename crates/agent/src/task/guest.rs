//! A command that a client runs beside a task's processes. It lives no longer than the task,
//! nor than the client unless that has asked to keep it.

use std::io;
use std::time::Duration;

use allot_model::api::OutputStream;
use allot_model::api::channel::{CHUNK_BYTES, Control, Exec, Frame, MAX_SILENCE, Opened, Stream};
use allot_model::protocol::Exit;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::input::{Input, Source};
use super::pipes::Pipes;
use super::process::Spawner;
use super::{Fault, Launch};
use crate::line::{Incoming, Line, Outgoing};

/// From SIGHUP to SIGKILL, once its client has gone.
const HANGUP_GRACE: Duration = Duration::from_secs(2);

pub(super) struct Guest {
    leader: u32,
    is_kept: bool,
    source: Option<Source>,
    input: Input,
    pipes: Pipes,
}

impl Guest {
    pub(super) fn start(exec: &Exec, spawner: &Spawner<'_>) -> Result<Self, Fault> {
        let (source, input) = match (&exec.terminal, exec.stdin) {
            (Some(_), _) => {
                Source::terminal(spawner.user).map(|(source, input)| (Some(source), input))?
            }
            (None, true) => {
                Source::pipe(spawner.user).map(|(source, input)| (Some(source), input))?
            }
            (None, false) => (None, Input::Ended),
        };
        if let Some((terminal, size)) = source.as_ref().and_then(Source::as_terminal).zip(exec.size)
        {
            terminal.resize(size);
        }
        let (pipes, streams) = Pipes::open(source.as_ref(), spawner.user)?;
        let (leader, _) = spawner.spawn(&exec.command, exec.terminal.as_deref(), streams)?;
        Ok(Self { leader, is_kept: exec.keep, source, input, pipes })
    }

    pub(super) fn leader(&self) -> u32 {
        self.leader
    }

    /// `exit` comes from whoever reaps the leader.
    pub(super) async fn serve(
        self,
        line: Line,
        opened: Control,
        mut exit: oneshot::Receiver<Exit>,
    ) {
        let (Self { leader, is_kept, source, input, mut pipes }, Line { incoming, mut outgoing }) =
            (self, line);
        let showing = async {
            outgoing.tell(&opened).await?;
            show(&mut pipes, &mut exit, &mut outgoing).await
        };
        tokio::select! {
            () = take_input(incoming, input, source.as_ref()) => {}
            _ = showing => {}
        }
        if is_kept {
            return pipes.discard().await;
        }
        drop((source, pipes));
        for signal in [Signal::HUP, Signal::KILL] {
            // Until it is reaped, which happens on this thread, nobody else can have its id.
            let is_unreaped = exit.try_recv() == Err(oneshot::error::TryRecvError::Empty);
            let Some(group) = Pid::from_raw(leader as i32).filter(|_| is_unreaped) else { return };
            let _ = kill_process_group(group, signal);
            sleep(HANGUP_GRACE).await;
        }
    }
}

pub(super) fn opened(launch: &Launch) -> Control {
    let (attempt, node) = (launch.start.attempt.attempt, launch.settings.node.clone());
    Control::Opened(Opened { attempt, node, ..Opened::default() })
}

/// Returns when the client hangs up.
async fn take_input(mut incoming: Incoming, mut input: Input, source: Option<&Source>) {
    while let Some(message) = incoming.next().await {
        match (Frame::read(&message), source.and_then(Source::as_terminal)) {
            (Frame::Data(_, data), _) => input.write_all(data).await,
            (Frame::Control(Control::Resize(size)), Some(terminal)) => terminal.resize(size),
            (Frame::Control(Control::End), _) => input.end().await,
            (Frame::Control(_), _) => {}
        }
    }
}

async fn show(
    pipes: &mut Pipes,
    exit: &mut oneshot::Receiver<Exit>,
    outgoing: &mut Outgoing,
) -> io::Result<()> {
    let on_channel =
        |stream| if stream == OutputStream::Stdout { Stream::Stdout } else { Stream::Stderr };
    let exit = loop {
        tokio::select! {
            exit = &mut *exit => break exit,
            waited = timeout(MAX_SILENCE.into(), pipes.readable()) => if waited.is_err() {
                outgoing.tell(&Control::Alive).await?;
            },
        }
        for stream in Pipes::STREAMS {
            outgoing.data(on_channel(stream), pipes.read(stream)).await?;
        }
    };
    for stream in Pipes::STREAMS {
        for chunk in pipes.read_rest(stream).chunks(CHUNK_BYTES) {
            outgoing.data(on_channel(stream), chunk).await?;
        }
    }
    let last_word = match exit {
        Ok(Exit::Code(status)) => Control::Exited { status },
        Ok(Exit::Signal(signal)) => Control::Exited { status: 128 + signal },
        _ => Control::Closed,
    };
    outgoing.tell(&last_word).await
}
