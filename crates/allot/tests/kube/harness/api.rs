//! The administrator's requests.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use reqwest::{Certificate, Client, Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub(crate) struct Api {
    pub(crate) url: String,
    pub(super) token: String,
    client: Client,
    runtime: Runtime,
}

impl Api {
    pub(super) fn new(url: String, token: String, certificate: &str) -> Self {
        _ = Arc::unwrap_or_clone(allot_tls::provider()).install_default();
        let root = Certificate::from_pem(certificate.as_bytes()).unwrap();
        let client = Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { url, token, client, runtime }
    }

    async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, String> {
        let mut request = self.client.request(method.clone(), format!("{}{path}", self.url));
        if method == Method::PATCH {
            request = request.header("content-type", "application/merge-patch+json");
        }
        self.finish(request, body).await.map_err(|error| format!("{method} {path}: {error}"))
    }

    /// With only this user's rights. A patch is a strategic one, as kubectl's.
    pub(crate) fn call_as(
        &self,
        user: &str,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Value, String> {
        let mut request = self.client.request(method.clone(), format!("{}{path}", self.url));
        if method == Method::PATCH {
            request = request.header("content-type", "application/strategic-merge-patch+json");
        }
        self.runtime.block_on(self.finish(request.header("impersonate-user", user), body))
    }

    async fn finish(&self, mut request: RequestBuilder, body: &Value) -> Result<Value, String> {
        if !body.is_null() {
            request = request.json(body);
        }
        let response = request.bearer_auth(&self.token).send().await;
        let response = response.map_err(|error| format!("{error:?}"))?;
        let (status, text) = (response.status(), response.text().await.unwrap_or_default());
        match status.is_success() {
            true => Ok(serde_json::from_str(&text).unwrap_or(Value::String(text))),
            false => Err(text),
        }
    }

    pub(crate) fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value, String> {
        self.runtime.block_on(self.send(method, path, body))
    }

    fn call_many(&self, method: Method, calls: impl Iterator<Item = (String, Value)>) {
        let method = &method;
        self.runtime.block_on(stream::iter(calls).for_each_concurrent(
            16,
            |(path, body)| async move {
                self.send(method.clone(), &path, &body).await.unwrap();
            },
        ));
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, &Value::Null).unwrap()
    }

    #[track_caller]
    pub(crate) fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)["items"].take()).unwrap()
    }

    #[track_caller]
    pub(crate) fn patch(&self, path: &str, patch: Value) {
        self.call(Method::PATCH, path, &patch).unwrap();
    }

    /// In any order.
    pub(crate) fn create(&self, objects: impl IntoIterator<Item = Value>) {
        self.call_many(
            Method::POST,
            objects.into_iter().map(|object| (collection(&object), object)),
        );
    }

    /// At once, as when a kubelet confirms that a pod has stopped.
    pub(crate) fn remove(&self, objects: impl IntoIterator<Item = Value>) {
        let deletion = |object: Value| (path(&object), json!({"gracePeriodSeconds": 0}));
        self.call_many(Method::DELETE, objects.into_iter().map(deletion));
    }

    /// With no token.
    pub(super) fn post_to(&self, url: &str, body: &Value) -> Value {
        let answer = async { self.client.post(url).json(body).send().await?.json().await };
        self.runtime.block_on(answer).unwrap()
    }

    /// Of any server.
    pub(super) fn fetch(&self, url: &str, token: &str) -> (u16, String) {
        self.runtime.block_on(async {
            let response = self.client.get(url).bearer_auth(token).send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        })
    }
}

fn collection(object: &Value) -> String {
    let group = match object["apiVersion"].as_str().unwrap() {
        "v1" => "/api/v1".to_owned(),
        version => format!("/apis/{version}"),
    };
    let namespace = object["metadata"]["namespace"].as_str().map(|it| format!("/namespaces/{it}"));
    let kind = object["kind"].as_str().unwrap().to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    format!("{group}{}/{plural}", namespace.unwrap_or_default())
}

pub(crate) fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), object["metadata"]["name"].as_str().unwrap())
}
