//! Makes and ends windows, and clears their nodes in time.

use std::collections::BTreeMap;

use allot_model::{
    EvictionReason, Invalid, MAX_WINDOWS, Name, Span, Window, WindowEffect, WindowedJob,
};

use crate::change::Change;
use crate::round::Budget;
use crate::state::ledger::{Attempt, Life};
use crate::state::{AttemptKey, NodeKey, PartitionKey, State};
use crate::{Engine, StopCause};

/// How long it is until the driver's check is asked again about work that it has spared.
const REFUSAL_PAUSE: Span = Span::from_seconds(5);

impl Engine {
    pub(crate) fn add_window(&mut self, window: &Window) -> Result<(), Invalid> {
        self.pass_windows();
        self.check_window(window)?;
        let State { windows, nodes, scheduling, .. } = &mut self.state;
        windows.add(window.clone(), scheduling.grace_period, nodes, &mut self.changes);
        // The lanes of the window's queues may now use nodes that others may not, so they must try
        // again.
        if !window.queues.is_empty() {
            self.changes.push(Change::Reconfigured);
        }
        Ok(())
    }

    /// Judges a window as [`Input::AddWindow`](crate::Input::AddWindow) would.
    pub fn check_window(&self, window: &Window) -> Result<(), Invalid> {
        window.validate()?;
        let State { windows, now, .. } = &self.state;
        if windows.get(&window.name).is_some_and(|other| other.until > *now) {
            Err(Invalid::new(format!("there is already a window `{}`", window.name)).at("name"))
        } else if windows.iter().len() >= MAX_WINDOWS {
            Err(Invalid::new(format!("there are {MAX_WINDOWS} windows already")))
        } else {
            Ok(())
        }
    }

    pub(crate) fn pass_windows(&mut self) {
        let State { windows, nodes, now, .. } = &mut self.state;
        windows.pass_time(*now, nodes, &mut self.changes);
    }

    /// Evicts, from nodes that have changed, what would still be there when a window opens.
    pub(crate) fn clear_for_windows(&mut self, partition: PartitionKey, budget: &mut Budget) {
        while !budget.is_spent()
            && let Some(node) = self.agenda.of(partition).to_clear.pop_first()
        {
            let attempts = self.state.nodes.get(node).map(|_| self.state.ledger.keys_on(node));
            for key in attempts.unwrap_or_default() {
                if let Some(window) = self.window_due_for(key) {
                    self.evict_for_window(key, window);
                    budget.spend(1);
                }
            }
        }
    }

    fn window_due_for(&self, key: AttemptKey) -> Option<Name> {
        let (state, attempt) = (&self.state, &self.state.ledger[key]);
        let window = state.windows_against(attempt.job, attempt.seat.node, state.now).next()?;
        let is_due = window.from <= state.now + state.scheduling.grace_period
            && would_stay(attempt, window)
            && state.is_evictable(&state.jobs[attempt.job]);
        is_due.then(|| window.name.clone())
    }

    fn evict_for_window(&mut self, key: AttemptKey, window: Name) {
        let (state, attempt) = (&self.state, &self.state.ledger[key]);
        let (node, victims) = (attempt.seat.node, state.stopping_with(key));
        let lets_go = state.checker.lets_go(|| state.with_leaving(victims.iter().copied()));
        if attempt.started >= state.now || !lets_go {
            let pause = if lets_go { Span::from_milliseconds(1) } else { REFUSAL_PAUSE };
            return self.agenda.clear_later(node, state.now + pause);
        }
        for victim in victims {
            let cause = StopCause::Evicted { claimant: None, reason: EvictionReason::Window };
            self.stop_for(victim, cause, Some(window.clone()));
        }
    }

    /// What a window, which need not have been added, means for the work that runs now.
    pub fn window_effect(&self, window: &Window) -> WindowEffect {
        let state = &self.state;
        let nodes: Vec<NodeKey> = state
            .nodes
            .iter()
            .filter(|(_, it)| window.keeps(&it.spec))
            .map(|(key, _)| key)
            .collect();
        let mut counts = BTreeMap::new();
        for (_, attempt) in nodes.iter().flat_map(|node| state.ledger.all_on(*node)) {
            if would_stay(attempt, window) && !window.is_for(state.queues.path_of(attempt.account))
            {
                counts.entry(state.jobs[attempt.job].id).or_insert((attempt, 0)).1 += 1;
            }
        }
        let mut effect = WindowEffect { nodes: nodes.len() as u32, ..WindowEffect::default() };
        for (attempt, tasks) in counts.into_values() {
            let job = &state.jobs[attempt.job];
            let (list, tasks) = match state.is_evictable(job) {
                true if state.goes_with_its_gang(attempt) => {
                    (&mut effect.evicts, state.ledger.of_job(attempt.job).running())
                }
                true => (&mut effect.evicts, tasks),
                false => (&mut effect.cannot_move, tasks),
            };
            let (user, queue) = (job.owner.user.clone(), state.queues.path_of(job.account).clone());
            list.push(WindowedJob { job: job.id, user, queue, tasks });
        }
        effect
    }
}

fn would_stay(attempt: &Attempt, window: &Window) -> bool {
    attempt.life == Life::Running && attempt.deadline > window.from
}
