//! The configuration and the windows, from files or a ConfigMap.

mod check;
mod config_map;
mod file;
mod last_valid;
mod publisher;
mod queues;
mod windows;

use std::path::PathBuf;
use std::sync::Arc;

use allot_api::Metrics;
use allot_import::Source;
use allot_import::config::{Format, import, is_yunikorn};
use allot_model::{Config, FileError, GPU, PlacementRule, PreemptFor, YamlFile};
use kube::Client;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::lease::Freshness;
use crate::object::NVIDIA_GPU;
pub use check::Checked;
use config_map::Follower;
use publisher::Publisher;
pub(crate) use publisher::{Current, Faults};
pub(crate) use windows::Windows;

pub enum ConfigSource {
    /// With no `config`, each namespace has a queue.
    Files { config: Option<PathBuf>, windows: Option<PathBuf> },
    /// In the scheduler's own namespace.
    ConfigMap(String),
}

/// Follows both as they change. A bad version changes nothing.
///
/// A file has to be valid now. A ConfigMap is waited for.
pub(crate) fn follow(
    source: ConfigSource,
    client: &Client,
    scheduler: &str,
    lease: Freshness,
    metrics: &Arc<Metrics>,
    tasks: &mut JoinSet<()>,
) -> Result<(Current, Current<Windows>, Faults), FileError> {
    let faults = Faults::default();
    let publishers = (Publisher::new(&faults, metrics), Publisher::new(&faults, metrics));
    let followed = (publishers.0.subscribe(), publishers.1.subscribe(), faults.clone());
    match source {
        ConfigSource::Files { config, windows } => {
            file::follow(config, publishers.0, tasks)?;
            file::follow(windows, publishers.1, tasks)?;
        }
        ConfigSource::ConfigMap(name) => {
            let follower = Follower::new(client, name, scheduler, publishers.0, publishers.1);
            tasks.spawn(follower.run(lease, faults));
        }
    }
    Ok(followed)
}

/// A configuration, and the format in which it came.
#[derive(Debug)]
pub(crate) struct Parsed {
    pub(crate) config: Arc<Config>,
    pub(crate) is_yunikorns: bool,
}

/// As [`read`], and logs the notes.
pub(crate) fn parse(name: &str, bytes: &[u8]) -> Result<Parsed, FileError> {
    let (config, notes) = read(&Source { name: name.to_owned(), bytes: bytes.to_vec() })?;
    for note in notes {
        tracing::warn!("{note}");
    }
    Ok(Parsed { config: Arc::new(config), is_yunikorns: is_yunikorn(bytes) })
}

/// Reads a configuration in allot's format or in YuniKorn's, with notes on what has no effect.
fn read(Source { name, bytes }: &Source) -> Result<(Config, Vec<String>), FileError> {
    let (config, mut notes) = if is_yunikorn(bytes) {
        let imported = import(name, bytes, Some(Format::Yunikorn))?;
        (imported.config, imported.notes.iter().map(ToString::to_string).collect())
    } else {
        (with_defaults(YamlFile::read(name, &bytes[..])?.config()?), Vec::new())
    };
    // Without a note, either of these would be a limit that silently never applies.
    let tree = serde_json::to_value(&config).map_err(|error| FileError::new(name, error))?;
    if names_resource(&tree, "pods") {
        notes.push(format!("{name}: a quota of `pods` has no effect; use max_running_jobs"));
    }
    if names_resource(&tree, NVIDIA_GPU) {
        return Err(FileError::new(name, format_args!("write `{GPU}` for `{NVIDIA_GPU}`")));
    }
    if config.all_queues().any(|queue| queue.max_gpu_idle_time.is_some()) {
        notes.push(format!("{name}: max_gpu_idle_time has no effect, since pods are not measured"));
    }
    Ok((config, notes))
}

/// What Kubernetes' users expect: a pod runs in any namespace, and its priority lets it evict.
fn with_defaults(mut config: Config) -> Config {
    if config.queues.is_empty() && config.placement_rules.is_empty() {
        let queue = "$tag(namespace)".parse().ok();
        config.placement_rules.push(PlacementRule { queue, create: true, ..Default::default() });
    }
    config
        .root
        .preempt_for
        .get_or_insert_with(|| vec![PreemptFor::Guarantee, PreemptFor::Priority]);
    config
}

fn names_resource(value: &Value, resource: &str) -> bool {
    let is_quota = |key: &str| ["guaranteed", "max", "user_max"].contains(&key);
    match value {
        Value::Array(items) => items.iter().any(|item| names_resource(item, resource)),
        Value::Object(entries) => entries.iter().any(|(key, value)| {
            is_quota(key) && value.get(resource).is_some() || names_resource(value, resource)
        }),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_on_idle_gpus_is_said_to_do_nothing() {
        let bytes = b"root: {template: {max_gpu_idle_time: 1h}}".to_vec();
        let (_, notes) = read(&Source { name: "allot.yaml".to_owned(), bytes }).unwrap();
        assert!(notes[0].contains("max_gpu_idle_time has no effect"), "{notes:?}");
    }

    #[test]
    fn a_fault_is_named_with_its_place() {
        let fault = |text: &str| parse("allot.yaml", text.as_bytes()).unwrap_err().to_string();
        let unknown = fault("queues:\n  - name: a\n    maks: 1\n");
        assert!(unknown.contains("allot.yaml:3") && unknown.contains("maks"), "{unknown}");
        assert!(fault("queues: [{name: a, max: {nvidia.com/gpu: 1}}]").contains("write `gpu`"));
    }
}
