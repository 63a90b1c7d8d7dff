//! What the agent finds out about its machine when it starts.

use std::sync::Arc;

use allot_model::protocol::CONTAINERS_LABEL;
use allot_model::{CPU, Capabilities, Capability, GPU, MEMORY, NodeSpec, WHOLE};
use anyhow::{Context, Result, ensure};
use procfs::{Current, Meminfo};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

use crate::cgroup::Layout;
use crate::folder::Folder;
use crate::folder::siblings::{self, Sibling};
use crate::gpu::Gpus;
use crate::task::{Settings, Users};
use crate::{Options, cgroup};

const SLOTS_PER_CPU: u64 = 4;
pub(crate) const MAX_SLOTS: u32 = 16_384;
const MIN_LOG_BYTES: u64 = 1 << 20;
const MAX_LOG_BYTES: u64 = 4 << 30;

pub(crate) struct Machine {
    pub(crate) spec: NodeSpec,
    pub(crate) capabilities: Capabilities,
    pub(crate) host: String,
    pub(crate) slots: u32,
    pub(crate) folder: Folder,
    pub(crate) settings: Arc<Settings>,
    /// Other nodes of this machine that had tasks and no agent when this one started.
    pub(crate) abandoned: Vec<Sibling>,
}

impl Machine {
    pub(crate) fn survey(options: &Options) -> Result<Self> {
        let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let gpus = Gpus::detect();
        let cpus = std::thread::available_parallelism().context("cannot count the CPUs")?.get();
        let cpus = cpus as u64 * WHOLE;
        let mut abandoned = siblings::abandoned(&options.directory);
        let name = options.node.name.clone().unwrap_or_else(|| own_name(&host_name, &abandoned));
        abandoned.retain(|sibling| sibling.name != name);
        let spec = describe(options, &name, cpus, &gpus)?;
        let slots = spec.slots.unwrap_or(1);
        check(options, slots)?;
        allow_open_files(slots);

        let folder = Folder::open(&options.directory.join(&*spec.name))?;
        if let Err(error) = folder.note_origin(options.node.name.is_none()) {
            warn!(%error, "cannot note the node's origin, which a renamed host would need");
        }
        let settings = Settings {
            node: spec.name.clone(),
            users: Users::new(&options.tasks)?,
            scratch: std::path::absolute(&options.tasks.scratch)?,
            cgroups: Layout::discover(&options.tasks.cgroups)?,
            cpus,
            max_processes: options.tasks.max_processes,
            gpus: gpus.devices,
            logs: folder.logs(),
            max_log_bytes: options.logs.cap().max(MIN_LOG_BYTES),
            ephemeral: options.ephemeral,
        };
        let host = options.node.host.clone().unwrap_or(host_name);
        let capabilities = match options.containers {
            Some(_) => Capabilities::OF_AGENT.with(Capability::Containers),
            None => Capabilities::OF_AGENT,
        };
        let settings = Arc::new(settings);
        Ok(Self { spec, capabilities, host, slots, folder, settings, abandoned })
    }
}

/// A host that was renamed under running tasks keeps its old name, since they are that node's.
fn own_name(host_name: &str, abandoned: &[Sibling]) -> String {
    let is_unchanged = abandoned.iter().any(|sibling| sibling.name == host_name);
    match abandoned.iter().find(|sibling| sibling.was_this_host(host_name)) {
        Some(Sibling { name, .. }) if !is_unchanged => {
            warn!(
                host_name,
                node = name,
                "the node keeps its earlier name for its tasks' sake; \
                 to rename it, drain it and restart this agent"
            );
            name.clone()
        }
        _ => host_name.to_owned(),
    }
}

fn describe(options: &Options, name: &str, cpus: u64, gpus: &Gpus) -> Result<NodeSpec> {
    let node = &options.node;
    let memory = Meminfo::current().context("cannot read /proc/meminfo")?.mem_total;
    let memory = memory.min(cgroup::own_memory_limit().unwrap_or(u64::MAX)) >> 20 << 20;
    let detected = [(CPU, cpus), (MEMORY, memory), (GPU, gpus.devices.len() as u64 * WHOLE)];
    let detected = detected.into_iter().filter(|(_, amount)| *amount > 0);
    let resources: allot_model::Resources = detected.chain(node.resources.iter()).collect();

    let mut labels = allot_model::Labels::new();
    labels.extend(gpus.model.clone().map(|model| ("gpu-model".into(), model)));
    labels.extend(options.containers.as_ref().map(|_| (CONTAINERS_LABEL.into(), "true".into())));
    labels.extend(node.labels.clone());

    let by_cpus = resources.get(CPU).unwrap_or(0).div_ceil(WHOLE) * SLOTS_PER_CPU;
    let spec = NodeSpec {
        name: name.into(),
        partition: node.partition.as_str().into(),
        resources,
        labels,
        taints: node.taints.clone(),
        slots: options.slots.count.or(Some(by_cpus.clamp(1, MAX_SLOTS.into()) as u32)),
    };
    spec.validate().context("the node cannot be announced")?;
    ensure!(!spec.name.starts_with('.'), "a node's name cannot begin with a dot");
    Ok(spec)
}

fn check(options: &Options, slots: u32) -> Result<()> {
    ensure!(slots <= MAX_SLOTS, "--slots: a node has at most {MAX_SLOTS}");
    ensure!(!options.slots.timeout.is_zero(), "--slot-timeout: must be above zero");
    let log_sizes = MIN_LOG_BYTES..=MAX_LOG_BYTES;
    ensure!(log_sizes.contains(&options.logs.max_bytes), "--log-size: must be from 1Mi to 4Gi");
    let scratch = &options.tasks.scratch;
    ensure!(scratch.is_dir(), "--scratch: {} is not a folder", scratch.display());
    for mount in options.containers.iter().flat_map(|containers| &containers.mounts) {
        let source = &mount.source;
        ensure!(std::path::Path::new(source).exists(), "--mount: {source} does not exist");
    }
    Ok(())
}

/// Each busy slot takes three descriptors. Tasks inherit the limit, so it rises only as needed.
fn allow_open_files(slots: u32) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let needed = (u64::from(slots) * 3 + 512).min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < needed) {
        // Cannot fail below the hard limit.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(needed), maximum });
    }
}
