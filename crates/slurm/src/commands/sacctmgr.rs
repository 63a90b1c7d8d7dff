//! `sacctmgr`, as far as it lists. An account is a queue, and allot's configuration makes those.

use allot_model::api::Identity;
use allot_model::{Config, DEFAULT, Name, QueueStatus};

use crate::fault::{Fault, Result};
use crate::request::Caller;
use crate::say;
use crate::site::USUAL_QOS;
use crate::syntax::Standing::Honoured;
use crate::syntax::{Grammar, Options};
use crate::view::choice;
use crate::view::table::{self, Field, Table};
use crate::view::words::span_in_full;

pub(super) const GRAMMAR: Grammar = Grammar {
    command: "sacctmgr",
    lists: &[(
        Honoured,
        "s,associations h,help i,immediate n,noheader p,parsable P,parsable2 Q,quiet r,readonly \
         v,verbose",
    )],
    variables: "",
};

pub(super) const OPERANDS: &str =
    "list user|association|account|qos|cluster [NAME] [user=NAME] [account=NAME] [format=FIELDS]";

/// allot has no such limits, so they are empty.
const UNSET: &str = "Partition Priority GrpJobs GrpTRES GrpSubmit GrpWall GrpTRESMins MaxTRES \
    MaxTRESPerNode MaxTRESPU MaxSubmit MaxJobsPU MaxTRESMins";

/// A queue that a user may submit to.
#[derive(Clone, Default)]
pub(super) struct Association {
    pub(super) account: String,
    pub(super) queue: Option<QueueStatus>,
    pub(super) user: String,
    max_wall: String,
    max_jobs: String,
    is_admin: bool,
    qos: String,
}

pub(super) async fn run(caller: Caller, options: Options, words: Vec<String>) -> Result<u8> {
    let words = Vec::from_iter(words.iter().map(|word| word.split_once('=').unwrap_or(("", word))));
    let begins = |written: &str, word: &str| {
        !written.is_empty() && word.starts_with(&written.to_lowercase())
    };
    let (entity, conditions) = match &words[..] {
        [("", verb), ("", entity), rest @ ..] if begins(verb, "list") || begins(verb, "show") => {
            (entity, rest)
        }
        _ => {
            return Err(Fault::new(
                "allot's sacctmgr only lists; change queues with `allot config apply`",
            ));
        }
    };
    let entities = ["users", "associations", "accounts", "qos", "clusters"];
    let entity = entities.into_iter().find(|known| begins(entity, known));
    let entity = entity
        .ok_or(Fault::new("allot can list users, associations, accounts, qos and clusters"))?;
    let (mut users, mut accounts, mut format) = (Vec::new(), Vec::new(), None);
    let mut has_accounts = options.has("associations") || entity != "users";
    for (key, value) in conditions {
        let key = if key.is_empty() || begins(key, "names") { entity } else { key };
        match key {
            _ if value.eq_ignore_ascii_case("where") => {}
            _ if value.len() > 4 && begins(value, "withassociations") => has_accounts = true,
            _ if begins(key, "format") => format = Some(*value),
            _ if begins(key, "users") => users.extend(value.split(',')),
            _ if begins(key, "accounts") || key == entity => accounts.extend(value.split(',')),
            _ if begins(key, "clusters") => {
                caller.site.check_clusters(value).map_err(Fault::new)?
            }
            _ => return Err(Fault::new(format_args!("Unknown condition: {key}={value}"))),
        }
    }

    let (usual, mut rows) = match entity {
        "qos" => ("Name,MaxWall", qos(&caller)),
        "clusters" => ("Cluster", vec![Association::default()]),
        "accounts" => ("Account", associations(&caller, &users).await?),
        _ if has_accounts => {
            ("Cluster,Account,User,Share,MaxJobs,MaxWall,QOS", associations(&caller, &users).await?)
        }
        _ => ("User,DefAcct,Admin", associations(&caller, &users).await?),
    };
    let is_named = |row: &Association| {
        accounts.contains(&if entity == "qos" { &*row.qos } else { &*row.account })
    };
    rows.retain(|row| accounts.is_empty() || entity == "clusters" || is_named(row));
    if !has_accounts {
        rows.dedup_by(|one, other| one.user == other.user);
    }
    let (fields, format) =
        (fields(), format.unwrap_or(usual).to_lowercase().replace("defaultaccount", "defacct"));
    let table =
        Table::of_titles(&fields, &format, table::delimiter(&options)).map_err(Fault::new)?;
    say::out(&table.render(&rows, &caller.site, !options.has("noheader"))).map(|()| 0)
}

