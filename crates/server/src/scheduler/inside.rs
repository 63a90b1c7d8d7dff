//! Ways into a running task, and what a task may ask from within.

use allot_api::{Person, Sight, TaskRights};
use allot_model::api::channel::Purpose;
use allot_model::api::{Error, ErrorCode};
use allot_model::protocol::Order;
use allot_model::{AttemptId, Capability, JobId, Name};
use allot_store::AttemptRecord;

use super::{Scheduler, ending};

impl Scheduler {
    /// Orders the task's agent to open a channel with the `ticket`, and gives its node.
    pub(crate) fn open_channel(
        &mut self,
        by: &Person,
        job: JobId,
        task: Option<u32>,
        purpose: Purpose,
        ticket: String,
    ) -> Result<Name, Error> {
        let first = self.running_from(job, task.unwrap_or(0)).next();
        let found = first.filter(|(id, _)| task.is_none_or(|task| task == id.task));
        let Some(((&attempt, record), owner)) = found.zip(self.jobs.get(&job)) else {
            let which = task.map_or("no task".to_owned(), |task| format!("no task {task}"));
            return Err(Error::new(ErrorCode::Conflict, format!("job {job} has {which} running")));
        };
        let (name, user) = (record.details.node.clone(), owner.record.summary.user.clone());
        let Some(node) = self.nodes.get(&name).filter(|node| node.connection().is_some()) else {
            return Err(Error::new(
                ErrorCode::Unavailable,
                format!("node {name} is not connected"),
            ));
        };
        if !node.record.capabilities.has(Capability::Channels) {
            let message =
                format!("the agent of node {name} is too old to lead into a task; upgrade it");
            return Err(Error::new(ErrorCode::Invalid, message));
        }
        let place = format!("job {job}, task {}", attempt.task);
        match &purpose {
            _ if !by.is_admin => {}
            // Attaching to one's own job is not audited, since that is only how its terminal or
            // stdin gets there.
            Purpose::Attach(_) if by.user == user => {}
            Purpose::Attach(_) => self.audit(by, format!("attached to {place}")),
            Purpose::Exec(exec) => {
                let command = ending::shorten(&format!("{:?}", exec.command));
                self.audit(by, format!("ran {command} in {place}"));
            }
            Purpose::Forward { port } => {
                self.audit(by, format!("forwarded port {port} of {place}"))
            }
        }
        self.order(&name, Order::Open { ticket, attempt, user, purpose });
        Ok(name)
    }

    /// Who the bearer of an attempt's token is, while that attempt or its range runs.
    pub(crate) fn task_as_person(&self, id: AttemptId, stamp: u64) -> Option<Person> {
        let is_its_own = |(own, record): (&AttemptId, &AttemptRecord)| {
            record.stamp == Some(stamp) && (*own == id || record.range_of == Some(id.task))
        };
        self.running_from(id.job, id.task).find(|found| is_its_own(*found))?;
        let launch = self.jobs.get(&id.job)?.launch.unpack().ok()?;
        let [may_submit, may_list] = [launch.spec.may_submit, launch.spec.may_list]
            .map(|asks| asks && self.config.allows_may_submit());
        let task = Some(TaskRights { job: id.job, may_submit, may_list });
        Some(Person {
            token: 0,
            user: launch.user,
            groups: launch.groups,
            is_admin: false,
            task,
            sight: Sight::Everything,
        })
    }

    /// The job's attempts in the ledger, of this task and all higher ones.
    pub(super) fn running_from(
        &self,
        job: JobId,
        task: u32,
    ) -> impl Iterator<Item = (&AttemptId, &AttemptRecord)> {
        let from = self.attempts.range(AttemptId { job, task, attempt: 0 }..);
        from.take_while(move |(id, _)| id.job == job)
    }
}
