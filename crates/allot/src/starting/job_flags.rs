//! The flags that describe a job.

use allot_model::{
    CPU, GPU, Invalid, JobReference, JobSpec, MEMORY, Milestone, OnDisconnect, Resources, Signal,
    Span, TaskSet, When, parse_amount,
};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::terminal::values::{TimeLimit, pair, selector};

// Each flag mirrors a key of the job file, and overrides it.
#[derive(clap::Args)]
#[command(next_help_heading = "Job")]
pub(crate) struct JobFlags {
    /// The name in listings [default: the program's]
    #[arg(long)]
    name: Option<String>,
    /// The queue, as a dotted path
    #[arg(short, long)]
    queue: Option<String>,
    /// Give the job a tag, for placement rules to read
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    tag: Vec<(String, String)>,
    /// Higher goes first within the queue [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// How many times to run the command; each task sees its number in ALLOT_TASK [default: 1]
    #[arg(short = 'n', long, value_name = "N", allow_negative_numbers = true)]
    tasks: Option<u32>,
    /// In place of --tasks: the values of ALLOT_TASK, such as 1-99:2,200
    #[arg(long, value_name = "LIST", conflicts_with = "tasks")]
    indexes: Option<TaskSet>,
    /// Run at most this many of its tasks at once
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_running: Option<u32>,
    /// Start all tasks together, and restart them together
    #[arg(long)]
    gang: bool,
    /// In a gang, run the command only in the first task; the others are room for mpirun and exec
    #[arg(long)]
    first_only: bool,
    /// End a task after this long, such as 90s or 1h30m
    #[arg(short, long, value_name = "DURATION", allow_negative_numbers = true)]
    time_limit: Option<TimeLimit>,
    /// How often to run a failed task again [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    retries: Option<u32>,
    /// With `false` it is never evicted, if its queue allows that [default: true]
    #[arg(long, value_name = "BOOL", hide_possible_values = true)]
    preemptible: Option<bool>,
    /// What a task does when its node loses the server [default: continue]
    #[arg(long, value_name = "WHAT", value_parser = on_disconnect())]
    on_disconnect: Option<OnDisconnect>,
    /// Set a variable, over your own environment
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
    env: Vec<(String, String)>,
    /// The folder to run in [default: this one]
    #[arg(long, value_name = "PATH")]
    workdir: Option<String>,
    /// Run in a container of this image
    #[arg(long)]
    image: Option<String>,
    /// Also append the output to this file; {job}, {name}, {task}, {attempt}, {node} and {user} are filled in
    #[arg(short, long, value_name = "PATH")]
    output: Option<String>,
    /// Append stderr to this file, in place of --output's
    #[arg(long, value_name = "PATH")]
    errors: Option<String>,
    /// Tell the server's notifier when the job has done this
    #[arg(long, value_name = "EVENT", value_delimiter = ',', value_parser = milestone())]
    notify: Vec<Milestone>,
    /// With a terminal or stdin, end it when no client has been attached for this long [default: 1h]
    #[arg(long, value_name = "DURATION", allow_negative_numbers = true)]
    detached_limit: Option<Span>,
    /// Let its tasks submit jobs as you, and manage those
    #[arg(long)]
    may_submit: bool,

    /// Start only once these jobs have succeeded; by id or name
    #[arg(long, help_heading = STARTING, value_name = "JOB", value_delimiter = ',')]
    after: Vec<JobReference>,
    /// Start only once these jobs have ended, however they did
    #[arg(long, help_heading = STARTING, value_name = "JOB", value_delimiter = ',')]
    after_any: Vec<JobReference>,
    /// Start only if these jobs do not succeed
    #[arg(long, help_heading = STARTING, value_name = "JOB", value_delimiter = ',')]
    after_failure: Vec<JobReference>,
    /// Start only after `allot release`
    #[arg(long, help_heading = STARTING)]
    held: bool,
    /// Start no sooner than this, such as 2h, 18:00 or '2027-01-31 14:00'
    #[arg(long, help_heading = STARTING, value_name = "WHEN")]
    not_before: Option<When>,

    /// With `false`, a task that is evicted or lost has failed [default: true]
    #[arg(long, help_heading = STOPPING, value_name = "BOOL", hide_possible_values = true)]
    restart: Option<bool>,
    /// What asks a task to stop [default: TERM]
    #[arg(long, help_heading = STOPPING, value_name = "SIGNAL")]
    stop_signal: Option<Signal>,
    /// Also send that signal so long before the time limit
    #[arg(long, help_heading = STOPPING, value_name = "DURATION")]
    warn_before: Option<Span>,
    /// Send it to the main process alone
    #[arg(long, help_heading = STOPPING)]
    signal_main_only: bool,
    /// Another signal for that warning, and for an eviction
    #[arg(long, help_heading = STOPPING, value_name = "SIGNAL")]
    warn_signal: Option<Signal>,

