//! What each node's daemon is told of a step.

use std::net::{Ipv4Addr, ToSocketAddrs};

use allot_model::api::Environment;
use rustix::fs::Mode;
use rustix::process::{getrlimit, umask};

use super::Step;
use super::layout::Part;
use super::streams::Routes;
use crate::allocation::{Allocation, Place, Variables, counts, host_name};
use crate::fault::{Fault, Result};
use crate::node::messages::{LEAST_LIMITS, LIMITS, Launch, Task, World};
use crate::request::export;
use crate::syntax::hosts;

/// These describe one node or one task, and would be wrong on the others.
const NOT_INHERITED: [&str; 6] = [
    "PMI_",
    "SLURM_TASK_PID",
    "SLURM_GPUS_ON_NODE",
    "SLURM_STEP_GPUS",
    "SLURM_JOB_GPUS",
    "ENVIRONMENT",
];
/// MPICH reads no longer value.
const MAX_MAPPING_BYTES: usize = 1000;

impl Step<'_> {
    /// One for each of the `parts`.
    pub(super) fn launches(
        &self,
        allocation: &Allocation,
        number: u32,
        parts: &[Part],
        routes: &Routes<'_>,
    ) -> Result<Vec<Launch>> {
        let size = parts.iter().map(|part| part.ranks.len() as u32).sum::<u32>();
        let (is_labelled, name) =
            (self.options.has("label"), format!("{}.{number}", allocation.ids().own));
        let common = Launch {
            variables: self.variables(allocation, number, parts, size),
            folder: self.folder()?,
            umask: own_umask(),
            limits: LIMITS
                .into_iter()
                .chain(LEAST_LIMITS)
                .map(|it| getrlimit(it).current)
                .collect(),
            label_width: is_labelled.then(|| (size - 1).to_string().len()),
            by_lines: (size > 1 || is_labelled) && !self.options.has("unbuffered"),
            appends: self.appends,
            terminal: self.terminal,
            world: self.has_exchange.then(|| World { name, size, mapping: mapping(parts, size) }),
            ..Launch::default()
        };
        let launch = |(node_index, part): (usize, &Part)| {
            let room = &allocation.rooms[part.room];
            let gpus = part.gpus.clone().unwrap_or_else(|| (0..room.gpus).collect());
            let task = |(place, &rank): (usize, &u32)| {
                let at = Place { node: &room.node, node_index, rank };
                let file_name = |pattern: &str| allocation.file_name(pattern, Some(number), at);
                Ok(Task {
                    rank,
                    command: self.programs.command(rank)?,
                    gpus: self.binding.gpus_of(place, &gpus),
                    input: routes.input.port(rank, file_name),
                    output: routes.output.port(rank, file_name),
                    errors: routes.errors.port(rank, file_name),
                })
            };
            let tasks = part.ranks.iter().enumerate().map(task).collect::<Result<_>>()?;
            let mut launch =
                Launch { node: room.node.clone(), cpus: part.cpus, gpus, tasks, ..common.clone() };
            launch.variables.set("SLURM_NODEID", node_index);
            launch.is_near = crate::node::is_within(allocation.attempt_in(part.room));
            Ok(launch)
        };
        parts.iter().enumerate().map(launch).collect()
    }

    fn variables(
        &self,
        allocation: &Allocation,
        number: u32,
        parts: &[Part],
        size: u32,
    ) -> Variables {
        let mut inherited: Environment = self.caller.environment.clone();
        inherited.retain(|name, _| !NOT_INHERITED.iter().any(|start| name.starts_with(start)));
        export::apply(self.options.text("export"), &mut inherited);
        // What a script has made of the job's variables stays, as in Slurm.
        let mut all = allocation.variables();
        if inherited.get("SLURM_JOB_ID") == all.0.get("SLURM_JOB_ID") {
            all.0.extend(inherited);
        } else {
            all.0 = inherited.into_iter().chain(all.0).collect();
        }
        let nodes = hosts::compress(parts.iter().map(|part| &*allocation.rooms[part.room].node));
        let tasks_per_node = counts(parts.iter().map(|part| part.ranks.len() as u32));
        all.set("SLURM_STEP_ID SLURM_STEPID", number);
        all.set("SLURM_STEP_NODELIST", nodes);
        all.set("SLURM_LAUNCH_NODE_IPADDR SLURM_SRUN_COMM_HOST", own_address(allocation, parts));
        all.set("SLURM_STEP_NUM_NODES", parts.len());
        all.set("SLURM_STEP_NUM_TASKS", size);
        all.set("SLURM_STEP_TASKS_PER_NODE", &tasks_per_node);
        if !self.options.has("preserve-env") {
            all.set("SLURM_NTASKS SLURM_NPROCS", size);
            all.set("SLURM_NNODES", parts.len());
            all.set("SLURM_TASKS_PER_NODE", tasks_per_node);
        }
        for (option, name) in
            [("cpus-per-task", "SLURM_CPUS_PER_TASK"), ("ntasks-per-node", "SLURM_NTASKS_PER_NODE")]
        {
            if let Some(value) = self.options.text(option) {
                all.set(name, value);
            }
        }
        all
    }

    fn folder(&self) -> Result<String> {
        let own = std::env::current_dir().map_err(Fault::of("there is no working folder"))?;
        // Prefer the shell's name for the folder. It goes through symbolic links that are the same
        // on every node, where the real path may not be.
        let is_same = |path: &&String| std::fs::canonicalize(path).is_ok_and(|real| real == own);
        let named = self.caller.environment.get("PWD").filter(is_same).map(Into::into);
        let folder: std::path::PathBuf = named.unwrap_or(own);
        let folder = self.options.text("chdir").map_or(folder.clone(), |path| folder.join(path));
        Ok(folder.to_string_lossy().into_owned())
    }
}

