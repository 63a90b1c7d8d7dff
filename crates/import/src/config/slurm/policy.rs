//! What `slurm.conf` says of the whole cluster: fair share, preemption, timers and enforcement.

use std::f64::consts::LN_2;

use allot_model::{Fairness, Memory, Period, PreemptFor, Span};

use super::values::{MEBIBYTES, SECONDS, TIME, words};
use crate::config::draft::Draft;
use crate::config::entry::Entry;
use crate::config::notes::{Kind, Notes};
use crate::config::periods::{hours_in, hours_of, nearest};
use crate::config::values::COUNT;

const USUAL_HALF_LIFE: Span = Span::from_seconds(7 * 24 * 3600);

const IS_MULTIFACTOR: Kind<bool> = Kind {
    expected: "priority/basic or priority/multifactor",
    parse: |text| match text.to_lowercase().trim_start_matches("priority/") {
        "basic" => Some(false),
        "multifactor" => Some(true),
        _ => None,
    },
};

const RESET: Kind<Option<Period>> = Kind {
    expected: "NONE, NOW, DAILY, WEEKLY, MONTHLY, QUARTERLY or YEARLY",
    parse: |text| match text.to_lowercase().as_str() {
        "none" | "now" => Some(None),
        "daily" => Some(Some(Period::Day)),
        text => Period::ALL.into_iter().find(|period| format!("{period}ly") == text).map(Some),
    },
};

/// What the partitions and accounts are read by.
pub(super) struct Policy {
    /// The period of every budget, and how such a budget differs from Slurm's limit.
    pub(super) period: (Period, String),
    /// Only users with an association may submit.
    pub(super) needs_associations: bool,
    /// No partition weighs resources, so that Slurm's `billing` is a number of CPUs.
    pub(super) bills_cpus: bool,
    pub(super) memory_per_cpu: Option<Memory>,
    pub(super) spreads: bool,
}

impl Policy {
    /// For a dump that comes with no `slurm.conf`.
    pub(super) fn assume(draft: &mut Draft, notes: &mut Notes) -> Self {
        draft.scheduling.fairness = Fairness::Past;
        draft.root.share_among_users = Some(true);
        let effect = "is not given, so the result has no partitions, and assumes that fair share, \
            associations and limits were in force";
        notes.general("slurm.conf", effect);
        let period = "is a budget for each month, as only slurm.conf tells how use is forgotten";
        Self {
            period: (Period::Month, period.to_owned()),
            needs_associations: true,
            bills_cpus: false,
            memory_per_cpu: None,
            spreads: false,
        }
    }

    pub(super) fn take(
        settings: &mut Entry,
        partitions: &[Entry],
        has_dump: bool,
        draft: &mut Draft,
        notes: &mut Notes,
    ) -> Self {
        take_timers(settings, draft, notes);
        take_preemption(settings, draft, notes);
        take_fair_share(settings, has_dump, draft, notes);
        Self {
            period: take_memory_of_use(settings, draft, notes),
            needs_associations: take_enforcement(settings, has_dump, notes),
            bills_cpus: partitions.iter().all(|own| own.get("TRESBillingWeights").is_none()),
            memory_per_cpu: notes.take(settings, "DefMemPerCPU", MEBIBYTES).flatten(),
            spreads: take_selection(settings, notes),
        }
    }
}

fn mentions(entry: &Entry, word: &str) -> bool {
    entry.text.to_lowercase().contains(word)
}

fn take_timers(settings: &mut Entry, draft: &mut Draft, notes: &mut Notes) {
    if let Some(wait) = notes.take(settings, "KillWait", SECONDS) {
        draft.scheduling.grace_period = wait;
    }
    let Some(timeout) = settings.take("SlurmdTimeout") else { return };
    match notes.read(&timeout, SECONDS) {
        Some(Span::ZERO) => {
            notes.add(&timeout, "a silent node is always down after `node_timeout`")
        }
        Some(span) => draft.scheduling.node_timeout = span,
        None => {}
    }
}

fn take_preemption(settings: &mut Entry, draft: &mut Draft, notes: &mut Notes) {
    let exempt = notes.take(settings, "PreemptExemptTime", TIME).flatten();
    draft.root.min_run_time = exempt.filter(|span| *span > Span::ZERO);
    let kind = settings.take("PreemptType").filter(|kind| !mentions(kind, "none"));
    let mode = settings.take("PreemptMode").filter(|mode| !mode.text.eq_ignore_ascii_case("off"));
    if let Some(mode) = mode.as_ref().filter(|mode| !mode.text.eq_ignore_ascii_case("requeue")) {
        let effect = "no job is suspended; a victim is stopped and runs again from its start, \
            unless its job says `restart: false`";
        notes.add(mode, effect);
    }
    let Some(kind) = kind else { return };
    if mode.is_some() {
        draft.root.preempt_for = Some(vec![PreemptFor::Guarantee, PreemptFor::Priority]);
    }
    let effect = "a job evicts for its priority only within its queue, and there only its own \
        user's jobs under `share_among_users`; give a queue `guaranteed` so that it may \
        evict others";
    notes.add(&kind, effect);
}

