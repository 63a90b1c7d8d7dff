//! `allot join`

use std::io;
use std::time::{Duration, Instant};

use allot_client::home::Contact;
use allot_client::{Client, Failure};
use allot_model::api::{self, ErrorCode};
use allot_model::{printable, protocol};
use clap::Parser;
use futures_util::future::select_ok;
use miette::{Context, IntoDiagnostic, Report, Result, miette};
use reqwest::Method;

use crate::services::agent::MachineArguments;
use crate::setup::service::{self, Service};
use crate::terminal::print::{self, BadUsage};

/// What the agent logs once a server has taken it.
const JOINED: &str = "this node has joined";
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The server's address, or several with commas between
    server: String,
    /// From `allot init` or `allot token create --agent`; `-` reads it from stdin
    token: String,
    /// Flags of `allot agent` [default: as in /etc/allot/agent.env]
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<String>,
}

pub(crate) async fn run(Arguments { server, token, flags }: Arguments) -> Result<()> {
    check_flags(&flags)?;
    let token = match token.as_str() {
        "-" => io::read_to_string(io::stdin()).into_diagnostic().context("cannot read stdin")?,
        _ => token,
    };
    let (servers, token) = (Vec::from_iter(server.split(',').map(str::trim)), token.trim());
    select_ok(servers.iter().map(|server| Box::pin(check_token(server, token)))).await?;

    let service = Service::open("agent")?;
    let mut settings = service.settings()?;
    settings.set("ALLOT_SERVER", &servers.join(","))?;
    settings.set("ALLOT_TOKEN", token)?;
    if !flags.is_empty() {
        settings.set("ALLOT_AGENT_FLAGS", &service::words(&flags))?;
    }
    settings.save()?;
    service.restart()?;

    let began = Instant::now();
    while !service.log()?.contains(JOINED) {
        if !service.is_running()? || began.elapsed() > PATIENCE {
            return Err(service.failure("has not joined"));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    print::note("this machine is a node now, and after each boot");
    Ok(())
}

/// With `--cgroup`, which the unit gives, so that a flag that clashes with it is found too.
fn check_flags(flags: &[String]) -> Result<(), BadUsage> {
    let line = ["allot agent", "--cgroup=/"].into_iter().chain(flags.iter().map(String::as_str));
    match MachineArguments::try_parse_from(line) {
        Ok(_) => Ok(()),
        Err(error) if error.use_stderr() => {
            let text = error.to_string();
            let fault = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            Err(BadUsage(printable(Vec::from_iter(fault.split_whitespace()).join(" "))))
        }
        Err(_) => Err(BadUsage("`allot agent --help` lists the flags".to_owned())),
    }
}

/// Knocks at the agents' route without asking for a WebSocket. The server looks at the token first,
/// so it calls the request invalid only if that token would do.
async fn check_token(server: &str, token: &str) -> Result<()> {
    let client = Client::of(Contact::new(server, token.to_owned())?);
    let route = protocol::PATH.trim_start_matches(api::PREFIX);
    match client.send(Method::GET, route, |request| request).await {
        Err(Failure::Refused(error)) if error.code == ErrorCode::Invalid => Ok(()),
        Err(failure) => Err(advise(&failure)),
        Ok(_) => Err(miette!("{} is no allot server", printable(server))),
    }
}

/// A client's own advice is about variables, which this command does not read.
fn advise(failure: &Failure) -> Report {
    let help = match failure {
        Failure::Refused(error) if error.code == ErrorCode::Unauthenticated => {
            "make a new one at the server with `sudo allot token create --agent`"
        }
        Failure::Refused(_) => return miette!("{failure}"),
        _ => "check the address, that the token is whole, and that no firewall closes the port",
    };
    miette!(help = help, "{failure}")
}
