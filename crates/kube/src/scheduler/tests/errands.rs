//! How the stand-in for the API server answers an errand.

use http::Method;
use serde_json::Value;

use super::cluster::Cluster;
use super::objects::Edit;
use crate::scheduler::News;
use crate::write::{Errand, Refusal};

impl Cluster {
    /// It refuses those whose purpose is in `forbidden`.
    pub(super) fn run(&mut self, Errand { subject, request: (method, path, body) }: Errand) {
        self.requests += 1;
        let name = path.trim_end_matches("/status").rsplit('/').next().unwrap();
        let mut outcome = Ok(());
        match (method, self.objects.get(name)) {
            _ if self.forbidden.contains(&subject.purpose()) => {
                outcome = Err(Refusal { is_final: true, message: "forbidden".to_owned() });
            }
            (Method::POST, _) => self.store(without_nulls(body)),
            (Method::PATCH, Some(object)) => self.store(without_nulls(object.clone().with(body))),
            (Method::DELETE, Some(_)) => self.erase(name),
            _ => outcome = Err(Refusal { is_final: false, message: "not found".to_owned() }),
        }
        self.answers.push(News::Ran(subject, outcome));
    }
}

fn without_nulls(value: Value) -> Value {
    let Value::Object(entries) = value else { return value };
    let kept = entries.into_iter().filter(|(_, value)| !value.is_null());
    kept.map(|(key, value)| (key, without_nulls(value))).collect()
}
