//! `allot audit`

use allot_client::Client;
use allot_model::api::{Action, Paging};
use miette::Result;

use crate::terminal::print::{self, Format, Table};
use crate::terminal::words;

pub(crate) async fn run(format: Format) -> Result<()> {
    let actions: Vec<Action> = Client::default().list("/audit", &Paging::default()).await?;
    format.print(&actions, || {
        let mut table = Table::new(&[">WHEN", "USER", ">TOKEN", "ACTION"]);
        for Action { time, user, token, action, .. } in &actions {
            table.row(&[&words::ago(*time), user, token, action]);
        }
        print::line(table)
    })
}
