//! How long tasks may be expected to run. It guides choices and estimates, and never a promise.

use std::collections::VecDeque;

use allot_model::{Name, Span};
use rustc_hash::FxHashMap;

use crate::base::amounts::Resource;
use crate::state::shape::Shape;

#[derive(Debug, Clone, Default)]
pub(crate) struct RunTimes {
    /// The latest first.
    by_user: FxHashMap<Name, VecDeque<(Kind, Span)>>,
    /// Of everybody's latest tasks.
    typical: Option<Span>,
}

/// What tells one user's jobs apart before they have run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kind {
    time_limit: Option<Span>,
    size: (i64, i64, u32),
}

impl Kind {
    pub(crate) fn of(shape: &Shape) -> Self {
        let [cpus, gpus] = [Resource::CPU, Resource::GPU].map(|it| shape.asks[0].get(&it));
        Self { time_limit: shape.time_limit, size: (cpus, gpus, shape.gang.iter().flatten().sum()) }
    }
}

impl RunTimes {
    pub(crate) fn learn(&mut self, user: &Name, kind: Kind, ran: Span) {
        let typical = self.typical.unwrap_or(ran).milliseconds();
        self.typical =
            Some(Span::from_milliseconds(typical - typical / 16 + ran.milliseconds() / 16));
        let Some(latest) = self.by_user.get_mut(user) else {
            self.by_user.insert(user.clone(), [(kind, ran)].into());
            return;
        };
        latest.truncate(15);
        latest.push_front((kind, ran));
    }

    pub(crate) fn expected(&self, user: &Name, kind: Kind) -> Option<Span> {
        let latest = self.by_user.get(user);
        let mean = |is_like: &dyn Fn(&Kind) -> bool| {
            let like = latest?.iter().filter(|(other, _)| is_like(other)).take(2);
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
