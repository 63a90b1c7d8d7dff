//! A command that meets the server's rate limit.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::harness::{Outcome, Process, User};

const REFUSAL: &str = r#"{"error": {"code": "limit_reached", "message": "too much"}}"#;

/// Runs `allot jobs` against a stand-in that gives these heads and bodies in turn.
fn list_jobs(answers: &'static [(&str, &str)]) -> Outcome {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (head, body) in answers {
            let (mut client, _) = listener.accept().unwrap();
            BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(client, "HTTP/1.1 {head}\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    let user = User::new();
    let mut command = user.command("jobs --json");
    Process::start(command.env("ALLOT_SERVER", url).env("ALLOT_TOKEN", "any")).finish()
}

#[test]
fn a_command_waits_and_asks_again_only_if_it_is_told_when() {
    let limited =
        list_jobs(&[("429 No\r\nRetry-After: 1", REFUSAL), ("200 OK", r#"{"items": []}"#)]);
    assert_eq!(limited.succeeded().trim(), "[]");
    list_jobs(&[("429 No", REFUSAL)]).failed(1, "too much");
    list_jobs(&[("429 No\r\nRetry-After: 3600", REFUSAL)]).failed(1, "too much");
}
