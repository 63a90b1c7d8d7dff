//! A gang needs no pods in place of those that have done their work.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use allot_model::Name;

use super::Scheduler;
use super::gang_shape::{GangKey, JOB_SET};
use crate::object::{Change, Kind, Meta, Pod};

/// The pods of gangs that have succeeded and still exist.
#[derive(Default)]
pub(super) struct Successes {
    /// By the uid of their controller, how many there are. No map is empty, and no count is 0.
    by_run: BTreeMap<Run, BTreeMap<Name, usize>>,
    /// By its uid, where each is counted.
    pods: HashMap<Name, (Run, Name)>,
}

/// A gang, and the name of what made its pods, which may be empty. A later run may use the same
/// gang name.
type Run = (GangKey, Name);

impl Successes {
    pub(super) fn includes(&self, uid: &str) -> bool {
        self.pods.contains_key(uid)
    }

    fn add(&mut self, gang: GangKey, pod: &Meta) {
        let run = (gang, maker_of(pod));
        let controller = pod.controller.as_ref().map(|it| it.uid.clone()).unwrap_or_default();
        *self.by_run.entry(run.clone()).or_default().entry(controller.clone()).or_default() += 1;
        self.pods.insert(pod.uid.clone(), (run, controller));
    }

    fn remove(&mut self, uid: &Name) {
        let Some((run, controller)) = self.pods.remove(uid) else { return };
        let Some(counts) = self.by_run.get_mut(&run) else { return };
        match counts.get_mut(&controller) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = counts.remove(&controller),
        }
        if counts.is_empty() {
            self.by_run.remove(&run);
        }
    }

    /// The run's successes under the controllers that `is_counted` picks.
    fn count(&self, run: &Run, is_counted: impl Fn(&Name) -> bool) -> usize {
        let counts = self.by_run.get(run).into_iter().flatten();
        counts.filter(|(controller, _)| is_counted(controller)).map(|(_, count)| count).sum()
    }
}

fn maker_of(pod: &Meta) -> Name {
    let controller = || Some(pod.controller.as_ref()?.uid.clone());
    pod.label(JOB_SET).map(Name::from).or_else(controller).unwrap_or_default()
}

impl Scheduler {
    pub(super) fn hear_of_successes(&mut self, change: &Change<Pod>) {
        let pods = match change {
            Change::Gone(pod) => return self.successes.remove(&pod.metadata.uid),
            Change::Put(pod) => std::slice::from_ref(&**pod),
            Change::All(pods) => {
                self.successes = Successes::default();
                pods
            }
        };
        for pod in pods.iter().filter(|pod| pod.finish().is_some_and(|it| it.has_succeeded)) {
            self.successes.remove(&pod.metadata.uid);
            // A pod that is being deleted does not count, since it may well exit with 0 when it is
            // told to stop.
            if self.is_ours(pod)
                && !pod.metadata.is_deleted()
                && let Some(gang) = GangKey::of(pod)
            {
                // The pod that follows a success replaces nothing that was lost.
                let member = self.ids_by_uid.get(&pod.metadata.uid).map(|id| &self.pods[id]);
                if member.is_some_and(|member| member.keeps_a_seat())
                    && let Some(gang) = self.gangs.get_mut(&gang)
                {
                    gang.most_members = gang.most_members.saturating_sub(1);
                }
                self.agenda.gangs.insert(gang.clone());
                self.successes.add(gang, &pod.metadata);
            }
        }
    }

    /// What is left of the `size` that a gang has declared.
    pub(super) fn size_left(&self, key: &GangKey, size: usize) -> usize {
        let (mut widths, mut makers, mut others) = (BTreeMap::new(), BTreeSet::new(), 0);
        for member in self.gangs[key].members.iter().map(|id| &self.pods[id]) {
            makers.insert(maker_of(&member.pod.metadata));
            match self.controllers.job_of(&member.pod.metadata) {
                Some(job) => _ = widths.insert(&job.meta().uid, job.width()),
                None => others += usize::from(!member.is_going()),
            }
        }
        // A Job goes on to new work after a success, so it is asked and its pods are not counted.
        let mut finished: usize = widths.values().map(|width| width.at_first - width.now).sum();
        for maker in makers {
            // Pods with no controller that have all succeeded were an earlier run.
            let per_run = if maker.is_empty() { size.max(1) } else { usize::MAX };
            let run = (key.clone(), maker);
            finished += self.successes.count(&run, |its| !widths.contains_key(its)) % per_run;
        }
        // There may be more pods than the gang needs, and so still enough.
        let at_hand = others + widths.values().map(|width| width.now).sum::<usize>();
        size.saturating_sub(finished).max(at_hand.min(size)).max(1)
    }
}
