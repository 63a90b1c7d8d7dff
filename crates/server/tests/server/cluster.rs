//! A server for one test, and clients of it.

use std::time::Duration;

use allot_model::api::{
    Error, ErrorBody, IssuedToken, Job, JobSummary, Node, Overview, PREFIX, Page, Submitted,
};
use allot_model::{JobId, JobState, NodeState};
use allot_server::{Options, Server};
use allot_tls::Endpoint;
use reqwest::{Method, Response};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

/// Reached only by a test that has failed.
const PATIENCE: Duration = Duration::from_secs(60);

/// Acts as its admin's client.
pub(crate) struct Cluster {
    pub(crate) folder: TempDir,
    pub(crate) store: String,
    server: Option<Server>,
    admin: Client,
}

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) url: String,
    pub(crate) token: String,
    pub(crate) http: reqwest::Client,
}

/// A streamed answer.
pub(crate) struct Lines {
    response: Response,
    received: Vec<u8>,
}

pub(crate) async fn patiently<T>(wait: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, wait).await.expect("the test waits for what does not happen")
}

/// For what no stream reports.
pub(crate) async fn eventually<T>(probe: impl AsyncFn() -> Option<T>) -> T {
    patiently(async {
        loop {
            match probe().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    })
    .await
}

impl Cluster {
    pub(crate) async fn start() -> Self {
        Self::with_config(json!({})).await
    }

    pub(crate) async fn with_config(config: Value) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = match std::env::var("ALLOT_TEST_POSTGRES") {
            Ok(url) => new_database(&url, &folder).await,
            Err(_) => folder.path().join("a store?100%.db").display().to_string(),
        };
        let mut cluster = Self { folder, store, server: None, admin: Client::new("unstarted", "") };
        cluster.restart_with(|options| options.config = parse(config)).await;
        cluster
    }

    pub(crate) fn options(&self) -> Options {
        let mut options = Options::new(&self.store, "root");
        options.admin_token = Some(self.admin.token.clone());
        options
    }

    /// A shutdown stores nothing, so to the store this is a crash.
    pub(crate) async fn stop(&mut self) {
        if let Some(server) = self.server.take() {
            server.shutdown().await;
        }
    }

    pub(crate) async fn restart(&mut self) {
        self.restart_with(|_| ()).await;
    }

    pub(crate) async fn restart_with(&mut self, change: impl FnOnce(&mut Options)) {
        self.stop().await;
        let mut options = self.options();
        change(&mut options);
        let server = Server::start(options).await.unwrap();
        self.admin = Client::new(&server.url(), server.admin_token());
        self.server = Some(server);
    }

    /// On PostgreSQL a standby takes over. With SQLite there can be none, so the server restarts.
    pub(crate) async fn replace_server(&mut self) {
        if !self.store.starts_with("postgres") {
            return self.restart().await;
        }
        let standby = Server::start(self.options()).await.unwrap();
        self.stop().await;
        self.admin = Client::new(&standby.url(), &self.admin.token);
        self.server = Some(standby);
        eventually(async || self.get::<Value>("/jobs").await.ok()).await;
    }

    /// Lets `node_timeout` pass for every node, with no race against those that join afterwards.
    pub(crate) async fn lose_all_nodes(&mut self) {
        let config: Value = self.get("/config").await.unwrap();
        let mut hasty = config.clone();
        hasty["scheduling"]["node_timeout"] = json!("1ms");
        self.call(Method::PUT, "/config", Some(hasty)).await.unwrap();
        self.restart().await;
        let is_down = |node: &Node| node.status.state == NodeState::Down;
        eventually(async || self.nodes().await.iter().all(is_down).then_some(())).await;
        self.call(Method::PUT, "/config", Some(config)).await.unwrap();
    }

    pub(crate) async fn client(&self, token: Value) -> Client {
        let issued: IssuedToken = self.post("/tokens", token).await.unwrap();
        Client::new(&self.url, &issued.token)
    }

    pub(crate) async fn user(&self, name: &str) -> Client {
        self.client(json!({"role": "user", "user": name})).await
    }
}

impl std::ops::Deref for Cluster {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.admin
    }
}

impl Client {
    pub(crate) fn new(url: &str, token: &str) -> Self {
        Self::built(reqwest::Client::builder().user_agent("a test"), url, token)
    }

    /// The command line of release 0.1.0 is known by not naming itself.
    pub(crate) fn of_first_release(&self) -> Self {
        Self::built(reqwest::Client::builder(), &self.url, &self.token)
    }

