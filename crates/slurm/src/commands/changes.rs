//! Changes the jobs, or the elements of arrays, that `scancel` and `scontrol` have chosen.

use std::collections::BTreeMap;

use allot_client::Client;
use allot_model::api::{Change, ChangeJobs, Changed, ErrorCode, MAX_CHANGED, Refused};
use allot_model::{JobId, TaskSet};

use crate::fault::Result;
use crate::say;
use crate::view::Element;

/// The chosen tasks of each job. `None` means the whole job.
#[derive(Default)]
pub(super) struct Targets(BTreeMap<JobId, Option<TaskSet>>);

impl Targets {
    /// Unless `is_narrowed`, an array that was named as a whole is changed as a whole.
    pub(super) fn of<'a>(
        elements: impl IntoIterator<Item = Element<'a>>,
        is_narrowed: bool,
    ) -> Self {
        let mut ranges: BTreeMap<_, Option<Vec<_>>> = BTreeMap::new();
        for element in elements {
            let tasks = element.tasks().filter(|_| is_narrowed || element.listed().only.is_some());
            let known =
                ranges.entry(element.job().id).or_insert(tasks.as_ref().map(|_| Vec::new()));
            if let Some((known, tasks)) = known.as_mut().zip(tasks) {
                known.extend(tasks.ranges());
            }
        }
        Self(ranges.into_iter().map(|(job, own)| (job, own.map(TaskSet::from_iter))).collect())
    }

    /// Gives the refusals.
    pub(super) async fn change(&self, client: &Client, change: Change) -> Result<Vec<Refused>> {
        let whole =
            Vec::from_iter(self.0.iter().filter(|(_, it)| it.is_none()).map(|(job, _)| *job));
        let parts =
            self.0.iter().filter(|(_, it)| it.is_some()).map(|(job, it)| (vec![*job], it.clone()));
        let mut refused = Vec::new();
        for (jobs, tasks) in
            whole.chunks(MAX_CHANGED).map(|jobs| (jobs.to_vec(), None)).chain(parts)
        {
            let request =
                ChangeJobs { change: change.clone(), jobs, tasks, filter: None, dry_run: false };
            refused.extend(client.post::<Changed>("/jobs/change", &request).await?.refused);
        }
        Ok(refused)
    }
}

/// Gives the status to exit with. A conflict means that there was nothing to do, as for a job that
/// has just ended.
pub(super) fn report(mut refused: Vec<Refused>, forgives_conflicts: bool) -> u8 {
    refused.retain(|it| !forgives_conflicts || it.error.code != ErrorCode::Conflict);
    refused.iter().for_each(|it| say::error(format_args!("job {}: {}", it.job, it.error.message)));
    u8::from(!refused.is_empty())
}
