//! One server's address, and how a WebSocket to it is opened.

use std::fmt::Display;
use std::time::Duration;

use allot_model::protocol::{MAX_FRAME_BYTES, PATH};
use allot_tls::{Endpoint, Proxy};
use anyhow::{Context, Result, anyhow, bail};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::handshake::client::Response;
use tokio_tungstenite::tungstenite::http::{StatusCode, Uri, header};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder};
use tokio_tungstenite::{Connector, client_async_tls_with_config, connect_async_tls_with_config};

use super::Socket;

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Server {
    url: String,
    route: Uri,
    connector: Connector,
    proxy: Option<Proxy>,
    /// Each cause is logged once, however often it recurs.
    pub(super) last_failure: Option<String>,
}

impl Server {
    pub(super) fn new(address: &str, token: &str) -> Result<Self> {
        let Endpoint { url, tls } = Endpoint::new(address, token)?;
        let route = format!("{}{PATH}", url.replacen("http", "ws", 1)).parse();
        let route = route.with_context(|| format!("{address:?} is not a server's address"))?;
        let proxy = allot_tls::proxy_for(&url)?;
        Ok(Self { url, route, connector: Connector::Rustls(tls), proxy, last_failure: None })
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    /// `None` if neither gets in. The token still joins a node whose credential the server no
    /// longer knows.
    pub(super) async fn dial(
        &self,
        credential: Option<&str>,
        token: &str,
    ) -> Result<Option<(Socket, Response)>> {
        let in_turn = async {
            for secret in credential.into_iter().chain([token]) {
                if let Some(opened) = self.connect(secret).await? {
                    return Ok(Some(opened));
                }
            }
            Ok(None)
        };
        timeout(DIAL_TIMEOUT, in_turn).await.map_err(|_| self.unreachable("it does not answer"))?
    }

    async fn connect(&self, secret: &str) -> Result<Option<(Socket, Response)>> {
        const DENIED: [StatusCode; 2] = [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN];
        let request = ClientRequestBuilder::new(self.route.clone())
            .with_header("Authorization", format!("Bearer {secret}"));
        let limits = WebSocketConfig::default()
            .read_buffer_size(16 << 10)
            .max_frame_size(Some(MAX_FRAME_BYTES))
            .max_message_size(Some(MAX_FRAME_BYTES));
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

/// A server of any release has one reason to answer 400 here: what reached it was no upgrade.
/// A proxy's own 400, as for plain HTTP on a TLS port, is not in JSON.
fn has_lost_the_upgrade(answer: &Response) -> bool {
    let media_type = answer.headers().get(header::CONTENT_TYPE);
    answer.status() == StatusCode::BAD_REQUEST
        && media_type.is_some_and(|media_type| media_type == "application/json")
}
