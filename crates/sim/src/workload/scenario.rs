//! Reads a scenario: a workload that a person has written.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use allot_import::Source;
use allot_import::trace::{Arrival, MAX_NODES, NOBODY, refuse_slurm_json};
use allot_model::{
    Awaited, Config, DEFAULT, FileError, Invalid, JobSpec, Labels, MAX_WINDOWS, Name, NodeSpec,
    QueueConfig, Resources, Span, Time, Window, YamlFile, no_such, queue_path,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Change, Node, Workload};

mod job;

use job::WrittenJob;

const KEYS: [&str; 6] = ["config", "nodes", "users", "windows", "jobs", "events"];
const MAX_JOBS: usize = 2_000_000;
const MAX_SLOTS_ONE_BY_ONE: u32 = 100_000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a scenario with `nodes` and `jobs`")]
struct Scenario {
    config: Config,
    /// May be left out if they are given with `--nodes`.
    nodes: Option<Vec<WrittenNode>>,
    users: Vec<WrittenUser>,
    windows: Vec<Window>,
    jobs: Vec<WrittenJob>,
    events: Vec<WrittenEvent>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenNode {
    name: String,
    resources: Resources,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    taints: Vec<String>,
    partition: Option<String>,
    /// The most tasks that it runs at once.
    slots: Option<u32>,
    /// One more slot is ready after each such span.
    #[serde(default)]
    slot_init: Span,
    /// That many nodes, named `name-0`, `name-1` and so on.
    count: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenUser {
    name: Name,
    /// The primary one first.
    #[serde(default)]
    groups: Arc<[Name]>,
    /// An admin may submit to every queue.
    #[serde(default)]
    admin: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenEvent {
    at: Time,
    node_down: Option<String>,
    node_up: Option<String>,
    cancel: Option<String>,
    hold: Option<String>,
    release: Option<String>,
    config: Option<Config>,
}

/// The JSON Schema of a scenario file.
pub fn scenario_schema() -> serde_json::Value {
    allot_model::file_schema::<Scenario>("allot scenario")
}

/// Whether the file begins as a scenario. Its names may then hold anything, even a log's header.
pub(crate) fn recognises(source: &Source) -> bool {
    let mut lines = source.bytes.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let first = lines.find(|line| !matches!(*line, [] | [b'#', ..] | b"---"));
    let first = String::from_utf8_lossy(first.unwrap_or_default());
    first.split_once(':').is_some_and(|(key, value)| {
        let value = value.trim_start();
        KEYS.contains(&key) && (value.is_empty() || value.starts_with(['[', '{', '#']))
    })
}

/// `config` and `nodes`, if there are any, take the place of the scenario's own.
pub(crate) fn read(
    source: &Source,
    config: Option<Config>,
    nodes: Vec<Node>,
) -> Result<Workload, FileError> {
    let (file, mut scenario) = open(source, "a log of Slurm, SLS, SWF or Alibaba's pods")?;
    let replaced = config.map(|config| std::mem::replace(&mut scenario.config, config));
    scenario.expand(nodes, replaced.as_ref()).map_err(|invalid| file.locate(&invalid))
}

/// The nodes of a scenario that need have nothing else.
pub(crate) fn read_nodes(source: &Source) -> Result<Vec<Node>, FileError> {
    let (file, scenario) = open(source, "a list of nodes of Slurm, SLS or Alibaba")?;
    scenario.expand_nodes().map_err(|invalid| file.locate(&invalid))
}

/// `otherwise` is what else the file could have been.
fn open(source: &Source, otherwise: &str) -> Result<(YamlFile, Scenario), FileError> {
    let file = YamlFile::read(&source.name, source.bytes.as_slice());
    let opened = file.and_then(|file| parse(&file, otherwise).map(|scenario| (file, scenario)));
    opened.map_err(|error| refuse_slurm_json(source).unwrap_or(error))
}

fn parse(file: &YamlFile, otherwise: &str) -> Result<Scenario, FileError> {
    let refuse = |cause: &str| FileError::new(file.name(), cause);
    match file.parse() {
        Ok(scenario) => scenario.ok_or_else(|| refuse("is empty")),
        // To YAML, most tables and plain texts are one long value.
        Err(_) if file.parse::<String>().is_ok() => {
            Err(refuse(&format!("is neither a scenario nor {otherwise}")))
        }
        Err(error) => Err(error),
    }
}

impl Scenario {
    fn expand_nodes(&self) -> Result<Vec<Node>, Invalid> {
        // An empty list is meant: it is how `allot export` writes a cluster that has no node.
        let Some(nodes) = &self.nodes else {
            let advice = "some are needed, such as [{name: n, resources: {cpu: 8}}]";
            return Err(Invalid::new(advice).at("nodes"));
        };
        let mut names = Names::new("nodes", "count", MAX_NODES);
        each("nodes", nodes, |_, node| node.expand(&mut names)).map(flatten)
    }

    /// `replaced` is the configuration that it was written for, if it now has another.
    fn expand(self, nodes: Vec<Node>, replaced: Option<&Config>) -> Result<Workload, Invalid> {
        self.config.validate().map_err(|error| error.at("config"))?;
        let nodes = if nodes.is_empty() { self.expand_nodes()? } else { nodes };
        let mut names = Names::new("users", "name", MAX_JOBS);
        each("users", &self.users, |_, user| names.take(&user.name, None))?;
        let users = self.users.iter().map(|user| (&*user.name, user)).collect();
        let mut names = Names::new("jobs", "repeat", MAX_JOBS);
        let jobs = each("jobs", &self.jobs, |index, job| job.expand(index, &mut names, &users))?;
        let mut workload = Workload::new(self.config, nodes, flatten(jobs));

        each("jobs", &self.jobs, |_, job| {
            let JobSpec { after, after_any, after_failure, .. } = &job.spec;
            let mut lists = Awaited::ALL.into_iter().zip([after, after_any, after_failure]);
            lists.try_for_each(|(awaited, names)| {
                each(awaited.key(), names, |_, name| workload.find(&name.0).map_err(Invalid::new))
                    .map(drop)
            })
        })?;
        let nodes = workload.nodes.iter().map(|node| &*node.spec.name).zip(0..).collect();
        let mut names = Names::new("windows", "name", MAX_WINDOWS);
        let later = self.events.iter().filter_map(|event| event.config.as_ref());
        let configs = Vec::from_iter(later.chain([&workload.config]).chain(replaced));
        let windows = each("windows", &self.windows, |_, window| {
            window.validate()?;
            names.take(&window.name, None)?;
            check_queues(window, &configs)?;
            check_nodes(window, &workload, &nodes).map(|()| window.clone())
        })?;
        workload.changes =
            each("events", &self.events, |_, event| event.resolve(&workload, &nodes))?;
        let creation = |(index, it): (_, &Window)| Some((it.created?, Change::CreateWindow(index)));
        workload.changes.extend(windows.iter().enumerate().filter_map(creation));
        workload.changes.sort_by_key(|(at, _)| *at);
        workload.windows = windows;
        Ok(workload)
    }
}

fn check_nodes(
    window: &Window,
    workload: &Workload,
    nodes: &HashMap<&str, usize>,
) -> Result<(), Invalid> {
    let Some(name) = window.nodes.iter().find(|name| !nodes.contains_key(&***name)) else {
        return Ok(());
    };
    let known = workload.nodes.iter().map(|node| &*node.spec.name);
    Err(Invalid::new(no_such("node", name, known)).at("nodes"))
}

/// It is enough that one of `configs` provides for a queue.
fn check_queues(window: &Window, configs: &[&Config]) -> Result<(), Invalid> {
    let is_unknown = |path: &&String| !configs.iter().any(|config| config.provides_for(path));
    let Some(path) = window.queues.iter().find(is_unknown) else { return Ok(()) };
    let known = Vec::from_iter(configs.iter().flat_map(|config| paths(&config.queues)));
    let known = known.iter().map(String::as_str);
    Err(Invalid::new(no_such("queue", queue_path(path), known)).at("queues"))
}

/// Of these queues and all beneath them.
fn paths(queues: &[QueueConfig]) -> Vec<String> {
    let mut all = Vec::new();
    for QueueConfig { name, queues, .. } in queues {
        all.push(name.clone());
        all.extend(paths(queues).iter().map(|below| format!("{name}.{below}")));
    }
    all
}

/// Converts every item of the list under `key`, and says in an error which one failed.
fn each<T, U>(
    key: &str,
    items: &[T],
    mut convert: impl FnMut(usize, &T) -> Result<U, Invalid>,
) -> Result<Vec<U>, Invalid> {
    let located = |(index, item)| {
        convert(index, item).map_err(|error: Invalid| error.at(format_args!("{key}[{index}]")))
    };
    items.iter().enumerate().map(located).collect()
}

fn flatten<T>(lists: Vec<Vec<T>>) -> Vec<T> {
    lists.into_iter().flatten().collect()
}

/// Gives out the names of nodes or of jobs, each once.
struct Names {
    kind: &'static str,
    count_key: &'static str,
    most: usize,
    taken: HashSet<Name>,
}

impl Names {
    fn new(kind: &'static str, count_key: &'static str, most: usize) -> Self {
        Self { kind, count_key, most, taken: HashSet::new() }
    }

    /// `name`, or with a count `name-0`, `name-1` and so on.
    fn take(&mut self, name: &str, count: Option<u32>) -> Result<Vec<Name>, Invalid> {
        let Self { kind, count_key, most, .. } = *self;
        if self.taken.len() + count.unwrap_or(1) as usize > most {
            return Err(Invalid::new(format!("a scenario has at most {most} {kind}")).at(count_key));
        }
        let names: Vec<Name> = match count {
            Some(count) => (0..count).map(|index| format!("{name}-{index}").into()).collect(),
            None => vec![name.into()],
        };
        match names.iter().find(|name| !self.taken.insert(Name::clone(name))) {
            Some(name) => Err(Invalid::new(format!("two {kind} are named `{name}`")).at("name")),
            None => Ok(names),
        }
    }
}

impl WrittenNode {
    fn expand(&self, names: &mut Names) -> Result<Vec<Node>, Invalid> {
        let (slots, slot_init) = (self.slots, self.slot_init);
        if slot_init > Span::ZERO && slots.is_none_or(|slots| slots > MAX_SLOTS_ONE_BY_ONE) {
            let message = format!("needs `slots`, at most {MAX_SLOTS_ONE_BY_ONE}");
            return Err(Invalid::new(message).at("slot_init"));
        }
        let spec = NodeSpec {
            name: self.name.as_str().into(),
            partition: self.partition.as_deref().unwrap_or(DEFAULT).into(),
            resources: self.resources.clone(),
            labels: self.labels.clone(),
            taints: self.taints.clone(),
            slots,
            withdrawn_gpus: Vec::new(),
        };
        spec.validate()?;
        let node = |name| Node { spec: NodeSpec { name, ..spec.clone() }, slot_init };
        Ok(names.take(&self.name, self.count)?.into_iter().map(node).collect())
    }
}

impl WrittenJob {
    fn expand(
        &self,
        index: usize,
        names: &mut Names,
        users: &HashMap<&str, &WrittenUser>,
    ) -> Result<Vec<Arrival>, Invalid> {
        let Self { spec, timing } = self;
        spec.validate()?;
        if let Some(when) = spec.not_before {
            when.time(Time::ZERO).map_err(|error| error.at("not_before"))?;
        }
        if timing.every.is_some() && timing.repeat.is_none() {
            return Err(Invalid::new("needs `repeat`, the number of jobs").at("every"));
        }
        let runtimes: Arc<[Span]> = timing.runtime.iter().flat_map(|all| &all.0).copied().collect();
        if runtimes.len() > spec.task_count() as usize {
            return Err(Invalid::new("lists more runtimes than the job has tasks").at("runtime"));
        }
        let name = spec.name.clone().unwrap_or_else(|| format!("job{index}"));
        let user: Name = timing.user.as_deref().unwrap_or(NOBODY).into();
        let listed = users.get(&*user);
        // Names are unique here but not on a cluster, so rules see `train#7` as `train`.
        let mut spec = spec.clone();
        if let Some((stem, number)) = name.rsplit_once('#')
            && !stem.trim().is_empty()
            && number.parse::<u64>().is_ok()
        {
            spec.name = Some(stem.to_owned());
        }
        let spec = Arc::new(spec);
        let every = timing.every.unwrap_or_default().milliseconds();
        let arrival = |(name, turn): (Name, u64)| Arrival {
            name,
            at: timing.at + Span::from_milliseconds(every.saturating_mul(turn)),
            user: user.clone(),
            groups: listed.map(|user| user.groups.clone()).unwrap_or_default(),
            is_admin: listed.is_some_and(|user| user.admin),
            runtimes: Arc::clone(&runtimes),
            stops_after: timing.stops_after,
            spec: Arc::clone(&spec),
        };
        Ok(names.take(&name, timing.repeat)?.into_iter().zip(0..).map(arrival).collect())
    }
}

impl WrittenEvent {
    fn resolve(
        &self,
        workload: &Workload,
        nodes: &HashMap<&str, usize>,
    ) -> Result<(Time, Change), Invalid> {
        let node = |key, name: &str| {
            let names = workload.nodes.iter().map(|node| &*node.spec.name);
            let refuse = || Invalid::new(no_such("node", name, names)).at(key);
            nodes.get(name).copied().ok_or_else(refuse)
        };
        let job =
            |key, name: &str| workload.find(name).map_err(|cause| Invalid::new(cause).at(key));
        let configure = |config: &Config| {
            config.validate().map_err(|error| error.at("config"))?;
            Ok(Change::Configure(Box::new(config.clone())))
        };
        let changes = [
            self.node_down.as_ref().map(|name| node("node_down", name).map(Change::NodeDown)),
            self.node_up.as_ref().map(|name| node("node_up", name).map(Change::NodeUp)),
            self.cancel.as_ref().map(|name| job("cancel", name).map(Change::Cancel)),
            self.hold.as_ref().map(|name| job("hold", name).map(Change::Hold)),
            self.release.as_ref().map(|name| job("release", name).map(Change::Release)),
            self.config.as_ref().map(configure),
        ];
        let mut changes = changes.into_iter().flatten();
        let (Some(change), None) = (changes.next(), changes.next()) else {
            let keys = "`node_down`, `node_up`, `cancel`, `hold`, `release` and `config`";
            return Err(Invalid::new(format!("an event has exactly one of {keys}")));
        };
        Ok((self.at, change?))
    }
}
