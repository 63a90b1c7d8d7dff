//! How long tasks may be expected to run. It guides choices and estimates, and never a promise.

use std::collections::VecDeque;

use allot_model::{Name, Span};
use rustc_hash::FxHashMap;

use crate::base::amounts::Resource;
use crate::state::job::Owner;
use crate::state::shape::Shape;

/// How many of a user's tasks are remembered, and how many of those make one expectation.
const REMEMBERED: usize = 16;
const AVERAGED: usize = 2;

#[derive(Debug, Clone, Default)]
pub(crate) struct RunTimes {
    /// The latest first.
    by_user: FxHashMap<Name, VecDeque<(Kind, Span)>>,
    /// A moving mean of everybody's.
    typical: Option<Span>,
}

/// What tells one user's jobs apart before they have run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Kind {
    time_limit: Option<Span>,
    /// The CPUs and GPUs of a task, and the tasks of a gang.
    size: (i64, i64, u32),
}

impl Kind {
    fn of(shape: &Shape) -> Self {
        let [cpus, gpus] = [Resource::CPU, Resource::GPU].map(|it| shape.asks[0].get(&it));
        Self { time_limit: shape.time_limit, size: (cpus, gpus, shape.gang.iter().flatten().sum()) }
    }
}

impl RunTimes {
    pub(crate) fn learn(&mut self, owner: &Owner, shape: &Shape, ran: Span) {
        let (before, count) = (self.typical.unwrap_or(ran).milliseconds(), REMEMBERED as u64);
        let typical = before - before / count + ran.milliseconds() / count;
        self.typical = Some(Span::from_milliseconds(typical));
        let latest = self.by_user.entry(owner.user.clone()).or_default();
        latest.truncate(REMEMBERED - 1);
        latest.push_front((Kind::of(shape), ran));
    }

    /// The mean of the user's latest tasks that are most like it, within its time limit. For a new
    /// user it is that limit, or else what is typical.
    pub(crate) fn expected(&self, owner: &Owner, shape: &Shape) -> Option<Span> {
        let (latest, kind) = (self.by_user.get(&owner.user), Kind::of(shape));
        let mean = |is_like: &dyn Fn(&Kind) -> bool| {
            let like = latest?.iter().filter(|(other, _)| is_like(other)).take(AVERAGED);
            let (count, sum) =
                like.fold((0, 0), |(count, sum), (_, ran)| (count + 1, sum + ran.milliseconds()));
            sum.checked_div(count).map(Span::from_milliseconds)
        };
        let learnt = mean(&|other| *other == kind)
            .or_else(|| mean(&|other| other.time_limit == kind.time_limit))
            .or_else(|| mean(&|_| true));
        learnt.into_iter().chain(kind.time_limit).min().or(self.typical)
    }
}
