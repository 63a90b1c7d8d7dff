//! `allot doctor`

use std::process::ExitCode;

use allot_agent::{Finding, Verdict};
use allot_client::home::NoContact;
use miette::Result;
use nix::unistd::Uid;

use crate::services::agent;
use crate::setup::service::Service;
use crate::terminal::print::{self, Format};
use crate::terminal::words;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Arguments {
    #[command(flatten)]
    format: Format,
    /// This process has the service's settings already
    #[arg(long, hide = true)]
    as_service: bool,
    #[command(flatten)]
    agent: agent::Arguments,
}

pub(crate) async fn run(Arguments { format, as_service, agent }: Arguments) -> Result<ExitCode> {
    let describes_an_agent = std::env::args_os().skip(2).any(|argument| argument != "--json");
    if !as_service
        && !describes_an_agent
        && let Some(service) = Service::enabled("agent")
    {
        if Uid::effective().is_root() {
            let flags = if format.json { "--as-service --json" } else { "--as-service" };
            return service.run_in_its_place("doctor", flags);
        }
        print::note("this checks an agent of your own; for the service, run `sudo allot doctor`");
    }
    let (options, fault) = agent.for_examination()?;
    let mut findings = allot_agent::examine(&options).await;
    if options.servers.is_empty() {
        findings.push(no_server(fault));
    }
    format.print(&findings, || findings.iter().try_for_each(show))?;
    let has_problem = findings.iter().any(|finding| finding.verdict == Verdict::Problem);
    Ok(if has_problem { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn no_server(fault: Option<NoContact>) -> Finding {
    let (verdict, message) = match fault {
        Some(fault) => (Verdict::Problem, fault.to_string()),
        None => (Verdict::Warning, "none is named, and none runs here".to_owned()),
    };
    let mend = "give --server, and set ALLOT_TOKEN to what `allot token create --agent` prints";
    Finding { subject: "server", verdict, message, mend: Some(mend.to_owned()) }
}

fn show(Finding { subject, verdict, message, mend }: &Finding) -> Result<()> {
    print::text(format_args!("{:<9}{subject:<12}{message}", words::name(verdict)))?;
    match mend {
        Some(mend) => print::text(format_args!("{:21}→ {mend}", "")),
        None => Ok(()),
    }
}
