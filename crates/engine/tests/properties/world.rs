//! Plays a story to an engine as a driver would, while a property watches.

use std::sync::Arc;

use allot_engine::{
    Decision, Engine, Input, Outcome, Requester, Steps, StopCause, Submission, Thresholds, Update,
};
use allot_model::api::NewTerms;
use allot_model::{AttemptId, Awaited, Dependency, JobId, JobSpec, NodeSpec, Span, Time, Window};
use proptest::prop_assert;
use proptest::test_runner::{TestCaseError, TestCaseResult};
use serde_json::{Value, json};

use crate::ledger::{Ledger, Run};
use crate::past::BEGINNING;
use crate::ports::{Ports, classes};
use crate::story::{Setup, Step, Story};

/// In one settling, and in one wait. Past these, the engine is going round in circles.
const MAX_ROUNDS: usize = 1000;
const MAX_INSTANTS: usize = 1000;

#[derive(Clone, Copy)]
pub(crate) struct Property {
    /// Sees the ledger as it is just before a move: one decision, or the evictions of one plan.
    pub(crate) before_move: fn(&Ledger, &[Decision]) -> TestCaseResult,
    /// Runs after every input and round.
    pub(crate) after_batch: fn(&mut World) -> TestCaseResult,
    /// Runs whenever the engine has nothing more to decide.
    pub(crate) when_settled: fn(&mut World) -> TestCaseResult,
    pub(crate) at_the_end: fn(&mut World) -> TestCaseResult,
}

impl Property {
    pub(crate) const NONE: Self = Self {
        before_move: |_, _| Ok(()),
        after_batch: |_| Ok(()),
        when_settled: |_| Ok(()),
        at_the_end: |_| Ok(()),
    };
}

pub(crate) struct World {
    pub(crate) engine: Engine,
    pub(crate) ledger: Ledger,
    pub(crate) history: Vec<(Time, Decision)>,
    property: Property,
    budget: Steps,
    aloud: bool,
}

impl World {
    pub(crate) fn play(
        story: &Story,
        property: Property,
        aloud: bool,
    ) -> Result<Self, TestCaseError> {
        let mut world = Self {
            engine: new_engine(story.setup),
            ledger: Ledger::new(story.setup),
            history: Vec::new(),
            property,
            budget: Steps(story.steps_per_round),
            aloud,
        };
        world.say(|| format!("{:?} {:?}", world.budget, story.setup));
        world.tell(Input::Configure(&story.config))?;
        story.nodes.iter().try_for_each(|node| world.bring_up(node))?;
        for (step, hurries) in &story.steps {
            world.take(step)?;
            if !hurries {
                world.settle()?;
            }
        }
        world.settle()?;
        (property.at_the_end)(&mut world)?;
        Ok(world)
    }

    pub(crate) fn bring_up(&mut self, spec: &NodeSpec) -> TestCaseResult {
        self.tell(Input::NodeUp { spec, ready_slots: spec.slots.unwrap_or(u32::MAX) })
    }

