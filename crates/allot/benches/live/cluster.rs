//! `allot up` with its defaults, in a folder of its own.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::{Result, command};

const ALLOT: &str = env!("CARGO_BIN_EXE_allot");

pub(crate) struct Cluster {
    home: TempDir,
    up: Child,
}

impl Cluster {
    /// Returns when the server says that it listens.
    pub(crate) fn start() -> Result<Self> {
        // Beside the build, since a temporary folder in memory would make commits free.
        let home = TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        let mut up =
            allot(ALLOT, &home, "up --listen 127.0.0.1:0").stderr(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(up.stderr.take().ok_or("no pipe")?).lines();
        lines.find(|line| line.as_ref().is_ok_and(|line| line.contains("listens")));
        std::thread::spawn(|| lines.count());
        Ok(Self { home, up })
    }

    pub(crate) fn allot(&self, arguments: &str) -> Command {
        self.command(ALLOT, arguments)
    }

    /// A program that is a client of this cluster.
    pub(crate) fn command(&self, program: &str, arguments: &str) -> Command {
        allot(program, &self.home, arguments)
    }

    /// A file of one line in the server's folder.
    pub(crate) fn read(&self, name: &str) -> Result<String> {
        Ok(std::fs::read_to_string(self.home.path().join(name))?.trim().to_owned())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.up.kill().and_then(|()| self.up.wait());
    }
}

fn allot(binary: &str, home: &TempDir, arguments: &str) -> Command {
    let mut command = command(binary, arguments);
    command.env("ALLOT_HOME", home.path());
    command
}
