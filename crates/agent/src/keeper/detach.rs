//! Cuts the nursery, and each keeper, loose from the agent that started them.

use nix::sys::signal::{SigHandler, Signal, signal};
use procfs::process::Process;
use rustix::process::{getpid, set_child_subreaper, setsid};

pub(super) fn as_nursery() -> anyhow::Result<()> {
    close_inherited_files()?;
    reset_signals()?;
    // The kernel then reaps the keepers.
    set_handler(Signal::SIGCHLD, SigHandler::SigIgn)?;
    // Ctrl-C at the agent's terminal must not reach tasks.
    setsid()?;
    Ok(rustix::thread::set_name(c"allot-nursery")?)
}

pub(super) fn as_keeper() -> anyhow::Result<()> {
    set_handler(Signal::SIGCHLD, SigHandler::SigDfl)?;
    // The agent must see its line to the nursery close if that dies.
    nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    setsid()?;
    // Orphans become our children instead of init's, so none can slip away by forking twice.
    set_child_subreaper(Some(getpid()))?;
    Ok(rustix::thread::set_name(c"allot-keeper")?)
}

/// Whoever started the agent may have left files open in it, and tasks must not get those.
#[allow(unsafe_code)]
fn close_inherited_files() -> anyhow::Result<()> {
    let open: Vec<_> = Process::myself()?.fd()?.flatten().map(|file| file.fd).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: Nothing in this process owns a descriptor yet. Those that made the list are
        // closed by now, and closing them again only fails.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// A signal that `nohup` or a shell made the agent ignore would stay ignored in tasks.
fn reset_signals() -> nix::Result<()> {
    use Signal::{SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU};
    for each in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU] {
        set_handler(each, SigHandler::SigDfl)?;
    }
    set_handler(SIGPIPE, SigHandler::SigIgn)
}

#[allow(unsafe_code)]
fn set_handler(which: Signal, handler: SigHandler) -> nix::Result<()> {
    // SAFETY: It is only ever the default or ignoring, and neither runs code of ours.
    unsafe { signal(which, handler) }.map(drop)
}
