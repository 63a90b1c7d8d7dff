//! The keys and ids that the scheduler shares with its writes and its records.

pub(crate) const QUEUE: &str = "allot/queue";
pub(crate) const ON_TRIAL: &str = "allot/on-trial";
/// Each member is bound with the uid of the next that has to be, in a ring. A later leader that
/// finds such a pod unbound knows that the gang's binding was cut short.
pub(crate) const NEXT_IN_GANG: &str = "allot/next-in-gang";
const MAX_NAME: usize = 253;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PodId(pub(crate) u64);

pub(crate) fn job_name(namespace: &str, name: &str) -> String {
    let mut name = format!("{namespace}/{name}");
    name.truncate(name.floor_char_boundary(MAX_NAME));
    name
}
