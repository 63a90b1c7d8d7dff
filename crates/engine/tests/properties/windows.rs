//! A window's nodes are cleared in time, and of no more than is in its way.

use allot_engine::{Decision, StopCause};
use allot_model::{EvictionReason, Span, Time, Window};
use proptest::prop_assert;

use crate::hold;
use crate::ledger::{Job, Ledger, Node, Run};
use crate::rules::{is_under, lineage};
use crate::story::stories;
use crate::world::{Property, World};

impl Ledger {
    /// Whether a trial's end or a window may evict it.
    pub(crate) fn is_evictable(&self, job: &Job) -> bool {
        let is_exempt = |queue| self.queue(queue).is_some_and(|it| it.preemption_exempt);
        job.spec.preemptible && job.spec.restart && !lineage(&job.queue).any(is_exempt)
    }

    /// Those on the node that have not ended.
    pub(crate) fn windows_on(&self, node: &Node) -> impl Iterator<Item = &Window> {
        let is_on = |window: &Window| {
            window.nodes.contains(&node.spec.name)
                || window.nodes.is_empty() && window.selector.matches(&node.spec.labels)
        };
        self.windows.values().filter(move |window| self.now < window.until && is_on(window))
    }

    fn windows_against(&self, job: &Job, node: &Node) -> impl Iterator<Item = &Window> {
        self.windows_on(node)
            .filter(|window| !window.queues.iter().any(|own| is_under(&job.queue, own)))
    }

    /// Whether a task that starts within `delay` might reach into a window.
    pub(crate) fn is_kept_off(&self, job: &Job, node: &Node, delay: Span) -> bool {
        let (start, grace) = (self.now + delay, self.config.scheduling.grace_period);
        self.windows_against(job, node).any(|window| match job.spec.time_limit {
            Some(limit) => start + limit > window.from,
            None => !self.is_evictable(job) || start + grace >= window.from,
        })
    }

    /// The window for which the run has to be told to stop by now.
    fn window_due(&self, run: &Run) -> Option<&Window> {
        let job = self.job_of(run);
        let end = job.spec.time_limit.map_or(Time::NEVER, |limit| run.state.started + limit);
        let told_by = self.now + self.config.scheduling.grace_period;
        let mut windows = self.windows_against(job, &self.nodes[&run.state.node]);
        windows.find(|window| window.from <= told_by && window.from < end && self.is_evictable(job))
    }
}

#[test]
fn what_would_be_in_a_window_is_told_in_time() {
    let when_settled = |World { ledger, .. }: &mut World| {
        for run in ledger.staying().into_iter().filter(|run| run.state.started < ledger.now) {
            prop_assert!(ledger.window_due(run).is_none(), "{:?} stays", run.id);
        }
        Ok(())
    };
    hold(stories(), Property { when_settled, ..Property::NONE });
}

#[test]
fn a_window_evicts_nothing_else() {
    let before_move = |ledger: &Ledger, decisions: &[Decision]| {
        if let Decision::Stop {
            attempt,
            cause: StopCause::Evicted { reason: EvictionReason::Window, .. },
            ..
        } = decisions[0]
        {
            let is_gang = ledger.jobs[&attempt.job].spec.gang;
            let mut unit = ledger
                .runs
                .values()
                .filter(|run| run.id == attempt || is_gang && run.id.job == attempt.job);
            prop_assert!(
                unit.any(|run| ledger.window_due(run).is_some()),
                "it is in no window's way"
            );
            prop_assert!(ledger.runs[&attempt].state.started < ledger.now, "it has just started");
        }
        Ok(())
    };
    hold(stories(), Property { before_move, ..Property::NONE });
}
