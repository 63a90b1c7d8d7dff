//! Who may do what.

use std::collections::BTreeSet;

use allot_model::JobState;
use allot_model::api::{Action, ErrorCode, IssuedToken, PREFIX, Page, Token};
use allot_model::protocol::Hello;
use reqwest::Method;
use serde_json::{Value, json};

use crate::agent::{Agent, hello};
use crate::cluster::{Client, Cluster, eventually};

const ANYONE: &[&str] = &["admin", "owner", "queue admin", "stranger"];
const MANAGERS: &[&str] = &["admin", "owner", "queue admin"];
const INSIDERS: &[&str] = &["admin", "owner"];
const ADMIN: &[&str] = &["admin"];
const JOINERS: &[&str] = &["admin", "agent", "node"];

/// Every route that takes a token, with those who get past its door. Job 1 is the owner's.
fn routes() -> Vec<(&'static str, Option<Value>, &'static [&'static str])> {
    let submit = json!({"jobs": [{"command": ["a"]}]});
    let step = json!({"task": 0, "name": "a", "rooms": "0", "processes": 1, "cpus": 1});
    let step_end = json!({"step": {"task": 0, "attempt": 1, "number": 0}, "outcome": {}});
    let window = json!({"name": "spare", "nodes": ["spare"], "from": "1h", "for": "1h"});
    vec![
        ("POST /jobs", Some(submit.clone()), MANAGERS),
        ("POST /jobs/dry-run", Some(submit), MANAGERS),
        ("GET /jobs", None, ANYONE),
        ("POST /jobs/watch", Some(json!({"jobs": [1]})), ANYONE),
        ("GET /jobs/{id}", None, ANYONE),
        ("GET /jobs/{id}/attempts", None, ANYONE),
        ("POST /jobs/details", Some(json!({"jobs": [1]})), ANYONE),
        ("GET /jobs/{id}/steps", None, ANYONE),
        ("POST /jobs/{id}/steps", Some(step), INSIDERS),
        ("POST /jobs/{id}/steps/end", Some(step_end), INSIDERS),
        ("GET /jobs/{id}/logs", None, INSIDERS),
        ("GET /jobs/{id}/why", None, ANYONE),
        ("GET /jobs/{id}/measures", None, ANYONE),
        ("POST /jobs/{id}/scale", Some(json!({"tasks": 2})), MANAGERS),
        ("POST /jobs/change", Some(json!({"change": "hold", "jobs": [1]})), ANYONE),
        ("GET /jobs/{id}/attach", None, INSIDERS),
        ("GET /jobs/{id}/exec?command=[%22a%22]", None, INSIDERS),
        ("GET /jobs/{id}/forward?port=1", None, INSIDERS),
        ("POST /jobs/{id}/cancel", None, MANAGERS),
        ("GET /queues", None, ANYONE),
        ("GET /queues/users", None, ANYONE),
        ("GET /queues/measures", None, ANYONE),
        ("GET /windows", None, ANYONE),
        ("POST /windows", Some(window), ADMIN),
        ("DELETE /windows/{name}", None, ADMIN),
        ("GET /nodes", None, ANYONE),
        ("PATCH /nodes/{name}", Some(json!({})), ADMIN),
        ("POST /nodes/{name}/drain", None, ADMIN),
        ("POST /nodes/{name}/resume", None, ADMIN),
        ("DELETE /nodes/{name}", None, ADMIN),
        ("GET /config", None, ANYONE),
        ("PUT /config", Some(closed_queue()), ADMIN),
        ("POST /config/dry-run", Some(closed_queue()), ADMIN),
        ("GET /overview", None, ANYONE),
        ("GET /history", None, ANYONE),
        ("GET /events", None, ANYONE),
        ("GET /events/stream", None, ANYONE),
        ("GET /usage", None, ANYONE),
        ("GET /identity", None, ANYONE),
        ("POST /sessions/codes", None, ANYONE),
        ("POST /tokens", Some(json!({"role": "agent"})), ADMIN),
        ("GET /tokens", None, ADMIN),
        ("DELETE /tokens/{id}", None, ADMIN),
        ("GET /users", None, ADMIN),
        ("PUT /users/{name}", Some(json!({"groups": []})), ADMIN),
        ("DELETE /users/{name}", None, ADMIN),
        ("POST /logins", Some(json!({"user": "ada"})), &["admin", "login machine"]),
        ("GET /audit", None, ADMIN),
        ("GET /agent", None, JOINERS),
    ]
}

fn closed_queue() -> Value {
    json!({"queues": [{"name": "default", "submitters": ["owner"], "admins": ["group:leads"]}]})
}

#[tokio::test]
async fn every_route_admits_only_its_roles() {
    let cluster = Cluster::with_config(closed_queue()).await;
    let joiner = cluster.client(json!({"role": "agent"})).await;
    let (_agent, welcome) = Agent::try_join(&joiner, hello("own", 0)).await.unwrap();
    let _spare = Agent::join(&joiner, hello("spare", 0)).await;
    let owner = cluster.user("owner").await;
    owner.submit(json!({})).await;
    let spare: IssuedToken = cluster.post("/tokens", json!({"role": "agent"})).await.unwrap();
    let callers = [
        ("nobody", Client::new(&cluster.url, "")),
        ("forger", Client::new(&cluster.url, "allot_guess")),
        ("agent", joiner),
        ("node", Client::new(&cluster.url, &welcome.credential.unwrap())),
        ("login machine", cluster.client(json!({"role": "login"})).await),
        ("stranger", cluster.user("stranger").await),
        (
            "queue admin",
            cluster.client(json!({"role": "user", "user": "q", "groups": ["leads"]})).await,
        ),
        ("owner", owner),
        ("admin", Client::clone(&cluster)),
    ];
    for (route, body, admitted) in routes() {
        let (method, path) = route.split_once(' ').unwrap();
        let id = if path.starts_with("/tokens") { spare.details.id } else { 1 };
        let path = path.replace("{id}", &id.to_string()).replace("{name}", "spare");
        let is_websocket =
            ["/agent", "/attach", "/exec", "/forward"].iter().any(|end| path.contains(end));
        for (role, client) in &callers {
            let expected = match *role {
                "nobody" | "forger" => Some(ErrorCode::Unauthenticated),
                role if !admitted.contains(&role) => Some(ErrorCode::Forbidden),
                // Past the door, a request that is no WebSocket handshake.
                _ if is_websocket => Some(ErrorCode::Invalid),
                // And a step of a job that does not run.
                _ if route.starts_with("POST /jobs/{id}/steps") => Some(ErrorCode::Conflict),
                _ => None,
            };
            let answer = client.call(method.parse().unwrap(), &path, body.clone()).await;
            assert_eq!(answer.err().map(|error| error.code), expected, "{role}: {route}");
        }
    }
    assert_eq!(
        cluster.http.get(format!("{}/healthz", cluster.url)).send().await.unwrap().status(),
        200
    );
}

#[tokio::test]
async fn the_table_of_roles_the_manual_and_the_document_have_the_same_routes() {
    let tested = routes()
        .into_iter()
        .filter_map(|(route, ..)| route.split('?').next())
        .chain(["POST /sessions", "POST /sessions/end"]);
    let tested: BTreeSet<_> = tested.collect();
    let manual = include_str!("../../../../docs/api.md");
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    assert_eq!(BTreeSet::from_iter(rows.filter(|row| row.contains(" /"))), tested);

    let cluster = Cluster::start().await;
    let document: Value = Client::new(&cluster.url, "").get("/openapi.json").await.unwrap();
    // OpenAPI cannot describe a WebSocket.
    let mut described = BTreeSet::from(["GET /agent".to_owned()]);
    for (path, methods) in document["paths"].as_object().unwrap() {
        let route = |method: &String| method.to_uppercase() + &path.replace(PREFIX, " ");
        described.extend(methods.as_object().unwrap().keys().map(route));
    }
    assert_eq!(BTreeSet::from_iter(described.iter().map(String::as_str)), tested);
}

#[tokio::test]
async fn a_jobs_variables_are_shown_only_to_its_owner_and_admins() {
    let cluster = Cluster::start().await;
    let (owner, stranger) = (cluster.user("owner").await, cluster.user("stranger").await);
    let id = owner.submit(json!({"env": {"KEY": "secret"}})).await;
    for (client, shown) in [(&owner, 1), (&cluster, 1), (&stranger, 0)] {
        assert_eq!(client.job(id).await.spec.env.len(), shown);
    }
}

#[tokio::test]
async fn submitters_are_inherited_until_a_queue_names_its_own() {
    let below = json!([{"name": "same"}, {"name": "own", "submitters": ["bob"]}]);
    let queues = json!([{"name": "top", "submitters": ["ada"], "queues": below}, {"name": "open"}]);
    let cluster = Cluster::with_config(json!({"queues": queues})).await;
    let ada = cluster.user("ada").await;
    for (queue, admitted) in
        [("top.same", true), ("top.own", false), ("root.top.own", false), ("open", true)]
    {
        let refusal = ada.try_submit(json!([{"queue": queue}])).await.err().map(|error| error.code);
        assert_eq!(refusal, (!admitted).then_some(ErrorCode::Forbidden), "{queue}");
    }
}

#[tokio::test]
async fn tokens_expire_and_are_revoked_and_the_audit_says_by_whom() {
    let cluster = Cluster::start().await;
    let brief = cluster.client(json!({"role": "user", "user": "ada", "expires_in": "1ms"})).await;
    let expired = eventually(async || brief.get::<Value>("/jobs").await.err()).await;
    assert_eq!(expired.message, "this token has expired");

    let bob = cluster.user("bob").await;
    let id = cluster.get::<Page<Token>>("/tokens").await.unwrap().items.pop().unwrap().id;
    cluster.call(Method::DELETE, &format!("/tokens/{id}"), None).await.unwrap();
    assert_eq!(bob.get::<Value>("/jobs").await.unwrap_err().code, ErrorCode::Unauthenticated);
    let last = cluster.get::<Page<Action>>("/audit").await.unwrap().items.pop().unwrap();
    assert_eq!(
        (&*last.user, last.action),
        ("root", format!("revoked token {id} for the user bob"))
    );
}

#[tokio::test]
async fn a_node_cannot_take_anothers_name_or_speak_for_its_tasks() {
    let cluster = Cluster::start().await;
    let joiner = cluster.client(json!({"role": "agent"})).await;
    let id = cluster.submit(json!({})).await;
    let mut honest = Agent::join(&joiner, hello("honest", 1)).await;
    let attempt = honest.started().await.attempt;
    let (mut other, welcome) = Agent::try_join(&joiner, hello("other", 0)).await.unwrap();
    let credential = Client::new(&cluster.url, &welcome.credential.unwrap());

    other.exit(attempt, 0).await;
    assert_eq!(cluster.state(id).await, JobState::Running);

    drop(honest);
    eventually(async || (!cluster.nodes().await[0].connected).then_some(())).await;
    let namesake = || Hello { identity: "another".to_owned(), ..hello("honest", 1) };
    for (client, reason) in
        [(&joiner, "allot node remove"), (&credential, "cannot join node honest")]
    {
        let refusal = Agent::try_join(client, namesake()).await.err().unwrap();
        assert!(refusal.contains(reason), "{refusal}");
    }

    let (_, welcome) = Agent::try_join(&credential, hello("other", 0)).await.unwrap();
    assert_eq!(welcome.credential, None);
    cluster.call(Method::DELETE, "/nodes/other", None).await.unwrap();
    assert!(Agent::dial(&credential).await.is_err());
}
