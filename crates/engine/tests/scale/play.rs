//! Drives an engine through a workload in virtual time, and counts its work.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use allot_engine::{Decision, Engine, Input, Outcome, Steps, Submission};
use allot_model::{AttemptId, Config, JobId, JobSpec, NodeSpec, Span, Time, Window};

pub(crate) struct Workload {
    pub(crate) config: Config,
    pub(crate) nodes: Vec<NodeSpec>,
    /// In the order of arrival.
    pub(crate) jobs: Vec<Arrival>,
    pub(crate) windows: Vec<Window>,
    /// What has not ended by then is left, such as jobs that fit nowhere.
    pub(crate) until: Time,
}

pub(crate) struct Arrival {
    pub(crate) at: Time,
    pub(crate) user: String,
    pub(crate) spec: JobSpec,
    pub(crate) runtime: Span,
}

#[derive(Debug, Default)]
pub(crate) struct Cost {
    pub(crate) work: u64,
    /// Submissions, starts of tasks, and evictions.
    pub(crate) events: u64,
    pub(crate) evictions: u64,
    /// The work of the longest round.
    pub(crate) longest_round: u64,
}

impl Cost {
    pub(crate) fn per_event(&self) -> f64 {
        self.work as f64 / self.events as f64
    }
}

impl Workload {
    pub(crate) fn play(&self) -> Cost {
        let (mut engine, mut cost) = (Engine::default(), Cost::default());
        engine.handle(Time::ZERO, Input::Configure(&self.config)).unwrap();
        for spec in &self.nodes {
            engine.handle(Time::ZERO, Input::NodeUp { spec, ready_slots: u32::MAX }).unwrap();
        }
        for window in &self.windows {
            engine.handle(Time::ZERO, Input::AddWindow(window)).unwrap();
        }
        let mut arrivals = (0..).map(JobId).zip(&self.jobs).peekable();
        // An attempt that was told to stop is there twice, and its second end is ignored.
        let mut ends = BinaryHeap::<Reverse<(Time, AttemptId, bool)>>::new();
        loop {
            let next_arrival = arrivals.peek().map(|(_, job)| job.at);
            let times = [next_arrival, ends.peek().map(|end| end.0.0), engine.next_deadline()];
            let Some(now) = times.into_iter().flatten().min().filter(|now| *now <= self.until)
            else {
                engine.check_invariants();
                return Cost { work: engine.work(), ..cost };
            };
            while let Some(&Reverse((_, attempt, is_told))) =
                ends.peek().filter(|end| end.0.0 <= now)
            {
                ends.pop();
                let outcome = if is_told { Outcome::Stopped } else { Outcome::Succeeded };
                engine.handle(now, Input::Ended { attempt, outcome }).unwrap();
            }
            while let Some((id, job)) = arrivals.next_if(|(_, job)| job.at <= now) {
                // One that is larger than a max is refused.
                let submission = Submission::new(id, &job.user, &job.spec);
                cost.events += u64::from(engine.handle(now, Input::Submit(submission)).is_ok());
            }
            let mut is_unfinished = true;
            while is_unfinished {
                let before = engine.work();
                let batch = engine.schedule(now, Steps::LIVE);
                cost.longest_round = cost.longest_round.max(engine.work() - before);
                is_unfinished = batch.unfinished;
                for decision in &batch.decisions {
                    for task in decision.started() {
                        let runtime = self.jobs[task.attempt.job.0 as usize].runtime;
                        ends.push(Reverse((now + runtime, task.attempt, false)));
                        cost.events += 1;
                    }
                    if let Decision::Stop { attempt, grace, .. } = decision {
                        ends.push(Reverse((now + *grace, *attempt, true)));
                        (cost.events, cost.evictions) = (cost.events + 1, cost.evictions + 1);
                    }
                }
            }
        }
    }
}
