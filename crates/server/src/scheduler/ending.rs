//! How an attempt ended: as the engine must hear it, and as a user reads it.

use allot_engine::{Ending, Outcome, StopCause};
use allot_model::api::{AttemptState, Eviction};
use allot_model::protocol::{Ended, Exit, Interruption, Order};
use allot_model::{AttemptId, MEMORY, Span, Time, format_amount};
use allot_store::{AttemptDetails, AttemptRecord, IdleStop};

/// As `timeout` and shells have them.
const TIMED_OUT_STATUS: i32 = 124;
const SIGNAL_STATUS: i32 = 128;
const MAX_MESSAGE_CHARACTERS: usize = 1000;

pub(super) fn outcome(ended: &Ended, was_told_to_stop: bool) -> Outcome {
    match (ended.interruption, &ended.exit) {
        (Some(Interruption::TimedOut), _) => Outcome::TimedOut,
        (Some(Interruption::OutOfMemory { .. } | Interruption::Abandoned), _) => Outcome::Failed,
        (Some(Interruption::Stopped | Interruption::Disconnected), _)
        | (None, Exit::NodeFault(_) | Exit::Lost(_)) => {
            if was_told_to_stop {
                Outcome::Stopped
            } else {
                Outcome::Lost
            }
        }
        (None, Exit::Code(0)) => Outcome::Succeeded,
        (None, Exit::Code(_) | Exit::Signal(_) | Exit::JobFault(_)) => Outcome::Failed,
    }
}

/// Whether its command never ran, for a fault of the job's or the node's.
pub(super) fn launch_fault(ended: &Ended) -> Option<&str> {
    match &ended.exit {
        Exit::JobFault(message) | Exit::NodeFault(message) if ended.ran_for.is_none() => {
            Some(message)
        }
        _ => None,
    }
}

pub(super) fn has_run(ended: &Ended) -> bool {
    ended.ran_for.is_some() || matches!(ended.exit, Exit::Code(_) | Exit::Signal(_))
}

/// When an attempt ended of which the server hears only `now`.
pub(super) fn time_of(ended: &Ended, started: Time, now: Time) -> Time {
    match ended.ran_for {
        Some(span) => now.min(started + span),
        // The first release tells only the node's date, which will do where it is possible.
        None if ended.printed.is_none()
            && has_run(ended)
            && (started..now).contains(&ended.time) =>
        {
            ended.time
        }
        None => now,
    }
}

/// Notes what the node saw.
pub(super) fn note(record: &mut AttemptRecord, ended: Ended, time: Time) {
    let (has_run, is_launch_fault) = (has_run(&ended), launch_fault(&ended).is_some());
    let printed = ended.printed.or_else(|| is_launch_fault.then(Default::default));
    record.printed = printed.as_ref().map(|printed| printed.bytes);
    record.log_fault = printed.and_then(|printed| printed.fault).as_deref().map(shorten);

    let attempt = &mut record.details;
    attempt.ended = Some(time);
    match ended.exit {
        Exit::Code(code) => attempt.exit_code = Some(code),
        Exit::Signal(signal) => attempt.signal = Some(signal),
        Exit::JobFault(message) | Exit::NodeFault(message) | Exit::Lost(message) => {
            attempt.message = Some(shorten(&message));
        }
    }
    if !has_run {
        return;
    }
    attempt.cpu_time = Some(ended.usage.cpu_time);
    attempt.peak_memory = Some(ended.usage.peak_memory);
    attempt.peak_working_memory = ended.usage.peak_working_memory;
    attempt.gpu_time = ended.usage.gpu_time;
    attempt.peak_gpu_memory = ended.usage.peak_gpu_memory;
    let cause = match ended.interruption {
        Some(Interruption::OutOfMemory { limit }) => {
            let peak = format!("{}Mi", ended.usage.peak_memory.div_ceil(1 << 20));
            let limit =
                limit.map_or("the machine's".to_owned(), |limit| format_amount(MEMORY, limit));
            Some(format!("out of memory: its limit was {limit} and its peak {peak}"))
        }
        Some(Interruption::Disconnected) => {
            Some("its node lost the server or shut down".to_owned())
        }
        Some(Interruption::Abandoned) => {
            Some("no client was attached for its detached_limit".to_owned())
        }
        Some(Interruption::Stopped) if record.stop.is_none() => record.idle_stop.map(idleness),
        Some(Interruption::Stopped | Interruption::TimedOut) | None => None,
    };
    attempt.message = attempt.message.take().or(cause);
}

