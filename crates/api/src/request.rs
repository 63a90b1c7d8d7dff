//! axum's extractors, with errors in the API's own shape.

mod strict;

use std::time::Duration;

use allot_model::api::{Error, ErrorCode};
use allot_model::{Invalid, nearest};
use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use self::strict::Strict;
use crate::{BodySize, Failure, off_runtime};

pub(crate) const MAX_BODY_BYTES: usize = 16 << 20;
const BODY_TIME: Duration = Duration::from_secs(60);

pub(crate) struct Body<T>(pub(crate) T);
pub(crate) struct Path<T>(pub(crate) T);
pub(crate) struct Query<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned + Send + 'static> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let (parts, body) = request.into_parts();
        let bytes = receive(Request::from_parts(parts.clone(), body)).await?;
        Self::parse(parts, bytes).await
    }
}

/// An empty body is none, whatever content type the request names.
impl<S: Send + Sync, T: DeserializeOwned + Send + 'static> extract::OptionalFromRequest<S>
    for Body<T>
{
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Option<Self>, Failure> {
        let (parts, body) = request.into_parts();
        let bytes = receive(Request::from_parts(parts.clone(), body)).await?;
        if bytes.is_empty() { Ok(None) } else { Self::parse(parts, bytes).await.map(Some) }
    }
}

impl<T: DeserializeOwned + Send + 'static> Body<T> {
    async fn parse(parts: Parts, bytes: Bytes) -> Result<Self, Failure> {
        // axum checks the content type only as it reads a request, so it gets one that is in memory.
        let size = BodySize(Some(bytes.len()));
        let parse = axum::Json::from_request(Request::from_parts(parts, bytes.into()), &());
        let parsed = if size.is_small() {
            parse.await
        } else {
            off_runtime(|| Handle::current().block_on(parse)).await?
        };
        match parsed {
            Ok(axum::Json(Strict(body))) => Ok(Self(body)),
            Err(rejection) => Err(refuse(&rejection)),
        }
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let path = extract::Path::from_request_parts(parts, state).await;
        let malformed = |_| Invalid::new("the path is malformed: ids are numbers, and names UTF-8");
        Ok(Self(path.map_err(malformed)?.0))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| refuse(&rejection))
    }
}

async fn receive(request: Request) -> Result<Bytes, Failure> {
    match tokio::time::timeout(BODY_TIME, Bytes::from_request(request, &())).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(rejection)) if rejection.status() == StatusCode::PAYLOAD_TOO_LARGE => {
            let message = format!("a request has at most {} MiB", MAX_BODY_BYTES >> 20);
            Err(Error::new(ErrorCode::TooLarge, message).into())
        }
        Ok(Err(rejection)) => Err(refuse(&rejection)),
        Err(_) => Err(Invalid::new(format!("the body took over {BODY_TIME:?} to arrive")).into()),
    }
}

/// A rejection's source has the cause without axum's preamble, and often the place.
fn refuse(rejection: &(dyn std::error::Error + 'static)) -> Failure {
    let cause = std::iter::successors(Some(rejection), |error| error.source()).take(3).last();
    let cause = cause.unwrap_or(rejection);
    match cause.downcast_ref::<serde_path_to_error::Error<serde_json::Error>>() {
        Some(placed) if placed.path().iter().len() > 0 => {
            Invalid::new(with_suggestion(placed.inner().to_string())).at(placed.path()).into()
        }
        _ => Invalid::new(cause.to_string()).into(),
    }
}

/// serde quotes an unknown word and then all the known ones. The nearest is of more use.
fn with_suggestion(message: String) -> String {
    let Some((unknown, known)) = message.split_once("`, expected ") else { return message };
    let word = unknown.split_once('`').map_or("", |(_, word)| word);
    match nearest(word, known.split('`').skip(1).step_by(2)) {
        Some(meant) if unknown.starts_with("unknown") => {
            format!("{unknown}`; did you mean `{meant}`?")
        }
        _ => message,
    }
}

#[cfg(test)]
mod tests {
    use std::thread::{ThreadId, current};

    use serde::{Deserialize, Deserializer};

    use super::*;

    struct ParsedOn(ThreadId);

    impl<'de> Deserialize<'de> for ParsedOn {
        fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
            bool::deserialize(input).map(|_| Self(current().id()))
        }
    }

    #[tokio::test]
    async fn a_large_body_is_parsed_off_the_runtime() {
        let request = Request::post("/").header("content-type", "application/json");
        let parsed =
            Body::from_request(request.body((" ".repeat(20_000) + "true").into()).unwrap(), &())
                .await;
        assert!(matches!(parsed, Ok(Body(ParsedOn(thread))) if thread != current().id()));
    }
}
