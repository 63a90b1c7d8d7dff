//! Decides when a node that cannot launch tasks is set aside, and for how long.
//!
//! Only one kind of evidence counts against a node: a task could not start there, and then did
//! start elsewhere. So no job can take nodes from others by being broken.

use std::time::Duration;

use allot_model::{JobId, Span};
use backon::{BackoffBuilder, ExponentialBuilder};

use super::Moment;
use super::launch_faults::Fault;

const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// `with_max_times` ends the series where the longest pause takes over, so `nth` stays cheap.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(5))
    .with_max_delay(LONGEST_PAUSE)
    .with_max_times(7);
const SHOWN_FOR: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct Health {
    /// The first job among the faults that have looked like the node's own since a task last ran
    /// there.
    first_job: Option<JobId>,
    several_jobs: bool,
    times_set_aside: usize,
    aside_until: Option<Moment>,
    /// The latest fault, and until when it is shown.
    complaint: Option<(Moment, String)>,
}

impl Health {
    /// Gives the end of the pause, if this fault begins one. What a job names may be missing on a
    /// node that is sound for all others, so such a fault is only shown.
    pub(super) fn blame(&mut self, job: JobId, fault: &Fault, now: Moment) -> Option<Moment> {
        let complaint = format!("job {job} starts elsewhere and not here: {}", fault.message);
        self.complaint = Some((now + SHOWN_FOR, complaint));
        if !fault.looks_like_nodes {
            return None;
        }
        self.several_jobs |= *self.first_job.get_or_insert(job) != job;
        // A task that was already on its way to a node that is set aside is no new evidence.
        if !self.several_jobs || self.is_aside(now) {
            return None;
        }
        let pause = PAUSES.build().nth(self.times_set_aside).unwrap_or(LONGEST_PAUSE);
        self.times_set_aside += 1;
        self.aside_until = Some(now + pause);
        self.aside_until
    }

    /// A task that ran clears the record, but cuts no pause short.
    pub(super) fn launched(&mut self, now: Moment) {
        if self.first_job.is_some() && !self.is_aside(now) {
            *self = Self::default();
        }
    }

    pub(super) fn is_aside(&self, now: Moment) -> bool {
        self.aside_until.is_some_and(|until| until > now)
    }

    pub(super) fn problem(&self, now: Moment) -> Option<String> {
        let (shown_until, complaint) = self.complaint.as_ref()?;
        match self.aside_until.filter(|until| *until > now) {
            Some(until) => {
                let rest = Span::from_seconds((until - now).as_secs() + 1);
                Some(format!("set aside for another {rest}, since {complaint}"))
            }
            None => (*shown_until > now).then(|| complaint.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pause that each fault begins, where each comes just as the last pause ends.
    fn pauses(health: &mut Health, looks_like_nodes: bool, jobs: &[u64]) -> Vec<u64> {
        let fault = Fault { node: "n1".into(), message: "it failed".into(), looks_like_nodes };
        let mut now = Moment::default();
        let pause = |job: &u64| {
            let began = now;
            now = health.blame(JobId(*job), &fault, now).unwrap_or(now);
            (now - began).as_secs()
        };
        jobs.iter().map(pause).collect()
    }

    #[test]
    fn faults_of_different_jobs_double_the_pause_up_to_a_limit() {
        let pauses = pauses(&mut Health::default(), true, &[1, 2, 1, 1, 1, 1, 1, 1, 1, 1]);
        assert_eq!(pauses, [0, 5, 10, 20, 40, 80, 160, 320, 600, 600]);
    }

    #[test]
    fn one_job_alone_or_what_jobs_name_is_shown_and_earns_no_pause() {
        for (looks_like_nodes, jobs) in [(true, [1, 1, 1, 1]), (false, [1, 2, 3, 1])] {
            let mut health = Health::default();
            assert_eq!(pauses(&mut health, looks_like_nodes, &jobs), [0; 4]);
            let problem = health.problem(Moment::default());
            assert_eq!(problem.unwrap(), "job 1 starts elsewhere and not here: it failed");
        }
    }

    #[test]
    fn a_task_that_ran_clears_the_record() {
        let mut health = Health::default();
        pauses(&mut health, true, &[1, 2, 3]);
        health.launched(Moment::default() + LONGEST_PAUSE);
        assert_eq!(pauses(&mut health, true, &[4, 5]), [0, 5]);
    }
}
