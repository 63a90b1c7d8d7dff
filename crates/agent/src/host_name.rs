//! The name of this machine.

/// What the machine calls itself, which names its node unless `--name` does.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
