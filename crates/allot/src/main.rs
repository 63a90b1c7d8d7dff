//! The `allot` command: arguments and printing.
//!
//! The modules here group the subcommands by what they are for. In its group, each subcommand has
//! the module of its name, with its `Arguments` and its `run`.

mod administration;
mod following;
mod interactive;
mod planning;
mod reports;
mod services;
mod setup;
mod starting;
mod terminal;

use std::process::{ExitCode, Termination};

use allot_model::api::Change;
use clap::{Parser, Subcommand};
use futures_util::TryFutureExt;
use futures_util::future::LocalBoxFuture;
use miette::{IntoDiagnostic, Result};
use tokio::runtime::Builder;

use crate::administration::{backup, config, node, token, user, window};
use crate::following::choice::Choice;
use crate::following::{cancel, change, job, jobs, logs, scale, wait, why};
use crate::interactive::{attach, exec, forward, rsh};
use crate::planning::{export, sim};
use crate::reports::{audit, events, nodes, open, queues, top, usage};
use crate::services::{agent, kube, login, server};
use crate::setup::{completions, doctor, init, join, manual, schema, slurm};
use crate::starting::{run, shell, submit};
use crate::terminal::signals::Signals;
use crate::terminal::{help, log, print};

/// With the C library's, a quarter of a busy server's time goes to allocating.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Start here:
  allot run --local -- echo hello           Run a command with no set-up
  allot up                                  Make this machine a cluster
  allot submit --tasks 8 --cpu 2 -- ./work  Queue a job on it
  allot open                                See it in a browser

State lives in ALLOT_HOME. ALLOT_SERVER and ALLOT_TOKEN name a server elsewhere.";

/// Shares a cluster among teams.
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

// Building the arguments of all commands would take a tenth of a short one's time.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a job, show its output and exit with its status
    Run(run::Arguments),
    /// Queue jobs and print their ids
    Submit(submit::Arguments),
    /// Open a shell on the cluster, as a job
    Shell(shell::Arguments),
    /// Return to a job's terminal
    Attach(attach::Arguments),
    /// Run a command inside a running task
    Exec(exec::Arguments),
    /// Bring a port of a running task to this machine
    Forward(forward::Arguments),
    /// Wait until jobs are over; succeeds only if they all did
    Wait(wait::Arguments),
    /// List jobs that wait or run
    Jobs(jobs::Arguments),
    /// Show one job, what it uses and its attempts
    Job(job::Arguments),
    /// Print a job's output
    Logs(logs::Arguments),
    /// Say why a job waits or was evicted, and when it should start
    Why(why::Arguments),
    /// End jobs
    Cancel(Choice),
    /// Keep jobs from starting
    Hold(Choice),
    /// Let held jobs start
    Release(Choice),
    /// Stop the running tasks of jobs, to run them again
    Requeue(Choice),
    /// Run the tasks that did not succeed again, as new jobs, and print their ids
    Retry(Choice),
    /// Send a signal to the running tasks of jobs
    Signal(change::SignalArguments),
    /// Change the priority, time limit, queue, cap or start time of jobs
    Update(change::UpdateArguments),
    /// Grow or shrink a job that is not a gang
    Scale(scale::Arguments),
    /// Watch the cluster live in the terminal
    Top(top::Arguments),
    /// Open the cluster's web page, signed in
    Open(open::Arguments),
    /// Draw the tree of queues, with their quotas and what they use
    Queues(queues::Arguments),
    /// List nodes, with what is in use on each
    Nodes(nodes::Arguments),
    /// Print what has happened to jobs, and what happens next
    Events(events::Arguments),
    /// Report CPU and GPU hours, held and used, by queue and user
    Usage(usage::Arguments),
    /// Drain, resume, change or remove a node
    #[command(subcommand)]
    Node(node::Command),
    /// Keep nodes for a span of time, for maintenance or for some queues
    #[command(subcommand)]
    Window(window::Command),
    /// Check, apply or show the configuration
    #[command(subcommand)]
    Config(config::Command),
    /// Let a user or an agent in
    #[command(subcommand)]
    Token(token::Command),
    /// Say who you are to the server
    Whoami(print::Format),
    /// Set users' groups, or list or remove users
    #[command(subcommand)]
    User(user::Command),
    /// List who has changed what
    Audit(print::Format),
    /// Replay a scenario or a workload log in virtual time
    Sim(sim::Arguments),
    /// Write the cluster's history as a scenario, to replay with `sim`
    Export(export::Arguments),
    /// Copy the embedded store, also while its server runs
    Backup(backup::Arguments),
    /// Run a server and an agent on this machine
    Up {
        #[command(flatten)]
        server: server::Arguments,
        #[command(flatten)]
        machine: agent::MachineArguments,
    },
    /// Run a server alone
    Server(server::Arguments),
    /// Join this machine to a cluster
    Agent(agent::Arguments),
    /// Let this machine's users in by their Unix names, with no token
    LoginSocket(login::Arguments),
    /// Start the package's server as a service, for other machines to join
    Init(init::Arguments),
    /// Start the package's agent as a service, as a node of a cluster
    Join(join::Arguments),
    /// Say what this machine lacks to be a node, and how to mend it
    Doctor(doctor::Arguments),
    /// Schedule the pods of a Kubernetes cluster
    Kube(kube::Arguments),
    /// Answer as Slurm's commands
    #[command(subcommand)]
    Slurm(slurm::Command),
    /// Print the JSON Schema of a configuration, job or scenario file
    Schema(schema::Arguments),
    /// Print a shell's script for completing allot's commands
    Completions(completions::Arguments),
    #[command(hide = true)]
    Manual(manual::Arguments),
    #[command(name = agent::LIST_GPUS, hide = true)]
    ListGpus,
    #[command(name = agent::READ_GPUS, hide = true)]
    ReadGpus,
    #[command(hide = true)]
    Rsh(rsh::Arguments),
}