    fn take(&mut self, step: &Step) -> TestCaseResult {
        let ledger = &self.ledger;
        let live = ledger.jobs.values().filter(|job| job.end.is_none()).map(|job| job.id);
        let live: Vec<_> = live.collect();
        let attempts: Vec<_> = ledger.runs.keys().copied().collect();
        let nodes: Vec<_> = ledger.nodes.keys().cloned().collect();
        let windows: Vec<_> = ledger.windows.keys().cloned().collect();
        let is_up = |node: &&_| ledger.nodes[*node].up;
        let input = match *step {
            Step::Wait(span) => return self.wait(span),
            Step::Restart => return self.restart(),
            Step::AddWindow(ref window) => {
                let [from, until] =
                    [window.from, window.until].map(|at| ledger.now + (at - Time::ZERO));
                return self.tell(Input::AddWindow(&Window { from, until, ..window.clone() }));
            }
            Step::RemoveWindow(index) => {
                pick(&windows, index).map(|name| Input::RemoveWindow(name))
            }
            Step::NodeUp(ref spec) => return self.bring_up(spec),
            Step::Submit { ref spec, user, after } => {
                let id = JobId(ledger.jobs.len() as u64 + 1);
                let after = after.and_then(|index| pick(&live, index));
                let after = after.map(|&job| Dependency { job, awaited: Awaited::Success });
                let after = after.as_slice();
                let classes = &classes(spec);
                let submission = Submission { after, classes, ..Submission::new(id, user, spec) };
                return self.tell(Input::Submit(submission));
            }
            Step::End(index, outcome) => {
                pick(&attempts, index).map(|&attempt| Input::Ended { attempt, outcome })
            }
            Step::Cancel(index) => pick(&live, index).copied().map(Input::Cancel),
            Step::Scale(index, tasks) => pick(&live, index).map(|&job| Input::Scale { job, tasks }),
            Step::Hold(index, ref tasks) => {
                pick(&live, index).map(|&job| Input::Hold { job, tasks: tasks.as_ref() })
            }
            Step::Release(index, ref tasks) => {
                pick(&live, index).map(|&job| Input::Release { job, tasks: tasks.as_ref() })
            }
            Step::CancelTasks(index, ref tasks) => {
                pick(&live, index).map(|&job| Input::CancelTasks { job, tasks })
            }
            Step::Update(index, ref terms) => {
                return pick(&live, index).map_or(Ok(()), |job| self.update(*job, terms));
            }
            Step::NodeDown(index) => pick(&nodes, index).map(|node| Input::NodeDown { node }),
            Step::NodeRemove(index) => pick(&nodes, index).map(|node| Input::NodeRemove { node }),
            Step::NodeDrain(index, draining) => {
                pick(&nodes, index).map(|node| Input::NodeDrain { node, draining })
            }
            Step::SlotsReady(index, ready) => pick(&nodes, index).filter(is_up).map(|node| {
                let ready_slots = ready.min(ledger.nodes[node].spec.slots.unwrap_or(ready));
                Input::SlotsReady { node, ready_slots }
            }),
            Step::Adopt(index) => pick(&ledger.lost, index)
                .map(|run| Input::Adopt { attempt: run.id, running: run.state.clone() }),
            Step::Configure(ref config) => Some(Input::Configure(config)),
        };
        input.map_or(Ok(()), |input| self.tell(input))
    }

    fn update(&mut self, id: JobId, terms: &NewTerms) -> TestCaseResult {
        let (job, NewTerms { priority, time_limit, max_running, .. }) =
            (&self.ledger.jobs[&id], terms.clone());
        let (user, partition) = (job.user.clone(), Some(job.partition.to_string()));
        let time_limit_there = time_limit.or(job.spec.time_limit);
        let spec = JobSpec {
            queue: terms.queue.clone(),
            partition,
            time_limit: time_limit_there,
            ..job.spec.clone()
        };
        let moved = terms.queue.as_ref().map(|_| Submission::new(id, &user, &spec));
        let (by, max_running) = (
            Requester { user: &user, groups: &[], is_admin: false, is_task: false },
            max_running.filter(|_| !spec.gang),
        );
        self.tell(Input::Update(id, Update { by, priority, time_limit, max_running, moved }))
    }

    /// The ledger hears only what the engine accepts, so a refusal that changes anything shows.
    pub(crate) fn tell(&mut self, input: Input<'_>) -> TestCaseResult {
        self.say(|| describe(&input));
        match self.engine.handle(self.ledger.now, input.clone()) {
            Ok(()) => self.ledger.hear(&input),
            Err(refusal) => {
                self.say(|| format!("  refused: {refusal}"));
                let may_be = matches!(
                    input,
                    Input::Submit(_)
                        | Input::Scale { .. }
                        | Input::Adopt { .. }
                        | Input::Hold { tasks: Some(_), .. }
                        | Input::Release { tasks: Some(_), .. }
                        | Input::CancelTasks { .. }
                        | Input::Update(_, Update { moved: Some(_), .. })
                ) || refusal.to_string().contains("window `");
                prop_assert!(may_be, "a sound input is refused: {refusal}");
            }
        }
        self.round(Steps(0)).map(drop)
    }

    pub(crate) fn settle(&mut self) -> TestCaseResult {
        self.say(|| "schedule".to_owned());
        let mut rounds = 0;
        while self.round(self.budget)? {
            rounds += 1;
            prop_assert!(rounds < MAX_ROUNDS, "the engine never finishes scheduling");
        }
        (self.property.when_settled)(self)
    }

