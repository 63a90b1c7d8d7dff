//! `sshare`: the accounts that a user may submit to, and what the user has used in each.

use allot_model::api::{QueueUsage, UsageFilter};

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

/// With its CPU seconds.
type Share = (Association, Option<f64>);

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
    let share = |it: Association| {
        let is_own = |used: &&QueueUsage| {
            *used.user == *it.user
                && it.queue.as_ref().is_some_and(|queue| queue.name == used.queue)
        };
        let seconds = usage.as_ref().map(|all| {
            all.iter().filter(is_own).fold(0.0, |sum, used| sum + used.cpu_hours * 3600.0)
        });
        (it, seconds)
    };
    let rows = Vec::from_iter(associations.into_iter().map(share));
    say::out(&table.render(&rows, &caller.site, !options.has("noheader"))).map(|()| 0)
}

#[rustfmt::skip]
fn fields() -> Vec<Field<Share>> {
    let field = Field::<Share>::titled;
    vec![
        field("Account", -20, |(it, _), _| it.account.clone()),
        field("User", 10, |(it, _), _| it.user.clone()),
        field("Cluster", 10, |_, site| site.cluster().into()),
        field("RawShares", 10, |(it, _), _| it.weight()),
        field("RawUsage", 11, |(_, used), _| used.map(|it| format!("{it:.0}")).unwrap_or_default()),
        // allot orders queues by other figures, which `allot queues` shows.
        field("NormShares", 11, |_, _| String::new()),
        field("EffectvUsage", 13, |_, _| String::new()),
        field("FairShare", 10, |_, _| String::new()),
    ]
}
