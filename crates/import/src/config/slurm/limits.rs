//! Limits on resources, jobs and hours, and how those of several origins combine.

use std::collections::BTreeMap;

use allot_model::{Budget, CPU, GPU, Hours, MAX_AMOUNT, MEMORY, Portion, Quota, WHOLE};

use super::policy::Policy;
use super::values::{JOBS, is_unlimited, looser, tighter};
use crate::MEBIBYTE;
use crate::config::entry::Entry;
use crate::config::notes::Notes;
use crate::config::values::{quota, resource_name};
use crate::trace::slurm_values::size;

/// A resource that is not named has no limit.
type Amounts = BTreeMap<String, u64>;

/// What an account or a user may have at once.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Limits {
    amounts: Amounts,
    jobs: Option<u32>,
}

impl Limits {
    /// Takes a list of resources and a number of jobs, by their keys.
    pub(super) fn take(
        owner: &mut Entry,
        [resources, jobs]: [&str; 2],
        policy: &Policy,
        notes: &mut Notes,
    ) -> Self {
        let amounts = owner.take(resources).map(|list| amounts(&list, policy, notes));
        Self { amounts: amounts.unwrap_or_default(), jobs: notes.take(owner, jobs, JOBS).flatten() }
    }

    pub(super) fn of_jobs(jobs: Option<u32>) -> Self {
        Self { jobs, ..Self::default() }
    }

    /// What allows only what both allow.
    pub(super) fn and(mut self, other: &Self) -> Self {
        for (resource, amount) in &other.amounts {
            let own = self.amounts.entry(resource.clone()).or_insert(*amount);
            *own = (*own).min(*amount);
        }
        Self { jobs: tighter(self.jobs, other.jobs), ..self }
    }

    /// What allows all that either allows.
    pub(super) fn or(mut self, other: &Self) -> Self {
        self.amounts.retain(|resource, own| {
            let Some(amount) = other.amounts.get(resource) else { return false };
            *own = (*own).max(*amount);
            true
        });
        Self { jobs: looser(self.jobs, other.jobs), ..self }
    }

    pub(super) fn quota(&self) -> Option<Quota> {
        let amounts = self.amounts.iter();
        quota(
            amounts
                .map(|(resource, amount)| (resource.clone(), Portion::Amount(*amount)))
                .collect(),
        )
    }

    pub(super) fn jobs(&self) -> Option<u32> {
        self.jobs
    }
}

pub(super) fn take_budget(owner: &mut Entry, policy: &Policy, notes: &mut Notes) -> Option<Budget> {
    let list = owner.take("GrpTRESMins")?;
    let mut minutes = amounts(&list, policy, notes);
    let mut hours =
        |resource| minutes.remove(resource).map(|own| Hours::from_thousandths(own / 60));
    let (cpu_hours, gpu_hours, (per, effect)) = (hours(CPU), hours(GPU), &policy.period);
    for resource in minutes.keys() {
        notes
            .add(&list, format!("a budget counts only CPUs and GPUs, so `{resource}` is left out"));
    }
    if cpu_hours.is_none() && gpu_hours.is_none() {
        return None;
    }
    notes.add(&list, effect);
    Some(Budget { cpu_hours, gpu_hours, per: *per })
}

/// Reads `cpu=64,mem=500G,gres/gpu=8`.
fn amounts(list: &Entry, policy: &Policy, notes: &mut Notes) -> Amounts {
    let mut amounts = Amounts::new();
    for item in list.text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let (name, amount) = item.split_once('=').unwrap_or((item, ""));
        let (name, amount) = (name.trim().to_lowercase(), amount.trim());
        if is_unlimited(amount) {
            continue;
        }
        let Ok(amount) = size(amount, if name == "mem" { MEBIBYTE } else { 1 }) else {
            let item = Entry { text: item.to_owned(), ..list.about(&list.key) };
            notes.unreadable(&item, "an amount such as cpu=64 or mem=500G");
            continue;
        };
        match resource(&name, policy) {
            Ok(resource) => {
                let unit = if [CPU, GPU].contains(&resource) { WHOLE } else { 1 };
                let own = amounts.entry(resource.to_owned()).or_insert(MAX_AMOUNT);
                *own = amount.saturating_mul(unit).min(*own);
            }
            Err(cause) => notes.add(list, format!("{cause}, so {name:?} is left out")),
        }
    }
    amounts
}

/// Our name for one of Slurm's trackable resources, or why it has none.
fn resource<'a>(name: &'a str, policy: &Policy) -> Result<&'a str, &'static str> {
    match (name, name.strip_prefix("gres/")) {
        ("cpu", _) => Ok(CPU),
        ("billing", _) if policy.bills_cpus => Ok(CPU),
        ("billing", _) => Err("allot has no billing weights"),
        ("mem", _) => Ok(MEMORY),
        (_, Some(typed)) if typed.contains(':') => {
            Err("a limit counts devices of all types together")
        }
        (_, device) => device.and_then(resource_name).ok_or("allot counts only what nodes have"),
    }
}
