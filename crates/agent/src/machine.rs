//! What the agent finds out about its machine when it starts.

mod host;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use allot_model::protocol::CONTAINERS_LABEL;
use allot_model::{CPU, Capabilities, Capability, NodeSpec, WHOLE};
use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

pub(crate) use self::host::Host;
use crate::Options;
use crate::cpus::Topology;
use crate::folder::Folder;
use crate::folder::siblings::{self, Sibling};
use crate::host_name::host_name;
use crate::task::{Settings, Users};

const SLOTS_PER_CPU: u64 = 4;
const MAX_SLOTS: u32 = 16_384;
const MEASURE_EVERY: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(3600);
const MIN_LOG_BYTES: u64 = 1 << 20;
const MAX_LOG_BYTES: u64 = 4 << 30;

pub(crate) struct Machine {
    /// Without what is found of GPUs, since that changes.
    pub(crate) spec: NodeSpec,
    pub(crate) capabilities: Capabilities,
    pub(crate) host: String,
    pub(crate) slots: u32,
    pub(crate) folder: Folder,
    pub(crate) settings: Arc<Settings>,
    pub(crate) pinning: Option<Topology>,
    pub(crate) is_fenced: bool,
    /// The limits that tasks run without.
    pub(crate) unenforced: Vec<String>,
    pub(crate) notes: Vec<String>,
    /// Other nodes of this machine that had tasks and no agent when this one started.
    pub(crate) abandoned: Vec<Sibling>,
}

impl Machine {
    pub(crate) fn survey(options: &Options) -> Result<Self> {
        let host_name = host_name();
        let mut abandoned = siblings::abandoned(&options.directory);
        let name = options.node.name.clone().unwrap_or_else(|| own_name(&host_name, &abandoned));
        abandoned.retain(|sibling| sibling.name != name);
        let host = Host::survey(options)?;
        let spec = describe(options, &name, &host)?;
        let slots = spec.slots.unwrap_or(1);
        allow_open_files(slots);
        allow_locked_memory();

        let folder = Folder::open(&options.directory.join(&*spec.name))?;
        if let Err(error) = folder.note_origin(options.node.name.is_none()) {
            warn!(%error, "cannot note the node's origin, which a renamed host would need");
        }
        if let Some(shortfall) = &host.shortfall {
            let (limits, cause) = (shortfall.limits.join(", "), format!("{:#}", shortfall.cause));
            warn!(limits, cause, "limits are not enforced; `allot doctor` says how to mend that");
        }
        let (notes, unenforced) = (host.notes(), host.unenforced());
        let settings = Settings {
            node: spec.name.clone(),
            users: Users::new(&options.tasks)?,
            scratch: host.scratch,
            cgroups: host.cgroups,
            cpus: host.cpus,
            memory_ceiling: host.memory_ceiling,
            program: std::env::current_exe()
                .map_or("allot".into(), |path| path.display().to_string()),
            max_processes: options.tasks.max_processes,
            gpus: Vec::new(),
            logs: folder.logs(),
            max_log_bytes: options.logs.cap().max(MIN_LOG_BYTES),
            ephemeral: options.ephemeral,
        };
        Ok(Self {
            spec,
            capabilities: match options.containers {
                Some(_) => Capabilities::OF_AGENT.with(Capability::Containers),
                None => Capabilities::OF_AGENT,
            },
            host: options.node.host.clone().unwrap_or(host_name),
            slots,
            folder,
            settings: Arc::new(settings),
            pinning: host.pinning,
            is_fenced: options.tasks.fence_gpus,
            unenforced,
            notes,
            abandoned,
        })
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

/// Also checks the flags that need nothing of the machine but its files.
pub(crate) fn describe(options: &Options, name: &str, host: &Host) -> Result<NodeSpec> {
    let node = &options.node;
    let mut labels = allot_model::Labels::new();
    if options.containers.is_some() {
        labels.insert(CONTAINERS_LABEL.into(), "true".into());
    }
    labels.extend(node.labels.clone());

    let by_cpus = host.resources.get(CPU).unwrap_or(0).div_ceil(WHOLE) * SLOTS_PER_CPU;
    let slots = options.slots.count.unwrap_or(by_cpus.clamp(1, MAX_SLOTS.into()) as u32);
    let spec = NodeSpec {
        partition: node.partition.as_str().into(),
        resources: host.resources.clone(),
        labels,
        taints: node.taints.clone(),
        slots: Some(slots),
        ..NodeSpec::bare(name.into())
    };
    spec.validate().context("the node cannot be announced")?;
    ensure!(!spec.name.starts_with('.'), "a node's name cannot begin with a dot");
    check(options, slots)?;
    Ok(spec)
}

fn check(options: &Options, slots: u32) -> Result<()> {
    ensure!(slots <= MAX_SLOTS, "--slots: a node has at most {MAX_SLOTS}");
    ensure!(!options.slots.timeout.is_zero(), "--slot-timeout: must be above zero");
    if let Some(health) = &options.health {
        ensure!(!health.interval.is_zero(), "--health-interval: must be above zero");
        ensure!(!health.timeout.is_zero(), "--health-timeout: must be above zero");
    }
    ensure!(
        MEASURE_EVERY.contains(&options.tasks.measure_every),
        "--measure-every: must be from 100ms to 1h"
    );
    let log_sizes = MIN_LOG_BYTES..=MAX_LOG_BYTES;
    ensure!(log_sizes.contains(&options.logs.max_bytes), "--log-size: must be from 1Mi to 4Gi");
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

/// RDMA locks the memory that it sends from, and tasks inherit the limit on that. Only root can
/// raise the hard one. Returns the limit that is left, in bytes.
pub(crate) fn allow_locked_memory() -> Option<u64> {
    let raise_to = |limit| setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit });
    let _ = raise_to(None).or_else(|_| raise_to(getrlimit(Resource::Memlock).maximum));
    getrlimit(Resource::Memlock).current
}
