//! When a task must be asked to stop, and when it must be killed.

use std::time::Duration;

use allot_model::protocol::Interruption;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// Time since boot. Unlike an `Instant`, it can be passed from one process to another.
pub(crate) type Moment = Duration;

pub(crate) fn now() -> Moment {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Window {
    terminate: Moment,
    kill: Moment,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    Run,
    Terminate(Interruption),
    Kill(Interruption),
}

#[derive(Default)]
pub(crate) struct Deadlines(Vec<(Interruption, Window)>);

impl Window {
    pub(crate) fn new(terminate: Moment, grace: Duration) -> Self {
        Self { terminate, kill: terminate.saturating_add(grace) }
    }

    /// For a message `sent` to the server and answered. The server starts the task elsewhere no
    /// sooner than `node_timeout` after it, which leaves a tenth of that time for dying.
    pub(crate) fn lease(sent: Moment, node_timeout: Duration) -> Self {
        Self { terminate: sent + node_timeout * 3 / 4, kill: sent + node_timeout * 9 / 10 }
    }

    pub(crate) fn has_closed(self, now: Moment) -> bool {
        self.kill <= now
    }
}

impl Demand {
    pub(crate) fn interruption(self) -> Option<Interruption> {
        match self {
            Self::Run => None,
            Self::Terminate(why) | Self::Kill(why) => Some(why),
        }
    }
}

impl Deadlines {
    /// Replaces the window for `why`. One that has opened can only be shortened.
    pub(crate) fn set(&mut self, why: Interruption, window: Window, now: Moment) {
        match self.0.iter_mut().find(|(other, _)| *other == why) {
            Some((_, open)) if open.terminate <= now => open.kill = open.kill.min(window.kill),
            Some((_, ahead)) => *ahead = window,
            None => self.0.push((why, window)),
        }
    }

    /// The first window to open gives the reason, and the first to close gives the end.
    pub(crate) fn demand(&self, now: Moment) -> Demand {
        let open = || self.0.iter().filter(|(_, window)| window.terminate <= now);
        match open().min_by_key(|(_, window)| window.terminate) {
            None => Demand::Run,
            Some((why, _)) if open().any(|(_, window)| window.kill <= now) => Demand::Kill(*why),
            Some((why, _)) => Demand::Terminate(*why),
        }
    }

    pub(crate) fn next(&self, now: Moment) -> Option<Moment> {
        let moments = self.0.iter().flat_map(|(_, window)| [window.terminate, window.kill]);
        moments.filter(|moment| *moment > now).min()
    }
}

#[cfg(test)]
mod tests {
    use Interruption::{Disconnected, Stopped, TimedOut};

    use super::*;

    fn at(seconds: u64) -> Moment {
        Duration::from_secs(seconds)
    }

    #[test]
    fn a_stop_during_the_grace_of_a_timeout_shortens_it_and_keeps_the_reason() {
        let mut deadlines = Deadlines::default();
        deadlines.set(TimedOut, Window::new(at(10), at(30)), at(0));
        assert_eq!((deadlines.demand(at(9)), deadlines.next(at(9))), (Demand::Run, Some(at(10))));
        deadlines.set(Stopped, Window::new(at(11), at(1)), at(11));
        assert_eq!(deadlines.demand(at(11)), Demand::Terminate(TimedOut));
        assert_eq!(deadlines.demand(at(12)), Demand::Kill(TimedOut));
    }

    #[test]
    fn a_lease_is_renewed_only_until_it_has_run_out() {
        let mut deadlines = Deadlines::default();
        deadlines.set(Disconnected, Window::lease(at(0), at(100)), at(0));
        deadlines.set(Disconnected, Window::lease(at(50), at(100)), at(51));
        assert_eq!(deadlines.demand(at(124)), Demand::Run);
        deadlines.set(Disconnected, Window::lease(at(126), at(100)), at(126));
        assert_eq!(deadlines.demand(at(126)), Demand::Terminate(Disconnected));
        assert_eq!(deadlines.demand(at(140)), Demand::Kill(Disconnected));
    }
}
