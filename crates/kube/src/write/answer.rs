//! Sends one request, and says what the API server's answer means.

use std::time::Duration;

use http::{HeaderMap, Method, Request, StatusCode, header};
use kube::Client;
use kube::core::Status;
use serde_json::Value;

use super::Refusal;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Kubernetes asks for 32 seconds at most.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

pub(super) enum Answer {
    Done,
    /// It was turned away unread, with the time to wait if the API server has named one.
    Throttled(Option<Duration>),
    Refused(Refusal),
}

pub(super) async fn send(client: &Client, request: &(Method, String, Value)) -> Answer {
    let message = match tokio::time::timeout(TIMEOUT, exchange(client, request)).await {
        Ok(Ok(answer)) => return answer,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the API server did not answer".to_owned(),
    };
    Answer::Refused(Refusal { is_final: false, message })
}

async fn exchange(
    client: &Client,
    (method, path, body): &(Method, String, Value),
) -> kube::Result<Answer> {
    let format = match *method {
        // Custom resources take no strategic patch.
        Method::PATCH if path.starts_with("/apis/scheduling.volcano.sh/") => {
            "application/merge-patch+json"
        }
        Method::PATCH => "application/strategic-merge-patch+json",
        _ => "application/json",
    };
    let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, format);
    let request = request.body(body.to_string().into_bytes().into());
    let (head, body) = client.send(request.map_err(kube::Error::HttpError)?).await?.into_parts();
    Ok(Answer::of(head.status, &head.headers, &body.collect_bytes().await?))
}

pub(super) fn names_budget(message: &str) -> bool {
    ["disruption budget", "PodDisruptionBudget"].iter().any(|words| message.contains(words))
}

impl Answer {
    fn of(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        if status.is_success() {
            return Self::Done;
        }
        let message = match serde_json::from_slice::<Status>(body) {
            Ok(status) => status.message,
            Err(_) => String::from_utf8_lossy(body).trim().to_owned(),
        };
        // An eviction that a disruption budget forbids gets a 429 too.
        let is_for_budget = names_budget(&message);
        if status == StatusCode::TOO_MANY_REQUESTS && !is_for_budget {
            return Self::Throttled(retry_after(headers));
        }
        // The watch will show what became of an object that is gone or has changed.
        let may_pass = [401, 404, 408, 409].contains(&status.as_u16());
        let is_final = is_for_budget || status.is_client_error() && !may_pass;
        Self::Refused(Refusal { is_final, message })
    }

    /// For a write that is not sent again as it is.
    pub(super) fn outcome(self) -> Result<(), Refusal> {
        match self {
            Self::Done => Ok(()),
            Self::Refused(refusal) => Err(refusal),
            Self::Throttled(_) => {
                Err(Refusal { is_final: false, message: "too many requests".to_owned() })
            }
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds: u64 = headers.get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.max(1)).min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_429_is_throttling_unless_a_disruption_budget_is_behind_it() {
        let answer = |retry_after: &str, body: &str| {
            let headers =
                HeaderMap::from_iter([(header::RETRY_AFTER, retry_after.parse().unwrap())]);
            Answer::of(StatusCode::TOO_MANY_REQUESTS, &headers, body.as_bytes())
        };
        let wait = |retry_after| match answer(retry_after, "Too many requests") {
            Answer::Throttled(wait) => wait.map(|wait| wait.as_secs()),
            _ => panic!("it is not taken for throttling"),
        };
        assert_eq!(["4", "0", "9999", "soon"].map(wait), [Some(4), Some(1), Some(60), None]);
        let budget = r#"{"message": "it would violate the pod's disruption budget."}"#;
        assert!(matches!(answer("10", budget), Answer::Refused(Refusal { is_final: true, .. })));
    }
}
