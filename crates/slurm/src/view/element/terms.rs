//! What an element has asked for.

use allot_model::{CPU, GPU, JobSpec, MEMORY, Resources, Span, Time, WHOLE};

use super::{Element, Part};
use crate::plan::Plan;
use crate::site::{Site, USUAL_QOS};
use crate::syntax::pattern::{self, Filling, NO_INDEX};
use crate::syntax::values;
use crate::view::words;

/// Slurm has no priority below 0, which is that of a held job. So allot's 0 is shown as this.
const USUAL_PRIORITY: i64 = 1 << 31;

impl<'a> Element<'a> {
    pub(crate) fn spec(&self) -> &'a JobSpec {
        self.listed.spec()
    }

    pub(crate) fn plan(&self) -> Option<&'a Plan> {
        self.listed.plan.as_deref()
    }

    pub(crate) fn asked(&self, option: &str) -> Option<&'a str> {
        self.plan()?.asked(option)
    }

    /// As it was named at submission, unless the job has moved.
    pub(crate) fn account<'b>(&'b self, site: &'b Site) -> &'b str {
        let queue = &*self.job().queue;
        let asked = self.asked("account").filter(|name| site.queue(name) == queue);
        asked.unwrap_or_else(|| site.account_names(queue)[0])
    }

    pub(crate) fn partition<'b>(&'b self, site: &'b Site) -> &'b str {
        site.partition_name(&self.job().partition, self.asked("partition"))
    }

    pub(crate) fn qos(&self) -> &'a str {
        self.asked("qos").unwrap_or(USUAL_QOS)
    }

    pub(crate) fn priority(&self) -> i64 {
        if self.is_held() { 0 } else { (USUAL_PRIORITY + i64::from(self.job().priority)).max(1) }
    }

    pub(crate) fn time_limit(&self) -> Option<Span> {
        let own = self.current().next().and_then(|attempt| attempt.time_limit);
        own.or(self.listed.details.time_limit)
    }

    pub(crate) fn not_before(&self) -> Option<Time> {
        self.spec().not_before?.time(self.job().submitted).ok()
    }

    /// Absent while it is held or waits for another job.
    pub(crate) fn eligible(&self) -> Option<Time> {
        let is_kept_back = ["JobHeldUser", "Dependency"].contains(&self.reason());
        (!is_kept_back).then(|| self.not_before().unwrap_or_default().max(self.job().submitted))
    }

    /// The resources that its rooms ask for, each with the number of such rooms.
    fn demands(&self) -> Vec<(u32, &'a Resources)> {
        let mut all = self.spec().demands();
        match self.part {
            Part::Whole => all.collect(),
            _ => Vec::from_iter(
                all.nth(self.spec().group_of(self.first_index()).0).map(|it| (1, it.1)),
            ),
        }
    }

    /// Of its first room. CPUs and GPUs are whole, and memory is in bytes.
    pub(crate) fn per_node(&self, resource: &str) -> u64 {
        self.demands().first().map_or(0, |(_, asked)| amount(asked, resource))
    }

    pub(crate) fn total(&self, resource: &str) -> u64 {
        let each = self.demands().into_iter();
        each.map(|(rooms, asked)| amount(asked, resource).saturating_mul(rooms.into()))
            .fold(0, u64::saturating_add)
    }

    pub(crate) fn node_count(&self) -> u64 {
        match (self.nodes().len(), &self.part) {
            (0, Part::Whole) => self.job().tasks.into(),
            (count, _) => count.max(1) as u64,
        }
    }

    pub(crate) fn task_count(&self) -> u64 {
        self.plan()
            .map_or_else(|| self.demands().iter().map(|it| u64::from(it.0)).sum(), Plan::tasks)
    }

    pub(crate) fn cpus_per_task(&self) -> u64 {
        let asked = self.asked("cpus-per-task").and_then(|text| text.parse().ok());
        asked.unwrap_or_else(|| if self.plan().is_some() { 1 } else { self.per_node(CPU) })
    }

    /// What one node must have.
    pub(crate) fn least_cpus(&self) -> u64 {
        let tasks = self.asked("ntasks-per-node").and_then(|tasks| tasks.parse().ok());
        self.cpus_per_task().saturating_mul(tasks.unwrap_or(1))
    }

    /// In bytes, with whether that is for each CPU.
    pub(crate) fn least_memory(&self) -> (u64, bool) {
        let asked = |option| values::memory(self.asked(option)?).ok();
        match (asked("mem-per-cpu"), asked("mem")) {
            (Some(bytes), _) => (bytes, true),
            (None, bytes) => (bytes.unwrap_or_else(|| self.per_node(MEMORY)), false),
        }
    }

    /// As in `cpu=6,mem=200M,node=2`.
    pub(crate) fn resources(&self) -> String {
        words::resources(
            self.total(CPU),
            self.total(MEMORY),
            Some(self.node_count()),
            self.total(GPU),
        )
    }

    /// As in `gres:gpu:a100:2`.
    pub(crate) fn resources_per_node(&self) -> Option<String> {
        let by_node = self.asked("gpus-per-node").map(|gpus| format!("gpu:{gpus}"));
        let own = (self.plan().is_none() && self.per_node(GPU) > 0)
            .then(|| format!("gpu:{}", self.per_node(GPU)));
        let list = self.asked("gres").map(String::from).or(by_node).or(own)?;
        Some(Vec::from_iter(list.split(',').map(|entry| format!("gres:{entry}"))).join(","))
    }

    /// Present only while it waits for them, or is held.
    pub(crate) fn dependencies(&self) -> Option<String> {
        let kinds = ["afterok", "afterany", "afternotok"];
        let JobSpec { after, after_any, after_failure, .. } = self.spec();
        let each =
            kinds.into_iter().zip([after, after_any, after_failure]).flat_map(|(kind, jobs)| {
                jobs.iter().map(move |job| format!("{kind}:{}(unfulfilled)", job.0))
            });
        let waits = self.is_waiting && (self.reason() == "Dependency" || self.is_held());
        Some(Vec::from_iter(each).join(",")).filter(|list| waits && !list.is_empty())
    }

    pub(crate) fn command(&self) -> Option<String> {
        let script = match self.plan() {
            Some(plan) => Some(plan.script.as_ref()?),
            None => None,
        };
        let words = script.into_iter().chain(&self.spec().command).map(String::as_str);
        Some(Vec::from_iter(words).join(" "))
    }

    pub(crate) fn folder(&self) -> &'a str {
        self.spec().workdir.as_deref().unwrap_or_default()
    }

    /// The paths of its stdin, stdout and stderr, if it has a script.
    pub(crate) fn files(&self) -> Option<[String; 3]> {
        let plan = self.plan().filter(|plan| !plan.is_interactive)?;
        let index = self.index().filter(|_| !matches!(self.part, Part::Tasks(_)));
        let path = |pattern: &str| {
            let name = pattern::fill(pattern, |letter| {
                Some(match letter {
                    'j' | 'J' => Filling::Number(self.own_id().0),
                    'A' => Filling::Number(self.array_id().0),
                    'a' => Filling::Number(
                        index.as_ref().map_or(NO_INDEX, |_| self.first_index()).into(),
                    ),
                    'N' => Filling::Text((*self.nodes().first()?).to_owned()),
                    'u' => Filling::Text(self.job().user.to_string()),
                    _ => return pattern::of_any_script(letter, &plan.name),
                })
            });
            std::path::Path::new(self.folder()).join(name).display().to_string()
        };
        let (output, errors) = plan.files();
        Some(
            [plan.asked("input").unwrap_or("/dev/null"), output, errors.unwrap_or(output)]
                .map(path),
        )
    }
}

fn amount(asked: &Resources, resource: &str) -> u64 {
    match resource {
        CPU => asked.get(CPU).unwrap_or(WHOLE).div_ceil(WHOLE),
        GPU => asked.get(GPU).unwrap_or(0).div_ceil(WHOLE),
        other => asked.get(other).unwrap_or(0),
    }
}

/// The inverse of [`Element::priority`], for a number that is near to what that shows.
pub(crate) fn own_priority(shown: i64) -> Option<i32> {
    i32::try_from(if shown > USUAL_PRIORITY / 2 { shown - USUAL_PRIORITY } else { shown }).ok()
}