    fn built(http: reqwest::ClientBuilder, url: &str, token: &str) -> Self {
        let Endpoint { url, tls } = Endpoint::new(url, token).unwrap();
        let http = http.tls_backend_preconfigured((*tls).clone());
        Self { url, token: token.to_owned(), http: http.no_proxy().build().unwrap() }
    }

    pub(crate) fn request(&self, method: Method, route: &str) -> reqwest::RequestBuilder {
        let request = self.http.request(method, format!("{}{PREFIX}{route}", self.url));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    pub(crate) async fn call(
        &self,
        method: Method,
        route: &str,
        body: Option<Value>,
    ) -> Result<Response, Error> {
        let request =
            body.iter().fold(self.request(method, route), |request, body| request.json(body));
        let response = patiently(request.send()).await.unwrap();
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(response.json::<ErrorBody>().await.unwrap().error)
        }
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, Error> {
        Ok(self.call(Method::GET, route, None).await?.json().await.unwrap())
    }

    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        body: Value,
    ) -> Result<T, Error> {
        Ok(self.call(Method::POST, route, Some(body)).await?.json().await.unwrap())
    }

    /// A `POST` that takes nothing and must succeed.
    pub(crate) async fn act(&self, route: &str) {
        self.call(Method::POST, route, None).await.unwrap();
    }

    /// Gives each job a command unless it has one.
    pub(crate) async fn try_submit(&self, mut jobs: Value) -> Result<Vec<JobId>, Error> {
        for job in jobs.as_array_mut().unwrap() {
            job.as_object_mut().unwrap().entry("command").or_insert(json!(["/bin/work"]));
        }
        let submitted: Submitted = self.post("/jobs", json!({"jobs": jobs})).await?;
        Ok(submitted.jobs.iter().map(|job| job.id).collect())
    }

    pub(crate) async fn submit(&self, job: Value) -> JobId {
        self.try_submit(json!([job])).await.unwrap()[0]
    }

    pub(crate) async fn job(&self, id: JobId) -> Job {
        self.get(&format!("/jobs/{id}")).await.unwrap()
    }

    pub(crate) async fn state(&self, id: JobId) -> JobState {
        self.job(id).await.summary.state
    }

    pub(crate) async fn ids(&self, query: &str) -> Vec<JobId> {
        let page: Page<JobSummary> = self.get(&format!("/jobs?{query}")).await.unwrap();
        page.items.iter().map(|job| job.id).collect()
    }

    pub(crate) async fn nodes(&self) -> Vec<Node> {
        self.get::<Page<Node>>("/nodes").await.unwrap().items
    }

    /// The first page.
    pub(crate) async fn list<T: DeserializeOwned>(&self, route: &str) -> Vec<T> {
        self.get::<Page<T>>(route).await.unwrap().items
    }

    pub(crate) async fn attention(&self) -> Vec<String> {
        let overview: Overview = self.get("/overview").await.unwrap();
        overview.attention.into_iter().map(|concern| concern.message).collect()
    }

    pub(crate) async fn stream(&self, method: Method, route: &str, body: Option<Value>) -> Lines {
        Lines { response: self.call(method, route, body).await.unwrap(), received: Vec::new() }
    }

    pub(crate) async fn watch(&self, jobs: &[JobId]) -> Lines {
        self.stream(Method::POST, "/jobs/watch", Some(json!({"jobs": jobs}))).await
    }

    pub(crate) async fn until(&self, id: JobId, state: JobState) -> JobSummary {
        let mut watch = self.watch(&[id]).await;
        loop {
            let job: JobSummary = watch.next().await.expect("the job ended in another state");
            if job.state == state {
                return job;
            }
        }
    }
}

impl Lines {
    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        patiently(async {
            loop {
                match self.received.iter().position(|byte| *byte == b'\n') {
                    Some(0) => drop(self.received.remove(0)),
                    Some(end) => {
                        let line: Vec<_> = self.received.drain(..=end).collect();
                        return Some(serde_json::from_slice(&line).unwrap());
                    }
                    None => self.received.extend(self.response.chunk().await.ok()??),
                }
            }
        })
        .await
    }
}

pub(crate) fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

async fn new_database(server: &str, folder: &TempDir) -> String {
    let unique = folder.path().file_name().unwrap().to_string_lossy().to_lowercase();
    let name = format!("allot_{}", unique.trim_start_matches('.'));
    let mut connection = PgConnection::connect(&format!("{server}/postgres")).await.unwrap();
    let create = AssertSqlSafe(format!("CREATE DATABASE {name}"));
    sqlx::raw_sql(create).execute(&mut connection).await.unwrap();
    format!("{server}/{name}")
}
