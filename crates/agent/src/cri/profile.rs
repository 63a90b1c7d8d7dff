//! What a runtime tells of itself.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::Runtime;
use super::messages::{
    CgroupDriver, RuntimeConfigRequest, StatusRequest, VersionRequest, VersionResponse,
};
use crate::ContainerOptions;

const DEFAULT_SLICE: &str = "allot.slice";
const CRIO_CDI_FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];
/// These read CDI specs, and yet ignore the field in which devices are asked for.
const DEAF_TO_CDI: [&str; 2] = ["1.7.0", "1.7.1"];

pub(super) struct Profile {
    version: VersionResponse,
    /// containerd before 2.0 and CRI-O before 1.28 lack the call that tells this.
    driver: Option<CgroupDriver>,
    /// containerd's configuration, whose form the interface leaves open. It may hold passwords.
    config: Value,
}

impl Runtime {
    pub(super) async fn version(&self, socket: &Path) -> Result<VersionResponse> {
        let version = self.call(VersionRequest { version: "v1".into() }).await;
        version.with_context(|| format!("no CRI runtime answers at {}", socket.display()))
    }

    pub(super) async fn profile(&self, socket: &Path) -> Result<Profile> {
        let version = self.version(socket).await?;
        let driver = match self.call(RuntimeConfigRequest {}).await {
            Ok(answer) => answer.linux.map(|linux| linux.cgroup_driver()),
            Err(failure) if failure.is_unanswered() => return Err(failure.into()),
            Err(_) => None,
        };
        let info = self.call(StatusRequest { verbose: true }).await?.info;
        let config = info.get("config").and_then(|text| serde_json::from_str(text).ok());
        Ok(Profile { version, driver, config: config.unwrap_or_default() })
    }
}

impl Profile {
    pub(super) fn is_containerd(&self) -> bool {
        self.version.runtime_name == "containerd"
    }

    /// Absent if the runtime does not say.
    pub(super) fn uses_systemd(&self) -> Option<bool> {
        match self.driver {
            Some(driver) => Some(driver == CgroupDriver::Systemd),
            None if self.is_containerd() => Some(
                self.default_options()["SystemdCgroup"] == true
                    || self.config["systemdCgroup"] == true,
            ),
            None => None,
        }
    }

    /// With none, the runtime chooses. containerd's choice does not suit its own systemd driver.
    pub(super) fn cgroup_parent<'a>(&self, options: &'a ContainerOptions) -> Option<&'a str> {
        match &options.cgroup_parent {
            None if self.uses_systemd() == Some(true) => Some(DEFAULT_SLICE),
            named => named.as_deref(),
        }
    }

    /// Where it looks for CDI specs. Empty if it takes no CDI devices.
    pub(super) fn cdi_folders(&self) -> Vec<PathBuf> {
        // CRI-O learnt to take them in the release in which it learnt to tell its driver.
        if self.version.runtime_name == "cri-o" && self.driver.is_some() {
            return CRIO_CDI_FOLDERS.map(PathBuf::from).into();
        }
        let version = self.version.runtime_version.trim_start_matches('v');
        let release = version.split(['-', '~', '+']).next().unwrap_or(version);
        if self.config["enableCDI"] == false || DEAF_TO_CDI.contains(&release) {
            return Vec::new();
        }
        let folders = self.config["cdiSpecDirs"].as_array().into_iter().flatten();
        folders.filter_map(Value::as_str).map(PathBuf::from).collect()
    }

    /// Whether containers are known to start through NVIDIA's runtime.
    pub(super) fn defaults_to_nvidia(&self) -> bool {
        self.default_options()["BinaryName"].as_str().is_some_and(|name| name.contains("nvidia"))
    }

    fn default_options(&self) -> &Value {
        let containerd = &self.config["containerd"];
        let name = containerd["defaultRuntimeName"].as_str().unwrap_or_default();
        &containerd["runtimes"][name]["options"]
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.version.runtime_name, self.version.runtime_version)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn profile(name: &str, version: &str, driver: Option<CgroupDriver>, config: Value) -> Profile {
        let version =
            VersionResponse { runtime_name: name.into(), runtime_version: version.into() };
        Profile { version, driver, config }
    }

    #[test]
    fn the_call_tells_the_driver_and_else_the_options_of_the_default_runtime() {
        let uses_systemd = |driver, default: &str| {
            let runtimes =
                json!({"a": {"options": {"SystemdCgroup": true}}, "b": {"options": null}});
            let config =
                json!({"containerd": {"defaultRuntimeName": default, "runtimes": runtimes}});
            profile("containerd", "1.7.24", driver, config).uses_systemd()
        };
        assert_eq!(uses_systemd(None, "a"), Some(true));
        assert_eq!(uses_systemd(None, "b"), Some(false));
        assert_eq!(uses_systemd(Some(CgroupDriver::Systemd), "b"), Some(true));
        assert_eq!(profile("cri-o", "1.27.0", None, Value::Null).uses_systemd(), None);
    }

    #[test]
    fn only_a_runtime_that_would_heed_them_takes_cdi_devices() {
        let takes = |version, config| {
            !profile("containerd", version, None, config).cdi_folders().is_empty()
        };
        let switched = |is_on| json!({"enableCDI": is_on, "cdiSpecDirs": ["/etc/cdi"]});
        assert!(!takes("1.6.20~ds1", json!({})));
        assert!(!takes("v1.7.1", switched(true)));
        assert!(!takes("1.7.12", switched(false)));
        assert!(takes("1.7.12", switched(true)));
        assert!(takes("v2.4.3", json!({"cdiSpecDirs": ["/etc/cdi"]})));
        let crio = |driver| profile("cri-o", "1", driver, Value::Null).cdi_folders().len();
        assert_eq!([None, Some(CgroupDriver::Systemd)].map(crio), [0, 2]);
    }
}
