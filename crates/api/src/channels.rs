//! The routes that lead into a running task.

use std::sync::Arc;
use std::time::Duration;

use allot_model::api::ErrorCode;
use allot_model::api::channel::{
    AttachQuery, Exec, ExecQuery, ForwardQuery, MAX_MESSAGE_BYTES, Purpose, Size,
};
use allot_model::{Invalid, JobId};
use axum::extract::ws::WebSocketUpgrade;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};

use crate::access::{Actor, Bearer, forbidden};
use crate::request::{Path, Query};
use crate::session::is_session;
use crate::{Control, Failure, Person};

/// How long a channel may outlive the token that opened it.
const TOKEN_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// A request that is not a browser's. Whether it is for a WebSocket is judged after who may ask.
pub struct Upgrade {
    socket: Result<WebSocketUpgrade, Invalid>,
    token: String,
}

pub(crate) struct Upgraded(Response);

pub(crate) async fn attach_job<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    Path(id): Path<JobId>,
    Query(query): Query<AttachQuery>,
    upgrade: Upgrade,
) -> Result<Upgraded, Failure> {
    open(backend, person, (id, None), Purpose::Attach(query), upgrade).await
}

pub(crate) async fn exec_in_job<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    Path(id): Path<JobId>,
    Query(ExecQuery { command, task, stdin, keep, terminal, rows, columns }): Query<ExecQuery>,
    upgrade: Upgrade,
) -> Result<Upgraded, Failure> {
    let command: Vec<String> = serde_json::from_str(&command).unwrap_or_default();
    if command.is_empty() || command.iter().chain(&terminal).any(|word| word.contains('\0')) {
        let message = "must be a JSON array of one or more strings, with no zero byte";
        return Err(Invalid::new(message).at("command").into());
    }
    let exec = Exec { command, stdin, keep, terminal, size: Size::of(rows, columns) };
    open(backend, person, (id, task), Purpose::Exec(exec), upgrade).await
}

pub(crate) async fn forward_port<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    Path(id): Path<JobId>,
    Query(ForwardQuery { port, task }): Query<ForwardQuery>,
    upgrade: Upgrade,
) -> Result<Upgraded, Failure> {
    if port == 0 {
        return Err(Invalid::new("must be from 1 to 65535").at("port").into());
    }
    open(backend, person, (id, task), Purpose::Forward { port }, upgrade).await
}

async fn open(
    backend: Arc<impl Control>,
    person: Person,
    (id, task): (JobId, Option<u32>),
    purpose: Purpose,
    upgrade: Upgrade,
) -> Result<Upgraded, Failure> {
    let job = backend.job(id).await?;
    person.check_entry(&job)?;
    if !matches!(purpose, Purpose::Exec(_)) && !person.may_manage(&job, &*backend.config()?) {
        return Err(forbidden("within its own job a task can only read, requeue and exec").into());
    }
    let (token, upgrade) = (upgrade.token.clone(), upgrade.checked()?);
    let relay = backend.open_channel(person, id, task, purpose).await?;
    Ok(Upgraded(upgrade.on_upgrade(async move |socket| {
        tokio::select! {
            () = relay(socket) => {}
            () = until_void(&*backend, &token) => {}
        }
    })))
}

async fn until_void(backend: &impl Control, token: &str) {
    loop {
        tokio::time::sleep(TOKEN_CHECK_INTERVAL).await;
        let caller = backend.authenticate(token).await;
        if caller.is_err_and(|error| error.code == ErrorCode::Unauthenticated) {
            return;
        }
    }
}

impl Upgrade {
    pub fn checked(self) -> Result<WebSocketUpgrade, Invalid> {
        Ok(self.socket?.max_frame_size(MAX_MESSAGE_BYTES).max_message_size(MAX_MESSAGE_BYTES))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Upgrade {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let Bearer(token) = Bearer::from_request_parts(parts, state).await?;
        if is_session(&token) {
            return Err(forbidden("a browser's session cannot enter a job").into());
        }
        let socket =
            WebSocketUpgrade::from_request_parts(parts, state).await.map_err(|rejection| {
                let cause = rejection.body_text();
                Invalid::new(format!(
                    "{cause}; a proxy must pass on the headers of a WebSocket's upgrade"
                ))
            });
        Ok(Self { socket, token })
    }
}

impl IntoResponse for Upgraded {
    fn into_response(self) -> Response {
        self.0
    }
}
