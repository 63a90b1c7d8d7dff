//! Which CPUs share a core or their memory, and so which of them to give to a task.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::Cpus;

const SYSTEM: &str = "/sys/devices/system/cpu";

/// The CPUs that tasks may have.
#[derive(Clone)]
pub(crate) struct Topology(BTreeMap<usize, Position>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    /// Its NUMA node.
    memory: usize,
    /// The lowest CPU of its core.
    core: usize,
}

impl Topology {
    /// Where the kernel does not say, each CPU is a core and all share their memory.
    pub(crate) fn of(cpus: &Cpus) -> Self {
        let position = |cpu| {
            let folder = Path::new(SYSTEM).join(format!("cpu{cpu}"));
            Position {
                memory: memory_of(&folder).unwrap_or(0),
                core: core_of(&folder).unwrap_or(cpu),
            }
        };
        Self(cpus.iter().map(|cpu| (cpu, position(cpu))).collect())
    }

    /// Leaves out the first cores' CPUs, where the system's own work tends to run.
    pub(crate) fn without_first(self, count: usize) -> Self {
        let mut cpus = Vec::from_iter(self.0);
        cpus.sort_by_key(|(cpu, position)| (position.core, *cpu));
        Self(cpus.into_iter().skip(count).collect())
    }

    pub(crate) fn all(&self) -> Cpus {
        self.0.keys().copied().collect()
    }

    /// `count` of the `free` CPUs, or all of them. Each of a task's GPUs gets an even part from
    /// those `near` it, as far as they last.
    pub(crate) fn choose(&self, free: &Cpus, count: usize, near: &[&Cpus]) -> Cpus {
        let mut chosen = Cpus::default();
        for (index, nearby) in near.iter().enumerate() {
            let due = (count * (index + 1)).div_ceil(near.len());
            let part = self.closest(&(&(free & nearby) - &chosen), due - chosen.len());
            chosen = &chosen | &part;
        }
        &chosen | &self.closest(&(free - &chosen), count - chosen.len())
    }

    /// From as few NUMA nodes as will do, and from the tightest, which keeps large ones whole.
    fn closest(&self, free: &Cpus, count: usize) -> Cpus {
        let mut groups = self.group(free, |position| position.memory);
        let mut chosen = Cpus::default();
        while let Some(group) = take_best(&mut groups, count - chosen.len()) {
            chosen = &chosen | &self.by_cores(&group, count - chosen.len());
        }
        chosen
    }

    /// Whole cores, and for an odd CPU a core that is shared already.
    fn by_cores(&self, free: &Cpus, count: usize) -> Cpus {
        let mut cores = self.group(free, |position| position.core);
        let mut chosen = Vec::new();
        while let Some(core) = take_best(&mut cores, count - chosen.len()) {
            chosen.extend(core.iter().take(count - chosen.len()));
        }
        chosen.into_iter().collect()
    }

    fn group(&self, cpus: &Cpus, key: fn(&Position) -> usize) -> Vec<Cpus> {
        let mut groups = BTreeMap::<usize, Vec<usize>>::new();
        for (cpu, position) in cpus.iter().filter_map(|cpu| self.0.get_key_value(&cpu)) {
            groups.entry(key(position)).or_default().push(*cpu);
        }
        groups.into_values().map(Cpus::from_iter).collect()
    }
}

/// The smallest group that has `wanted` CPUs, or else the largest. Of equals, the first.
fn take_best(groups: &mut Vec<Cpus>, wanted: usize) -> Option<Cpus> {
    if wanted == 0 {
        return None;
    }
    let misfit = |group: &Cpus| (group.len() < wanted, group.len().abs_diff(wanted));
    let best = (0..groups.len()).min_by_key(|index| misfit(&groups[*index]))?;
    Some(groups.remove(best))
}

fn memory_of(cpu: &Path) -> Option<usize> {
    let node = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok();
    fs::read_dir(cpu).ok()?.flatten().find_map(node)
}

fn core_of(cpu: &Path) -> Option<usize> {
    let siblings = fs::read_to_string(cpu.join("topology/thread_siblings_list")).ok()?;
    siblings.trim().split([',', '-']).next()?.parse().ok()
}

#[cfg(test)]
impl Topology {
    /// Two sockets of four cores. As Linux numbers them, CPUs 8 to 15 are the cores' second threads.
    pub(crate) fn of_two_sockets() -> Self {
        Self((0..16).map(|cpu| (cpu, Position { memory: cpu % 8 / 4, core: cpu % 8 })).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(taken: &[usize], count: usize, near_sockets: &[usize]) -> String {
        let machine = Topology::of_two_sockets();
        let sockets = machine.group(&machine.all(), |position| position.memory);
        let near = Vec::from_iter(near_sockets.iter().map(|socket| &sockets[*socket]));
        let free = &machine.all() - &taken.iter().copied().collect();
        machine.choose(&free, count, &near).to_string()
    }

    #[test]
    fn takes_whole_cores_and_fills_shared_ones() {
        assert_eq!(choose(&[], 4, &[]), "0,1,8,9");
        assert_eq!(choose(&[0], 1, &[]), "8");
        assert_eq!(choose(&[0], 3, &[]), "1,8,9");
    }

    #[test]
    fn stays_within_one_socket_if_any_has_room() {
        assert_eq!(choose(&[0, 1, 2, 8, 9, 10], 4, &[]), "4,5,12,13");
        assert_eq!(choose(&[4, 5, 6, 12, 13, 14], 2, &[]), "7,15");
        assert_eq!(choose(&[0, 8], 10, &[]), "1,4,5,6,7,9,12,13,14,15");
    }

    #[test]
    fn goes_near_each_gpu_and_further_only_if_it_must() {
        assert_eq!(choose(&[], 2, &[1]), "4,12");
        assert_eq!(choose(&[], 4, &[0, 1]), "0,4,8,12");
        assert_eq!(choose(&[4, 5, 6, 12, 13, 14], 4, &[1]), "0,7,8,15");
        assert_eq!(choose(&[], 1, &[1, 0]), "4");
    }

    #[test]
    fn keeps_back_whole_cores_first() {
        let machine = Topology::of_two_sockets().without_first(3);
        assert_eq!((&Topology::of_two_sockets().all() - &machine.all()).to_string(), "0,1,8");
    }
}
