//! Each namespace's share of the scheduler's time for the work that its claims cause.

use std::collections::HashMap;

use allot_model::{Name, Time};

use super::demand::Hindrance;

/// A step is about what one operator of a selector takes.
const STEPS_PER_SECOND: u64 = 2_000_000;
/// So that a new leader can try an ordinary selector on a large cluster's devices at once.
const STEPS_AT_ONCE: u64 = 10_000_000;

#[derive(Debug, Default)]
pub(super) struct Shares {
    by_namespace: HashMap<Name, Share>,
    second: u64,
}

/// The steps that a namespace has taken, less those that time has made up for.
#[derive(Debug, Default)]
pub(super) struct Share(u64);

impl Shares {
    pub(super) fn of(&mut self, namespace: &Name, now: Time) -> &mut Share {
        let second = now.milliseconds() / 1000;
        let passed = second.saturating_sub(std::mem::replace(&mut self.second, second));
        if passed > 0 {
            self.by_namespace.retain(|_, Share(spent)| {
                *spent = spent.saturating_sub(passed.saturating_mul(STEPS_PER_SECOND));
                *spent > 0
            });
        }
        self.by_namespace.entry(namespace.clone()).or_default()
    }
}

impl Share {
    /// Any one piece of work is allowed while some of the share is left, so that even a large piece
    /// gets its turn.
    pub(super) fn spend(&mut self, steps: u64) -> Result<(), Hindrance> {
        if self.0 >= STEPS_AT_ONCE {
            return Err(Hindrance::Busy);
        }
        self.0 += steps;
        Ok(())
    }
}
