//! `sshare`: the accounts that a user may submit to, and what the user has used in each.

use allot_model::UserStatus;
use allot_model::api::{Paging, QueueUsage, UsageFilter};

use super::sacctmgr::{self, Association};
use crate::fault::{Fault, Result};
use crate::request::Caller;
use crate::say;
use crate::syntax::Standing::{Honoured, Refused};
use crate::syntax::{Grammar, Options};
use crate::view::table::{self, Field, Table};

pub(super) const GRAMMAR: Grammar = Grammar {
    command: "sshare",
    lists: &[
        (
            Honoured,
            "A,accounts= M,clusters|cluster= o,format= n,noheader p,parsable P,parsable2 \
             u,users= U,Users v,verbose",
        ),
        (Refused, "a,all l,long m,partition"),
    ],
    variables: "",
};

const USUAL_FORMAT: &str = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare";

struct Share {
    association: Association,
    cpu_seconds: Option<f64>,
    recent_use: Option<f64>,
}

pub(super) async fn run(caller: Caller, options: Options, operands: Vec<String>) -> Result<u8> {
    super::refuse_operands(&operands)?;
    options.read("clusters", |list| caller.site.check_clusters(list))?;
    let (fields, accounts) = (fields(), options.list("accounts"));
    let format = options.text("format").unwrap_or(USUAL_FORMAT);
    let table =
        Table::of_titles(&fields, format, table::delimiter(&options)).map_err(Fault::new)?;
    let mut associations = sacctmgr::associations(&caller, &options.list("users")).await?;
    associations.retain(|it| accounts.is_empty() || accounts.contains(&&*it.account));
    // A job's own token may not read what has been used.
    let usage: Option<Vec<QueueUsage>> = match table.fields().any(|it| it.title() == "RawUsage") {
        true => Some(caller.client.list("/usage", &UsageFilter::default()).await?),
        false => None,
    };
    let users: Vec<UserStatus> =
        caller.client.list_if_served("/queues/users", &Paging::default()).await?;
    let share = |it: Association| {
        let is_own = |used: &&QueueUsage| {
            *used.user == *it.user
                && it.queue.as_ref().is_some_and(|queue| queue.name == used.queue)
        };
        let cpu_seconds = usage.as_ref().map(|all| {
            all.iter().filter(is_own).fold(0.0, |sum, used| sum + used.cpu_hours * 3600.0)
        });
        Share { recent_use: recent_use(&it, &users), cpu_seconds, association: it }
    };
    let rows = Vec::from_iter(associations.into_iter().map(share));
    say::out(&table.render(&rows, &caller.site, !options.has("noheader"))).map(|()| 0)
}

/// The user's own where the queue shares among its users, and otherwise the queue's.
fn recent_use(association: &Association, users: &[UserStatus]) -> Option<f64> {
    let queue = association.queue.as_ref()?;
    let members = Vec::from_iter(
        users.iter().filter(|it| it.queue == queue.name && !it.recent_use.is_empty()),
    );
    if members.is_empty() {
        return Some(queue.recent_use);
    }
    let own = members.into_iter().find(|member| *member.user == *association.user);
    Some(own.and_then(|own| own.recent_use.get(&queue.partition)).copied().unwrap_or(0.0))
}

#[rustfmt::skip]
fn fields() -> Vec<Field<Share>> {
    let field = Field::<Share>::titled;
    vec![
        field("Account", -20, |it, _| it.association.account.clone()),
        field("User", 10, |it, _| it.association.user.clone()),
        field("Cluster", 10, |_, site| site.cluster().into()),
        field("RawShares", 10, |it, _| it.association.weight()),
        field("RawUsage", 11, |it, _| it.cpu_seconds.map(|it| format!("{it:.0}")).unwrap_or_default()),
        field("EffectvUsage", 13, |it, _| it.recent_use.map(|it| format!("{it:.6}")).unwrap_or_default()),
        // allot orders queues by other figures, which `allot queues` shows.
        field("NormShares", 11, |_, _| String::new()),
        field("FairShare", 10, |_, _| String::new()),
    ]
}
