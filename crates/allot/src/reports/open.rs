//! `allot open`

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use allot_client::Client;
use allot_model::api::SignIn;
use miette::Result;

use crate::following::which::Which;
use crate::terminal::print;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Open this job's page, by its id or name
    job: Option<Which>,
    /// Only print the link [default: unless stdout is a terminal on a desktop]
    #[arg(long)]
    print: bool,
}

pub(crate) async fn run(Arguments { job, print }: Arguments) -> Result<()> {
    let client = Client::default();
    let view = match job {
        Some(job) => format!("jobs/{}", job.find(&client).await?),
        None => String::new(),
    };
    let SignIn { code } = client.post("/sessions/codes", &()).await?;
    // What follows `#` is sent to no server, and so enters no proxy's log.
    let link = format!("{}/#/{view}?code={code}", client.server().await?);
    print::text(&link)?;
    if print || !io::stdout().is_terminal() || browse(&link).is_err() {
        print::note("open this link in a browser; it works once, within five minutes");
    }
    Ok(())
}

fn browse(link: &str) -> io::Result<()> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let has_desktop = variable("DISPLAY").is_some() || variable("WAYLAND_DISPLAY").is_some();
    let mut browser = match variable("BROWSER") {
        Some(program) => Command::new(program),
        None if has_desktop => Command::new("xdg-open"),
        None => return Err(io::Error::other("there is no browser to start")),
    };
    browser.arg(link).env_remove("ALLOT_TOKEN").process_group(0);
    browser.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(())
}
