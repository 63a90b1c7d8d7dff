//! Dependencies on elements of arrays, which a job checks for itself before its script begins.

use std::time::Duration;

use allot_client::Client;
use allot_client::home::Contact;
use allot_model::TaskSet;
use allot_model::api::{Change, ChangeJobs, Changed, Identity};

use crate::allocation::Allocation;
use crate::fault::{Fault, Result};
use crate::plan::Proviso;
use crate::say;
use crate::view::{Jobs, Reference, State};

/// How long the node may take to stop a job that has cancelled itself.
const STOP_PATIENCE: Duration = Duration::from_secs(30);

/// If one does not hold, the job cancels itself, as allot would have cancelled it.
pub(super) async fn check(allocation: &Allocation) -> Result<()> {
    let contacts = Contact::of_task().map_err(Fault::new)?;
    let client = Client::of_any(contacts.ok_or(Fault::new("the job has no way to its server"))?);
    client.persist(Duration::MAX, async || client.get::<Identity>("/identity").await).await?;
    let (attempt, own) = (allocation.attempt, allocation.ids().element.map(|(_, index)| index));
    for Proviso { array, indexes, needs_success } in &allocation.plan.provisos {
        let indexes = indexes.clone().or(own.map(|index| TaskSet::from(index..index + 1)));
        let awaited = [Reference { job: *array, indexes, step: None }];
        let jobs = Jobs::named(&client, &awaited, true).await?;
        // An array may lack the index, and then this element depends on nothing in it.
        if jobs.all().is_empty()
            && Jobs::named(&client, &[Reference::to(*array)], false).await?.all().is_empty()
        {
            return Err(Fault::new(format_args!("cannot learn how job {array} has ended")));
        } else if jobs.elements().all(|it| it.state() == State::Completed) == *needs_success {
            continue;
        }
        say::note(format_args!("job {} has not ended as this job's dependency asks", awaited[0]));
        let is_one_of_many = allocation.ids().own != attempt.job;
        let tasks = is_one_of_many.then(|| TaskSet::from(attempt.task..attempt.task + 1));
        let cancel = ChangeJobs {
            change: Change::Cancel,
            jobs: vec![attempt.job],
            tasks,
            filter: None,
            dry_run: false,
        };
        if client.post::<Changed>("/jobs/change", &cancel).await?.refused.is_empty() {
            tokio::time::sleep(STOP_PATIENCE).await;
        }
        return Err(Fault::Exit(1));
    }
    Ok(())
}
