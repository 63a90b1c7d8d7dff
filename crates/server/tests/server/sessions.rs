//! What a browser may do.

use allot_model::JobState;
use allot_model::api::{Changed, ErrorCode, Identity, IssuedToken, Session, SignIn};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::cluster::{Client, Cluster};

async fn browser(of: &Client) -> Client {
    let code: SignIn = of.post("/sessions/codes", Value::Null).await.unwrap();
    let stranger = Client::new(&of.url, "");
    let session: Session = stranger.post("/sessions", json!(code)).await.unwrap();
    let again = stranger.post::<Value>("/sessions", json!(code)).await;
    assert_eq!(again.unwrap_err().code, ErrorCode::Unauthenticated);
    assert!(!session.token.contains(&of.token));
    Client::new(&of.url, &session.token)
}

#[tokio::test]
async fn even_an_admins_session_can_only_read_cancel_hold_release_and_retry() {
    let cluster = Cluster::start().await;
    let (job, browser) = (cluster.submit(json!({})).await, browser(&cluster).await);
    assert!(browser.get::<Identity>("/identity").await.unwrap().admin);
    for (method, route) in [
        (Method::POST, "/jobs"),
        (Method::POST, "/tokens"),
        (Method::POST, "/sessions/codes"),
        (Method::GET, "/jobs/1/attach"),
        (Method::GET, "/jobs/1/exec?command=[%22a%22]"),
        (Method::GET, "/jobs/1/forward?port=1"),
        (Method::PUT, "/config"),
        (Method::DELETE, "/nodes/cancel"),
    ] {
        let refusal = browser.call(method, route, Some(json!({}))).await.unwrap_err();
        assert_eq!(refusal.code, ErrorCode::Forbidden, "{route}");
    }
    assert!(Agent::dial(&browser).await.is_err());
    let change = async |change: Value| {
        browser.post::<Changed>("/jobs/change", json!({"change": change, "jobs": [job]})).await
    };
    for beyond in
        [json!("requeue"), json!({"update": {"priority": 1}}), json!({"signal": {"name": "TERM"}})]
    {
        assert_eq!(change(beyond).await.unwrap_err().code, ErrorCode::Forbidden);
    }
    let all = browser.post::<Changed>("/jobs/change", json!({"change": "retry", "filter": {}}));
    assert_eq!(all.await.unwrap_err().code, ErrorCode::Forbidden);
    assert!(change(json!("hold")).await.unwrap().jobs[0].held);
    assert!(!change(json!("release")).await.unwrap().jobs[0].held);
    browser.act(&format!("/jobs/{job}/cancel")).await;
    assert_eq!(cluster.state(job).await, JobState::Cancelled);
    assert_eq!(change(json!("retry")).await.unwrap().jobs[0].retry_of, Some(job));
}

#[tokio::test]
async fn a_session_outlasts_a_restart_and_has_only_its_tokens_rights_and_life() {
    let mut cluster = Cluster::start().await;
    let token: IssuedToken =
        cluster.post("/tokens", json!({"role": "user", "user": "ada"})).await.unwrap();
    let session = browser(&Client::new(&cluster.url, &token.token)).await.token;
    let job = cluster.submit(json!({})).await;
    cluster.restart().await;

    let browser = Client::new(&cluster.url, &session);
    assert!(!browser.job(job).await.may_manage);
    let cancel = browser.call(Method::POST, &format!("/jobs/{job}/cancel"), None).await;
    assert_eq!(cancel.unwrap_err().code, ErrorCode::Forbidden);
    let hold = browser.post::<Changed>("/jobs/change", json!({"change": "hold", "jobs": [job]}));
    assert_eq!(hold.await.unwrap().refused[0].error.code, ErrorCode::Forbidden);
    cluster.call(Method::DELETE, &format!("/tokens/{}", token.details.id), None).await.unwrap();
    assert_eq!(browser.get::<Value>("/jobs").await.unwrap_err().code, ErrorCode::Unauthenticated);
}

#[tokio::test]
async fn signing_out_ends_that_session_alone() {
    let cluster = Cluster::start().await;
    let (left, other) = (browser(&cluster).await, browser(&cluster).await);
    for token in [&left.token, &left.token, &cluster.token] {
        let body = Some(json!({"token": token}));
        Client::new(&cluster.url, "").call(Method::POST, "/sessions/end", body).await.unwrap();
    }
    assert_eq!(left.get::<Value>("/jobs").await.unwrap_err().code, ErrorCode::Unauthenticated);
    assert!(other.get::<Value>("/jobs").await.is_ok());
}

#[tokio::test]
async fn another_site_cannot_change_anything() {
    let cluster = Cluster::start().await;
    let job = cluster.submit(json!({})).await;
    let cancel = cluster.request(Method::POST, &format!("/jobs/{job}/cancel"));
    let answer = cancel.header("Sec-Fetch-Site", "cross-site").send().await.unwrap();
    assert_eq!(answer.status(), StatusCode::FORBIDDEN);
    assert_eq!(cluster.state(job).await, JobState::Pending);
}