/// Of the caller, unless `users` has any. Only the caller's groups are known.
pub(super) async fn associations(
    Caller { client, site, .. }: &Caller,
    users: &[&str],
) -> Result<Vec<Association>> {
    let (Identity { user: me, groups, admin, .. }, config) =
        (choice::identity(client).await?, client.get::<Config>("/config").await?);
    let mut queues: Vec<QueueStatus> = client.list("/queues", &()).await?;
    queues.sort_by(|one, other| one.name.cmp(&other.name));
    queues.dedup_by(|one, other| one.name == other.name);
    let parents = std::collections::BTreeSet::from_iter(
        queues.iter().filter_map(|it| Some(it.name.rsplit_once('.')?.0)),
    );
    let leaves = queues
        .iter()
        .filter(|it| !it.draining && &*it.name != "root" && !parents.contains(&*it.name));
    let all_qos = Vec::from_iter(std::iter::once(USUAL_QOS).chain(site.qos_names())).join(",");
    let mut all = Vec::new();
    for user in if users.is_empty() { vec![&*me] } else { users.to_vec() } {
        let (groups, is_admin): (&[Name], _) =
            if user == &*me { (&groups, admin) } else { (&[], false) };
        for queue in leaves.clone() {
            let lineage = || config.lineage(&queue.name);
            let submitters = lineage().filter_map(|it| it.submitters.as_ref()).last();
            let is_open = submitters.is_none_or(|people| people.include(user, groups));
            if !is_open && !is_admin && !lineage().any(|it| it.admins.include(user, groups)) {
                continue;
            }
            all.extend(site.account_names(&queue.name).into_iter().map(|account| {
                Association {
                    account: account.to_owned(),
                    queue: Some(queue.clone()),
                    user: user.to_owned(),
                    max_wall: lineage()
                        .filter_map(|it| it.max_time_limit)
                        .last()
                        .map(span_in_full)
                        .unwrap_or_default(),
                    max_jobs: lineage()
                        .filter_map(|it| it.user_max_running_jobs)
                        .min()
                        .map(|it| it.to_string())
                        .unwrap_or_default(),
                    is_admin,
                    qos: all_qos.clone(),
                }
            }));
        }
    }
    Ok(all)
}

fn qos(Caller { site, .. }: &Caller) -> Vec<Association> {
    let named = site.qos_names().filter(|name| *name != USUAL_QOS);
    let row = |name: &str| Association { qos: name.to_owned(), ..Association::default() };
    std::iter::once(USUAL_QOS).chain(named).map(row).collect()
}

#[rustfmt::skip]
fn fields() -> Vec<Field<Association>> {
    let field = Field::<Association>::titled;
    let mut all = vec![
        field("Cluster", 10, |_, site| site.cluster().into()),
        field("Account", 10, |it, _| it.account.clone()),
        field("User", 10, |it, _| it.user.clone()),
        field("Name", 10, |it, _| it.qos.clone()),
        field("Def Acct", 10, |_, site| site.account_names(DEFAULT)[0].into()),
        field("Admin", 9, |it, _| if it.is_admin { "Administrator" } else { "None" }.into()),
        field("Share", 9, |it, _| it.weight()),
        field("Fairshare", 9, |it, _| it.weight()),
        field("MaxJobs", 7, |it, _| it.max_jobs.clone()),
        field("MaxWall", 11, |it, _| it.max_wall.clone()),
        field("QOS", 20, |it, _| it.qos.clone()),
    ];
    all.extend(UNSET.split_whitespace().map(|title| field(title, 10, |_, _| String::new())));
    all
}

impl Association {
    pub(super) fn weight(&self) -> String {
        let thousandths = self.queue.as_ref().map(|queue| queue.weight.thousandths());
        thousandths.map(|it| (f64::from(it) / 1000.0).to_string()).unwrap_or_default()
    }
}
