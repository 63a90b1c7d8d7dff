//! How GPUs get into a container.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;

use super::Runtime;
use super::profile::Profile;

const CDI_KIND: &str = "nvidia.com/gpu";

pub(crate) enum Passage {
    /// As CDI devices of these names. The runtime refuses a container whose device it cannot give.
    Cdi(Vec<String>),
    /// By `NVIDIA_VISIBLE_DEVICES`, which NVIDIA's runtime obeys.
    Variable,
    /// By that variable too, but nothing is known to obey it. A hook that we cannot see may.
    Doubtful,
}

#[derive(Deserialize)]
struct Spec {
    kind: String,
    devices: Vec<Device>,
}

#[derive(Deserialize)]
struct Device {
    name: String,
}

impl Runtime {
    /// Asked for each task, since specs are written when the driver loads, perhaps after our start.
    pub(crate) async fn passage(&self, socket: &Path, gpus: &[&str]) -> Result<Passage> {
        Ok(Passage::choose(&self.profile(socket).await?, gpus))
    }
}

impl Passage {
    pub(super) fn choose(profile: &Profile, gpus: &[&str]) -> Self {
        match cdi_names(&profile.cdi_folders(), gpus) {
            Some(names) => Self::Cdi(names),
            None if profile.defaults_to_nvidia() => Self::Variable,
            None => Self::Doubtful,
        }
    }
}

/// Absent unless the specs in `folders` describe GPUs, and each of `gpus` among them.
fn cdi_names(folders: &[PathBuf], gpus: &[&str]) -> Option<Vec<String>> {
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    let specs = entries.filter_map(|entry| read_spec(&entry.path()));
    let devices = specs.filter(|spec| spec.kind == CDI_KIND).flat_map(|spec| spec.devices);
    let known: Vec<String> = devices.map(|device| device.name).collect();
    if known.is_empty() || !gpus.iter().all(|gpu| known.iter().any(|name| name == gpu)) {
        return None;
    }
    Some(gpus.iter().map(|gpu| format!("{CDI_KIND}={gpu}")).collect())
}

/// The runtime too passes over a file that has another ending, or that it cannot read.
fn read_spec(path: &Path) -> Option<Spec> {
    match path.extension()?.to_str()? {
        "json" => serde_json::from_slice(&fs::read(path).ok()?).ok(),
        "yaml" => serde_saphyr::from_slice(&fs::read(path).ok()?).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asks_for_cdi_devices_only_if_a_spec_has_them_all() {
        let folder = tempfile::tempdir().unwrap();
        let folders = [folder.path().join("absent"), folder.path().to_owned()];
        let write = |name, text| fs::write(folder.path().join(name), text).unwrap();
        let names = |gpus| cdi_names(&folders, gpus).map(|names| names.join(" "));
        write("other.json", r#"{"kind": "amd.com/gpu", "devices": [{"name": "2"}]}"#);
        write("nvidia.yaml.old", "kind: nvidia.com/gpu\ndevices: [{name: '2'}]");
        write("torn.yaml", "kind: [");
        assert_eq!(names(&[]), None);

        write(
            "nvidia.yaml",
            "---\ncdiVersion: 0.5.0\ndevices:\n- containerEdits: {deviceNodes: [{path: /dev/nvidia0}]}\n  \
             name: \"0\"\n- name: GPU-a\nkind: nvidia.com/gpu\n",
        );
        write("mig.json", r#"{"kind": "nvidia.com/gpu", "devices": [{"name": "MIG-b"}]}"#);
        assert_eq!(names(&["0", "GPU-a"]).unwrap(), "nvidia.com/gpu=0 nvidia.com/gpu=GPU-a");
        assert_eq!(names(&["MIG-b"]).unwrap(), "nvidia.com/gpu=MIG-b");
        assert_eq!(names(&["0", "2"]), None);
    }
}
