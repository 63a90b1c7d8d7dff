//! Sets of a machine's CPUs.

mod topology;

use std::collections::BTreeSet;
use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

pub(crate) use self::topology::Topology;

/// Logical CPUs, by the kernel's numbers.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cpus(BTreeSet<usize>);

impl Cpus {
    /// Those on which this process may run.
    pub(crate) fn own() -> std::io::Result<Self> {
        let mask = sched_getaffinity(None)?;
        Ok((0..CpuSet::MAX_CPU).filter(|cpu| mask.is_set(*cpu)).collect())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().copied()
    }

    pub(crate) fn mask(&self) -> CpuSet {
        let mut mask = CpuSet::new();
        self.0.range(..CpuSet::MAX_CPU).for_each(|cpu| mask.set(*cpu));
        mask
    }
}

impl FromIterator<usize> for Cpus {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl BitAnd for &Cpus {
    type Output = Cpus;

    fn bitand(self, other: Self) -> Cpus {
        Cpus(&self.0 & &other.0)
    }
}

impl BitOr for &Cpus {
    type Output = Cpus;

    fn bitor(self, other: Self) -> Cpus {
        Cpus(&self.0 | &other.0)
    }
}

impl Sub for &Cpus {
    type Output = Cpus;

    fn sub(self, other: Self) -> Cpus {
        Cpus(&self.0 - &other.0)
    }
}

/// As the kernel reads a list.
impl fmt::Display for Cpus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&Vec::from_iter(self.iter().map(|cpu| cpu.to_string())).join(","))
    }
}
