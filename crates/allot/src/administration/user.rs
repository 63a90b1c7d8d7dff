//! `allot user` and `allot whoami`

use std::process::ExitCode;

use allot_client::Client;
use allot_model::api::{
    Change, ChangeJobs, Changed, Identity, JobFilter, Paging, User, UserGroups,
};
use miette::{Result, miette};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;

use crate::terminal::print::{self, Format, Table};
use crate::terminal::{question, words};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Set a user's groups, for all their tokens and logins
    Set {
        name: String,
        /// The primary one first; with none, they have none
        #[arg(long, value_delimiter = ',', num_args = 1..)]
        group: Vec<String>,
    },
    /// List those who have a token, or have been set or removed
    List(Format),
    /// Revoke a user's tokens, and let no login socket admit them
    Remove {
        name: String,
        /// Cancel their jobs too [default: ask on a terminal]
        #[arg(long)]
        cancel_jobs: bool,
    },
}

pub(crate) async fn run(command: Command) -> Result<ExitCode> {
    let client = Client::default();
    let route = |name: &str| format!("/users/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
    match command {
        Command::Set { name, group } => {
            let groups = UserGroups { groups: group.into_iter().map(Into::into).collect() };
            client.send(Method::PUT, &route(&name), |request| request.json(&groups)).await?;
            print::note(format_args!("{name} is in {}", groups_in_words(&groups.groups)));
        }
        Command::List(format) => {
            let users: Vec<User> = client.list("/users", &Paging::default()).await?;
            format.print(&users, || print::line(table(&users)))?;
        }
        Command::Remove { name, cancel_jobs } => {
            let users: Vec<User> = client.list("/users", &Paging::default()).await?;
            client.send(Method::DELETE, &route(&name), |request| request).await?;
            let tokens =
                users.iter().find(|user| *user.name == name).map_or(0, |user| user.tokens.len());
            let had = match tokens {
                0 => "had no token".to_owned(),
                _ => format!("has lost {}", words::count(tokens as u64, "token")),
            };
            print::note(format_args!("{name} {had}, and no login socket admits that name now"));
            return offer_to_cancel(&client, name, cancel_jobs).await;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub(crate) async fn whoami(format: Format) -> Result<()> {
    let client = Client::default();
    let identity: Identity = client.get("/identity").await?;
    let server = client.server().await?;
    format.print(&identity, || {
        let Identity { user, groups, admin, namespaces, .. } = &identity;
        let role = if *admin { "an admin" } else { "a user" };
        print::text(format_args!("{user}, {role} of {server}, in {}", groups_in_words(groups)))?;
        match namespaces {
            Some(own) => print::text(format_args!("sees the namespaces {}", words::list(own))),
            None => Ok(()),
        }
    })
}

async fn offer_to_cancel(client: &Client, name: String, is_wanted: bool) -> Result<ExitCode> {
    let filter = Some(JobFilter { user: Some(name.clone()), ..JobFilter::default() });
    let request =
        ChangeJobs { change: Change::Cancel, jobs: Vec::new(), filter, tasks: None, dry_run: true };
    let Changed { jobs, .. } = client.post("/jobs/change", &request).await?;
    let count = words::count(jobs.len() as u64, "unfinished job");
    if jobs.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    let is_agreed =
        is_wanted || question::can_be_asked() && question::ask(&format!("cancel their {count}?"))?;
    if !is_agreed {
        print::note(format_args!(
            "they still have {count}; `allot cancel --user {name}` ends them"
        ));
        return Ok(ExitCode::SUCCESS);
    }
    let Changed { jobs, refused } =
        client.post("/jobs/change", &ChangeJobs { dry_run: false, ..request }).await?;
    print::note(format_args!("cancelled {}", words::count(jobs.len() as u64, "job")));
    Ok(refused.first().map_or(ExitCode::SUCCESS, |it| print::failure(&miette!("{}", it.error))))
}

fn groups_in_words(groups: &[allot_model::Name]) -> String {
    match groups {
        [] => "no group".to_owned(),
        [only] => format!("the group {only}"),
        _ => format!("the groups {}", words::list(groups)),
    }
}

fn table(users: &[User]) -> Table {
    let mut table = Table::new(&["NAME", "ROLE", ">TOKENS", "GROUPS"]);
    for User { name, groups, tokens, admin, removed } in users {
        let role = match (admin, removed) {
            (true, _) => "admin",
            (_, true) if tokens.is_empty() => "removed",
            _ => "user",
        };
        table.row(&[name, &role, &tokens.len(), &words::list(groups)]);
    }
    table
}
