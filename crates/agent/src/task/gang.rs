//! How a gang's tasks find each other: variables and files for PyTorch, Open MPI and MPICH.

use std::collections::HashSet;
use std::fmt::Write;
use std::iter::repeat_n;

use allot_model::protocol::{Gang, Start, Variables};
use allot_model::{TASK_HOST_PREFIX, WHOLE};

use super::variables::set;

const HOST_FILE: &str = "hosts";
const NODE_FILE: &str = "nodes";
const OPEN_MPI_FILE: &str = "hosts.openmpi";
const MPICH_FILE: &str = "hosts.mpich";
/// Linux refuses to start a program with a variable of 128 KiB.
const MAX_HOSTS_BYTES: usize = 100_000;

/// `program` is where the task finds allot.
pub(super) fn describe(variables: &mut Variables, start: &Start, scratch: &str, program: &str) {
    let Some(gang) = &start.gang else { return };
    set(variables, "ALLOT_HOST_FILE", format_args!("{scratch}/{HOST_FILE}"));
    set(variables, "ALLOT_NODE_FILE", format_args!("{scratch}/{NODE_FILE}"));
    let all = Vec::from_iter(hosts(gang)).join(",");
    if all.len() <= MAX_HOSTS_BYTES {
        set(variables, "ALLOT_HOSTS", all);
    }
    if start.rooms.is_empty() {
        describe_for_torch(variables, start, gang);
    } else if start.is_room() {
        // Two rooms on one machine would otherwise use the same names for their files.
        for key in ["orte_tmpdir_base", "btl_vader_backing_directory", "btl_sm_backing_directory"] {
            set(variables, &format!("OMPI_MCA_{key}"), scratch);
        }
    } else {
        describe_for_mpi(variables, scratch, program);
    }
}

fn describe_for_torch(variables: &mut Variables, start: &Start, gang: &Gang) {
    set(variables, "RANK", start.attempt.task);
    set(variables, "WORLD_SIZE", start.tasks);
    // Programs choose a GPU by local rank, and a task sees only its own. So each counts as a node.
    set(variables, "LOCAL_RANK", 0);
    set(variables, "LOCAL_WORLD_SIZE", 1);
    set(variables, "PET_NNODES", start.tasks);
    // torchrun reads only those with the prefix, as defaults for its flags.
    for prefix in ["", "PET_"] {
        set(variables, &format!("{prefix}NODE_RANK"), start.attempt.task);
        set(variables, &format!("{prefix}MASTER_ADDR"), hosts(gang).next().unwrap_or_default());
        set(variables, &format!("{prefix}MASTER_PORT"), gang.port);
    }
}

/// Open MPI and MPICH start their daemons through a program like `rsh`, which here is `allot rsh`.
fn describe_for_mpi(variables: &mut Variables, scratch: &str, program: &str) {
    let (file, agent) = (format!("{scratch}/{OPEN_MPI_FILE}"), format!("{program} rsh"));
    // Open MPI 4 and 5 have different names for each.
    for (before, since, value) in [
        ("orte_default_hostfile", "prte_default_hostfile", &*file),
        ("plm", "plm", "rsh"),
        ("plm_rsh_agent", "plm_ssh_agent", &agent),
        ("plm_rsh_no_tree_spawn", "plm_ssh_no_tree_spawn", "1"),
    ] {
        set(variables, &format!("OMPI_MCA_{before}"), value);
        set(variables, &format!("PRTE_MCA_{since}"), if value == "rsh" { "ssh" } else { value });
    }
    set(variables, "HYDRA_HOST_FILE", format_args!("{scratch}/{MPICH_FILE}"));
    set(variables, "HYDRA_LAUNCHER", "rsh");
    set(variables, "HYDRA_LAUNCHER_EXEC", program);
    set(variables, "HYDRA_LAUNCHER_EXTRA_ARGS", "rsh");
}

/// Each with its name in the scratch folder.
pub(super) fn files(start: &Start) -> Vec<(&'static str, String)> {
    let Some(gang) = &start.gang else { return Vec::new() };
    let nodes =
        gang.peers.iter().map(|peers| format!("{}\n", peers.node).repeat(peers.tasks as usize));
    let mut files = vec![
        (HOST_FILE, hosts(gang).flat_map(|host| [host, "\n"]).collect()),
        (NODE_FILE, nodes.collect()),
    ];
    if start.rooms.is_empty() || start.is_room() {
        return files;
    }
    let (mut open_mpi, mut mpich, mut seen) = (String::new(), String::new(), HashSet::new());
    let slots = start
        .rooms
        .iter()
        .flat_map(|each| repeat_n((each.cpu / WHOLE).max(1), each.tasks as usize));
    // Each task gets a host name of its own. Given its own node's name, a launcher would start those
    // ranks directly, and so under the first task's limits.
    for (task, (host, slots)) in hosts(gang).zip(slots).enumerate() {
        let alias = format!("{TASK_HOST_PREFIX}{task}");
        let _ =
            writeln!(open_mpi, "{} slots={slots}", if task == 0 { "localhost" } else { &alias });
        // Some builds of MPICH connect to these names, so they are real where they can be.
        let _ = writeln!(mpich, "{}:{slots}", if seen.insert(host) { host } else { &alias });
    }
    files.extend([(OPEN_MPI_FILE, open_mpi), (MPICH_FILE, mpich)]);
    files
}

/// In rank order.
fn hosts(gang: &Gang) -> impl Iterator<Item = &str> {
    gang.peers.iter().flat_map(|peers| repeat_n(peers.host.as_str(), peers.tasks as usize))
}
