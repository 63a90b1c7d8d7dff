//! `allot token`

use allot_client::Client;
use allot_model::Span;
use allot_model::api::{IssuedToken, NewToken, Paging, Role, Token};
use miette::Result;
use reqwest::Method;

use crate::terminal::print::{self, Format, Table};
use crate::terminal::words;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a new token. It is shown only this once
    Create(Create),
    /// List tokens, without their secrets
    List(Format),
    /// Make a token worthless
    Revoke {
        /// From `allot token list`
        id: u64,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("holder").required(true).args(["user", "agent", "login"]))]
pub(crate) struct Create {
    /// For this user, whom its jobs run as
    #[arg(short, long)]
    user: Option<String>,
    /// For joining nodes, and nothing else
    #[arg(long)]
    agent: bool,
    /// For `allot login-socket`, which can then act as any user, but never as an admin
    #[arg(long)]
    login: bool,
    /// Let the user manage the cluster and everyone's jobs
    #[arg(long, conflicts_with_all = ["agent", "login"])]
    admin: bool,
    /// A group of the user's, for the `submitters` and `admins` of queues
    #[arg(long, value_delimiter = ',', conflicts_with_all = ["agent", "login"])]
    group: Vec<String>,
    /// How long it is valid, such as 30d [default: until revoked]
    #[arg(long, value_name = "DURATION")]
    expires_in: Option<Span>,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(command: Command) -> Result<()> {
    let client = Client::default();
    match command {
        Command::Create(Create { user, agent, login, admin, group, expires_in, format }) => {
            let role = match (agent, admin) {
                (true, _) => Role::Agent,
                _ if login => Role::Login,
                (_, true) => Role::Admin,
                _ => Role::User,
            };
            let groups = group.into_iter().map(Into::into).collect();
            let request = NewToken { role, user: user.map(Into::into), groups, expires_in };
            let issued: IssuedToken = client.post("/tokens", &request).await?;
            format.print(&issued, || print::text(&issued.token))
        }
        Command::List(format) => {
            let tokens: Vec<Token> = client.list("/tokens", &Paging::default()).await?;
            format.print(&tokens, || print::line(table(&tokens)))
        }
        Command::Revoke { id } => {
            client.send(Method::DELETE, &format!("/tokens/{id}"), |request| request).await?;
            print::note(format_args!("token {id} is revoked"));
            Ok(())
        }
    }
}

fn table(tokens: &[Token]) -> Table {
    let now = words::now();
    let mut table = Table::new(&[">ID", "ROLE", "USER", "GROUPS", "CREATED", "EXPIRES"]);
    for token in tokens {
        let expires = match token.expires {
            Some(time) if time > now => format!("in {}", words::span(time - now)),
            Some(time) => words::ago(time),
            None => "never".to_owned(),
        };
        let (role, user) = (words::name(token.role), words::or_dash(token.user.as_ref()));
        let (groups, created) = (words::list(&token.groups), words::ago(token.created));
        table.row(&[&token.id, &role, &user, &groups, &created, &expires]);
    }
    table
}
