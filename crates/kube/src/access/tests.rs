//! How much the API server is asked. `.ci/kube` tests its real answers.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::body::Bytes;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::*;

/// Every token that begins with `ann` is hers, and one of a service account is its name. Each may list pods in one namespace.
#[derive(Default)]
struct ApiServer {
    token_reviews: AtomicUsize,
    access_reviews: AtomicUsize,
    allowed: std::sync::Mutex<&'static str>,
}

impl ApiServer {
    fn answer(&self, mut review: Value) -> String {
        let spec = &review["spec"];
        review["status"] = if let Some(token) = spec["token"].as_str() {
            self.token_reviews.fetch_add(1, Relaxed);
            let extra = json!({
                "authentication.kubernetes.io/credential-id": [token],
                "authentication.kubernetes.io/pod-name": [token],
                "authentication.kubernetes.io/node-uid": [token],
            });
            let audiences = if token == "ann-unbound" { json!([]) } else { json!(["allot"]) };
            let name = if token.starts_with("ann") { "ann" } else { token };
            let user = json!({"username": name, "extra": extra});
            json!({"authenticated": !token.starts_with("bad"), "audiences": audiences, "user": user})
        } else {
            self.access_reviews.fetch_add(1, Relaxed);
            json!({"allowed": spec["resourceAttributes"]["namespace"] == *self.allowed.lock().unwrap()})
        };
        review.to_string()
    }
}

fn start() -> (Arc<ApiServer>, Access) {
    let server = Arc::new(ApiServer { allowed: "n007".into(), ..ApiServer::default() });
    let own = server.clone();
    let answer =
        move |body: Bytes| async move { own.answer(serde_json::from_slice(&body).unwrap()) };
    let routes: axum::Router = axum::Router::new().fallback(answer);
    (server, Access::new(Client::new(routes, "allot"), "admin".to_owned(), "allot".to_owned()))
}

async fn sight(access: &Access, token: &str, namespaces: usize) -> Result<Sight, ErrorCode> {
    let all = async { Ok((0..namespaces).map(|number| format!("n{number:03}").into()).collect()) };
    access.authenticate(token, all).await.map(|person| person.sight).map_err(|error| error.code)
}

fn only(namespace: &str) -> Result<Sight, ErrorCode> {
    Ok(Sight::Namespaces(Arc::new([namespace.into()].into())))
}

#[tokio::test]
async fn each_namespace_is_asked_about_once_for_all_of_a_users_requests_and_tokens() {
    let ((server, access), began) = (start(), Instant::now());
    let tokens = ["ann-1", "ann-2", "ann-3"];
    for found in join_all(tokens.map(|token| sight(&access, token, 300))).await {
        assert_eq!(found, only("n007"));
    }
    assert!(began.elapsed() >= Duration::from_millis(500), "the reviews are paced");
    assert_eq!(sight(&access, "ann-1", 301).await, only("n007"));
    assert_eq!(
        [&server.token_reviews, &server.access_reviews].map(|it| it.load(Relaxed)),
        [3, 302]
    );
}

#[tokio::test]
async fn a_right_is_lost_soon_and_found_later_in_a_large_cluster() {
    let (server, access) = start();
    assert_eq!(sight(&access, "ann", 150).await, only("n007"));
    *server.allowed.lock().unwrap() = "n000";
    access.namespaces.age_by(TRUSTED_FOR);
    assert_eq!(sight(&access, "ann", 150).await, Err(ErrorCode::Forbidden));
    assert_eq!(server.access_reviews.load(Relaxed), 151 + 2);
    access.namespaces.age_by(Duration::from_secs(15));
    // The request does not wait for the answer, if that is slow.
    while sight(&access, "ann", 150).await != only("n000") {
        tokio::task::yield_now().await;
    }
}

#[tokio::test]
async fn a_stream_of_bad_tokens_is_cut_short_and_shuts_out_nobody_who_is_in() {
    let ((server, access), began) = (start(), Instant::now());
    assert_eq!(sight(&access, "ann-unbound", 9).await, Err(ErrorCode::Unauthenticated));
    assert_eq!(sight(&access, "ann", 9).await, only("n007"));
    for number in 0..2000 {
        assert!(sight(&access, &format!("bad-{number}"), 9).await.is_err());
    }
    let most = f64::from(TOKEN_REVIEWS_PER_SECOND) * (1.0 + began.elapsed().as_secs_f64()) + 1.0;
    assert!(server.token_reviews.load(Relaxed) as f64 <= most);
    let key = digest(&SHA256, b"ann").as_ref().to_vec();
    let (user, at) = access.admitted.get(&key).unwrap();
    access.admitted.put(key, (user, at - TRUSTED_FOR));
    assert_eq!(sight(&access, "ann", 9).await, only("n007"));
    assert_eq!(sight(&access, "admin", 9).await, Ok(Sight::Everything));
}

#[tokio::test]
async fn a_tenants_many_accounts_hold_up_neither_renewals_nor_another_tenant() {
    let (server, access) = start();
    assert_eq!(sight(&access, "ann", 9).await, only("n007"));
    access.namespaces.age_by(TRUSTED_FOR);
    let account = |number| {
        let username = Some(format!("system:serviceaccount:many:{number}"));
        Arc::new(UserInfo { username, ..UserInfo::default() })
    };
    let accounts = Vec::from_iter((0..400).map(account));
    let all = || async { Ok((0..900).map(|number| format!("n{number:03}").into()).collect()) };
    let flood = join_all(accounts.iter().map(|it| access.namespaces.sight_of(it, all())));
    let others = async {
        let reviews = || server.access_reviews.load(Relaxed);
        while reviews() < 250 {
            tokio::task::yield_now().await;
        }
        let before = reviews();
        let found =
            join_all(["ann", "system:serviceaccount:few:a"].map(|it| sight(&access, it, 9)));
        assert_eq!(found.await, [only("n007"), only("n007")]);
        reviews() - before
    };
    tokio::select! {
        _ = flood => panic!("the others are still waiting"),
        meanwhile = others => assert!(meanwhile < 400, "{meanwhile}"),
    }
}
