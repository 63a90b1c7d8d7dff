//! How many nodes a job has, and what it has on each.
//!
//! Slurm's tasks are processes within the room that a job has on a node. allot schedules the rooms.

use std::collections::BTreeSet;

use allot_model::{
    CPU, GPU, GroupSpec, JobSpec, MAX_GANG_TASKS, MEMORY, NodeStatus, Resources, WHOLE,
};

use super::gpus::{Gpus, share};
use super::sizes::Sizes;
use crate::plan::Rooms;
use crate::site::{GPU_MODEL, Site};
use crate::syntax::values::{count, count_range, memory};
use crate::syntax::{Options, Remark};

pub(crate) const MEMORY_OPTIONS: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];

/// What the options ask for, before the number of nodes is settled.
pub(crate) struct Size {
    least_nodes: u32,
    most_nodes: u32,
    /// It has named a range of nodes.
    wants_most: bool,
    tasks: Option<u32>,
    tasks_per_node: Option<u32>,
    tasks_per_gpu: Option<u32>,
    cpus_per_task: u32,
    cpus_per_gpu: Option<u32>,
    least_cpus: u32,
    overcommits: bool,
    is_exclusive: bool,
    gpus: Gpus,
    memory: Option<MemoryPer>,
}

/// In bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum MemoryPer {
    Node(u64),
    Cpu(u64),
    Gpu(u64),
}

/// A job's rooms, those with most first.
pub(crate) struct Shape(Vec<(Rooms, Resources)>);

impl Size {
    /// Also gives the job its GPUs' type. `job` has its other terms already.
    pub(crate) fn read(
        options: &Options,
        site: &Site,
        job: &mut JobSpec,
        warnings: &mut Vec<Remark>,
    ) -> Result<Self, Remark> {
        let gpus = Gpus::read(options)?;
        for model in gpus.kind.iter().flat_map(|kind| site.gpu_models(kind)) {
            job.selector.allow(GPU_MODEL, &model);
        }
        let tasks_per_gpu = options.read("ntasks-per-gpu", count)?;
        let by_gpus = gpus.in_all.zip(gpus.per_task).and_then(|(all, each)| all.checked_div(each));
        let mut size = Self {
            least_nodes: 1,
            most_nodes: 1,
            wants_most: options.has("nodes"),
            tasks: options.read("ntasks", count)?.or(by_gpus.filter(|tasks| *tasks > 0)),
            tasks_per_node: options.read("ntasks-per-node", count)?,
            tasks_per_gpu,
            cpus_per_task: options.read("cpus-per-task", count)?.unwrap_or(1),
            cpus_per_gpu: options.read("cpus-per-gpu", count)?,
            least_cpus: options.read("mincpus", count)?.unwrap_or(1),
            overcommits: options.has("overcommit"),
            is_exclusive: job.whole_node,
            gpus,
            memory: read_memory(options)?,
        };
        if let (Some((tasks, each)), None) =
            (size.tasks.zip(tasks_per_gpu), size.gpus.on_node(0, 1, 1))
        {
            size.gpus.in_all = Some(tasks.div_ceil(each));
        }
        let has_gpus = size.is_exclusive || size.gpus.on_node(0, 1, 1) > Some(0);
        if let Some(given) =
            options.last_of(&MEMORY_OPTIONS).filter(|it| it.name == "mem-per-gpu" && !has_gpus)
        {
            return Err(given.remark("the job asks for no GPU"));
        }
        size.bound_nodes(options, job, warnings)?;
        Ok(size)
    }

