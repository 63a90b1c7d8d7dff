//! Keeps long computations off the threads that renew the lease and hear the agents.

use std::convert::Infallible;

use allot_model::api::{Error, ErrorCode};
use axum::extract::FromRequestParts;
use axum::http::header::CONTENT_LENGTH;
use axum::http::request::Parts;

/// Reading so much takes about as long as going to another thread and back.
const SMALL_BYTES: usize = 16 << 10;

/// The size of a request's body, if that is known.
#[derive(Debug, Clone, Copy)]
pub struct BodySize(pub(crate) Option<usize>);

/// For work that grows with the size of a request or of the cluster.
pub async fn off_runtime<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Error::new(ErrorCode::Unavailable, error.to_string()))
}

impl BodySize {
    pub(crate) fn is_small(self) -> bool {
        self.0.is_some_and(|bytes| bytes <= SMALL_BYTES)
    }

    /// For work that grows only with the body.
    pub async fn work<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        if self.is_small() { Ok(work()) } else { off_runtime(work).await }
    }
}

impl<S: Sync> FromRequestParts<S> for BodySize {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let length = parts.headers.get(CONTENT_LENGTH);
        Ok(Self(length.and_then(|length| length.to_str().ok()?.parse().ok())))
    }
}
