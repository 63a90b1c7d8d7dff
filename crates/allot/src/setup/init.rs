//! `allot init`

use std::fs::DirBuilder;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use allot_client::Client;
use allot_client::home::{self, Contact};
use allot_model::Span;
use allot_model::api::{IssuedToken, NewToken, Role};
use miette::{Context, IntoDiagnostic, Result, bail};
use nix::unistd::{User, setgid, setgroups, setuid};

use crate::services::server::{self, LISTEN};
use crate::setup::service::Service;
use crate::terminal::print;

const EVERYWHERE: &str = "0.0.0.0:7420";
/// The token will lie in shells' histories. A node needs it only until it has its own.
const JOINING_TIME: Span = Span::from_seconds(24 * 3600);
/// Where the server's unit of release 0.1.0 had its store.
const EARLIER_STORE: &str = "/var/lib/allot/allot.db";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Where to listen [default: as in /etc/allot/server.env, or else 0.0.0.0:7420]
    #[arg(long, value_name = "ADDRESS", value_parser = server::address)]
    listen: Option<SocketAddr>,
}

pub(crate) async fn run(Arguments { listen }: Arguments) -> Result<()> {
    let service = Service::open("server")?;
    let mut settings = service.settings()?;
    let has_store =
        settings.has("ALLOT_STORE") || Path::new(home::OF_SERVICE).join(home::STORE_FILE).exists();
    if !has_store && Path::new(EARLIER_STORE).exists() {
        bail!(
            help = "move it as \"From units of your own\" in /usr/share/doc/allot/install.md says",
            "{EARLIER_STORE} is an earlier server's store, and this one would begin with none"
        );
    }
    match listen {
        Some(address) => settings.set(LISTEN, &address.to_string())?,
        None if settings.has(LISTEN) => {}
        None => settings.set(LISTEN, EVERYWHERE)?,
    }
    settings.save()?;
    service.restart()?;

    let admin = Contact::of_service()?;
    let token = issue(&admin, Role::Agent, None).await?;
    print::note("the server runs. On each node, within a day, run:");
    print::text(format_args!("sudo allot join {} {token}", address_for_others(&admin.server)))?;
    match sudo_user()? {
        Some(user) => {
            let token = issue(&admin, Role::User, Some(&user.name)).await?;
            grant(&user, &Contact { token, ..admin })
                .with_context(|| format!("the server runs, but {} has no token", user.name))?;
            print::note("then try `allot run -- hostname` here, with no sudo");
        }
        None => print::note("then try `allot run --workdir / -- hostname` here"),
    }
    Ok(())
}

async fn issue(admin: &Contact, role: Role, user: Option<&str>) -> Result<String> {
    let expires_in = (role == Role::Agent).then_some(JOINING_TIME);
    let request = NewToken { role, user: user.map(Into::into), groups: Vec::new(), expires_in };
    let issued: IssuedToken = Client::of(admin.clone()).post("/tokens", &request).await?;
    Ok(issued.token)
}

/// A server gives its own machine the loopback address both when it listens on all addresses and
/// when it listens only there. It speaks TLS by default only in the first case, which tells them
/// apart.
fn address_for_others(url: &str) -> String {
    match url.strip_prefix("https://").and_then(|rest| rest.parse::<SocketAddr>().ok()) {
        Some(address) if address.ip().is_loopback() => {
            format!("{}:{}", allot_agent::host_name(), address.port())
        }
        _ => url.to_owned(),
    }
}

/// Whoever typed `sudo`, unless that was root.
fn sudo_user() -> Result<Option<User>> {
    let Ok(name) = std::env::var("SUDO_USER") else { return Ok(None) };
    let user = User::from_name(&name).into_diagnostic();
    let user = user.with_context(|| format!("cannot look up the user {name:?}"))?;
    Ok(user.filter(|user| !user.uid.is_root()))
}

/// Gives up root's rights for good, since the user's folder may hold links, or be on NFS.
fn grant(user: &User, contact: &Contact) -> Result<()> {
    setgroups(&[]).and(setgid(user.gid)).and(setuid(user.uid)).into_diagnostic()?;
    let folder = user.dir.join(home::GRANT);
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    created.into_diagnostic().with_context(|| format!("cannot create {folder:?}"))?;
    contact.publish(&folder)
}
