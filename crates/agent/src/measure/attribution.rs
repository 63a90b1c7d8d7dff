//! Puts what GPUs did down to attempts.
//!
//! All that happens on a whole GPU is its holder's. Only a shared one needs the driver's word on
//! processes, which is less sure. Tasks are ended for being idle, so any doubt means not idle.

use std::collections::HashMap;
use std::time::Duration;

use allot_model::AttemptId;
use allot_model::protocol::GpuMeasure;
use procfs::process::Process;

use super::census::lineage;
use super::look::Subjects;
use super::site::{Members, Site};
use crate::deadline::Moment;
use crate::gpu::{ProcessUse, Reading, Readings};

/// By this much, a device may be busier than its processes add up to, and be put down to them.
const UNEXPLAINED: f64 = 0.1;

/// What an attempt's GPUs did for it since the last look. What was not seen is absent.
#[derive(Default)]
pub(super) struct GpuUse {
    /// How many of them computed, on average over how long.
    pub(super) busy: Option<(f64, Duration)>,
    /// In bytes, now.
    pub(super) memory: Option<u64>,
    /// Present if they were seen to do nothing, for all the time since the last look.
    pub(super) idle_for: Option<Duration>,
    /// A bit for each of them that may have computed.
    pub(super) working: u64,
}

pub(super) struct Attribution<'a> {
    subjects: &'a Subjects,
    readings: &'a Readings,
    now: Moment,
    /// Since the last look, if this agent has had one.
    span: Option<Duration>,
    /// For each process on a shared device that is of a task which holds that device.
    owners: HashMap<(&'a String, u32), AttemptId>,
}

impl<'a> Attribution<'a> {
    pub(super) fn new(
        subjects: &'a Subjects,
        readings: &'a Readings,
        now: Moment,
        span: Option<Duration>,
    ) -> Self {
        let mut owners = HashMap::new();
        for (uuid, reading) in readings {
            let holds = |site: &Site| subjects.devices_of(site).any(|held| held == Some(uuid));
            let holders = Vec::from_iter(subjects.sites.iter().filter(|(_, site)| holds(site)));
            for id in reading.processes.iter().flat_map(|processes| processes.keys()) {
                let is_member = membership(*id);
                let owner = holders.iter().find(|(_, site)| is_member(&site.members));
                owners.extend(owner.map(|(attempt, _)| ((uuid, *id), *attempt)));
            }
        }
        Self { subjects, readings, now, span, owners }
    }

    pub(super) fn whole_devices(&self) -> Vec<GpuMeasure> {
        let measure = |(gpu, uuid): (&u16, &String)| {
            let reading = self.readings.get(uuid)?;
            let busy = reading.busy(self.span.unwrap_or_default());
            let busy_percent = busy.map(|(part, _)| (part * 100.0).round() as u8);
            let (memory, total_memory) = (reading.memory, reading.total_memory);
            Some(GpuMeasure { gpu: *gpu, busy_percent, memory, total_memory })
        };
        self.subjects.gpus.iter().filter_map(measure).collect()
    }

    /// A figure is given only if each of its devices has one.
    pub(super) fn use_by(&self, attempt: AttemptId, site: &Site) -> GpuUse {
        let span = self.span.map(|span| span.min(self.now.saturating_sub(site.began)));
        let of_device = |uuid: Option<&String>| {
            let (uuid, reading) = self.readings.get_key_value(uuid?)?;
            let whole = GpuUse {
                busy: span.and_then(|span| reading.busy(span)),
                memory: reading.memory,
                idle_for: span.filter(|_| reading.is_quiet),
                working: 0,
            };
            Some(match site.devices.is_share {
                true => self.share_of(attempt, (uuid, reading), whole),
                false => whole,
            })
        };
        let uses = self.subjects.devices_of(site).zip(0..).map(|(uuid, place)| {
            let own = of_device(uuid).unwrap_or_default();
            GpuUse { working: u64::from(own.idle_for.is_none()).rotate_left(place), ..own }
        });
        uses.reduce(GpuUse::and).unwrap_or_default()
    }

    fn share_of(&self, attempt: AttemptId, device: (&String, &Reading), whole: GpuUse) -> GpuUse {
        let (uuid, reading) = device;
        let processes_of = |is_owner: &dyn Fn(Option<&AttemptId>) -> bool| -> Vec<ProcessUse> {
            let all = reading.processes.iter().flatten();
            all.filter(|(id, _)| is_owner(self.owners.get(&(uuid, **id))))
                .map(|(_, it)| *it)
                .collect()
        };
        let own = processes_of(&|owner| owner == Some(&attempt));
        let neighbours = processes_of(&|owner| owner.is_some_and(|owner| *owner != attempt));
        let strangers = processes_of(&|owner| owner.is_none());
        let part =
            |of: &[ProcessUse]| of.iter().map(|it| f64::from(it.percent) / 100.0).sum::<f64>();
        let any_worked = |of: &[ProcessUse]| of.iter().any(|process| process.has_worked);

        // A stranger may be its own process: one that has ended, or has another id to the driver.
        let is_told_apart =
            reading.processes.is_some() && (strangers.is_empty() || !own.is_empty());
        let only_neighbours_worked = reading.is_covered
            && any_worked(&neighbours)
            && !any_worked(&own)
            && !any_worked(&strangers);
        let explained = whole.busy.filter(|(busy, _)| *busy <= part(&neighbours) + UNEXPLAINED);
        let idle_for =
            whole.idle_for.or(explained.filter(|_| only_neighbours_worked).map(|it| it.1));
        let is_known = is_told_apart || idle_for.is_some();
        GpuUse {
            busy: whole.busy.filter(|_| is_known).map(|(_, span)| (part(&own).min(1.0), span)),
            memory: own.iter().map(|it| it.memory).sum::<Option<u64>>().filter(|_| is_told_apart),
            idle_for: idle_for.filter(|_| !any_worked(&own)),
            working: 0,
        }
    }
}

impl GpuUse {
    fn and(self, other: Self) -> Self {
        Self {
            busy: self.busy.zip(other.busy).map(|(one, two)| (one.0 + two.0, one.1.min(two.1))),
            memory: self.memory.zip(other.memory).map(|(one, two)| one.saturating_add(two)),
            idle_for: self.idle_for.zip(other.idle_for).map(|(one, two)| one.min(two)),
            working: self.working | other.working,
        }
    }
}

/// Tells whether the process is among some members.
fn membership(id: u32) -> impl Fn(&Members) -> bool {
    let ancestors = Vec::from_iter(lineage(id));
    let cgroups = Process::new(id as i32).and_then(|process| process.cgroups());
    let paths = Vec::from_iter(cgroups.into_iter().flatten().map(|cgroup| cgroup.pathname));
    move |members| match members {
        Members::Under { keeper, .. } => ancestors.contains(keeper),
        Members::InContainer(container) => paths.iter().any(|path| path.contains(container)),
    }
}
