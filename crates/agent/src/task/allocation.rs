//! Room on the node, with its user, scratch folder and cgroup. Attempts run in it one after another.

use std::time::Duration;

use allot_model::api::channel::AttachQuery;
use allot_model::protocol::{Ended, Exit, Interruption};
use allot_model::{AttemptId, MEMORY, Span, format_amount};

use super::console::Console;
use super::input::Source;
use super::output::Output;
use super::process::Enclosure;
use super::user::User;
use super::{
    Causes, ConditionReport, Fault, Launch, Orders, Outcome, Trace, Visits, container, date, dying,
    ended, process, unless_stopped, variables,
};
use crate::cgroup::Counters;
use crate::deadline::{self, Demand, Moment};
use crate::grant::Grant;
use crate::measure::{Devices, Members, Site};

/// Its parts are made when its first attempt runs.
pub(crate) struct Allocation {
    launch: Launch,
    trace: Trace,
    user: Option<User>,
    enclosure: Option<Enclosure>,
}

impl Allocation {
    pub(crate) fn plan(launch: Launch) -> Box<Self> {
        Box::new(Self { trace: Trace::plan(&launch), launch, user: None, enclosure: None })
    }

    pub(crate) fn launch(&self) -> &Launch {
        &self.launch
    }

    pub(crate) fn trace(&self) -> &Trace {
        &self.trace
    }

    /// Returns when no process of the attempt is left.
    pub(crate) async fn run(
        &mut self,
        orders: Orders,
        attachments: Visits<AttachQuery>,
        condition: ConditionReport,
    ) -> Ended {
        self.launch.deadline = self.launch.start.time_limit.map(|limit| date() + limit);
        let (began, mut output) = (deadline::now(), Output::new(&self.launch, condition.clone()));
        let causes = orders.causes.clone();
        let outcome = self.carry_out(began, &mut output, orders, attachments, &condition).await;
        // Rounding both moments keeps the sum right, where many tasks each take under a millisecond.
        let took = deadline::now().as_millis().saturating_sub(began.as_millis());
        let ran_for = outcome.is_ok().then_some(Span::from_milliseconds(took as u64));
        let Outcome { mut exit, interruption, usage } = outcome.unwrap_or_else(Outcome::from);
        if let Some(cause) = self.explain(&exit, interruption, &causes.borrow()) {
            output.explain_end(&cause);
        }
        // The task writes to a pipe, so it cannot have noticed that its file was cut short.
        if let Err(cut_short) = output.close_files().await
            && exit == Exit::Code(0)
        {
            exit = Exit::JobFault(cut_short);
        }
        let printed = Some(output.close());
        Ended { interruption, usage, ran_for, printed, ..ended(self.launch.start.attempt, exit) }
    }

    /// What befalls a whole gang is not repeated by each of its rooms.
    fn explain(&self, exit: &Exit, why: Option<Interruption>, causes: &Causes) -> Option<String> {
        let start = &self.launch.start;
        let cause = match why {
            Some(Interruption::OutOfMemory { limit: Some(bytes) }) => {
                let limit = format_amount(MEMORY, bytes);
                format!("killed, for using more than its {limit} of memory")
            }
            Some(Interruption::OutOfMemory { limit: None }) => {
                "killed, as its node ran out of memory".into()
            }
            _ if start.is_room() => return None,
            Some(Interruption::TimedOut) => {
                format!("stopped, at its time limit of {}", causes.time_limit?)
            }
            Some(Interruption::Stopped) => causes.stop.clone()?,
            None if causes.was_warned && *exit != Exit::Code(0) => {
                format!("warned of its time limit of {}, and then failed", causes.time_limit?)
            }
            Some(Interruption::Disconnected | Interruption::Abandoned) | None => return None,
        };
        Some(format!("task {} of job {} was {cause}", start.attempt.task, start.attempt.job))
    }

    /// Clears up after the attempt that has `ended`. Returns whether another could now run here and
    /// meet nothing of it.
    pub(crate) fn make_ready_after(&self, ended: &Ended) -> bool {
        let went_well =
            ended.interruption.is_none() && matches!(ended.exit, Exit::Code(_) | Exit::Signal(_));
        went_well
            && self
                .enclosure
                .as_ref()
                .is_some_and(|own| own.is_reusable(self.launch.limits().memory))
            && self.user.as_ref().is_some_and(|user| self.trace.empty_scratch(user).is_ok())
    }

    pub(crate) fn pass_to(&mut self, attempt: AttemptId, grant: Grant) {
        (self.launch.start.attempt, self.launch.grant) = (attempt, grant);
    }

    pub(crate) fn release(self) {
        drop(self.enclosure);
        self.trace.erase();
    }

    async fn carry_out(
        &mut self,
        began: Moment,
        output: &mut Output,
        mut orders: Orders,
        attachments: Visits<AttachQuery>,
        condition: &ConditionReport,
    ) -> Result<Outcome, Fault> {
        let Self { launch, trace, user, enclosure } = self;
        let user = match user {
            Some(user) => user,
            None => {
                launch.check().map_err(Fault::Job)?;
                let found =
                    launch.settings.users.find(&launch.start.user, &launch.settings.node)?;
                trace.make_folders(&found)?;
                let user = user.insert(found);
                let lacking = variables::lacking(launch, user);
                launch.lacking = unless_stopped(&mut orders.demands, lacking).await?;
                user
            }
        };
        unless_stopped(&mut orders.demands, output.open_files(launch, user)).await?;
        let setting = Setting { launch, trace, user, source: None, condition, began };
        let Some(wanted) = launch.start.console else {
            return setting.run(enclosure, output, orders).await;
        };
        let console = Console::open(wanted, launch, trace, user).await?;
        output.show_on(console.screen());
        let running = async {
            console.await_first_client().await;
            Setting { source: Some(console.source()), ..setting }
                .run(enclosure, output, orders)
                .await
        };
        let outcome = tokio::select! {
            outcome = Box::pin(running) => outcome,
            never = console.host(attachments, condition) => match never {},
        };
        console.close();
        outcome
    }
}

/// What an attempt's command runs with.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub(super) launch: &'a Launch,
    pub(super) trace: &'a Trace,
    pub(super) user: &'a User,
    /// Its stdin, if a client feeds that.
    pub(super) source: Option<&'a Source>,
    pub(super) condition: &'a ConditionReport,
    pub(super) began: Moment,
}

impl Setting<'_> {
    pub(super) fn site(self, members: Members, counters: Counters) -> Site {
        let devices = Devices::of(&self.launch.start, &self.launch.grant);
        Site { began: self.began, members, counters, inherited_cpu_time: Duration::ZERO, devices }
    }

    async fn run(
        self,
        enclosure: &mut Option<Enclosure>,
        output: &mut Output,
        orders: Orders,
    ) -> Result<Outcome, Fault> {
        let Some(image) = &self.launch.start.image else {
            let enclosure = match enclosure {
                Some(enclosure) => enclosure,
                None => enclosure.insert(Enclosure::make(self.launch, self.trace)?),
            };
            return process::run(self, enclosure, output, orders).await;
        };
        let mut watched = orders.demands.clone();
        let outlasts_kill = async {
            let _ = watched.wait_for(|demand| matches!(demand, Demand::Kill(_))).await;
            dying(std::future::pending(), self.condition).await
        };
        // Boxed, since most keepers never need its large state.
        tokio::select! {
            outcome = Box::pin(container::run(self, image, output, orders)) => outcome,
            never = outlasts_kill => never,
        }
    }
}
