//! What follows from a new configuration, and what would.

use allot_engine::Input;
use allot_model::api::{Error, ErrorCode};
use allot_model::{Config, ConfigDryRun};

use super::Scheduler;
use super::job_header::RECOVERY_QUEUE;
use super::seats::Seat;
use crate::config::Parsed;
use crate::object::Pod;

impl Scheduler {
    pub(super) fn configure(&mut self, parsed: &Parsed) {
        self.tell(Input::Configure(&parsed.config));
        self.config = parsed.config.clone();
        self.count_as_yunikorn(parsed.is_yunikorns);
        self.doubt_restarts();
        self.leave_recovery(|_| true);
        self.wake_awaiting_objects();
    }

    /// Counts anew the running pods that no queue would take, where one now does.
    pub(super) fn leave_recovery(&mut self, is_affected: impl Fn(&Pod) -> bool) {
        let mut returning = Vec::new();
        for job in self.jobs.values().filter(|job| &*job.route.queue == RECOVERY_QUEUE) {
            let pods = Vec::from_iter(job.seats.iter().filter_map(Seat::pod));
            // A gang has the queue of its oldest pod.
            let Some(first) = pods.iter().min().map(|id| &self.pods[id].pod) else { continue };
            let route = || self.job_header_to_restore(first, &first.metadata.name).route;
            if is_affected(first) && &*route().queue != RECOVERY_QUEUE {
                returning.extend(pods);
            }
        }
        for pod in returning {
            self.release(pod);
        }
    }

    /// Gives the work to be done, on a copy of the engine and away from the scheduler's thread.
    pub(crate) fn dry_run_config(
        &self,
        config: Config,
    ) -> impl FnOnce() -> Result<ConfigDryRun, Error> + use<> {
        let (engine, now) = (self.engine.clone(), self.now);
        move || {
            let changes = engine.dry_run_config(now, &config);
            changes.map_err(|rejection| Error::new(ErrorCode::Invalid, rejection.to_string()))
        }
    }
}
