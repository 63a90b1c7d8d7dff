//! What a waiting job may expect of its queue.

use allot_model::{Entitlement, JobId, Span};

use crate::Engine;
use crate::place::{self, Outlook};
use crate::state::shape::Request;

impl Engine {
    /// It looks at no node. A job that is final or unknown is `Ordinary`.
    pub fn entitlement(&mut self, job: JobId) -> Entitlement {
        self.prepare_to_explain();
        let state = &self.state;
        let Ok(key) = state.jobs.live(job) else { return Entitlement::Ordinary };
        let requests = || state.jobs[key].requests().filter(|request| request.task_count() > 0);
        let bar = |request: Request| {
            place::limits(state, key, &request.total, Outlook::Empty).into_iter().next()
        };
        if let Some(limit) = requests().find_map(bar) {
            return Entitlement::Barred(self.explain_limit(&limit).message);
        }
        let leaf = state.queues.whole_account(state.jobs[key].account);
        let taken = |resource: &_| state.ledger.tally(leaf, None).promised_with_trials(resource);
        let guarantee = &state.queues.account(leaf).quotas.guaranteed;
        match requests().any(|request| guarantee.cover(&request.total, taken)) {
            true => Entitlement::WithinGuarantee,
            false => Entitlement::Ordinary,
        }
    }

    /// That of the job's queue, which may have it from a parent or a template. Only a driver can
    /// see what a GPU does, so the driver has to enforce it.
    pub fn max_gpu_idle_time(&self, job: JobId) -> Option<Span> {
        let account = self.state.jobs[self.state.jobs.live(job).ok()?].account;
        self.state.queues.queue_of(account).config.max_gpu_idle_time
    }
}
