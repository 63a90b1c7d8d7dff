//! Reads a file as the scheduler would read what it holds, with no cluster.

use allot_import::Source;
use allot_import::config::is_yunikorn;
use allot_model::{Config, FileError, Window, YamlFile};
use serde_json::Value;

use super::config_map::OPTIONAL;
use super::publisher::Document;
use super::queues::{NO_KEY, Queues};
use super::windows::KEY as WINDOWS;
use super::{Windows, read};
use crate::object::ConfigMap;

/// What `allot kube` makes of a file.
#[derive(Debug)]
pub struct Checked {
    pub config: Config,
    pub windows: Vec<Window>,
    /// What has no effect, or another than its writer may expect.
    pub notes: Vec<String>,
}

impl Checked {
    /// Whether it is in a form that `allot kube` takes and the server does not.
    pub fn is_only_for_kube(source: &Source) -> bool {
        holds_objects(source) || is_yunikorn(&source.bytes)
    }

    /// Queues in either format, or Kubernetes objects among which is the ConfigMap.
    pub fn read(source: &Source) -> Result<Self, FileError> {
        if !holds_objects(source) {
            let (config, notes) = read(source)?;
            return Ok(Self { config, windows: Vec::new(), notes });
        }
        let mut maps = config_maps(source)?;
        if maps.len() > 1 {
            maps.retain(|map| {
                map.data.contains_key(WINDOWS)
                    || &*map.metadata.name == OPTIONAL
                    || Queues::of("", map).is_ok_and(|queues| queues.is_some())
            });
        }
        match &maps[..] {
            [map] => Self::of(&source.name, map),
            [] => {
                let cause = "holds no object of `kind: ConfigMap` with queues or windows";
                Err(FileError::new(&source.name, cause))
            }
            several => {
                let names = Vec::from_iter(several.iter().map(|map| &*map.metadata.name));
                let cause = format!("holds the ConfigMaps {}; give only one", names.join(", "));
                Err(FileError::new(&source.name, cause))
            }
        }
    }

    /// A file that holds only windows.
    pub fn read_windows(source: &Source) -> Result<Vec<Window>, FileError> {
        Ok(Windows::parse(&source.name, &source.bytes)?.list)
    }

    fn of(file: &str, map: &ConfigMap) -> Result<Self, FileError> {
        let (prefix, found) = (format!("{file}, key "), Queues::of(file, map)?);
        let is_blank = found.is_none();
        let queues = found.unwrap_or_else(Queues::yunikorns_default);
        let (config, mut notes) = read(&queues.source(&prefix)?)?;
        if is_blank {
            let outcome = "so the queues in force would stay, or each namespace have one";
            notes = vec![FileError::new(file, format_args!("{NO_KEY}, {outcome}")).to_string()];
        }
        let windows = map.data.get(WINDOWS).map_or("", String::as_str);
        let windows = Windows::parse(&format!("{prefix}{WINDOWS}"), windows.as_bytes())?.list;
        Ok(Self { config, windows, notes })
    }
}

/// No configuration has this key. At the start of a line it is found even if the file is broken.
fn holds_objects(source: &Source) -> bool {
    let text = String::from_utf8_lossy(&source.bytes);
    let has_key = |documents: Vec<Value>| documents.iter().any(|it| it["apiVersion"].is_string());
    text.split(['\n', '\r']).any(|line| line.starts_with("apiVersion:"))
        || text.contains("apiVersion") && serde_saphyr::from_multiple(&text).is_ok_and(has_key)
}

/// From any number of documents, each an object or a `List` of them.
fn config_maps(source: &Source) -> Result<Vec<ConfigMap>, FileError> {
    let file = YamlFile::read(&source.name, &source.bytes[..])?;
    let fault = |cause: &dyn std::fmt::Display| FileError::new(&source.name, cause);
    let text = String::from_utf8_lossy(&source.bytes);
    let documents: Vec<Value> = serde_saphyr::from_multiple(&text)
        // A second reading gives the error in the usual words, with its line.
        .map_err(|error| file.parse::<Value>().err().unwrap_or_else(|| fault(&error)))?;
    let objects = documents.iter().flat_map(|document| match document["items"].as_array() {
        Some(items) => items.as_slice(),
        None => std::slice::from_ref(document),
    });
    let maps = objects.filter(|object| object["kind"] == "ConfigMap");
    maps.map(|map| config_map(map).map_err(|cause| fault(&cause))).collect()
}

