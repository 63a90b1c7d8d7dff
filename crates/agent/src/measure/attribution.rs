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
                if let Some((attempt, _)) = owner {
                    owners.insert((uuid, *id), *attempt);
                }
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
                true => self.share_of(attempt, uuid, reading, whole),
                false => whole,
            })
        };
        // What the driver tells of the time before it began may be the last holder's work.
        let is_first_look = span < self.span;
        let uses = self.subjects.devices_of(site).zip(0..).map(|(uuid, place)| {
            let own = of_device(uuid).unwrap_or_default();
            GpuUse {
                working: u64::from(own.idle_for.is_none() && !is_first_look).rotate_left(place),
                ..own
            }
        });
        uses.reduce(GpuUse::and).unwrap_or_default()
    }

    /// `whole` is what the device did for anybody.
    fn share_of(
        &self,
        attempt: AttemptId,
        uuid: &String,
        reading: &Reading,
        whole: GpuUse,
    ) -> GpuUse {
        let [mut own, mut neighbours, mut strangers] = [Group::EMPTY; 3];
        for (id, process) in reading.processes.iter().flatten() {
            match self.owners.get(&(uuid, *id)) {
                Some(owner) if *owner == attempt => own.add(process),
                Some(_) => neighbours.add(process),
                // It may be the attempt's: one that has ended, or has another id to the driver.
                None => strangers.add(process),
            }
        }
        let is_told_apart = reading.processes.is_some() && (strangers.is_empty || !own.is_empty);
        let busy_beyond =
            |group: &Group| whole.busy.is_none_or(|(busy, _)| busy > group.busy + UNEXPLAINED);
        let is_neighbours_work = reading.is_covered
            && neighbours.has_worked
            && !strangers.has_worked
            && !busy_beyond(&neighbours);
        let span = whole.busy.map(|(_, span)| span);
        let idle_for =
            whole.idle_for.or(span.filter(|_| is_neighbours_work)).filter(|_| !own.has_worked);

        let is_nobodys_work =
            !own.has_worked && !neighbours.has_worked && busy_beyond(&Group::EMPTY);
        let is_known = idle_for.is_some() || is_told_apart && !is_nobodys_work;
        GpuUse {
            busy: span.filter(|_| is_known).map(|span| (own.busy.min(1.0), span)),
            memory: own.memory.filter(|_| is_told_apart),
            idle_for,
            working: 0,
        }
    }
}

/// Some of a device's processes, added up.
struct Group {
    is_empty: bool,
    has_worked: bool,
    /// The part of the time in which the device computed for them.
    busy: f64,
    memory: Option<u64>,
}

impl Group {
    const EMPTY: Self = Self { is_empty: true, has_worked: false, busy: 0.0, memory: Some(0) };

    fn add(&mut self, process: &ProcessUse) {
        self.is_empty = false;
        self.has_worked |= process.has_worked;
        self.busy += f64::from(process.percent) / 100.0;
        self.memory = self.memory.zip(process.memory).map(|(sum, more)| sum.saturating_add(more));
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
