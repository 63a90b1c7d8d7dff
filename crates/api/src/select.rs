//! The list of jobs, for a driver that has them all in memory.

use allot_model::api::{JobFilter, JobSummary};
use allot_model::{JobId, Search, queue_path};

/// What [`View::jobs`](crate::View::jobs) must give, of `jobs` in any order.
pub fn select_jobs(
    filter: &JobFilter,
    after: JobId,
    limit: u32,
    jobs: impl IntoIterator<Item = JobSummary>,
) -> Vec<JobSummary> {
    let searches = [&filter.search, &filter.queue_search, &filter.user_search]
        .map(|part| part.as_deref().map(Search::new));
    let queue = filter.queue.as_deref().filter(|queue| *queue != "root").map(queue_path);
    let matches = |job: &JobSummary| {
        let is_under = |queue| {
            job.queue
                .strip_prefix(queue)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        (if filter.newest_first { job.id < after } else { job.id > after })
            && filter.state.map_or(filter.includes_final() || !job.state.is_final(), |state| {
                job.state == state
            })
            && queue.is_none_or(is_under)
            && filter.partition.as_deref().is_none_or(|partition| *job.partition == *partition)
            && filter.since.zip(job.ended).is_none_or(|(since, ended)| ended >= since)
            && filter.node.as_deref().is_none_or(|node| {
                job.allocation.iter().flat_map(|it| &it.nodes).any(|own| **own == *node)
            })
            && filter.user.as_deref().is_none_or(|user| *job.user == *user)
            && filter.name.as_deref().is_none_or(|name| *job.name == *name)
            && searches
                .iter()
                .zip([&job.name, &job.queue, &job.user])
                .all(|(search, name)| search.as_ref().is_none_or(|search| search.finds(name)))
    };
    let mut jobs: Vec<_> = jobs.into_iter().filter(matches).collect();
    jobs.sort_unstable_by_key(|job| job.id);
    if filter.newest_first {
        jobs.reverse();
    }
    jobs.truncate(limit as usize);
    jobs
}
