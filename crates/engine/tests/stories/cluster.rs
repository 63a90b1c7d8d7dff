//! A cluster that a story drives by hand. It writes down each event as a short line.

use allot_engine::{Class, Decision, Engine, Input, Outcome, Rejection, Steps, Submission};
use allot_model::{
    AttemptId, Capabilities, Config, Dependency, JobId, JobSpec, Name, NodeSpec, ReasonCode, Span,
    Time, Why,
};
use serde_json::{Value, from_value, json};

pub(crate) struct Cluster {
    pub(crate) engine: Engine,
    pub(crate) now: Time,
    names: Vec<String>,
    running: Vec<AttemptId>,
    lines: Vec<String>,
}

impl Cluster {
    /// Nodes `n0`, `n1` and so on, each with these resources.
    pub(crate) fn new(config: Value, nodes: usize, resources: Value) -> Self {
        let mut cluster = Self {
            engine: Engine::default(),
            now: Time::ZERO,
            names: Vec::new(),
            running: Vec::new(),
            lines: Vec::new(),
        };
        cluster.configure(config);
        for index in 0..nodes {
            cluster.node(json!({"name": format!("n{index}"), "resources": resources}));
        }
        cluster
    }

    pub(crate) fn configure(&mut self, config: Value) {
        self.tell(Input::Configure(&from_value::<Config>(config).unwrap()));
    }

    pub(crate) fn node(&mut self, mut spec: Value) {
        spec["partition"] = spec.get("partition").cloned().unwrap_or(json!("default"));
        let spec: NodeSpec = from_value(spec).unwrap();
        self.tell(Input::NodeUp { spec: &spec, ready_slots: u32::MAX });
    }

    /// Submits without a round, so that several jobs can arrive at once.
    /// Beside a job's keys, `spec` may have `user`, `in` (its groups), `application`, `class` and
    /// `goes_first`.
    pub(crate) fn offer(&mut self, name: &str, mut spec: Value) -> Result<(), Rejection> {
        let mut take = |key: &str| spec.as_object_mut().unwrap().remove(key);
        let (user, application) = (take("user").unwrap_or(json!("user")), take("application"));
        let groups: Vec<Name> = from_value(take("in").unwrap_or(json!([]))).unwrap();
        let classes = Vec::from_iter(take("class").and_then(|class| class.as_u64()).map(Class));
        let goes_first = take("goes_first").is_some();
        let spec: JobSpec = from_value(spec).unwrap();
        let after: Vec<_> = spec
            .dependencies()
            .map(|(awaited, other)| Dependency { job: self.id(&other.0), awaited })
            .collect();
        let id = JobId(self.names.len() as u64);
        let job = Submission {
            after: &after,
            not_before: spec.not_before.map_or(Time::ZERO, |when| when.time(Time::ZERO).unwrap()),
            groups: &groups,
            classes: &classes,
            goes_first,
            needs: Capabilities::needed_by(&spec),
            application: application.as_ref().and_then(Value::as_str),
            ..Submission::new(id, user.as_str().unwrap(), &spec)
        };
        self.engine.handle(self.now, Input::Submit(job))?;
        self.names.push(name.to_owned());
        Ok(())
    }

    pub(crate) fn submit(&mut self, name: &str, spec: Value) {
        self.offer(name, spec).unwrap();
        self.settle();
    }

    pub(crate) fn tell(&mut self, input: Input<'_>) {
        self.engine.handle(self.now, input).unwrap();
        self.settle();
    }

    pub(crate) fn id(&self, name: &str) -> JobId {
        JobId(self.names.iter().position(|known| known == name).unwrap() as u64)
    }

    pub(crate) fn end(&mut self, name: &str, task: u32, outcome: Outcome) {
        let job = self.id(name);
        let attempt = *self.running.iter().find(|run| (run.job, run.task) == (job, task)).unwrap();
        self.tell(Input::Ended { attempt, outcome });
    }