fn main() -> ExitCode {
    // Building the command line would leave each keeper a larger heap than it needs for all else.
    match &Vec::from_iter(std::env::args_os())[..] {
        [name, rest @ ..] if let Some(command) = allot_slurm::Command::called(name) => {
            return command.run(rest, allot_agent::own_shell_settings());
        }
        [_, first, slots] if first == agent::KEEP => return allot_agent::keep(slots.as_ref()),
        [_, first, rest @ ..] if first == allot_slurm::ON_NODE => {
            return allot_slurm::run_on_node(rest);
        }
        _ => {}
    }
    // Only help needs the examples, and adding them takes a tenth of a short command's time.
    let Arguments { command } = Arguments::try_parse()
        .unwrap_or_else(|error| print::refuse_arguments(help::command(), error));
    print::style_errors();
    allot_client::tell_by(|text| print::note(text));
    let ran = log::start(command.is_service()).and_then(|()| command.run());
    ran.unwrap_or_else(|error| print::failure(&error))
}

impl Command {
    fn is_service(&self) -> bool {
        matches!(
            self,
            Self::Up { .. }
                | Self::Server(_)
                | Self::Agent(_)
                | Self::Kube(_)
                | Self::LoginSocket(_)
        )
    }

    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(arguments) if arguments.is_local() => serve(run::run(arguments)),
            Self::Run(arguments) => block_on(run::run(arguments)),
            Self::Submit(arguments) => block_on(submit::run(arguments)),
            Self::Shell(arguments) => block_on(shell::run(arguments)),
            Self::Attach(arguments) => block_on(attach::run(arguments)),
            Self::Exec(arguments) => block_on(exec::run(arguments)),
            Self::Forward(arguments) => block_on(forward::run(arguments)),
            Self::Hold(choice) => block_on(change::run(Change::Hold, choice)),
            Self::Release(choice) => block_on(change::run(Change::Release, choice)),
            Self::Requeue(choice) => block_on(change::run(Change::Requeue, choice)),
            Self::Retry(choice) => block_on(change::run(Change::Retry, choice)),
            Self::Signal(arguments) => block_on(change::signal(arguments)),
            Self::Update(arguments) => block_on(change::update(arguments)),
            Self::Whoami(format) => block_on(user::whoami(format)),
            Self::User(command) => block_on(user::run(command)),
            Self::LoginSocket(arguments) => block_on(login::run(arguments)),
            Self::Rsh(arguments) => block_on(rsh::run(arguments)),
            Self::Wait(arguments) => block_on(wait::run(arguments)),
            Self::Jobs(arguments) => block_on(jobs::run(arguments)),
            Self::Job(arguments) => block_on(job::run(arguments)),
            Self::Logs(arguments) => block_on(logs::run(arguments)),
            Self::Why(arguments) => block_on(why::run(arguments)),
            Self::Cancel(arguments) => block_on(cancel::run(arguments)),
            Self::Scale(arguments) => block_on(scale::run(arguments)),
            Self::Top(arguments) => block_on(top::run(arguments)),
            Self::Open(arguments) => block_on(open::run(arguments)),
            Self::Events(arguments) => block_on(events::run(arguments)),
            Self::Usage(arguments) => block_on(usage::run(arguments)),
            Self::Schema(arguments) => schema::run(&arguments).map(Termination::report),
            Self::Completions(arguments) => completions::run(&arguments).map(Termination::report),
            Self::Slurm(command) => slurm::run(&command).map(Termination::report),
            Self::Queues(arguments) => block_on(queues::run(arguments)),
            Self::Nodes(arguments) => block_on(nodes::run(arguments)),
            Self::Node(command) => block_on(node::run(command)),
            Self::Window(command) => block_on(window::run(command)),
            Self::Config(command) => block_on(config::run(command)),
            Self::Token(command) => block_on(token::run(command)),
            Self::Sim(arguments) => sim::run(&arguments).map(Termination::report),
            Self::Export(arguments) => block_on(export::run(arguments)),
            Self::Doctor(arguments) => block_on(doctor::run(arguments)),
            Self::Kube(arguments) => serve(kube::run(arguments)),
            Self::Audit(format) => block_on(audit::run(format)),
            Self::Backup(arguments) => block_on(backup::run(arguments)),
            Self::Up { server, machine } => serve(server::run(server, Some(machine))),
            Self::Server(arguments) => serve(server::run(arguments, None)),
            Self::Agent(arguments) => {
                serve(async { agent::run(arguments, Signals::listen()?.first()).await })
            }
            Self::Init(arguments) => block_on(init::run(arguments)),
            Self::Join(arguments) => block_on(join::run(arguments)),
            Self::Manual(arguments) => manual::run(&arguments).map(Termination::report),
            Self::ListGpus => Ok(allot_agent::list_gpus()),
            Self::ReadGpus => Ok(allot_agent::read_gpus()),
        }
    }
}

/// Runs a command on this thread, which starts sooner than several would.
fn block_on(command: impl Future<Output = Result<impl Termination>>) -> Result<ExitCode> {
    run_on(Builder::new_current_thread(), Box::pin(command.map_ok(Termination::report)))
}

/// Runs a service on a thread for each CPU.
fn serve(service: impl Future<Output = Result<impl Termination>>) -> Result<ExitCode> {
    run_on(Builder::new_multi_thread(), Box::pin(service.map_ok(Termination::report)))
}

/// Not generic, or the runtime's loop would be compiled once for each command.
fn run_on(mut runtime: Builder, command: LocalBoxFuture<'_, Result<ExitCode>>) -> Result<ExitCode> {
    let runtime = runtime.enable_all().build().into_diagnostic()?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}
