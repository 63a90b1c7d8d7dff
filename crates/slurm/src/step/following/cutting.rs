//! What cuts a step short: a signal to `srun`, a time limit, or tasks that are late.

use std::time::Duration;

use allot_client::terminal;
use allot_model::{Signal, Span};
use nix::sys::signal::Signal as Caught;
use tokio::time::{Instant, sleep, sleep_until};

use super::Following;
use crate::node::messages::{Ending, Order};
use crate::say;
use crate::signals::Signals;

/// From SIGTERM to SIGKILL: for tasks that may have work to save, and for those of an `srun` that
/// somebody wants gone.
pub(super) const LONG_GRACE: Span = Span::from_seconds(30);
pub(super) const SHORT_GRACE: Span = Span::from_seconds(2);
/// After a signal, `srun` waits no longer for nodes that it cannot reach or a reader that stalls.
const LEAVING_TIME: Duration = Duration::from_secs(5);
/// A second Ctrl-C within this time ends the step.
const INSISTING_TIME: Duration = Duration::from_secs(1);

impl Following<'_> {
    /// Returns if `srun` is to end before its tasks are known to have.
    pub(super) async fn heed(&self, signals: &mut Signals) {
        let (mut last_interrupt, mut leaving) = (None::<Instant>, None);
        loop {
            let signal = tokio::select! {
                signal = signals.next() => signal,
                () = sleep_until(leaving.unwrap_or_else(Instant::now)), if leaving.is_some() => {
                    if !self.progress.borrow().is_job_stopping {
                        return;
                    }
                    leaving = None;
                    continue;
                }
            };
            let is_fatal = match signal {
                Caught::SIGINT => self.interrupt(last_interrupt.replace(Instant::now())),
                Caught::SIGTERM | Caught::SIGHUP | Caught::SIGQUIT => true,
                other => {
                    self.pass_on(other);
                    false
                }
            };
            if is_fatal {
                self.progress.send_modify(|it| it.ended_by = Some(Ending::Signal(signal as u8)));
                self.order(&Order::Terminate(SHORT_GRACE));
                leaving.get_or_insert(Instant::now() + LEAVING_TIME);
            }
        }
    }

    /// Returns whether the user insists.
    fn interrupt(&self, last: Option<Instant>) -> bool {
        let insists = last.is_some_and(|last| last.elapsed() < INSISTING_TIME);
        if insists || self.strictness.quits_on_interrupt {
            self.order(&Order::Signal(Signal::INT));
        } else {
            say::note("interrupt (one more within 1 sec to abort)");
        }
        insists
    }

    fn pass_on(&self, signal: Caught) {
        match (signal, terminal::size(), signal.as_str().parse()) {
            (Caught::SIGWINCH, Some(size), _) => self.order(&Order::Resize(size)),
            (Caught::SIGWINCH, None, _) | (.., Err(_)) => {}
            (.., Ok(signal)) => self.order(&Order::PassOn(signal)),
        }
    }

    pub(super) async fn limit_time(&self) {
        let Some(limit) = self.strictness.time_limit else { return };
        sleep(limit.into()).await;
        say::error(format_args!("the step is stopped, at its time limit of {limit}"));
        self.terminate(LONG_GRACE);
    }

    pub(super) async fn limit_stragglers(&self) {
        let Some(patience) = self.strictness.after_first_end else { return };
        self.until(|progress| progress.ending.is_some()).await;
        sleep(patience).await;
        say::error(format_args!("First task exited {}s ago", patience.as_secs()));
        self.order(&Order::Signal(Signal::KILL));
    }
}
