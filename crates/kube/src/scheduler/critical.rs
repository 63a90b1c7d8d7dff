//! A critical DaemonSet's pod gets its node, whoever is there and whatever its queue would allow.

use allot_engine::Input;
use allot_model::{JobId, Name, Span};

use super::job_header::JobHeader;
use super::{Scheduler, Timer};
use crate::object::Pod;

/// A critical job tries again after a second, and then ever less often, up to this gap. It must be
/// a power of two.
const MAX_GAP_SECONDS: u64 = 32;

impl Scheduler {
    /// `None` for any other pod. It is counted in a queue as if it ran already, so none refuses it.
    pub(super) fn header_if_critical(&self, pod: &Pod) -> Option<JobHeader> {
        let node = pod.needed_on()?;
        let mut header = self.job_header_to_restore(pod, &pod.metadata.name);
        header.spec.only_nodes = vec![node.to_owned()];
        if let Some(partition) = self.partition_of_node(node) {
            header.route.partition = partition;
        }
        Some(header)
    }

    fn partition_of_node(&self, name: &str) -> Option<Name> {
        self.rules.lock().nodes.get(name).map(|node| self.partition_of(node).into())
    }

    /// Gives a critical job that waits a turn now, and another later.
    pub(super) fn insist(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let Some(&(pod, _)) = job.waiting.first().filter(|_| job.is_critical) else { return };
        let partition = self.pods[&pod].pod.needed_on().and_then(|at| self.partition_of_node(at));
        if partition.is_some_and(|partition| partition != job.route.partition) {
            return self.release(pod);
        }
        // The times follow from the job's age and not from a count of tries, so that it has one
        // timer however often it comes here.
        let next = (self.now - job.submitted).milliseconds() / 1000 + 1;
        let next = next.next_power_of_two().min(next.next_multiple_of(MAX_GAP_SECONDS));
        self.timers.insert((job.submitted + Span::from_seconds(next), Timer::Job(id)));
        self.tell(Input::Insist(id));
    }
}
