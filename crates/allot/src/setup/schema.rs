//! `allot schema`

use allot_model::{Config, file_schema, job_file_schema};
use miette::Result;
use serde_json::json;

use crate::terminal::print;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Which kind of file [default: all three, under these names]
    file: Option<File>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum File {
    Config,
    Job,
    Scenario,
}

pub(crate) fn run(Arguments { file }: &Arguments) -> Result<()> {
    let config = file_schema::<Config>("allot configuration");
    let (job, scenario) = (job_file_schema(), allot_sim::scenario_schema());
    print::json(&match file {
        Some(File::Config) => config,
        Some(File::Job) => job,
        Some(File::Scenario) => scenario,
        None => json!({"config": config, "job": job, "scenario": scenario}),
    })
}
