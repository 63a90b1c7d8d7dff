//! Says how far back the records go, for a server that has no store.

use allot_client::Client;
use allot_model::Time;
use allot_model::api::{Identity, RecordsBegin};

use crate::terminal::{moment, print};

/// `None` for a server with a store, or one that does not answer now.
pub(crate) async fn begin(client: &Client) -> Option<RecordsBegin> {
    client.get::<Identity>("/identity").await.ok()?.records_begin
}

/// Notes it if the records of `what` begin after the time that was `asked` for.
pub(crate) fn note_lack(what: &str, asked: Option<Time>, begins: Option<Time>) {
    if let Some(begins) = begins.filter(|begins| asked < Some(*begins)) {
        print::note(format_args!("the record of {what} begins at {}", moment::show(begins)));
    }
}
