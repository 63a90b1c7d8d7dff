//! What one job's failed launches show about who is to blame.
//!
//! An error's words do not tell. A missing folder may be a typo or a mount that has dropped, and an
//! I/O error may come from the node's disk or from a path of the job's. So the job keeps off the
//! node for a while, and its task tries again at no cost. It is the job's fault when a few tries
//! have failed, or when no other node is left.

use std::collections::BTreeMap;
use std::time::Duration;

use allot_model::Name;
use backon::{BackoffBuilder, ExponentialBuilder};

use super::Moment;

/// For a fault in what the job names, and for one that may pass by itself.
const TRIES_FOR_JOBS_FAULT: u32 = 3;
const TRIES_FOR_NODES_FAULT: u32 = 5;
/// Where other tasks of the job do start, it is far likelier that nodes are to blame.
const TRIES_FOR_PROVEN_JOB: u32 = 16;
const LONGEST_AVOIDANCE: Duration = Duration::from_secs(3600);
/// `with_max_times` ends the series where the longest span takes over, so `nth` stays cheap.
const AVOIDANCES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(60))
    .with_max_delay(LONGEST_AVOIDANCE)
    .with_max_times(6);

#[derive(Clone)]
pub(super) struct Fault {
    pub(super) node: Name,
    pub(super) message: String,
    /// The agent judged the node to be at fault.
    pub(super) looks_like_nodes: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// With the number of tries so far.
    TryAgain(u32),
    Fail,
}

#[derive(Default)]
pub(super) struct LaunchFaults {
    nodes: BTreeMap<Name, Avoidance>,
    /// The tries of each task that has not started since it failed to. A gang's are all under task
    /// 0.
    tasks: BTreeMap<u32, Tries>,
    /// A task has used up its tries. While no task is seen to start, the others get none.
    is_hopeless: bool,
}

struct Avoidance {
    /// Until when the job keeps off the node. Absent once that has passed.
    until: Option<Moment>,
    /// How often the job has kept off the node.
    times: usize,
    /// The task that has failed there, if no other has.
    only_by: Option<u32>,
}

#[derive(Default)]
struct Tries {
    count: u32,
    /// The latest fault on each node.
    faults: Vec<Fault>,
}

impl LaunchFaults {
    /// `is_proven` says that a task of the job has started somewhere. `fits_without` says whether
    /// the job has other nodes than some. Afterwards, it must keep off those [`Self::avoided`].
    pub(super) fn judge(
        &mut self,
        task: u32,
        fault: Fault,
        is_proven: bool,
        now: Moment,
        mut fits_without: impl FnMut(Vec<Name>) -> bool,
    ) -> Verdict {
        if self.is_hopeless && !is_proven && !fault.looks_like_nodes {
            self.tasks.remove(&task);
            return Verdict::Fail;
        }
        let (node, looks_like_nodes) = (fault.node.clone(), fault.looks_like_nodes);
        let tries = self.tasks.entry(task).or_default();
        let is_repeat = tries.faults.iter().any(|earlier| earlier.node == node);
        tries.faults.retain(|earlier| earlier.node != node);
        tries.faults.push(fault);
        let tried: Vec<_> = tries.faults.iter().map(|fault| fault.node.clone()).collect();

        // Even if the job's tasks have avoided all nodes between them, this task may still start
        // where others could not.
        let has_others = fits_without(self.avoided_with(&node));
        let has_untried = has_others || fits_without(tried.clone());
        if has_untried {
            for (_, avoidance) in
                self.nodes.iter_mut().filter(|(name, _)| !has_others && !tried.contains(name))
            {
                avoidance.until = None;
            }
            self.avoid(node, task, now);
        }

        let tries = self.tasks.entry(task).or_default();
        // In a full cluster a bad node is the only one with room, again and again. Such repeats say
        // nothing about the job, so they use up no try.
        tries.count += u32::from(!(is_repeat && has_others));
        let most = match (has_untried, is_proven, looks_like_nodes) {
            (true, true, _) => TRIES_FOR_PROVEN_JOB,
            (_, _, true) => TRIES_FOR_NODES_FAULT,
            (true, false, false) => TRIES_FOR_JOBS_FAULT,
            (false, _, false) => 1,
        };
        if tries.count < most {
            return Verdict::TryAgain(tries.count);
        }
        self.tasks.remove(&task);
        self.is_hopeless = !is_proven;
        self.nodes.retain(|_, avoidance| is_proven && avoidance.only_by != Some(task));
        Verdict::Fail
    }

