//! Messages between two processes, which arrive once and in order however often the way breaks.
//!
//! A step may run for weeks, and its channel ends with each restart of the server or an agent.
//!
//! Each line is a message as JSON, or a number: how many messages its sender has received. A
//! connection begins with that number from each side, and the other goes on from there.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::watch;

/// How much [`Link::send`] keeps for a peer that is slow or away.
const MAX_UNCONFIRMED_BYTES: usize = 8 << 20;
const MAX_ARRIVED: usize = 16;

pub(crate) struct Link(watch::Sender<State>);

#[derive(Default)]
struct State {
    /// The lines that the peer may lack. `confirmed` counts the lines before them.
    unconfirmed: VecDeque<Arc<str>>,
    unconfirmed_bytes: usize,
    confirmed: u64,
    /// The lines that wait to be read. `received` counts these and all before them.
    arrived: VecDeque<String>,
    received: u64,
    is_up: bool,
    has_met: bool,
    is_closed: bool,
}

impl Link {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::default())
    }

    pub(crate) fn push(&self, message: &impl Serialize) {
        let line = serde_json::to_string(message).expect("its maps have text for keys") + "\n";
        self.0.send_modify(|state| {
            state.unconfirmed_bytes += line.len();
            state.unconfirmed.push_back(line.into());
        });
    }

    /// As `push`, once the peer has caught up.
    pub(crate) async fn send(&self, message: &impl Serialize) {
        self.until(|state| state.unconfirmed_bytes < MAX_UNCONFIRMED_BYTES).await;
        self.push(message);
    }

    /// `None` once it is closed. A later version's messages are passed over.
    pub(crate) async fn next<T: DeserializeOwned>(&self) -> Option<T> {
        loop {
            self.until(|state| state.is_closed || !state.arrived.is_empty()).await;
            let mut line = None;
            self.0.send_modify(|state| line = state.arrived.pop_front());
            if let Ok(message) = serde_json::from_str(&line?) {
                return Some(message);
            }
        }
    }

    /// No more will arrive.
    pub(crate) fn close(&self) {
        self.0.send_modify(|state| state.is_closed = true);
    }

    pub(crate) fn has_met(&self) -> bool {
        self.0.borrow().has_met
    }

    pub(crate) async fn until_confirmed(&self) {
        self.until(|state| state.unconfirmed.is_empty()).await;
    }

    pub(crate) async fn until_down(&self) {
        self.until(|state| !state.is_up).await;
    }

    /// Carries messages over `connection` until that breaks. Dropping the future loses none.
    pub(crate) async fn serve(&self, connection: impl AsyncRead + AsyncWrite) {
        let Err(_) = self.exchange(connection).await;
        self.0.send_modify(|state| state.is_up = false);
    }

    async fn exchange(&self, connection: impl AsyncRead + AsyncWrite) -> io::Result<Infallible> {
        let (reader, mut writer) = tokio::io::split(connection);
        let (mut lines, told) = (BufReader::new(reader), self.0.borrow().received);
        writer.write_all(format!("{told}\n").as_bytes()).await?;
        let sent = next_line(&mut lines).await?.parse().map_err(|_| ErrorKind::InvalidData)?;
        self.0.send_modify(|state| {
            state.confirm(sent);
            (state.is_up, state.has_met) = (true, true);
        });
        // A peer that has said its last word and gone must still be heard to the end.
        let writing = async {
            let Err(_) = self.write(writer, sent, told).await;
            std::future::pending().await
        };
        tokio::select! {
            broken = self.read(lines) => broken,
            never = writing => never,
        }
    }

    async fn read(&self, mut lines: impl AsyncBufRead + Unpin) -> io::Result<Infallible> {
        loop {
            let line = next_line(&mut lines).await?;
            if let Ok(count) = line.parse() {
                self.0.send_modify(|state| state.confirm(count));
                continue;
            }
            self.until(|state| state.arrived.len() < MAX_ARRIVED).await;
            self.0.send_modify(|state| {
                state.arrived.push_back(line);
                state.received += 1;
            });
        }
    }

    async fn write(
        &self,
        mut writer: impl AsyncWrite + Unpin,
        mut sent: u64,
        mut told: u64,
    ) -> io::Result<Infallible> {
        loop {
            self.until(|state| state.received > told || state.after(sent).is_some()).await;
            let (received, line) = (self.0.borrow().received, self.0.borrow().after(sent));
            if received > told {
                writer.write_all(format!("{received}\n").as_bytes()).await?;
                told = received;
            }
            if let Some(line) = line {
                writer.write_all(line.as_bytes()).await?;
                sent += 1;
            }
        }
    }

    async fn until(&self, holds: impl FnMut(&State) -> bool) {
        // Waiting fails only if the sender is gone, and `self` is the sender.
        let _ = self.0.subscribe().wait_for(holds).await;
    }
}

impl State {
    fn confirm(&mut self, count: u64) {
        while self.confirmed < count
            && let Some(line) = self.unconfirmed.pop_front()
        {
            self.unconfirmed_bytes -= line.len();
            self.confirmed += 1;
        }
    }

    /// The message that follows the first `count`.
    fn after(&self, count: u64) -> Option<Arc<str>> {
        self.unconfirmed.get(count.checked_sub(self.confirmed)? as usize).cloned()
    }
}

/// What a break has cut short is no line.
async fn next_line(reader: &mut (impl AsyncBufRead + Unpin)) -> io::Result<String> {
    let mut line = String::new();
    reader.read_line(&mut line).await?;
    if line.pop() == Some('\n') { Ok(line) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, copy, duplex, split};

    use super::*;

    /// Lets so many bytes through each way, and then breaks.
    async fn connect(one: &Link, other: &Link, bytes: u64) {
        let ((near, near_middle), (far, far_middle)) = (duplex(7), duplex(7));
        let middle = async {
            let ((from_near, mut to_near), (from_far, mut to_far)) =
                (split(near_middle), split(far_middle));
            let (mut from_near, mut from_far) = (from_near.take(bytes), from_far.take(bytes));
            tokio::select! {
                _ = copy(&mut from_near, &mut to_far) => {}
                _ = copy(&mut from_far, &mut to_near) => {}
            }
        };
        tokio::join!(one.serve(near), other.serve(far), middle);
    }

    #[tokio::test]
    async fn breaks_at_any_byte_lose_and_repeat_nothing() {
        let (one, other) = (Link::new(), Link::new());
        for number in 0..300 {
            one.push(&[number]);
            other.push(&[-number]);
        }
        let breaking = async {
            for bytes in (1..40).cycle() {
                connect(&one, &other, bytes).await;
            }
        };
        // Each side reads by itself, since a link whose reader stalls does not notice a break.
        let hear = async |link: &Link, sign: i32| {
            for number in 0..300 {
                assert_eq!(link.next().await, Some([sign * number]));
            }
            link.until_confirmed().await;
        };
        let hearing = async { tokio::join!(hear(&other, 1), hear(&one, -1)) };
        tokio::select! {
            () = breaking => unreachable!(),
            _ = hearing => {}
        }
    }
}
