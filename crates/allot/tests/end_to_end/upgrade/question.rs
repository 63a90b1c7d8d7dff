//! Asks today's server what `fixtures/recorder/questions.sh` asked a release.

use std::sync::Arc;

use allot_tls::Endpoint;
use serde::Deserialize;
use serde_json::{Value, json};

use super::recorded::changes;
use crate::harness::{Outcome, Process, User};

#[derive(Deserialize)]
pub(super) struct Exchange {
    /// Whose token was shown.
    pub(super) user: String,
    question: Question,
    answer: Value,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Question {
    /// A command line, to be run with `--json`.
    Command(String),
    /// The same, for a list that may have grown at its end.
    History(String),
    Request {
        method: String,
        route: String,
        body: Option<Value>,
    },
    Output {
        job: u64,
        task: u32,
    },
}

/// Somebody with a token, and today's client.
pub(super) struct Caller<'a> {
    pub(super) shell: &'a User,
    pub(super) server: &'a str,
    pub(super) token: &'a str,
}

impl Exchange {
    /// How today's answer differs from the release's.
    pub(super) fn repeat(&self, caller: &Caller) -> Vec<String> {
        let answer = match &self.question {
            Question::Command(line) => caller.json(line),
            Question::History(line) => caller.first(self.answer.as_array().unwrap().len(), line),
            Question::Request { method, route, body } => caller.request(method, route, body),
            Question::Output { job, task } => caller.output(*job, *task),
        };
        changes(&format!("{} asks {:?}: ", self.user, self.question), &self.answer, &answer)
    }
}

impl Caller<'_> {
    pub(super) fn start(&self, line: &str) -> Process {
        let mut command = self.shell.command(line);
        Process::start(command.env("ALLOT_SERVER", self.server).env("ALLOT_TOKEN", self.token))
    }

    pub(super) fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.start(&format!("{line} --json")).finish().succeeded()).unwrap()
    }

    /// The list may be printed as an array, or as one item a line.
    fn first(&self, count: usize, line: &str) -> Value {
        let text = self.start(&format!("{line} --json")).finish().succeeded();
        let values = serde_json::Deserializer::from_str(&text).into_iter();
        let items = values.flat_map(|value| match value.unwrap() {
            Value::Array(items) => items,
            item => vec![item],
        });
        items.take(count).collect()
    }

    fn request(&self, method: &str, route: &str, body: &Option<Value>) -> Value {
        let Endpoint { url, tls } = Endpoint::new(self.server, self.token).unwrap();
        let client = reqwest::Client::builder().no_proxy();
        let client = client.tls_backend_preconfigured(Arc::unwrap_or_clone(tls)).build().unwrap();
        let mut request = client.request(method.parse().unwrap(), format!("{url}/api/v1{route}"));
        if let Some(body) = body {
            request = request.json(body);
        }
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let response = request.bearer_auth(self.token).send().await.unwrap();
            let status = response.status().as_u16();
            json!({"status": status, "body": response.json::<Value>().await.unwrap()})
        })
    }

    fn output(&self, job: u64, task: u32) -> Value {
        let logs = self.start(&format!("logs {job} --task {task}"));
        let Outcome { status, stdout, stderr } = logs.finish();
        json!({"status": status, "stdout": runs(&stdout), "stderr": runs(&stderr)})
    }
}

/// Each line, with how many times in a row it comes.
fn runs(text: &str) -> Vec<(usize, &str)> {
    let lines: Vec<_> = if text.is_empty() { Vec::new() } else { text.split('\n').collect() };
    lines.chunk_by(PartialEq::eq).map(|run| (run.len(), run[0])).collect()
}
