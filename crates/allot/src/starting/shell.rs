//! `allot shell`

use std::process::ExitCode;

use allot_client::Client;
use allot_model::JobSpec;
use miette::Result;

use crate::interactive::attach::{self, Unused};
use crate::starting::job_flags::JobFlags;
use crate::starting::submission::Submission;
use crate::starting::submit;
use crate::terminal::print;
use crate::terminal::signals::Signals;

/// The user's own shell may not be in an image.
const IN_AN_IMAGE: [&str; 3] = ["/bin/sh", "-c", r#"exec "$(command -v bash || echo /bin/sh)""#];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    flags: JobFlags,
}

pub(crate) async fn run(Arguments { flags }: Arguments) -> Result<ExitCode> {
    flags.habits().for_each(|habit| print::note(format_args!("warning: {habit}")));
    let mut spec =
        flags.over(JobSpec { name: Some("shell".into()), tty: true, ..JobSpec::default() });
    spec.command = match std::env::var("SHELL") {
        Ok(own) if spec.image.is_none() && !own.is_empty() => vec![own],
        _ => IN_AN_IMAGE.map(String::from).into(),
    };
    let (submission, client) = (Submission::of(vec![spec.clone()], None)?, Client::default());
    let signals = Signals::listen_as_terminal()?;
    let jobs = submission.send(&client).await?;
    submit::warn(&jobs);
    let Some(job) = jobs.first() else { return Ok(ExitCode::FAILURE) };
    attach::stay(&client, (job.id, &spec), &signals, Unused::Cancel).await
}