    fn bound_nodes(
        &mut self,
        options: &Options,
        job: &JobSpec,
        warnings: &mut Vec<Remark>,
    ) -> Result<(), Remark> {
        let named = BTreeSet::from_iter(&job.only_nodes).len() as u32;
        let divisible = self.tasks.or(self.gpus.in_all).unwrap_or(1);
        let (mut least, mut most) = match options.read("nodes", count_range)? {
            Some(range) => range,
            None if named > 0 => (named, named),
            None => (1, divisible.max(1)),
        };
        if let Some(given) = options.last_of(&["nodelist", "nodefile"]).filter(|_| named < least) {
            return Err(given.remark("allot uses no other nodes than these, so name them all"));
        }
        if let Some((tasks, given)) = self.tasks.zip(options.get("ntasks")) {
            if tasks < least {
                warnings
                    .push(given.remark(&format!("so few tasks need only {tasks} of the nodes")));
            }
            let needed = self.tasks_per_node.map_or(1, |each| tasks.div_ceil(each));
            if needed > most {
                return Err(given.remark(&format!("at --ntasks-per-node they need {needed} nodes")));
            }
            (least, most) = (least.max(needed).min(tasks), most.min(tasks));
        }
        if let Some(given) =
            options.last_of(&["nodes", "ntasks"]).filter(|_| least > MAX_GANG_TASKS)
        {
            return Err(given.remark(&format!("a job has at most {MAX_GANG_TASKS} nodes")));
        }
        (self.least_nodes, self.most_nodes) = (least, most);
        Ok(())
    }

    /// Whether its shape depends on how large the nodes are.
    pub(crate) fn needs_nodes(&self) -> bool {
        self.most_nodes > self.least_nodes || self.wants_all_memory() || self.scales_with_node()
    }

    fn wants_all_memory(&self) -> bool {
        matches!(self.memory, Some(MemoryPer::Node(0) | MemoryPer::Cpu(0)))
    }

    fn scales_with_node(&self) -> bool {
        self.is_exclusive && matches!(self.memory, Some(MemoryPer::Cpu(_) | MemoryPer::Gpu(_)))
    }

    /// Lays the job out on the fewest of `nodes` that could hold it. A range of nodes gets the most
    /// that are free now.
    pub(crate) fn on(&self, nodes: &[NodeStatus]) -> Shape {
        let (all, free) = (Sizes::of(nodes), Sizes::free_of(nodes));
        let asked = |count| self.room(0, count, None).1;
        let fits = |sizes: &Sizes, count: u32| sizes.count_holding(&asked(count)) >= count;
        let counts = self.least_nodes..=self.most_nodes.min(nodes.len() as u32);
        let count = (counts.clone().rev().find(|count| self.wants_most && fits(&free, *count)))
            .or_else(|| counts.clone().find(|count| fits(&all, *count)))
            // It then waits for more nodes of a size that there is.
            .or_else(|| {
                let mut more = self.least_nodes..=self.most_nodes.min(MAX_GANG_TASKS);
                more.find(|count| all.count_holding(&asked(*count)) > 0)
            })
            .unwrap_or(self.least_nodes);
        self.shape(count, Some(&all.least_holding(&asked(count))))
    }

    /// With no knowledge of the nodes, and the same on each, so that flags can change it.
    pub(crate) fn on_like_nodes(&self, options: &Options, warnings: &mut Vec<Remark>) -> Shape {
        let (nodes, memory) = (self.least_nodes, options.last_of(&MEMORY_OPTIONS));
        let (first, asked) = self.room(0, nodes, None);
        let is_unspread = nodes == 1 && self.tasks > Some(1) && self.tasks_per_node.is_none();
        for (given, applies, message) in [
            (
                options.get("ntasks"),
                is_unspread && self.most_nodes > 1,
                "with no --nodes, they all go on one node".to_owned(),
            ),
            (
                options.get("gpus"),
                self.gpus.in_all.is_some_and(|all| all % nodes > 0),
                format!("all nodes get alike, so each gets {}", first.gpus),
            ),
            (
                memory,
                self.scales_with_node(),
                "counts what the script asks for, and not the whole node".to_owned(),
            ),
            (
                memory,
                self.wants_all_memory(),
                "0 names no memory, so a queue's default applies if it has one".to_owned(),
            ),
        ] {
            if applies && let Some(given) = given {
                warnings.push(given.remark(&message));
            }
        }
        Shape(vec![(Rooms { nodes, ..first }, asked)])
    }

    fn shape(&self, nodes: u32, smallest: Option<&Resources>) -> Shape {
        let mut shape: Vec<(Rooms, Resources)> = Vec::new();
        for place in 0..nodes {
            let (room, asked) = self.room(place, nodes, smallest);
            match shape.last_mut() {
                Some((last, _)) if Rooms { nodes: 1, ..*last } == room => last.nodes += 1,
                _ => shape.push((room, asked)),
            }
        }
        Shape(shape)
    }

