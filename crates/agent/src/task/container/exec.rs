//! Runs a client's command in a task's container, through the runtime's streaming server.

use allot_model::api::channel::{Control, Exec, Frame, MAX_SILENCE, Size, Stream};
use anyhow::{Context, Result, bail};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_tungstenite::connect_async_with_config;
use tokio_tungstenite::tungstenite::{ClientRequestBuilder, Message};

use super::config::{reading_from, with_shell};
use crate::cri::Runtime;
use crate::cri::messages::ExecRequest;
use crate::line::{Incoming, Line, Outgoing};
use crate::socket::Socket;
use crate::task::input::{Input, Source};
use crate::task::user::User;

/// Its messages begin with a stream's number, as ours do, or with one of the two below. It cannot
/// end a stdin, so one that is no terminal goes through a FIFO.
const PROTOCOL: &str = "v4.channel.k8s.io";
const STATUS: u8 = 3;
const RESIZE: u8 = 4;

#[derive(Clone)]
pub(super) struct Entrance {
    pub(super) runtime: Runtime,
    pub(super) container: String,
    pub(super) user: User,
    pub(super) shared_memory: std::path::PathBuf,
    pub(super) opened: Control,
}

impl Entrance {
    pub(super) async fn serve(self, exec: Exec, Line { incoming, mut outgoing }: Line) {
        if let Err(error) = self.run(exec, incoming, &mut outgoing).await {
            let _ = outgoing.tell(&Control::failed(error)).await;
        }
    }

    async fn run(self, exec: Exec, incoming: Incoming, outgoing: &mut Outgoing) -> Result<()> {
        let (tty, mut fifo) = (exec.terminal.is_some(), None);
        let cmd = match exec.terminal {
            Some(name) => with_shell(r#"export TERM="$0"; exec "$@""#, &name, &exec.command),
            None if exec.stdin => {
                let (source, input) = Source::fifo(&self.shared_memory, &self.user).await?;
                fifo = Some(input);
                reading_from(Some(&source), &exec.command)
            }
            None => exec.command,
        };
        let request = ExecRequest {
            container_id: self.container,
            cmd,
            tty,
            stdin: tty,
            stdout: true,
            stderr: !tty,
        };
        let address = self.runtime.prepare_exec(request).await?.replacen("http", "ws", 1);
        let request = ClientRequestBuilder::new(address.parse()?).with_sub_protocol(PROTOCOL);
        let connected = connect_async_with_config(request, None, true).await;
        let (socket, _) = connected.context("cannot reach the runtime's streaming server")?;
        let (mut sink, stream) = socket.split();
        if let Some(size) = exec.size.filter(|_| tty) {
            sink.send(resize(size)).await?;
        }
        outgoing.tell(&self.opened).await?;
        let input = fifo.or((!tty).then_some(Input::Ended));
        tokio::select! {
            () = take_input(incoming, input, sink) => Ok(()),
            shown = show(stream, outgoing) => shown,
        }
    }
}

/// With no `input`, the command has the runtime's terminal. Returns when the client hangs up.
async fn take_input(
    mut incoming: Incoming,
    mut input: Option<Input>,
    mut sink: SplitSink<Socket, Message>,
) {
    if let Some(input) = &mut input {
        input.open().await;
    }
    while let Some(message) = incoming.next().await {
        let onward = match (Frame::read(&message), &mut input) {
            (Frame::Data(_, data), Some(input)) => {
                input.write_all(data).await;
                continue;
            }
            (Frame::Control(Control::End), Some(input)) => {
                input.end().await;
                continue;
            }
            (Frame::Data(_, data), None) => Message::binary(Stream::Stdin.message(data)),
            (Frame::Control(Control::End), None) => Message::binary(Stream::Stdin.message(b"\x04")),
            (Frame::Control(Control::Resize(size)), None) => resize(size),
            (Frame::Control(_), _) => continue,
        };
        // The command's status may still be on its way.
        let _ = sink.send(onward).await;
    }
}

async fn show(mut stream: SplitStream<Socket>, outgoing: &mut Outgoing) -> Result<()> {
    loop {
        let message = match timeout(MAX_SILENCE.into(), stream.next()).await {
            Ok(Some(Ok(Message::Binary(message)))) => message,
            Ok(Some(Ok(_))) => continue,
            Ok(Some(Err(_)) | None) => bail!("the runtime has hung up"),
            Err(_) => {
                outgoing.tell(&Control::Alive).await?;
                continue;
            }
        };
        match (&message[..], Frame::read(&message)) {
            ([STATUS, status @ ..], _) if !status.is_empty() => {
                return Ok(outgoing.tell(&last_word(&serde_json::from_slice(status)?)).await?);
            }
            (_, Frame::Data(stream, data)) => outgoing.data(stream, data).await?,
            _ => {}
        }
    }
}

fn resize(Size { rows, columns }: Size) -> Message {
    let size = json!({"Width": columns, "Height": rows}).to_string();
    Message::binary([&[RESIZE], size.as_bytes()].concat())
}

/// `status` is in the form of Kubernetes' `Status`.
fn last_word(status: &Value) -> Control {
    let causes = status["details"]["causes"].as_array().into_iter().flatten();
    let mut codes = causes.filter(|cause| cause["reason"] == "ExitCode");
    match codes.find_map(|cause| cause["message"].as_str()?.parse().ok()) {
        Some(status) => Control::Exited { status },
        None if status["status"] == "Success" => Control::Exited { status: 0 },
        None => Control::failed(status["message"].as_str().unwrap_or("the runtime gave no cause")),
    }
}
