//! An answer of one JSON value a line, which outlasts a restart of the server.

use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;

use super::{Client, FIRST_PAUSE, Failure};

/// When it breaks it is asked for again, and starts over. So its reader must tell by the values
/// which it has seen already, and when the last has come.
pub struct Stream<'a> {
    client: &'a Client,
    method: Method,
    route: String,
    fill: Box<dyn Fn(RequestBuilder) -> RequestBuilder + 'a>,
    response: Option<Response>,
    received: Vec<u8>,
    /// How much of `received` has been handed out.
    consumed: usize,
}

impl<'a> Stream<'a> {
    pub fn new(
        client: &'a Client,
        method: Method,
        route: String,
        fill: impl Fn(RequestBuilder) -> RequestBuilder + 'a,
    ) -> Self {
        let fill = Box::new(fill);
        Self { client, method, route, fill, response: None, received: Vec::new(), consumed: 0 }
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T, Failure> {
        loop {
            let unread = &self.received[self.consumed..];
            match unread.iter().position(|byte| *byte == b'\n') {
                Some(0) => self.consumed += 1,
                Some(length) => {
                    self.consumed += length + 1;
                    return serde_json::from_slice(&unread[..length]).map_err(Failure::Unreadable);
                }
                None => self.receive().await?,
            }
        }
    }

    async fn receive(&mut self) -> Result<(), Failure> {
        self.received.drain(..std::mem::take(&mut self.consumed));
        let Some(response) = &mut self.response else {
            let open =
                async || self.client.send(self.method.clone(), &self.route, &self.fill).await;
            self.response = Some(self.client.persist(Duration::MAX, open).await?);
            return Ok(());
        };
        if let Ok(Some(bytes)) = response.chunk().await {
            self.received.extend_from_slice(&bytes);
        } else {
            self.client.disconnect();
            self.response = None;
            self.received.clear();
            tokio::time::sleep(FIRST_PAUSE).await;
        }
        Ok(())
    }
}