pub(super) fn order_to_stop(id: AttemptId, record: Option<&AttemptRecord>, grace: Span) -> Order {
    let cause = record.and_then(|record| record.stop).map(|stop| stop.cause);
    let is_eviction = matches!(cause, Some(StopCause::Evicted { .. }));
    Order::Stop { attempt: id, grace, remark: record.and_then(remark), is_eviction }
}

/// What an attempt that is told to stop gets to read on its stderr.
pub(super) fn remark(attempt: &AttemptRecord) -> Option<String> {
    if attempt.stop.is_none() {
        return attempt.idle_stop.map(idleness);
    }
    let is_evicted = matches!(attempt.stop?.cause, StopCause::Evicted { .. });
    let eviction = attempt.details.eviction.clone().filter(|_| is_evicted)?;
    Some(Eviction::from(eviction).remark())
}

fn idleness(IdleStop { limit, .. }: IdleStop) -> String {
    format!(
        "stopped because its GPUs were idle for {limit}, which is its queue's max_gpu_idle_time"
    )
}

pub(super) fn shorten(message: &str) -> String {
    message.chars().take(MAX_MESSAGE_CHARACTERS).collect()
}

/// Notes what the engine made of it.
pub(super) fn conclude(attempt: &mut AttemptRecord, ending: Ending, now: Time) {
    let details = &mut attempt.details;
    details.state = match ending {
        Ending::Finished => AttemptState::Succeeded,
        Ending::Failed => AttemptState::Failed,
        Ending::TimedOut => AttemptState::TimedOut,
        Ending::Lost => AttemptState::Lost,
        Ending::Evicted => AttemptState::Evicted,
        Ending::Withdrawn => AttemptState::Cancelled,
    };
    let cause = attempt.stop.map(|stop| stop.cause);
    // Without an end, its node was lost before it could obey.
    details.stopped = ending == Ending::Lost
        && details.ended.is_some()
        && matches!(cause, Some(StopCause::GangBroken | StopCause::Requeued));
    let explanation = if details.ended.is_none() {
        Some("its node went down or was removed")
    } else if cause == Some(StopCause::GangBroken) {
        Some("stopped because another task of its gang failed or was lost")
    } else if ending == Ending::Lost && cause == Some(StopCause::Requeued) {
        Some("its job was requeued")
    } else {
        None
    };
    if cause == Some(StopCause::FirstEnded) {
        (details.exit_code, details.signal, details.message) = (Some(0), None, None);
    }
    details.message = details.message.take().or(explanation.map(str::to_owned));
    details.ended.get_or_insert(now);
}

pub(super) fn exit_status(failed: &AttemptDetails) -> i32 {
    match (failed.state, failed.exit_code, failed.signal) {
        (AttemptState::TimedOut, ..) => TIMED_OUT_STATUS,
        (_, Some(code), _) if code != 0 => code,
        (_, _, Some(signal)) => signal.saturating_add(SIGNAL_STATUS),
        _ => 1,
    }
}

pub(super) fn failure(failed: &AttemptDetails) -> String {
    let task = failed.task;
    match (failed.state, &failed.message, failed.signal) {
        (AttemptState::TimedOut, ..) => format!("task {task} reached its time limit"),
        (AttemptState::Evicted, ..) => format!("task {task} was evicted, and may not restart"),
        (AttemptState::Lost, message, _) => {
            let cause = message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
            format!("task {task} was lost, and may not restart{cause}")
        }
        (_, Some(message), _) => format!("task {task} failed: {message}"),
        (_, _, Some(signal)) => format!("task {task} was killed by signal {signal}"),
        _ => format!("task {task} exited with status {}", exit_status(failed)),
    }
}
