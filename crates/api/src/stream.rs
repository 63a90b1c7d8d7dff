//! Answers that go on: one JSON value a line.

use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderName, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Serialize;

use crate::Lines;

/// An empty line tells a quiet stream from a dead one, at both ends and at proxies between them.
const MAX_SILENCE: Duration = Duration::from_secs(5);

pub(crate) const NDJSON: &str = "application/x-ndjson";

/// Without this, nginx holds lines back until its buffer is full.
const UNBUFFERED: (HeaderName, &str) = (HeaderName::from_static("x-accel-buffering"), "no");

pub(crate) struct Streamed<T>(pub(crate) Lines<T>);

impl<T: Serialize + 'static> IntoResponse for Streamed<T> {
    fn into_response(self) -> Response {
        let body = stream::unfold(self.0, |mut lines| async {
            let line = match tokio::time::timeout(MAX_SILENCE, lines.next()).await {
                Ok(value) => serde_json::to_string(&value?),
                Err(_) => Ok(String::new()),
            };
            Some((line.map(|line| line + "\n"), lines))
        });
        ([(header::CONTENT_TYPE, NDJSON), UNBUFFERED], Body::from_stream(body)).into_response()
    }
}
