//! A node whose GPUs are those of the [`StandIn`].

use std::process::Command;

use super::Node;
use super::stand_in::StandIn;

impl Node {
    pub(crate) fn set_gpus(&self, letters: &str) {
        StandIn(self.folder.path()).set_gpus(letters);
    }

    pub(crate) fn set_gpu_use(&self, lines: &str) {
        StandIn(self.folder.path()).set_use(lines);
    }

    /// Makes `agent`, which must lead to allot, find the stand-in.
    pub(crate) fn with_driver(&self, mut agent: Command) -> Command {
        StandIn(self.folder.path()).show_to(&mut agent);
        agent
    }

    pub(crate) fn launch_with_gpus(&mut self, letters: &str) {
        self.set_gpus(letters);
        self.launch_through(self.with_driver(Command::new(env!("CARGO_BIN_EXE_allot"))));
    }
}
