//! One line of `sacct`: a job, its script, or one of its steps.

use allot_model::api::{Attempt, Step};
use allot_model::{CPU, GPU, MEMORY, Span, Time};

use crate::view::{Element, State, words};

pub(super) struct Row<'a> {
    pub(super) element: Element<'a>,
    kind: Kind<'a>,
    manner: Manner,
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    Job,
    Script(&'a Attempt),
    Step(&'a Step),
}

#[derive(Clone, Copy)]
pub(super) struct Manner {
    /// For Snakemake, which waits for ever on `CANCELLED by 1000`, and looks for `7_3` among the
    /// raw ids.
    pub(super) is_terse: bool,
    pub(super) unit: Option<char>,
    /// Amounts stay in the units in which they are counted.
    pub(super) is_raw: bool,
}

impl<'a> Row<'a> {
    pub(super) fn all_of(element: Element<'a>, wants_steps: bool, manner: Manner) -> Vec<Self> {
        let has_script = element.plan().is_none_or(|plan| !plan.is_interactive);
        let script = element.current().next().filter(|_| has_script).map(Kind::Script);
        let steps = script.into_iter().chain(element.steps().iter().map(Kind::Step));
        let kinds = std::iter::once(Kind::Job).chain(steps.filter(|_| wants_steps));
        kinds.map(|kind| Self { element: element.clone(), kind, manner }).collect()
    }

    /// What follows the job's id, unless it is the job.
    pub(super) fn number(&self) -> Option<String> {
        match self.kind {
            Kind::Job => None,
            Kind::Script(_) => Some("batch".into()),
            Kind::Step(step) => Some(step.id.number.to_string()),
        }
    }

    pub(super) fn id(&self, is_raw: bool) -> String {
        let is_raw = is_raw && !self.manner.is_terse;
        let job = if is_raw { self.element.own_id().to_string() } else { self.element.id() };
        self.number().map_or(job.clone(), |number| format!("{job}.{number}"))
    }

    /// For a field that a step leaves empty.
    pub(super) fn of_job<T: ToString>(&self, value: impl FnOnce(&Element<'a>) -> T) -> String {
        if let Kind::Job = self.kind { value(&self.element).to_string() } else { String::new() }
    }

    pub(super) fn name(&self) -> String {
        match self.kind {
            Kind::Job => self.element.job().name.to_string(),
            Kind::Script(_) => "batch".into(),
            Kind::Step(step) => step.name.to_string(),
        }
    }

    pub(super) fn state(&self) -> String {
        let (of_job, exit) = (self.element.recorded_state(), self.exit());
        let state = match self.kind {
            Kind::Job => of_job,
            _ if self.ended().is_none() => State::Running,
            Kind::Script(_) if [State::Completed, State::OutOfMemory].contains(&of_job) => of_job,
            Kind::Script(_) if of_job != State::Failed => State::Cancelled,
            Kind::Step(Step { outcome: None, .. }) => State::Cancelled,
            _ if exit.1 != 0 => State::Cancelled,
            _ if exit.0 != 0 => State::Failed,
            _ => State::Completed,
        };
        let names_canceller =
            state == State::Cancelled && self.number().is_none() && !self.manner.is_terse;
        match self
            .element
            .canceller()
            .filter(|_| names_canceller)
            .map(|user| (user, words::account(user).uid))
        {
            Some((user, uid)) => {
                format!("CANCELLED by {}", if uid.is_empty() { user } else { &uid })
            }
            None => state.long().to_owned(),
        }
    }

    pub(super) fn exit(&self) -> (i32, i32) {
        match self.kind {
            // What a stop has done to the script is in the script's own line.
            Kind::Job if self.element.recorded_state() != State::Failed => (0, 0),
            Kind::Job | Kind::Script(_) => self.element.exit(),
            Kind::Step(step) => {
                step.outcome.map_or((0, 0), |it| (it.exit_code.into(), it.signal.into()))
            }
        }
    }

    pub(super) fn started(&self) -> Option<Time> {
        if let Kind::Step(step) = self.kind { Some(step.started) } else { self.element.started() }
    }

    /// A time `of_job`, such as its submission. A step shows its own start instead.
    pub(super) fn or_started(&self, of_job: Option<Time>) -> Option<Time> {
        if let Kind::Job = self.kind { of_job } else { self.started() }
    }

    pub(super) fn ended(&self) -> Option<Time> {
        match self.kind {
            Kind::Job => self.element.ended(),
            Kind::Script(attempt) => attempt.ended,
            Kind::Step(step) => step.ended.or(self.element.current().next()?.ended),
        }
    }

    pub(super) fn elapsed(&self) -> Span {
        self.started()
            .map_or(Span::ZERO, |started| self.ended().unwrap_or_else(words::now) - started)
    }

    pub(super) fn nodes(&self) -> Vec<&'a str> {
        match self.kind {
            Kind::Job => self.element.nodes(),
            Kind::Script(_) => self.element.nodes_of(None),
            Kind::Step(step) => self.element.nodes_of(Some(step)),
        }
    }

    pub(super) fn node_count(&self) -> u64 {
        if let Kind::Job = self.kind {
            self.element.node_count()
        } else {
            self.nodes().len() as u64
        }
    }

    pub(super) fn cpus(&self) -> u64 {
        match self.kind {
            Kind::Job => self.element.total(CPU),
            Kind::Script(_) => self.element.per_node(CPU),
            Kind::Step(step) => step.cpus.into(),
        }
    }

    pub(super) fn tasks(&self) -> Option<u32> {
        match self.kind {
            Kind::Job => None,
            Kind::Script(_) => Some(1),
            Kind::Step(step) => Some(step.processes),
        }
    }

    pub(super) fn resources(&self) -> String {
        if let Kind::Job = self.kind {
            return self.element.resources();
        }
        let each = |resource| self.element.per_node(resource).saturating_mul(self.node_count());
        words::resources(self.cpus(), each(MEMORY), Some(self.node_count()), each(GPU))
    }

    /// The script's is all that was used on its node.
    pub(super) fn cpu_time(&self) -> Span {
        match self.kind {
            Kind::Job => {
                let each = self.element.current().filter_map(|attempt| attempt.cpu_time);
                Span::from_milliseconds(each.map(Span::milliseconds).sum())
            }
            Kind::Script(attempt) => attempt.cpu_time.unwrap_or_default(),
            Kind::Step(step) => step.outcome.map_or(Span::ZERO, |outcome| outcome.cpu_time),
        }
    }

    pub(super) fn peak_memory(&self) -> String {
        let bytes = match self.kind {
            Kind::Job => None,
            Kind::Script(attempt) => attempt.peak_memory,
            Kind::Step(step) => step.outcome.map(|outcome| outcome.peak_memory),
        };
        let unit = self.manner.unit.or((!self.manner.is_raw).then_some('K'));
        bytes.map_or(String::new(), |bytes| {
            unit.map_or(bytes.to_string(), |unit| in_unit(bytes, unit))
        })
    }

    pub(super) fn asked_memory(&self) -> String {
        let bytes = self.element.total(MEMORY);
        let unit = self.manner.unit.or(self.manner.is_raw.then_some('M'));
        self.of_job(|_| unit.map_or_else(|| words::memory(bytes), |unit| in_unit(bytes, unit)))
    }
}

fn in_unit(bytes: u64, unit: char) -> String {
    let steps = "KMGTP".find(unit).unwrap_or(0) as i32;
    format!("{}{unit}", words::figure((bytes >> 10) as f64 / 1024_f64.powi(steps)))
}
