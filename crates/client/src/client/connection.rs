//! One server, and how a client picks it from several.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allot_model::api::{self, ErrorBody};
use allot_tls::{Endpoint, Proxy};
use futures_util::future::select_ok;
use reqwest::header::RETRY_AFTER;
use reqwest::{Method, RequestBuilder, Response, StatusCode};

use super::Failure;
use crate::home::{Contact, NoContact};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Several times the span after which the server sends an idle stream a sign of life.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Short, so that a server that hangs does not hide another that is about to lead.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// A token from a login socket expires, so a command that runs for long fetches new ones.
const FRESH_TIME: Duration = Duration::from_secs(3600);
/// How long one request waits in all for the rate limit.
const RATE_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(super) struct Connection {
    http: reqwest::Client,
    proxy: Option<Proxy>,
    pub(super) contact: Contact,
    made: Instant,
}

impl Connection {
    /// To the only server, or to the first of several that says that it leads.
    pub(super) async fn to_leader(contacts: Vec<Contact>) -> Result<Self, Failure> {
        let mut all = contacts.into_iter().map(Self::new).collect::<Result<Vec<_>, _>>()?;
        if all.len() < 2 {
            return all.pop().ok_or(NoContact::NoServer.into());
        }
        let probes = all.into_iter().map(|connection| Box::pin(connection.if_leader()));
        select_ok(probes).await.map(|(leader, _)| leader)
    }

    fn new(contact: Contact) -> Result<Self, Failure> {
        let endpoint = Endpoint::new(&contact.server, &contact.token).map_err(NoContact::from)?;
        let proxy = allot_tls::proxy_for(&endpoint.url).map_err(NoContact::from)?;
        let failure = |error| Failure::of_request(&contact.server, proxy.as_ref(), &error);
        let mut http = reqwest::Client::builder()
            .tls_backend_preconfigured(Arc::unwrap_or_clone(endpoint.tls))
            .user_agent(concat!("allot/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy();
        if let Some(proxy) = &proxy {
            let mut tunnel = reqwest::Proxy::https(proxy.to_string()).map_err(failure)?;
            if let Some(authorization) = proxy.authorization() {
                tunnel = tunnel.custom_http_auth(authorization.clone());
            }
            http = http.proxy(tunnel);
        }
        Ok(Self { http: http.build().map_err(failure)?, proxy, contact, made: Instant::now() })
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.made.elapsed() < FRESH_TIME
    }

    async fn if_leader(self) -> Result<Self, Failure> {
        let probe = self.http.get(format!("{}/healthz", self.contact.server));
        self.send(probe.timeout(PROBE_TIMEOUT)).await.map(|_| self)
    }

    pub(super) fn request(&self, method: Method, route: &str) -> RequestBuilder {
        let Contact { server, token } = &self.contact;
        self.http.request(method, format!("{server}{}{route}", api::PREFIX)).bearer_auth(token)
    }

    /// Only success is `Ok`. A request that the server's rate limit turns away is sent again.
    pub(super) async fn send(&self, mut request: RequestBuilder) -> Result<Response, Failure> {
        let (server, mut waited) = (&self.contact.server, Duration::ZERO);
        let failure = |error| Failure::of_request(server, self.proxy.as_ref(), &error);
        let response = loop {
            let copy = request.try_clone();
            let response = request.send().await.map_err(failure)?;
            let pause = retry_after(&response).filter(|pause| *pause <= RATE_PATIENCE - waited);
            let (Some(pause), Some(copy)) = (pause, copy) else { break response };
            if waited.is_zero() {
                crate::tell("the server limits how often you may ask; waiting");
            }
            tokio::time::sleep(pause).await;
            (request, waited) = (copy, waited + pause);
        };
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        Err(match response.json::<ErrorBody>().await {
            Ok(body) => Failure::Refused(body.error),
            Err(_) => Failure::Foreign { server: server.clone(), status },
        })
    }
}

/// `None` for a limit that waiting does not lift, such as that on unfinished jobs.
fn retry_after(response: &Response) -> Option<Duration> {
    if response.status() != StatusCode::TOO_MANY_REQUESTS {
        return None;
    }
    let seconds: u64 = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.max(1)))
}
