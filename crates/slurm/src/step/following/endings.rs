//! Tells the user which of a node's tasks have failed.

use std::collections::BTreeMap;
use std::time::Duration;

use allot_model::TaskSet;
use nix::sys::signal::Signal as Caught;
use tokio::time::{Instant, sleep_until};

use crate::node::messages::Ending;
use crate::say;

/// Tasks that end alike within this time share a line.
const GATHERING_TIME: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Endings {
    count: usize,
    untold: BTreeMap<Ending, TaskSet>,
    /// Present while any is untold.
    due: Option<Instant>,
}

impl Endings {
    pub(super) fn add(&mut self, rank: u32, ending: Ending, is_news: bool) {
        self.count += 1;
        if is_news && ending.status() != 0 {
            let ranks = self.untold.entry(ending).or_default();
            *ranks = ranks.union(&TaskSet::from(rank..rank + 1));
            self.due.get_or_insert(Instant::now() + GATHERING_TIME);
        }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Tells of failures without waiting for the other tasks, which may wait for a dead one for
    /// ever.
    pub(super) async fn tell_when_due(&mut self, node: &str) {
        match self.due {
            Some(due) => sleep_until(due).await,
            None => std::future::pending().await,
        }
        self.tell(node);
    }

    pub(super) fn tell(&mut self, node: &str) {
        self.due = None;
        for (ending, ranks) in std::mem::take(&mut self.untold) {
            let noun = if ranks.len() == 1 { "task" } else { "tasks" };
            say::error(format_args!("{node}: {noun} {ranks}: {}", describe(ending)));
        }
    }
}

fn describe(ending: Ending) -> String {
    match ending {
        Ending::Code(code) => format!("Exited with exit code {code}"),
        Ending::Signal(number) => match Caught::try_from(i32::from(number)) {
            Ok(Caught::SIGKILL) => "Killed".to_owned(),
            Ok(Caught::SIGTERM) => "Terminated".to_owned(),
            Ok(Caught::SIGSEGV) => "Segmentation fault".to_owned(),
            Ok(signal) => format!("Ended by {signal}"),
            Err(_) => format!("Ended by signal {number}"),
        },
    }
}
