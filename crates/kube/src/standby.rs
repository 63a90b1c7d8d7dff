//! A replica that stands by is ready too, and passes readers on to the leader.
//!
//! Otherwise a Deployment of two would never be complete. `/healthz` and `/metrics` stay each
//! replica's own, so that nothing is counted twice.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use allot_api::{Failure, View};
use allot_model::api::{Error, ErrorCode};
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, header};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::sync::watch;

use crate::backend::Backend;
use crate::lease::Leader;

/// Marks a request that has been passed on. Two replicas may briefly take each other to lead.
const VIA: &str = "1.1 allot-standby";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A stream of events may be silent for long, so only this notices a leader that has vanished.
const KEEPALIVE: Duration = Duration::from_secs(15);

struct Standby {
    backend: Arc<Backend>,
    leader: watch::Receiver<Option<Leader>>,
    client: Client<HttpConnector, Body>,
}

/// Adds `/readyz` to the routes, and forwarding.
pub(crate) fn wrap(
    routes: Router,
    backend: Arc<Backend>,
    leader: watch::Receiver<Option<Leader>>,
) -> Router {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector.set_keepalive(Some(KEEPALIVE));
    connector.set_keepalive_interval(Some(KEEPALIVE));
    let client = Client::builder(TokioExecutor::new()).build(connector);
    routes.layer(from_fn_with_state(Arc::new(Standby { backend, leader, client }), answer))
}

async fn answer(State(standby): State<Arc<Standby>>, request: Request, next: Next) -> Response {
    let address = standby.leader.borrow().and_then(|leader| leader.address);
    let is_passed_on = request.headers().get_all(header::VIA).iter().any(|via| via == VIA);
    let outcome = match (request.uri().path(), address) {
        ("/readyz", _) => standby.readiness().map(|()| "ok\n".into_response()),
        ("/healthz" | "/metrics", _) | (_, None) => Ok(next.run(request).await),
        _ if is_passed_on => Ok(next.run(request).await),
        (_, Some(address)) => standby.forward(request, address).await,
    };
    outcome.map_err(Failure::from).into_response()
}

impl Standby {
    /// It schedules, or could if the leader went.
    fn readiness(&self) -> Result<(), Error> {
        let stands_by = self.leader.borrow().is_some();
        if stands_by { self.backend.config().map(drop) } else { self.backend.health() }
    }

    async fn forward(&self, mut request: Request, to: SocketAddr) -> Result<Response, Error> {
        let unavailable = |cause: &dyn std::fmt::Display| {
            let message = format!("the leader at {to} does not answer: {cause}");
            Error::new(ErrorCode::Unavailable, message)
        };
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri = http::Uri::builder().scheme("http").authority(to.to_string());
        *request.uri_mut() =
            uri.path_and_query(path).build().map_err(|error| unavailable(&error))?;
        request.headers_mut().append(header::VIA, HeaderValue::from_static(VIA));
        let mut leader = self.leader.clone();
        let is_replaced = |leader: &Option<Leader>| leader.and_then(|it| it.address) != Some(to);
        tokio::select! {
            response = self.client.request(request) => {
                Ok(response.map_err(|error| unavailable(&error))?.map(Body::new))
            }
            _ = leader.wait_for(is_replaced) => Err(unavailable(&"it leads no more")),
        }
    }
}
