//! Calls the server's HTTP API.

mod channel;
mod connection;
mod failure;
mod stream;

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use allot_model::JobId;
use allot_model::api::{ErrorCode, Page, Submit, Submitted, SubmittedJob, Watch};
use backon::{ExponentialBuilder, Retryable};
use reqwest::{Method, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::channel::{Channel, FromTask, ToTask};
use self::connection::Connection;
pub use self::failure::Failure;
pub use self::stream::Stream;
use crate::home::Contact;

/// How long to ask again when it is unknown whether the server stored the jobs.
const SUBMIT_PATIENCE: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(FIRST_PAUSE)
    .with_max_delay(Duration::from_secs(2))
    .without_max_times();

/// The default client calls the servers that the environment or the home folder names.
#[derive(Default)]
pub struct Client {
    contacts: Option<Vec<Contact>>,
    /// Dropped when it fails, since the server may be back on a new port, or another may lead.
    connection: RefCell<Option<Connection>>,
    /// The user has been told that the server is away, and not yet that it is back.
    in_outage: Cell<bool>,
}

impl Client {
    pub fn of(contact: Contact) -> Self {
        Self::of_any(vec![contact])
    }

    /// A client of whichever of these servers leads.
    pub fn of_any(contacts: Vec<Contact>) -> Self {
        Self { contacts: Some(contacts), ..Self::default() }
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, Failure> {
        read(self.send(Method::GET, route, |request| request).await?).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T, Failure> {
        read(self.send(Method::POST, route, |request| request.json(body)).await?).await
    }

    /// For a route whose answer has no body.
    pub async fn tell(&self, route: &str, body: &impl Serialize) -> Result<(), Failure> {
        self.send(Method::POST, route, |request| request.json(body)).await.map(drop)
    }

    /// Returns once the jobs are stored. The request needs an idempotency key.
    pub async fn submit(&self, request: &Submit) -> Result<Vec<SubmittedJob>, Failure> {
        let post = async || self.post::<Submitted>("/jobs", request).await;
        let answer = match post().await {
            Err(Failure::CutOff(_)) => self.persist(SUBMIT_PATIENCE, post).await,
            answer => answer,
        };
        Ok(answer?.jobs)
    }

    /// Gives each job's summary at once, and again when it changes.
    pub fn watch(&self, jobs: Vec<JobId>) -> Stream<'_> {
        let watch = Watch { jobs };
        Stream::new(self, Method::POST, "/jobs/watch".into(), move |request| request.json(&watch))
    }

    pub async fn query<T: DeserializeOwned>(
        &self,
        route: &str,
        query: &impl Serialize,
    ) -> Result<T, Failure> {
        read(self.send(Method::GET, route, |request| request.query(query)).await?).await
    }

    /// The address of the server that leads.
    pub async fn server(&self) -> Result<String, Failure> {
        Ok(self.connect().await?.contact.server)
    }

    /// Every page of a list.
    pub async fn list<T: DeserializeOwned>(
        &self,
        route: &str,
        filter: &impl Serialize,
    ) -> Result<Vec<T>, Failure> {
        let (mut items, mut next) = (Vec::new(), None);
        loop {
            let query = |request: RequestBuilder| request.query(filter).query(&[("page", &next)]);
            let page: Page<T> = read(self.send(Method::GET, route, query).await?).await?;
            items.extend(page.items);
            next = page.next;
            if next.is_none() {
                return Ok(items);
            }
        }
    }

    /// As [`list`](Self::list), and empty from a server that is too old to have the route.
    pub async fn list_if_served<T: DeserializeOwned>(
        &self,
        route: &str,
        filter: &impl Serialize,
    ) -> Result<Vec<T>, Failure> {
        or_empty_if_unserved(self.list(route, filter).await)
    }

    /// As [`query`](Self::query), and empty from a server that is too old to have the route.
    pub async fn query_if_served<T: DeserializeOwned + Default>(
        &self,
        route: &str,
        filter: &impl Serialize,
    ) -> Result<T, Failure> {
        or_empty_if_unserved(self.query(route, filter).await)
    }

    /// Sends one request, to which `fill` adds the query or body. Only success is `Ok`.
    pub async fn send(
        &self,
        method: Method,
        route: &str,
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Failure> {
        let connection = self.connect().await?;
        let answer = connection.send(fill(connection.request(method, route))).await;
        if answer.as_ref().is_err_and(Failure::may_pass) {
            self.disconnect();
        }
        answer
    }

    /// Repeats `request` while the server is away, for at most `patience`.
    pub async fn persist<T>(
        &self,
        patience: Duration,
        request: impl AsyncFn() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let began = Instant::now();
        let tell_once = |_: &Failure, _| {
            if !self.in_outage.replace(true) {
                crate::tell("the server is away; waiting for it to return");
            }
        };
        let answer = (|| request())
            .retry(PAUSES)
            .when(|failure| failure.may_pass() && began.elapsed() < patience)
            .notify(tell_once)
            .await?;
        if self.in_outage.replace(false) {
            crate::tell("the server is back");
        }
        Ok(answer)
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        if let Some(connection) = self.connection.borrow().as_ref().filter(|it| it.is_fresh()) {
            return Ok(connection.clone());
        }
        let contacts = match &self.contacts {
            Some(given) => given.clone(),
            None => Contact::all()?,
        };
        let connection = Connection::to_leader(contacts).await?;
        self.connection.replace(Some(connection.clone()));
        Ok(connection)
    }

    /// The next request looks for the leader anew.
    pub fn disconnect(&self) {
        self.connection.take();
    }
}

async fn read<T: DeserializeOwned>(response: Response) -> Result<T, Failure> {
    let body = response.bytes().await.map_err(|error| Failure::cut_off(&error))?;
    serde_json::from_slice(&body).map_err(Failure::Unreadable)
}

fn or_empty_if_unserved<T: Default>(answer: Result<T, Failure>) -> Result<T, Failure> {
    match answer {
        Err(Failure::Refused(error)) if error.code == ErrorCode::NotFound => Ok(T::default()),
        answer => answer,
    }
}
