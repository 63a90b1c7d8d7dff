//! The entry of a ConfigMap that holds the configuration.

use allot_import::Source;
use allot_model::FileError;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::object::ConfigMap;

/// The first that a ConfigMap has counts.
const KEYS: [&str; 3] = ["allot.yaml", "queues.yaml.gz", "queues.yaml"];
pub(super) const NO_KEY: &str = "has none of the keys allot.yaml, queues.yaml and queues.yaml.gz";
const FILE_ENDINGS: [&str; 4] = [".yaml", ".yml", ".json", ".gz"];

/// What YuniKorn goes by if it is given nothing: a queue for each namespace.
const YUNIKORNS_DEFAULT: &str = "partitions: [{name: default, queues: [{name: root, submitacl: '*'}], \
    placementrules: [{name: tag, value: namespace, create: true}]}]";

/// As it was written, and not yet checked.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Queues {
    key: &'static str,
    bytes: Vec<u8>,
}

impl Queues {
    /// `None` if the ConfigMap does not seem meant to hold any. `name` is what errors call it.
    pub(super) fn of(name: &str, map: &ConfigMap) -> Result<Option<Self>, FileError> {
        let found = KEYS.into_iter().find_map(|key| {
            let text = map.data.get(key).map(|text| text.as_bytes());
            let bytes = text.or_else(|| Some(&map.binary_data.get(key)?.0))?;
            Some(Self { key, bytes: bytes.to_vec() })
        });
        let is_file = |key: &&String| {
            let key = key.to_lowercase();
            ["allot", "queues"].contains(&&*key)
                || FILE_ENDINGS.iter().any(|end| key.ends_with(end))
        };
        match map.data.keys().chain(map.binary_data.keys()).find(is_file) {
            Some(key) if found.is_none() => {
                Err(FileError::new(name, format_args!("{NO_KEY}; is `{key}` misspelt?")))
            }
            _ => Ok(found),
        }
    }

    pub(super) fn yunikorns_default() -> Self {
        Self { key: "queues.yaml", bytes: YUNIKORNS_DEFAULT.into() }
    }

    /// Unpacked. Errors call it by its key, after `prefix`.
    pub(super) fn source(&self, prefix: &str) -> Result<Source, FileError> {
        Source::read(&format!("{prefix}{}", self.key), &self.bytes[..])
    }

    /// A ConfigMap of this name that holds nothing else.
    pub(super) fn to_config_map(&self, name: &str) -> Value {
        let (field, value) = match str::from_utf8(&self.bytes) {
            Ok(text) => ("data", json!(text)),
            Err(_) => ("binaryData", json!(ByteString(self.bytes.clone()))),
        };
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, field: {self.key: value}})
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::io::Write;

    use flate2::write::GzEncoder;

    use super::*;

    pub(in crate::config) fn packed(text: &str) -> ByteString {
        let mut packer = GzEncoder::new(Vec::new(), Default::default());
        packer.write_all(text.as_bytes()).unwrap();
        ByteString(packer.finish().unwrap())
    }

    #[test]
    fn packed_queues_go_before_plain_ones_and_a_copy_has_the_same() {
        let mut map = ConfigMap::default();
        let text = |map: &ConfigMap| {
            let queues = Queues::of("map", map).unwrap().unwrap();
            let copy = serde_json::from_value(queues.to_config_map("copy")).unwrap();
            assert_eq!(Queues::of("copy", &copy).unwrap().as_ref(), Some(&queues));
            queues.source("").unwrap().bytes
        };
        map.data.insert("queues.yaml".into(), "plain".into());
        assert_eq!(text(&map), b"plain");
        map.binary_data.insert("queues.yaml.gz".into(), packed("packed"));
        assert_eq!(text(&map), b"packed");
    }

    #[test]
    fn a_misspelt_key_is_not_taken_for_none() {
        let mut map = ConfigMap::default();
        map.data.insert("log.level".into(), "INFO".into());
        assert_eq!(Queues::of("map", &map).unwrap(), None);
        map.data.insert("queue.yaml".into(), "partitions: []".into());
        assert!(Queues::of("map", &map).unwrap_err().to_string().contains("`queue.yaml` misspelt"));
    }
}