    /// Fails a task, and has it back off from `node` before the next round.
    pub(crate) fn fail(&mut self, name: &str, task: u32, node: &str, pause: &str) {
        let job = self.id(name);
        let attempt = *self.running.iter().find(|run| (run.job, run.task) == (job, task)).unwrap();
        self.engine.handle(self.now, Input::Ended { attempt, outcome: Outcome::Failed }).unwrap();
        let until = self.now + pause.parse::<Span>().unwrap();
        self.events();
        self.tell(Input::BackOff { job, task, until, failed_on: Some(node) });
    }

    /// Lets time pass, with a round at each deadline on the way.
    pub(crate) fn wait(&mut self, span: &str) {
        let until = self.now + span.parse::<Span>().unwrap();
        while let Some(deadline) = self.engine.next_deadline().filter(|at| *at <= until) {
            assert!(deadline > self.now, "a deadline did not pass");
            self.now = deadline;
            self.settle();
        }
        self.now = until;
    }

    /// Lets ten seconds pass, ends all who were evicted meanwhile, and returns how many those were.
    pub(crate) fn let_victims_go(&mut self) -> usize {
        self.wait("10s");
        let events = self.events();
        let victims =
            events.iter().filter_map(|line| line.strip_prefix("evicting ")?.split_once('/'));
        victims.map(|(name, _)| self.end(name, 0, Outcome::Stopped)).count()
    }

    pub(crate) fn window(&mut self, window: Value) {
        self.tell(Input::AddWindow(&from_value(window).unwrap()));
    }

    /// In seconds from now.
    pub(crate) fn estimate(&mut self, name: &str) -> Option<u64> {
        let start = self.engine.estimated_start(self.now, self.id(name))?;
        Some((start - self.now).milliseconds() / 1000)
    }

    /// Runs a job from start to end, so that its run time is learnt.
    pub(crate) fn teach(&mut self, name: &str, spec: Value, run_time: &str) {
        self.submit(name, spec);
        self.wait(run_time);
        self.end(name, 0, Outcome::Succeeded);
        self.events();
    }

    pub(crate) fn why(&mut self, name: &str) -> Why {
        self.engine.why(self.now, self.id(name)).unwrap()
    }

    pub(crate) fn code(&mut self, name: &str) -> ReasonCode {
        self.why(name).reasons[0].code
    }

    /// The events since the last call, such as `started train/0 n1`.
    pub(crate) fn events(&mut self) -> Vec<String> {
        std::mem::take(&mut self.lines)
    }

    pub(crate) fn settle(&mut self) {
        let batch = self.engine.schedule(self.now, Steps(100_000));
        assert!(!batch.unfinished, "the round does not end");
        self.engine.check_invariants();
        for decision in batch.decisions {
            self.running.extend(decision.started().iter().map(|task| task.attempt));
            if let Decision::End { attempt, .. } = &decision {
                self.running.retain(|run| run != attempt);
            }
            self.lines.extend(self.describe(&decision));
        }
        let charged: u32 = self.engine.nodes().iter().map(|node| node.running_tasks).sum();
        assert_eq!(charged as usize, self.running.len());
    }

    fn describe(&self, decision: &Decision) -> Vec<String> {
        let name = |job: JobId| self.names[job.0 as usize].as_str();
        let public = decision.events(|claimant| name(claimant).into());
        let mut events: Vec<_> = public.map(|event| json!(event)).collect();
        match decision {
            Decision::Accepted { .. } => events.clear(),
            _ if !events.is_empty() => {}
            Decision::Stop { attempt, .. } => {
                events.push(json!({"event": "stop", "task": attempt.task}));
            }
            Decision::Promoted(attempt) => {
                events.push(json!({"event": "promoted", "task": attempt.task}));
            }
            Decision::Final { state, .. } => events.push(json!({"event": state})),
            _ => {}
        }
        let line = |event: &Value| {
            let mut line = format!("{} {}", event["event"].as_str().unwrap(), name(decision.job()));
            line.extend(event.get("task").map(|task| format!("/{task}")));
            let details = ["node", "reason"].iter().filter_map(|key| event[key].as_str());
            line.extend(details.map(|detail| format!(" {detail}")));
            line.extend(event.get("on_trial").map(|_| " on trial"));
            line
        };
        events.iter().map(line).collect()
    }
}

pub(crate) const NOTHING: [&str; 0] = [];
