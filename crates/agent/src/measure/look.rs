//! One look at all that runs. It happens beside the node, which never waits for it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use allot_model::AttemptId;
use allot_model::protocol::GpuMeasure;

use super::attribution::{Attribution, GpuUse};
use super::census::Census;
use super::site::{Members, Site};
use crate::deadline::{self, Moment};
use crate::gpu::{Probe, Question};

/// What lasts from one look to the next.
pub(super) struct Instruments {
    probe: Probe,
    census: Census,
    last_look: Option<Moment>,
}

pub(super) struct Subjects {
    pub(super) sites: Vec<(AttemptId, Arc<Site>)>,
    /// The UUID of each GPU that the node offers, by the server's number for it.
    pub(super) gpus: BTreeMap<u16, String>,
}

pub(super) struct Look {
    pub(super) at: Moment,
    pub(super) sightings: HashMap<AttemptId, Sighting>,
    pub(super) gpus: Vec<GpuMeasure>,
}

pub(super) struct Sighting {
    /// Since the attempt began.
    pub(super) cpu_time: Duration,
    pub(super) memory: u64,
    pub(super) gpus: GpuUse,
}

impl Instruments {
    pub(super) fn new(probe: Probe) -> Self {
        Self { probe, census: Census::default(), last_look: None }
    }

    /// The GPUs' driver is waited for no longer than `patience`.
    pub(super) async fn look(
        mut self,
        subjects: Subjects,
        patience: Duration,
    ) -> Option<(Self, Look)> {
        let asked = deadline::now();
        let span = self.last_look.replace(asked).map(|last| asked.saturating_sub(last));
        let question = Question { devices: subjects.devices(), span: span.unwrap_or_default() };
        let are_in_use = subjects.sites.iter().any(|(_, site)| site.devices.is_any());
        let readings = self.probe.read(question, are_in_use, patience).await;
        let counting = move || {
            let attribution = Attribution::new(&subjects, &readings, asked, span);
            if subjects.sites.iter().any(|(_, site)| needs_census(site).is_some()) {
                self.census.refresh();
            }
            let sightings = subjects.sites.iter().filter_map(|(attempt, site)| {
                let (cpu_time, memory) = self.count(site)?;
                let gpus = attribution.use_by(*attempt, site);
                Some((*attempt, Sighting { cpu_time, memory, gpus }))
            });
            let (at, sightings) = (deadline::now(), sightings.collect());
            (self, Look { at, sightings, gpus: attribution.whole_devices() })
        };
        tokio::task::spawn_blocking(counting).await.ok()
    }

    /// Its CPU time and its memory, each from its cgroup if that has it.
    fn count(&mut self, site: &Site) -> Option<(Duration, u64)> {
        let Site { counters, inherited_cpu_time, .. } = site;
        let counted = needs_census(site).and_then(|(keeper, earlier_cpu_time)| {
            let (cpu_time, memory) = self.census.under(keeper, !counters.counts_memory())?;
            Some((cpu_time.saturating_sub(earlier_cpu_time), memory))
        });
        let cpu_time = match counters.counts_cpu() {
            true => counters.cpu_time()?.saturating_sub(*inherited_cpu_time),
            false => counted?.0,
        };
        let memory = if counters.counts_memory() { counters.working_memory()? } else { counted?.1 };
        Some((cpu_time, memory))
    }
}

impl Subjects {
    /// By UUID, each with whether a task holds a share of it.
    fn devices(&self) -> BTreeMap<String, bool> {
        let mut devices = BTreeMap::from_iter(self.gpus.values().map(|uuid| (uuid.clone(), false)));
        for (_, site) in &self.sites {
            for uuid in self.devices_of(site).flatten() {
                *devices.entry(uuid.clone()).or_default() |= site.devices.is_share;
            }
        }
        devices
    }

    /// The UUID of each of its GPUs and instances, unless that is withdrawn or taken on trust.
    pub(super) fn devices_of<'a>(
        &'a self,
        site: &'a Site,
    ) -> impl Iterator<Item = Option<&'a String>> {
        let whole = site.devices.gpus.iter().map(|number| self.gpus.get(number));
        whole.chain(site.devices.instances.iter().map(Some))
    }
}

/// Its keeper and what that had reaped before, if its cgroups do not count everything.
fn needs_census(Site { members, counters, .. }: &Site) -> Option<(u32, Duration)> {
    let Members::Under { keeper, earlier_cpu_time } = members else { return None };
    let is_counted = counters.counts_cpu() && counters.counts_memory();
    (!is_counted).then_some((*keeper, *earlier_cpu_time))
}
