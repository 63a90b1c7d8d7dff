//! The configuration and the windows, from files or a ConfigMap.

mod follow;
mod windows;

use std::io::Read;
use std::path::PathBuf;

use allot_import::config::{Format, import, is_yunikorn};
use allot_model::{Config, FileError, GPU, PlacementRule, PreemptFor, YamlFile};
use flate2::read::GzDecoder;
use serde_json::Value;

use crate::object::{ConfigMap, NVIDIA_GPU};
pub(crate) use follow::{Current, follow};
pub(crate) use windows::Windows;

/// A little more than either parser accepts, so that a large file gets the parser's own error.
const MAX_BYTES: u64 = 65 << 20;

pub enum ConfigSource {
    /// With no `config`, each namespace has a queue.
    Files { config: Option<PathBuf>, windows: Option<PathBuf> },
    /// In the scheduler's own namespace.
    ConfigMap(String),
}

fn read_all(name: &str, reader: std::io::Result<impl Read>) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    let read = reader.and_then(|reader| reader.take(MAX_BYTES).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| FileError::new(name, error))
}

fn read_config_map(map: &ConfigMap) -> Result<Config, FileError> {
    let text = |key: &'static str| map.data.get(key).map(|text| parse(key, text.as_bytes()));
    let packed = |key: &'static str| {
        let bytes = read_all(key, Ok(GzDecoder::new(&map.binary_data.get(key)?.0[..])));
        Some(bytes.and_then(|bytes| parse(key, &bytes)))
    };
    let found =
        text("allot.yaml").or_else(|| packed("queues.yaml.gz")).or_else(|| text("queues.yaml"));
    let cause = "has none of the keys allot.yaml, queues.yaml and queues.yaml.gz";
    found
        .unwrap_or_else(|| Err(FileError::new(&format!("ConfigMap {}", map.metadata.key()), cause)))
}

/// Reads a configuration in allot's format or in YuniKorn's.
pub(crate) fn parse(name: &str, bytes: &[u8]) -> Result<Config, FileError> {
    let config = if is_yunikorn(bytes) {
        let imported = import(name, bytes, Some(Format::Yunikorn))?;
        for note in &imported.notes {
            tracing::warn!("{note}");
        }
        imported.config
    } else {
        with_defaults(YamlFile::read(name, bytes)?.config()?)
    };
    // Either would otherwise be a limit that never applies.
    let tree = serde_json::to_value(&config).map_err(|error| FileError::new(name, error))?;
    if names_resource(&tree, "pods") {
        tracing::warn!("{name}: a quota of `pods` has no effect; use max_running_jobs");
    }
    if names_resource(&tree, NVIDIA_GPU) {
        return Err(FileError::new(name, format_args!("write `{GPU}` for `{NVIDIA_GPU}`")));
    }
    Ok(config)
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
    use std::io::Write;

    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn a_config_map_gives_its_packed_queues_before_its_plain_ones() {
        let yunikorn = |queue| {
            format!(
                "partitions: [{{name: default, queues: [{{name: root, queues: [{{name: {queue}}}]}}]}}]"
            )
        };
        let mut map = ConfigMap::default();
        assert!(read_config_map(&map).unwrap_err().to_string().contains("none of the keys"));
        map.data.insert("queues.yaml".into(), yunikorn("plain"));
        assert_eq!(read_config_map(&map).unwrap().queues[0].name, "plain");
        let mut packer = GzEncoder::new(Vec::new(), Default::default());
        packer.write_all(yunikorn("packed").as_bytes()).unwrap();
        map.binary_data
            .insert("queues.yaml.gz".into(), k8s_openapi::ByteString(packer.finish().unwrap()));
        assert_eq!(read_config_map(&map).unwrap().queues[0].name, "packed");
    }

    #[test]
    fn a_fault_is_named_with_its_place() {
        let fault = |text: &str| parse("allot.yaml", text.as_bytes()).unwrap_err().to_string();
        let unknown = fault("queues:\n  - name: a\n    maks: 1\n");
        assert!(unknown.contains("allot.yaml:3") && unknown.contains("maks"), "{unknown}");
        assert!(fault("queues: [{name: a, max: {nvidia.com/gpu: 1}}]").contains("write `gpu`"));
    }
}
