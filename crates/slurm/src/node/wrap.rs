//! Gives a job's command Slurm's variables and files, and then becomes that command.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use allot_model::is_for_launchers;

use super::{number, own_attempt, provisos, surroundings, variable};
use crate::allocation::{Allocation, FOLDER_VARIABLE, GPUS_VARIABLE, Place, Variables};
use crate::exit;
use crate::fault::{Fault, Result};
use crate::plan::Plan;
use crate::say;
use crate::syntax::values;

/// `command` has at least a program.
pub(super) fn run(plan: &str, command: &[OsString]) -> Result<Infallible> {
    let plan: Plan = serde_json::from_str(plan).map_err(Fault::of("the job's plan"))?;
    let (gpus, folder) = (surroundings::gpus(), surroundings::folder()?);
    let allocation = find_allocation(plan, gpus.len() as u32)?;
    allocation.save(&folder)?;

    let mut variables = allocation.variables();
    if allocation.plan.exported.is_some() || allocation.plan.asked("get-user-env").is_some() {
        add_login_variables(&allocation.plan, &mut variables);
    }
    let first = &allocation.rooms[0];
    variables.describe_node(&first.node, first.cpus, &gpus);
    variables.set("SLURM_PROCID SLURM_LOCALID SLURM_NODEID SLURM_GTIDS", 0);
    variables.set("SLURM_TASK_PID", std::process::id());
    variables.set("ENVIRONMENT", "BATCH");
    variables.set(FOLDER_VARIABLE, folder.display());
    variables.set(GPUS_VARIABLE, gpus.join(","));
    if !gpus.is_empty() {
        variables.set("SLURM_JOB_GPUS", gpus.join(","));
    }
    if let Ok(deadline) = variable("ALLOT_DEADLINE") {
        variables.set("SLURM_JOB_END_TIME", deadline);
    }
    let search_path = variables.0.remove("PATH").map_or_else(|| variable("PATH"), Ok)?;
    variables.set("PATH", surroundings::with_commands(&search_path)?);

    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).envs(variables.0);
    // `mpirun` is to find its nodes through Slurm's variables, and not a gang's.
    if allocation.rooms.len() > 1 {
        for (name, _) in std::env::vars_os() {
            if name.to_str().is_some_and(is_for_launchers) {
                program.env_remove(name);
            }
        }
    }
    if !allocation.plan.provisos.is_empty() {
        exit::block_on(provisos::check(&allocation))?;
    }
    if !allocation.plan.is_interactive {
        connect_files(&allocation, &mut program)?;
    }
    Err(Fault::of(format_args!("cannot run {}", command[0].display()))(program.exec()))
}

fn find_allocation(plan: Plan, gpus: u32) -> Result<Allocation> {
    let nodes = match variable("ALLOT_NODE_FILE") {
        Ok(path) => fs::read_to_string(&path).map_err(Fault::of(&path))?,
        Err(_) => variable("ALLOT_NODE")?,
    };
    let whole = (number("ALLOT_CPUS").unwrap_or(1), gpus);
    let rooms = Allocation::rooms_on(&plan, nodes.lines().map(String::from).collect(), whole);
    let attempt = own_attempt().filter(|_| !rooms.is_empty());
    Ok(Allocation {
        attempt: attempt.ok_or(Fault::new("the job's plan does not fit this task"))?,
        queue: variable("ALLOT_QUEUE")?,
        partition: variable("ALLOT_PARTITION")?,
        memory: number("ALLOT_MEMORY"),
        plan,
        rooms,
    })
}

/// The node has opened the files for output, to append to them.
fn connect_files(allocation: &Allocation, program: &mut Command) -> Result<()> {
    let (plan, place) =
        (&allocation.plan, Place { node: &allocation.rooms[0].node, node_index: 0, rank: 0 });
    let (path, (output, errors)) = (|it| allocation.file_name(it, None, place), plan.files());
    if plan.asked("open-mode").map(values::appends) != Some(Ok(true)) {
        for path in std::iter::once(output).chain(errors).map(path) {
            match File::options().write(true).truncate(true).open(&path) {
                // It is missing if the name holds one of allot's own placeholders.
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(Fault::of(&path)(error));
                }
                _ => {}
            }
        }
    }
    if errors.is_none() {
        // One pipe for both keeps their order.
        program.stderr(io::stdout());
    }
    if let Some(path) = plan.asked("input").filter(|it| *it != "none").map(path) {
        program.stdin(File::open(&path).map_err(Fault::of(format_args!("--input: {path}")))?);
    }
    Ok(())
}

/// A job that inherits few of the submitter's variables gets those of a login instead.
fn add_login_variables(plan: &Plan, variables: &mut Variables) {
    // A profile may print, so a zero byte marks where that ends.
    let mut login = Command::new("bash");
    login.args(["--login", "-c", r"printf '\0'; exec env -0"]).stdin(Stdio::null());
    let printed = match login.output() {
        Ok(output) => output.stdout,
        Err(error) => {
            return say::warning(format_args!("bash gives no login's variables: {error}"));
        }
    };
    let is_kept = |name: &str| match &plan.exported {
        Some(named) => named.iter().any(|own| own == name) || name == "SHLVL",
        None => std::env::var_os(name).is_some(),
    };
    let entries = printed.split(|byte| *byte == 0).skip(1).filter_map(|it| str::from_utf8(it).ok());
    for (name, value) in entries.filter_map(|entry| entry.split_once('=')) {
        if !is_kept(name) {
            variables.0.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
    }
}