    /// For a fault that is not to be judged, such as that of a gang which is stopping already.
    pub(super) fn note(
        &mut self,
        node: Name,
        now: Moment,
        fits_without: impl FnOnce(Vec<Name>) -> bool,
    ) {
        if !self.is_hopeless && fits_without(self.avoided_with(&node)) {
            self.avoid(node, 0, now);
        }
    }

    /// The task has started on `node`. Gives the faults that it has shown to be other nodes'.
    pub(super) fn clear(&mut self, task: u32, node: &Name) -> Vec<Fault> {
        let mut faults = self.tasks.remove(&task).unwrap_or_default().faults;
        // A node that is no longer avoided may have been mended since.
        faults.retain(|fault| {
            fault.node != *node && self.nodes.get(&fault.node).is_some_and(|at| at.until.is_some())
        });
        faults
    }

    pub(super) fn avoided(&self) -> Vec<Name> {
        let current = self.nodes.iter().filter(|(_, avoidance)| avoidance.until.is_some());
        current.map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn next_expiry(&self) -> Option<Moment> {
        self.nodes.values().filter_map(|avoidance| avoidance.until).min()
    }

    pub(super) fn expire(&mut self, now: Moment) {
        for avoidance in self.nodes.values_mut() {
            avoidance.until.take_if(|until| *until <= now);
        }
    }

    fn avoided_with(&self, node: &Name) -> Vec<Name> {
        let mut nodes = self.avoided();
        if !nodes.contains(node) {
            nodes.push(node.clone());
        }
        nodes
    }

    fn avoid(&mut self, node: Name, task: u32, now: Moment) {
        let new = Avoidance { until: None, times: 0, only_by: Some(task) };
        let avoidance = self.nodes.entry(node).or_insert(new);
        avoidance.only_by.take_if(|other| *other != task);
        if avoidance.until.is_none() {
            let span = AVOIDANCES.build().nth(avoidance.times).unwrap_or(LONGEST_AVOIDANCE);
            avoidance.times += 1;
            avoidance.until = Some(now + span);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Job {
        faults: LaunchFaults,
        nodes: usize,
        is_proven: bool,
        looks_like_nodes: bool,
        now: Moment,
    }

    impl Job {
        fn on(nodes: usize) -> Self {
            let (faults, now) = (LaunchFaults::default(), Moment::default());
            Self { faults, nodes, is_proven: false, looks_like_nodes: false, now }
        }

        fn fails(&mut self, task: u32, node: usize) -> bool {
            let (node, looks_like_nodes) = (node.to_string().into(), self.looks_like_nodes);
            let fault = Fault { node, message: String::new(), looks_like_nodes };
            let fits_without = |nodes: Vec<Name>| nodes.len() < self.nodes;
            self.faults.judge(task, fault, self.is_proven, self.now, fits_without) == Verdict::Fail
        }

        /// How often a task is tried that starts nowhere, if it goes to the first node it may.
        fn tries(&mut self, task: u32) -> usize {
            let is_last = |_: &usize| {
                let avoided = self.faults.avoided();
                let open = (0..self.nodes).find(|node| !avoided.contains(&node.to_string().into()));
                self.fails(task, open.unwrap())
            };
            (1..100).find(is_last).unwrap()
        }
    }

    #[test]
    fn a_task_that_starts_nowhere_fails_after_a_few_tries() {
        for (nodes, is_proven, looks_like_nodes, tries) in [
            (1, false, false, 1),
            (2, false, false, 2),
            (1000, false, false, 3),
            (1, false, true, 5),
            (1000, false, true, 5),
            (1000, true, false, 16),
        ] {
            let mut job = Job { is_proven, looks_like_nodes, ..Job::on(nodes) };
            assert_eq!((job.tries(0), job.faults.avoided()), (tries, Vec::new()));
        }
    }

    #[test]
    fn once_a_job_is_hopeless_its_other_tasks_fail_at_once_until_one_starts() {
        let mut job = Job::on(10);
        assert_eq!([job.tries(0), job.tries(1)], [3, 1]);
        job.is_proven = true;
        assert!(!job.fails(2, 0));
    }

    #[test]
    fn looking_at_a_bad_node_again_fails_no_task_while_another_is_only_busy() {
        let mut job = Job::on(2);
        for _ in 0..100 {
            assert!(!job.fails(7, 1));
            job.now = job.faults.next_expiry().unwrap();
            job.faults.expire(job.now);
        }
    }

    #[test]
    fn one_tasks_own_fault_does_not_leave_the_others_only_the_bad_node() {
        let mut job = Job { is_proven: true, ..Job::on(2) };
        assert!(!job.fails(0, 0) && !job.fails(1, 1));
        assert_eq!(job.faults.avoided(), ["1".into()]);
    }
}
