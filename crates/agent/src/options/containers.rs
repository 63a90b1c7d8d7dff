//! What an operator chooses about a node's containers.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use allot_model::Invalid;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerOptions {
    pub socket: PathBuf,
    pub cgroup_parent: Option<String>,
    pub mounts: Vec<Mount>,
    /// How many slots keep a sandbox. Absent: as many as the kernel has room for.
    pub warm_sandboxes: Option<u32>,
    /// A `config.json` of Docker's.
    pub registry_auth: Option<PathBuf>,
    /// How long a pull is tried again while the registry is busy.
    pub pull_patience: Duration,
    /// How long a tag is taken to mean the same image. Absent: for ever.
    pub image_refresh: Option<Duration>,
    /// How long an unused image is kept. Absent: for ever.
    pub image_retention: Option<Duration>,
    /// The percentage of the images' disk above which unused ones are removed.
    pub image_disk_limit: Option<u8>,
}

/// A path of the node that every container sees. Written `SOURCE[:TARGET][:ro]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub(crate) source: String,
    pub(crate) target: String,
    pub(crate) read_only: bool,
}

impl FromStr for Mount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let paths = text.strip_suffix(":ro").unwrap_or(text);
        let (source, target) = paths.split_once(':').unwrap_or((paths, paths));
        if !source.starts_with('/') || !target.starts_with('/') || target.contains(':') {
            return Err(Invalid::new("write it as SOURCE[:TARGET][:ro], with absolute paths"));
        }
        Ok(Self { source: source.into(), target: target.into(), read_only: paths != text })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_mount() {
        let read = |text: &str| text.parse().map(|m: Mount| (m.source, m.target, m.read_only)).ok();
        assert_eq!(read("/data"), Some(("/data".into(), "/data".into(), false)));
        assert_eq!(read("/data:ro"), Some(("/data".into(), "/data".into(), true)));
        assert_eq!(read("/srv/a:/a:ro"), Some(("/srv/a".into(), "/a".into(), true)));
        for text in ["data", "/data:a", "/a:/b:rx", ""] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