    /// `smallest` is what the least of the nodes that could serve it has.
    fn room(&self, place: u32, nodes: u32, smallest: Option<&Resources>) -> (Rooms, Resources) {
        let tasks = self.tasks.map(|tasks| share(tasks, place, nodes)).or(self.tasks_per_node);
        let gpus = self.gpus.on_node(place, nodes, tasks.unwrap_or(1)).unwrap_or(0);
        let by_gpu =
            |each: Option<u32>| each.map(|it| it.saturating_mul(gpus)).filter(|it| *it > 0);
        let tasks = tasks.or(by_gpu(self.tasks_per_gpu)).unwrap_or(1);
        let by_task = self.cpus_per_task.saturating_mul(if self.overcommits { 1 } else { tasks });
        let cpus = by_gpu(self.cpus_per_gpu).unwrap_or(by_task).max(self.least_cpus);

        let of_node = |name| smallest.and_then(|node| node.get(name)).unwrap_or(0);
        let held = |name, asked: u32| match self.is_exclusive {
            true => (of_node(name) / WHOLE).max(asked.into()),
            false => asked.into(),
        };
        let bytes = match self.memory {
            _ if self.wants_all_memory() => of_node(MEMORY),
            None => 0,
            Some(MemoryPer::Node(bytes)) => bytes,
            Some(MemoryPer::Cpu(bytes)) => bytes.saturating_mul(held(CPU, cpus)),
            Some(MemoryPer::Gpu(bytes)) => bytes.saturating_mul(held(GPU, gpus)),
        };
        let others = self.gpus.others.iter().map(|(name, amount)| (&**name, u64::from(*amount)));
        let amounts =
            [(CPU, u64::from(cpus) * WHOLE), (GPU, u64::from(gpus) * WHOLE), (MEMORY, bytes)];
        let asked = amounts.into_iter().chain(others).filter(|(_, amount)| *amount > 0).collect();
        (Rooms { nodes: 1, tasks, cpus, gpus }, asked)
    }
}

/// Of two ways to ask for memory, the one from the stronger origin counts.
fn read_memory(options: &Options) -> Result<Option<MemoryPer>, Remark> {
    let Some(last) = options.last_of(&MEMORY_OPTIONS) else { return Ok(None) };
    let mut others = MEMORY_OPTIONS.iter().filter_map(|name| options.get(name));
    if let Some(other) =
        others.find(|it| it.name != last.name && !last.origin.overrides(&it.origin))
    {
        return Err(last.remark(&format!("cannot go with --{}", other.name)));
    }
    let bytes = last.read(memory)?;
    Ok(Some(match last.name {
        "mem" => MemoryPer::Node(bytes),
        "mem-per-cpu" => MemoryPer::Cpu(bytes),
        _ => MemoryPer::Gpu(bytes),
    }))
}

impl Shape {
    pub(crate) fn nodes(&self) -> u32 {
        self.0.iter().map(|(rooms, _)| rooms.nodes).sum()
    }

    pub(crate) fn rooms(&self) -> Vec<Rooms> {
        self.0.iter().map(|(rooms, _)| *rooms).collect()
    }

    pub(crate) fn apply(&self, job: &mut JobSpec) {
        if self.nodes() > 1 {
            (job.gang, job.first_only, job.max_per_node) = (true, true, Some(1));
        }
        if let [(rooms, asked)] = &self.0[..] {
            job.tasks = rooms.nodes;
            // One CPU is what a job has anyway.
            let is_usual = |(name, amount): &(&str, u64)| (*name, *amount) == (CPU, WHOLE);
            job.resources = asked.iter().filter(|entry| !is_usual(entry)).collect();
            return;
        }
        let group = |((rooms, asked), number): (&(Rooms, Resources), u32)| GroupSpec {
            name: format!("nodes-{number}"),
            tasks: rooms.nodes,
            resources: asked.clone(),
            command: Vec::new(),
        };
        job.groups = self.0.iter().zip(1..).map(group).collect();
    }
}
