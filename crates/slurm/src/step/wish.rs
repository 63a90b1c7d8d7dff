//! Reads what `srun`'s options ask of the rooms of a job.

use super::layout::{Distribution, Part, Wish, deal, in_blocks};
use crate::allocation::{Allocation, Room};
use crate::request::gpus::Gpus;
use crate::request::terms;
use crate::syntax::values::{count, count_range, number};
use crate::syntax::{Options, Origin, Remark};

/// Slurm's own limit on a node's tasks, times the nodes that a step can reach.
const MAX_TASKS: u32 = 1 << 18;

/// A job's variables repeat what the whole job asked for. For a step they are only defaults.
pub(super) fn read(options: &Options, allocation: &Allocation) -> Result<Wish, Remark> {
    let is_flag = |name| options.get(name).is_some_and(|given| given.origin == Origin::Flag);
    let mut own = options.clone();
    own.retain(|given| match given.name {
        _ if given.origin == Origin::Flag => true,
        "nodes" | "gpus" | "gpus-per-node" | "gres" => false,
        "gpus-per-task" => !["gpus", "gpus-per-node", "gres"].into_iter().any(is_flag),
        "ntasks" => !is_flag("ntasks-per-node"),
        // With tasks of its own, a step may pack them more densely than the job does.
        "ntasks-per-node" => !is_flag("ntasks"),
        _ => true,
    });
    let places = |list: &str| {
        let place = |name: &String| {
            let found = allocation.rooms.iter().position(|room| room.node == *name);
            found.ok_or_else(|| format!("the job has no node {name}"))
        };
        Ok(terms::nodes(list)?.iter().map(place).collect::<Vec<_>>())
    };
    let required = own.read("nodelist", |list| places(list)?.into_iter().collect())?;
    let mut wish = Wish {
        tasks: own.read("ntasks", bounded)?,
        nodes: own.read("nodes", count_range)?,
        tasks_per_node: own.read("ntasks-per-node", bounded)?,
        cpus_per_task: own.read("cpus-per-task", count)?.unwrap_or(1),
        gpus: Gpus::read(&own)?,
        required: required.unwrap_or_default(),
        excluded: own.read("exclude", places)?.into_iter().flatten().flatten().collect(),
        distribution: own.read("distribution", distribution)?.unwrap_or_default(),
        is_exact: ["exact", "exclusive", "cpus-per-task"].into_iter().any(|it| own.has(it)),
        overcommits: own.has("overcommit"),
    };
    wish.is_exact &= !own.has("whole");
    let skipped = own.read("relative", number)?.unwrap_or(0) as usize;
    wish.excluded.extend(0..skipped.min(allocation.rooms.len()));
    if wish.distribution == Distribution::Arbitrary {
        if let Some(path) = std::env::var("SLURM_HOSTFILE").ok().filter(|_| !own.has("nodelist")) {
            let origin = Origin::Variable("SLURM_HOSTFILE");
            let named =
                terms::read_node_file(&path).and_then(|it| places(&it)?.into_iter().collect());
            wish.required = named.map_err(|cause| origin.remark(cause))?;
        }
        let named = wish.required.len() as u32;
        wish.tasks = Some(wish.tasks.filter(|_| is_flag("ntasks")).unwrap_or(named));
        if named == 0 || wish.tasks > Some(named) {
            return Err(
                Origin::Flag.remark("--distribution: name a node for each task, with --nodelist")
            );
        }
        wish.required.truncate(wish.tasks.unwrap_or(named) as usize);
    } else if let Some((tasks, each)) =
        wish.tasks.zip(wish.tasks_per_node).filter(|_| is_flag("ntasks"))
    {
        let needed = tasks.div_ceil(each);
        wish.nodes = wish.nodes.or(Some((needed, needed)));
    }
    Ok(wish)
}

/// The layout of the one step of a job that `srun` has made.
pub(super) fn of_whole(options: &Options, allocation: &Allocation) -> Result<Vec<Part>, Remark> {
    let tasks = Vec::from_iter(allocation.plan.tasks_by_node());
    let ranks = match options.read("distribution", distribution)?.unwrap_or_default() {
        Distribution::Block => in_blocks(&deal(tasks.iter().sum(), 1, &tasks)),
        Distribution::Plane(size) => deal(tasks.iter().sum(), size, &tasks),
        Distribution::Arbitrary => {
            let laid_out = read(options, allocation)?.lay_out(&allocation.rooms, &[]);
            return laid_out.map_err(|cause| Origin::Flag.remark(cause));
        }
    };
    let part = |((room, own), ranks): ((usize, &Room), _)| Part {
        room,
        ranks,
        cpus: own.cpus,
        gpus: None,
    };
    Ok(allocation.rooms.iter().enumerate().zip(ranks).map(part).collect())
}

pub(super) fn bounded(text: &str) -> Result<u32, String> {
    let tasks = count(text)?;
    if tasks <= MAX_TASKS { Ok(tasks) } else { Err(format!("is at most {MAX_TASKS}")) }
}

/// What follows a colon is for the cores within a node, to which allot binds no task.
fn distribution(text: &str) -> Result<Distribution, String> {
    match text.to_lowercase().split([':', ',']).next().unwrap_or_default() {
        "block" | "*" | "" | "pack" | "nopack" => Ok(Distribution::Block),
        "cyclic" => Ok(Distribution::Plane(1)),
        "arbitrary" | "hostfile" => Ok(Distribution::Arbitrary),
        other => match other.strip_prefix("plane=") {
            Some(size) => count(size).map(Distribution::Plane),
            None => Err("is block, cyclic, plane=SIZE or arbitrary".into()),
        },
    }
}
