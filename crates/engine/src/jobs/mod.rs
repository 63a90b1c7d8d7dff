//! What becomes of a job and its tasks.

mod admit;
mod finish;
mod hold;
mod range;
mod restore;
mod retry;
mod route;
mod run;
mod terms;
mod update;

use self::admit::{Admission, new_job};
pub(crate) use self::admit::{admit_new, find_route};
pub(crate) use self::run::Basis;
pub use self::terms::{Requester, Terms};
pub use self::update::Update;
use crate::order::is_short;
use crate::state::{AccountKey, JobKey, PartitionKey, QueueKey, State};
use crate::{Decision, Engine, OwnQuotas, Rejection, Submission};

impl Engine {
    pub(crate) fn submit(&mut self, submission: Submission<'_>) -> Result<(), Rejection> {
        let (key, terms) = self.receive(submission)?;
        let (state, job) = (&self.state, &self.state.jobs[key]);
        self.log.push(Decision::Accepted {
            job: job.id,
            queue: state.queues.path_of(job.account).clone(),
            handicap: is_short(state, job).then_some(job.handicap),
            partition: state.nodes.partition(state.partition_of(key)).name.clone(),
            terms,
        });
        if job.is_held {
            self.log.push(Decision::Held { job: job.id, tasks: None });
        }
        Ok(())
    }

    /// Admits a job and gives it a place in its queue.
    pub(crate) fn receive(
        &mut self,
        submission: Submission<'_>,
    ) -> Result<(JobKey, Terms), Rejection> {
        let Admission { queue, partition, shape, terms } = admit_new(&self.state, submission)?;
        let path = queue.path.into_owned();
        let account = self.enter_queue((&path, partition), submission.user, submission.quotas);
        let job = new_job(&mut self.state, submission, account, shape);
        Ok((self.state.jobs.insert(job, &mut self.changes), terms))
    }

    /// The account for one more job. `own` applies if its queue is made on demand.
    fn enter_queue(
        &mut self,
        (path, partition): (&str, PartitionKey),
        user: &str,
        own: Option<&OwnQuotas>,
    ) -> AccountKey {
        if own.is_some_and(|own| self.state.queues.replace_own_quotas(path, own)) {
            self.configure(&self.state.queues.config().clone());
        }
        let State { queues, nodes, .. } = &mut self.state;
        let queue = queues.enter(path, own, nodes, &mut self.changes);
        self.join_queue((queue, partition), user)
    }

    fn join_queue(
        &mut self,
        (queue, partition): (QueueKey, PartitionKey),
        user: &str,
    ) -> AccountKey {
        let State { queues, nodes, past, now, .. } = &mut self.state;
        let account = queues.join((queue, partition), user, nodes);
        past.recent.attach(account, &nodes.partition(partition).name, queues, *now);
        account
    }

    pub(crate) fn remove_idle_queues(&mut self) {
        if self.state.queues.has_idle() {
            self.wake_and_rank();
            self.state.queues.remove_idle(&self.state.nodes, &mut self.changes);
            self.wake();
        }
    }
}
