//! A site's own names for accounts, partitions, GPUs and features, and what its QOS mean.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use allot_model::{FileError, Selector, Span, YamlFile};
use serde::Deserialize;

const USUAL_PATH: &str = "/etc/allot/slurm.yaml";
const PATH_VARIABLE: &str = "ALLOT_SLURM_SITE";
/// Among `accounts`, it stands for every name that has no entry.
const ANY: &str = "*";
pub(crate) const GPU_MODEL: &str = "gpu-model";
pub(crate) const USUAL_QOS: &str = "normal";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Site {
    cluster: Option<String>,
    accounts: BTreeMap<String, String>,
    partitions: BTreeMap<String, String>,
    qos: BTreeMap<String, Qos>,
    gpus: BTreeMap<String, Vec<String>>,
    features: BTreeMap<String, Selector>,
}

/// Defaults, each for a job that does not set it by an option.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Qos {
    pub(crate) queue: Option<String>,
    pub(crate) priority: Option<i32>,
    pub(crate) time_limit: Option<Span>,
    pub(crate) preemptible: Option<bool>,
}

impl Site {
    pub(crate) fn load() -> Result<Self, FileError> {
        let named = std::env::var_os(PATH_VARIABLE).filter(|it| !it.is_empty()).map(PathBuf::from);
        match named.or_else(|| Path::new(USUAL_PATH).exists().then(|| USUAL_PATH.into())) {
            Some(path) => Ok(YamlFile::open(&path)?.parse()?.unwrap_or_default()),
            None => Ok(Self::default()),
        }
    }

    pub(crate) fn cluster(&self) -> &str {
        self.cluster.as_deref().unwrap_or("allot")
    }

    /// For the value of `--clusters`.
    pub(crate) fn check_clusters(&self, list: &str) -> Result<(), String> {
        if list.split(',').any(|name| [self.cluster(), "all", "-1"].contains(&name)) {
            Ok(())
        } else {
            Err(format!("the only cluster is `{}`", self.cluster()))
        }
    }

    pub(crate) fn queue<'a>(&'a self, account: &'a str) -> &'a str {
        self.accounts.get(account).or(self.accounts.get(ANY)).map_or(account, String::as_str)
    }

    pub(crate) fn partition<'a>(&'a self, name: &'a str) -> &'a str {
        self.partitions.get(name).map_or(name, String::as_str)
    }

    /// What the site calls that queue. There is at least one name.
    pub(crate) fn account_names<'a>(&'a self, queue: &'a str) -> Vec<&'a str> {
        names_of(&self.accounts, queue)
    }

    pub(crate) fn partition_names<'a>(&'a self, partition: &'a str) -> Vec<&'a str> {
        names_of(&self.partitions, partition)
    }

    /// The site's name for a partition: the one that was `asked` for, if it has several.
    pub(crate) fn partition_name<'a>(&'a self, partition: &'a str, asked: Option<&str>) -> &'a str {
        let mut names = self.partitions.iter().filter(|(_, ours)| *ours == partition);
        let chosen = names.clone().find(|(name, _)| Some(name.as_str()) == asked);
        chosen.or_else(|| names.next()).map_or(partition, |(name, _)| name)
    }

    pub(crate) fn names_a_partition_twice(&self) -> bool {
        self.partitions.values().any(|partition| self.partition_names(partition).len() > 1)
    }

    /// `Ok(None)` if it changes nothing, or the site has no QOS.
    pub(crate) fn qos(&self, name: &str) -> Result<Option<&Qos>, String> {
        match self.qos.get(name) {
            None if name != USUAL_QOS && !self.qos.is_empty() => {
                let known = Vec::from_iter(self.qos_names()).join(", ");
                Err(format!("this site has no QOS `{name}`, only {known}"))
            }
            found => Ok(found),
        }
    }

    pub(crate) fn qos_names(&self) -> impl Iterator<Item = &str> {
        self.qos.keys().map(String::as_str)
    }

    /// The values of [`GPU_MODEL`] that a type stands for.
    pub(crate) fn gpu_models(&self, kind: &str) -> Vec<String> {
        // Slurm's types are mostly in lower case, and NVIDIA's names in upper.
        let mut spellings = vec![kind.to_uppercase(), kind.to_owned()];
        spellings.dedup();
        self.gpus.get(kind).cloned().unwrap_or(spellings)
    }

    pub(crate) fn gpu_type(&self, model: &str) -> String {
        let named = self.gpus.iter().find(|(_, models)| models.iter().any(|own| own == model));
        named.map_or(model.to_lowercase(), |(kind, _)| kind.clone())
    }

    /// Unless the site says otherwise, `F` is the label `F=true`, and `K=V` is itself.
    pub(crate) fn feature(&self, name: &str) -> Selector {
        self.features.get(name).cloned().unwrap_or_else(|| {
            let ((label, value), mut selector) =
                (name.split_once('=').unwrap_or((name, "true")), Selector::default());
            selector.allow(label, value);
            selector
        })
    }

    pub(crate) fn features(&self) -> impl Iterator<Item = (&str, &Selector)> {
        self.features.iter().map(|(name, selector)| (name.as_str(), selector))
    }
}

fn names_of<'a>(table: &'a BTreeMap<String, String>, ours: &'a str) -> Vec<&'a str> {
    let theirs = table.iter().filter(|(name, target)| *target == ours && *name != ANY);
    let names = Vec::from_iter(theirs.map(|(name, _)| name.as_str()));
    if names.is_empty() { vec![ours] } else { names }
}
