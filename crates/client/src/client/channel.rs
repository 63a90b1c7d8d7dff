//! The client's end of a channel into a task.

use std::time::Duration;

use allot_model::api::channel::{Control, MAX_MESSAGE_BYTES, Stream};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{Method, RequestBuilder, Upgraded};
use serde::Serialize;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Bytes, Message};

use super::{Client, Failure};

/// Three times as long as the node is ever silent.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Channel {
    pub to_task: ToTask,
    pub from_task: FromTask,
}

pub struct ToTask(SplitSink<WebSocketStream<Upgraded>, Message>);
pub struct FromTask(SplitStream<WebSocketStream<Upgraded>>);

impl Client {
    pub async fn channel(&self, route: &str, query: &impl Serialize) -> Result<Channel, Failure> {
        let upgrade = |request: RequestBuilder| {
            request
                .query(query)
                .header(CONNECTION, "upgrade")
                .header(UPGRADE, "websocket")
                .header(SEC_WEBSOCKET_VERSION, "13")
                .header(SEC_WEBSOCKET_KEY, generate_key())
        };
        let upgraded = self.send(Method::GET, route, upgrade).await?.upgrade().await;
        let upgraded = upgraded.map_err(|error| Failure::cut_off(&error))?;
        let limits = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES));
        let (sink, stream) =
            WebSocketStream::from_raw_socket(upgraded, Role::Client, Some(limits)).await.split();
        Ok(Channel { to_task: ToTask(sink), from_task: FromTask(stream) })
    }
}

impl ToTask {
    pub async fn data(&mut self, data: &[u8]) {
        self.send(Message::binary(Stream::Stdin.message(data))).await;
    }

    pub async fn tell(&mut self, control: &Control) {
        self.send(Message::text(control.message())).await;
    }

    /// If the channel is broken this waits for ever, and the reader finds out how it has ended.
    async fn send(&mut self, message: Message) {
        if self.0.send(message).await.is_err() {
            std::future::pending().await
        }
    }
}

impl FromTask {
    /// A node ends a channel with a message that says so. A socket that just closes is a failure.
    pub async fn next(&mut self) -> Result<Bytes, Failure> {
        loop {
            let cause = match timeout(PATIENCE, self.0.next()).await {
                Ok(Some(Ok(message @ (Message::Binary(_) | Message::Text(_))))) => {
                    return Ok(message.into_data());
                }
                Ok(Some(Ok(Message::Close(_))) | None) => "the task's node has hung up".to_owned(),
                Ok(Some(Ok(_))) => continue,
                Ok(Some(Err(error))) => error.to_string(),
                Err(_) => "it has fallen silent".to_owned(),
            };
            return Err(Failure::CutOff(cause));
        }
    }
}
