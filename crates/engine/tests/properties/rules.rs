//! The rules about quotas and room, each as a scan of everything.
//!
//! Most take the runs to count, so that a check can ask how things would be without some.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{
    DEFAULT, NonPreemptible, PartitionConfig, PartitionQuotas, QueueConfig, Span, WHOLE,
};

use crate::amounts::{Amounts, Bounds, Share};
use crate::ledger::{Job, Ledger, Node, Run};

/// `a.x` gives `a` and `a.x`.
pub(crate) fn lineage(queue: &str) -> impl Iterator<Item = &str> {
    queue.match_indices('.').map(|(dot, _)| &queue[..dot]).chain([queue])
}

pub(crate) fn is_under(leaf: &str, queue: &str) -> bool {
    lineage(leaf).any(|above| above == queue)
}

/// The queues of `leaf`'s lineage that `other` is not under, highest first.
pub(crate) fn branch<'a>(leaf: &'a str, other: &str) -> Vec<&'a str> {
    lineage(leaf).filter(|queue| !is_under(other, queue)).collect()
}

pub(crate) fn on<'a>(node: &Node, runs: &[&'a Run]) -> Vec<&'a Run> {
    runs.iter().copied().filter(|run| run.state.node == node.spec.name).collect()
}

pub(crate) fn sum(runs: &[&Run]) -> Amounts {
    runs.iter().map(|run| run.asked).sum()
}

/// What is left on one node.
pub(crate) struct Room {
    pub(crate) free: Amounts,
    pub(crate) devices: Vec<u64>,
    slots: usize,
    is_empty: bool,
}

impl Room {
    pub(crate) fn beside(node: &Node, runs: &[&Run]) -> Self {
        let (runs, capacity) = (on(node, runs), Amounts::of(&node.spec.resources));
        let withdrawn = &node.spec.withdrawn_gpus;
        let devices = 0..(capacity.gpu() / WHOLE) as u16 + withdrawn.len() as u16;
        let left = |device: u16| {
            let sharing = runs.iter().filter(|run| run.state.gpus.contains(&device));
            let all = if withdrawn.contains(&device) { 0 } else { WHOLE };
            all.saturating_sub(sharing.map(|run| run.asked.gpu()).sum())
        };
        Self {
            free: capacity.zip(sum(&runs), u64::saturating_sub),
            devices: devices.map(left).collect(),
            is_empty: runs.is_empty(),
            slots: match runs.iter().any(|run| run.is_whole_node) {
                true => 0,
                false => (node.ready_slots as usize).saturating_sub(runs.len()),
            },
        }
    }

    /// Places one task if it fits, a share on the fullest device that has room for it.
    pub(crate) fn take(&mut self, asked: Amounts) -> bool {
        let (part, count) = (asked.gpu().min(WHOLE), asked.gpu().div_ceil(WHOLE) as usize);
        let mut usable: Vec<_> = self.devices.iter_mut().filter(|left| **left >= part).collect();
        // Devices alone decide on GPUs: a task on one that has gone takes nothing of the others.
        let has_the_rest = asked.zip(self.free, u64::min).0[1..] == asked.0[1..];
        if self.slots == 0 || usable.len() < count || !has_the_rest {
            return false;
        }
        usable.sort();
        usable.into_iter().take(count).for_each(|left| *left -= part);
        self.free = self.free.zip(asked, u64::saturating_sub);
        (self.slots, self.is_empty) = (self.slots - 1, false);
        true
    }

    /// As `take`, for a task that may want the node to itself.
    pub(crate) fn seat(&mut self, run: &Run) -> bool {
        let fits = (self.is_empty || !run.is_whole_node) && self.take(run.asked);
        if run.is_whole_node {
            self.slots = 0;
        }
        fits
    }
}

impl Ledger {
    /// `None` for a queue that has left the configuration.
    pub(crate) fn queue(&self, path: &str) -> Option<&QueueConfig> {
        let (siblings, name) = match path.rsplit_once('.') {
            Some((parent, name)) => (&self.queue(parent)?.queues, name),
            None => (&self.config.queues, path),
        };
        let on_demand = || self.queue(path.rsplit_once('.')?.0)?.template.as_deref();
        siblings.iter().find(|queue| queue.name == name).or_else(on_demand)
    }

    /// The setting of the queue, or of the nearest above it that has one.
    pub(crate) fn inherited<T>(
        &self,
        queue: &str,
        setting: impl Fn(&QueueConfig) -> Option<T>,
    ) -> Option<T> {
        lineage(queue).filter_map(|queue| setting(self.queue(queue)?)).last()
    }

