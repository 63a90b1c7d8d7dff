//! What the API shows of each record.

use allot_model::api::{Action, Attempt, Eviction, JobSummary, Submitted, SubmittedJob, Token};

use super::{
    Accepted, AcceptedJob, ActionRecord, AttemptDetails, AttemptRecord, EvictionRecord, Summary,
    TokenDetails,
};

/// Why it waits is not stored.
impl From<Summary> for JobSummary {
    fn from(record: Summary) -> Self {
        let Summary {
            id,
            name,
            queue,
            partition,
            user,
            priority,
            state,
            tasks,
            counts,
            submitted,
            started,
            ended,
            exit_status,
            message,
            parent,
            retry_of,
            is_held,
            held_tasks,
            cancelled_tasks,
        } = record;
        Self {
            id,
            name,
            queue,
            partition,
            user,
            priority,
            state,
            tasks,
            counts,
            submitted,
            started,
            ended,
            exit_status,
            message,
            parent,
            retry_of,
            held: is_held,
            held_tasks,
            cancelled_tasks,
            reason: None,
            allocation: None,
            measured: None,
        }
    }
}

impl From<AttemptRecord> for Attempt {
    fn from(AttemptRecord { details, time_limit, .. }: AttemptRecord) -> Self {
        let AttemptDetails {
            task,
            attempt,
            node,
            gpus,
            state,
            started,
            ended,
            exit_code,
            signal,
            message,
            cpu_time,
            peak_memory,
            peak_working_memory: _,
            gpu_time,
            peak_gpu_memory,
            eviction,
            unenforced,
            steps,
            on_trial,
            stopped,
        } = details;
        Self {
            task,
            attempt,
            node,
            gpus,
            state,
            started,
            ended,
            exit_code,
            signal,
            message,
            cpu_time,
            peak_memory,
            gpu_time,
            peak_gpu_memory,
            measured: None,
            eviction: eviction.map(Eviction::from),
            unenforced,
            time_limit,
            steps,
            on_trial,
            stopped,
        }
    }
}

impl From<EvictionRecord> for Eviction {
    fn from(record: EvictionRecord) -> Self {
        let EvictionRecord { time, job, name, queue, user, reason } = record;
        Self { time, job, name, queue, user, reason }
    }
}

impl From<Accepted> for Submitted {
    fn from(record: Accepted) -> Self {
        let job = |AcceptedJob { id, name, warnings, is_stranded }| SubmittedJob {
            id,
            name,
            warnings,
            stranded: is_stranded,
        };
        Self { jobs: record.jobs.into_iter().map(job).collect() }
    }
}

impl From<TokenDetails> for Token {
    fn from(record: TokenDetails) -> Self {
        let TokenDetails { id, role, user, groups, created, expires } = record;
        Self { id, role, user, groups, created, expires }
    }
}

impl From<ActionRecord> for Action {
    fn from(record: ActionRecord) -> Self {
        let ActionRecord { id, time, user, token, action } = record;
        Self { id, time, user, token, action }
    }
}