    /// CPUs, such as 4 or 500m [default: 1]
    #[arg(long, help_heading = EACH_TASK, value_name = "N", value_parser = amount_of(CPU))]
    #[arg(allow_negative_numbers = true)]
    cpu: Option<u64>,
    /// Memory, such as 512Mi or 4Gi
    #[arg(long, help_heading = EACH_TASK, value_name = "SIZE", value_parser = amount_of(MEMORY))]
    #[arg(allow_negative_numbers = true)]
    memory: Option<u64>,
    /// Whole GPUs, or below 1 a share of one
    #[arg(long, help_heading = EACH_TASK, value_name = "N", value_parser = amount_of(GPU))]
    #[arg(allow_negative_numbers = true)]
    gpu: Option<u64>,
    /// Any other countable resource
    #[arg(long, help_heading = EACH_TASK, value_name = "NAME=N")]
    resource: Vec<Resources>,

    /// The partition [default: the queue's]
    #[arg(short, long, help_heading = PLACEMENT)]
    partition: Option<String>,
    /// Only nodes with this label; repeat a key to allow several values
    #[arg(long, help_heading = PLACEMENT, value_name = "KEY=VALUE", value_parser = pair)]
    selector: Vec<(String, String)>,
    /// Wait briefly for a node with this label
    #[arg(long, help_heading = PLACEMENT, value_name = "KEY=VALUE", value_parser = pair)]
    prefer: Vec<(String, String)>,
    /// Also nodes with this taint
    #[arg(long, help_heading = PLACEMENT, value_name = "TAINT")]
    tolerate: Vec<String>,
    /// At most this many tasks on one node
    #[arg(long, help_heading = PLACEMENT, value_name = "N", allow_negative_numbers = true)]
    max_per_node: Option<u32>,
    /// Keep a gang within one value of this label
    #[arg(long, help_heading = PLACEMENT, value_name = "LABEL")]
    same: Option<String>,
    /// Give each task a node to itself, and the CPUs and GPUs of the smallest that would do
    #[arg(long, help_heading = PLACEMENT)]
    whole_node: bool,
    /// Only these nodes
    #[arg(long, help_heading = PLACEMENT, value_name = "NODE", value_delimiter = ',')]
    only_nodes: Vec<String>,
    /// Not these nodes
    #[arg(long, help_heading = PLACEMENT, value_name = "NODE", value_delimiter = ',')]
    avoid_nodes: Vec<String>,
}

const EACH_TASK: &str = "Resources of each task";
const STARTING: &str = "When it starts";
const STOPPING: &str = "How it stops";
const PLACEMENT: &str = "Placement";

impl JobFlags {
    /// `job` with the flags laid over it. Lists grow, and all else is replaced.
    pub(crate) fn over(&self, mut job: JobSpec) -> JobSpec {
        let named = [(CPU, self.cpu), (MEMORY, self.memory), (GPU, self.gpu)];
        let named = named.into_iter().filter_map(|(resource, amount)| Some((resource, amount?)));
        for (resource, amount) in self.resource.iter().flat_map(Resources::iter).chain(named) {
            job.resources.set(resource, amount);
        }
        job.after.extend(self.after.iter().cloned());
        job.after_any.extend(self.after_any.iter().cloned());
        job.after_failure.extend(self.after_failure.iter().cloned());
        job.avoid_nodes.extend(self.avoid_nodes.iter().cloned());
        job.notify.extend(&self.notify);
        job.tolerate.extend(self.tolerate.iter().cloned());
        job.env.extend(self.env.iter().cloned());
        job.tags.extend(self.tag.iter().cloned());
        JobSpec {
            name: self.name.clone().or(job.name),
            queue: self.queue.clone().or(job.queue),
            partition: self.partition.clone().or(job.partition),
            priority: self.priority.unwrap_or(job.priority),
            tasks: self.tasks.or(self.indexes.as_ref().map(|_| 1)).unwrap_or(job.tasks),
            indexes: self.indexes.clone().or(job.indexes.filter(|_| self.tasks.is_none())),
            max_running: self.max_running.or(job.max_running),
            first_only: self.first_only || job.first_only,
            held: self.held || job.held,
            not_before: self.not_before.or(job.not_before),
            restart: self.restart.unwrap_or(job.restart),
            stop_signal: self.stop_signal.or(job.stop_signal),
            warn_signal: self.warn_signal.or(job.warn_signal),
            warn_before: self.warn_before.or(job.warn_before),
            signal_main_only: self.signal_main_only || job.signal_main_only,
            whole_node: self.whole_node || job.whole_node,
            only_nodes: if self.only_nodes.is_empty() {
                job.only_nodes
            } else {
                self.only_nodes.clone()
            },
            errors: self.errors.clone().or(job.errors),
            gang: self.gang || job.gang,
            time_limit: self.time_limit.map(|limit| limit.span).or(job.time_limit),
            retries: self.retries.unwrap_or(job.retries),
            preemptible: self.preemptible.unwrap_or(job.preemptible),
            on_disconnect: self.on_disconnect.unwrap_or(job.on_disconnect),
            selector: selector(&self.selector).unwrap_or(job.selector),
            prefer: selector(&self.prefer).unwrap_or(job.prefer),
            max_per_node: self.max_per_node.or(job.max_per_node),
            same: self.same.clone().or(job.same),
            workdir: self.workdir.clone().or(job.workdir),
            image: self.image.clone().or(job.image),
            output: self.output.clone().or(job.output),
            detached_limit: self.detached_limit.or(job.detached_limit),
            may_submit: self.may_submit || job.may_submit,
            ..job
        }
    }

