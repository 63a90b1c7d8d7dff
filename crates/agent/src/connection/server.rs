//! One server's address, and how a WebSocket to it is opened.

use std::fmt::Display;
use std::time::Duration;

use allot_model::api::channel::{CHUNK_BYTES, MAX_MESSAGE_BYTES};
use allot_model::protocol::{CHANNEL_PATH, MAX_FRAME_BYTES, PATH};
use allot_tls::{Endpoint, Proxy};
use anyhow::{Context, Result, anyhow, bail};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::handshake::client::Response;
use tokio_tungstenite::tungstenite::http::{StatusCode, Uri, header};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder};
use tokio_tungstenite::{Connector, client_async_tls_with_config, connect_async_tls_with_config};

use crate::socket::Socket;

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Server {
    url: String,
    route: Uri,
    channel_route: Uri,
    connector: Connector,
    proxy: Option<Proxy>,
    /// Each cause is logged once, however often it recurs.
    pub(super) last_failure: Option<String>,
}

impl Server {
    pub(super) fn new(address: &str, token: &str) -> Result<Self> {
        let Endpoint { url, tls } = Endpoint::new(address, token)?;
        let route_to = |path| {
            let route = format!("{}{path}", url.replacen("http", "ws", 1)).parse();
            route.with_context(|| format!("{address:?} is not a server's address"))
        };
        let (route, channel_route) = (route_to(PATH)?, route_to(CHANNEL_PATH)?);
        let proxy = allot_tls::proxy_for(&url)?;
        Ok(Self {
            url,
            route,
            channel_route,
            connector: Connector::Rustls(tls),
            proxy,
            last_failure: None,
        })
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    /// Tries the credential and then the token, which still joins a node whose credential the
    /// server no longer knows. `None` if the server takes neither.
    pub(super) async fn dial(
        &self,
        credential: Option<&str>,
        token: &str,
    ) -> Result<Option<(Socket, Response)>> {
        let in_turn = async {
            for secret in credential.into_iter().chain([token]) {
                if let Some(opened) =
                    self.connect(&self.route, secret, limits(16 << 10, MAX_FRAME_BYTES)).await?
                {
                    return Ok(Some(opened));
                }
            }
            Ok(None)
        };
        timeout(DIAL_TIMEOUT, in_turn).await.map_err(|_| self.unreachable("it does not answer"))?
    }

    /// `None` if nobody waits for the ticket any more.
    pub(super) async fn dial_channel(&self, ticket: &str) -> Result<Option<Socket>> {
        let dial =
            self.connect(&self.channel_route, ticket, limits(CHUNK_BYTES, MAX_MESSAGE_BYTES));
        let opened = timeout(DIAL_TIMEOUT, dial)
            .await
            .map_err(|_| self.unreachable("it does not answer"))??;
        Ok(opened.map(|(socket, _)| socket))
    }

    async fn connect(
        &self,
        route: &Uri,
        secret: &str,
        limits: WebSocketConfig,
    ) -> Result<Option<(Socket, Response)>> {
        const DENIED: [StatusCode; 2] = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN];
        let request = ClientRequestBuilder::new(route.clone())
            .with_header("Authorization", format!("Bearer {secret}"));
        let (no_delay, tls) = (true, Some(self.connector.clone()));
        let opened = match &self.proxy {
            Some(proxy) => {
                let tunnel = proxy.tunnel().await;
                let tunnel =
                    tunnel.map_err(|error| self.unreachable(anyhow!(error).root_cause()))?;
                client_async_tls_with_config(request, tunnel, Some(limits), tls).await
            }
            None => connect_async_tls_with_config(request, Some(limits), no_delay, tls).await,
        };
        match opened {
            Ok(opened) => Ok(Some(opened)),
            Err(tungstenite::Error::Http(answer)) if DENIED.contains(&answer.status()) => Ok(None),
            Err(tungstenite::Error::Http(answer)) if has_lost_the_upgrade(&answer) => bail!(
                "a proxy in front of it drops the Upgrade header, which a WebSocket needs; in \
                 nginx, add `proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; \
                 proxy_set_header Connection upgrade;`"
            ),
            Err(tungstenite::Error::Io(error)) => Err(self.unreachable(error)),
            Err(error) => Err(error.into()),
        }
    }

    /// Adds to `cause` the proxy that was tried, or the one that was not.
    fn unreachable(&self, cause: impl Display) -> anyhow::Error {
        match (&self.proxy, allot_tls::unfollowed_proxy(&self.url)) {
            (Some(proxy), _) => anyhow!("through the proxy {proxy}: {cause}"),
            (None, Some(advice)) => anyhow!("{cause}; {advice}"),
            (None, None) => anyhow!("{cause}"),
        }
    }
}

fn limits(read_buffer_bytes: usize, message_bytes: usize) -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(read_buffer_bytes)
        .max_frame_size(Some(message_bytes))
        .max_message_size(Some(message_bytes))
}

/// A server of any release has one reason to answer 400 here: what reached it was no upgrade.
/// A proxy's own 400, as for plain HTTP on a TLS port, is not in JSON.
fn has_lost_the_upgrade(answer: &Response) -> bool {
    let media_type = answer.headers().get(header::CONTENT_TYPE);
    answer.status() == StatusCode::BAD_REQUEST
        && media_type.is_some_and(|media_type| media_type == "application/json")
}
