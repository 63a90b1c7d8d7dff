//! The signals that `srun` and `salloc` act on.

use std::io;

use futures_util::future::select_all;
use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

const FATAL: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];
const OTHERS: [Signal; 3] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGWINCH];

pub(crate) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// From now on they no longer end the process.
    pub(crate) fn listen() -> io::Result<Self> {
        let ignored = procfs::process::Process::myself().and_then(|it| it.stat());
        let under_nohup =
            ignored.is_ok_and(|stat| stat.sigignore & 1 << (Signal::SIGHUP as i32 - 1) != 0);
        let wanted =
            FATAL.into_iter().chain(OTHERS).filter(|it| *it != Signal::SIGHUP || !under_nohup);
        let listen = |signal| Ok((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        wanted.map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub(crate) async fn next(&mut self) -> Signal {
        let (_, place, _) = select_all(self.0.iter_mut().map(|(_, it)| Box::pin(it.recv()))).await;
        self.0[place].0
    }

    pub(crate) async fn next_fatal(&mut self) -> Signal {
        loop {
            let signal = self.next().await;
            if FATAL.contains(&signal) {
                return signal;
            }
        }
    }
}
