//! Who drained a node, when and why.

use allot_model::NodeState;
use allot_model::api::{Drain, Error, ErrorCode};
use reqwest::Method;
use serde_json::{Value, json};

use crate::agent::{Agent, hello};
use crate::cluster::{Client, Cluster};

async fn drain(client: &Client, body: Value) -> Result<(), Error> {
    client.call(Method::POST, "/nodes/n1/drain", Some(body)).await.map(drop)
}

async fn shown(cluster: &Cluster) -> Option<Drain> {
    cluster.nodes().await.remove(0).drain
}

#[tokio::test]
async fn a_reason_stays_until_another_replaces_it_or_the_node_is_resumed() {
    let mut cluster = Cluster::start().await;
    Agent::join(&cluster, hello("n1", 1)).await;
    let grace = cluster.client(json!({"role": "admin", "user": "grace"})).await;
    drain(&grace, json!({"reason": "bad\0DIMM"})).await.unwrap();
    let first = shown(&cluster).await.unwrap();
    assert_eq!((&*first.user, first.reason.as_deref()), ("grace", Some("bad\0DIMM")));

    cluster.act("/nodes/n1/drain").await;
    cluster.restart().await;
    Agent::join(&cluster, hello("n1", 1)).await;
    assert_eq!(shown(&cluster).await, Some(first));

    let longest = "é".repeat(500);
    drain(&cluster, json!({"reason": longest})).await.unwrap();
    let second = shown(&cluster).await.unwrap();
    assert_eq!((&*second.user, second.reason), ("root", Some(longest)));
    cluster.act("/nodes/n1/resume").await;
    cluster.restart().await;
    assert_eq!(shown(&cluster).await, None);
}

#[tokio::test]
async fn the_body_may_be_absent_but_not_wrong() {
    let cluster = Cluster::start().await;
    Agent::join(&cluster, hello("n1", 1)).await;
    for reason in [json!(""), json!("x".repeat(501)), json!(7)] {
        let error = drain(&cluster, json!({"reason": reason})).await.unwrap_err();
        assert_eq!((error.code, error.path.as_deref()), (ErrorCode::Invalid, Some("reason")));
    }
    let misspelt = drain(&cluster, json!({"raeson": "fan"})).await.unwrap_err();
    assert!(misspelt.message.contains("`reason`"), "{misspelt}");
    assert_eq!(cluster.nodes().await[0].status.state, NodeState::Up);

    let empty = cluster.request(Method::POST, "/nodes/n1/drain");
    let answer = empty.header("content-type", "application/json").send().await.unwrap();
    assert_eq!(answer.status(), 204);
    assert_eq!(shown(&cluster).await.unwrap().reason, None);

    let document: Value = cluster.get("/openapi.json").await.unwrap();
    let route = &document["paths"]["/api/v1/nodes/{name}/drain"]["post"];
    assert_eq!(route["requestBody"]["required"], false);
}
