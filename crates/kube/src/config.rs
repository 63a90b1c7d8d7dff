//! The configuration, from a file or a ConfigMap, as it changes. A bad one changes nothing.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use allot_import::config::{Format, import, is_yunikorn};
use allot_model::{Config, FileError, GPU, PlacementRule, PreemptFor, YamlFile};
use flate2::read::GzDecoder;
use kube::Client;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::object::{Change, ConfigMap, NVIDIA_GPU, Table};
use crate::write::{Event, Target, post_event};

const POLL: Duration = Duration::from_secs(1);
/// A little more than either parser accepts, so that a large file gets the parser's own error.
const MAX_BYTES: u64 = 65 << 20;

pub enum ConfigSource {
    /// A queue for each namespace.
    Default,
    File(PathBuf),
    /// In the scheduler's own namespace.
    ConfigMap(String),
}

/// Absent until there has been a valid one.
pub(crate) type Current = watch::Receiver<Option<Arc<Config>>>;
type Publisher = watch::Sender<Option<Arc<Config>>>;

/// A file has to be valid now. A ConfigMap is waited for.
pub(crate) fn follow(
    source: ConfigSource,
    client: &Client,
    scheduler: &str,
    tasks: &mut JoinSet<()>,
) -> Result<Current, FileError> {
    let (publisher, current) = watch::channel(None);
    match source {
        ConfigSource::Default => {
            publisher.send_replace(Some(Arc::new(parse("", &[])?)));
            tasks.spawn(async move { publisher.closed().await });
        }
        ConfigSource::File(path) => {
            let bytes = read_file(&path)?;
            publisher.send_replace(Some(Arc::new(parse(&path.to_string_lossy(), &bytes)?)));
            tasks.spawn(follow_file(path, bytes, publisher));
        }
        ConfigSource::ConfigMap(name) => {
            tasks.spawn(follow_config_map(client.clone(), name, scheduler.to_owned(), publisher));
        }
    }
    Ok(current)
}

/// Reads it anew each time, since a kubelet replaces a mounted ConfigMap by moving a link.
async fn follow_file(path: PathBuf, bytes: Vec<u8>, publisher: Publisher) {
    let (mut applied, mut last) = (Ok(bytes.clone()), Ok(bytes));
    loop {
        tokio::time::sleep(POLL).await;
        let seen = read_file(&path).map_err(|error| describe(&error));
        // A file that is being written may be valid, and yet lack half its queues.
        if seen == last && seen != applied {
            let name = path.to_string_lossy();
            let parsed = |bytes: Vec<u8>| parse(&name, &bytes).map_err(|error| describe(&error));
            publish(&publisher, seen.clone().and_then(parsed));
            applied = seen.clone();
        }
        last = seen;
    }
}

async fn follow_config_map(client: Client, name: String, scheduler: String, publisher: Publisher) {
    let namespace = client.default_namespace().to_owned();
    let path = format!("/api/v1/namespaces/{namespace}/configmaps");
    let (mut maps, fields) = (Table::new(), format!("metadata.name={name}"));
    let reporter = client.clone();
    let on_change = |change: Change<ConfigMap>| {
        let is_news = !change.apply(&mut maps).is_empty();
        let Some(map) = maps.values().next() else {
            publish(&publisher, Err(format!("there is no ConfigMap {namespace}/{name}")));
            return;
        };
        let config = is_news.then(|| read_config_map(map).map_err(|error| describe(&error)));
        if let Some(message) = config.and_then(|config| publish(&publisher, config)) {
            let event = Event { is_warning: true, reason: "InvalidConfiguration", message };
            let (client, by, about) =
                (reporter.clone(), scheduler.clone(), Target::of(&map.metadata));
            tokio::spawn(async move { post_event(&client, &by, "ConfigMap", &about, event).await });
        }
    };
    crate::watch::watch(client, path, Some(fields), on_change).await;
}

/// Returns the complaint that it has logged, if any.
fn publish(publisher: &Publisher, config: Result<Config, String>) -> Option<String> {
    let cause = match config {
        Ok(config) => {
            tracing::info!("has read the configuration");
            publisher.send_replace(Some(Arc::new(config)));
            return None;
        }
        Err(cause) => cause,
    };
    let complaint = match *publisher.borrow() {
        Some(_) => format!("{cause}; the last valid configuration stays"),
        None => format!("{cause}; nothing is scheduled until there is a valid configuration"),
    };
    tracing::error!("{complaint}");
    Some(complaint)
}

fn describe(error: &FileError) -> String {
    error.to_string()
}

fn read_all(name: &str, reader: std::io::Result<impl Read>) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    let read = reader.and_then(|reader| reader.take(MAX_BYTES).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| FileError::new(name, error))
}

fn read_file(path: &Path) -> Result<Vec<u8>, FileError> {
    read_all(&path.to_string_lossy(), std::fs::File::open(path))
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
        assert!(describe(&read_config_map(&map).unwrap_err()).contains("none of the keys"));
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
        let fault = |text: &str| describe(&parse("allot.yaml", text.as_bytes()).unwrap_err());
        let unknown = fault("queues:\n  - name: a\n    maks: 1\n");
        assert!(unknown.contains("allot.yaml:3") && unknown.contains("maks"), "{unknown}");
        assert!(fault("queues: [{name: a, max: {nvidia.com/gpu: 1}}]").contains("write `gpu`"));
    }
}