    /// Warnings about values that would mean something else to Slurm.
    pub(crate) fn habits(&self) -> impl Iterator<Item = String> + use<> {
        self.time_limit.and_then(TimeLimit::habit).into_iter()
    }
}

/// An error about a job's key, in terms of the flag that mirrors it.
pub(crate) fn blame_flag(Invalid { path, message }: &Invalid) -> String {
    let key = path.trim_start_matches("resources.").split(['.', '[']).next().unwrap_or_default();
    let message = message.replace("`gang: true`", "--gang");
    match key {
        "" | "command" | "resources" => message,
        "tags" => format!("--tag: {message}"),
        _ => format!("--{}: {message}", key.replace('_', "-")),
    }
}

fn amount_of(resource: &'static str) -> impl TypedValueParser<Value = u64> {
    move |text: &str| parse_amount(resource, text)
}

fn on_disconnect() -> impl TypedValueParser<Value = OnDisconnect> {
    PossibleValuesParser::new(["continue", "stop"])
        .map(|word| if word == "stop" { OnDisconnect::Stop } else { OnDisconnect::Continue })
}

fn milestone() -> impl TypedValueParser<Value = Milestone> {
    PossibleValuesParser::new(["started", "succeeded", "failed", "cancelled", "evicted"])
        .try_map(|name| serde_json::from_value(name.into()))
}

#[cfg(test)]
mod tests {
    use allot_model::YamlFile;
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        flags: JobFlags,
    }

    fn flags(line: &str) -> JobFlags {
        Line::parse_from(["allot"].into_iter().chain(line.split_whitespace())).flags
    }

    fn job(yaml: &str) -> JobSpec {
        YamlFile::read("job.yaml", yaml.as_bytes()).unwrap().jobs().unwrap().remove(0)
    }

    #[test]
    fn each_flag_mirrors_its_key() {
        let flags = flags(
            "--name a --queue q --partition p --priority -2 --tasks 3 --gang --time-limit 1h \
             --retries 1 --after 4,5 --preemptible false --on-disconnect stop --env A=b=c \
             --workdir /w --image i --output o --cpu 500m --memory 1Gi --gpu 2 --resource seat=1 \
             --selector k=x --selector k=y --prefer r=1 --tolerate t --max-per-node 1 --same r \
             --may-submit",
        );
        let file = job(
            "{name: a, queue: q, partition: p, priority: -2, tasks: 3, gang: true, time_limit: 1h,
              retries: 1, after: [4, 5], preemptible: false, on_disconnect: stop, env: {A: b=c},
              workdir: /w, image: i, output: o, resources: {cpu: 0.5, memory: 1Gi, gpu: 2, seat: 1},
              selector: {k: [x, y]}, prefer: {r: 1}, tolerate: [t], max_per_node: 1, same: r,
              may_submit: true}",
        );
        assert_eq!(flags.over(JobSpec::default()), file);
    }

    #[test]
    fn flags_override_a_file_and_keep_the_rest() {
        let file = job("{queue: a, tasks: 2, resources: {cpu: 2, gpu: 1}, env: {A: a}}");
        let expected = job("{queue: b, tasks: 2, resources: {cpu: 4, gpu: 1}, env: {A: a, B: b}}");
        assert_eq!(flags("--queue b --cpu 4 --env B=b").over(file), expected);
    }
}
