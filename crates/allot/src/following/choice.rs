//! Which jobs and tasks a command is about.

use allot_model::api::JobFilter;
use allot_model::{JobState, TaskSet};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::following::which::Which;
use crate::terminal::print::Format;

#[derive(clap::Args)]
#[group(id = "filter")]
pub(crate) struct Filter {
    /// Jobs in this state
    #[arg(long, value_parser = state(), help_heading = FILTER)]
    state: Option<JobState>,
    /// Jobs in this queue or under it
    #[arg(short, long, help_heading = FILTER)]
    queue: Option<String>,
    /// This user's jobs
    #[arg(short, long, help_heading = FILTER)]
    user: Option<String>,
    /// Jobs of this name
    #[arg(long, help_heading = FILTER)]
    name: Option<String>,
    /// Jobs with a task on this node
    #[arg(long, help_heading = FILTER)]
    node: Option<String>,
    /// Jobs in this partition
    #[arg(short, long, help_heading = FILTER)]
    partition: Option<String>,
}

const FILTER: &str = "Filter";

#[derive(clap::Args)]
pub(crate) struct Choice {
    /// Ids, or names that only one unfinished job has
    #[arg(value_name = "JOB", required_unless_present = "filter", conflicts_with = "filter")]
    pub(crate) jobs: Vec<Which>,
    /// Only these tasks, such as 3,7-9
    #[arg(long, value_name = "LIST")]
    pub(crate) task: Option<TaskSet>,
    /// With a filter, do not ask first
    #[arg(short, long)]
    pub(crate) yes: bool,
    #[command(flatten)]
    pub(crate) format: Format,
    #[command(flatten)]
    pub(crate) filter: Filter,
}

impl From<Filter> for JobFilter {
    fn from(Filter { state, queue, user, name, node, partition }: Filter) -> Self {
        Self { state, queue, user, name, node, partition, ..Self::default() }
    }
}

fn state() -> impl TypedValueParser<Value = JobState> {
    PossibleValuesParser::new(["pending", "running", "succeeded", "failed", "cancelled"])
        .try_map(|name| serde_json::from_value(name.into()))
}
