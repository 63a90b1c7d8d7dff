//! The attempt that a keeper has running, and what it may be told.

use std::time::Duration;

use allot_model::api::channel::{AttachQuery, Control, Exec, Purpose};
use allot_model::protocol::{Ended, Interruption, Stopping};
use allot_model::{AttemptId, Audience, OnDisconnect, Signal, Span};
use anyhow::Result;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use super::SHUTDOWN_GRACE;
use super::message::StopReason;
use super::range::Range;
use crate::cpus::Cpus;
use crate::deadline::{self, Deadlines, Demand, Moment, Window};
use crate::grant::Grant;
use crate::line::Line;
use crate::measure::Tally;
use crate::task::{self, Allocation, Causes, Condition, Intent, Nudge, Orders, Trace};
use crate::waiting::or_never;

pub(super) struct Running {
    attempt: AttemptId,
    range: Range,
    /// Also gives the allocation back, unless it is that of an earlier keeper.
    work: JoinHandle<(Ended, Option<Box<Allocation>>)>,
    demand: watch::Sender<Demand>,
    grant: watch::Sender<Grant>,
    condition: watch::Receiver<Condition>,
    tally: Tally,
    /// Absent if it has no console.
    attachments: Option<mpsc::UnboundedSender<(AttachQuery, Line)>>,
    guests: mpsc::UnboundedSender<(Exec, Line)>,
    nudges: mpsc::UnboundedSender<Nudge>,
    causes: watch::Sender<Causes>,
    stopping: Stopping,
    began: Moment,
    /// When it is to be warned of its time limit, unless it has been.
    warning: Option<Moment>,
    grace: Duration,
    deadlines: Deadlines,
    lease: Window,
    needs_server: bool,
    needs_agent: bool,
}

pub(super) enum Progress {
    Condition(Condition, Tally),
    /// Its range has turned out slow.
    Overdue,
    Ended(Ended, Option<Box<Allocation>>),
}

impl Running {
    pub(super) fn start(mut allocation: Box<Allocation>, range: Range, lease: Window) -> Self {
        let (launch, now) = (allocation.launch(), deadline::now());
        let (start, mut deadlines) = (&launch.start, Deadlines::default());
        let (time_limit, stopping) = (start.time_limit, start.stopping.unwrap_or_default());
        let needs_server = start.on_disconnect == OnDisconnect::Stop;
        if needs_server {
            deadlines.set(Interruption::Disconnected, lease, now);
        }
        let (attempt, needs_agent) = (start.attempt, launch.settings.ephemeral);
        let (demand, demands) = watch::channel(deadlines.demand(now));
        let (grant, grants) = watch::channel(launch.grant.clone());
        let (report, condition) = watch::channel(Condition::default());
        let (attachments, to_attach) = mpsc::unbounded_channel();
        let (guests, to_run) = mpsc::unbounded_channel();
        let (attachments, grace) = (start.console.map(|_| attachments), start.grace.into());
        let (nudges, to_signal) = mpsc::unbounded_channel();
        let (causes, to_tell) = watch::channel(Causes::default());
        let work = tokio::spawn(async move {
            let orders =
                Orders { demands, grants, guests: to_run, nudges: to_signal, causes: to_tell };
            (allocation.run(orders, to_attach, report).await, Some(allocation))
        });
        let mut running = Self {
            attempt,
            nudges,
            causes,
            stopping,
            began: now,
            warning: None,
            range,
            work,
            demand,
            grant,
            condition,
            tally: Tally::default(),
            attachments,
            guests,
            grace,
            deadlines,
            lease,
            needs_server,
            needs_agent,
        };
        if let Some(limit) = time_limit {
            running.limit(limit);
            // A warning at its very start would come before it could handle that.
            running.warning.take_if(|warning| *warning <= now);
        }
        running
    }

    /// Ends what an earlier keeper left.
    pub(super) fn sweep(trace: Trace) -> Self {
        let (report, condition) = watch::channel(Condition::default());
        Self {
            attempt: trace.attempt,
            range: Range::of_one(trace.attempt),
            work: tokio::spawn(async { (task::sweep(trace, report).await, None) }),
            demand: watch::Sender::new(Demand::Run),
            grant: watch::Sender::default(),
            condition,
            tally: Tally::default(),
            attachments: None,
            guests: mpsc::unbounded_channel().0,
            nudges: mpsc::unbounded_channel().0,
            causes: watch::Sender::default(),
            stopping: Stopping::default(),
            began: Moment::ZERO,
            warning: None,
            grace: Duration::ZERO,
            deadlines: Deadlines::default(),
            lease: Window::default(),
            needs_server: false,
            needs_agent: false,
        }
    }

    pub(super) fn attempt(&self) -> AttemptId {
        self.attempt
    }

    pub(super) fn range(&mut self) -> &mut Range {
        &mut self.range
    }