    pub(crate) fn shares_among_users(&self, queue: &str) -> bool {
        self.inherited(queue, |it| it.share_among_users) == Some(true)
    }

    /// Whether the priorities and places of two jobs are compared with each other.
    pub(crate) fn are_peers(&self, one: &Job, other: &Job) -> bool {
        one.queue == other.queue && (one.user == other.user || !self.shares_among_users(&one.queue))
    }

    /// The runs of the job's user in its queue and partition.
    pub(crate) fn of_user<'a>(&self, job: &Job, runs: &[&'a Run]) -> Vec<&'a Run> {
        let mut runs = self.within(&job.queue, &job.partition, runs);
        runs.retain(|run| self.job_of(run).user == job.user);
        runs
    }

    pub(crate) fn has_to_stay_within_guarantee(&self, job: &Job) -> bool {
        let setting =
            |queue: &QueueConfig| Some(queue.allow_non_preemptible).filter(|it| !it.is_refused());
        !job.spec.preemptible
            && self.inherited(&job.queue, setting) == Some(NonPreemptible::WithinGuarantee)
    }

    pub(crate) fn quotas(&self, queue: &str, partition: &str) -> PartitionQuotas {
        self.queue(queue).map(|queue| queue.quotas_in(partition)).unwrap_or_default()
    }

    pub(crate) fn partition(&self, name: &str) -> &PartitionConfig {
        self.config.partitions.iter().find(|partition| partition.name == name).unwrap()
    }

    pub(crate) fn total(&self, partition: &str) -> Amounts {
        let nodes =
            self.nodes.values().filter(|node| node.is_open() && *node.spec.partition == *partition);
        nodes.map(|node| Amounts::of(&node.spec.resources)).sum()
    }

    /// What shares are parts of. For a resource that the default partition lacks, its lenders'.
    pub(crate) fn measure(&self, partition: &str) -> Amounts {
        let lenders =
            self.config.partitions.iter().filter(|it| !it.exclusive && partition == DEFAULT);
        let lent = lenders.map(|lender| self.total(&lender.name)).sum();
        self.total(partition).zip(lent, |own, lent| if own > 0 { own } else { lent })
    }

    pub(crate) fn max(&self, queue: &str, partition: &str) -> Bounds {
        Bounds::of(self.quotas(queue, partition).max.as_ref(), self.total(partition))
    }

    pub(crate) fn guaranteed(&self, queue: &str, partition: &str) -> Bounds {
        if let Some(quota) = self.quotas(queue, partition).guaranteed {
            return Bounds::of(Some(&quota), self.total(partition));
        }
        let children = self.queue(queue).into_iter().flat_map(|queue| &queue.queues);
        let mut children: BTreeSet<_> = children.map(|it| format!("{queue}.{}", it.name)).collect();
        let on_demand = self.jobs.values().filter(|job| job.is_present() && queue == "users");
        children
            .extend(on_demand.map(|job| job.queue.to_string()).filter(|it| is_under(it, queue)));
        let each = children.iter().map(|child| self.guaranteed(child, partition));
        each.fold(Bounds::default(), Bounds::plus)
    }

    /// Lent work counts against the partition that it asked for.
    pub(crate) fn within<'a>(
        &self,
        queue: &str,
        partition: &str,
        runs: &[&'a Run],
    ) -> Vec<&'a Run> {
        let counts = |job: &Job| *job.partition == *partition && is_under(&job.queue, queue);
        runs.iter().copied().filter(|run| counts(self.job_of(run))).collect()
    }

    pub(crate) fn used(&self, queue: &str, partition: &str, runs: &[&Run]) -> Amounts {
        sum(&self.within(queue, partition, runs))
    }

    pub(crate) fn weighted_share(&self, queue: &str, partition: &str, used: Amounts) -> Share {
        let Share(used, total) = used.share_of(self.measure(partition));
        let weight = self.quotas(queue, partition).weight.unwrap_or_default();
        Share(used, total * u128::from(weight.thousandths()))
    }

    /// Whether `job` may have `asked` more under every limit above it.
    pub(crate) fn limits_allow(&self, job: &Job, asked: Amounts, runs: &[&Run]) -> bool {
        if self.has_to_stay_within_guarantee(job) && asked != Amounts::default() {
            let mut protected = self.within(&job.queue, &job.partition, runs);
            protected.retain(|run| !self.job_of(run).spec.preemptible);
            if !self.guaranteed(&job.queue, &job.partition).cover(sum(&protected), asked) {
                return false;
            }
        }
        lineage(&job.queue).all(|queue| {
            let all = self.within(queue, &job.partition, runs);
            let own = all.iter().filter(|run| self.job_of(run).user == job.user);
            let user_max = self.quotas(queue, &job.partition).user_max;
            let user_max = Bounds::of(user_max.as_ref(), self.total(&job.partition));
            let runs_now = |other: &&Job| runs.iter().any(|run| run.id.job == other.id);
            let running = self.jobs.values().filter(|other| is_under(&other.queue, queue));
            let most = self.queue(queue).and_then(|queue| queue.max_running_jobs);
            self.max(queue, &job.partition).allow(sum(&all), asked)
                && user_max.allow(own.map(|run| run.asked).sum(), asked)
                && most.is_none_or(|most| {
                    runs_now(&job) || running.filter(runs_now).count() < most as usize
                })
        })
    }

    /// Whether the node takes such work at all, as its own or on lent room.
    pub(crate) fn may_use(&self, job: &Job, node: &Node) -> bool {
        let borrows = &*job.partition == DEFAULT && job.spec.preemptible;
        let lends = !self.partition(&node.spec.partition).exclusive;
        node.is_open()
            && (node.spec.partition == job.partition || borrows && lends)
            && job.spec.selector.matches(&node.spec.labels)
            && !job.spec.avoid_nodes.iter().any(|name| *node.spec.name == **name)
            && (job.spec.only_nodes.is_empty()
                || job.spec.only_nodes.iter().any(|name| *node.spec.name == **name))
            && node.spec.taints.iter().all(|taint| job.spec.tolerate.contains(taint))
            && job.spec.same.iter().all(|label| node.spec.labels.contains_key(label))
    }

    /// How many more of the job's tasks of size `asked` could run on the node.
    pub(crate) fn fit(&self, job: &Job, asked: Amounts, node: &Node, runs: &[&Run]) -> usize {
        let own = on(node, runs).iter().filter(|run| run.id.job == job.id).count();
        let most = job.spec.max_per_node.map_or(usize::MAX, |most| most as usize);
        let most = if job.spec.whole_node { on(node, runs).is_empty().into() } else { most };
        let mut room = Room::beside(node, runs);
        let fit = (own..most).take_while(|_| self.may_use(job, node) && room.take(asked)).count();
        let ports = on(node, runs).iter().filter(|run| self.needs_port(self.job_of(run))).count();
        if self.needs_port(job) { fit.min(1usize.saturating_sub(ports)) } else { fit }
    }

    pub(crate) fn needs_port(&self, job: &Job) -> bool {
        self.setup.has_check && !job.classes.is_empty()
    }

    /// What must start at once: the job's next task, or all that wait of a gang.
    pub(crate) fn next_tasks(&self, job: &Job) -> Vec<Amounts> {
        let count = match job.spec.gang {
            true if job.counts().running > 0 => 0,
            true => usize::MAX,
            false => 1,
        };
        job.ready().into_iter().take(count).map(|task| job.asked(task)).collect()
    }

    /// Whether the job could start now on the nodes that `is_open` picks.
    ///
    /// Unlike tasks of a gang all count as the largest, which any order of placing would fit.
    pub(crate) fn can_start(&self, job: &Job, is_open: impl Fn(&Node) -> bool) -> bool {
        self.can_start_beside(job, is_open, &self.all_runs())
    }

    pub(crate) fn can_start_beside(
        &self,
        job: &Job,
        is_open: impl Fn(&Node) -> bool,
        runs: &[&Run],
    ) -> bool {
        let tasks = self.next_tasks(job);
        let Some(mut largest) = tasks.iter().copied().reduce(|a, b| a.zip(b, u64::max)) else {
            return false;
        };
        if tasks.iter().any(|task| task.gpu() != largest.gpu()) {
            largest.0[0] = largest.gpu().next_multiple_of(WHOLE);
        }
        let mut places = BTreeMap::<_, usize>::new();
        for node in self
            .nodes
            .values()
            .filter(|node| is_open(node) && !self.is_kept_off(job, node, Span::ZERO))
        {
            let label = job.spec.same.as_ref().map(|label| node.spec.labels.get(label));
            *places.entry((&node.spec.partition, label)).or_default() +=
                self.fit(job, largest, node, runs);
        }
        places.into_values().any(|fit| fit >= tasks.len())
            && self.limits_allow(job, tasks.iter().copied().sum(), runs)
            && self.budgets_allow(job, tasks.into_iter().sum())
    }
}
