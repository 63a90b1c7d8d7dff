//! `allot queues --users`

use allot_client::{Client, Failure};
use allot_model::UserStatus;
use allot_model::api::Paging;
use miette::Result;

use crate::terminal::print::{self, Format, Table};
use crate::terminal::{budgets, words};

pub(crate) async fn list(client: &Client) -> Result<Vec<UserStatus>, Failure> {
    client.list_if_served("/queues/users", &Paging::default()).await
}

pub(super) async fn run(client: &Client, partition: Option<&str>, format: &Format) -> Result<()> {
    let mut users = list(client).await?;
    if let Some(wanted) = partition {
        users.retain_mut(|user| {
            user.recent_use.retain(|partition, _| **partition == *wanted);
            user.budget.is_some() || !user.recent_use.is_empty()
        });
    }
    format.print(&users, || {
        if users.is_empty() {
            print::note(
                "nobody has run work in a queue with `share_among_users` or a `user_budget`",
            );
        }
        print::line(table(&users))
    })
}

fn table(users: &[UserStatus]) -> Table {
    let mut table = Table::new(&["QUEUE", "USER", ">RECENT", "BUDGET LEFT"]);
    for UserStatus { queue, user, recent_use, budget } in users {
        let left = words::or_dash(budget.as_ref().map(budgets::left));
        table.row(&[queue, user, &words::recent_use(recent_use), &left]);
    }
    table
}