/// Of the metadata, which a manifest may leave empty, only the name matters.
fn config_map(object: &Value) -> Result<ConfigMap, String> {
    let mut map = ConfigMap::default();
    map.metadata.name = object["metadata"]["name"].as_str().unwrap_or_default().into();
    let entries = |field: &str| object[field].as_object().into_iter().flatten();
    for (key, value) in entries("data") {
        let text = value.as_str().ok_or_else(|| {
            format!("`{key}` under `data` must be text; write `{key}: |`, or put it in quotes")
        })?;
        map.data.insert(key.clone(), text.to_owned());
    }
    for (key, value) in entries("binaryData") {
        let text = value.as_str().unwrap_or_default().split_whitespace().collect::<String>();
        let bytes = serde_json::from_value(text.into());
        let bytes = bytes.map_err(|_| format!("`{key}` under `binaryData` is not base64"))?;
        map.binary_data.insert(key.clone(), bytes);
    }
    Ok(map)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::queues::tests::packed;

    const PRINTED: &str = "\
apiVersion: v1
data:
  allot.yaml: |
    queues:
      - name: lab
  windows: |
    - {name: repair, nodes: [n0], from: 2027-01-31T14:00Z, until: 2027-01-31T17:00Z}
kind: ConfigMap
metadata:
  creationTimestamp: null
  name: allot
";

    fn check(text: &str) -> Result<Checked, String> {
        let source = Source::read("map.yaml", text.as_bytes()).unwrap();
        assert!(Checked::is_only_for_kube(&source), "{text}");
        Checked::read(&source).map_err(|error| error.to_string())
    }

    #[test]
    fn a_config_map_is_found_alone_in_a_list_and_among_other_objects() {
        let other = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\ndata: {a: b}\n";
        let list =
            format!("apiVersion: v1\nkind: List\nitems:\n- {}", PRINTED.replace('\n', "\n  "));
        let from_windows = format!("\u{feff}{}", PRINTED.replace('\n', "\r\n"));
        for text in [PRINTED, &list, &format!("---\n{other}---\n{PRINTED}"), &from_windows] {
            let Checked { config, windows, .. } = check(text).unwrap();
            assert_eq!((&*config.queues[0].name, &*windows[0].name), ("lab", "repair"));
        }
        let queues = "partitions: [{name: default, queues: [{name: root, queues: [{name: lab}]}]}]";
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "binaryData": {"queues.yaml.gz": packed(queues)}});
        for text in [queues, &map.to_string()] {
            assert_eq!(check(text).unwrap().config.queues[0].name, "lab");
        }
        assert!(check(other).unwrap().notes[0].contains("has none of the keys"));
    }

    #[test]
    fn a_fault_is_named_with_its_key_and_place() {
        for (good, bad, words) in [
            ("name: lab", "nmae: lab", "map.yaml, key allot.yaml:2:5: unknown key `nmae`"),
            ("T17", "T13", "map.yaml, key windows:1:"),
            ("allot.yaml: |", "allot.yaml:", "`allot.yaml` under `data` must be text"),
            ("allot.yaml", "allot.yml", "is `allot.yml` misspelt?"),
            ("kind: ConfigMap", "kind: [", "map.yaml:"),
            ("kind: ConfigMap", "kind: Secret", "holds no object of `kind: ConfigMap`"),
        ] {
            let error = check(&PRINTED.replace(good, bad)).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
        assert!(check(&format!("{PRINTED}---\n{PRINTED}")).unwrap_err().contains("give only one"));
    }
}
