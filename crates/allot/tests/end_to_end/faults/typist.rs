//! A user who types numbered lines into one shell after another, whatever befalls the cluster.

use std::collections::BTreeMap;
use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::Client;
use crate::harness::{Terminal, eventually};

const LINES_PER_SHELL: u32 = 150;
/// Stands in for the user's shell. The line `exit` ends it.
const PROGRAM: &str = r#"#!/bin/sh
while read -r line && [ "$line" != exit ]; do echo "$ALLOT_JOB.$ALLOT_ATTEMPT $line" >> typed; done
"#;

/// Gives how many shells there were.
pub(super) fn type_until(client: &Client, over: &AtomicBool) -> usize {
    client.user.write("shell", PROGRAM);
    set_permissions(client.user.path("shell"), Permissions::from_mode(0o755)).unwrap();
    let open = |number| {
        let mut command =
            client.command(&format!("shell --name shell-{number} --queue a --priority 2"));
        Terminal::start(command.env("SHELL", client.user.path("shell")))
    };
    (0..).take_while(|_| !over.load(Ordering::Relaxed)).map(open).map(use_up).count()
}

/// The sleeps are the pace of typing. Nothing is expected to happen within them.
fn use_up(mut shell: Terminal) {
    for line in 0..LINES_PER_SHELL {
        shell.press(&format!("{line}\r"));
        std::thread::sleep(Duration::from_millis(50));
    }
    // What was typed for an attempt that is lost does not go to the next.
    let has_left = || {
        shell.press("exit\r");
        std::thread::sleep(Duration::from_millis(200));
        shell.has_exited()
    };
    eventually(has_left, |has_left| *has_left);
    shell.finish();
}

/// No attempt has missed a line between two that it got, or got one twice. Gives how many it got.
pub(super) fn check(typed: &str) -> usize {
    let mut last = BTreeMap::new();
    for (attempt, line) in typed.lines().map(|line| line.split_once(' ').unwrap()) {
        let line: u32 = line.parse().unwrap();
        let before = last.insert(attempt, line);
        assert!(
            before.is_none_or(|before| before + 1 == line),
            "{attempt}: {line} after {before:?}"
        );
    }
    typed.lines().count()
}