fn take_fair_share(settings: &mut Entry, has_dump: bool, draft: &mut Draft, notes: &mut Notes) {
    let kind = settings.take("PriorityType");
    let weight = notes.take(settings, "PriorityWeightFairshare", COUNT);
    // Whether `multifactor` is the default depends on Slurm's version, so the weight decides then.
    let is_multifactor = notes.read(&kind, IS_MULTIFACTOR).unwrap_or(weight.is_some());
    if !is_multifactor || weight == Some(0) {
        if has_dump {
            let effect = "Slurm did not order jobs by it; here accounts share by their weights, \
                and each one's jobs go by arrival";
            notes.general("fair share", effect);
        }
        return;
    }
    draft.scheduling.fairness = Fairness::Past;
    draft.root.share_among_users = Some(true);
    if let Some(kind) = kind.filter(|_| weight.is_none()) {
        notes
            .add(&kind, "fair share had no effect without PriorityWeightFairshare; here it counts");
    }
    if !has_dump {
        let effect = "no `sacctmgr dump` is given, so users share the queue `default` equally";
        notes.general("accounts", effect);
    }
}

/// Sets how fast use fades, and returns the period of budgets.
fn take_memory_of_use(
    settings: &mut Entry,
    draft: &mut Draft,
    notes: &mut Notes,
) -> (Period, String) {
    let written = settings.take("PriorityDecayHalfLife");
    let half_life = notes.read(&written, TIME).unwrap_or(Some(USUAL_HALF_LIFE));
    let half_life = half_life.filter(|span| *span > Span::ZERO);
    let reset = notes.take(settings, "PriorityUsageResetPeriod", RESET).flatten();
    let (period, effect) = match (reset, half_life) {
        (Some(period), None) => (period, String::new()),
        (Some(period), Some(_)) => {
            (period, "; in Slurm use also faded, which left more".to_owned())
        }
        (None, None) => (Period::Year, "; Slurm never gave it anew".to_owned()),
        (None, Some(half_life)) => {
            // Under steady use, what Slurm remembers is the use of so many hours.
            let remembered = hours_of(half_life) / LN_2;
            let period = nearest(remembered);
            let percent = 100.0 * hours_in(period) / remembered;
            let effect = format!(
                "; in Slurm use faded, which allowed {percent:.0}% of that in the long run"
            );
            (period, effect)
        }
    };
    draft.scheduling.usage_half_life =
        half_life.unwrap_or(Span::from_seconds((hours_in(period) / 48.0).ceil() as u64 * 86_400));
    if let Some(written) = written.filter(|_| half_life.is_none()) {
        notes.add(
            &written,
            format!("recent use always fades; its half-life is about half a {period}"),
        );
    }
    (
        period,
        format!("is a budget for each {period} in UTC, and running jobs may overdraw it{effect}"),
    )
}

fn take_enforcement(settings: &mut Entry, has_dump: bool, notes: &mut Notes) -> bool {
    const KEY: &str = "AccountingStorageEnforce";
    let written = settings.take(KEY);
    let enforced = Vec::from_iter(written.iter().flat_map(words));
    let has = |any: &[&str]| enforced.iter().any(|word| any.contains(&word.as_str()));
    let has_limits = has(&["limits", "safe", "all", "2"]);
    let has_associations = has_limits || has(&["associations", "qos", "wckeys", "1"]);
    let effect = match (has_dump, has_associations, has_limits) {
        (false, false, _) | (true, _, true) => return has_dump,
        (false, true, _) => "no `sacctmgr dump` is given, so anyone may submit, with no limits",
        (true, true, false) => "Slurm did not enforce the accounts' limits; here they hold",
        (true, false, false) => {
            "Slurm enforced neither accounts nor their limits; here the limits hold, and users \
             with no account share an open queue"
        }
    };
    match written {
        Some(written) => notes.add(&written, effect),
        None => notes.general(KEY, effect),
    }
    has_dump && has_associations
}

/// Whether jobs go to the least loaded nodes.
fn take_selection(settings: &mut Entry, notes: &mut Notes) -> bool {
    if let Some(kind) = settings.take("SchedulerType").filter(|kind| !mentions(kind, "backfill")) {
        notes.add(&kind, "a later job always starts first if that delays no reserved start");
    }
    if let Some(kind) = settings.take("SelectType").filter(|kind| !mentions(kind, "cons_")) {
        notes.add(&kind, "jobs share nodes, unless they ask for `whole_node`");
    }
    let Some(parameters) = settings.take("SelectTypeParameters") else { return false };
    let is_kept = |word: String| ["cr_lln", "cr_cpu_memory", "cr_core_memory"].contains(&&*word);
    if !words(&parameters).all(is_kept) {
        notes.add(&parameters, "allot counts CPUs, and all memory that jobs ask for");
    }
    mentions(&parameters, "cr_lln")
}
