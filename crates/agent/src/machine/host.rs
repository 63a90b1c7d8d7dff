//! How much of the machine goes to tasks, and what holds them to their parts of it.

use std::path::PathBuf;

use allot_model::{CPU, MEMORY, Resources, WHOLE, format_amount};
use anyhow::{Context, Result, bail, ensure};
use procfs::{Current, Meminfo};

use crate::cgroup::{self, Layout, Shortfall};
use crate::cpus::{Cpus, Topology};
use crate::{Cgroups, Options, gpu, scratch};

pub(crate) struct Host {
    /// What the node offers, besides the GPUs that are found.
    pub(crate) resources: Resources,
    /// What the machine really has, in thousandths.
    pub(crate) cpus: u64,
    /// For a task that names no memory, on a node that keeps some back.
    pub(crate) memory_ceiling: Option<u64>,
    pub(crate) scratch: PathBuf,
    pub(crate) cgroups: Layout,
    pub(crate) shortfall: Option<Shortfall>,
    pub(crate) pinning: Option<Topology>,
    /// Why tasks are pinned only by an affinity, which they can change.
    pub(crate) no_cpuset: Option<anyhow::Error>,
}

impl Host {
    /// May move this process to a cgroup of its own.
    pub(crate) fn survey(Options { node, tasks, .. }: &Options) -> Result<Self> {
        let scratch = tasks.scratch.clone().unwrap_or_else(scratch::default_folder);
        ensure!(scratch.is_dir(), "--scratch: {} is not a folder", scratch.display());

        // Before any move, so that the limits under which the agent was started still count.
        let cpus = std::thread::available_parallelism().context("cannot count the CPUs")?.get();
        let (cpus, own_cpus) = (cpus as u64 * WHOLE, Cpus::own()?);
        let memory = Meminfo::current().context("cannot read /proc/meminfo")?.mem_total;
        let own_limit = cgroup::own_memory_limit();
        let (mut cgroups, shortfall) = Layout::discover(&tasks.cgroups)?;
        let memory = own_limit.into_iter().chain(cgroups.memory_limit()).fold(memory, u64::min);
        let detected = [(CPU, cpus), (MEMORY, memory >> 20 << 20)].into_iter().collect();
        let resources = offer(detected, &node.keep_back, &node.resources)?;

        let (mut pinning, mut no_cpuset) = (None, None);
        if tasks.pin_cpus {
            let kept = node.keep_back.get(CPU).unwrap_or(0);
            ensure!(kept.is_multiple_of(WHOLE), "--keep-back: with --pin-cpus, keep whole CPUs");
            let topology = Topology::of(&own_cpus).without_first((kept / WHOLE) as usize);
            let (count, offered) = (topology.all().len() as u64, resources.get(CPU).unwrap_or(0));
            let shown = format_amount(CPU, offered);
            ensure!(
                offered <= count * WHOLE,
                "--pin-cpus: the node offers {shown} CPUs of {count}"
            );
            pinning = Some(topology);
            if !matches!(tasks.cgroups, Cgroups::Off) {
                no_cpuset = cgroups.add_cpuset().err();
            }
        }
        if tasks.fence_gpus {
            let fenced = cgroups
                .add_devices()
                .and_then(|()| cgroup::rehearse(&cgroups, Some(gpu::file_of(0))));
            fenced.context("--fence-gpus needs root and cgroups")?;
        }
        let memory_ceiling = node.keep_back.get(MEMORY).and(resources.get(MEMORY));
        let scratch = std::path::absolute(scratch)?;
        Ok(Self {
            resources,
            cpus,
            memory_ceiling,
            scratch,
            cgroups,
            shortfall,
            pinning,
            no_cpuset,
        })
    }

    pub(crate) fn unenforced(&self) -> Vec<String> {
        let limits = self.shortfall.iter().flat_map(|shortfall| &shortfall.limits);
        limits.map(|limit| (*limit).to_owned()).collect()
    }

    /// What users of the node should know, though it works.
    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if scratch::is_in_memory(&self.scratch) {
            notes.push(format!("scratch in {} counts as memory", self.scratch.display()));
        }
        if self.no_cpuset.is_some() {
            notes.push("tasks can leave the CPUs that they are pinned to".into());
        }
        notes
    }
}

/// What is `detected`, less what is `kept`, with what is `declared` laid over it.
fn offer(mut detected: Resources, kept: &Resources, declared: &Resources) -> Result<Resources> {
    for (resource, amount) in kept.iter() {
        let Some(all) = detected.get(resource) else {
            bail!("--keep-back: only cpu and memory can be kept back, not {resource}");
        };
        let shown = format_amount(resource, all);
        ensure!(amount < all, "--keep-back: that leaves no {resource}, of the machine's {shown}");
        let is_declared = declared.get(resource).is_some();
        ensure!(!is_declared, "--keep-back: --resources already says how much {resource} to offer");
        detected.set(resource, all - amount);
    }
    Ok(detected.iter().chain(declared.iter()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offered(kept: &str, declared: &str) -> Result<Resources, String> {
        let [detected, kept, declared] =
            ["cpu=8,memory=16Gi", kept, declared].map(|text| text.parse().unwrap());
        offer(detected, &kept, &declared).map_err(|error| error.to_string())
    }

    #[test]
    fn what_is_kept_back_is_not_offered() {
        let expected = "cpu=6.5,memory=14Gi,gpu=1".parse().unwrap();
        assert_eq!(offered("cpu=1.5,memory=2Gi", "gpu=1"), Ok(expected));
    }

    #[test]
    fn refuses_to_keep_back_what_it_cannot() {
        for (kept, declared, cause) in [
            ("gpu=1", "gpu=2", "only cpu and memory"),
            ("memory=16Gi", "gpu=2", "leaves no memory, of the machine's 16Gi"),
            ("cpu=1", "cpu=4", "--resources already says how much cpu"),
        ] {
            assert!(offered(kept, declared).unwrap_err().contains(cause), "{kept}");
        }
    }
}
