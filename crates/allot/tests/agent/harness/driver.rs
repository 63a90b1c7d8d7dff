//! A stand-in for NVIDIA's driver. `nvml.c` says what the letters for GPUs mean.

use std::fs;
use std::process::Command;

use super::Node;

impl Node {
    pub(crate) fn set_gpus(&self, letters: &str) {
        fs::write(self.path("gpus.new"), letters).unwrap();
        fs::rename(self.path("gpus.new"), self.path("gpus")).unwrap();
    }

    /// Makes `agent`, which must lead to allot, find the stand-in.
    pub(crate) fn with_driver(&self, mut agent: Command) -> Command {
        if !self.path("nvml.c").exists() {
            fs::write(self.path("nvml.c"), include_str!("../nvml.c")).unwrap();
            let mut compile = Command::new("cc");
            compile.args(["-shared", "-fPIC", "-o", "libnvidia-ml.so.1", "nvml.c"]);
            assert!(compile.current_dir(&self.folder).status().unwrap().success());
        }
        agent.env("LD_LIBRARY_PATH", self.folder.path()).env("STAND_IN", self.path("gpus"));
        agent.env_remove("CUDA_VISIBLE_DEVICES");
        agent
    }

    pub(crate) fn launch_with_gpus(&mut self, letters: &str) {
        self.set_gpus(letters);
        self.launch_through(self.with_driver(Command::new(env!("CARGO_BIN_EXE_allot"))));
    }
}
