//! A stand-in for NVIDIA's driver. `nvml.c` says how to write what GPUs it has, and what they do.
//!
//! It needs nothing of the harness, so other suites can take it by its path.

use std::fs;
use std::path::Path;
use std::process::Command;

/// It keeps its files in this folder.
pub(crate) struct StandIn<'a>(pub(crate) &'a Path);

impl StandIn<'_> {
    pub(crate) fn set_gpus(&self, letters: &str) {
        self.replace("gpus", letters);
    }

    pub(crate) fn set_use(&self, lines: &str) {
        self.replace("gpus.use", lines);
    }

    /// Makes `agent`, which must lead to allot, find it.
    pub(crate) fn show_to(&self, agent: &mut Command) {
        if !self.0.join("nvml.c").exists() {
            self.replace("nvml.c", include_str!("../nvml.c"));
            let mut compile = Command::new("cc");
            compile.args(["-shared", "-fPIC", "-o", "libnvidia-ml.so.1", "nvml.c"]);
            assert!(compile.current_dir(self.0).status().unwrap().success());
        }
        agent.env("LD_LIBRARY_PATH", self.0).env("STAND_IN", self.0.join("gpus"));
        agent.env_remove("CUDA_VISIBLE_DEVICES");
    }

    fn replace(&self, name: &str, text: &str) {
        let draft = self.0.join(format!("{name}.new"));
        fs::write(&draft, text).unwrap();
        fs::rename(draft, self.0.join(name)).unwrap();
    }
}