    pub(super) fn grant(&self) -> Grant {
        self.grant.borrow().clone()
    }

    /// Once it has ended: the task that may take its place.
    pub(super) fn take_follower(&mut self) -> Option<u32> {
        let now = deadline::now();
        let is_wanted = self.deadlines.demand(now) == Demand::Run && !self.lease.has_closed(now);
        self.range.next(now).filter(|_| is_wanted)
    }

    /// Starts the `successor` in the allocation that this attempt has left.
    pub(super) fn hand_over(self, successor: AttemptId, mut allocation: Box<Allocation>) -> Self {
        allocation.pass_to(successor, self.grant());
        Self::start(allocation, self.range, self.lease)
    }

    pub(super) fn stop(&mut self, why: Interruption, grace: Duration) {
        let now = deadline::now();
        self.deadlines.set(why, Window::new(now, grace), now);
    }

    pub(super) fn explain_stop(&self, StopReason { remark, is_eviction }: StopReason) {
        self.causes.send_modify(|causes| {
            causes.stop = remark.or(causes.stop.take());
            causes.is_evicted = is_eviction;
        });
    }

    /// Once the old limit has been reached, a new one cannot take that back.
    pub(super) fn limit(&mut self, limit: Span) {
        if self.causes.borrow().time_limit == Some(limit) {
            return;
        }
        let was_warned = self.causes.borrow().time_limit.is_some() && self.warning.is_none();
        self.causes.send_modify(|causes| causes.time_limit = Some(limit));
        let (end, now) = (self.began + limit.into(), deadline::now());
        // A limit that is cut to the past still leaves it the whole grace period.
        self.deadlines.set(Interruption::TimedOut, Window::new(end.max(now), self.grace), now);
        self.warning = self.stopping.warn_before.map(|span| end.saturating_sub(span.into()));
        // A second warning at once could interrupt the saving that the first has begun.
        self.warning.take_if(|warning| was_warned && *warning <= now);
    }

    pub(super) fn signal(&self, signal: Signal, audience: Option<Audience>) {
        let audience = audience.unwrap_or(Audience::main_or_all(self.stopping.main_only));
        let intent = if signal.is_user_defined() { Intent::Inform } else { Intent::Plain };
        let _ = self.nudges.send(Nudge { signal, audience, intent });
    }

    pub(super) fn renew(&mut self, lease: Window) {
        self.lease = lease;
        if self.needs_server {
            self.deadlines.set(Interruption::Disconnected, lease, deadline::now());
        }
    }

    pub(super) fn move_to(&mut self, cpus: Cpus) {
        self.grant.send_modify(|grant| grant.cpus = Some(cpus));
    }

    pub(super) fn remember(&mut self, tally: Tally) {
        self.tally = tally;
    }

    /// A line that the attempt never gets to serve is closed when it ends.
    pub(super) async fn admit(&self, purpose: Purpose, line: Line) {
        match (purpose, &self.attachments) {
            (Purpose::Exec(exec), _) => _ = self.guests.send((exec, line)),
            (Purpose::Attach(query), Some(attachments)) => _ = attachments.send((query, line)),
            _ => line.end_with(Control::failed("the job has no terminal or stdin")).await,
        }
    }

    /// A new agent knows nothing of its condition.
    pub(super) fn meet_agent(&mut self) {
        self.condition.mark_changed();
    }

    pub(super) fn lose_agent(&mut self) {
        if self.needs_agent {
            self.stop(Interruption::Disconnected, SHUTDOWN_GRACE);
        }
    }

    /// Passes on each deadline as it comes, until there is news of the attempt.
    pub(super) async fn watch(&mut self) -> Result<Progress> {
        loop {
            let now = deadline::now();
            let due = self.deadlines.demand(now);
            self.demand.send_if_modified(|demand| std::mem::replace(demand, due) != due);
            if self.warning.take_if(|warning| *warning <= now).is_some() && due == Demand::Run {
                let _ = self.nudges.send(Nudge::to_warn(self.stopping));
                self.causes.send_modify(|causes| causes.was_warned = true);
            }
            if self.range.expiry().is_some_and(|expiry| expiry <= now) {
                return Ok(Progress::Overdue);
            }
            let next = self
                .deadlines
                .next(now)
                .into_iter()
                .chain(self.range.expiry())
                .chain(self.warning)
                .min();
            let pause = next.map(|next| tokio::time::sleep(next - now));
            tokio::select! {
                done = &mut self.work => {
                    let (mut ended, allocation) = done?;
                    self.tally.complete(&mut ended);
                    return Ok(Progress::Ended(ended, allocation));
                }
                Ok(()) = self.condition.changed() => {
                    let condition = self.condition.borrow().clone();
                    if condition.is_abandoned {
                        self.stop(Interruption::Abandoned, self.grace);
                    }
                    return Ok(Progress::Condition(condition, self.tally));
                }
                () = or_never(pause) => {}
            }
        }
    }
}