/// How the step's tasks reach the machine that `srun` runs on. PyTorch's users meet there.
fn own_address(allocation: &Allocation, parts: &[Part]) -> String {
    if parts.iter().all(|part| crate::node::is_within(allocation.attempt_in(part.room))) {
        return Ipv4Addr::LOCALHOST.to_string();
    }
    let hosts = std::env::var("ALLOT_HOSTS").unwrap_or_default();
    let own = crate::node::own_attempt().and_then(|own| hosts.split(',').nth(own.task as usize));
    let name = own.filter(|it| !it.is_empty()).map_or_else(host_name, String::from);
    let mut addresses = (&*name, 0).to_socket_addrs().into_iter().flatten().map(|it| it.ip());
    // Debian gives a machine's own name a loopback address, which other machines cannot use.
    addresses.find(|it| it.is_ipv4() && !it.is_loopback()).map_or(name.clone(), |it| it.to_string())
}

/// A umask can be read only by setting it.
fn own_umask() -> u32 {
    let mask = umask(Mode::from_raw_mode(0o077));
    umask(mask);
    mask.as_raw_mode()
}

/// Lists `(first node, nodes, ranks on each)`, in the order of the ranks. A list that is shorter
/// than the ranks repeats.
fn mapping(parts: &[Part], size: u32) -> String {
    let mut nodes = vec![0; size as usize];
    for (node, part) in parts.iter().enumerate() {
        part.ranks.iter().for_each(|rank| nodes[*rank as usize] = node);
    }
    let stretches = Vec::from_iter(nodes.chunk_by(usize::eq).map(|it| (it[0], it.len())));
    let runs = stretches.chunk_by(|one, next| *next == (one.0 + 1, one.1));
    let mut runs =
        Vec::from_iter(runs.map(|run| format!("({},{},{})", run[0].0, run.len(), run[0].1)));
    if runs.iter().all(|run| *run == runs[0]) {
        runs.truncate(1);
    }
    // A mapping that is too long is left out, and MPICH then asks the tasks for their hosts' names.
    let text = format!("(vector,{})", runs.join(","));
    if text.len() <= MAX_MAPPING_BYTES { text } else { String::new() }
}
