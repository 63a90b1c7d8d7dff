//! The HTTP routes and the web page, and who may use them. Internal to allot.
//!
//! This crate reads and checks requests, applies the access rules and cuts pages. The answers come
//! from a driver, through [`View`] and [`Control`]. The overview, the history and the gauges are
//! worked out here from a `View`, so every driver has them. `routes.rs` is the place to start.

mod access;
mod attention;
mod backend;
mod blocking;
mod change;
mod channels;
mod cluster;
mod details;
mod failure;
mod history;
mod jobs;
mod listener;
mod measures;
mod metrics;
mod openapi;
mod overview;
mod page;
mod past;
mod rate_limit;
mod readings;
mod request;
mod routes;
mod select;
mod session;
mod sight;
mod steps;
mod stream;
mod submit;
mod users;
mod vintage;
mod web;
mod windows;

use std::sync::Arc;

use allot_model::api::{Error, ErrorCode};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{Method, Uri};
use axum::routing::get;
use axum::{Extension, Router, middleware};

pub use access::{Bearer, Caller, Person, TaskRights};
pub use backend::{Answer, Control, Lines, NodeCommand, Relay, Submitter, View};
pub use blocking::{BodySize, off_runtime};
pub use channels::Upgrade;
pub use failure::{Failure, no_such_job};
pub use history::Samples;
pub use listener::serve;
pub use measures::QueueReading;
pub use metrics::{KubeMetrics, Metrics};
pub use select::select_jobs;
pub use session::SessionKey;
pub use sight::{Belongings, Sight};

use crate::openapi::Routes;
use crate::rate_limit::Debts;
use crate::readings::Readings;
use crate::session::Sessions;

/// What a driver has in common with its routes.
#[derive(Default)]
pub struct Shared {
    pub metrics: Arc<Metrics>,
    /// A new one signs every browser out.
    pub session_key: SessionKey,
}

/// What the routes keep between requests.
struct Context {
    read_only: bool,
    metrics: Arc<Metrics>,
    sessions: Sessions,
    readings: Readings,
    debts: Debts,
}

/// The page and the routes that only read, which every driver serves. It must be called in Tokio.
pub fn view_router<B: View>(backend: Arc<B>, shared: Shared) -> Router {
    router(routes::reading(), backend, shared, true)
}

/// As [`view_router`] with all routes, for a driver that runs jobs itself.
pub fn full_router<B: Control>(backend: Arc<B>, shared: Shared) -> Router {
    router(routes::all(), backend, shared, false)
}

fn router<B: View>(routes: Routes<B>, backend: Arc<B>, shared: Shared, read_only: bool) -> Router {
    let context = Arc::new(Context {
        read_only,
        metrics: shared.metrics,
        sessions: Sessions::new(&shared.session_key),
        readings: Readings::default(),
        debts: Debts::default(),
    });
    tokio::spawn(history::record(Arc::downgrade(&backend), Arc::downgrade(&context)));
    routes
        .into_router()
        .route("/healthz", get(health::<B>))
        .route("/metrics", get(metrics::expose::<B>))
        .merge(web::files())
        .merge(if read_only { windows::refusals() } else { Router::new() })
        .method_not_allowed_fallback(wrong_method)
        .fallback(move |method, uri| no_route(method, uri, read_only))
        .layer(DefaultBodyLimit::max(request::MAX_BODY_BYTES))
        .layer(middleware::from_fn(web::guard))
        .layer(Extension(context))
        .with_state(backend)
}

async fn health<B: View>(State(backend): State<Arc<B>>) -> Result<&'static str, Failure> {
    backend.health()?;
    Ok("ok\n")
}

async fn no_route(method: Method, uri: Uri, read_only: bool) -> Failure {
    let advice =
        if read_only { "; `allot kube` is only read from, so use kubectl for that" } else { "" };
    let message = format!("there is no route {method} {}{advice}", uri.path());
    Error::new(ErrorCode::NotFound, message).into()
}

async fn wrong_method(method: Method, uri: Uri) -> Failure {
    Error::new(ErrorCode::MethodNotAllowed, format!("{} takes no {method}", uri.path())).into()
}

fn now() -> allot_model::Time {
    let since = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    allot_model::Time::from_milliseconds(since.as_millis() as u64)
}
