//! Finds a server, and calls its HTTP API. Internal to allot.

mod client;
pub mod home;
pub mod login;
pub mod terminal;

use std::sync::OnceLock;
use std::time::SystemTime;

use allot_model::api::Environment;
use allot_model::{TASK_TOKEN, Time};

pub use self::client::{Channel, Client, Failure, FromTask, Stream, ToTask};

static TELL: OnceLock<fn(&str)> = OnceLock::new();

/// Names the function that tells the user what a client waits for. Only the first call counts.
pub fn tell_by(tell: fn(&str)) {
    TELL.get_or_init(|| tell);
}

/// What a job inherits from this process: its variables less its tokens, and `shell_settings`.
pub fn environment(shell_settings: [(&str, String); 2]) -> Environment {
    let mut environment = Environment::new();
    for (key, value) in
        std::env::vars_os().filter(|(key, _)| key != "ALLOT_TOKEN" && key != TASK_TOKEN)
    {
        if let Some((key, value)) = key.to_str().zip(value.to_str()) {
            environment.insert(key.to_owned(), value.to_owned());
        } else {
            tell(&format!("warning: {} is not UTF-8, so tasks lack it", key.display()));
        }
    }
    environment.extend(shell_settings.map(|(name, value)| (name.to_owned(), value)));
    environment
}

/// By this machine's clock.
pub fn now() -> Time {
    Time::from_milliseconds(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64)
}

fn tell(text: &str) {
    if let Some(tell) = TELL.get() {
        tell(text);
    }
}