    /// Lets time pass. Attempts end at their time limit, or after their whole grace period.
    pub(crate) fn wait(&mut self, span: Span) -> TestCaseResult {
        let until = self.ledger.now + span;
        self.settle()?;
        for instants in 0.. {
            prop_assert!(instants < MAX_INSTANTS, "the engine never comes to rest");
            let end = self.ledger.runs.values().filter_map(|run| self.end_of(run));
            let end = end.min_by_key(|(at, ..)| *at);
            let next = end.map(|(at, ..)| at).into_iter().chain(self.engine.next_deadline()).min();
            let Some(next) = next.filter(|next| *next <= until) else { break };
            self.ledger.advance(next);
            if let Some((_, attempt, outcome)) = end.filter(|(at, ..)| *at == next) {
                self.tell(Input::Ended { attempt, outcome })?;
            }
            self.settle()?;
        }
        // The engine has named no deadline up to here, so it must still be settled.
        self.ledger.advance(until);
        (self.property.when_settled)(self)
    }

    fn end_of(&self, run: &Run) -> Option<(Time, AttemptId, Outcome)> {
        let limit = self.ledger.job_of(run).spec.time_limit;
        let timeout = limit.map(|limit| (run.state.started + limit, run.id, Outcome::TimedOut));
        let stop = run.deadline.map(|deadline| (deadline, run.id, Outcome::Stopped));
        timeout.into_iter().chain(stop).min_by_key(|(at, ..)| *at)
    }

    /// Reservations are not stored, so they are made anew.
    fn restart(&mut self) -> TestCaseResult {
        self.say(|| "restart".to_owned());
        self.engine = crate::replay::restore(&self.ledger, &self.engine)?;
        self.ledger.reservations.clear();
        self.round(Steps(0)).map(drop)
    }

    fn round(&mut self, budget: Steps) -> Result<bool, TestCaseError> {
        let batch = self.engine.schedule(self.ledger.now, budget);
        for decisions in batch.decisions.chunk_by(is_one_move) {
            decisions.iter().for_each(|decision| self.say(|| format!("  {decision:?}")));
            (self.property.before_move)(&self.ledger, decisions)?;
            for decision in decisions {
                self.ledger.apply(decision.clone());
                self.history.push((self.ledger.now, decision.clone()));
            }
        }
        (self.property.after_batch)(self)?;
        Ok(batch.unfinished)
    }

    fn say(&self, line: impl FnOnce() -> String) {
        if self.aloud {
            println!("{:>8} {}", self.ledger.now - BEGINNING, line());
        }
    }
}

pub(crate) fn new_engine(setup: Setup) -> Engine {
    let engine = if setup.has_check {
        Engine::with_check(Arc::<Ports>::default())
    } else {
        Engine::default()
    };
    if setup.has_tiny_thresholds { engine.with_thresholds(Thresholds::TINY) } else { engine }
}

fn pick<T>(items: &[T], index: usize) -> Option<&T> {
    items.get(index.checked_rem(items.len())?)
}

/// The job that `decision` evicts for.
pub(crate) fn claimant(decision: &Decision) -> Option<JobId> {
    match decision {
        Decision::Stop { cause: StopCause::Evicted { claimant, .. }, .. } => *claimant,
        _ => None,
    }
}

fn is_one_move(one: &Decision, next: &Decision) -> bool {
    claimant(one).is_some() && claimant(one) == claimant(next)
}

fn describe(input: &Input<'_>) -> String {
    match input {
        Input::Configure(config) => format!("Configure {}", brief(json!(config))),
        Input::NodeUp { spec, .. } => format!("NodeUp {}", brief(json!(spec))),
        Input::Submit(Submission { id, user, spec, after, .. }) => {
            format!("Submit {id} by {user} after {after:?} {}", brief(json!(spec)))
        }
        _ => format!("{input:?}"),
    }
}

/// Leaves out the settings that are at their defaults, so that those that matter stand out.
fn brief(value: Value) -> Value {
    let defaults = json!({
        "weight": 1, "order": "fifo", "exclusive": true, "placement": "pack", "locality_wait": "3s",
        "node_timeout": "2m", "reservation_timeout": "1d", "priority": 0, "tasks": 1, "gang": false,
        "retries": 0, "preemptible": true, "on_disconnect": "continue", "labels": {}, "taints": [],
    });
    match value {
        Value::Array(items) => items.into_iter().map(brief).collect(),
        Value::Object(entries) => {
            let telling = entries.into_iter().filter(|(key, value)| defaults[key] != *value);
            telling.map(|(key, value)| (key, brief(value))).collect()
        }
        scalar => scalar,
    }
}
