//! A client's end of a channel.

use std::net::TcpStream;

use allot_model::api::channel::{Control, Frame, Stream};
use tokio_tungstenite::tungstenite::{Message, WebSocket};

use super::eventually;

pub(crate) struct Channel {
    socket: WebSocket<TcpStream>,
    /// What has come since the last thing that was expected.
    output: String,
    last_word: Option<Control>,
}

impl Channel {
    pub(super) fn new(socket: WebSocket<TcpStream>) -> Self {
        Self { socket, output: String::new(), last_word: None }
    }

    pub(crate) fn send(&mut self, data: &str) {
        self.socket.send(Message::binary(Stream::Stdin.message(data.as_bytes()))).unwrap();
    }

    pub(crate) fn tell(&mut self, control: &Control) {
        self.socket.send(Message::text(control.message())).unwrap();
    }

    pub(crate) fn expect(&mut self, text: &str) {
        let rest = eventually(text, || {
            self.read();
            let rest = self.output.split_once(text).map(|(_, rest)| rest.to_owned());
            assert!(
                rest.is_some() || self.last_word.is_none(),
                "{:?} after {:?}",
                self.last_word,
                self.output
            );
            rest
        });
        self.output = rest;
    }

    pub(crate) fn last_word(&mut self) -> Control {
        eventually("the node has its last word", || {
            self.read();
            self.last_word.clone()
        })
    }

    fn read(&mut self) {
        while let Ok(message) = self.socket.read() {
            match Frame::read(&message.into_data()) {
                Frame::Data(_, data) => self.output.push_str(&String::from_utf8_lossy(data)),
                Frame::Control(
                    word @ (Control::Closed | Control::Exited { .. } | Control::Failed { .. }),
                ) => {
                    self.last_word = Some(word);
                }
                Frame::Control(_) => {}
            }
        }
    }
}
