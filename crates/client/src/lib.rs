//! Finds a server, and calls its HTTP API. Internal to allot.

mod client;
pub mod home;
pub mod login;
pub mod terminal;

use std::sync::OnceLock;

pub use self::client::{Channel, Client, Failure, FromTask, Stream, ToTask};

static TELL: OnceLock<fn(&str)> = OnceLock::new();

/// Names the function that tells the user what a client waits for. Only the first call counts.
pub fn tell_by(tell: fn(&str)) {
    TELL.get_or_init(|| tell);
}

fn tell(text: &str) {
    if let Some(tell) = TELL.get() {
        tell(text);
    }
}
