//! Accepts connections, and bounds what a slow or idle one can hold.

use std::io;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// Not counting agents, whose connections leave the count when they become WebSockets.
const MAX_CONNECTIONS: usize = 16_384;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// The kernel would keep megabytes for each client that does not read its answer.
const MAX_UNSENT_BYTES: u32 = 128 << 10;
const HEADER_TIME: Duration = Duration::from_secs(30);
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// Serves `routes` until `stop`.
pub async fn serve(
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    routes: Router,
    stop: CancellationToken,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = stop.cancelled() => return connections.shutdown().await,
            Some(_) = connections.join_next() => {}
            accepted = socket.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    connections.spawn(greet(stream, tls.clone(), routes.clone()));
                }
                Err(error) => {
                    // Most likely out of file descriptors, which trying at once would not mend.
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            },
        }
    }
}

/// A connection's failure is its client's to report, so the result goes unread.
async fn greet(stream: TcpStream, tls: Option<TlsAcceptor>, routes: Router) -> io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
    match tls {
        Some(tls) => converse(timeout(HEADER_TIME, tls.accept(stream)).await??, routes).await,
        None => converse(stream, routes).await,
    }
}

async fn converse<S>(stream: S, routes: Router) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIME)
        .max_buf_size(MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .with_upgrades()
        .await
        .map_err(io::Error::other)
}
