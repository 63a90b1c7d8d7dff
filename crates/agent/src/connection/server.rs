//! One server's address, and how a WebSocket to it is opened.

use allot_model::protocol::{MAX_FRAME_BYTES, PATH};
use allot_tls::Endpoint;
use anyhow::{Context, Result};
use tokio_tungstenite::tungstenite::http::{StatusCode, Uri};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder};
use tokio_tungstenite::{Connector, connect_async_tls_with_config};

use super::Socket;

pub(super) struct Server {
    pub(super) url: String,
    route: Uri,
    connector: Connector,
    /// Each cause is logged once, however often it recurs.
    pub(super) last_failure: Option<String>,
}

impl Server {
    pub(super) fn new(address: &str, token: &str) -> Result<Self> {
        let Endpoint { url, tls } = Endpoint::new(address, token)?;
        let route = format!("{}{PATH}", url.replacen("http", "ws", 1)).parse();
        let route = route.with_context(|| format!("{address:?} is not a server's address"))?;
        Ok(Self { url, route, connector: Connector::Rustls(tls), last_failure: None })
    }

    /// `None` if the secret does not get in.
    pub(super) async fn connect(&self, secret: &str) -> Result<Option<Socket>> {
        const DENIED: [StatusCode; 2] = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN];
        let request = ClientRequestBuilder::new(self.route.clone())
            .with_header("Authorization", format!("Bearer {secret}"));
        let limits = WebSocketConfig::default()
            .read_buffer_size(16 << 10)
            .max_frame_size(Some(MAX_FRAME_BYTES))
            .max_message_size(Some(MAX_FRAME_BYTES));
        let (no_delay, tls) = (true, Some(self.connector.clone()));
        match connect_async_tls_with_config(request, Some(limits), no_delay, tls).await {
            Ok((socket, _)) => Ok(Some(socket)),
            Err(tungstenite::Error::Http(answer)) if DENIED.contains(&answer.status()) => Ok(None),
            Err(tungstenite::Error::Io(error)) => Err(error.into()),
            Err(error) => Err(error.into()),
        }
    }
}
